"""Top-k selection. The lower index wins a tie, so a result never depends on the input order."""

import numpy as np

from shortlist.kernels.arrays import CsrMatrix, Floats, Ints, Longs
from shortlist.kernels.item_filter import ItemFilter, is_allowed
from shortlist.kernels.jit import get_row_bounds, kernel

_MAX_INT32 = 0x7FFFFFFF


@kernel
def _replace_min(heap: Longs, size: int, key: int) -> None:
    """Replace the smallest key of the min-heap `heap[:size]` with `key`."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        child += (child + 1 < size) & (heap[min(child + 1, size - 1)] < heap[child])
        if heap[child] >= key:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = key


@kernel
def _select_in_row(
    matrix: CsrMatrix,
    row: int,
    item_filter: ItemFilter | None,
    out_columns: Ints,
    out_values: Floats,
) -> None:
    """Write the highest positive allowed entries of `row`, and pad `out_columns` with -1."""
    (start, end), k = get_row_bounds(matrix.offsets, row), len(out_columns)
    # Positive floats sort like their bits, so one integer key holds the value and the tie-break.
    columns, bits = matrix.columns[start:end], matrix.values[start:end].view(np.int32)
    heap, min_bits = np.zeros(k, np.int64), 1
    for index in range(len(bits)):
        if bits[index] >= min_bits:
            column = columns[index]
            key = (np.int64(bits[index]) << 32) | (_MAX_INT32 - column)
            if key > heap[0] and (item_filter is None or is_allowed(item_filter, row, column)):
                _replace_min(heap, k, key)
                min_bits = max(heap[0] >> 32, 1)
    out_bits = out_values.view(np.int32)
    for rank in range(k - 1, -1, -1):
        out_columns[rank] = _MAX_INT32 - (heap[0] & _MAX_INT32) if heap[0] else -1
        out_bits[rank] = heap[0] >> 32
        _replace_min(heap, rank, heap[rank])


@kernel
def select_top_sparse(scores: CsrMatrix, item_filter: ItemFilter, k: int) -> Ints:
    """Return each query's `k` items with the highest positive `scores` that `item_filter` allows.

    The items in a row of `scores` must be distinct. Short rows are padded with -1.
    """
    items, values = np.empty((len(scores.offsets) - 1, k), np.int32), np.empty(k, np.float32)
    for query in range(len(items)):
        _select_in_row(scores, query, item_filter, items[query], values)
    return items


@kernel
def prune_rows(matrix: CsrMatrix, k: int) -> CsrMatrix:
    """Return the `k` highest positive entries of each row of `matrix`, in descending order."""
    row_count, offsets, size = len(matrix.offsets) - 1, np.zeros_like(matrix.offsets), 0
    columns = np.empty(min(row_count * k, len(matrix.columns)), np.int32)
    values = np.empty(len(columns), np.float32)
    for row in range(row_count):
        start = size
        size += min(k, matrix.offsets[row + 1] - matrix.offsets[row])
        if size > start:
            _select_in_row(matrix, row, None, columns[start:size], values[start:size])
        while size > start and columns[size - 1] < 0:
            size -= 1
        offsets[row + 1] = size
    return CsrMatrix(offsets, columns[:size], values[:size])


@kernel
def select_first_allowed(orders: Ints, rows: Ints, item_filter: ItemFilter, k: int) -> Ints:
    """Return each query's first `k` items of `orders[rows[query]]` that `item_filter` allows.

    A row with fewer than `k` allowed items is padded with -1.
    """
    items = np.full((len(rows), k), -1, np.int32)
    for query, row in enumerate(rows):
        size = 0
        for item in orders[row]:
            if is_allowed(item_filter, query, item):
                items[query, size] = item
                size += 1
                if size == k:
                    break
    return items
