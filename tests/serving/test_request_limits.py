"""Input at a limit is accepted, and input over the limit is rejected."""

import asyncio

import httpx
import pytest

from tests.support.servers import ADMIN_HEADERS
from tests.support.workers import API_HEADERS, post_json, start_worker

JSON_HEADERS = {"Content-Type": "application/json"}
EVENT = {"user_id": "user-17", "item_id": "item-1"}


def vary_column_case(index):
    """Return a distinct capitalization for each `index`, as column names are case-insensitive."""
    return "".join(
        letter.upper() if index >> bit & 1 else letter for bit, letter in enumerate("category")
    )


LIMITS = {
    "k": ("recommend", 1000, lambda size: {"k": size}),
    "similar-k": ("similar", 1000, lambda size: {"item_id": "item-1", "k": size}),
    "history": ("recommend", 10_000, lambda size: {"history": ["item-1"] * size}),
    "own_list": ("recommend", 10_000, lambda size: {"own_list": ["item-1"] * size}),
    "only": ("recommend", 100_000, lambda size: {"only": ["item-1"] * size}),
    "exclude": (
        "similar",
        100_000,
        lambda size: {"item_id": "item-1", "exclude": ["item-2"] * size},
    ),
    "where": (
        "recommend",
        32,
        lambda size: {"where": {vary_column_case(index): "tea" for index in range(size)}},
    ),
    "cap": (
        "recommend",
        32,
        lambda size: {"cap": {vary_column_case(index): 5 for index in range(size)}},
    ),
    "values": (
        "recommend",
        1000,
        lambda size: {"where": {"category": {"none_of": ["tea"] * size}}},
    ),
    "events": ("events", 10_000, lambda size: {"events": [EVENT] * size}),
    "items": ("admin/catalog", 10_000, lambda size: {"items": [{"item_id": "item-1"}] * size}),
    "cell": (
        "admin/catalog",
        1000,
        lambda size: {"items": [{"item_id": "a", "title": ["b"] * size}]},
    ),
    "user_ids": ("admin/delete-users", 10_000, lambda size: {"user_ids": [*range(size)]}),
    "id": ("recommend", 2000, lambda size: {"user_id": "é" * size}),
    "value": ("recommend", 2000, lambda size: {"where": {"category": "é" * size}}),
}


@pytest.fixture(scope="module")
def client(model_directory, tmp_path_factory):
    return start_worker(
        model=model_directory, state=tmp_path_factory.mktemp("state"), max_pending=5
    )


@pytest.mark.parametrize(("route", "limit", "build_body"), LIMITS.values(), ids=LIMITS)
def test_input_at_a_limit_is_accepted_and_input_over_it_is_rejected(
    client, route, limit, build_body
):
    post_json(client, route, 200, **build_body(limit))
    assert str(limit) in post_json(client, route, 422, **build_body(limit + 1))["error"]


@pytest.mark.parametrize(("extra_bytes", "expected"), [(0, 200), (1, 413)])
def test_the_body_size_limit_is_4_mebibytes(client, extra_bytes, expected):
    body = b"{}".ljust(4 * 2**20 + extra_bytes)
    assert client.post("/v1/recommend", content=body, headers=JSON_HEADERS).status_code == expected


@pytest.mark.parametrize(("depth", "expected"), [(8, 422), (9, 400)])
def test_the_nesting_limit_is_8_levels(client, depth, expected):
    reply = client.post("/v1/recommend", content="[" * depth + "]" * depth, headers=JSON_HEADERS)
    assert reply.status_code == expected


@pytest.mark.parametrize(("request_count", "expected"), [(5, {200}), (6, {200, 503})])
def test_requests_over_max_pending_are_rejected(client, request_count, expected):
    async def send_requests(app):
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, headers=API_HEADERS) as sender:
            url = "http://localhost/v1/recommend"
            return await asyncio.gather(*(sender.post(url, json={}) for _ in range(request_count)))

    replies = asyncio.run(send_requests(client.app))
    assert {reply.status_code for reply in replies} == expected


@pytest.mark.parametrize(("newer_count", "is_fallback"), [(1999, False), (2000, True)])
def test_a_list_uses_the_newest_2000_posted_events(client, newer_count, is_fallback):
    user_id = f"user-with-{newer_count}"
    item_ids = ["item-1"] + ["unknown"] * newer_count
    post_json(
        client, "events", events=[{"user_id": user_id, "item_id": item_id} for item_id in item_ids]
    )
    assert post_json(client, "recommend", user_id=user_id)["fallback"] == is_fallback


@pytest.mark.parametrize("field", ["only", "exclude", "where", "cap", "history", "own_list"])
def test_a_boolean_instead_of_a_collection_is_rejected(client, field):
    post_json(client, "recommend", 422, **{field: False})


def test_a_where_over_its_limit_is_rejected_before_its_entries_are_validated(client):
    where = dict.fromkeys(map(str, range(33)))
    assert "limit is 32" in post_json(client, "recommend", 422, where=where)["error"]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("recommend", dict.fromkeys(map(str, range(1001)))),
        ("recommend", {"history": [dict.fromkeys(map(str, range(1001)))]}),
        ("admin/catalog", {"items": [dict.fromkeys(map(str, range(1001)))]}),
    ],
)
def test_a_mapping_with_over_1000_keys_is_rejected(client, route, body):
    reply = client.post(f"/v1/{route}", json=body, headers=ADMIN_HEADERS)
    assert "limit" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "expected_status", "message"),
    [
        pytest.param(b'{"diversity": NaN}', 422, "diversity", id="nan"),
        pytest.param(b'{"user_id": "\\ud800"}', 422, "user_id", id="lone surrogate"),
        pytest.param(b'{"usr": 1}', 422, "usr", id="unknown key"),
        pytest.param(b"{", 400, "not JSON", id="truncated"),
        pytest.param(b"[" * 100_000, 400, "8 levels", id="nested"),
        pytest.param(b" " * 5_000_000, 413, "4,194,304 bytes", id="large"),
        pytest.param([b" " * 5_000_000], 413, "4,194,304 bytes", id="large and chunked"),
    ],
)
def test_an_error_reply_names_the_cause(client, body, expected_status, message):
    reply = client.post("/v1/recommend", content=body, headers=JSON_HEADERS)
    assert reply.status_code == expected_status
    assert message in reply.json()["error"]


def test_a_body_needs_the_json_content_type(client):
    assert client.post("/v1/recommend", content="{}").status_code == 415


def test_a_request_at_several_limits_is_served(client):
    history = [{"item_id": "item-1", "timestamp": "2024-05-01T10:00:00Z"}] * 10_000
    assert post_json(client, "recommend", history=history, k=1000, user_id="[" * 50)["items"]
