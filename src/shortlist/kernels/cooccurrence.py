"""Weighted co-occurrence counts, computed one row of the item-item matrix at a time."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Bools, CsrMatrix, Floats, Histories, Ints, Longs
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.kernels.event_sort import take_values
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel


class Sequences(NamedTuple):
    """Concatenated histories, with an inverted index from each item to its occurrences."""

    items: Ints
    occurrence_offsets: Longs  # one row per item
    occurrences: Ints  # positions in `items`
    preceding_counts: Ints  # per occurrence: the number of earlier events in its history
    following_counts: Ints  # per occurrence: the number of later events in its history


class PairWeights(NamedTuple):
    """The weight of a pair of events is the weight of their lag times an event factor."""

    forward: Floats  # by lag, from 0, for a column event that follows the row event
    backward: Floats  # by lag, from 1, for a column event that precedes the row event
    event_factors: Floats
    uses_later_factor: bool = False  # if False, a pair uses the factor of its column event


def index_sequences(
    events: Histories, item_map: Ints, is_included: Bools | None = None
) -> Sequences:
    """Index the `events` that `is_included` marks, or all events if `is_included` is None.

    `item_map` renumbers the items. Events whose item maps to -1 are dropped.
    """
    is_included = np.ones_like(events.consumed) if is_included is None else is_included
    items, *event_counts = _filter_events(events.offsets, events.item_idx, is_included, item_map)
    offsets, order = sort_by_key(items, int(item_map.max()) + 1)
    return Sequences(items, offsets, order, *(take_values(row, order) for row in event_counts))


@kernel
def _filter_events(
    offsets: Longs, items: Ints, is_included: Bools, item_map: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return each kept event's new item index, and its preceding and following event counts."""
    kept_items, end = np.empty_like(items), 0
    preceding, following = np.empty_like(items), np.empty_like(items)
    for row in range(len(offsets) - 1):
        start = end
        for event in get_row_range(offsets, row):
            if is_included[event] and item_map[items[event]] >= 0:
                kept_items[end] = item_map[items[event]]
                end += 1
        for event in range(start, end):
            preceding[event], following[event] = event - start, end - 1 - event
    return kept_items[:end], preceding[:end], following[:end]


@kernel
def _add_row(sequences: Sequences, weights: PairWeights, row: int, sums: Floats) -> None:
    items, offsets, occurrences, preceding_counts, following_counts = sequences
    forward, backward, factors, uses_later_factor = weights
    # Unsigned indexes skip Numba's check for a negative index.
    for entry in get_row_range(offsets, row):
        event = occurrences[entry]
        for lag in range(min(following_counts[entry] + 1, len(forward))):
            later = np.uint64(event + lag)
            sums[np.uint32(items[later])] += forward[np.uint64(lag)] * factors[later]
        for lag in range(min(preceding_counts[entry], len(backward))):
            earlier = np.uint64(event - 1 - lag)
            factor_event = np.uint64(event) if uses_later_factor else earlier
            sums[np.uint32(items[earlier])] += backward[np.uint64(lag)] * factors[factor_event]


@kernel
def add_dense_rows(sequences: Sequences, weights: PairWeights, rows: Ints, out: Floats) -> None:
    """Add the `weights` of the pairs in `sequences` to the `rows` of the item-item matrix `out`."""
    for item in rows:
        _add_row(sequences, weights, item, out[item])


@kernel
def compute_sparse_rows(
    sequences: Sequences,
    weights: PairWeights,
    rows: Ints,
    scale: Floats,
    sums: Floats,
    all_items: Ints,
) -> CsrMatrix:
    """Return the `rows` that `add_dense_rows` computes, sparse and without the diagonal.

    Column j is multiplied by `scale[j]`. `sums` is a workspace array with an entry per item, and
    `all_items` holds every item index.
    """
    items, occurrence_offsets, occurrences, preceding_counts, following_counts = sequences
    window, capacity = len(weights.forward) + len(weights.backward), 1
    for item in rows:
        capacity += min(len(get_row_range(occurrence_offsets, item)) * window, len(scale))
    offsets = np.zeros(len(rows) + 1, np.int64)
    columns, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    size = 0
    for row, item in enumerate(rows):
        _add_row(sequences, weights, item, sums)
        sums[item] = 0
        first_entry, end_entry = get_row_bounds(occurrence_offsets, item)
        # For a rare item, only paired columns are read, so the cost is linear in the event count.
        scans_all = (end_entry - first_entry) * window > len(scale)
        for entry in range(first_entry, first_entry + 1 if scans_all else end_entry):
            start = occurrences[entry] - min(preceding_counts[entry], len(weights.backward))
            end = occurrences[entry] + min(following_counts[entry] + 1, len(weights.forward))
            for item_column in all_items if scans_all else items[start:end]:
                position, column = np.uint64(size), np.uint32(item_column)
                columns[position], values[position] = column, sums[column] * scale[column]
                size += values[position] > 0
                sums[column] = 0
        offsets[row + 1] = size
    return CsrMatrix(offsets, columns[:size], values[:size])
