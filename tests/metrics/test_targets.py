"""Ranking metrics of `Targets` that are built from (query, item) pairs."""

import numpy as np
import pytest

from shortlist.metrics.ranking import METRICS, Targets


def test_a_duplicate_target_counts_once_and_no_metric_exceeds_one():
    targets = Targets.from_pairs(np.array([0, 0, 1, 1, 1, 1]), np.array([4, 4, 0, 1, 2, 3]), 2)
    is_hit = targets.mark_hits(np.array([[5, 4, -1], [2, 1, 0]], np.int32))
    assert METRICS["ndcg"](is_hit, targets.counts) == pytest.approx([1 / np.log2(3), 1])
    assert METRICS["recall"](is_hit, targets.counts) == pytest.approx([1, 0.75])
