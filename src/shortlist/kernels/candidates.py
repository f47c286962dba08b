"""Merges retrieved items into candidates, and selects lists from scored candidates."""

import numpy as np

from shortlist.kernels.arrays import Candidates, Floats, Ints, Longs
from shortlist.kernels.item_filter import ItemFilter, is_allowed
from shortlist.kernels.jit import fastmath_kernel, get_row_bounds, get_row_range, kernel
from shortlist.kernels.workspace import get_workspace


def merge_candidates(retrieved: Ints, item_count: int) -> Candidates:
    """Return the distinct items in each row of `retrieved`, which has one row per query.

    Each entry of `retrieved` is an item index below `item_count`, or -1 for padding.
    """
    slots = get_workspace(item_count).indexes
    return Candidates(*_deduplicate_rows(retrieved, slots), slots)


@kernel
def _deduplicate_rows(retrieved: Ints, is_seen: Ints) -> tuple[Longs, Ints]:
    offsets, items = np.zeros(len(retrieved) + 1, np.int64), np.empty(retrieved.size, np.int32)
    size = 0
    for query in range(len(retrieved)):
        for item in retrieved[query]:
            if item >= 0 and not is_seen[item]:
                is_seen[item], items[size] = 1, item
                size += 1
        offsets[query + 1] = size
        for row in range(offsets[query], size):
            is_seen[items[row]] = 0
    return offsets, items[:size]


@kernel
def map_slots(candidates: Candidates, query: int) -> Ints:
    """Return an array that maps each item to its 1-based position in the row of `query`.

    An item that is not a candidate maps to 0. The array is the workspace of `candidates`, so the
    caller must call `clear_slots` after using it.
    """
    offsets, items, slots = candidates
    for row in get_row_range(offsets, query):
        slots[np.uint32(items[np.uint64(row)])] = row - offsets[query] + 1
    return slots


@kernel
def clear_slots(candidates: Candidates, query: int) -> None:
    """Undo `map_slots(candidates, query)`."""
    offsets, items, slots = candidates
    for row in get_row_range(offsets, query):
        slots[np.uint32(items[np.uint64(row)])] = 0


@kernel
def filter_items(items: Ints, item_filter: ItemFilter) -> Ints:
    """Return a copy of `items` per query, with -1 for each item that `item_filter` excludes."""
    rows = np.empty((len(item_filter.excluded_offsets) - 1, len(items)), np.int32)
    for query in range(len(rows)):
        for index, item in enumerate(items):
            rows[query, index] = item if is_allowed(item_filter, query, item) else -1
    return rows


@kernel
def merge_source_masks(retrieved: Ints, column_masks: Longs, candidates: Candidates) -> Longs:
    """Return a bit mask of the sources that retrieved each of `candidates`.

    The mask is the bitwise OR of `column_masks` over the columns of `retrieved` that contain the
    candidate.
    """
    masks = np.zeros(len(candidates.item_idx), np.int64)
    for query in range(len(retrieved)):
        slots = map_slots(candidates, query)
        for column, mask in enumerate(column_masks):
            if retrieved[query, column] >= 0:
                masks[candidates.offsets[query] + slots[retrieved[query, column]] - 1] |= mask
        clear_slots(candidates, query)
    return masks


@fastmath_kernel
def _count_above(scores: Floats, threshold: np.float32) -> np.float32:
    """Count the `scores` above `threshold`. This vectorizes, so it ranks faster than a sort."""
    count = np.float32(0)
    for index in range(len(scores)):
        count += np.float32(scores[index] > threshold)
    return count


@kernel
def fill_rank_features(
    offsets: Longs, features: Floats, score_rows: Ints, max_ranks: Floats
) -> None:
    """Compute each source's normalized score and rank per query, in place.

    `features` has shape (feature_count, candidate_count), and `offsets` delimits the queries. The
    results are written to the two rows before each of `score_rows`. Ranks are zero-based and
    clipped to `max_ranks`.
    """
    for index, row in enumerate(score_rows):
        for query in range(len(offsets) - 1):
            start, end = get_row_bounds(offsets, query)
            normalized, ranks = features[row - 2, start:end], features[row - 1, start:end]
            scores = features[row, start:end]
            max_score = np.float32(0)
            for score in scores:
                max_score = max(max_score, score)
            zero_rank = _count_above(scores, np.float32(0))  # most sparse scores are 0
            for slot, score in enumerate(scores):
                rank = _count_above(scores, score) if score else zero_rank
                ranks[slot] = min(rank, max_ranks[index])
                normalized[slot] = score / max_score if max_score > 0 else 0


@kernel
def select_top_k(
    candidates: Candidates,
    scores: Floats,
    item_filter: ItemFilter,
    backfill_order: Ints,
    tie_ranks: Ints,
    k: int,
) -> tuple[Ints, Floats]:
    """Return the `k` `candidates` of each query with the highest `scores`, and those scores.

    Ties are broken in ascending order of `tie_ranks`. A list with fewer than `k` candidates is
    backfilled with the items of `backfill_order` that `item_filter` allows, which get the list's
    lowest score. Any remaining positions are padded with -1.
    """
    items = np.full((len(candidates.offsets) - 1, k), -1, np.int32)
    values = np.zeros(items.shape, np.float32)
    for query in range(len(items)):
        top_items, top_scores, size = items[query], values[query], 0
        for row in get_row_range(candidates.offsets, query):
            item, score, index = candidates.item_idx[row], scores[row], size
            while index > 0 and (
                score > top_scores[index - 1]
                or (
                    score == top_scores[index - 1]
                    and tie_ranks[item] < tie_ranks[top_items[index - 1]]
                )
            ):
                if index < k:
                    top_items[index] = top_items[index - 1]
                    top_scores[index] = top_scores[index - 1]
                index -= 1
            if index < k:
                top_items[index], top_scores[index] = item, score
            size = min(size + 1, k)
        min_score = top_scores[size - 1] if size else np.float32(0)
        slots = map_slots(candidates, query)
        for item in backfill_order:
            if size == k:
                break
            if not slots[item] and is_allowed(item_filter, query, item):
                top_items[size], top_scores[size] = item, min_score
                size += 1
        clear_slots(candidates, query)
    return items, values
