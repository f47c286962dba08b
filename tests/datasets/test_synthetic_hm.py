"""The synthetic H&M-like log has the intended size and statistics."""

import polars as pl
import pytest

from shortlist.datasets.synthetic_hm import generate_hm_log


@pytest.fixture(scope="module")
def tables():
    return generate_hm_log(0.002, item_count=1500)


def test_the_tables_have_the_requested_size(tables):
    assert tables.events.height == 63_600
    assert tables.users.height == 2740
    assert tables.items.height == 1500
    assert tables.events["user_id"].n_unique() == tables.users.height
    assert tables.events["item_id"].n_unique() > 0.8 * tables.items.height


def test_the_events_have_baskets_repeats_and_item_life_cycles(tables):
    events = tables.events
    assert events["timestamp"].is_sorted()
    assert 2.5 < events.group_by("user_id", "timestamp").len()["len"].mean() < 5
    assert 0.1 < 1 - events.select("user_id", "item_id").n_unique() / events.height < 0.4
    item_stds = events.group_by("item_id").agg(pl.col("timestamp").to_physical().std())
    assert item_stds["timestamp"].median() < 0.5 * events["timestamp"].to_physical().std()


def test_the_generator_is_deterministic(tables):
    assert tables.events.equals(generate_hm_log(0.002, item_count=1500).events)
