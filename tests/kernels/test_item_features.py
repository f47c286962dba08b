"""Per-item statistics and lookups, compared with NumPy references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shortlist.kernels import item_features
from shortlist.kernels.arrays import row_of_each
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    assert_close,
    make_candidates,
    make_histories,
    make_matrix,
    random_generators,
    run_fill_kernel,
)


@given(random_generators, st.sampled_from([300.0, np.inf]))
def test_decayed_events_are_summed_per_segment(rng, half_life):
    events, segments = make_histories(rng), rng.integers(3, size=QUERY_COUNT, dtype=np.int32)
    now, expected = events.time.max(initial=0), np.zeros((segments.max() + 1, ITEM_COUNT))
    weights = events.consumed * np.exp2((events.time - now) / half_life)
    np.add.at(expected, (segments[row_of_each(events.offsets)], events.item_idx), weights)
    actual = item_features.sum_decayed_events(
        events, events.consumed, segments, now, half_life, ITEM_COUNT
    )
    assert_close(actual, expected)


@given(random_generators)
def test_gather_item_values_indexes_by_item(rng):
    table, candidates = rng.random((ITEM_COUNT, 3), np.float32), make_candidates(rng)
    actual = run_fill_kernel(item_features.gather_item_values, table, candidates, column_count=3)
    assert_close(actual, table[candidates.item_idx].T)


@given(random_generators)
def test_gather_query_values_indexes_by_query(rng):
    table, candidates = rng.random((QUERY_COUNT, 3), np.float32), make_candidates(rng)
    actual = run_fill_kernel(item_features.gather_query_values, table, candidates, column_count=3)
    assert_close(actual, table[row_of_each(candidates.offsets)].T)


@given(random_generators)
def test_gather_cell_values_indexes_by_query_row_and_item(rng):
    table, candidates = rng.random((4, ITEM_COUNT), np.float32), make_candidates(rng)
    rows = rng.integers(4, size=(QUERY_COUNT, 2), dtype=np.int32)
    actual = run_fill_kernel(
        item_features.gather_cell_values, table, rows, candidates, column_count=2
    )
    assert_close(actual, table[rows[row_of_each(candidates.offsets)].T, candidates.item_idx])


@given(random_generators)
def test_profile_differences_subtract_a_weighted_mean_that_skips_nan(rng):
    (profile, weights), candidates = make_matrix(rng), make_candidates(rng)
    profile, weights = profile._replace(values=np.abs(profile.values)), np.abs(weights)
    table = rng.choice([np.nan, 1, 2, 7], (ITEM_COUNT, 2)).astype(np.float32)
    with np.errstate(invalid="ignore"):
        means = weights @ np.nan_to_num(table) / (weights @ ~np.isnan(table))
    expected = table[candidates.item_idx] - means[row_of_each(candidates.offsets)]
    actual = run_fill_kernel(
        item_features.fill_profile_differences, table, profile, candidates, column_count=2
    )
    assert_close(actual, expected.T)
