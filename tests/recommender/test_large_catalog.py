"""Requests and fits do not scale with the number of items with no events. All data is synthetic."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist.kernels.workspace import get_workspace
from shortlist.runtime.resources import limit_threads
from shortlist.training import cold_items
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids

ADDED_COUNT = 100_000


def make_unsold_items(shop, count):
    rows = shop.items.sample(count, with_replacement=True, seed=0)
    return rows.with_columns(item_id=pl.format("unsold-{}", pl.int_range(count)))


@pytest.fixture(scope="module")
def large_model(model, shop):
    return model.with_catalog(make_unsold_items(shop, ADDED_COUNT).select("item_id", "category"))


@pytest.mark.parametrize(
    "controls",
    [
        {},
        {"history": ["item-1", {"item_id": "item-2", "type": "dislike"}]},
        {"where": {"category": {"none_of": "tea"}}},
        {"cap": {"category": 1}, "k": 100},
        {"only": ["item-1", "unsold-7"], "explain": True},
        {"exclude": ["item-1"], "diversity": 0.5},
    ],
    ids=lambda controls: "-".join(controls) or "plain",
)
def test_a_repeated_request_allocates_no_catalog_sized_array(model, large_model, controls):
    def measure_peak_bytes(recommender):
        recommender.recommend("user-17", **controls)
        tracemalloc.start()
        recommender.recommend("user-17", **controls)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(large_model) < measure_peak_bytes(model) + ADDED_COUNT
    assert not any(array.any() for array in get_workspace(len(large_model.pipeline.schema.items)))


def test_a_batch_whose_caps_skip_the_whole_catalog_has_bounded_memory(large_model):
    caps = {"category": 1, "title": 1}
    changes = pl.select(item_id=pl.format("unsold-{}", pl.int_range(ADDED_COUNT)))
    model = large_model.with_catalog(changes.with_columns(title="item_id"))
    expected = get_item_ids(model.recommend(model.user_ids[0], cap=caps))
    tracemalloc.start()
    with limit_threads(1):
        lists = model.recommend_many(model.user_ids[:64], cap=caps)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert lists.filter(user_id=model.user_ids[0])["item_id"].to_list() == expected
    assert peak_bytes < 64 * 8 * ADDED_COUNT  # an item and a score for each user and item


@given(st.integers(1, 400), st.integers(1, 30), st.integers(0, 50))
def test_a_cap_equals_a_greedy_pass_over_the_whole_order(model, k, limit, user_number):
    user_id, items = f"user-{user_number}", model.pipeline.schema.items
    categories, counts, expected = model.pipeline.catalog.text["category"], {}, []
    for item_id in get_item_ids(model.recommend(user_id, len(items))):
        category = categories[items.get_index(item_id)]
        counts[category] = counts.get(category, 0) + 1
        if category is None or counts[category] <= limit:
            expected.append(item_id)
    assert get_item_ids(model.recommend(user_id, k, cap={"category": limit})) == expected[:k]


@pytest.mark.parametrize("has_dates", [False, True])
def test_many_items_with_no_events_are_appended_after_the_fit(shop, monkeypatch, has_dates):
    monkeypatch.setattr(cold_items, "MAX_FITTED_COLD_ITEM_COUNT", 100)
    monkeypatch.setattr(cold_items, "MIN_DATED_SAMPLE_SIZE", 10)
    items = pl.concat([shop.items, make_unsold_items(shop, 2000)])
    items = items if has_dates else items.drop("launched")
    items = items.with_columns(available=pl.col("item_id") != "unsold-5")
    model = shortlist.fit(shop.events, items, horizon="14d", **FAST_FIT_OPTIONS)

    pipeline = model.pipeline
    titles = dict(zip(pipeline.schema.items.texts, pipeline.catalog.titles, strict=True))
    assert titles == dict(items.select("item_id", "title").iter_rows())
    logged_ids = {pipeline.schema.items.get_id(index) for index in np.unique(model.events.item_idx)}
    assert logged_ids == set(shop.events["item_id"])
    assert model.events.item_idx.max() < 1000
    assert get_item_ids(model.recommend(only=["unsold-5", "unsold-6"])) == ["unsold-6"]
