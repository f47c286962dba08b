"""Splits label windows off the end of a log, one horizon at a time.

A split point is an array with one exclusive end offset into the log's events for each user.
"""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from shortlist.data.log import Log
from shortlist.data.queries import Queries, take_histories
from shortlist.kernels.arrays import Bools, Ints, Longs, compute_offsets, expand_ranges, row_of_each
from shortlist.metrics.ranking import Targets, contains_pairs, encode_pairs
from shortlist.settings import Settings

MIN_HISTORY_SHARE = 0.3  # sources fitted on a smaller share would differ from the final sources


class WindowSettings(Settings):
    """The `[training]` config keys that set the number of label windows."""

    windows: int = Field(
        3,
        ge=1,
        le=100,
        description="Label windows, each one horizon long; fewer if under 30% of the log remains.",
    )
    most_windows: int = Field(8, ge=1, le=100, description="The maximum number of label windows.")
    enough_queries: int = Field(
        15_000, ge=1, description="Windows are added until they hold this many queries."
    )
    enough_targets: int = Field(
        0, ge=0, description="Windows are added until they hold this many targets."
    )


@dataclass(frozen=True)
class LabelWindow:
    """One query for each user in `user_idx`, with that user's `targets` in the window."""

    history_ends: Longs  # the split point at which histories end and the window starts
    user_idx: Ints
    targets: Targets

    def __len__(self) -> int:
        return len(self.user_idx)

    def take(self, query_idx: Longs | Bools | slice) -> LabelWindow:
        """Keep the queries that the NumPy index `query_idx` selects."""
        targets = self.targets.take(query_idx)
        return LabelWindow(self.history_ends, self.user_idx[query_idx], targets)

    def filter_users(self, user_mask: Bools) -> LabelWindow:
        """Keep the queries of the users in `user_mask`, which covers all users of the log."""
        return self.take(user_mask[self.user_idx])

    def sample(self, max_count: int, seed: int) -> LabelWindow:
        """Keep at most `max_count` queries, drawn with `seed`, in their original order."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:max_count]))

    def build_queries(self, train_log: Log, ids_only_mask: Bools | None = None) -> Queries:
        """Build the queries, with their histories from `train_log`.

        The queries in `ids_only_mask` simulate a request that has item ids but no user id,
        timestamps or ratings. If `ids_only_mask` is None, every query keeps its full history.
        """
        user_idx, histories = self.user_idx, take_histories(train_log.events, self.user_idx)
        if ids_only_mask is not None:
            event_mask = ids_only_mask[row_of_each(histories.offsets)]
            histories.time[event_mask] = train_log.cutoff
            # Keep ratings below the threshold: without one, an event would count as positive.
            is_negative = histories.rating < train_log.schema.task.rating_threshold
            histories.rating[event_mask & ~is_negative] = np.nan
            user_idx = np.where(ids_only_mask, np.int32(-1), user_idx)
        return Queries(train_log.schema, user_idx, histories, train_log.cutoff)


def create_label_windows(log: Log, settings: WindowSettings) -> list[LabelWindow]:
    """Return the non-empty label windows of `log`, newest first, as many as `settings` require."""
    windows: list[LabelWindow] = []
    starts, window_ends = log.events.offsets[:-1], log.events.offsets[1:]
    cumulative_target_counts = compute_offsets(log.wanted)
    for horizon_count in range(settings.most_windows):
        if (
            horizon_count >= settings.windows
            and sum(map(len, windows)) >= settings.enough_queries
            and sum(len(window.targets.item_idx) for window in windows) >= settings.enough_targets
        ):
            break
        history_ends = subtract_horizon(log, window_ends)
        if windows and (history_ends - starts).sum() / log.n_events <= MIN_HISTORY_SHARE:
            break
        if not (cumulative_target_counts[history_ends] > cumulative_target_counts[starts]).any():
            break
        if window := create_window(log, history_ends, window_ends):
            windows.append(window)
        window_ends = history_ends
    return windows


def subtract_horizon(log: Log, ends: Longs) -> Longs:
    """Return the split point that is one horizon of `log` before the split point `ends`.

    A global temporal split keeps events with equal timestamps on the same side of the split point.
    """
    horizon, starts = log.schema.task.horizon, log.events.offsets[:-1]
    if not horizon.is_global_time_split:
        return np.where(ends - starts > horizon.size, ends - int(horizon.size), ends)
    if not (has_events := ends > starts).any():
        return ends
    times = log.events.time
    if horizon.kind == "period":
        is_history = times <= times[ends[has_events] - 1].max() - horizon.size
    else:
        remaining_times = times[expand_ranges(starts, ends)[1]]
        cutoff_index = int(len(remaining_times) * (1 - horizon.size))
        is_history = times < np.partition(remaining_times, cutoff_index)[cutoff_index]
    return starts + log.count_per_user(is_history)


def create_window(log: Log, history_ends: Longs, window_ends: Longs) -> LabelWindow:
    """Collect the targets of `log` between the split points `history_ends` and `window_ends`."""
    event_idx = expand_ranges(history_ends, window_ends)[1]
    event_idx = event_idx[log.wanted[event_idx]]
    user_idx, item_idx = log.user_idx[event_idx], log.events.item_idx[event_idx]
    if not log.schema.task.repeats:
        is_new = ~compute_seen_mask(log, history_ends, user_idx, item_idx)
        user_idx, item_idx = user_idx[is_new], item_idx[is_new]
    user_idx, query_idx = np.unique(user_idx, return_inverse=True)
    targets = Targets.from_pairs(query_idx.astype(np.int32), item_idx, len(user_idx))
    return LabelWindow(history_ends, user_idx, targets)


def compute_seen_mask(log: Log, history_ends: Longs, user_idx: Ints, item_idx: Ints) -> Bools:
    """Mark the (`user_idx`, `item_idx`) pairs that were consumed in `log` before `history_ends`."""
    distinct_users = np.unique(user_idx)
    event_idx = expand_ranges(log.events.offsets[distinct_users], history_ends[distinct_users])[1]
    event_idx = event_idx[log.events.consumed[event_idx]]
    seen_pairs = np.sort(encode_pairs(log.user_idx[event_idx], log.events.item_idx[event_idx]))
    return contains_pairs(seen_pairs, user_idx, item_idx)
