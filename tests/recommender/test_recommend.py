"""`recommend`, `recommend_many` and `similar` in the Python API."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import ShortlistError
from shortlist.data.queries import slice_history
from shortlist.recommender.history import append_history, parse_history
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_events, make_random_log


@pytest.fixture(scope="module")
def no_repeats_model():
    seen_all_events = make_events(("seen-all", f"i{number}", number) for number in range(40))
    return shortlist.fit(
        pl.concat([make_random_log(400, 40, 4000), seen_all_events]),
        repeats="exclude",
        **FAST_FIT_OPTIONS,
    )


def parse_history_times(model, entries):
    schema, cutoff = model.pipeline.schema, model.pipeline.snapshot.cutoff
    history = parse_history(entries, schema)
    return append_history(slice_history(model.events, -1), history, schema, cutoff)[0].time.tolist()


def test_one_request_a_batch_and_a_reloaded_model_agree(model, model_directory):
    users = [*model.user_ids[:300], "unknown-user"]
    reloaded = shortlist.load(model_directory, threads=1)
    batch = model.recommend_many(users, 12)
    assert batch.equals(reloaded.recommend_many(users, 12))
    for recommender in (model, reloaded):
        with ThreadPoolExecutor(4) as threads:
            lists = list(threads.map(recommender.recommend, users, [12] * len(users)))
        rows = [
            (user, item.item_id, rank, item.score)
            for user, items in zip(users, lists, strict=True)
            for rank, item in enumerate(items, 1)
        ]
        assert rows == batch.rows()


@pytest.mark.slow
def test_the_same_seed_in_a_fresh_process_gives_the_same_recommendations(model, tmp_path):
    script = f"""
import shortlist
from shortlist.data.synthetic import synthetic_shop
model = shortlist.fit(*synthetic_shop(0.3), horizon="14d", **{FAST_FIT_OPTIONS!r})
model.recommend_many(model.user_ids).write_parquet("lists.parquet")
"""
    environment = os.environ | {"PYTHONHASHSEED": "17"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert pl.read_parquet(tmp_path / "lists.parquet").equals(model.recommend_many(model.user_ids))


def test_a_known_users_events_sent_as_a_history_give_the_same_items(no_repeats_model):
    for user in ("u1", "u2", "u3"):
        events = (
            make_random_log(400, 40, 4000).filter(user_id=user).sort("timestamp").drop("user_id")
        )
        actual, expected = (
            no_repeats_model.recommend(history=events.to_dicts()),
            no_repeats_model.recommend(user),
        )
        assert get_item_ids(actual) == get_item_ids(expected)


@given(st.lists(st.integers(0, 45)), st.integers(1, 1000))
def test_a_list_has_k_distinct_unseen_items_or_all_that_are_eligible(no_repeats_model, history, k):
    history = [f"i{number}" for number in history]
    eligible = {f"i{number}" for number in range(40)} - set(history)
    items = no_repeats_model.recommend(history=history, k=k)
    assert len(items) == len(set(get_item_ids(items)) & eligible) == min(k, len(eligible))
    scores = [item.score for item in items]
    assert scores == sorted(scores, reverse=True)
    assert np.isfinite(scores).all()


def test_a_smaller_k_gives_a_prefix_of_the_result_for_a_larger_k(model, shop):
    full_list = model.recommend("user-5", 1000)
    assert len(full_list) == shop.items.height
    assert full_list[:10] == model.recommend("user-5")


def test_a_user_who_has_seen_everything_gets_an_empty_list(no_repeats_model):
    assert no_repeats_model.recommend("seen-all") == []
    assert no_repeats_model.recommend_many(["seen-all", "u1"], 3)["user_id"].to_list() == ["u1"] * 3


def test_unknown_users_and_items_are_reported(model):
    fallback_list = model.recommend("unknown-user")
    assert len(fallback_list) == 10
    assert fallback_list.fallback
    assert model.recommend(history=["unknown-item"]) == fallback_list
    partly_known = model.recommend(history=["unknown-item", "item-3", "unknown-item"])
    assert not partly_known.fallback
    assert partly_known.unknown_items == ["unknown-item"]
    assert partly_known == model.recommend(history=["item-3"])


def test_a_history_event_takes_effect_in_the_same_request(no_repeats_model):
    before = get_item_ids(no_repeats_model.recommend("u7", 1000))
    after = get_item_ids(no_repeats_model.recommend("u7", 1000, history=before[:1]))
    assert set(after) == set(before[1:])


def test_a_history_timestamp_may_have_any_supported_type(model, shop):
    timestamp = shop.events["timestamp"].max() - timedelta(days=120)
    seconds = pd.Timestamp(timestamp).timestamp()
    timestamps = [
        timestamp,
        pd.Timestamp(timestamp),
        np.datetime64(timestamp),
        seconds,
        int(seconds * 1000),
    ]
    timestamps += [timestamp.isoformat() + "Z", str(timestamp + timedelta(hours=2)) + "+02:00"]
    entries = [{"item_id": "item-3", "timestamp": value} for value in timestamps]
    assert parse_history_times(model, entries) == [seconds] * len(timestamps)


def test_an_event_with_no_time_gets_the_next_timestamp_or_the_latest(model):
    cutoff, item = model.pipeline.snapshot.cutoff, "item-3"
    earlier, later = ({"item_id": item, "timestamp": cutoff + offset} for offset in (-50, 50))
    assert parse_history_times(model, [item, earlier, item]) == [cutoff - 50, cutoff - 50, cutoff]
    assert parse_history_times(model, [later, item]) == [cutoff + 50] * 2


def test_a_long_history_gives_k_items(model):
    history = [f"item-{number % 300 + 1}" for number in range(10_000)]
    assert len(model.recommend(history=history)) == 10


def test_an_integer_id_equals_its_decimal_string():
    events = make_random_log(50, 20, 400).with_columns(
        pl.col("user_id", "item_id").str.slice(1).cast(int)
    )
    model = shortlist.fit(events, **FAST_FIT_OPTIONS)
    assert model.recommend(7) == model.recommend("7") == model.recommend(np.int64(7))
    assert not model.recommend(7).fallback
    assert model.recommend(history=[1, 2]) == model.recommend(history=["1", "2"])
    expected = model.recommend_many(["7", "8"])
    for container_type in (list, np.array, pd.Series, pl.Series, pa.array):
        assert model.recommend_many(container_type([7, 8, 7])).equals(expected)


def test_similar_items_share_a_category_and_exclude_the_item(model, shop):
    category_by_id = dict(shop.items.select("item_id", "category").rows())
    pairs = [
        (item, similar_item)
        for item in [*category_by_id][:40]
        for similar_item in get_item_ids(model.similar(item, 5))
    ]
    assert len(pairs) == 200
    assert all(item != similar_item for item, similar_item in pairs)
    is_match = [category_by_id[first] == category_by_id[second] for first, second in pairs]
    assert np.mean(is_match) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 0}, "k is 0"),
        ({"k": 2.5}, "k is 2.5"),
        ({"user_id": 1.5}, "not an id"),
        ({"history": "item-1"}, "must be a list"),
        ({"history": [None]}, "not an id"),
        ({"history": [{"item": "item-1"}]}, "no 'item_id'"),
        ({"history": [{"item_id": "item-1", "timestamp": "03/04/2021"}]}, "03/04/2021"),
        ({"history": [{"item_id": "item-1", "rating": "good"}]}, "rating 'good'"),
        ({"history": ["item-1"] * 100_001}, "over 100,000"),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(model, arguments, message):
    with pytest.raises(ShortlistError, match=message):
        model.recommend(**arguments)


def test_the_fields_of_an_ignored_event_are_not_validated(model):
    impression = {"item_id": "item-1", "type": "impression", "rating": "n/a", "timestamp": "?"}
    assert model.recommend("user-17", history=[impression]) == model.recommend("user-17")
