"""A custom source and a custom feature. docs/plugins.md shows how to use them."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from shortlist.plugins import (
    Bools,
    Candidates,
    Feature,
    Floats,
    Ints,
    Log,
    Queries,
    Schema,
    Source,
    padded,
    row_of_each,
    top_items,
)

SECONDS_PER_DAY = 86_400


class Starters(Source[Floats]):
    """Retrieves the items that users start with, by their share of users' first events."""

    kind: ClassVar[str] = "starters"

    # Each field is a key of the source's config table.
    first: int = Field(3, ge=1, description="The number of initial events counted per user.")

    def ladders(self, schema: Schema) -> dict[str, list[Any]]:
        return {"first": sorted({1, 3, 10, self.first})}

    def fit(self, log: Log) -> Floats:
        history_index = np.arange(log.n_events) - log.events.offsets[log.user_idx]
        counts = log.per_item(history_index < self.first)
        return (counts / counts.sum()).astype(np.float32)

    def restock(self, state: Floats, old: Schema, new: Schema) -> Floats:
        return padded(state, len(new.items), 0)

    def retrieve(self, state: Floats, queries: Queries, allowed: Bools, k: int) -> Ints:
        return top_items(state, allowed, k)

    def score(self, state: Floats, queries: Queries, candidates: Candidates, out: Floats) -> None:
        out[0] = state[candidates.item_idx]


class Weekdays(NamedTuple):
    """The state of `WeekdayLift`."""

    counts: Floats  # (items, 7)
    usual: Floats  # each weekday's share of all events


class WeekdayLift(Feature[Weekdays]):
    """The lift of a candidate's sales on the weekday after the query, over the average item's."""

    kind: ClassVar[str] = "weekday"

    doubt: float = Field(10.0, gt=0, description="The prior count that shrinks a lift toward 1.")

    def applies(self, schema: Schema) -> bool:
        return schema.has_times

    def columns(self, schema: Schema) -> list[str]:
        return ["lift"]

    def fit(self, log: Log) -> Weekdays:
        weekdays = log.events.time // SECONDS_PER_DAY % 7
        counts = np.stack([log.per_item(weekdays == day) for day in range(7)], 1, dtype=np.float32)
        return Weekdays(counts, (counts.sum(axis=0) + 1) / (log.n_events + 7))

    def restock(self, state: Weekdays, old: Schema, new: Schema) -> Weekdays:
        return state._replace(counts=padded(state.counts, len(new.items), 0))

    def fill(self, state: Weekdays, queries: Queries, candidates: Candidates, out: Floats) -> None:
        query_idx, item_idx = row_of_each(candidates.offsets), candidates.item_idx
        weekdays = ((queries.time[query_idx] // SECONDS_PER_DAY + 1) % 7).astype(int)
        scaled_counts = state.counts[item_idx, weekdays] / state.usual[weekdays]
        out[0] = (scaled_counts + self.doubt) / (state.counts[item_idx].sum(axis=1) + self.doubt)
