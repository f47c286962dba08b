"""The order of candidates carries no information on the labels."""

import numpy as np
import polars as pl
import pytest

from tests.support.executors import create_full_executor
from tests.support.leakage import compute_newest_window
from tests.support.logs import make_random_log


def test_constant_scores_give_a_random_hit_rate():
    events = make_random_log(3000, 100, 20_000).with_columns(type=pl.lit("buy"))
    pipeline, training_log, window = compute_newest_window((events, None, None), "14d", "fast")
    queries = window.build_queries(training_log)
    executor = create_full_executor(pipeline)
    batch = executor.generate_candidates(queries)
    lists = executor.select_top_items(
        batch, np.zeros(len(batch.candidates.item_idx), np.float32), 10
    )[0]
    expected_hit_count = 10 * window.targets.counts.sum() / 100
    assert window.targets.mark_hits(lists).sum() == pytest.approx(expected_hit_count, rel=0.2)
