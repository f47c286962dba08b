"""Writes the archive of the current format versions: `python -m tests.support.archives`.

All data is synthetic. An archive holds:

    model/       every source and feature kind, with an HNSW graph for each tower
    state/       a server's state directory, with active, previous and rejected releases
    main/ arm/   the model directories that the server was last started with
    test.toml    the experiment that the server ran
    expected/    the outputs of the code that wrote the archive
"""

import json
import shutil
import tempfile
from contextlib import chdir
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
from typer.testing import CliRunner

import shortlist
from shortlist.cli import app
from shortlist.components import Source
from shortlist.data.queries import Queries, take_histories
from shortlist.data.synthetic import generate_detailed_shop
from shortlist.experiments import design
from shortlist.persistence import model_directory
from shortlist.pipeline.config import load_config
from shortlist.pipeline.executor import Constraints
from shortlist.state import exposure_log, store
from tests.support.executors import create_full_executor
from tests.support.logs import BUILT_IN_KINDS
from tests.support.servers import ADMIN_HEADERS, run_server

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
CURRENT_ARCHIVE = RELEASED_DIRECTORY / (
    f"full-model-{model_directory.FORMAT_VERSION}-store-{store.FORMAT_VERSION}"
    f"-exposures-{exposure_log.FORMAT_VERSION}-plan-{design.FORMAT_VERSION}.zip"
)
ITEM_COUNT = 80
TOWERS = ("two-tower", "sequential-tower")
PLAN_COMMAND = "ab plan --baseline 0.1 --mde 5% --arm control=model --arm b=model:arm"


def invoke_cli(command):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compute_features(model, user_ids):
    """Return the items that `model` retrieves for `user_ids`, and the features of every item.

    The feature array has the axes (column, user, item).
    """
    pipeline, schema = model.pipeline, model.pipeline.schema
    user_idx = np.array([schema.users.get_index(user_id) for user_id in user_ids], np.int32)
    queries = Queries(
        schema, user_idx, take_histories(model.events, user_idx), pipeline.snapshot.cutoff
    )
    item_idx = np.arange(len(schema.items), dtype=np.int32)
    constraints = Constraints(item_idx >= 0, item_idx, extra_candidates=item_idx)
    batch = create_full_executor(pipeline, "none").generate_candidates(queries, constraints)
    order = np.argsort(batch.candidates.item_idx.reshape(len(user_ids), -1), axis=1)
    features = np.take_along_axis(batch.features.reshape(-1, *order.shape), order[None], axis=2)
    return batch.retrieved[:, : -len(item_idx)], features


def compute_scores(model, features):
    return model.ranker.score(features.reshape(len(features), -1))


def request_list(model, method, arguments):
    return [[row.item_id, row.score] for row in getattr(model, method)(**arguments)]


def serve_archive(directory):
    return run_server(
        directory / "main", directory / "state", "--experiment", directory / "test.toml"
    )


def post_json(server, route, body=None):
    response = server.post(route, json=body, headers=ADMIN_HEADERS if "admin" in route else None)
    assert response.status_code == 200, response.text
    return response.json()


def export_rows(command, directory):
    """Run `command export` in `directory` and return the rows. `command` is "events" or "ab"."""
    with chdir(directory):
        invoke_cli(f"{command} export state --out export.jsonl")
    path = directory / "export.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    path.unlink()
    return rows


def write_model(shop, directory):
    sources = {kind: {"top": 8} for kind, cls in BUILT_IN_KINDS.items() if issubclass(cls, Source)}
    for kind in TOWERS:
        sources[kind] |= {"width": 8, "search": {"hnsw_from": 1, "links": 4, "recall": 0.8}}
    sources["two-tower"]["hidden"] = 8
    config = {
        "sources": sources,
        "features": {kind: {} for kind in BUILT_IN_KINDS if kind not in sources},
        "ranker": {"trees": 12, "network": {"members": 1, "units": [8, 8]}},
        "training": {"windows": 2, "most_windows": 2},
    }
    model = shortlist.fit(*shop, config=config, target="buy", horizon="28d")
    assert model.ranker.tree_count, (
        "the fit selected a single source, so there is no ranker to store"
    )
    model.save(directory / "model")

    user_ids = [*shop.events["user_id"].unique(maintain_order=True)[:3], "unknown-user"]
    retrieved, features = compute_features(model, user_ids)
    np.savez(
        directory / "expected" / "features.npz",
        user_ids=user_ids,
        columns=model.pipeline.columns,
        retrieved=retrieved,
        features=features,
        scores=compute_scores(model, features),
    )
    item_ids = shop.items["item_id"].to_list()
    requests = [
        *(("recommend", {"user_id": user_id, "k": 20}) for user_id in user_ids),
        ("recommend", {"history": item_ids[:3]}),
        ("recommend", {"history": [{"item_id": item_ids[4], "type": "view", "rating": 5}]}),
        ("recommend", {"user_id": user_ids[0], "where": {"tags": "eco"}}),
        ("recommend", {"user_id": user_ids[1], "only": item_ids[:12], "exclude": item_ids[:2]}),
        ("similar", {"item_id": item_ids[0]}),
    ]
    lists = [[*request, request_list(model, *request)] for request in requests]
    (directory / "expected" / "lists.json").write_text(json.dumps(lists))


def write_state(shop, directory):
    def fit_small_model(name, dropped_event_count):
        preset = load_config(preset="fast")
        config = {
            "preset": "fast",
            "sources": {name: {"enabled": name in ("ease", "trending")} for name in preset.sources},
            "features": {name: {"enabled": name in ("item", "habit")} for name in preset.features},
            "ranker": {"trees": 5, "network": {"units": [8, 8]}},
            "training": {"windows": 1, "most_windows": 1},
        }
        events = shop.events.slice(dropped_event_count)
        model = shortlist.fit(events, shop.items, config=config, target="buy", horizon="28d")
        model.save(directory / name)

    with chdir(directory):
        invoke_cli(f"{PLAN_COMMAND} --out test.toml")
    item_ids = shop.items["item_id"].to_list()
    user_ids = [*shop.events["user_id"].unique(maintain_order=True)[:10], "new-user"]
    timestamp = (shop.events["timestamp"].max() + timedelta(hours=1)).isoformat()
    events = [
        {"event_id": f"event-{index}", "user_id": user_id, "item_id": item_ids[index]}
        for index, user_id in enumerate(user_ids)
    ]
    events[0] |= {"timestamp": timestamp, "type": "buy", "rating": 5, "price": 9.5, "quantity": 2}
    events[1] |= {"type": "view"}
    events[2] |= {"item_id": "new-item"}
    requests = [{"user_id": user_id, "k": 5} for user_id in user_ids]

    fit_small_model("main", 0)
    fit_small_model("arm", 100)
    with serve_archive(directory) as server:
        top_item_id = post_json(server, "/v1/recommend", {})["items"][0]["item_id"]
        changes = [
            {"item_id": top_item_id, "available": False},
            {"item_id": item_ids[1], "title": "renamed item", "tags": ["posted"]},
            {"item_id": "new-item", "title": "jasmine tea", "tags": ["posted"]},
        ]
        post_json(server, "/v1/admin/catalog", {"items": changes})
        post_json(server, "/v1/events", {"events": events})
        for request in requests:
            post_json(server, "/v1/recommend", request)
        fit_small_model("main", 200)
        post_json(server, "/v1/admin/reload")
        post_json(server, "/v1/admin/rollback")
        stop_server(server)

    # Restarting with a new arm model creates a previous release. The main model stays rejected.
    fit_small_model("arm", 300)
    requests += [{"where": {"tags": "posted"}}, {"only": [top_item_id]}]
    requests += [{"history": item_ids[:2], "explain": True}]
    with serve_archive(directory) as server:
        active = [post_json(server, "/v1/recommend", request) for request in requests]
        stop_server(server)
    expected = {"requests": requests, "posted_events": events, "active": active}
    expected["exports"] = {command: export_rows(command, directory) for command in ("events", "ab")}
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = shutil.copytree(directory, Path(temporary_directory, "copy"))
        with serve_archive(copy) as server:
            post_json(server, "/v1/admin/rollback")
            expected["previous"] = [
                post_json(server, "/v1/recommend", request) for request in requests
            ]
    (directory / "expected" / "state.json").write_text(json.dumps(expected))
    (directory / "state.log").unlink()
    for path in directory.glob("state/metrics-*"):
        shutil.rmtree(path)


def stop_server(server):
    """Stop `server` with SIGTERM, which makes it flush its buffered exposures."""
    server.process.terminate()
    server.process.wait()


def write_archive():
    if CURRENT_ARCHIVE.exists():
        raise SystemExit(f"{CURRENT_ARCHIVE} exists, and a released archive must not change")
    shop = generate_detailed_shop()
    items = shop.items.head(ITEM_COUNT)
    events = shop.events.filter(pl.col("item_id").is_in(items["item_id"].implode()))
    shop = shop._replace(events=events, items=items)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "expected").mkdir()
        write_model(shop, directory)
        write_state(shop, directory)
        shutil.make_archive(str(CURRENT_ARCHIVE.with_suffix("")), "zip", directory)


if __name__ == "__main__":
    write_archive()
