"""Kernels for EASE weights, which are dense among the most popular items and sparse elsewhere."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, Ints, QuantizedValues
from shortlist.kernels.candidates import clear_slots, map_slots
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel
from shortlist.kernels.prefetch import prefetch
from shortlist.kernels.profiles import multiply_sparse, score_by_product
from shortlist.kernels.vectors import dot_rows
from shortlist.kernels.workspace import Workspace

TILE_SIZE = 32


class RidgeWeights(NamedTuple):
    """Item-item weights, as a dense block and a sparse tail.

    The dense block is quantized to 8 or 16 bits, because reading it dominates the cost of scoring.
    """

    items: Ints  # the item of each dense row and column
    dense_index: Ints  # the dense row and column of each item, or -1
    dense: QuantizedValues
    row_scale: Floats
    tail: CsrMatrix  # one row per item, with the pairs outside the dense block


@kernel
def multiply_ridge(profiles: CsrMatrix, weights: RidgeWeights, workspace: Workspace) -> CsrMatrix:
    """Return `profiles @ weights`. A row has all the dense items in order, and then tail items.

    `workspace` has an entry per item.
    """
    query_count, dense_count = len(profiles.offsets) - 1, len(weights.items)
    tail = multiply_sparse(profiles, weights.tail, workspace)
    offsets, size = np.zeros_like(profiles.offsets), 0
    columns = np.empty(query_count * dense_count + len(tail.columns), np.int32)
    values = np.zeros(len(columns), np.float32)
    for query in range(query_count):
        size += dense_count
        dense_scores, dense_items = values[offsets[query] : size], columns[offsets[query] : size]
        for index in range(dense_count):
            dense_items[index] = weights.items[index]
        _add_dense_rows(profiles, query, weights, dense_scores)
        for entry in get_row_range(tail.offsets, query):
            item = tail.columns[entry]
            if weights.dense_index[item] >= 0:
                dense_scores[weights.dense_index[item]] += tail.values[entry]
            else:
                columns[size], values[size] = item, tail.values[entry]
                size += 1
        offsets[query + 1] = size
    return CsrMatrix(offsets, columns[:size], values[:size])


@kernel
def _add_dense_rows(profiles: CsrMatrix, query: int, weights: RidgeWeights, sums: Floats) -> None:
    entries, dense = get_row_range(profiles.offsets, query), weights.dense
    rows, factors = np.zeros(len(entries) + 3, np.int64), np.zeros(len(entries) + 3, np.float32)
    size = 0
    for entry in entries:
        row = weights.dense_index[profiles.columns[entry]]
        if row >= 0:
            rows[size], factors[size] = row, profiles.values[entry] * weights.row_scale[row]
            prefetch(dense, row * len(sums))
            size += 1
    # Four rows are read at a time, so that their memory latencies overlap.
    for index in range(0, size, 4):
        row0, factor0 = dense[rows[index]], factors[index]
        row1, factor1 = dense[rows[index + 1]], factors[index + 1]
        row2, factor2 = dense[rows[index + 2]], factors[index + 2]
        row3, factor3 = dense[rows[index + 3]], factors[index + 3]
        for column in range(len(sums)):
            total = sums[column] + factor0 * np.float32(row0[column])
            total += factor1 * np.float32(row1[column])
            total += factor2 * np.float32(row2[column])
            sums[column] = total + factor3 * np.float32(row3[column])


@kernel
def gather_ridge_scores(
    product: CsrMatrix, weights: RidgeWeights, candidates: Candidates, out: Floats
) -> None:
    """Write to `out` the values of `candidates` in a `product` from `multiply_ridge`, or 0.

    `weights` must be the weights that were passed to `multiply_ridge`.
    """
    for query in range(len(product.offsets) - 1):
        start, end = get_row_bounds(product.offsets, query)
        for row in get_row_range(candidates.offsets, query):
            index = weights.dense_index[candidates.item_idx[row]]
            out[row] = product.values[start + index] if index >= 0 else 0
        slots = map_slots(candidates, query)
        for entry in range(start + len(weights.items), end):
            slot = slots[product.columns[entry]]
            if slot > 0:
                out[candidates.offsets[query] + slot - 1] = product.values[entry]
        clear_slots(candidates, query)


@kernel
def score_by_ridge(
    profiles: CsrMatrix, weights: RidgeWeights, candidates: Candidates, out: Floats
) -> None:
    """Write to `out` the entries of `profiles @ weights` for `candidates` only."""
    _, dense_index, dense, row_scale, tail = weights
    score_by_product(profiles, tail, candidates, out)
    for query in range(len(profiles.offsets) - 1):
        start, end = get_row_bounds(candidates.offsets, query)
        sums, columns = np.zeros(end - start, np.float32), np.empty(end - start, np.uint32)
        for slot in range(len(sums)):
            columns[slot] = max(dense_index[candidates.item_idx[start + slot]], 0)
        for entry in get_row_range(profiles.offsets, query):
            row = dense_index[profiles.columns[entry]]
            if row >= 0:
                factor, dense_row = profiles.values[entry] * row_scale[row], dense[row]
                for slot in range(len(sums)):
                    sums[slot] += factor * np.float32(dense_row[columns[slot]])
        for slot in range(len(sums)):
            if dense_index[candidates.item_idx[start + slot]] >= 0:
                out[start + slot] += sums[slot]


@kernel
def compute_residuals(
    block: CsrMatrix, rows: Ints, scale: Floats, left: Floats, right: Floats
) -> CsrMatrix:
    """Return `block` with each entry (i, j) divided by `scale[j]`, minus `left[i] @ right[j]`.

    `rows` has the index i of each row of `block`.
    """
    offsets, columns, values = block
    residuals = np.empty_like(values)
    for index, row in enumerate(rows):
        for entry in get_row_range(offsets, index):
            column = np.int64(columns[entry])
            explained = dot_rows(left, np.int64(row), right, column)
            residuals[entry] = values[entry] / scale[column] - explained
    return CsrMatrix(offsets, columns, residuals)


@kernel
def add_transpose(matrix: Floats) -> None:
    """Compute `matrix += matrix.T` in place, without the temporary copy that NumPy makes."""
    size = len(matrix)
    for top in range(0, size, TILE_SIZE):
        for left in range(top, size, TILE_SIZE):
            for row in range(top, min(top + TILE_SIZE, size)):
                for column in range(max(left, row), min(left + TILE_SIZE, size)):
                    total = matrix[row, column] + matrix[column, row]
                    matrix[row, column] = matrix[column, row] = total


@kernel
def quantize_rows(matrix: Floats, dtype: type[np.signedinteger]) -> tuple[QuantizedValues, Floats]:
    """Return `matrix` as integers of `dtype`, and the scale that restores each row."""
    quantized, max_integer = np.empty(matrix.shape, dtype), np.iinfo(dtype).max
    scales = np.empty(len(matrix), np.float32)
    for row, values in enumerate(matrix):
        max_magnitude = np.float32(1e-20)
        for value in values:
            max_magnitude = max(max_magnitude, abs(value))
        scales[row] = max_magnitude / max_integer
        inverse_scale = np.float32(max_integer / max_magnitude)
        for column in range(len(values)):
            quantized[row, column] = np.rint(values[column] * inverse_scale)
    return quantized, scales
