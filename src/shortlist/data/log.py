"""Validated, time-ordered events. Fitting uses only the events before a cutoff."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shortlist.data.catalog import Catalog
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import (
    Bools,
    Doubles,
    Floats,
    Histories,
    Ints,
    Longs,
    compute_offsets,
    row_of_each,
)
from shortlist.kernels.feedback import has_negatives, rank_repeats, split_feedback
from shortlist.kernels.item_features import sum_decayed_events
from shortlist.kernels.profiles import mark_last_occurrences
from shortlist.kernels.workspace import get_workspace

# A user's repeats of an item are capped at a count that only this share of user-item pairs exceed.
CAPPED_PAIR_SHARE = 0.01
MIN_CAPPED_PAIR_COUNT, MIN_REPEAT_CAP = 5, 2


@dataclass(frozen=True)
class Log:
    """The events of all users, with their schema and catalog."""

    schema: Schema
    catalog: Catalog
    events: Histories  # a row for each user
    amounts: dict[str, Floats]  # price and quantity for each event, where the log has them
    listed_from: Doubles  # each item's listing time in seconds, or inf if it is unknown
    is_whole: bool = True  # False after `truncate`
    earlier_times: Doubles | None = None  # `first_event_times`, if older events were dropped
    end_time: float | None = None  # `cutoff`, if the last event may have been dropped
    rejections: Histories | None = None  # set in a `fitting_view`: see `split_feedback`

    @property
    def n_items(self) -> int:
        """The number of items, with or without events."""
        return len(self.schema.items)

    @property
    def n_events(self) -> int:
        """The number of events."""
        return len(self.events.item_idx)

    @cached_property
    def cutoff(self) -> float:
        """The time at which the log ends, in seconds."""
        return float(self.events.time.max()) if self.end_time is None else self.end_time

    @cached_property
    def user_idx(self) -> Ints:
        """Each event's user index."""
        return row_of_each(self.events.offsets)

    @cached_property
    def wanted(self) -> Bools:
        """Marks the events that count as targets."""
        is_target, min_rating = self.events.consumed, self.schema.task.min_rating
        if self._feedback:
            is_target = is_target & self._feedback[0]
        return is_target if min_rating is None else is_target & (self.events.rating >= min_rating)

    @property
    def is_canceled(self) -> Bools:
        """Marks the negative events, and all of a user's events with an item that they rejected."""
        return ~self._feedback[0] if self._feedback else np.zeros(self.n_events, np.bool_)

    @property
    def fitting_view(self) -> Log:
        """The log that components are fitted on: positive events, with repeats capped."""
        return self._filtered_log or self

    @cached_property
    def _feedback(self) -> tuple[Bools, Bools] | None:
        return mark_feedback(self.events, self.schema)

    @cached_property
    def _filtered_log(self) -> Log | None:
        is_positive, is_rejection = self._feedback or (np.ones(self.n_events, np.bool_), None)
        is_kept = self._cap_repeats(is_positive)
        if is_kept.all():
            return None
        return self.keep_events(
            is_kept,
            earlier_times=self.first_event_times,
            end_time=self.cutoff,
            rejections=None if is_rejection is None else filter_events(self.events, is_rejection),
        )

    def _cap_repeats(self, is_counted: Bools) -> Bools:
        """Mark each user-item pair's newest `is_counted` events, up to a per-period and total cap.

        The total cap is at least the item's number of users, so one user at most doubles its count.
        """
        events, period = self.events, self.schema.task.period
        ranks = rank_repeats(events, is_counted, self.n_items, self.cutoff, period)
        is_counted = is_counted & (ranks < _compute_repeat_cap(ranks))
        ranks = rank_repeats(events, is_counted, self.n_items, self.cutoff, np.inf)
        excess = np.flatnonzero(ranks >= _compute_repeat_cap(ranks))
        user_counts = np.bincount(events.item_idx[ranks == 0], minlength=self.n_items)
        is_counted[excess] = ranks[excess] < user_counts[events.item_idx[excess]]
        return is_counted

    @cached_property
    def is_last_occurrence(self) -> Bools:
        """Marks each user's last event with each item."""
        return mark_last_occurrences(self.events, get_workspace(self.n_items))

    @cached_property
    def first_event_times(self) -> Doubles:
        """The time of each item's first event, or inf."""
        if self.earlier_times is not None:
            return self.earlier_times
        times = np.full(self.n_items, np.inf)
        np.minimum.at(times, self.events.item_idx, self.events.time)
        return times

    @cached_property
    def is_known_item(self) -> Bools:
        """Marks the items that exist at the cutoff.

        An item table often lists items that were added after the cutoff, which would cause leakage.
        In a truncated log, an item therefore needs an event or a listing date before the cutoff.
        """
        is_known: Bools = (self.counts > 0) | (self.listed_from <= self.cutoff) | self.is_whole
        if self.earlier_times is not None:
            is_known |= np.isfinite(self.earlier_times)
        return is_known

    @property
    def is_available(self) -> Bools:
        """Marks the recommendable items. Current availability does not apply to a past cutoff."""
        return self.catalog.available if self.is_whole else self.is_known_item

    @cached_property
    def counts(self) -> Doubles:
        """Each item's number of events."""
        return self.compute_decayed_counts(np.inf)

    @cached_property
    def _decayed_count_cache(self) -> dict[tuple[float, bool], Doubles]:
        return {}

    def compute_decayed_counts(self, half_life: float, *, targets_only: bool = False) -> Doubles:
        """Count each item's events, whose weight halves every `half_life` periods of age.

        With `targets_only`, count only target events.
        """
        if (key := (half_life, targets_only)) not in self._decayed_count_cache:
            one_segment = np.zeros(len(self.events.offsets), np.int32)
            self._decayed_count_cache[key] = self.compute_segment_counts(one_segment, *key)[0]
        return self._decayed_count_cache[key]

    def compute_segment_counts(
        self, segments: Ints, half_life: float, targets_only: bool
    ) -> Doubles:
        """Return decayed event counts, of shape (segment_count, item_count).

        `segments` has each user's segment. `half_life` and `targets_only` are as in
        `compute_decayed_counts`.
        """
        is_counted = self.wanted if targets_only else np.ones(self.n_events, np.bool_)
        half_life_seconds = half_life * self.schema.task.period
        return sum_decayed_events(
            self.events, is_counted, segments, self.cutoff, half_life_seconds, self.n_items
        )

    def mark_recent(self, periods: float | None) -> Bools:
        """Mark the events of the last `periods` periods, or all events if `periods` is None."""
        return self.events.time > self.cutoff - (periods or np.inf) * self.schema.task.period

    def count_per_user(self, is_counted: Bools) -> Longs:
        """Return each user's number of events that `is_counted` marks."""
        return np.diff(compute_offsets(is_counted)[self.events.offsets])

    def per_item(self, weights: Doubles | Floats | Bools | None = None) -> Doubles:
        """Return each item's sum of event `weights`, or its event count if `weights` is None."""
        return np.bincount(self.events.item_idx, weights, self.n_items).astype(np.float64)

    def compute_decay_weights(self, half_life: float) -> Doubles:
        """Return a weight for each event, which halves every `half_life` periods of age."""
        return np.exp2((self.events.time - self.cutoff) / (half_life * self.schema.task.period))

    def keep_events(self, is_kept: Bools, **changes: Any) -> Log:
        """Return a copy with only the events that `is_kept` marks, and `changes` to its fields."""
        amounts = {name: values[is_kept] for name, values in self.amounts.items()}
        return replace(self, events=filter_events(self.events, is_kept), amounts=amounts, **changes)

    def truncate(self, ends: Longs) -> Log:
        """Return the log up to each user's event index in `ends`, which is exclusive."""
        offsets = self.events.offsets
        run_lengths = np.column_stack([ends - offsets[:-1], offsets[1:] - ends]).ravel()
        is_kept = np.tile([True, False], len(ends)).repeat(run_lengths)
        return self.keep_events(is_kept, is_whole=False, end_time=None)

    def take_recent(self, periods: float | None) -> Log:
        """Return a log with the events of the last `periods` periods, or this log if None.

        The set of known items does not change.
        """
        if periods is None:
            return self
        return self.keep_events(self.mark_recent(periods), earlier_times=self.first_event_times)

    def take_newest(self, event_count: float) -> Log:
        """Return a log with approximately the newest `event_count` events.

        Old events are weak evidence about current items. If the task has no global temporal split,
        all events are kept.
        """
        if self.n_events <= event_count or not self.schema.task.horizon.is_global_time_split:
            return self
        start_time = np.quantile(self.events.time, 1 - event_count / self.n_events)
        return self.take_recent((self.cutoff - start_time + 1) / self.schema.task.period)


def mark_feedback(events: Histories, schema: Schema) -> tuple[Bools, Bools] | None:
    """Mark the positives and the rejections of `events` under `schema`: see `split_feedback`.

    Return None if no event is negative.
    """
    weights, threshold = schema.negative_weights, schema.task.rating_threshold
    if not has_negatives(events, weights, threshold):
        return None
    return split_feedback(events, weights, threshold, get_workspace(len(schema.items)))


def _compute_repeat_cap(ranks: Ints) -> int:
    """Return the lowest event count that few user-item pairs exceed.

    A pair with n counted events contributes the values 0 to n - 1 to `ranks`.
    """
    repeat_counts = np.bincount(ranks[ranks >= MIN_REPEAT_CAP])
    max_pair_count = max(CAPPED_PAIR_SHARE * np.count_nonzero(ranks == 0), MIN_CAPPED_PAIR_COUNT)
    return MIN_REPEAT_CAP + int(np.count_nonzero(repeat_counts > max_pair_count))


def filter_events(events: Histories, is_kept: Bools) -> Histories:
    """Return the `events` that `is_kept` marks. The number of user rows does not change."""
    return take_events(events, compute_offsets(is_kept)[events.offsets], is_kept)


def take_events(events: Histories, offsets: Longs, index: Longs | Bools | slice) -> Histories:
    """Return the `events` at `index`, in the rows that `offsets` delimit."""
    columns: list[Any] = [values[index] for values in events[1:]]
    return Histories(offsets, *columns)
