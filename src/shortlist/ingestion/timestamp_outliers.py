"""Finds the events whose timestamps must not set the start or the cutoff of a log."""

import numpy as np
import polars as pl

from shortlist.kernels.arrays import Bools, Doubles, Ints
from shortlist.parsing.timestamps import SECONDS_PER_DAY, SECONDS_PER_YEAR

# A tail is the interval from a candidate cutoff to the newest event. A closure is a real gap in
# traffic, such as a holiday shutdown.
MIN_TAIL_SECONDS = 3600.0
MAX_TAIL_SHARE = 0.05  # the maximum share of the events in a tail
MAX_SPARSE_TAIL_RATIO = 0.02  # events in a tail / events in the preceding period of equal length
MAX_CLOSURE_SECONDS = 300 * SECONDS_PER_DAY  # less than the offset of a mistyped year
MIN_ACTIVITY_RATIO = 5  # active users before a tail / active users in the tail
MIN_REFERENCE_SECONDS = 29 * SECONDS_PER_DAY  # includes four weekends


def find_timestamp_outliers(seconds: Doubles, user_codes: Ints) -> Bools:
    """Mark blank times, distant times, and a few users' events dated ahead of all others.

    `seconds` and `user_codes` have an entry per event.
    """
    is_outlier = find_distant_times(seconds, user_codes)
    if is_outlier.all():
        return is_outlier
    for find_cutoff in (_find_sparse_tail_cutoff, _find_few_user_tail_cutoff):
        rows = ~is_outlier if is_outlier.any() else slice(None)
        is_outlier |= seconds > find_cutoff(seconds[rows], user_codes[rows])
    return is_outlier


def compute_max_outlier_users(user_count: int) -> int:
    """Return how many of `user_count` users may be outliers after a gap of any duration."""
    return min(max(user_count // 1000, 10), 100)


def _find_sparse_tail_cutoff(seconds: Doubles, user_codes: Ints) -> float:
    """Return the newest time before any implausibly sparse tail that does not follow a closure.

    A longer gap permits a larger tail.
    """
    tail_size = int(MAX_SPARSE_TAIL_RATIO * len(seconds)) + 1
    tail = np.sort(np.partition(seconds, -tail_size)[-tail_size:])
    end, gaps = float(tail[-1]), np.diff(tail)
    is_long = gaps >= max(gaps.max(initial=0) / 2, MIN_TAIL_SECONDS)
    # Only the longest possible tail and an equal period before it need to be sorted.
    recent = np.sort(seconds[seconds >= 2 * tail[0] - end]) if is_long.any() else tail
    for start in tail[:-1][is_long].tolist():
        tail_index = int(recent.searchsorted(start, "right"))
        expected_count = tail_index - int(recent.searchsorted(2 * start - end))
        if len(recent) - tail_index > MAX_SPARSE_TAIL_RATIO * expected_count:
            continue
        # In a high-traffic log, an hour at the usual rate has enough users to confirm a closure.
        has_many_users = len(np.unique(user_codes[seconds > start])) ** 2 > expected_count
        min_duration = MIN_TAIL_SECONDS if has_many_users else SECONDS_PER_DAY
        seconds_per_event = min(end - start, start - seconds.min()) / expected_count
        if _is_implausible_tail(seconds, user_codes, start, end) and not _has_traffic_resumed(
            seconds, user_codes, start, seconds_per_event, min_duration
        ):
            return _find_sparse_tail_cutoff(seconds[seconds <= start], user_codes[seconds <= start])
    return end


def _find_few_user_tail_cutoff(seconds: Doubles, user_codes: Ints) -> float:
    """Return the newest time before any tail in which implausibly few users are active."""
    cutoff, user_count = float(seconds.max()), int(user_codes.max()) + 1
    max_users = compute_max_outlier_users(user_count)
    if len(np.unique(user_codes[seconds > cutoff - MIN_TAIL_SECONDS])) > max_users:
        return cutoff
    last_times = np.full(user_count, -np.inf)
    np.maximum.at(last_times, user_codes, seconds)
    last_times = np.sort(last_times[np.isfinite(last_times)])[::-1][: max_users + 1]
    # Only n users are active after last_times[n], so each n gives a candidate tail.
    for start in last_times[1:].tolist():
        while cutoff - start >= MIN_TAIL_SECONDS and _is_implausible_tail(
            seconds, user_codes, start, cutoff
        ):
            # The tail's users may also have ordinary events, which come before its long gaps.
            times = np.unique(seconds[(seconds >= start) & (seconds <= cutoff)])
            gaps = np.diff(times)
            cutoff = float(times[np.argmax(gaps >= gaps.max() / 2)])
    return cutoff


def _is_implausible_tail(seconds: Doubles, user_codes: Ints, start: float, end: float) -> bool:
    """Compare the users in (start, end] with those in earlier intervals of half that duration.

    Return True if the tail has implausibly few users. Low activity is plausible if it recurs, as
    in a sparse log or on nights and weekends, or if it begins before `start`.
    """
    tail_users = user_codes[(seconds > start) & (seconds <= end)]
    if len(tail_users) > MAX_TAIL_SHARE * len(seconds):
        return False
    user_count = len(np.unique(tail_users))
    interval_size = (end - start) / 2
    reference_start = start - max(20 * interval_size, MIN_REFERENCE_SECONDS)
    is_reference = (seconds > reference_start) & (seconds <= start)
    intervals = ((start - seconds[is_reference]) / interval_size).astype(np.int64)
    pairs = pl.Series(intervals << 32 | user_codes[is_reference]).unique().to_numpy()
    user_counts = np.bincount(pairs >> 32)
    is_inactive = user_counts <= user_count
    inactive_run_count = np.count_nonzero(np.diff(is_inactive, prepend=False) & is_inactive)
    preceding_count = min(user_counts[:2].sum(), 2 * np.median(user_counts))
    return bool(inactive_run_count < 2 and preceding_count >= MIN_ACTIVITY_RATIO * user_count)


def find_distant_times(seconds: Doubles, user_codes: Ints) -> Bools:
    """Mark blanks, and the placeholders and typos that are far from the other times.

    `seconds` and `user_codes` have an entry per event.
    """
    is_outlier = np.isnan(seconds)
    # A sample's gaps are at least as wide as the log's, so a log without gaps needs no full sort.
    sample = np.sort([seconds.min(), seconds.max(), *seconds[:: 1 + len(seconds) // 10_000]])
    if (np.diff(sample) <= 60 * SECONDS_PER_DAY).all():
        return is_outlier
    if (seconds > 10 * SECONDS_PER_YEAR).any():
        is_outlier |= np.abs(seconds) < 2 * SECONDS_PER_DAY
    # The larger the share of rows beyond a gap, the longer the gap must be to mark them.
    for max_share, min_late_gap, min_early_gap in (
        (0.3, 15 * SECONDS_PER_YEAR, 15 * SECONDS_PER_YEAR),
        (0.01, 60 * SECONDS_PER_DAY, 5 * SECONDS_PER_YEAR),
    ):
        times = np.sort(seconds[~is_outlier])
        if len(times) < 3:
            break
        count = max(1, int(len(times) * max_share))
        span = times[-1 - count] - times[count]
        late_gaps = np.flatnonzero(np.diff(times[-1 - count :]) > max(span / 4, min_late_gap))
        early_gaps = np.flatnonzero(np.diff(times[: count + 1]) > max(2 * span, min_early_gap))
        for gap_start in times[late_gaps - count - 1]:
            if not _has_traffic_resumed(seconds, user_codes, gap_start, span / len(times)):
                is_outlier |= seconds > gap_start
                break
        if len(early_gaps):
            is_outlier |= seconds <= times[early_gaps[-1]]
    return is_outlier


def _has_traffic_resumed(
    seconds: Doubles,
    user_codes: Ints,
    gap_start: float,
    seconds_per_event: float,
    min_duration: float = SECONDS_PER_DAY,
) -> bool:
    """Return whether many users are active after the gap that begins at `gap_start`.

    The activity must last `min_duration` seconds, at a rate comparable to the usual rate of one
    event every `seconds_per_event`.
    """
    gap_end = seconds[seconds > gap_start].min()
    is_resumed = (seconds >= gap_end) & (seconds <= gap_end + 7 * SECONDS_PER_DAY)
    duration, max_users = (
        np.ptp(seconds[is_resumed]),
        compute_max_outlier_users(int(user_codes.max())),
    )
    return bool(
        gap_end - gap_start <= MAX_CLOSURE_SECONDS
        and min_duration <= duration <= MIN_ACTIVITY_RATIO * seconds_per_event * is_resumed.sum()
        and len(np.unique(user_codes[is_resumed])) > max_users
    )
