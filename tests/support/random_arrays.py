"""Random ragged arrays for kernel tests, and their dense equivalents."""

import itertools

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from shortlist.kernels.arrays import CsrMatrix, Histories, compute_offsets, row_of_each
from shortlist.kernels.candidates import merge_candidates

QUERY_COUNT, ITEM_COUNT = 5, 17
random_generators = st.integers(0, 2**32).map(np.random.default_rng)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-4, atol=1e-4)


def assert_distinct_columns(matrix):
    for row in make_row_slices(matrix.offsets):
        assert len(set(matrix.columns[row])) == len(matrix.columns[row])


def make_row_slices(offsets):
    return [slice(start, end) for start, end in itertools.pairwise(offsets)]


def make_histories(rng):
    offsets = compute_offsets(rng.integers(0, 25, QUERY_COUNT) * (rng.random(QUERY_COUNT) < 0.85))
    event_count = offsets[-1]
    return Histories(
        offsets,
        rng.integers(ITEM_COUNT, size=event_count).astype(np.int32),
        np.cumsum(rng.choice([0.0, 30.0, 5000.0], event_count)),
        rng.choice([1, 3, 5, np.nan], event_count).astype(np.float32),
        rng.integers(2, size=event_count).astype(np.uint8),
        rng.random(event_count) < 0.7,
    )


def make_candidates(rng):
    retrieved = rng.integers(-4, ITEM_COUNT, (QUERY_COUNT, 9)).clip(-1)
    return merge_candidates(retrieved.astype(np.int32), ITEM_COUNT)


def make_matrix(rng, row_count=QUERY_COUNT, column_count=ITEM_COUNT):
    """Return a `row_count` by `column_count` sparse matrix from `rng`, and its dense form.

    The matrix has few distinct values, so ties are common.
    """
    dense = rng.choice([0, 0, 0, -1, 0.5, 1, 2], (row_count, column_count)).astype(np.float32)
    rows, columns = np.nonzero(dense)
    offsets = compute_offsets(np.bincount(rows, minlength=row_count))
    return CsrMatrix(offsets, columns.astype(np.int32), dense[rows, columns]), dense


def to_dense(matrix):
    dense = np.zeros((len(matrix.offsets) - 1, ITEM_COUNT))
    np.add.at(dense, (row_of_each(matrix.offsets), matrix.columns), matrix.values)
    return dense


def get_candidate_values(dense, candidates):
    return dense[row_of_each(candidates.offsets), candidates.item_idx]


def pad_items(items, k):
    """Return the first `k` of `items`, padded with -1."""
    return [*items, *[-1] * k][:k]


def run_fill_kernel(kernel, *arguments, column_count=None):
    """Call `kernel` with `arguments` and a new output array, and return that array.

    The last of `arguments` is the candidates. The array has `column_count` rows with one value per
    candidate, or is one-dimensional if `column_count` is None.
    """
    size = len(arguments[-1].item_idx)
    out = np.full(size if column_count is None else (column_count, size), 777, np.float32)
    kernel(*arguments, out)
    return out
