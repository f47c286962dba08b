"""MMR with per-group caps, compared with a Python reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shortlist.kernels.diversity import rerank_with_mmr
from tests.support.random_arrays import random_generators


@given(random_generators, st.integers(0, 12), st.integers(1, 20))
def test_mmr_equals_a_reference_greedy_selection(rng, pool_size, k):
    scores, similarities = (
        -np.sort(rng.random(15, np.float32)),
        rng.random((pool_size,) * 2, np.float32),
    )
    groups, caps = rng.integers(-1, 4, (2, 15), dtype=np.int32), np.array([2, 3], np.int32)
    selected, pending = [], list(range(15))
    while pending and len(selected) < k:
        position = pending[0]
        if head := [index for index in pending if index < pool_size]:
            relevance = (scores - scores[0]) / max(scores[0] - scores[pool_size - 1], 1e-9)
            values = 0.4 * relevance[head] - 0.6 * similarities[selected][:, head].max(
                axis=0, initial=0
            )
            position = head[values.argmax()]
        pending.remove(position)
        group_counts = (groups[:, selected] == groups[:, [position]]).sum(axis=1)
        selected += [position] * bool(((group_counts < caps) | (groups[:, position] < 0)).all())
    for prefix_length in (0, len(selected) // 2):
        prefix = np.array(selected[:prefix_length], np.int32)
        assert (
            rerank_with_mmr(scores, similarities, 0.6, groups, caps, prefix, k).tolist() == selected
        )
