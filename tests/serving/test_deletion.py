"""A deleted user is unknown to every worker, and leaves no data on disk."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from shortlist import Recommender
from shortlist.experiments.design import read_experiment
from shortlist.state import sqlite
from shortlist.state.protocols import Event
from tests.support.deletions import (
    USER_ID,
    delete_user,
    find_files_with_id,
    is_known,
    open_store,
    read_store_bytes,
    reload_model,
)
from tests.support.logs import get_item_ids
from tests.support.servers import ADMIN_HEADERS, wait_until
from tests.support.workers import USER_REQUEST, post_json


def test_a_deleted_user_is_unknown_on_every_worker(create_small_client, small_model):
    first_client, second_client = create_small_client(), create_small_client()
    user_id = second_client.get("/v1/browse").json()["users"][0]
    post_json(first_client, "admin/delete-user", user_id=user_id)
    reply = post_json(second_client, "recommend", user_id=user_id, explain=True)
    assert [item["item_id"] for item in reply["items"]] == get_item_ids(small_model.recommend())
    assert [item["why"]["history"] for item in reply["items"]] == [[]] * 10
    assert user_id not in second_client.get("/v1/browse").json()["users"]
    assert is_known(second_client)


def test_a_worker_that_still_serves_a_rolled_back_model_masks_the_user(
    create_small_client, small_model
):
    client = create_small_client()
    reload_model(client, small_model, "second")
    lagging_client, idle_client = create_small_client(), create_small_client()
    post_json(client, "admin/rollback")
    delete_user(client)
    assert not is_known(lagging_client)
    assert find_files_with_id() == []
    post_json(client, "admin/reload")
    assert not is_known(idle_client)


@pytest.mark.slow
def test_a_deleted_user_is_unknown_to_an_arms_model(create_small_client, run_cli, small_model):
    small_model.save("other")
    arms = "--arm control=model:other --arm b=source:ease"
    run_cli(f"ab plan --baseline 0.1 --mde 0.1 {arms} --out t.toml")
    path = Path("t.toml")
    client = create_small_client(experiment_file=path, experiment=read_experiment(path))
    user_by_arm = {
        post_json(client, "recommend", user_id=user_id)["arm"]: user_id
        for user_id in small_model.user_ids[:40]
    }
    reply = post_json(client, "admin/delete-users", user_ids=list(user_by_arm.values()))
    assert reply["deleted_exposures"] == 2
    assert not any(is_known(client, user_id) for user_id in user_by_arm.values())
    assert find_files_with_id(user_by_arm["control"]) == []


def test_a_cli_deletion_applies_to_running_and_new_workers(create_small_client, run_cli):
    client = create_small_client()
    run_cli(f"events delete state --user ' {USER_ID}' --user user-18")
    assert not is_known(client)
    assert not is_known(client, "user-18")
    assert not is_known(create_small_client())


def test_a_batch_rewrites_each_copy_once_and_unknown_users_cause_no_rewrite(
    create_small_client, small_model, monkeypatch
):
    client, saved_paths, save = create_small_client(), [], Recommender.save
    monkeypatch.setattr(
        Recommender, "save", lambda self, path: (saved_paths.append(path), save(self, path))
    )
    post_json(client, "admin/delete-users", user_ids=small_model.user_ids[:50])
    post_json(client, "admin/delete-users", user_ids=["never-fitted", small_model.user_ids[0]])
    assert len(saved_paths) == 1


@pytest.mark.parametrize(
    "failing_step",
    [
        "shortlist.recommender.model.Recommender.save",
        "shortlist.persistence.model_directory.shutil.rmtree",  # removes the previous files
        "shortlist.state.directory.StateDirectory.find_exposure_log",
    ],
)
def test_a_restart_completes_an_interrupted_deletion(
    create_small_client, run_cli, monkeypatch, failing_step
):
    create_small_client()
    with monkeypatch.context() as patch:
        patch.setattr(failing_step, Mock(side_effect=SystemExit(9)))
        run_cli(f"events delete state --user {USER_ID}", 9)
    assert not is_known(create_small_client())
    assert find_files_with_id() == []
    assert open_store().read_pending_deletions() == []


def test_a_running_server_completes_a_failed_deletion(create_small_client, monkeypatch):
    client = create_small_client()
    with monkeypatch.context() as patch:
        patch.setattr(Recommender, "save", Mock(side_effect=OSError("disk full")))
        assert "disk full" in post_json(client, "admin/delete-user", 503, **USER_REQUEST)["error"]
    assert not is_known(client)
    with client:
        wait_until(lambda: open_store().read_pending_deletions() == [])
    assert find_files_with_id() == []


def test_a_deletion_during_a_reload_applies_to_the_new_model(
    create_small_client, small_model, monkeypatch
):
    reloading_client, deleting_client = create_small_client(), create_small_client()
    replace(small_model, name="second").save("model")
    is_saving, may_save, save = threading.Event(), threading.Event(), Recommender.save

    def save_when_allowed(self, path):
        is_saving.set()
        may_save.wait(30)
        save(self, path)

    monkeypatch.setattr(Recommender, "save", save_when_allowed)
    with ThreadPoolExecutor() as pool:
        reload = pool.submit(post_json, reloading_client, "admin/reload")
        assert is_saving.wait(30)
        deletion = pool.submit(delete_user, deleting_client)
        time.sleep(0.1)
        may_save.set()
        assert reload.result()["model"] == "second"
        deletion.result()
    assert not is_known(reloading_client)
    assert not is_known(deleting_client)
    assert find_files_with_id() == []


def test_a_corrupted_previous_copy_is_removed_by_a_deletion(create_small_client, small_model):
    client = create_small_client()
    [previous_copy] = Path("state/models").iterdir()
    reload_model(client, small_model, "second")
    (previous_copy / "manifest.json").write_text("corrupted")
    delete_user(client)
    assert find_files_with_id() == []
    assert "no earlier model" in post_json(client, "admin/rollback", 409)["error"]


def test_writes_continue_while_a_deletion_waits_for_a_long_read(create_small_client):
    client = create_small_client()
    post_json(client, "events", events=[{"user_id": "other", "item_id": "item-1"}])
    reader, writer = open_store(), open_store()
    with ThreadPoolExecutor() as pool, reader.transaction(read_only=True):
        reader.read_all_events()
        body = {"user_id": "other"}
        deletion = pool.submit(
            client.post, "/v1/admin/delete-user", json=body, headers=ADMIN_HEADERS
        )
        wait_until(lambda: open_store().read_all_events().is_empty())
        time.sleep(0.3)
        writer.add_events([Event(None, "new", "item-1", *[None] * 5)])
        was_waiting = not deletion.done()
    assert was_waiting
    assert deletion.result().status_code == 200


def test_the_store_files_retain_no_bytes_of_a_deleted_user(create_small_client, run_cli):
    event = {"user_id": "deleted-user", "item_id": "item-1"}
    post_json(create_small_client(), "events", events=[event])
    assert "Deleted 1" in run_cli("events delete state --user deleted-user").out
    assert b"deleted-user" not in read_store_bytes()


def test_a_deletion_fails_while_a_read_retains_the_rows(create_small_client, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0.05)
    client, reader = create_small_client(), open_store()
    post_json(client, "events", events=[USER_REQUEST | {"item_id": "item-1"}])
    with reader.transaction(read_only=True):
        reader.read_all_events()
        assert "try again" in post_json(client, "admin/delete-user", 503, **USER_REQUEST)["error"]
    delete_user(client)
