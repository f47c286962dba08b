"""Batches of queries, each a user, a history and a time. A request is a batch of one."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from shortlist.data.log import filter_events, mark_feedback, take_events
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import (
    Bools,
    CsrMatrix,
    Doubles,
    Histories,
    Ints,
    Longs,
    expand_ranges,
)
from shortlist.kernels.item_filter import hash_rows
from shortlist.kernels.profiles import build_profiles, mark_last_occurrences
from shortlist.kernels.workspace import get_workspace

MAX_PROFILE_EVENTS = 1000
REJECTION_DECAY = 0.95  # multiplies a rejection's weight once for each later event
MILD_REJECTION_WEIGHT = 0.25  # the weight of a low rating or a reversal; a dislike has weight 1


class HistoryView(NamedTuple):
    """A weighting of a history's events: see `kernels.profiles.build_profiles`."""

    decay: float = 1.0
    half_life: float = np.inf
    by_rating: bool = False
    distinct: bool = False  # whether only the last event with each item counts
    max_events: int = MAX_PROFILE_EVENTS


type ExclusionRule = Literal["seen", "history", "none"]

ViewName = Literal["all", "fading", "recent", "last", "moment", "visit", "liked"]
# Saved weights assume these values, so a change needs a new model format.
VIEWS: dict[ViewName, HistoryView] = {
    "all": HistoryView(distinct=True),
    "fading": HistoryView(decay=0.95),
    "recent": HistoryView(decay=0.75),
    "last": HistoryView(decay=0.0),
    "moment": HistoryView(decay=0.98, half_life=0.5),
    "visit": HistoryView(decay=0.98, half_life=60.0),
    "liked": HistoryView(by_rating=True, distinct=True),
}


def select_usable_views(names: tuple[ViewName, ...], schema: Schema) -> list[ViewName]:
    """Return the views in `names` for which `schema` has the required ratings or timestamps."""
    return [
        name
        for name in names
        if "rating" in schema.measures or not VIEWS[name].by_rating
        if schema.has_times or VIEWS[name].half_life == np.inf
    ]


class Queries:
    """A batch of queries against `schema`, for a model whose events end at the time `cutoff`.

    `user_idx` has each query's user index, or -1 for an unknown user. Times are seconds since 1970.
    The attribute `histories` has only the positive events of
    the `histories` argument. The attribute `rejections` has a row of rejected items for each query,
    in which newer rejections have higher weights. It is None if no query has a negative event.
    """

    def __init__(self, schema: Schema, user_idx: Ints, histories: Histories, cutoff: float) -> None:
        self.schema = schema
        self.user_idx = user_idx
        self._cutoff = cutoff
        self.time = _compute_query_times(histories, cutoff, schema)
        self.rejections: CsrMatrix | None = None
        self._all_events, self._feedback = histories, mark_feedback(histories, schema)
        if self._feedback:
            is_positive, is_rejection = self._feedback
            self.rejections = _build_rejections(histories, is_rejection, schema)
            histories = filter_events(histories, is_positive)
        self.histories = histories
        self.is_last_occurrence = mark_last_occurrences(histories, get_workspace(len(schema.items)))
        self._all_true_mask = np.ones(len(histories.item_idx), np.bool_)
        self._memo: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.user_idx)

    def memoize[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, which runs only once for each `key` in this batch."""
        if key not in self._memo:
            self._memo[key] = compute()
        result: Result = self._memo[key]
        return result

    def take_recent(self, periods: float | None) -> Queries:
        """Keep only the positive events of the last `periods` periods. None returns `self`."""
        if periods is None:
            return self

        def truncate() -> Queries:
            is_recent = self.histories.time > self._cutoff - periods * self.schema.task.period
            histories = filter_events(self.histories, is_recent)
            return Queries(self.schema, self.user_idx, histories, self._cutoff)

        return self.memoize(periods, truncate)

    def select_counted_events(self) -> Histories:
        """Return the events that repeat counts are based on.

        If the log has no event types, only target events are kept: a live event such as a view
        would otherwise count as a purchase.
        """
        if self.schema.event_types or self.histories.consumed.all():
            return self.histories
        return filter_events(self.histories, self.histories.consumed)

    def hash_excluded_items(self, rule: ExclusionRule) -> tuple[Longs, Ints]:
        """Return the hash sets for an `ItemFilter`: the items that `rule` excludes for each query.

        `seen` excludes rejected items, and consumed items unless the task allows repeats. `history`
        excludes every item in the history, and `none` excludes no item.
        """
        events = self._all_events
        is_excluded = events.consumed
        if rule != "seen" or self.schema.task.repeats:
            is_excluded = np.full(len(is_excluded), rule == "history")
        if rule == "seen" and self._feedback:
            is_positive, is_rejection = self._feedback
            is_excluded = is_excluded & is_positive | is_rejection
        return hash_rows(events.offsets, events.item_idx, is_excluded)

    def get_profiles(self, view: HistoryView) -> CsrMatrix:
        """Return a row of items for each query, weighted as `view` specifies."""
        profile: CsrMatrix | None = self._memo.get(view)
        if profile is None:
            decay, half_life, by_rating, distinct, max_events = view
            is_counted = self.is_last_occurrence if distinct else self._all_true_mask
            profile = self._memo[view] = build_profiles(
                self.histories, is_counted, decay, half_life, by_rating, max_events
            )
        return profile


def take_histories(events: Histories, user_idx: Ints) -> Histories:
    """Return the rows of `events` for the users `user_idx`. Index -1 gives an empty row."""
    starts = events.offsets[np.maximum(user_idx, 0)]
    return take_events(events, *expand_ranges(starts, events.offsets[user_idx + 1]))


def slice_history(events: Histories, user_idx: int) -> Histories:
    """Return the history of user `user_idx` as a view of `events`. Index -1 gives an empty row."""
    start, end = events.offsets[user_idx : user_idx + 2].tolist() if user_idx >= 0 else (0, 0)
    return take_events(events, np.array([0, end - start]), slice(start, end))


def _build_rejections(histories: Histories, is_rejection: Bools, schema: Schema) -> CsrMatrix:
    event_idx = np.flatnonzero(is_rejection)
    offsets = event_idx.searchsorted(histories.offsets)
    later_counts = np.repeat(histories.offsets[1:], np.diff(offsets)) - 1 - event_idx
    is_dislike = np.isinf(schema.negative_weights[histories.type_idx[event_idx]])
    weights = np.where(is_dislike, 1, MILD_REJECTION_WEIGHT) * REJECTION_DECAY**later_counts
    return CsrMatrix(offsets, histories.item_idx[event_idx], weights.astype(np.float32))


def _compute_query_times(histories: Histories, cutoff: float, schema: Schema) -> Doubles:
    """Return the time of each history's newest event, or `cutoff` for an empty history.

    Under a global temporal split, each time is at least `cutoff`.
    """
    times = np.full(len(histories.offsets) - 1, cutoff)
    min_time = cutoff if schema.task.horizon.is_global_time_split else -np.inf
    for query_idx, (start, end) in enumerate(pairwise(histories.offsets.tolist())):
        if end > start:
            times[query_idx] = max(histories.time[end - 1], min_time)
    return times
