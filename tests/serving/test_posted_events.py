"""How a posted event's time, type and id are stored, exported and used in a list."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count

import polars as pl
import pytest

from shortlist.ingestion.reader import read_log
from shortlist.parsing.timestamps import SECONDS_PER_DAY
from shortlist.serving.routes import convert_posted_event
from shortlist.serving.schemas import PostedEvent
from shortlist.state.directory import StateDirectory
from tests.support.logs import get_item_ids
from tests.support.workers import (
    USER_REQUEST,
    fit_small_model,
    post_json,
    request_item_ids,
    start_worker,
)

USER_NUMBERS = count()


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def client(model_directory, state_directory):
    return start_worker(model=model_directory, state=state_directory)


def post_events(client, *events):
    """Post `events` for a new user, by default with item-3, and return the user's id."""
    defaults = {"user_id": f"new-{next(USER_NUMBERS)}", "item_id": "item-3"}
    post_json(client, "events", events=[defaults | event for event in events])
    return defaults["user_id"]


def request_scores(client, user_id):
    items = post_json(client, "recommend", user_id=user_id)["items"]
    return [(item["item_id"], item["score"]) for item in items]


def compute_scores(model, history, user_id=None):
    return [item[:2] for item in model.recommend(user_id, history=history)]


@pytest.mark.parametrize("user_id", ["user-17", "new-user"])
def test_an_event_changes_the_next_list_on_another_worker(
    create_small_client, small_model, user_id
):
    writer, reader = create_small_client(), create_small_client()
    expected = get_item_ids(small_model.recommend(user_id, history=["item-3"] * 2))
    assert request_item_ids(reader, user_id=user_id) != expected
    item_ids = ["item-3", "item-3", "unknown-item"]
    events = [{"user_id": user_id, "item_id": item_id} for item_id in item_ids]
    reply = post_json(writer, "events", events=events)
    assert reply["stored"] == 3
    assert reply["unknown_items"] == ["unknown-item"]
    assert request_item_ids(reader, user_id=user_id) == expected
    assert post_json(writer, "admin/delete-user", user_id=user_id)["deleted"] == 3
    assert request_item_ids(reader, user_id=user_id) == request_item_ids(reader)


def test_only_events_with_the_same_event_id_are_duplicates(client):
    event = {"user_id": "retrying-user", "item_id": "item-1", "event_id": 7}
    assert post_json(client, "events", events=[event, event])["duplicates"] == 1
    assert post_json(client, "events", events=[event, event | {"event_id": "8"}])["stored"] == 1


@pytest.mark.parametrize("timestamp", ["soon", "1969-12-31"])
def test_a_batch_with_an_invalid_timestamp_stores_nothing(client, state_directory, timestamp):
    event = {"user_id": "rejected-user", "item_id": "item-1"}
    reply = post_json(client, "events", 422, events=[event, event | {"timestamp": timestamp}])
    assert timestamp in reply["error"]
    assert "rejected-user" not in StateDirectory(state_directory).export_events()["user_id"]


@pytest.mark.parametrize(("user_id", "days_ahead"), [("user-18", 0.1), ("user-19", 70 * 365)])
def test_a_future_time_does_not_set_the_query_time(client, model, user_id, days_ahead):
    timestamp = time.time() + days_ahead * SECONDS_PER_DAY
    post_events(client, {"user_id": user_id, "timestamp": timestamp})
    assert request_scores(client, user_id) == compute_scores(model, ["item-3"], user_id)


def test_a_past_time_is_kept(client, model):
    timestamp = model.pipeline.snapshot.cutoff + 30 * SECONDS_PER_DAY
    event = {"item_id": "item-3", "timestamp": timestamp}
    post_events(client, event | {"user_id": "user-20"})
    assert request_scores(client, "user-20") == compute_scores(model, [event], "user-20")


def test_an_export_has_no_timestamp_after_the_arrival_time(client, state_directory):
    post_events(client, {"timestamp": "2099-01-01"}, {"timestamp": time.time() + 100})
    newest_time = StateDirectory(state_directory).export_events()["timestamp"].max()
    assert newest_time.replace(tzinfo=UTC) <= datetime.now(UTC)


@pytest.mark.parametrize("event_type", ["dislike", "refund", "impression", "unrecognized"])
def test_only_a_target_type_counts_as_a_purchase_on_an_untyped_log(client, model, event_type):
    scores = request_scores(client, post_events(client, {"type": event_type}))
    assert scores != compute_scores(model, ["item-3"])
    assert scores == compute_scores(model, [{"item_id": "item-3", "type": event_type}])


def test_a_purchase_counts_on_an_untyped_log(client, model):
    user_id = post_events(client, {"type": "Purchase"})
    assert request_scores(client, user_id) == compute_scores(model, ["item-3"])


def test_impressions_do_not_displace_other_events(client, model):
    user_id = post_events(client, {}, *[{"item_id": "item-4", "type": "impression"}] * 2000)
    assert request_scores(client, user_id) == compute_scores(model, ["item-3"])


@pytest.mark.slow
def test_a_typed_log_stores_negative_and_impression_types_that_it_lacks(shop, tmp_path):
    typed_model = fit_small_model(shop.events.tail(2000).with_columns(type=pl.lit("buy")))
    typed_model.save(tmp_path / "model")
    client = start_worker(model=tmp_path / "model", state=tmp_path / "state")
    user_id = post_events(client, {}, {"type": "dislike"}, {"type": "impression"})
    exported = StateDirectory(tmp_path / "state").export_events()
    assert exported["type"].to_list() == ["buy", "dislike", "impression"]
    assert "item-3" not in request_item_ids(client, user_id=user_id, k=1000)
    event = USER_REQUEST | {"item_id": "item-3", "type": "unrecognized"}
    post_json(client, "events", 422, events=[event])


@pytest.mark.parametrize(
    ("other_type", "expected"), [("view", "purchase"), ("play", "play"), ("custom", "purchase")]
)
def test_an_export_makes_untyped_events_targets(
    create_small_client, tmp_path, other_type, expected
):
    events = {"type": "dislike", "item_id": "item-4"}, {"type": other_type, "item_id": "item-5"}
    post_events(create_small_client(), {}, *events)
    exported = StateDirectory(tmp_path / "state").export_events()
    assert exported["type"][0] == expected
    schema = read_log(exported).log.schema
    assert schema.target_types == [expected]
    assert schema.negative_types == ["dislike"]


def test_ids_are_normalized_on_every_route(client, model):
    decomposed = {"user_id": " cafe\u0301", "item_id": "item-3 ", "event_id": "cafe\u0301"}
    composed = {"user_id": "café", "item_id": "item-3", "event_id": "café "}
    assert post_json(client, "events", events=[decomposed, composed])["stored"] == 1
    assert request_scores(client, "café\n") == compute_scores(model, ["item-3"])
    assert len(client.get("/v1/browse", params={"item_id": " item-3"}).json()["items"]) == 1


@pytest.mark.parametrize("quantity", [-1, 0])
def test_a_refund_counts_regardless_of_its_quantity(client, model, quantity):
    user_id = post_events(client, {}, {"type": "refund", "quantity": quantity})
    history = ["item-3", {"item_id": "item-3", "type": "refund"}]
    assert request_scores(client, user_id) == compute_scores(model, history)


def test_a_purchase_with_a_negative_quantity_is_ignored(client, model):
    user_id = post_events(client, {"type": "purchase", "quantity": -1})
    assert request_scores(client, user_id) == compute_scores(model, None)


@pytest.mark.parametrize(
    ("other_type", "expected"),
    [("dislike", "play"), ("impression", "purchase"), ("cancel", "purchase")],
)
def test_an_untyped_event_gets_a_positive_target_type(model, other_type, expected):
    event_types = [other_type, expected]  # a model of format 2 has both as targets
    schema = replace(model.pipeline.schema, event_types=event_types, target_types=event_types)
    event = PostedEvent(user_id="new-user", item_id="item-3")
    assert convert_posted_event(event, schema, set()).type == expected
