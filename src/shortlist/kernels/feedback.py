"""Separates a history's positive events from negative ones, and ranks its repeats."""

import numpy as np

from shortlist.kernels.arrays import Bools, Candidates, CsrMatrix, Floats, Histories, Ints, Longs
from shortlist.kernels.candidates import clear_slots, map_slots
from shortlist.kernels.item_filter import ItemFilter, is_allowed
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.workspace import Workspace

REMOVAL_WEIGHT = 0.5  # below 1, so that a removal cancels no target event


@kernel
def has_negatives(histories: Histories, type_weights: Floats, negative_below: float) -> bool:
    """Return whether an event in `histories` is negative, as `split_feedback` defines it."""
    has_negative = False
    for event in range(len(histories.item_idx)):
        has_negative |= type_weights[histories.type_idx[event]] > 0
        has_negative |= histories.rating[event] < negative_below
    return has_negative


@kernel
def split_feedback(
    histories: Histories, type_weights: Floats, negative_below: float, workspace: Workspace
) -> tuple[Bools, Bools]:
    """Mark the positive events of `histories`, and the last negative event of each rejected item.

    An event is negative if its type's entry in `type_weights` is above 0, and that entry is the
    number of the item's target events that it cancels. A rating below `negative_below` cancels all
    of them. A negative event rejects its item if no target event remains and none follows. A
    removal (`REMOVAL_WEIGHT`) is also reverted by any later positive event. No event with a
    rejected item is positive. `workspace` has an entry per item.
    """
    is_positive = np.empty(len(histories.item_idx), np.bool_)
    is_rejection = np.empty(len(histories.item_idx), np.bool_)
    rejecting_events, target_counts, is_removed = workspace  # events are 1-based within the row
    for row in range(len(histories.offsets) - 1):
        start, end = get_row_bounds(histories.offsets, row)
        for event in range(start, end):
            item, weight = histories.item_idx[event], type_weights[histories.type_idx[event]]
            if histories.rating[event] < negative_below:
                weight = np.float32(np.inf)
            is_positive[event] = weight == 0
            is_rejected = rejecting_events[item] > 0
            if weight > REMOVAL_WEIGHT or (weight > 0 and not is_rejected):
                target_counts[item] = max(target_counts[item] - np.floor(weight), 0)
                rejecting_events[item] = 0 if target_counts[item] else event - start + 1
                is_removed[item] = weight == REMOVAL_WEIGHT
            elif weight == 0:
                target_counts[item] += histories.consumed[event]
                if histories.consumed[event] or is_removed[item]:
                    rejecting_events[item] = 0
        for event in range(start, end):
            item = histories.item_idx[event]
            is_positive[event] &= rejecting_events[item] == 0
            is_rejection[event] = rejecting_events[item] == event - start + 1
        for item in histories.item_idx[start:end]:
            rejecting_events[item], target_counts[item], is_removed[item] = 0, 0, False
    return is_positive, is_rejection


@kernel
def rank_repeats(
    histories: Histories, is_counted: Bools, item_count: int, cutoff: float, period: float
) -> Ints:
    """Count, for each event of `histories`, the later events with its item in the same period.

    Periods are `period` seconds long and end at `cutoff`. Target events and other events are
    counted separately. An event that `is_counted` does not mark gets -1. `item_count` bounds the
    item indexes.
    """
    ranks = np.full(len(histories.item_idx), -1, np.int32)
    later_events = np.full(2 * item_count, len(ranks), np.int64)
    for row in range(len(histories.offsets) - 2, -1, -1):
        end = histories.offsets[row + 1]
        for event in range(end - 1, histories.offsets[row] - 1, -1):
            if is_counted[event]:
                key = 2 * histories.item_idx[event] + histories.consumed[event]
                later, age = later_events[key], cutoff - histories.time[event]
                is_repeat = later < end and (
                    age // period == (cutoff - histories.time[later]) // period
                )
                ranks[event] = ranks[later] + 1 if is_repeat else 0
                later_events[key] = event
    return ranks


@kernel
def add_relative_scores(
    scores: CsrMatrix, item_filter: ItemFilter, candidates: Candidates, weight: float, out: Floats
) -> None:
    """Add to `out` the positive `scores` of `candidates`, normalized and multiplied by `weight`.

    A score is normalized by its query's maximum among the items that `item_filter` allows.
    """
    offsets, items, values = scores
    for query in range(len(offsets) - 1):
        entries, max_score = get_row_range(offsets, query), np.float32(1e-30)
        for entry in entries:
            if values[entry] > max_score and is_allowed(item_filter, query, items[entry]):
                max_score = values[entry]
        slots = map_slots(candidates, query)
        for entry in entries:
            slot = slots[items[entry]] - 1
            if slot >= 0 and values[entry] > 0:
                out[candidates.offsets[query] + slot] += weight * values[entry] / max_score
        clear_slots(candidates, query)


@kernel
def subtract_penalties(
    scores: Floats, similarities: Floats, offsets: Longs, rejections: CsrMatrix
) -> Floats:
    """Return `scores` minus the squared `similarities` to rejected items, scaled per query.

    `offsets` delimits the queries. The scale is the query's highest weight in `rejections`, times
    the difference between its maximum and mean scores. Squaring reduces the penalty for weakly
    related candidates.
    """
    penalized = scores.copy()
    for query in range(len(offsets) - 1):
        start, end = get_row_bounds(offsets, query)
        max_score, total, weight = -np.inf, 0.0, 0.0
        for row in range(start, end):
            max_score, total = max(max_score, scores[row]), total + scores[row]
        for entry in get_row_range(rejections.offsets, query):
            weight = max(weight, rejections.values[entry])
        score_range = max_score - total / (end - start)
        # The range is 0 if a single source scores a history that has no positive event.
        scale = weight * (score_range if score_range > 0 else 1.0)
        for row in range(start, end):
            penalized[row] -= scale * similarities[row] ** 2
    return penalized
