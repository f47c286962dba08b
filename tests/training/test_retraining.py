"""`fit(like=...)` reuses an earlier model's settings. All data is synthetic."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from tests.support.logs import FAST_FIT_OPTIONS, make_events, make_markov_log

pytestmark = pytest.mark.slow

TIME = pl.col("timestamp")


def test_a_refit_on_a_rolling_log_reuses_the_config_and_tuned_settings(shop, capsys):
    start, end = shop.events["timestamp"].min(), shop.events["timestamp"].max()
    earlier = shortlist.fit(
        shop.events.filter(end - timedelta(days=3) > TIME), *shop[1:], **FAST_FIT_OPTIONS
    )
    refitted = shortlist.fit(
        shop.events.filter(start + timedelta(days=20) < TIME), *shop[1:], like=earlier
    )
    assert "tuning" not in capsys.readouterr().err
    for name, source in earlier.pipeline.config.sources.items():
        assert refitted.pipeline.config.sources[name] == source.model_copy(update={"trials": 0})
    assert refitted.pipeline.config.ranker == earlier.pipeline.config.ranker
    assert refitted.pipeline.schema.task == earlier.pipeline.schema.task
    assert refitted.name != earlier.name


@pytest.mark.parametrize(
    "truncate",
    [
        lambda events: events.head(-300),
        lambda events: events.tail(3000),
        lambda events: events.reverse().filter(pl.int_range(pl.len()) % 8 != 1).reverse(),
    ],
)
def test_a_truncated_log_never_replaces_the_model(run_cli, shop, model, truncate):
    model.save("model")
    truncate(shop.events).write_parquet("log.parquet")
    shop.items.write_parquet("items.parquet")
    command = "fit log.parquet --like model --out model"
    assert "had an item table" in run_cli(command, 1).err
    assert "looks truncated" in run_cli(f"{command} --items items.parquet", 1).err
    assert shortlist.load("model").name == model.name


def test_a_significantly_worse_model_is_rejected_unless_forced():
    events = make_markov_log()[0]
    earlier = shortlist.fit(events, horizon=1, **FAST_FIT_OPTIONS)
    shuffled = events.with_columns(pl.col("item_id").shuffle(0))
    with pytest.raises(ShortlistError, match="clearly worse"):
        shortlist.fit(shuffled, like=earlier, progress=False)
    assert shortlist.fit(shuffled, like=earlier, force=True, progress=False).name != earlier.name


def test_a_tuned_group_column_may_change_case_or_be_removed(shop):
    grouping = {"sources": {"variants": {}, "segment-trending": {}}}
    model = shortlist.fit(
        *shop, **FAST_FIT_OPTIONS | {"config": FAST_FIT_OPTIONS["config"] | grouping}
    )
    assert model.pipeline.config.sources["variants"].by == "category"
    items = shop.items.rename({"category": "CATEGORY"})
    refitted = shortlist.fit(shop.events, items, like=model, force=True, progress=False)
    assert refitted.pipeline.config.sources["variants"].by == "CATEGORY"
    assert "segment-trending" not in refitted.pipeline.config.sources


def test_a_saved_model_reads_ambiguous_dates_with_its_read_plan(tmp_path):
    rows = [(f"u{row % 7}", f"i{row % 9}", f"{1 + row % 20:02}/04/2024") for row in range(200)]
    events = pl.DataFrame(rows, ["user_id", "item_id", "date"], orient="row")
    shortlist.fit(events, **FAST_FIT_OPTIONS).save(tmp_path / "model")
    ambiguous = events.filter(pl.col("date") < "13")
    refitted = shortlist.fit(ambiguous, like=tmp_path / "model", force=True, progress=False)
    assert refitted.events.time.max() == datetime(2024, 4, 12, tzinfo=UTC).timestamp()
    assert refitted.read_plan["formats"] == {"time": "day-first"}


def test_a_model_without_a_read_plan_keeps_its_targets_and_rating_threshold():
    rows = [(f"u{row % 7}", f"i{row % 9}", row, "play", 1 + row % 5) for row in range(200)]
    events = make_events(rows, "type", "rating")
    earlier = replace(shortlist.fit(events, **FAST_FIT_OPTIONS), read_plan=None)
    events = events.with_columns(
        type=pl.Series(["play", "purchase"] * 100), rating=pl.col("rating") * 1.02
    )
    refitted = shortlist.fit(events, like=earlier, force=True, progress=False)
    assert refitted.pipeline.schema.target_types == ["play"]
    assert refitted.pipeline.schema.task.negative_below == 3
