"""`lookback` and `frozen` select the training events of components. All data is synthetic."""

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import load_config
from shortlist.training.dataset import build_ranker_dataset, select_applicable_components
from tests.support.logs import FAST_FIT_OPTIONS, START_TIME


@pytest.mark.slow
def test_the_weekly_preset_reads_only_twelve_weeks_and_serves_every_user(shop):
    config = {"sources": {"two-tower": {"epochs": 1}}, "ranker": {"trees": 20}}
    model = shortlist.fit(*shop, preset="weekly", config=config, progress=False)
    assert model.ranker.tree_count
    expired_history = [{"item_id": "item-3", "timestamp": START_TIME}]
    cold_start_list = model.recommend("unknown-user", k=12)
    assert model.recommend(history=expired_history, k=12) == cold_start_list
    assert model.recommend(history=expired_history).fallback
    assert model.recommend(history=["item-3"], k=12) != cold_start_list
    assert model.recommend_many(model.user_ids, 12).height == 12 * len(model.user_ids)

    is_recent = pl.col("timestamp") > pl.col("timestamp").max() - pl.duration(days=28)
    searchable_idx = model.pipeline.source_states["two-tower"].items.searchable_items
    searchable_ids = np.array(model.pipeline.schema.items.texts)[searchable_idx]
    assert set(searchable_ids) == set(shop.events.filter(is_recent)["item_id"])


def test_a_lookback_keeps_old_items_in_the_catalog_and_excludes_seen_items(shop):
    training = {"lookback": 2, "windows": 1, "most_windows": 1}
    options = FAST_FIT_OPTIONS | {"config": FAST_FIT_OPTIONS["config"] | {"training": training}}
    model = shortlist.fit(shop.events, **options, horizon="14d", repeats="exclude")
    lists = model.recommend_many(model.user_ids[:50], 1000)
    assert lists.join(shop.events, on=["user_id", "item_id"]).is_empty()
    assert lists["item_id"].n_unique() == shop.events["item_id"].n_unique()


def test_a_leave_last_n_split_has_no_lookback(shop):
    schema = read_log(shop.events, options=DataOptions(horizon="2")).log.schema
    config = select_applicable_components(load_config(preset="weekly"), schema)
    assert config.training.lookback is None


def test_a_frozen_source_keeps_its_oldest_fit(shop):
    log = read_log(shop.events, options=DataOptions(horizon="14d")).log
    overrides = {"sources": {"popular": {"frozen": True}}} | FAST_FIT_OPTIONS["config"]
    config = load_config(overrides, preset="fast")
    dataset = build_ranker_dataset(log, config)
    final_state = dataset.fit_final_pipeline(log).source_states["popular"]
    assert final_state is dataset.pipeline.source_states["popular"]
    newer_state = config.sources["popular"].fit(dataset.train_log)
    assert not np.array_equal(final_state.shares, newer_state.shares)
