"""No data from after a cutoff, in the log or a side table, affects a candidate or a feature."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import shortlist
from shortlist.data.synthetic import generate_detailed_shop, synthetic_shop
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.splitting.label_windows import subtract_horizon
from tests.support.executors import create_full_executor
from tests.support.leakage import aggregate_item_totals, compute_newest_window
from tests.support.logs import FAST_FIT_OPTIONS, START_TIME, make_events, make_random_log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("horizon", "preset"),
    [("14d", "classic"), ("7d", "weekly"), ("14d", "fast"), ("10%", "fast"), ("3", "default")],
)
def test_shuffling_the_events_after_the_cutoff_changes_no_feature(horizon, preset):
    events, items, users = generate_detailed_shop()
    events = events.unique(["user_id", "timestamp"], keep="first", maintain_order=True)
    pipeline, past, window = compute_newest_window((events, items, users), horizon, preset)
    is_late = pl.col("timestamp").dt.epoch("us") / 1e6 > past.cutoff
    if horizon == "3":
        count = pl.len().over("user_id").cast(pl.Int64)
        is_late = (pl.int_range(pl.len()).over("user_id") >= count - 3) & (count > 3)
    shuffled = events.with_columns(
        pl.when(is_late).then(pl.col(name).shuffle(seed)).otherwise(name)
        for seed, name in enumerate(["item_id", "type", "rating", "price", "quantity"])
    )
    assert (shuffled["item_id"] != events["item_id"]).sum() > 50
    other_pipeline, other_past, _ = compute_newest_window((shuffled, items, users), horizon, preset)

    results = []
    for fitted_pipeline, log in ((pipeline, past), (other_pipeline, other_past)):
        queries = window.build_queries(log)
        executor = create_full_executor(fitted_pipeline)
        pool = executor.generate_candidates(queries)
        lists = executor.select_top_items(pool, np.nansum(pool.features, axis=0), 1000)
        results.append((queries.time, pool.retrieved, pool.features, *lists))
    for expected, actual in zip(*results, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.slow
def test_leaking_columns_are_reported_and_do_not_change_validation(shop, model):
    items = shop.items.join(aggregate_item_totals(shop.events), on="item_id", how="left")
    user_totals = shop.events.group_by("user_id").agg(
        i=pl.col("price").sum(), j=pl.col("timestamp").max()
    )
    users = shop.users.join(user_totals, on="user_id")
    refitted = shortlist.fit(shop.events, items, users, horizon="14d", **FAST_FIT_OPTIONS)
    for name in "abcdefghijklmn":
        assert any(
            f"column '{name}'" in line and "excluded" in line for line in refitted.summary.ingestion
        )
    assert refitted.summary.validation == model.summary.validation


def test_a_last_event_date_is_excluded_if_the_log_has_no_times(shop):
    items = aggregate_item_totals(shop.events).select("item_id", "b")
    assert not read_log(shop.events.drop("timestamp"), items).log.schema.item_attributes


def test_keep_columns_overrides_the_leakage_check(shop):
    items = shop.items.join(aggregate_item_totals(shop.events).select("item_id", "a"), on="item_id")
    log = read_log(shop.events, items, options=DataOptions(keep_columns=["a"])).log
    assert "a" in [attribute.name for attribute in log.schema.item_attributes]


@pytest.mark.parametrize("seed", range(4))
def test_columns_without_leakage_are_kept(seed):
    schema = read_log(*synthetic_shop(0.2, seed)).log.schema
    names = [attribute.name for attribute in schema.item_attributes + schema.user_attributes]
    assert names == ["category", "launched", "title", "age", "region"]


def test_an_item_without_events_is_a_candidate_only_if_dated_before_the_cutoff():
    events = pl.concat(
        [
            make_random_log(),
            make_events([("u1", name, 99.5) for name in ("dated", "late", "undated")]),
        ]
    )
    released = [START_TIME, START_TIME + timedelta(days=99), None]
    items = pl.DataFrame({"item_id": ["dated", "late", "undated"], "released": released})
    log = read_log(events, items, options=DataOptions(horizon="7d")).log
    past = log.truncate(subtract_horizon(log, log.events.offsets[1:]))
    indexes = [log.schema.items.get_index(name) for name in items["item_id"]]
    assert past.is_available[indexes].tolist() == [True, False, False]
    assert log.is_available.all()


@pytest.mark.slow
def test_a_random_log_validates_at_chance_level():
    validation = shortlist.fit(
        make_random_log(6000, 300, 60_000), horizon="14d", **FAST_FIT_OPTIONS
    ).summary.validation
    assert validation.ndcg["two-stage"] < 0.035  # chance is about 0.02


@pytest.mark.slow
def test_a_high_cardinality_user_category_is_not_a_ranker_input(shop):
    row = pl.int_range(pl.len())
    users = shop.users.with_columns(occupation=row % 21, town="t" + (row % 15).cast(str))
    columns = shortlist.fit(shop.events, users=users, **FAST_FIT_OPTIONS).pipeline.columns
    assert {name for name in columns if "occupation" in name or "town" in name} == {
        "segments.occupation.lift",
        "segments.town.lift",
    }
