"""The playground's item search."""

import polars as pl

from shortlist.serving.browsing import MAX_BROWSE_RESULTS, browse_model


def browse_item_ids(model, search_text="", item_ids=None):
    return [item.item_id for item in browse_model(model, search_text, item_ids).items]


def test_an_empty_search_lists_the_most_popular_items(model):
    indexes = model.pipeline.snapshot.popularity_order[:MAX_BROWSE_RESULTS]
    assert browse_item_ids(model) == [*map(model.pipeline.schema.items.get_id, indexes)]


def test_a_title_search_is_case_insensitive(model):
    model = model.with_catalog(pl.DataFrame({"item_id": ["item-3"], "title": "Rare Oolong"}))
    assert browse_item_ids(model, "rare OOLONG") == ["item-3"]


def test_a_search_matches_ids_without_an_item_table(small_model):
    assert "item-3" in browse_item_ids(small_model, "item-3")


def test_named_items_are_listed_once_and_unknown_ones_are_omitted(model):
    assert browse_item_ids(model, item_ids=["item-3", " item-3", "unknown-item"]) == ["item-3"]
