"""How a worker detects and applies catalog changes."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

from shortlist import Recommender
from shortlist.serving.catalog_changes import apply_catalog_file
from shortlist.serving.model_manager import ModelManager
from shortlist.serving.settings import ServerSettings
from shortlist.state.protocols import StoreError
from tests.support.workers import USER_REQUEST, post_json, request_item_ids

NEW_ITEM = {"item_id": "new", "title": "green tea", "category": "tea", "launched": "2024-07-01"}


@pytest.mark.slow
def test_catalog_changes_reach_every_worker_and_survive_a_reload(
    create_client, other_model, tmp_path
):
    writer, reader = create_client(), create_client()
    top_item = request_item_ids(reader, **USER_REQUEST)[0]
    post_json(writer, "admin/catalog", items=[{"item_id": top_item, "available": False}, NEW_ITEM])
    post_json(writer, "admin/catalog", items=[{"item_id": "new", "title": "Sencha"}])
    other_model.save(tmp_path / "model")
    for client in (reader, create_client()):
        assert top_item not in request_item_ids(client, **USER_REQUEST, k=1000)
        reply = post_json(client, "recommend", where={"category": "tea"}, only=["new"])
        assert [item["title"] for item in reply["items"]] == ["Sencha"]
    post_json(writer, "admin/catalog", items=[], reset=True)
    assert request_item_ids(reader, **USER_REQUEST)[0] == top_item


def test_a_change_to_an_unknown_column_is_rejected(create_client):
    reply = post_json(create_client(), "admin/catalog", 422, items=[NEW_ITEM | {"color": "red"}])
    assert "'color'" in reply["error"]


def test_a_request_awaits_a_rebuild_while_the_worker_stays_responsive(
    create_small_client, monkeypatch
):
    writer, reader = create_small_client(), create_small_client()
    post_json(writer, "admin/catalog", items=[{"item_id": "new"}])
    is_rebuilding, may_finish = threading.Event(), threading.Event()
    with_catalog = Recommender.with_catalog

    def rebuild_when_allowed(model, changes):
        is_rebuilding.set()
        assert may_finish.wait(30)
        return with_catalog(model, changes)

    monkeypatch.setattr(Recommender, "with_catalog", rebuild_when_allowed)
    with reader, ThreadPoolExecutor() as pool:  # in `with`, requests share one event loop
        pending_request = pool.submit(request_item_ids, reader, only=["new"])
        assert is_rebuilding.wait(30)
        assert reader.get("/healthz").status_code == 200
        assert reader.get("/metrics").status_code == 200
        assert not pending_request.done()
        may_finish.set()
        assert pending_request.result() == ["new"]


def test_a_concurrent_reload_does_not_return_a_model_with_older_revisions(create_small_client):
    writer = create_small_client()
    manager = ModelManager(ServerSettings(model="model", state="state"))
    stale_release = manager._loaded
    post_json(writer, "admin/catalog", items=[{"item_id": "item-1", "available": False}])
    expected = manager.sync_model()

    class RevisionsThatSwapOnComparison(tuple):
        def __eq__(self, other):
            manager._loaded = stale_release
            return super().__eq__(other)

    revisions = RevisionsThatSwapOnComparison(manager.state.store.read_request_state().revisions)
    assert asyncio.run(manager.wait_for_model(revisions)) is expected


def test_a_catalog_file_is_retried_after_a_store_error(create_small_client, monkeypatch):
    create_small_client()
    path = Path("stock.csv")
    path.write_text("item_id,available\nitem-1,no\n")
    manager = ModelManager(ServerSettings(model="model", state="state", catalog=path))
    apply_file = Mock(wraps=apply_catalog_file, side_effect=StoreError(path, "is locked"))
    monkeypatch.setattr("shortlist.serving.model_manager.apply_catalog_file", apply_file)
    with pytest.raises(StoreError):
        manager.poll_catalog_file()
    apply_file.side_effect = None
    manager.poll_catalog_file()
    assert not manager.sync_model().recommend(only=["item-1"])
