"""`ItemFilter`, compared with the equivalent dense matrix."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.candidates import filter_items
from shortlist.kernels.item_filter import ItemFilter, hash_items, hash_rows
from tests.support.random_arrays import ITEM_COUNT, QUERY_COUNT, make_histories, random_generators


@given(random_generators, st.booleans())
def test_a_filter_applies_its_mask_and_both_kinds_of_set(rng, is_allowlist):
    histories, mask = make_histories(rng), rng.random(ITEM_COUNT) < 0.8
    is_shared, all_items = rng.random(ITEM_COUNT) < 0.5, np.arange(ITEM_COUNT, dtype=np.int32)
    query_sets = hash_rows(histories.offsets, histories.item_idx, histories.consumed)
    item_filter = ItemFilter(mask, *query_sets, hash_items(all_items[is_shared]), is_allowlist)

    expected = np.tile(mask & (is_shared == is_allowlist), (QUERY_COUNT, 1))
    queries = row_of_each(histories.offsets)
    expected[queries[histories.consumed], histories.item_idx[histories.consumed]] = False
    assert_array_equal(item_filter.to_dense(), expected)
    assert_array_equal(filter_items(all_items, item_filter) >= 0, expected)


@given(random_generators, st.floats(0, 1))
def test_a_dense_matrix_round_trips(rng, allowed_share):
    allowed = rng.random((QUERY_COUNT, 300)) < allowed_share
    item_filter = ItemFilter.from_dense(allowed)
    assert_array_equal(item_filter.to_dense(), allowed)
    assert item_filter.get_max_excluded_count() >= (~allowed).sum(axis=1).max()
