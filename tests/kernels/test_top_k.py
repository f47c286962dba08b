"""Top-k selection, compared with a stable sort."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels import top_k
from shortlist.kernels.item_filter import ItemFilter
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    make_matrix,
    make_row_slices,
    pad_items,
    random_generators,
)


def sort_positive_items(scores):
    order = np.argsort(-scores, kind="stable")
    return order[scores[order] > 0]


@given(random_generators, st.integers(1, 20))
def test_select_top_sparse_returns_the_highest_allowed_scores(rng, k):
    sparse, dense = make_matrix(rng)
    allowed = rng.random(dense.shape) < 0.8
    expected = [pad_items(sort_positive_items(scores), k) for scores in dense * allowed]
    assert_array_equal(top_k.select_top_sparse(sparse, ItemFilter.from_dense(allowed), k), expected)


@given(random_generators, st.integers(1, 20))
def test_prune_rows_keeps_the_highest_positive_entries(rng, k):
    sparse, dense = make_matrix(rng)
    pruned = top_k.prune_rows(sparse, k)
    for scores, row in zip(dense, make_row_slices(pruned.offsets), strict=True):
        expected_columns = sort_positive_items(scores)[:k]
        assert_array_equal(pruned.columns[row], expected_columns)
        assert_array_equal(pruned.values[row], scores[expected_columns])


@given(random_generators, st.integers(1, 20))
def test_select_first_allowed_follows_the_order_of_each_query(rng, k):
    orders = np.array([rng.permutation(ITEM_COUNT) for _ in range(3)], np.int32)
    rows = rng.integers(3, size=QUERY_COUNT, dtype=np.int32)
    allowed = rng.random((QUERY_COUNT, ITEM_COUNT)) < 0.6
    actual = top_k.select_first_allowed(orders, rows, ItemFilter.from_dense(allowed), k)
    for query, order in enumerate(orders[rows]):
        assert_array_equal(actual[query], pad_items(order[allowed[query, order]], k))
