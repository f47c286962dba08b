"""Runs one server worker inside the test process."""

from starlette.testclient import TestClient

import shortlist
from shortlist.pipeline.config import load_config
from shortlist.serving.app import create_app
from shortlist.serving.server import prepare_server
from shortlist.serving.settings import ServerSettings
from tests.support.servers import ADMIN_HEADERS, ADMIN_KEY

API_KEY = "an-api-key-for-tests"
API_HEADERS = {"Authorization": f"Bearer {API_KEY}"}
USER_REQUEST = {"user_id": "user-17"}


def fit_small_model(events, items=None):
    """Fit a model with few files on `events` and `items`, so that it loads quickly."""
    preset = load_config(preset="fast")
    config = {
        "sources": {name: {"enabled": name in ("ease", "trending")} for name in preset.sources},
        "features": {name: {"enabled": name == "item"} for name in preset.features},
        "ranker": {"trees": 5},
        "training": {"windows": 1, "most_windows": 1},
    }
    return shortlist.fit(events, items, preset="fast", config=config, progress=False)


def start_worker(**options):
    """Return a client of a new worker. `options` are fields of `ServerSettings`."""
    keys = {"admin_key": ADMIN_KEY, "api_key": API_KEY}
    app = create_app(prepare_server(ServerSettings(**keys | options)))
    return TestClient(app, base_url="http://localhost:8000", headers=API_HEADERS)


def post_json(client, route, status=200, **body):
    """Post `body` to `route` with `client`, assert the `status` and return the parsed reply."""
    reply = client.post(
        f"/v1/{route}", json=body, headers=ADMIN_HEADERS if "admin" in route else {}
    )
    assert reply.status_code == status, reply.text
    return reply.json()


def request_item_ids(client, **body):
    """Return the item ids that `client` gets for the recommendation request `body`."""
    return [item["item_id"] for item in post_json(client, "recommend", **body)["items"]]
