"""Files that earlier releases wrote still load, and give the same results.

Never change an archive in `released/`. For a new format version, add one with
`python -m tests.support.archives`, whose docstring describes the `full-*` archives. The `model-*`
archives hold a model, its recommendations, a store, an exposure log and an experiment file.
"""

import json
import shutil
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist.experiments import design
from shortlist.state.exposure_log import SqliteExposureLog
from shortlist.state.store import Event, SqliteStore
from tests.support import archives
from tests.support.archives import RELEASED_DIRECTORY, post_json
from tests.support.interface import list_key_paths

# Another CPU may sum floats in another order.
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
EXPOSURE = {
    "time": 1.7e9,
    "user_id": "u",
    "arm": "control",
    "model": "m",
    "items": ["a"],
    "milliseconds": 2,
}
REQUESTS = [{"user_id": "user-3"}, {"history": ["item-2", "item-7"]}, {"where": {"tags": "eco"}}]
EVENT = Event("e1", "user-3", "item-2", 1_719_000_000.5, "buy", 4.0, 9.5, 2.0)


@pytest.mark.parametrize(
    "archive", sorted(RELEASED_DIRECTORY.glob("model-*.zip")), ids=lambda path: path.stem
)
def test_a_released_model_and_store_load_completely(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    model = shortlist.load(tmp_path / "model")
    for request, expected in zip(
        REQUESTS, json.loads((tmp_path / "lists.json").read_text()), strict=True
    ):
        scores = {item_id: score for item_id, score, _ in model.recommend(**request, k=1000)}
        # Another processor may round a feature across a threshold, which changes a score slightly.
        assert {item_id: scores[item_id] for item_id in expected} == pytest.approx(
            expected, abs=0.1
        )
    store = SqliteStore(tmp_path / "state")
    assert [event[:4] for event in store.read_request_state("user-3").events] == [EVENT[2:6]]
    assert store.add_events([EVENT]) == 0
    assert store.read_catalog_changes(0) == [{"item_id": "item-7", "available": "false"}]
    plan, exposures = (
        design.read_experiment(tmp_path / "test.toml"),
        SqliteExposureLog(tmp_path / "state"),
    )
    assert exposures.read_experiments() == {plan.name: plan}
    assert pl.concat(exposures.read_batches(plan.name)).to_dicts() == [EXPOSURE, EXPOSURE]


def test_the_current_formats_have_an_archive():
    assert archives.CURRENT_ARCHIVE.exists(), "write it with `python -m tests.support.archives`"


@pytest.fixture(
    scope="module", params=sorted(RELEASED_DIRECTORY.glob("full-*.zip")), ids=lambda path: path.stem
)
def directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    shutil.unpack_archive(request.param, directory)
    return directory


@pytest.fixture(scope="module")
def released_model(directory):
    return shortlist.load(directory / "model")


@pytest.fixture(scope="module")
def expected_arrays(directory):
    with np.load(directory / "expected" / "features.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def expected_state(directory):
    return json.loads((directory / "expected" / "state.json").read_text())


@pytest.fixture(scope="module")
def actual_state(directory, expected_state):
    """The outputs in `expected_state`, from one server run. The request order is significant."""
    requests = expected_state["requests"]
    actual = {"exports": {name: archives.export_rows(name, directory) for name in ("events", "ab")}}
    with archives.serve_archive(directory) as server:
        actual["active"] = [post_json(server, "/v1/recommend", body) for body in requests]
        actual["retry"] = post_json(
            server, "/v1/events", {"events": expected_state["posted_events"]}
        )
        post_json(server, "/v1/admin/rollback")
        actual["previous"] = [post_json(server, "/v1/recommend", body) for body in requests]
    return actual


def assert_same_list(actual, expected):
    """Compare (item_id, score) rows. Only items with nearly equal scores may change order."""
    np.testing.assert_allclose(
        [score for _, score in actual], [score for _, score in expected], **TOLERANCE
    )
    scores = [score for _, score in expected]
    unstable = set()
    for index, (score, next_score) in enumerate(pairwise(scores)):
        if score != next_score and np.isclose(score, next_score, **TOLERANCE):
            unstable |= {index, index + 1}
    stable = [index for index in range(len(expected)) if index not in unstable]
    assert [actual[index][0] for index in stable] == [expected[index][0] for index in stable]


def find_near_ties(scores):
    """Mark the cells of the (user, item) matrix `scores` whose rank rounding could change."""
    is_close = np.isclose(scores[:, :, None], scores[:, None, :], rtol=1e-5, atol=1e-7)
    return (is_close.sum(axis=2) > 1) & (scores != 0)


@pytest.mark.parametrize("tower", archives.TOWERS)
def test_a_released_tower_keeps_its_hnsw_graph(released_model, tower):
    assert released_model.pipeline.source_states[tower].items.graph.links.size


def test_a_released_model_computes_the_same_features(released_model, expected_arrays):
    columns = expected_arrays["columns"].tolist()
    assert released_model.pipeline.columns == columns
    _, features = archives.compute_features(released_model, expected_arrays["user_ids"])
    expected = dict(zip(columns, expected_arrays["features"], strict=True))
    for column, actual in zip(columns, features, strict=True):
        source, _, suffix = column.rpartition(".")
        if suffix == "rank" and source in released_model.pipeline.config.sources:
            actual = np.where(find_near_ties(expected[source]), expected[column], actual)
        np.testing.assert_allclose(actual, expected[column], **TOLERANCE, err_msg=column)


def test_released_sources_retrieve_the_same_items(released_model, expected_arrays):
    """Items are compared by score, since rounding may replace an item with a tied item."""
    retrieved, _ = archives.compute_features(released_model, expected_arrays["user_ids"])
    features = dict(zip(expected_arrays["columns"], expected_arrays["features"], strict=True))
    start = 0
    for name, source in released_model.pipeline.config.sources.items():
        scores = np.pad(features[name], [(0, 0), (0, 1)], constant_values=np.nan)  # for index -1
        actual, expected = (
            np.sort(np.take_along_axis(scores, item_idx[:, start : start + source.top], axis=1))
            for item_idx in (retrieved, expected_arrays["retrieved"])
        )
        np.testing.assert_allclose(actual, expected, **TOLERANCE, err_msg=name)
        start += source.top


def test_a_released_ranker_gives_the_same_scores(released_model, expected_arrays):
    actual = archives.compute_scores(released_model, expected_arrays["features"])
    np.testing.assert_allclose(actual, expected_arrays["scores"], **TOLERANCE)


def test_a_released_model_lists_items_in_the_same_order(released_model, directory):
    lists = json.loads((directory / "expected" / "lists.json").read_text())
    for method, arguments, expected in lists:
        assert_same_list(archives.request_list(released_model, method, arguments), expected)


@pytest.mark.parametrize("release", ["active", "previous"])
@pytest.mark.slow
def test_a_released_state_serves_the_same_lists(actual_state, expected_state, release):
    """The lists depend on the rejected release, the posted events and the catalog changes."""
    for actual, expected in zip(actual_state[release], expected_state[release], strict=True):
        for key in ("model", "arm", "fallback"):
            assert actual[key] == expected[key]
        actual_rows, expected_rows = (
            [((item["item_id"], item.get("title")), item["score"]) for item in response["items"]]
            for response in (actual, expected)
        )
        assert_same_list(actual_rows, expected_rows)


@pytest.mark.slow
def test_a_recommend_response_keeps_its_released_keys(actual_state, expected_state):
    assert list_key_paths(actual_state["active"]) >= list_key_paths(expected_state["active"])


@pytest.mark.slow
def test_a_released_state_keeps_its_event_ids(actual_state, expected_state):
    assert actual_state["retry"]["duplicates"] == len(expected_state["posted_events"])


@pytest.mark.parametrize("command", ["events", "ab"])
@pytest.mark.slow
def test_a_released_state_exports_the_same_rows(actual_state, expected_state, command):
    expected = expected_state["exports"][command]
    actual = [{key: row[key] for key in expected[0]} for row in actual_state["exports"][command]]
    assert actual == expected
