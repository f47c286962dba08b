"""Per-item statistics, at the cutoff or as of any time, and their lookup for candidates."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import (
    Bools,
    Candidates,
    CsrMatrix,
    Doubles,
    Floats,
    Histories,
    Ints,
    Longs,
)
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.prefetch import prefetch


@kernel
def gather_item_values(table: Floats, candidates: Candidates, out: Floats) -> None:
    """Set `out[column]` to `table[item, column]` for the item of each of `candidates`."""
    for row, item in enumerate(candidates.item_idx):
        values = table[item]
        for column in range(len(values)):
            out[column, row] = values[column]


@kernel
def gather_query_values(table: Floats, candidates: Candidates, out: Floats) -> None:
    """Set `out[column]` to `table[query, column]` for the query of each of `candidates`."""
    for query in range(len(table)):
        start, end = get_row_bounds(candidates.offsets, query)
        for column in range(table.shape[1]):
            out[column, start:end] = table[query, column]


@kernel
def gather_cell_values(table: Floats, rows: Ints, candidates: Candidates, out: Floats) -> None:
    """Set `out[column]` to `table[rows[query, column], item]` for each of `candidates`."""
    for query in range(len(rows)):
        for column in range(rows.shape[1]):
            values = table[rows[query, column]]
            for row in get_row_range(candidates.offsets, query):
                out[column, row] = values[candidates.item_idx[row]]


@kernel
def fill_profile_differences(
    table: Floats, profiles: CsrMatrix, candidates: Candidates, out: Floats
) -> None:
    """Set `out[column]` to `table[item, column]` minus a query mean, for each of `candidates`.

    The mean is over the items in the query's row of `profiles`, is weighted by that row's values,
    and ignores NaN.
    """
    offsets, items, weights = profiles
    for query in range(len(offsets) - 1):
        for column in range(table.shape[1]):
            weighted_sum = total_weight = 0.0
            for entry in get_row_range(offsets, query):
                value = table[items[entry], column]
                if not np.isnan(value):
                    weighted_sum += value * weights[entry]
                    total_weight += weights[entry]
            mean = weighted_sum / total_weight
            for row in get_row_range(candidates.offsets, query):
                out[column, row] = table[candidates.item_idx[row], column] - mean


@kernel
def sum_decayed_events(
    events: Histories,
    is_counted: Bools,
    segments: Ints,
    now: float,
    half_life: float,
    item_count: int,
) -> Doubles:
    """Return time-decayed counts of the `events` that `is_counted` marks, by segment and item.

    The result has shape (segment_count, `item_count`). `segments` has each user's segment. An
    event's weight halves every `half_life` seconds before `now`.
    """
    counts = np.zeros((segments.max() + 1, item_count))
    time, weight = np.nan, 0.0
    for user in range(len(events.offsets) - 1):
        segment_counts = counts[segments[user]]
        for event in get_row_range(events.offsets, user):
            if events.time[event] != time:
                time = events.time[event]
                weight = np.exp2((time - now) / half_life)
            segment_counts[events.item_idx[event]] += weight * is_counted[event]
    return counts


class Timelines(NamedTuple):
    """Each item's event times, and its decayed counts immediately after each event."""

    offsets: Longs
    time: Doubles
    counts: Floats  # (event_count, half_life_count)


@kernel
def compute_running_counts(offsets: Longs, times: Doubles, half_lives: Doubles) -> Floats:
    """Return `Timelines.counts` at `half_lives` for the event `times` that `offsets` delimits."""
    counts = np.empty((len(times), len(half_lives)), np.float32)
    for row in range(len(offsets) - 1):
        for column, half_life in enumerate(half_lives):
            count = 0.0
            for event in get_row_range(offsets, row):
                if event > offsets[row] and times[event] > times[event - 1]:
                    count *= np.exp2((times[event - 1] - times[event]) / half_life)
                count += 1
                counts[event, column] = count
    return counts


@kernel
def _find_last_events(timelines: Timelines, rows: Ints, max_time: float) -> Longs:
    """Return the position of the last event at or before `max_time` in each of `rows`, or -1."""
    offsets, times, _ = timelines
    starts, sizes = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    max_size = 0
    for index, row in enumerate(rows):
        starts[index], sizes[index] = offsets[row], offsets[row + 1] - offsets[row]
        max_size = max(max_size, sizes[index])
    # The binary searches advance in lockstep, so that their cache misses overlap.
    while max_size > 1:
        for index in range(len(rows)):
            half = sizes[index] >> 1
            if half:
                starts[index] += half * (times[np.uint64(starts[index] + half)] <= max_time)
                sizes[index] -= half
                prefetch(times, starts[index] + (sizes[index] >> 1))
        max_size -= max_size >> 1
    for index in range(len(rows)):
        if sizes[index] == 0 or times[starts[index]] > max_time:
            starts[index] = -1
    return starts


@kernel
def fill_momentum_features(
    timelines: Timelines,
    first_times: Doubles,
    half_lives: Doubles,
    query_times: Doubles,
    candidates: Candidates,
    out: Floats,
) -> None:
    """Fill `out` with the momentum of `candidates`, as of `query_times`.

    The rows are an item's age since its entry in `first_times`, its idle time, its share of events
    at each of `half_lives`, and the ratio of each share to the next. The last row of `timelines`
    holds the events of all items.
    """
    offsets, times, counts = timelines
    share_count = len(half_lives)
    totals, total_row = np.empty(share_count), np.full(1, len(offsets) - 2, np.int32)
    for query, query_time in enumerate(query_times):
        newest = _find_last_events(timelines, total_row, query_time)[0]
        # Shares are read at the log's last event, so that they do not decay as a model ages.
        now = times[newest] if newest >= 0 else query_time
        for index in range(share_count):
            totals[index] = counts[newest, index] if newest >= 0 else 1.0
        start, end = get_row_bounds(candidates.offsets, query)
        events = _find_last_events(timelines, candidates.item_idx[start:end], query_time)
        for event in events:
            prefetch(counts, event * share_count)
        for row in range(start, end):
            event = events[row - start]
            if event < 0:
                out[:, row] = np.nan
                out[2 : 2 + share_count, row] = 0
                continue
            idle_time = now - times[event]
            out[0, row], out[1, row] = now - first_times[candidates.item_idx[row]], idle_time
            for index in range(share_count):
                decay = np.exp2(np.float32(max(-idle_time / half_lives[index], -60.0)))
                out[2 + index, row] = counts[event, index] * decay / totals[index]
            for index in range(share_count - 1):
                out[2 + share_count + index, row] = out[2 + index, row] / out[3 + index, row]
