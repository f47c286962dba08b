"""Co-occurrence counts, compared with a loop over all pairs of events."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shortlist.kernels import cooccurrence
from shortlist.kernels.arrays import row_of_each
from shortlist.kernels.workspace import get_workspace
from tests.support.random_arrays import (
    ITEM_COUNT,
    assert_close,
    make_histories,
    random_generators,
    to_dense,
)


@given(random_generators, st.integers(0, 4), st.booleans())
def test_dense_and_sparse_rows_sum_the_pair_weights(rng, backward_count, uses_later_factor):
    histories = make_histories(rng)
    offsets, items, *_, is_included = histories
    item_map = rng.permutation(ITEM_COUNT + 2).astype(np.int32).clip(1) - 2
    sequences = cooccurrence.index_sequences(histories, item_map, is_included)

    is_included = is_included & (item_map[items] >= 0)
    users, items = row_of_each(offsets)[is_included], item_map[items][is_included]
    forward, backward = rng.random(3, np.float32), rng.random(backward_count, np.float32)
    factors = rng.random(len(items), np.float32)
    weights = cooccurrence.PairWeights(forward, backward, factors, uses_later_factor)
    by_lag = dict(enumerate(forward)) | {-lag: weight for lag, weight in enumerate(backward, 1)}
    expected = np.zeros((ITEM_COUNT, ITEM_COUNT))
    for event, other in np.argwhere(users[:, None] == users):
        factor = factors[max(event, other) if uses_later_factor else other]
        expected[items[event], items[other]] += by_lag.get(other - event, 0) * factor

    all_items, dense = np.arange(ITEM_COUNT, dtype=np.int32), np.zeros(expected.shape, np.float32)
    cooccurrence.add_dense_rows(sequences, weights, all_items, dense)
    assert_close(dense, expected)

    scale, sums = rng.random(ITEM_COUNT, np.float32), get_workspace(ITEM_COUNT).values
    sparse = cooccurrence.compute_sparse_rows(sequences, weights, all_items, scale, sums, all_items)
    np.fill_diagonal(expected, 0)
    assert_close(to_dense(sparse), expected * scale)
