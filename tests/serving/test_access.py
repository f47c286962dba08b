"""API keys, and a server with `--no-auth`."""

import os
import stat

import pytest

from shortlist import ShortlistError
from shortlist.serving.settings import ServerSettings
from shortlist.settings import validate_settings
from tests.support.servers import ADMIN_HEADERS
from tests.support.workers import API_HEADERS, API_KEY, USER_REQUEST


@pytest.fixture
def create_keyless_client(create_small_client):
    """Return a function that starts a worker with no API key set. Its client sends no key."""

    def create_keyless_client(**options):
        client = create_small_client(api_key=None, **options)
        del client.headers["Authorization"]
        return client

    return create_keyless_client


@pytest.mark.parametrize("route", ["recommend", "events", "browse"])
def test_a_local_request_needs_a_key_by_default(create_keyless_client, route):
    assert create_keyless_client().post(f"/v1/{route}", json={}).status_code == 401


def test_the_generated_key_is_reused_after_a_restart(create_keyless_client, tmp_path):
    create_keyless_client()
    headers = {"Authorization": f"Bearer {(tmp_path / 'state/api-key').read_text()}"}
    reply = create_keyless_client().post("/v1/recommend", json={}, headers=headers)
    assert reply.status_code == 200


@pytest.mark.skipif(os.name != "posix", reason="file modes are POSIX")
def test_only_the_owner_can_read_the_key_file(create_keyless_client, tmp_path):
    path = tmp_path / "state/api-key"
    create_keyless_client()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    create_keyless_client()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_an_empty_key_file_is_rejected(create_keyless_client, tmp_path):
    create_keyless_client()
    (tmp_path / "state/api-key").write_text("")
    with pytest.raises(ShortlistError, match="api-key: contains no key"):
        create_keyless_client()


def test_no_auth_allows_the_public_routes_only(create_keyless_client):
    client = create_keyless_client(no_auth=True)
    assert client.post("/v1/recommend", json={}).status_code == 200
    assert client.post("/v1/admin/reload").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "shop.example"},
        {"Host": "localhost.shop.example:8000"},
        {"Origin": "https://shop.example"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_no_auth_rejects_a_cross_origin_request(create_keyless_client, headers):
    reply = create_keyless_client(no_auth=True).post("/v1/recommend", json={}, headers=headers)
    assert reply.status_code == 403


@pytest.mark.parametrize(
    ("route", "api_key_status"), [("/v1/recommend", 200), ("/v1/admin/delete-user", 401)]
)
def test_each_key_authorizes_only_its_own_routes(create_small_client, route, api_key_status):
    client = create_small_client()
    del client.headers["Authorization"]
    api_headers = API_HEADERS | {"Host": "shop.example"}
    assert client.post(route, json=USER_REQUEST).status_code == 401
    assert client.post(route, json=USER_REQUEST, headers=api_headers).status_code == api_key_status
    assert client.post(route, json=USER_REQUEST, headers=ADMIN_HEADERS).status_code == 200


def test_only_pages_without_data_need_no_key(create_keyless_client):
    client = create_keyless_client()
    expected = {"/healthz": 200, "/": 200, "/metrics": 401, "/v1/browse": 401}
    assert {path: client.get(path).status_code for path in expected} == expected


def test_admin_routes_are_disabled_without_an_admin_key(create_small_client):
    reply = create_small_client(admin_key=None).post("/v1/admin/reload", headers=ADMIN_HEADERS)
    assert reply.status_code == 403


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "0.0.0.0", "no_auth": True}, "needs a loopback --host"),
        ({"host": "", "no_auth": True}, "needs a loopback --host"),
        ({"api_key": API_KEY, "no_auth": True}, "conflicts with SHORTLIST_API_KEY"),
        ({"api_key": "short"}, "16 or more"),
        ({"api_key": API_KEY, "admin_key": API_KEY}, "must differ"),
    ],
)
def test_unsafe_settings_are_rejected(options, message):
    with pytest.raises(ShortlistError, match=message):
        validate_settings(ServerSettings, {"model": "m", "state": "s"} | options)
