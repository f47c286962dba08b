"""Weighted sums over pairs of events in a log, computed in threads."""

from collections.abc import Callable

import numpy as np

from shortlist.kernels.arrays import CsrMatrix, Floats, Ints, Longs, stack_rows
from shortlist.kernels.cooccurrence import (
    PairWeights,
    Sequences,
    add_dense_rows,
    compute_sparse_rows,
)
from shortlist.kernels.top_k import prune_rows
from shortlist.kernels.workspace import get_index_range, get_workspace
from shortlist.runtime.resources import map_in_threads

MAX_BLOCK_ROWS, MAX_BLOCK_CELLS = 256, 4_000_000


def make_uniform_weights(sequences: Sequences, max_lag: int) -> PairWeights:
    """Return weights of 1 for the pairs in `sequences` that are up to `max_lag` events apart."""
    lag_weights = np.ones(max_lag + 1, np.float32)
    return PairWeights(lag_weights, lag_weights[1:], np.ones(len(sequences.items), np.float32))


def compute_pair_sums(sequences: Sequences, weights: PairWeights, row_count: int = 0) -> Floats:
    """Return a matrix in which cell (i, j) sums the `weights` of the pairs of items i and j.

    The matrix has a column per item of `sequences`. Only the first `row_count` rows are computed,
    or all rows if `row_count` is 0.
    """
    item_count = len(sequences.occurrence_offsets) - 1
    sums = np.zeros((row_count or item_count, item_count), np.float32)
    blocks = _split_rows(np.arange(len(sums), dtype=np.int32), np.full(len(sums), item_count))
    list(map_in_threads(lambda rows: add_dense_rows(sequences, weights, rows, sums), blocks))
    return sums


def compute_top_pairs(
    sequences: Sequences,
    weights: PairWeights,
    rows: Ints,
    scale: Floats,
    k: int,
    transform_block: Callable[[CsrMatrix, Ints], CsrMatrix] = lambda block, rows: block,
) -> CsrMatrix:
    """Return the `k` highest off-diagonal entries in the `rows` of `compute_pair_sums`.

    `sequences` and `weights` are as in `compute_pair_sums`. Column j is first multiplied by
    `scale[j]`. `transform_block` is called in a worker thread with each block of the result and
    the block's row indexes, and returns the transformed block.
    """

    def compute_block(block_rows: Ints) -> CsrMatrix:
        buffers = get_workspace(len(scale)).values, get_index_range(len(scale))
        sums = compute_sparse_rows(sequences, weights, block_rows, scale, *buffers)
        return transform_block(prune_rows(sums, k), block_rows)

    # A row's cost is proportional to its item's events, so items without events cost nothing.
    window = len(weights.forward) + len(weights.backward)
    cell_counts = np.minimum(np.diff(sequences.occurrence_offsets)[rows] * window, len(scale))
    return stack_rows(list(map_in_threads(compute_block, _split_rows(rows, cell_counts))))


def _split_rows(rows: Ints, cell_counts: Longs) -> list[Ints]:
    costs = np.maximum(cell_counts, (cell_counts > 0) * (MAX_BLOCK_CELLS // MAX_BLOCK_ROWS))
    return np.split(rows, np.flatnonzero(np.diff(costs.cumsum() // MAX_BLOCK_CELLS)) + 1)
