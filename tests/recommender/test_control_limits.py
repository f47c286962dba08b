"""The Python API checks the length of a control before it validates the entries."""

from itertools import count

import numpy as np
import pytest

from shortlist import ShortlistError


@pytest.mark.parametrize(
    "controls",
    [
        {"where": dict.fromkeys(map(str, range(33)))},
        {"cap": dict.fromkeys(map(str, range(33)))},
        {"only": [None] * 100_001},
        {"exclude": np.full(100_001, None)},
        {"where": {"category": [None] * 1001}},
        {"where": {"category": {"none_of": [None] * 1001}}},
        {"where": {"category": dict.fromkeys(map(str, range(1001)))}},
    ],
)
def test_an_excessive_length_is_reported_before_invalid_entries(model, controls):
    with pytest.raises(ShortlistError, match="entries, and the limit is"):
        model.recommend(**controls)


def test_validation_stops_at_the_first_invalid_id(model):
    with pytest.raises(ShortlistError) as raised:
        model.recommend(only=[None] * 100_000)
    assert raised.value.__cause__.error_count() == 1


def test_an_infinite_iterator_of_ids_is_rejected(model):
    with pytest.raises(ShortlistError, match="100000"):
        model.recommend(only=count())
