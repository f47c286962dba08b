"""A reloaded model does not restore a deleted user."""

import shutil
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from shortlist.ingestion.reader import read_log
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
from tests.support.workers import USER_REQUEST, fit_small_model, post_json, request_item_ids

pytestmark = pytest.mark.slow


def test_no_rollback_reload_or_restart_restores_a_deleted_user(create_small_client, small_model):
    client = create_small_client()
    reload_model(client, small_model, "second")
    delete_user(client)
    assert find_files_with_id() == []
    post_json(client, "admin/rollback")
    assert not is_known(client)
    reload_model(client, small_model, "third")
    assert not is_known(client)
    small_model.save("model")
    assert not is_known(create_small_client())
    assert find_files_with_id() == []


def test_events_posted_after_a_deletion_are_a_new_history(create_small_client, small_model):
    client = create_small_client()
    delete_user(client)
    post_json(client, "events", events=[USER_REQUEST | {"item_id": "item-3"}])
    reload_model(client, small_model, "second")
    assert request_item_ids(client, **USER_REQUEST) == get_item_ids(
        small_model.recommend(history=["item-3"])
    )


def test_a_model_with_only_later_events_of_the_user_keeps_them(create_small_client, small_model):
    client = create_small_client()
    delete_user(client)
    later_times = small_model.events.time + time.time() - small_model.events.time.min()
    refitted = replace(
        small_model, events=small_model.events._replace(time=later_times), fitted_at=time.time()
    )
    reload_model(client, refitted, "later")
    assert is_known(client)


def test_no_hash_of_the_id_is_kept_once_a_later_fit_lacks_the_user(
    create_small_client, small_model
):
    client = create_small_client()
    post_json(client, "admin/delete-users", user_ids=[USER_ID, "never-fitted"])
    digests = open_store().read_tombstones()
    assert len(digests) == 2
    refitted = replace(small_model.without_users([USER_ID]), fitted_at=time.time())
    reload_model(client, refitted, "second")
    store_bytes = read_store_bytes()
    identifiers = [*digests, USER_ID.encode(), b"never-fitted"]
    assert [text for text in identifiers if text in store_bytes] == []


def test_a_fit_that_was_reading_its_log_does_not_restore_the_user(
    create_small_client, small_model, shop, monkeypatch
):
    replace(small_model.without_users([USER_ID]), name="first").save("model")
    client = create_small_client()

    def read_log_then_delete(*arguments):
        result = read_log(*arguments)
        delete_user(client)
        post_json(client, "admin/reload")
        return result

    monkeypatch.setattr("shortlist.training.fit.read_log", read_log_then_delete)
    refitted = fit_small_model(shop.events)
    reload_model(client, refitted.without_users([USER_ID]), "second")
    reload_model(client, refitted, "third")
    assert not is_known(client)


def test_a_later_fit_that_contains_the_user_keeps_the_tombstone(create_small_client, small_model):
    client = create_small_client()
    delete_user(client)
    for name in ("second", "third"):
        reload_model(client, replace(small_model, fitted_at=time.time()), name)
    assert not is_known(client)


def test_a_missing_source_directory_keeps_the_tombstone(create_small_client, small_model):
    client = create_small_client()
    shutil.rmtree("model")
    delete_user(client)
    reload_model(client, small_model, "second")
    assert not is_known(client)


def test_pruning_does_not_load_the_source_again(create_small_client, small_model, monkeypatch):
    client = create_small_client()
    delete_user(client)
    monkeypatch.setattr("shortlist.serving.tombstones.load", Mock(side_effect=AssertionError))
    refitted = replace(small_model.without_users([USER_ID]), fitted_at=time.time())
    reload_model(client, refitted, "second")
    assert open_store().read_tombstones() == {}
