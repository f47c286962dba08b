"""Content-based retrieval by item attributes."""

import polars as pl
import pytest

import shortlist
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids


@pytest.mark.slow
def test_items_without_events_are_retrievable_but_rank_low(shop):
    original = shop.items.head(1).with_columns(title=pl.lit("zorblax quux"))
    duplicate, original_id = original.with_columns(item_id=pl.lit("new")), original["item_id"][0]
    cold_items = shop.items.with_columns(pl.col("item_id") + "-unsold")
    items = pl.concat([original, duplicate, shop.items[1:], cold_items])
    model = shortlist.fit(shop.events, items, **FAST_FIT_OPTIONS)
    assert "new" in get_item_ids(model.similar(original_id, 30))
    assert model.similar("new", 1)[0].item_id == original_id
    lists = model.recommend_many(model.user_ids[:200])
    assert lists["item_id"].str.ends_with("-unsold").mean() < 0.02
