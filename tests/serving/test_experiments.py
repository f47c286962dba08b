"""An experiment in an in-process worker, and its exposure log."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.experiments.design import Experiment, read_experiment
from shortlist.ranking.ranker import Ranker
from shortlist.recommender.request import Request
from shortlist.serving import experiment_runner
from shortlist.serving.experiment_logs import ExperimentLogs
from shortlist.serving.experiment_runner import ExperimentRunner
from shortlist.state import exposure_log
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StoreError
from tests.support.deletions import read_store_bytes
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids
from tests.support.servers import wait_until
from tests.support.workers import post_json

ARMS = "--arm control=caller --arm ease=source:ease --arm other=model:other --arm main=model"
OWN_LIST = ["item-9", "unknown-item", "item-2"]
USER_IDS = [f"user-{number}" for number in range(60)]
EXPOSED_ITEMS = ['a"\n', "映画"]
PLAN_PATH = Path("experiment.toml")


@pytest.fixture
def create_experiment_client(create_client, run_cli, other_model):
    """Return a function that starts a worker for the four-arm plan at `PLAN_PATH`."""
    other_model.save("other")
    run_cli(f"ab plan --baseline 0.1 --mde 0.1 {ARMS} --out {PLAN_PATH}")
    return lambda **options: create_client(
        experiment_file=PLAN_PATH, experiment=read_experiment(PLAN_PATH), **options
    )


def edit_plan(old_text, new_text):
    PLAN_PATH.write_text(PLAN_PATH.read_text().replace(old_text, new_text))


def request_for_all_users(client, **body):
    body = {"own_list": OWN_LIST} | body
    return {
        user_id: post_json(client, "recommend", user_id=user_id, **body) for user_id in USER_IDS
    }


def request_arms(client):
    return {user_id: reply["arm"] for user_id, reply in request_for_all_users(client).items()}


def request_model_names(client):
    return {reply["arm"]: reply["model"] for reply in request_for_all_users(client).values()}


def read_exposures(*directories):
    logs = ExperimentLogs([*map(Path, directories or ["state"])], None)
    return pl.concat(logs.export_exposures(join_items=False))


def make_exposure(user_id):
    exposure = {"time": time.time(), "user_id": user_id, "arm": "control", "model": "m"}
    return exposure | {"items": EXPOSED_ITEMS, "milliseconds": 1.0}


def test_a_source_arm_ranks_by_that_sources_score(model):
    expected = replace(model, ranker=Ranker(model.pipeline.columns, ["ease"])).recommend("user-17")
    assert model.execute(Request("user-17"), "source:ease") == expected
    assert model.recommend("user-17") != expected
    assert len(model.execute(Request("unknown-user", 150), "source:ease")) == 150
    with pytest.raises(ShortlistError, match="choose from sequential-ease"):
        model.get_executor("source:easy")


@pytest.mark.slow
def test_each_arm_serves_and_logs_its_own_list(
    create_experiment_client, run_cli, model, other_model
):
    with create_experiment_client() as client:
        replies = request_for_all_users(client, k=2)
        assert 'shortlist_exposures_total{arm="control"}' in client.get("/metrics").text
    expected_rows = []
    for user_id, reply in replies.items():
        model_name, item_ids = {
            "control": ("caller", OWN_LIST[:2]),
            "ease": (model.name, get_item_ids(model.execute(Request(user_id, 2), "source:ease"))),
            "other": (other_model.name, get_item_ids(other_model.recommend(user_id, 2))),
            "main": (model.name, get_item_ids(model.recommend(user_id, 2))),
        }[reply["arm"]]
        assert [item["item_id"] for item in reply["items"]] == item_ids
        expected_rows.append((user_id, reply["arm"], model_name, item_ids))
    exposures = read_exposures()
    assert exposures["user_id", "arm", "model", "items"].rows() == expected_rows
    assert exposures["arm"].n_unique() == 4
    assert exposures["milliseconds"].min() > 0
    run_cli("ab export state --out lists.csv")
    joined_items = ["|".join(item_ids) for *_, item_ids in expected_rows]
    assert pl.read_csv("lists.csv")["items"].to_list() == joined_items


@pytest.mark.slow
def test_requests_outside_the_experiment_are_not_logged(create_experiment_client, model):
    with create_experiment_client() as client:
        for body, expected_model in [
            ({"own_list": OWN_LIST}, "caller"),
            ({"own_list": OWN_LIST, "user_id": " "}, "caller"),
            ({"user_id": "user-1", "in_test": False}, model.name),
        ]:
            reply = post_json(client, "recommend", **body)
            assert reply["arm"] == "outside"
            assert reply["model"] == expected_model
        assert "own_list" in post_json(client, "recommend", 422, user_id="user-1")["error"]
    with pytest.raises(ShortlistError, match="no exposure has been logged"):
        read_exposures()


@pytest.mark.slow
def test_the_caller_arm_returns_own_list_unchanged(create_experiment_client):
    client = create_experiment_client()
    reply = post_json(client, "recommend", own_list=OWN_LIST, exclude=["item-9"], explain=True)
    assert [item["item_id"] for item in reply["items"]] == OWN_LIST
    assert [item["score"] for item in reply["items"]] == [3, 2, 1]
    assert not any("why" in item for item in reply["items"])
    assert not reply["fallback"]
    assert reply["unknown_items"] == []
    assert reply["milliseconds"] == {}
    assert post_json(client, "recommend", own_list=[])["items"] == []


@pytest.mark.slow
def test_replicas_agree_and_a_ramp_up_reassigns_no_user(create_experiment_client):
    edit_plan("traffic = 1.0", "traffic = 0.4")
    with create_experiment_client() as client:
        enrolled = {
            user_id: arm for user_id, arm in request_arms(client).items() if arm != "outside"
        }
        edit_plan("traffic = 0.4", "traffic = 1.0")
        wait_until(lambda: "outside" not in request_arms(client).values())
    with create_experiment_client(state=Path("replica")) as replica:
        replica_arms = request_arms(replica)
    assert 0 < len(enrolled) < len(replica_arms)
    assert enrolled.items() <= replica_arms.items()
    combined = read_exposures("state", "replica", "state")
    assert combined.height == read_exposures().height + len(USER_IDS)
    edit_plan('"-2%"', '"-20%"')
    with pytest.raises(ShortlistError, match="guardrails"):
        create_experiment_client()


@pytest.mark.slow
def test_catalog_changes_apply_to_every_arm(create_experiment_client):
    client = create_experiment_client()
    post_json(client, "admin/catalog", items=[{"item_id": "item-1", "available": False}])
    replies = request_for_all_users(client, only=["item-1", "item-2"], own_list=["item-2"])
    assert {item["item_id"] for reply in replies.values() for item in reply["items"]} == {"item-2"}


@pytest.mark.slow
def test_the_models_of_all_arms_change_together(create_experiment_client, model, other_model):
    client = create_experiment_client()
    original_names = request_model_names(client)
    other_model.save("model")
    shutil.rmtree("other")
    post_json(client, "admin/reload", 409)
    assert request_model_names(client) == original_names
    model.save("other")
    post_json(client, "admin/reload")
    swapped_names = {"ease": other_model.name, "main": other_model.name, "other": model.name}
    assert request_model_names(client) == original_names | swapped_names
    post_json(client, "admin/rollback")
    assert request_model_names(client) == original_names


@pytest.mark.slow
def test_a_model_without_an_arms_source_is_rejected(create_experiment_client, shop):
    client, config = create_experiment_client(), {"sources": {"ease": {"enabled": False}}}
    options = FAST_FIT_OPTIONS | {"config": FAST_FIT_OPTIONS["config"] | config}
    shortlist.fit(shop.events.tail(2000), **options).save("model")
    assert "no source 'ease'" in post_json(client, "admin/reload", 409)["error"]


@pytest.mark.slow
def test_a_deletion_removes_stored_and_buffered_exposures(create_experiment_client, run_cli):
    with create_experiment_client() as client:
        request_for_all_users(client)
        post_json(client, "recommend", user_id="deleted-user", own_list=OWN_LIST)
    stalled_runner = ExperimentRunner(read_experiment(PLAN_PATH), StateDirectory(Path("state")))
    stalled_runner.buffer_exposure(make_exposure("deleted-user"))
    reply = post_json(create_experiment_client(), "admin/delete-user", user_id="deleted-user")
    assert reply["deleted_exposures"] == 1
    stalled_runner.buffer_exposure(make_exposure("other-user"))
    stalled_runner.flush()
    assert read_exposures()["user_id"].to_list() == [*USER_IDS, "other-user"]
    assert b"deleted-user" not in read_store_bytes()
    assert "0 events and 1 logged lists" in run_cli("events delete state --user other-user").out


def test_exposures_survive_a_failed_write_and_compaction(tmp_path, monkeypatch):
    experiment = Experiment(name="t", salt="s", arms={"control": {}, "b": {}}, metric={"name": "m"})
    state = StateDirectory(tmp_path)
    runner = ExperimentRunner(experiment, state)
    monkeypatch.setattr(experiment_runner, "MAX_BUFFERED_EXPOSURES", 3)
    monkeypatch.setattr(experiment_runner, "COMPACTION_THRESHOLD_BYTES", 500)
    monkeypatch.setattr(exposure_log, "ITEMS_PER_BATCH", 20)
    is_buffered = [runner.buffer_exposure(make_exposure(str(number))) for number in range(4)]
    assert is_buffered == [True, True, True, False]
    with closing(sqlite3.connect(tmp_path / exposure_log.EXPOSURE_LOG_FILE)) as connection:
        connection.execute("ALTER TABLE fresh RENAME TO hidden")
        with pytest.raises(StoreError):
            runner.flush()
        connection.execute("ALTER TABLE hidden RENAME TO fresh")
    for number in range(3, 33):
        runner.flush()
        runner.buffer_exposure(make_exposure(str(number)))
    runner.flush()
    batches = list(state.open_exposure_log().read_batches("t"))
    assert len(batches) > 2
    expected_rows = [(str(number), EXPOSED_ITEMS) for number in range(33)]
    assert pl.concat(batches)["user_id", "items"].rows() == expected_rows


@pytest.mark.slow
def test_an_outcomes_file_gives_the_same_means_as_posted_events(create_experiment_client, run_cli):
    def compute_means(options=""):
        comparisons = json.loads(run_cli(f"ab analyze state --json {options}").out)["comparisons"]
        return [comparison["mean"] for comparison in comparisons[:3]]

    with create_experiment_client() as client:
        request_for_all_users(client)
        events = [{"user_id": user_id, "item_id": "x"} for user_id in USER_IDS[::2]]
        post_json(client, "events", events=events)
    rows = "".join(f"{user_id};{datetime.now(UTC):%d/%m/%Y}\n" for user_id in USER_IDS[::2])
    Path("orders.csv").write_text(f"Who;Order Date\n{rows}")
    posted_means = compute_means()
    assert 0 < posted_means[0] < 1
    file_means = compute_means("--outcomes orders.csv --column user=Who --time-format day-first")
    assert file_means == pytest.approx(posted_means)
