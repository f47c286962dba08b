"""Merging, ranking and selecting candidates, compared with NumPy references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.candidates import (
    clear_slots,
    fill_rank_features,
    map_slots,
    merge_candidates,
    select_top_k,
)
from shortlist.kernels.item_filter import ItemFilter
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    assert_close,
    make_candidates,
    make_row_slices,
    pad_items,
    random_generators,
)


@given(random_generators)
def test_merged_candidates_are_distinct_and_map_to_their_slots(rng):
    retrieved = rng.integers(-1, ITEM_COUNT, (QUERY_COUNT, 12), dtype=np.int32)
    candidates = merge_candidates(retrieved, ITEM_COUNT)
    for query, row in enumerate(make_row_slices(candidates.offsets)):
        items = [item for item in dict.fromkeys(retrieved[query]) if item >= 0]
        assert_array_equal(candidates.item_idx[row], items)
        slots = [items.index(item) + 1 if item in items else 0 for item in range(ITEM_COUNT)]
        assert_array_equal(map_slots(candidates, query), slots)
        clear_slots(candidates, query)


@given(random_generators)
def test_rank_features_are_the_normalized_score_and_the_clipped_rank(rng):
    offsets = make_candidates(rng).offsets
    features = rng.choice([-1, 0, 1, 2.5], (3, offsets[-1])).astype(np.float32)
    fill_rank_features(offsets, features, np.array([2], np.int32), np.array([3], np.float32))
    for normalized, ranks, scores in (features[:, row] for row in make_row_slices(offsets)):
        max_score = scores.max(initial=0)
        assert_close(normalized, scores / max_score if max_score else 0 * scores)
        assert_array_equal(ranks, (scores > scores[:, None]).sum(axis=1).clip(max=3))


@given(random_generators, st.integers(1, 20))
def test_select_top_k_breaks_ties_and_backfills_by_popularity(rng, k):
    candidates, order = make_candidates(rng), rng.permutation(ITEM_COUNT).astype(np.int32)
    allowed = rng.random((QUERY_COUNT, ITEM_COUNT)) < 0.5
    allowed[row_of_each(candidates.offsets), candidates.item_idx] = True
    scores = rng.choice([-1, 0, 2], len(candidates.item_idx)).astype(np.float32)
    tie_ranks, item_filter = np.argsort(order).astype(np.int32), ItemFilter.from_dense(allowed)
    top_items, top_scores = select_top_k(candidates, scores, item_filter, order, tie_ranks, k)
    for query, row in enumerate(make_row_slices(candidates.offsets)):
        item_scores = np.full(ITEM_COUNT, -np.inf)
        item_scores[candidates.item_idx[row]] = scores[row]
        ranking = np.lexsort((tie_ranks, -item_scores))
        expected = ranking[allowed[query, ranking]][:k]
        assert_array_equal(top_items[query], pad_items(expected, k))
        min_score = scores[row].min() if row.stop > row.start else 0
        expected_scores = item_scores[expected].clip(min_score)
        assert_array_equal(top_scores[query, : len(expected)], expected_scores)
