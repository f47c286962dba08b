"""Splitting a log into training events and test periods.

Only the MovieLens-1M test uses real data.
"""

from pathlib import Path

import polars as pl
import pytest

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.splitting.backtests import EvaluationProtocol, create_test_splits
from tests.support.logs import make_random_log

MOVIELENS_PATH = Path(__file__).parents[3] / "shared" / "data" / "ml-1m" / "events.parquet"


def test_repeats_in_the_test_period_do_not_enable_repeats():
    events = make_random_log().unique(["user_id", "item_id"], maintain_order=True)
    repeated_events = events.head(900).with_columns(timestamp=events["timestamp"].max())
    options = DataOptions(horizon="7d")
    log = read_log(pl.concat([events, repeated_events]), options=options).log
    assert log.schema.task.repeats
    (split,) = create_test_splits(log, EvaluationProtocol(), options)
    assert not split.train_log.schema.task.repeats


@pytest.mark.slow
@pytest.mark.skipif(not MOVIELENS_PATH.exists(), reason="MovieLens-1M is absent")
@pytest.mark.parametrize(
    ("horizon", "min_rating", "target_count", "user_count"),
    [("5", 0, 30_200, 6040), ("5", 4, 17_651, 5553), ("10%", 0, 95_582, 1175)],
)
def test_movielens_splits_have_the_published_sizes(horizon, min_rating, target_count, user_count):
    options = DataOptions(ties="item", horizon=horizon, min_rating=min_rating)
    log = read_log(MOVIELENS_PATH, options=options).log
    (split,) = create_test_splits(log, EvaluationProtocol(min_history=5), options)
    assert len(split.window.targets.item_idx) == target_count
    assert len(split.window) == user_count
