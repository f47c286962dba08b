"""Filters, caps, diversity, explanations and catalog changes, in Python."""

import json
from collections import Counter
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import ShortlistError
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_random_log

USER_ID = "user-17"


@pytest.fixture(scope="module")
def items(shop):
    rng, size = np.random.default_rng(0), shop.items.height
    return shop.items.with_columns(
        weight=pl.Series(rng.integers(5, 500, size) / 4).scatter([0, 1], None),
        tags=pl.Series(["|".join(rng.choice(["Eco", "Gift", "Sale"], 2)) for _ in range(size)]),
        sku=pl.format("S{}", pl.int_range(size)),
        Available=pl.Series(["no", "yes", None, "TRUE", "1"] * size)[:size],
    )


@pytest.fixture(scope="module")
def catalog_model(shop, items):
    return shortlist.fit(shop.events, items, **FAST_FIT_OPTIONS)


def select_matching_ids(items, condition):
    return set(items.filter(condition, pl.col("Available").ne_missing("no"))["item_id"])


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        ({}, pl.lit(True)),
        ({"Category": "TEA"}, pl.col("category") == "tea"),
        ({"category": ["tea", "pets"]}, pl.col("category").is_in(["tea", "pets"])),
        ({"category": []}, pl.lit(False)),
        ({"weight": {"gte": 20, "lt": "60"}}, pl.col("weight").is_between(20, 60, "left")),
        ({"weight": {"none_of": 20}}, pl.col("weight").ne_missing(20)),
        ({"tags": "eco"}, pl.col("tags").str.contains("Eco")),
        ({"tags": {"none_of": ["Eco", "Sale"]}}, pl.col("tags") == "Gift|Gift"),
        ({"launched": {"gt": "2024-03-01"}}, pl.col("launched") > date(2024, 3, 1)),
        ({"title": "Deluxe Soap"}, pl.col("title") == "deluxe soap"),
        ({"sku": "S7", "category": "pets"}, pl.col("sku") == "S7"),
    ],
)
def test_where_filters_recommend_similar_and_batches(catalog_model, items, where, condition):
    expected_ids, item_id = select_matching_ids(items, condition), items["item_id"][1]
    assert set(get_item_ids(catalog_model.recommend(USER_ID, 1000, where=where))) == expected_ids
    similar_ids = get_item_ids(catalog_model.similar(item_id, 1000, where=where))
    assert set(similar_ids) == expected_ids - {item_id}
    lists = catalog_model.recommend_many([USER_ID, "unknown-user"], 10, where=where)
    assert lists.height == 2 * min(10, len(expected_ids))
    assert set(lists["item_id"]) <= expected_ids


@given(st.lists(st.integers(0, 340), max_size=30), st.lists(st.integers(0, 340), max_size=200))
def test_every_item_in_only_is_scored_unless_excluded(model, only, exclude):
    only, exclude = ([f"item-{number}" for number in numbers] for numbers in (only, exclude))
    actual = model.recommend(USER_ID, 30, only=only, exclude=exclude, explain=True)
    expected = (set(only) - set(exclude)) & set(model.pipeline.schema.items.texts)
    assert set(get_item_ids(actual)) == expected
    assert len(actual) < 8 or len({entry.score for entry in actual}) > 1


def test_a_cap_is_enforced_and_every_category_reaches_it(catalog_model, items):
    category_by_id = dict(items.select("item_id", "category").rows())
    capped_ids = get_item_ids(catalog_model.recommend(USER_ID, 100, cap={"category": 2}))
    assert set(Counter(map(category_by_id.get, capped_ids)).values()) == {2}
    assert len(capped_ids) == 16
    assert capped_ids[0] == catalog_model.recommend(USER_ID)[0].item_id


@pytest.mark.parametrize("filters", [{"only": []}, {"where": {"category": []}}])
@pytest.mark.parametrize("diversity", [0, 0.5])
def test_post_processing_accepts_an_empty_result(catalog_model, filters, diversity):
    controls = filters | {"cap": {"category": 1, "tags": 1}, "diversity": diversity}
    assert catalog_model.recommend(USER_ID, **controls, explain=True) == []
    assert catalog_model.recommend_many([USER_ID], **controls).is_empty()


def test_diversity_increases_the_number_of_categories(model, shop):
    def count_categories(diversity):
        lists = model.recommend_many(model.user_ids[:60], diversity=diversity)
        assert lists.height == 600
        return lists.join(shop.items, on="item_id").select("user_id", "category").n_unique()

    assert count_categories(0) < count_categories(0.5) < count_categories(0.9)


def test_explanations_name_sources_history_and_features(model, shop):
    category_by_id = dict(shop.items.select("item_id", "category").rows())
    history = [shop.items.filter(category=name)["item_id"][0] for name in ("tea", "pets")]
    actual = model.recommend(history=history, explain=True)
    assert [entry[:2] for entry in actual] == [
        entry[:2] for entry in model.recommend(history=history)
    ]
    for *_, why in actual:
        assert why.sources
        assert set(why.features) <= set(model.pipeline.columns)
    assert actual[0].why.features
    pairs = [
        (category_by_id[item], category_by_id[why.history[0]])
        for item, _, why in actual
        if why.history
    ]
    is_match = [first == second for first, second in pairs if first in ("tea", "pets")]
    assert np.mean(is_match) > 0.7


def test_a_batch_equals_single_requests_under_every_control(model):
    controls = {"exclude": ["item-1"], "diversity": 0.3, "cap": {"category": 3}, "explain": True}
    users = [USER_ID, "unknown-user", "user-2"]
    rows = model.recommend_many(users, **controls).drop("user_id", "rank").rows()
    single_results = [entry for user in users for entry in model.recommend(user, **controls)]
    assert [(*row[:2], json.loads(row[2])) for row in rows] == [
        (item_id, score, why._asdict()) for item_id, score, why in single_results
    ]
    assert model.recommend_many([], **controls).is_empty()


def test_catalog_changes_need_no_refit(catalog_model, items, tmp_path):
    first_id, second_id = get_item_ids(catalog_model.recommend(USER_ID, 2))
    duplicate_row = items.filter(item_id=first_id).with_columns(
        item_id=pl.lit("new"), Available=pl.lit("yes")
    )
    changes = pl.DataFrame({"item_id": [first_id, second_id], "Available": ["false", None]})
    changes = changes.with_columns(category=pl.Series([None, "Clearance"]))
    updated = catalog_model.with_catalog(pl.concat([changes, duplicate_row], how="diagonal"))
    updated.save(tmp_path)
    for recommender in (updated, shortlist.load(tmp_path)):
        all_ids = get_item_ids(recommender.recommend(USER_ID, 1000))
        assert first_id not in all_ids
        assert "new" in all_ids
        clearance_list = recommender.recommend(USER_ID, where={"category": "clearance"})
        assert get_item_ids(clearance_list) == [second_id]
        most_similar_row = items.filter(item_id=recommender.similar("new")[0].item_id)
        assert most_similar_row["category"].equals(duplicate_row["category"])
        assert not recommender.recommend(history=["new"]).fallback
    assert get_item_ids(catalog_model.recommend(USER_ID, 2)) == [first_id, second_id]
    assert catalog_model.with_catalog(items).recommend(USER_ID) == catalog_model.recommend(USER_ID)


def test_an_item_can_be_added_to_a_model_with_no_item_table(shop):
    model = shortlist.fit(shop.events.head(500), **FAST_FIT_OPTIONS)
    updated = model.with_catalog(pl.DataFrame({"item_id": [5]}))
    assert get_item_ids(updated.recommend(only=[5])) == ["5"]


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"where": {"color": "red"}}, "no column 'color'.*'category'"),
        ({"where": {"category": {"lt": 3}}}, "needs a number or date"),
        ({"where": {"weight": "heavy"}}, "'heavy'"),
        ({"where": {"weight": {"under": 3}}}, "unknown key.*under"),
        ({"cap": {"category": 0}}, "cap.category is 0"),
        ({"only": "item-1"}, "only is"),
        ({"exlude": []}, "did you mean 'exclude'"),
    ],
)
def test_an_invalid_control_is_named_in_the_error(catalog_model, controls, message):
    with pytest.raises(ShortlistError, match=message):
        catalog_model.recommend(USER_ID, **controls)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"weight": "heavy"}, "give a number"),
        ({"available": "soon"}, "true or false"),
        ({"wait": 1}, "no column"),
    ],
)
def test_an_invalid_catalog_change_is_named_in_the_error(catalog_model, cells, message):
    with pytest.raises(ShortlistError, match=message):
        catalog_model.with_catalog(pl.DataFrame({"item_id": ["item-1"], **cells}))


def test_an_excluded_seen_or_unavailable_item_is_not_backfilled():
    model = shortlist.fit(make_random_log(200, 40, 2000), repeats="exclude", **FAST_FIT_OPTIONS)
    top_id, *other_ids = get_item_ids(model.recommend("unknown-user", 1000))
    assert len(other_ids) == 39
    blocked = model.with_catalog(pl.DataFrame({"item_id": [top_id], "available": [False]}))
    for actual in (
        model.recommend("unknown-user", 1000, exclude=[top_id]),
        model.recommend("unknown-user", 1000, history=[top_id]),
        blocked.recommend("unknown-user", 1000),
    ):
        assert sorted(get_item_ids(actual)) == sorted(other_ids)
