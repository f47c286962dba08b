"""Popularity sources: over all time, recently, or within the user's segment."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import FilteredSource, SearchGrid, make_geometric_grid
from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.data.schema import Attribute, Schema
from shortlist.data.segments import (
    assign_segments,
    compute_segment_lifts,
    select_segment_attributes,
)
from shortlist.kernels.arrays import Bools, Candidates, Doubles, Floats, Ints, padded, reset_rows
from shortlist.kernels.item_features import gather_cell_values
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.top_k import select_first_allowed
from shortlist.sources.grouped import GroupedSource

MAX_RANKING_COUNT = 48
MAX_RANKING_CELLS = 4_000_000


class PopularityRankings(NamedTuple):
    """One or more rankings of the items by popularity. Each query uses one ranking."""

    shares: Floats  # (ranking_count, item_count)
    orders: Ints  # (ranking_count, retrievable_item_count), most popular first
    times: Doubles  # each ranking's time, if the rankings are by time
    segments: Ints  # each user's ranking index, if the rankings are by segment


class _PopularitySource(FilteredSource[PopularityRankings]):
    def _select_rankings(self, state: PopularityRankings, queries: Queries) -> Ints:
        """Return the index of the latest ranking at each query's time, or 0 without times."""
        return state.times[1:].searchsorted(queries.time, "right").astype(np.int32)

    def restock(self, state: PopularityRankings, old: Schema, new: Schema) -> PopularityRankings:
        return state._replace(shares=padded(state.shares, len(new.items), 0, axis=1))

    def retrieve_filtered(
        self, state: PopularityRankings, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints:
        ranking_idx = self._select_rankings(state, queries)
        return select_first_allowed(state.orders, ranking_idx, item_filter, k)

    def score(
        self, state: PopularityRankings, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        ranking_idx = self._select_rankings(state, queries)
        gather_cell_values(state.shares, ranking_idx[:, None], candidates, out)


class Popular(_PopularitySource):
    """Finds the most popular items, by their share of the target events."""

    kind = "popular"

    periods: float | None = Field(
        None, gt=0, description="Counts only this many last periods; if unset, the whole log."
    )

    def fit(self, log: Log) -> PopularityRankings:
        counts = log.per_item(log.wanted & log.mark_recent(self.periods))
        return _build_rankings(counts, log.counts > 0)


class NewArrivals(_PopularitySource):
    """Finds new items, by their rate of target events since their first event. Items without
    events follow if the item table dates them as new. It needs a global temporal split.
    """

    kind = "new-arrivals"

    periods: float = Field(2.0, gt=0, description="Maximum age of a new item, in periods.")

    def applies(self, schema: Schema) -> bool:
        return schema.task.horizon.is_global_time_split

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"periods": make_geometric_grid(self.periods, 2)}

    def fit(self, log: Log) -> PopularityRankings:
        # An item that is listed after the cutoff gets a negative age, and so is not new.
        has_events = np.isfinite(log.first_event_times)
        first_times = np.where(has_events, log.first_event_times, log.listed_from)
        ages = (log.cutoff - first_times) / log.schema.task.period
        is_new = (ages >= 0) & (ages < self.periods)
        counts = log.compute_decayed_counts(np.inf, targets_only=True)
        return _build_rankings(np.where(is_new, (counts + 0.01) / (abs(ages) + 0.25), 0), is_new)


class _DecayedPopularitySource(_PopularitySource):
    half_life: float = Field(1.0, gt=0, description="Half-life of an event's weight, in periods.")

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"half_life": make_geometric_grid(self.half_life, 3)}


class Trending(_DecayedPopularitySource):
    """Finds the items that are most popular at the query's time, by their share of the
    time-decayed target events.
    """

    kind = "trending"

    def fit(self, log: Log) -> PopularityRankings:
        if log.schema.task.horizon.is_global_time_split:
            counts = log.compute_decayed_counts(self.half_life, targets_only=True)
            return _build_rankings(counts, log.counts > 0)
        # Under a leave-last-N split, the query times are spread over the whole log.
        ranking_count = np.clip(MAX_RANKING_CELLS // log.n_items, 1, MAX_RANKING_COUNT)
        quantiles = np.arange(1, ranking_count + 1) / ranking_count
        times = np.unique(np.quantile(log.events.time, quantiles))
        half_life = self.half_life * log.schema.task.period
        ranking_idx = np.searchsorted(times, log.events.time)
        weights = log.wanted * np.exp2((log.events.time - times[ranking_idx]) / half_life)
        cells = ranking_idx * log.n_items + log.events.item_idx
        counts = np.bincount(cells, weights, len(times) * log.n_items).reshape(len(times), -1)
        for row, gap in enumerate(np.diff(times)):
            counts[row + 1] += np.exp2(-gap / half_life) * counts[row]
        return _build_rankings(counts, log.counts > 0)._replace(times=times)


class SegmentTrending(GroupedSource[PopularityRankings], _DecayedPopularitySource):
    """Finds the items that are trending among the users who share this user's value of `by`."""

    kind = "segment-trending"

    by: str | None = Field(
        None, description="User attribute to group by; if unset, tuning tries each in turn."
    )
    doubt: float = Field(
        10.0, gt=0, description="Prior event count, which shrinks a segment's lift towards 1."
    )

    def get_eligible_attributes(self, schema: Schema) -> list[Attribute]:
        return select_segment_attributes(schema)

    def ladders(self, schema: Schema) -> SearchGrid:
        return super().ladders(schema) | _DecayedPopularitySource.ladders(self, schema)

    def fit(self, log: Log) -> PopularityRankings:
        segments = assign_segments(self.get_attribute(log.schema))
        # Segment lifts change more slowly than popularity, and need more events to estimate.
        lifts = compute_segment_lifts(log, segments, 8 * self.half_life, self.doubt)
        counts = lifts * log.compute_decayed_counts(self.half_life, targets_only=True)
        return _build_rankings(counts, log.counts > 0)._replace(segments=segments)

    def without_users(
        self, state: PopularityRankings, log: Log, user_idx: Ints
    ) -> PopularityRankings:
        return state._replace(segments=reset_rows(state.segments, user_idx))

    def _select_rankings(self, state: PopularityRankings, queries: Queries) -> Ints:
        return state.segments[queries.user_idx]


def _build_rankings(counts: np.ndarray, is_retrievable: Bools) -> PopularityRankings:
    """Rank the items by `counts`, of shape (item_count,) or (ranking_count, item_count)."""
    counts = np.atleast_2d(counts)
    shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)
    items = np.flatnonzero(is_retrievable).astype(np.int32)
    orders = np.ascontiguousarray(items[np.argsort(-shares[:, items], kind="stable")])
    return PopularityRankings(shares, orders, np.zeros(0), np.zeros(0, np.int32))
