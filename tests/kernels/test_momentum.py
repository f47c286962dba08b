"""Momentum features, compared with a NumPy reference."""

import numpy as np
from hypothesis import given

from shortlist.kernels import item_features
from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.counting_sort import sort_by_key
from tests.support.random_arrays import (
    ITEM_COUNT,
    QUERY_COUNT,
    assert_close,
    make_candidates,
    random_generators,
    run_fill_kernel,
)


@given(random_generators)
def test_momentum_reads_only_the_events_up_to_the_query_time(rng):
    items = rng.integers(ITEM_COUNT, size=40, dtype=np.int32)
    times = np.sort(rng.integers(30, size=40) * 1.0)
    offsets, order = sort_by_key(items, ITEM_COUNT)
    offsets, timeline_times = np.append(offsets, 80), np.concatenate([times[order], times])
    half_lives, query_times = np.array([2.0, 9.0]), rng.random(QUERY_COUNT) * 40
    counts = item_features.compute_running_counts(offsets, timeline_times, half_lives)
    timelines = item_features.Timelines(offsets, timeline_times, counts)
    candidates = make_candidates(rng)
    arguments = timelines, timeline_times[offsets[:-1]], half_lives, query_times, candidates
    actual = run_fill_kernel(item_features.fill_momentum_features, *arguments, column_count=5)

    for row, query in enumerate(row_of_each(candidates.offsets)):
        past_times = times[times <= query_times[query]]
        item_times = past_times[items[: len(past_times)] == candidates.item_idx[row]]
        expected = [np.nan, np.nan, 0, 0, np.nan]
        if len(item_times):
            shares = [
                (2 ** (item_times / half_life)).sum() / (2 ** (past_times / half_life)).sum()
                for half_life in half_lives
            ]
            age, idle_time = past_times[-1] - item_times[[0, -1]]
            expected = [age, idle_time, *shares, shares[0] / shares[1]]
        assert_close(actual[:, row], expected)
