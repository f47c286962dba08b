"""Exact search and scoring by inner product, compared with NumPy references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels import vectors
from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.item_filter import ItemFilter
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    assert_close,
    make_candidates,
    make_histories,
    make_row_slices,
    pad_items,
    random_generators,
    run_fill_kernel,
)


@given(random_generators, st.integers(1, 700))
def test_exact_search_equals_a_stable_sort_of_the_allowed_items(rng, k):
    item_vectors = rng.integers(-3, 4, (600, 8)).astype(np.float32)
    users = rng.integers(-3, 4, (QUERY_COUNT, 8)).astype(np.float32)
    allowed, is_searchable = rng.random((QUERY_COUNT, 600)) < 0.8, rng.random(600) < 0.9
    items = np.flatnonzero(is_searchable).astype(np.int32)
    actual = vectors.search_exact(users, item_vectors, items, ItemFilter.from_dense(allowed), k)
    for query, is_eligible in enumerate(allowed & is_searchable):
        order = np.argsort(-(item_vectors @ users[query]), kind="stable")
        assert_array_equal(actual[query], pad_items(order[is_eligible[order]], k))


@given(random_generators)
def test_vector_features_are_the_score_and_the_cosines_with_recent_items(rng):
    item_vectors = rng.normal(size=(ITEM_COUNT, 4)).astype(np.float32)
    users = rng.normal(size=(QUERY_COUNT, 4)).astype(np.float32)
    histories, candidates = make_histories(rng), make_candidates(rng)
    arguments = users, item_vectors, histories, candidates
    actual = run_fill_kernel(vectors.fill_vector_features, *arguments, column_count=4)
    unit_vectors = item_vectors / np.linalg.norm(item_vectors, axis=1, keepdims=True)
    for row, query in enumerate(row_of_each(candidates.offsets)):
        item = candidates.item_idx[row]
        recent_items = histories.item_idx[make_row_slices(histories.offsets)[query]][-5:]
        cosines = unit_vectors[recent_items] @ unit_vectors[item] if len(recent_items) else [0]
        score = np.exp(item_vectors[item] @ users[query])
        assert_close(actual[:, row], [score, cosines[-1], max(cosines), np.mean(cosines)])
