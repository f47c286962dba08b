"""A fit recovers signals that are planted in synthetic logs."""

import numpy as np
import polars as pl
import pytest

import shortlist
from tests.support.logs import (
    FAST_FIT_OPTIONS,
    get_item_ids,
    make_events,
    make_markov_log,
    make_random_log,
)

pytestmark = pytest.mark.slow


def test_item_transitions_are_learned():
    events, successors = make_markov_log()
    model = shortlist.fit(events, horizon=1, **FAST_FIT_OPTIONS)
    is_correct = [
        model.recommend(history=["i199", f"i{item}"])[0].item_id == f"i{successors[item]}"
        for item in range(100)
    ]
    assert np.mean(is_correct) > 0.9
    assert model.summary.validation.ndcg["two-stage"] > 0.6
    assert model.summary.validation.ndcg["popular"] < 0.1


def test_a_segment_preference_applies_to_users_with_no_events():
    is_young = pl.col("user_id").str.slice(1).cast(int) % 2 == 0
    is_planted = pl.int_range(pl.len()) % 5 == 0
    favorite = pl.when(is_young).then(pl.lit("skateboard")).otherwise(pl.lit("armchair"))
    item_id = pl.when(is_planted).then(favorite).otherwise("item_id")
    events = make_random_log(8000).with_columns(item_id=item_id)
    users = pl.DataFrame({"user_id": [f"u{index}" for index in range(8002)]})
    users = users.with_columns(age=pl.when(is_young).then(20).otherwise(70))
    model = shortlist.fit(events, users=users, **FAST_FIT_OPTIONS)
    assert get_item_ids(model.recommend("u8000", 1)) == ["skateboard"]
    assert get_item_ids(model.recommend("u8001", 1)) == ["armchair"]


def test_an_item_in_the_cart_and_not_yet_bought_ranks_first():
    rng, rows = np.random.default_rng(0), []
    for user in range(1200):
        day = rng.random() * 60
        for item in rng.choice(150, 3, replace=False):
            rows.append((f"u{user}", f"i{item}", day, "cart"))
            rows += [(f"u{user}", f"i{other}", day + 0.1, "view") for other in rng.choice(150, 2)]
            rows.append((f"u{user}", f"i{item}", day + 3, "buy"))
            day += 4
    events = make_events(rows, "type").filter(pl.col("timestamp").dt.ordinal_day() <= 60)
    model = shortlist.fit(events, target="buy", horizon="3d", repeats="exclude", **FAST_FIT_OPTIONS)
    event_types = {"i1": "buy", "i2": "cart", "i3": "view", "i4": "view"}
    history = [{"item_id": item_id, "type": name} for item_id, name in event_types.items()]
    item_ids = get_item_ids(model.recommend(history=history, k=1000))
    assert item_ids[0] == "i2"
    assert "i1" not in item_ids
    assert "i3" in item_ids
