"""Reloads and rollbacks."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import shortlist
from shortlist.serving.model_copies import compute_model_key
from tests.support.deletions import USER_ID, find_files_with_id, is_known, reload_model
from tests.support.logs import get_item_ids
from tests.support.workers import USER_REQUEST, post_json, request_item_ids

pytestmark = pytest.mark.slow


def test_a_rollback_needs_an_earlier_model(create_small_client):
    assert "no earlier model" in post_json(create_small_client(), "admin/rollback", 409)["error"]


def test_a_corrupted_model_is_rejected_by_a_reload_and_a_restart(create_small_client, small_model):
    client = create_small_client()
    replace(small_model, name="second").save("model")
    next(Path("model").glob("parts-*/*.npy")).write_bytes(b"corrupted")
    assert "corrupted" in post_json(client, "admin/reload", 409)["error"]
    assert client.get("/healthz").json()["model"] == small_model.name
    assert create_small_client().get("/healthz").json()["model"] == small_model.name


def test_a_reload_and_a_rollback_switch_the_lists(create_small_client, small_model, model):
    client = create_small_client()
    reload_model(client, model, "second")
    assert request_item_ids(client, **USER_REQUEST) == get_item_ids(model.recommend(USER_ID))
    assert post_json(client, "admin/rollback")["model"] == small_model.name
    expected = get_item_ids(small_model.recommend(USER_ID))
    assert request_item_ids(create_small_client(), **USER_REQUEST) == expected


def test_erasing_from_the_source_does_not_undo_a_rollback(
    create_small_client, run_cli, small_model
):
    client = create_small_client()
    reload_model(client, small_model, "second")
    post_json(client, "admin/rollback")
    run_cli(f"delete-user model --user {USER_ID}")
    assert post_json(create_small_client(), "recommend")["model"] == small_model.name


def test_erasing_from_the_source_updates_the_copy_and_keeps_the_rollback_target(
    create_small_client, run_cli, small_model
):
    client = create_small_client()
    reload_model(client, small_model, "second")
    other_worker = create_small_client()
    run_cli(f"delete-user model --user {USER_ID}")
    post_json(client, "admin/reload")
    assert not is_known(client)
    assert not is_known(other_worker)
    assert len(find_files_with_id()) == 1  # a file of the rollback target
    assert post_json(client, "admin/rollback")["model"] == small_model.name


def test_a_saved_catalog_edit_is_a_new_model(create_small_client, small_model):
    client = create_small_client()
    changes = pl.DataFrame({"item_id": ["item-1"], "available": False})
    small_model.with_catalog(changes).save("model")
    post_json(client, "admin/reload")
    assert request_item_ids(client, only=["item-1"]) == []
    post_json(client, "admin/rollback")
    assert request_item_ids(client, only=["item-1"]) == ["item-1"]


def test_a_copy_has_the_key_of_the_version_that_was_loaded(
    create_small_client, small_model, monkeypatch
):
    unsaved_models = [replace(small_model, name="second")]

    def save_then_load(directory):
        while unsaved_models:
            unsaved_models.pop().save("model")
        return shortlist.load(directory)

    monkeypatch.setattr("shortlist.serving.model_registry.load", save_then_load)
    create_small_client()
    assert [path.name for path in Path("state/models").iterdir()] == [
        compute_model_key(shortlist.load("model"))
    ]
