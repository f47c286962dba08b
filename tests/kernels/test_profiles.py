"""Profiles and sparse products, compared with dense NumPy references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from shortlist.kernels import profiles
from shortlist.kernels.workspace import get_workspace
from tests.support.random_arrays import (
    ITEM_COUNT,
    assert_close,
    assert_distinct_columns,
    get_candidate_values,
    make_candidates,
    make_histories,
    make_matrix,
    make_row_slices,
    random_generators,
    run_fill_kernel,
    to_dense,
)


def mark_first_occurrences(items):
    return np.isin(np.arange(len(items)), np.unique(items, return_index=True)[1])


@given(random_generators)
def test_the_last_occurrence_of_each_item_is_marked(rng):
    histories = make_histories(rng)
    is_last = profiles.mark_last_occurrences(histories, get_workspace(ITEM_COUNT))
    for row in make_row_slices(histories.offsets):
        assert_array_equal(
            is_last[row][::-1], mark_first_occurrences(histories.item_idx[row][::-1])
        )


@given(
    random_generators,
    st.sampled_from([0.0, 0.8, 1.0]),
    st.sampled_from([60.0, np.inf]),
    st.booleans(),
)
def test_profile_weights_follow_position_time_and_rating(rng, decay, half_life, by_rating):
    histories = make_histories(rng)
    is_last = profiles.mark_last_occurrences(histories, get_workspace(ITEM_COUNT))
    actual = profiles.build_profiles(histories, is_last, decay, half_life, by_rating, 8)
    for events, entries in zip(
        make_row_slices(histories.offsets), make_row_slices(actual.offsets), strict=True
    ):
        items, times, ratings = (values[events][::-1] for values in histories[1:4])
        weights = decay ** np.arange(len(items)) * 0.5 ** ((times[:1] - times) / half_life)
        is_included = mark_first_occurrences(items) & (weights >= profiles.MIN_PROFILE_WEIGHT)
        if by_rating:
            has_rating = ~np.isnan(ratings)
            weights *= ratings - ratings[has_rating].sum() / max(has_rating.sum(), 1)
            is_included &= has_rating
        assert_array_equal(actual.columns[entries], items[is_included][:8])
        assert_close(actual.values[entries], weights[is_included][:8])


@given(random_generators)
def test_multiply_sparse_equals_the_dense_product(rng):
    (left, dense_left), (right, dense_right) = make_matrix(rng), make_matrix(rng, ITEM_COUNT)
    product = profiles.multiply_sparse(left, right, get_workspace(ITEM_COUNT))
    assert_close(to_dense(product), dense_left @ dense_right)
    assert_distinct_columns(product)


@given(random_generators)
def test_gather_sparse_scores_reads_the_entries_of_the_candidates(rng):
    (scores, dense_scores), candidates = make_matrix(rng), make_candidates(rng)
    actual = run_fill_kernel(profiles.gather_sparse_scores, scores, candidates)
    assert_close(actual, get_candidate_values(dense_scores, candidates))


@given(random_generators)
def test_score_by_product_equals_the_dense_product(rng):
    (left, dense_left), (right, dense_right) = make_matrix(rng), make_matrix(rng, ITEM_COUNT)
    candidates = make_candidates(rng)
    actual = run_fill_kernel(profiles.score_by_product, left, right, candidates)
    assert_close(actual, get_candidate_values(dense_left @ dense_right, candidates))


@given(random_generators)
def test_token_similarity_is_a_dot_product_per_group(rng):
    (profile, weights), (tokens, dense_tokens) = make_matrix(rng), make_matrix(rng, ITEM_COUNT, 8)
    token_groups, candidates = rng.integers(3, size=8, dtype=np.int32), make_candidates(rng)
    arguments = profile, tokens, token_groups, get_workspace(8), candidates
    actual = run_fill_kernel(profiles.fill_token_similarity, *arguments, column_count=3)
    mean_tokens = weights @ dense_tokens / np.abs(weights).sum(axis=1, keepdims=True).clip(1e-9)
    for group in range(3):
        expected = (mean_tokens * (token_groups == group)) @ dense_tokens.T
        assert_close(actual[group], get_candidate_values(expected, candidates))
