"""The towers' inference layers, compared with NumPy references."""

import numpy as np
from hypothesis import given
from numpy.testing import assert_array_equal

from shortlist.kernels import towers
from tests.support.random_arrays import (
    ITEM_COUNT,
    assert_close,
    make_histories,
    make_matrix,
    make_row_slices,
    random_generators,
)


@given(random_generators)
def test_embedding_bags_equal_a_matrix_product(rng):
    (bags, dense_bags), table = make_matrix(rng), rng.random((ITEM_COUNT, 6), np.float32)
    assert_close(towers.sum_embedding_bags(bags, table), dense_bags @ table)


@given(random_generators)
def test_a_dense_layer_is_affine_with_a_lower_bound(rng):
    (_, inputs), matrix = make_matrix(rng), rng.random((6, ITEM_COUNT), np.float32)
    bias = rng.random(6, np.float32)
    expected = (inputs @ matrix.T + bias).clip(0)
    assert_close(towers.apply_dense_layer(inputs, matrix, bias, 0.0), expected)


@given(random_generators)
def test_context_codes_encode_the_gap_the_rating_and_the_type(rng):
    histories = make_histories(rng)
    codes = towers.encode_contexts(histories, 5.0)
    for row in make_row_slices(histories.offsets):
        gaps = np.diff(histories.time[row], prepend=histories.time[row][:1])
        rating_codes = towers.GAP_CODES + np.nan_to_num(1 + 2 * histories.rating[row])
        type_codes = towers.GAP_CODES + towers.RATING_CODES + histories.type_idx[row]
        assert_array_equal(codes[row].T, [np.floor(np.log2(1 + gaps)), rating_codes, type_codes])
