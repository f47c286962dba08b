"""Titles and availability, from the events and from an item table. All logs are synthetic."""

import polars as pl
import pytest

import shortlist
from shortlist.ingestion.reader import read_log
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_events

EVENTS = make_events(
    [
        ("u1", "mug", 3, "Large mug", "kitchen", "no"),
        ("u1", "mug", 0, "Blue mug", "kitchen", "yes"),
        ("u1", "tea", 0, "Green tea", "food", "no"),
        ("u1", "tea", 1, "Green tea", "food", "yes"),
        ("u2", "pot", 2, "Teapot", "kitchen", "no"),
        ("u2", "pot", 4, None, "kitchen", None),
    ],
    "title",
    "category",
    "available",
)
NEWEST_TITLES = {"mug": "Large mug", "tea": "Green tea", "pot": "Teapot"}


def get_titles(log):
    return dict(zip(log.schema.items.texts, log.catalog.titles, strict=True))


def get_unavailable_ids(log):
    return {log.schema.items.get_id(idx) for idx in (~log.catalog.available).nonzero()[0]}


def get_attribute_names(log):
    return [attribute.name for attribute in log.schema.item_attributes]


def test_the_newest_availability_of_each_item_applies():
    assert get_unavailable_ids(read_log(EVENTS).log) == {"mug", "pot"}


def test_a_dropped_row_still_sets_availability():
    anonymous_events = make_events(
        [(None, "other", 0, None, None, "no"), (None, "tea", 5, None, None, "no")],
        *EVENTS.columns[3:],
    )
    events = pl.concat([anonymous_events, EVENTS], how="vertical_relaxed")
    assert get_unavailable_ids(read_log(events).log) == {"mug", "pot", "tea"}


def test_a_row_with_an_outlier_time_does_not_set_availability():
    outlier = make_events([("u1", "mug", 30_000, "Mug", "kitchen", "yes")], *EVENTS.columns[3:])
    assert "mug" in get_unavailable_ids(read_log(pl.concat([EVENTS, outlier])).log)


def test_an_invalid_availability_is_rejected():
    with pytest.raises(shortlist.ShortlistError, match="'available' holds 'soon'"):
        read_log(EVENTS.with_columns(available=pl.lit("soon")))


def test_the_item_tables_availability_takes_precedence_for_its_rows():
    items = pl.DataFrame({"item_id": ["mug", "tea"], "available": [True, False]})
    assert get_unavailable_ids(read_log(EVENTS, items).log) == {"tea", "pot"}


def test_an_item_table_without_availability_keeps_the_event_availability():
    items = pl.DataFrame({"item_id": ["mug", "tea"], "weight": [1.5, 2.5]})
    assert get_unavailable_ids(read_log(EVENTS, items).log) == {"mug", "pot"}


def test_the_newest_title_is_displayed():
    assert get_titles(read_log(EVENTS).log) == NEWEST_TITLES


def test_padded_user_ids_do_not_hide_the_title_column():
    padding = pl.Series([" " * row for row in range(EVENTS.height)])
    events = EVENTS.with_columns(pl.col("user_id") + padding)
    assert get_titles(read_log(events).log) == NEWEST_TITLES


def test_features_read_the_oldest_title():
    assert "Blue mug" in read_log(EVENTS).log.catalog.text["title"]


def test_a_table_of_only_availability_keeps_the_events_titles():
    items = pl.DataFrame({"item_id": ["mug"], "available": [False]})
    assert get_titles(read_log(EVENTS, items).log) == NEWEST_TITLES


def test_a_table_of_only_availability_keeps_the_events_attributes():
    items = pl.DataFrame({"item_id": ["mug"], "available": [False]})
    assert "category" in get_attribute_names(read_log(EVENTS, items).log)


def test_the_events_supply_the_titles_that_the_table_lacks():
    items = pl.DataFrame({"item_id": ["tea"], "name": ["Sencha"]})
    assert get_titles(read_log(EVENTS, items).log) == NEWEST_TITLES | {"tea": "Sencha"}


def test_event_columns_are_not_features_if_they_would_leak_a_later_event():
    dates = ["2023-01-01", "2023-02-01", "2023-03-01"]
    items = pl.DataFrame({"item_id": ["mug", "tea", "unsold"], "launched": dates})
    assert get_attribute_names(read_log(EVENTS, items).log) == ["launched"]


@pytest.fixture(scope="module")
def joined_model(shop, tmp_path_factory):
    """Every item is renamed in its newest row, which marks even-numbered items unavailable."""
    is_newest = pl.col("timestamp") == pl.col("timestamp").max().over("item_id")
    export = shop.events.tail(3000).with_columns(
        title=pl.when(is_newest).then(pl.lit("new ")).otherwise(pl.lit("old ")) + pl.col("item_id"),
        available=~is_newest | ~pl.col("item_id").str.contains("[02468]$"),
    )
    directory = tmp_path_factory.mktemp("joined") / "model"
    shortlist.fit(export, **FAST_FIT_OPTIONS).save(directory)
    return shortlist.load(directory)


@pytest.mark.slow
def test_a_saved_model_recommends_no_unavailable_item(joined_model):
    assert {int(item_id[-1]) % 2 for item_id in get_item_ids(joined_model.recommend(k=30))} == {1}


@pytest.mark.slow
def test_a_saved_model_displays_the_newest_titles(joined_model):
    assert {title.split()[0] for title in joined_model.pipeline.catalog.titles} == {"new"}


@pytest.mark.slow
def test_a_catalog_change_replaces_the_displayed_title(joined_model):
    first_id, second_id = joined_model.pipeline.schema.items.texts[:2]
    changes = pl.DataFrame({"item_id": [first_id, "added"], "title": ["Changed", "Added"]})
    titles = get_titles(joined_model.with_catalog(changes).pipeline)
    assert titles[first_id] == "Changed"
    assert titles[second_id] == f"new {second_id}"
    assert titles["added"] == "Added"
