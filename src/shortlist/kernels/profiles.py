"""Profiles (the weighted items of a history), and their products with sparse matrices."""

import numpy as np

from shortlist.kernels.arrays import Bools, Candidates, CsrMatrix, Floats, Histories, Ints, Longs
from shortlist.kernels.candidates import clear_slots, map_slots
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.prefetch import prefetch_rows
from shortlist.kernels.workspace import Workspace

MIN_PROFILE_WEIGHT = 0.02


@kernel
def mark_last_occurrences(histories: Histories, workspace: Workspace) -> Bools:
    """Mark the last event with each item in each of `histories`.

    `workspace` has an entry per item.
    """
    items, is_seen = histories.item_idx, workspace.flags
    is_last = np.empty(len(items), np.bool_)
    for row in range(len(histories.offsets) - 1):
        start, end = get_row_bounds(histories.offsets, row)
        for event in range(end - 1, start - 1, -1):
            is_last[event] = not is_seen[items[event]]
            is_seen[items[event]] = True
        for event in range(start, end):
            is_seen[items[event]] = False
    return is_last


@kernel
def build_profiles(
    histories: Histories,
    is_counted: Bools,
    decay: float,
    half_life: float,
    by_rating: bool,
    max_events: int,
) -> CsrMatrix:
    """Return a profile for each of `histories`: its items with their weights, newest first.

    A profile has up to `max_events` of the events that `is_counted` marks. An event's weight is
    multiplied by `decay` for each later event, and halves every `half_life` seconds before the
    newest event. If `by_rating` is true, the weight is also multiplied by the event's rating minus
    the history's mean rating.
    """
    offsets, items = np.zeros_like(histories.offsets), np.empty_like(histories.item_idx)
    weights, size = np.empty(len(items), np.float32), 0
    for row in range(len(offsets) - 1):
        start, end = get_row_bounds(histories.offsets, row)
        rating_sum, rating_count, position_weight = 0.0, 0, 1.0
        if by_rating:
            for rating in histories.rating[start:end]:
                if not np.isnan(rating):
                    rating_sum += rating
                    rating_count += 1
        for event in range(end - 1, start - 1, -1):
            weight = position_weight
            if half_life < np.inf:
                weight *= np.exp2((histories.time[event] - histories.time[end - 1]) / half_life)
            if weight < MIN_PROFILE_WEIGHT or size - offsets[row] == max_events:
                break
            position_weight *= decay
            if by_rating:
                weight *= histories.rating[event] - rating_sum / rating_count
            if is_counted[event] and not np.isnan(weight):
                items[size], weights[size] = histories.item_idx[event], weight
                size += 1
        offsets[row + 1] = size
    return CsrMatrix(offsets, items[:size], weights[:size])


@kernel
def _get_row_columns(matrix: CsrMatrix, row: int) -> Ints:
    return matrix.columns[matrix.offsets[row] : matrix.offsets[row + 1]]


@kernel
def _get_unsigned_range(offsets: Longs, row: int) -> range:
    """Like `get_row_range`. Unsigned indexes skip Numba's check for a negative index."""
    return range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))


@kernel
def multiply_sparse(left: CsrMatrix, right: CsrMatrix, workspace: Workspace) -> CsrMatrix:
    """Return `left @ right`. The columns of a row are distinct, in order of first occurrence.

    `workspace` has an entry for each column of `right`.
    """
    _, sums, is_seen = workspace
    row_count, capacity = len(left.offsets) - 1, 1
    for row in range(row_count):
        product_count = 0
        for inner in _get_row_columns(left, row):
            product_count += right.offsets[inner + 1] - right.offsets[inner]
        capacity += min(product_count, len(sums))
    offsets, size = np.zeros_like(left.offsets), 0
    columns, values = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    for row in range(row_count):
        prefetch_rows(right, _get_row_columns(left, row))
        for entry in get_row_range(left.offsets, row):
            weight = left.values[entry]
            for right_entry in _get_unsigned_range(right.offsets, left.columns[entry]):
                column = np.uint32(right.columns[right_entry])
                sums[column] += weight * right.values[right_entry]
                # Written unconditionally, because a branch here would be unpredictable.
                columns[np.uint64(size)] = column
                size += not is_seen[column]
                is_seen[column] = True
        for entry in range(offsets[row], size):
            column = columns[entry]
            values[entry], sums[column], is_seen[column] = sums[column], 0, False
        offsets[row + 1] = size
    return CsrMatrix(offsets, columns[:size], values[:size])


@kernel
def gather_sparse_scores(scores: CsrMatrix, candidates: Candidates, out: Floats) -> None:
    """Write to `out` the value of each of `candidates` in its query's row of `scores`, or 0."""
    out[:] = 0
    for query in range(len(scores.offsets) - 1):
        slots = map_slots(candidates, query)
        for entry in get_row_range(scores.offsets, query):
            slot = slots[scores.columns[entry]]
            if slot > 0:
                out[candidates.offsets[query] + slot - 1] += scores.values[entry]
        clear_slots(candidates, query)


@kernel
def score_by_product(
    profiles: CsrMatrix, matrix: CsrMatrix, candidates: Candidates, out: Floats
) -> None:
    """Write to `out` the entries of `profiles @ matrix` for `candidates` only."""
    offsets, columns, values = matrix
    for query in range(len(profiles.offsets) - 1):
        start, end = get_row_bounds(candidates.offsets, query)
        prefetch_rows(matrix, _get_row_columns(profiles, query))
        sums = np.zeros(end - start + 1, np.float32)  # slot 0 sums the non-candidates
        slots = map_slots(candidates, query)
        for profile_entry in get_row_range(profiles.offsets, query):
            weight = profiles.values[profile_entry]
            for entry in _get_unsigned_range(offsets, profiles.columns[profile_entry]):
                sums[np.uint32(slots[np.uint32(columns[entry])])] += weight * values[entry]
        clear_slots(candidates, query)
        for slot in range(end - start):
            out[start + slot] = sums[slot + 1]


@kernel
def fill_token_similarity(
    profiles: CsrMatrix,
    tokens: CsrMatrix,
    token_groups: Ints,
    workspace: Workspace,
    candidates: Candidates,
    out: Floats,
) -> None:
    """Write to `out` the token similarity of each of `candidates` to its query's profile.

    The similarity is the dot product of the candidate's row of `tokens` with the mean of the rows
    of the items in `profiles`, weighted by the profile. `token_groups` maps each token to the row
    of `out` that it contributes to. `workspace` has an entry per token.
    """
    token_weights, sums = workspace.values, np.empty(len(out), np.float32)
    offsets, columns, values = tokens
    for query in range(len(profiles.offsets) - 1):
        profile_items = _get_row_columns(profiles, query)
        start, end = get_row_bounds(candidates.offsets, query)
        prefetch_rows(tokens, profile_items)
        prefetch_rows(tokens, candidates.item_idx[start:end])
        total_weight = np.float32(1e-30)
        for profile_entry in get_row_range(profiles.offsets, query):
            weight = profiles.values[profile_entry]
            total_weight += abs(weight)
            for entry in _get_unsigned_range(offsets, profiles.columns[profile_entry]):
                token_weights[np.uint32(columns[entry])] += weight * values[entry]
        for row in range(start, end):
            for group in range(len(sums)):
                sums[group] = 0
            if len(profile_items):
                for entry in _get_unsigned_range(offsets, candidates.item_idx[row]):
                    token = np.uint32(columns[entry])
                    sums[np.uint32(token_groups[token])] += token_weights[token] * values[entry]
            for group in range(len(sums)):
                out[group, row] = sums[group] / total_weight
        for item in profile_items:
            for entry in _get_unsigned_range(offsets, item):
                token_weights[np.uint32(columns[entry])] = 0
