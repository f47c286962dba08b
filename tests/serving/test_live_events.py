"""A posted event counts once, whether or not the model's log has it."""

import time
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

import shortlist
from shortlist.data.synthetic import generate_detailed_shop
from shortlist.parsing.timestamps import SECONDS_PER_DAY
from shortlist.serving.live_events import select_events_not_in_model
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import LiveEvent
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids
from tests.support.workers import USER_REQUEST, post_json, request_item_ids


@pytest.fixture(scope="module")
def logged_event(shop):
    """The item and time of an event of user-17, long before the end of the log."""
    rows = shop.events.filter(**USER_REQUEST).with_columns(pl.col("timestamp").dt.epoch("us") / 1e6)
    return rows.unique("item_id", keep="none").sort("timestamp")["item_id", "timestamp"].row(0)


@pytest.mark.parametrize(("seconds_ahead", "uses_arrival_time"), [(300, True), (301, False)])
def test_small_clock_skew_falls_back_to_the_arrival_time(model, seconds_ahead, uses_arrival_time):
    arrival_time = 2e9
    event = LiveEvent("item-3", arrival_time + seconds_ahead, None, None, arrival_time)
    [history_event] = select_events_not_in_model(model, "new-user", [event])
    assert (history_event.timestamp == arrival_time) == uses_arrival_time


def test_an_untimed_event_posted_before_the_cutoff_gets_its_arrival_time(model):
    cutoff = model.pipeline.snapshot.cutoff
    arrival_times = cutoff - 9e6, model.fitted_at + 1
    events = [LiveEvent("item-1", None, None, None, arrival) for arrival in arrival_times]
    history = select_events_not_in_model(model, "new-user", events)
    assert [event.timestamp for event in history] == [cutoff - 9e6, cutoff]


def test_an_event_posted_after_the_fit_and_in_its_log_counts_once(
    create_client, model, logged_event
):
    client, (item_id, timestamp) = create_client(), logged_event
    event = USER_REQUEST | {"item_id": item_id, "timestamp": timestamp}
    post_json(client, "events", events=[event])
    items = post_json(client, "recommend", **USER_REQUEST)["items"]
    expected = [item[:2] for item in model.recommend("user-17")]
    assert [(item["item_id"], item["score"]) for item in items] == expected


@pytest.mark.parametrize(
    ("offsets", "is_before_fit", "expected_count"),
    [
        ([40], False, 0),  # clock skew
        ([0, 0], False, 0),  # a retry
        ([0, 30], False, 1),
        ([3600], False, 1),
        ([None], False, 1),
        ([8 * 3600], True, 0),  # another time zone
        ([0, 0], True, 0),
        ([0, 3600], True, 1),
        ([2 * SECONDS_PER_DAY], True, 1),
    ],
)
def test_a_repeat_purchase_counts_and_a_duplicate_does_not(
    model, logged_event, offsets, is_before_fit, expected_count
):
    item_id, logged_time = logged_event
    arrival_time = model.fitted_at + (-1 if is_before_fit else 1)
    timestamps = [None if offset is None else logged_time + offset for offset in offsets]
    events = [LiveEvent(item_id, timestamp, None, None, arrival_time) for timestamp in timestamps]
    assert len(select_events_not_in_model(model, "user-17", events)) == expected_count


@pytest.mark.parametrize(("hour", "expected_count"), [(23, 0), (25, 1)])
def test_a_log_of_dates_matches_any_time_of_that_day(model, logged_event, hour, expected_count):
    item_id, timestamp = logged_event
    dates = model.events.time // SECONDS_PER_DAY * SECONDS_PER_DAY
    model = replace(model, events=model.events._replace(time=dates))
    midnight = timestamp // SECONDS_PER_DAY * SECONDS_PER_DAY
    event = LiveEvent(item_id, midnight + hour * 3600, None, None, time.time())
    assert len(select_events_not_in_model(model, "user-17", [event])) == expected_count


@pytest.mark.slow
@pytest.mark.parametrize("log_delay_seconds", [0, 40])
def test_an_event_that_a_newer_model_was_fitted_on_counts_once(
    create_client, run_cli, tmp_path, log_delay_seconds
):
    events, items, _ = generate_detailed_shop()
    shortlist.fit(events, items, target="buy", repeats="allow", **FAST_FIT_OPTIONS).save("model")
    client, log_end = create_client(), events["timestamp"].max()
    timed_events = [{"item_id": "item-3"}] * 2 + [{"item_id": "item-4", "type": "View"}]
    for hours, event in enumerate(timed_events):
        timestamp = str(log_end + timedelta(hours=hours))
        post_json(client, "events", events=[USER_REQUEST | event | {"timestamp": timestamp}])
    untimed_event = USER_REQUEST | {"item_id": "item-5"}
    post_json(client, "events", events=[untimed_event] * 2)

    run_cli("events export state --out live.parquet")
    exported = pl.read_parquet("live.parquet")
    assert exported["type"].to_list() == ["buy", "buy", "view", "buy", "buy"]
    exported = exported.with_columns(pl.col("timestamp") + timedelta(seconds=log_delay_seconds))
    events = pl.concat([events.cast({"timestamp": pl.Datetime("us")}), exported], how="diagonal")
    refitted = shortlist.fit(events, items, like="model", force=True, progress=False)
    refitted.save("model")
    post_json(client, "admin/reload")
    assert request_item_ids(client, **USER_REQUEST) == get_item_ids(refitted.recommend("user-17"))

    post_json(client, "events", events=[untimed_event])
    stored_events = StateDirectory(tmp_path / "state").store.read_request_state("user-17").events
    history = select_events_not_in_model(refitted, "user-17", stored_events)
    assert [event.item_id for event in history] == ["item-5"]
