"""The contract detects per-user data that `without_users` leaves in a state."""

from typing import Any, ClassVar

import numpy as np
import pytest

from shortlist import ShortlistError
from shortlist.plugins import Feature, check_contract, row_of_each
from shortlist.sources import SegmentTrending, SequenceKnn


class EventCount(Feature[Any]):
    """Keeps each user's event count, by index or by id, and never erases it."""

    by_id: ClassVar[bool] = False

    def columns(self, schema):
        return ["count"]

    def fit(self, log):
        counts = np.diff(log.events.offsets)
        return (
            dict(zip(log.schema.users.texts, counts.tolist(), strict=True))
            if self.by_id
            else counts
        )

    def restock(self, state, old, new):
        return state

    def fill(self, state, queries, candidates, out):
        out[0] = np.diff(queries.histories.offsets)[row_of_each(candidates.offsets)]


class EventCountById(EventCount):
    by_id: ClassVar[bool] = True


class UnerasedSequences(SequenceKnn):
    def without_users(self, state, log, user_idx):
        return state


class UnerasedSegments(SegmentTrending):
    def without_users(self, state, log, user_idx):
        return state


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (EventCount, "holds a row for each user"),
        (EventCountById, "holds the user id"),
        (UnerasedSequences, "holds a user's history"),
        (UnerasedSegments, "holds a row for each user"),
    ],
)
def test_the_contract_detects_per_user_state(component, message, monkeypatch):
    monkeypatch.setattr(component, "kind", "unerased", raising=False)
    with pytest.raises(ShortlistError, match=f"erased user: state.* {message}"):
        check_contract(component())
