"""Sorts each user's events by time, without a sort of the whole log."""

import numpy as np

from shortlist.kernels.arrays import Bytes, Doubles, Histories, Ints, Longs
from shortlist.kernels.jit import get_row_range, kernel


def take_values[Array: np.ndarray](values: Array, rows: Ints) -> Array:
    """Return `values[rows]`, without NumPy's conversion of `rows` to 64 bits."""
    # Allocated here, because NumPy requests huge pages and Numba does not.
    out: Array = np.empty_like(values, shape=len(rows))
    _gather_values(values, rows, out)
    return out


@kernel
def _gather_values(values: np.ndarray, rows: Ints | Longs, out: np.ndarray) -> None:
    for index in range(len(rows)):
        out[index] = values[rows[index]]


@kernel
def _permute_values(values: np.ndarray, order: Longs) -> None:
    _gather_values(values.copy(), order, values)


@kernel
def sort_and_deduplicate_events(
    offsets: Longs, rows: Ints, times: Doubles, item_idx: Ints, type_idx: Bytes, item_count: int
) -> int:
    """Sort each user's events by time and drop duplicates, in place. Return the remaining count.

    `offsets` delimits the users, and `rows` holds each event's input row. Duplicates have equal
    `times`, `type_idx` and `item_idx` (below `item_count`), and the last of them is kept.
    """
    latest_events = np.full(item_count, -1, np.int32)
    previous_events = np.empty(0, np.int32)  # links each event to the previous one with its item
    size = start = 0
    for user in range(len(offsets) - 1):
        end = offsets[user + 1]
        if end - start > len(previous_events):
            previous_events = np.empty(2 * (end - start), np.int32)
        for event in range(start + 1, end):
            if times[event] < times[event - 1]:
                order = np.argsort(times[start:end], kind="mergesort")
                _permute_values(rows[start:end], order)
                _permute_values(times[start:end], order)
                _permute_values(item_idx[start:end], order)
                _permute_values(type_idx[start:end], order)
                break
        for event in range(start, end):
            item, later = item_idx[event], event
            earlier = previous_events[event - start] = latest_events[item]
            latest_events[item] = event
            while earlier >= start and times[earlier] == times[event]:
                if type_idx[earlier] == type_idx[event]:
                    rows[earlier] = -1
                    previous_events[later - start] = previous_events[earlier - start]
                    break
                later, earlier = earlier, previous_events[earlier - start]
        for event in range(start, end):
            if rows[event] >= 0:
                rows[size], times[size] = rows[event], times[event]
                item_idx[size], type_idx[size] = item_idx[event], type_idx[event]
                size += 1
        start, offsets[user + 1] = end, size
    return size


@kernel
def count_repeats(events: Histories, item_count: int) -> Longs:
    """Count each user's target `events` whose item that user had already consumed.

    All item indexes are below `item_count`.
    """
    last_users = np.full(item_count, -1, np.int32)
    repeat_counts = np.zeros(len(events.offsets) - 1, np.int64)
    for user in range(len(repeat_counts)):
        for event in get_row_range(events.offsets, user):
            if events.consumed[event]:
                repeat_counts[user] += last_users[events.item_idx[event]] == user
                last_users[events.item_idx[event]] = user
    return repeat_counts
