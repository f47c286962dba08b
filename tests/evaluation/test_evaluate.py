"""`evaluate` scores the model that `fit` would select, and never trains on test events."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.evaluation.baselines import BASELINE_NAMES
from tests.support.evaluation import FAST_EVALUATION_OPTIONS
from tests.support.leakage import aggregate_item_totals
from tests.support.logs import FAST_FIT_OPTIONS


@pytest.fixture(scope="module")
def results(shop):
    return shortlist.evaluate(*shop, **FAST_EVALUATION_OPTIONS).results


@pytest.mark.slow
def test_results_include_the_model_its_sources_and_every_baseline(results):
    assert {"two-stage", "covisitation alone", *BASELINE_NAMES} <= set(results.systems)
    assert results.systems["popular"].model_lift.low > 0
    assert results.systems[results.rival].role != "model"


@pytest.mark.slow
def test_a_tuned_baseline_value_is_inside_its_search_grid(results):
    tuning = results.fits[0].baselines["ease"]
    assert tuning["grid"][0] < tuning["value"] < tuning["grid"][-1]


@pytest.mark.slow
def test_few_validation_users_produce_a_caveat(results):
    assert any("Model selection had only" in caveat for caveat in results.cautions)


@pytest.mark.slow
def test_disabling_ablations_also_skips_the_cost_curve(results):
    assert not results.ablations
    assert not results.curve


@pytest.mark.slow
def test_source_recalls_are_bounded_by_the_pool_recall(results):
    for recall in results.recall.values():
        assert recall["unique"] <= recall["own"] <= results.pool["recall"]
    assert sum(recall["unique"] for recall in results.recall.values()) <= results.pool["recall"]


@pytest.mark.slow
def test_user_slices_partition_the_test_users(results):
    slices = [row for row in results.slices if row.group == "Users"]
    user_counts = [row.users for row in slices]
    assert sum(user_counts) == results.periods[0].users
    mean_ndcg = np.average([row.values["ease"] for row in slices], weights=user_counts)
    assert mean_ndcg == pytest.approx(results.systems["ease"].metrics["ndcg@10"])


@pytest.mark.slow
@pytest.mark.parametrize("horizon", ["14d", "10%", "2"])
def test_the_evaluated_model_equals_a_fit_on_the_exported_split(shop, horizon, tmp_path):
    events = shop.events
    for column in ("item_id", "user_id"):
        events = events.filter(pl.col(column).is_in(events.head(3000)[column].implode()))
    options = {"horizon": horizon, "repeats": "exclude"}
    shortlist.export_split(events, tmp_path, **options)
    model = shortlist.fit(tmp_path / "events.parquet", **options, **FAST_FIT_OPTIONS)
    lists = model.recommend_many(pl.read_parquet(tmp_path / "ask.parquet")["user_id"])
    evaluation = shortlist.evaluate(
        events, lists={"exported": lists}, **FAST_EVALUATION_OPTIONS | options
    )
    results = evaluation.results
    assert evaluation.lists.equals(lists.drop("score").with_columns(period=1))
    assert results.systems["exported"].metrics == results.systems["two-stage"].metrics
    assert "not significantly different from the lists in exported" in results.verdict
    assert pl.read_parquet(tmp_path / "targets.parquet").height == results.periods[0].targets


@pytest.mark.slow
def test_popularity_scores_the_same_as_a_baseline_and_as_a_source(shop):
    config = FAST_FIT_OPTIONS["config"] | {"sources": {"popular": {}}}
    options = FAST_EVALUATION_OPTIONS | {"config": config, "repeats": "exclude"}
    systems = shortlist.evaluate(shop.events, **options).results.systems
    expected = systems["popular"].metrics["ndcg@10"]
    assert systems["popular alone"].metrics["ndcg@10"] == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
def test_shuffling_test_items_changes_neither_model_selection_nor_lists(shop):
    is_test = pl.col("timestamp") > shop.events["timestamp"].max() - timedelta(days=14)
    item_ids = pl.when(is_test).then(pl.col("item_id").shuffle(0)).otherwise("item_id")
    original, shuffled = (
        shortlist.evaluate(events, shop.items.drop("launched"), **FAST_EVALUATION_OPTIONS)
        for events in (shop.events, shop.events.with_columns(item_id=item_ids))
    )
    assert shuffled.results.fits == original.results.fits
    assert shuffled.lists.equals(original.lists)
    assert shuffled.results.fingerprint != original.results.fingerprint


@pytest.mark.slow
def test_item_columns_aggregated_over_the_whole_log_do_not_change_metrics(shop, results):
    items = shop.items.join(aggregate_item_totals(shop.events), on="item_id", how="left")
    actual = shortlist.evaluate(shop.events, items, shop.users, **FAST_EVALUATION_OPTIONS).results
    assert actual.systems == results.systems
    assert sum("would leak" in line for line in actual.read) >= 7


@pytest.mark.slow
def test_a_backtest_fits_every_period_with_every_seed(shop):
    options = FAST_EVALUATION_OPTIONS | {"periods": 3, "seeds": 2, "seed": 5, "k": 5}
    results = shortlist.evaluate(shop.events, **options).results
    cutoffs = [np.datetime64(period.cutoff[:-1], "D") for period in results.periods]
    assert np.diff(cutoffs).astype(int).tolist() == pytest.approx([14, 14], abs=1)
    assert results.seeds == [5, 6]
    assert len(results.fits) == 6
    model = results.systems["two-stage"]
    assert len(model.by_period) == 3
    assert model.seed_sd > 0
    assert model.metrics["ndcg@5"] == pytest.approx(np.mean(model.by_seed))
    assert model.metrics["recall@10"] > model.metrics["recall@5"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"periods": 2, "horizon": 3}, "periods is 2, which needs a global temporal split"),
        ({"periods": 50}, "fewer periods"),
        ({"min_history": 9999}, "no user to evaluate"),
        ({"seeds": 0}, "seeds is 0"),
        ({"horizn": 1}, "unknown key horizn"),
    ],
)
def test_an_invalid_option_raises_a_descriptive_error(shop, options, expected_message):
    with pytest.raises(ShortlistError, match=expected_message):
        shortlist.evaluate(shop.events, **FAST_EVALUATION_OPTIONS | options)
