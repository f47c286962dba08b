"""Products with EASE weights, compared with a dense matrix product."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels import ridge
from shortlist.kernels.arrays import CsrMatrix
from shortlist.kernels.workspace import get_workspace
from tests.support.random_arrays import (
    ITEM_COUNT,
    assert_close,
    assert_distinct_columns,
    get_candidate_values,
    make_candidates,
    make_matrix,
    random_generators,
    run_fill_kernel,
    to_dense,
)

DENSE_COUNT = 11


def make_weights(rng, has_tail, dtype):
    """Return random `RidgeWeights` and the equivalent dense matrix."""
    items = rng.permutation(ITEM_COUNT)[:DENSE_COUNT].astype(np.int32)
    dense_index = np.full(ITEM_COUNT, -1, np.int32)
    dense_index[items] = np.arange(DENSE_COUNT)
    tail, matrix = make_matrix(rng, ITEM_COUNT)
    if not has_tail:
        tail, matrix = CsrMatrix(0 * tail.offsets, tail.columns[:0], tail.values[:0]), 0 * matrix
    block = rng.random((DENSE_COUNT, DENSE_COUNT), np.float32) - 0.5
    quantized, scales = ridge.quantize_rows(block, dtype)
    matrix[np.ix_(items, items)] += quantized * scales[:, None]
    return ridge.RidgeWeights(items, dense_index, quantized, scales, tail), matrix


@given(random_generators, st.booleans(), st.sampled_from([np.int8, np.int16]))
def test_multiply_ridge_equals_the_dense_product(rng, has_tail, dtype):
    (profile, dense_profile), candidates = make_matrix(rng), make_candidates(rng)
    weights, matrix = make_weights(rng, has_tail, dtype)
    product = ridge.multiply_ridge(profile, weights, get_workspace(ITEM_COUNT))
    assert_close(to_dense(product), dense_profile @ matrix)
    assert_distinct_columns(product)
    scores = run_fill_kernel(ridge.gather_ridge_scores, product, weights, candidates)
    assert_close(scores, get_candidate_values(dense_profile @ matrix, candidates))


@given(random_generators, st.booleans(), st.sampled_from([np.int8, np.int16]))
def test_score_by_ridge_equals_the_dense_product(rng, has_tail, dtype):
    (profile, dense_profile), candidates = make_matrix(rng), make_candidates(rng)
    weights, matrix = make_weights(rng, has_tail, dtype)
    scores = run_fill_kernel(ridge.score_by_ridge, profile, weights, candidates)
    assert_close(scores, get_candidate_values(dense_profile @ matrix, candidates))


@given(random_generators, st.integers(1, 70))
def test_add_transpose_works_in_place(rng, size):
    matrix = rng.random((size, size), np.float32)
    expected = matrix + matrix.T
    ridge.add_transpose(matrix)
    assert_array_equal(matrix, expected)


@given(random_generators, st.sampled_from([np.int8, np.int16]))
def test_the_quantization_error_is_at_most_half_a_step(rng, dtype):
    matrix = rng.random((11, 11), np.float32) - 0.5
    quantized, scales = ridge.quantize_rows(matrix, dtype)
    assert abs(quantized * scales[:, None] - matrix).max() <= 0.251 / np.iinfo(dtype).max
