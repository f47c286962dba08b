"""Replies to recommendation requests, and their metrics."""

from unittest.mock import Mock

import pytest

from shortlist.recommender.controls import Controls
from shortlist.state.sqlite import Database
from tests.support.input_files import parse_csv
from tests.support.logs import get_item_ids
from tests.support.workers import USER_REQUEST, post_json, start_worker


@pytest.fixture(scope="module")
def client(model_directory, tmp_path_factory):
    return start_worker(model=model_directory, state=tmp_path_factory.mktemp("state"))


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ("--user user-17", USER_REQUEST),
        ("--user unknown-user -k 3", {"user_id": "unknown-user", "k": 3}),
        (
            "--history item-1 item-9 --exclude item-1",
            {"history": ["item-1", "item-9"], "exclude": ["item-1"]},
        ),
        (
            "--user user-17 --only item-4 --only item-5",
            USER_REQUEST | {"only": ["item-4", "item-5"]},
        ),
        (
            "--user user-17 --where category!=tea --where 'launched<2024-02-01' --cap category=2 "
            "--diversity 0.4 --explain",
            USER_REQUEST
            | {"where": {"category": {"none_of": "tea"}, "launched": {"lt": "2024-02-01"}}}
            | {"cap": {"category": 2}, "diversity": 0.4, "explain": True},
        ),
    ],
)
def test_http_cli_and_python_return_the_same_list(client, run_cli, model, options, body):
    expected, reply = model.recommend(**body), post_json(client, "recommend", **body)
    assert [(item["item_id"], item["score"], item.get("why")) for item in reply["items"]] == [
        (item_id, score, why and why._asdict()) for item_id, score, why in expected
    ]
    assert reply["model"] == model.name
    assert reply["fallback"] == expected.fallback
    printed_items = parse_csv(run_cli(f"recommend MODEL {options}").out)
    assert printed_items["item_id"].to_list() == get_item_ids(expected)


def test_http_and_python_give_the_same_similar_items(client, model):
    items = post_json(client, "similar", item_id="item-1", k=3, exclude=["item-2"])["items"]
    expected = model.similar("item-1", 3, exclude=["item-2"])
    assert [item["item_id"] for item in items] == get_item_ids(expected)


def test_similar_rejects_an_unknown_item(client):
    assert "'unknown-item'" in post_json(client, "similar", 422, item_id="unknown-item")["error"]


def test_a_request_runs_one_sql_query(client, monkeypatch):
    post_json(client, "events", events=[{"user_id": "new-user", "item_id": "item-1"}])
    spy = Mock(side_effect=Database.fetch_rows)
    monkeypatch.setattr(Database, "fetch_rows", lambda *arguments: spy(*arguments))
    assert not post_json(client, "recommend", user_id="new-user")["fallback"]
    assert spy.call_count == 1


@pytest.mark.parametrize(("route", "body"), [("recommend", {}), ("similar", {"item_id": "item-1"})])
def test_controls_are_not_validated_again(client, monkeypatch, route, body):
    validated_classes, validate = [], Controls.model_validate.__func__

    def record_validation(cls, value):
        validated_classes.append(cls)
        return validate(cls, value)

    monkeypatch.setattr(Controls, "model_validate", classmethod(record_validation))
    post_json(client, route, exclude=["item-2"], **body)
    assert Controls not in validated_classes


def test_metrics_count_steps_fallbacks_and_empty_lists(create_client, model):
    client = create_client()
    for body in (USER_REQUEST, {}, {"only": []}):
        post_json(client, "recommend", **body)
    text = client.get("/metrics").text
    assert 'shortlist_step_seconds_count{step="rank"} 3.0' in text
    assert "shortlist_fallback_lists_total 2.0" in text
    assert "shortlist_empty_lists_total 1.0" in text
    assert 'shortlist_requests_total{route="/v1/recommend",status="200"} 3.0' in text
    assert f'shortlist_model_age_seconds{{model="{model.name}"}}' in text
