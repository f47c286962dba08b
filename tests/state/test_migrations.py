"""Migration of format 1 state files, whose rows are as the format 1 release wrote them."""

import hashlib
import json
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import polars as pl
import pytest

import shortlist
from shortlist.experiments.design import read_experiment
from shortlist.persistence.model_directory import read_model_checksum
from shortlist.state.exposure_log import SqliteExposureLog
from shortlist.state.protocols import Event, StateKey
from shortlist.state.store import SqliteStore
from tests.support.archives import CURRENT_ARCHIVE
from tests.support.workers import post_json, request_item_ids, start_worker

[ARCHIVE] = (Path(__file__).parents[1] / "released").glob("full-model-2-store-1-exposures-1-*.zip")


@pytest.fixture(autouse=True)
def _unpack_archive(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)


def execute_sql(file_stem, statement, *rows):
    with closing(sqlite3.connect(f"state/{file_stem}.sqlite")) as connection, connection:
        connection.executemany(statement, rows)


def start_archive_worker(**options):
    return start_worker(model=Path("main"), state=Path("state"), **options)


def read_schema(path):
    """Return the columns of each table and index in the database at `path`."""
    query = """SELECT entry.name, info.* FROM sqlite_schema entry, pragma_{}_info(entry.name) info
        ORDER BY 1, 2"""
    with closing(sqlite3.connect(path)) as connection:
        return [connection.execute(query.format(kind)).fetchall() for kind in ("table", "index")]


@pytest.mark.parametrize(
    ("store_class", "file_name"),
    [(SqliteStore, "store.sqlite"), (SqliteExposureLog, "exposures.sqlite")],
)
def test_a_migrated_and_a_new_file_have_the_released_schema(store_class, file_name):
    shutil.unpack_archive(CURRENT_ARCHIVE, "current")
    store_class(Path("state"))
    store_class(Path("new"), create=True)
    expected = read_schema(Path("current/state", file_name))
    assert read_schema(Path("state", file_name)) == expected
    assert read_schema(Path("new", file_name)) == expected


def test_every_released_metadata_key_is_declared():
    shutil.unpack_archive(CURRENT_ARCHIVE, "current")
    for directory in ("state", "current/state"):
        with closing(sqlite3.connect(f"{directory}/store.sqlite")) as connection:
            stored_keys = {name for (name,) in connection.execute("SELECT name FROM facts")}
        assert "active_release" in stored_keys
        assert stored_keys <= set(StateKey)


def test_a_corrupted_chunk_is_reported_when_it_is_read():
    name = read_experiment(Path("test.toml")).name
    execute_sql("exposures", "INSERT INTO packed VALUES (NULL, ?, ?)", (name, b"corrupted"))
    exposure_log = SqliteExposureLog(Path("state"))
    with pytest.raises(shortlist.ShortlistError, match="has a corrupted chunk"):
        list(exposure_log.read_batches(name))


def test_stored_events_get_normalized_ids():
    statement = "INSERT INTO events (event_id, user_id, item_id, type, received) VALUES (?,?,?,?,1)"
    rows = [("a ", "cafe\u0301", " x", None), ("b", "café", "y", None), ("b ", "café ", "z", None)]
    execute_sql("store", statement, *rows, (None, "café", "shown", "impression"))
    store = SqliteStore(Path("state"))
    assert [event.item_id for event in store.read_request_state("café").events] == ["x", "y", "z"]
    assert store.add_events([Event("a", "café", "x", *[None] * 5)]) == 0


def test_changes_with_the_same_normalized_item_id_merge_in_revision_order():
    rows = [("x ", '{"available": "false"}', 3), ("x", '{"available": "true", "title": "t"}', 2)]
    execute_sql("store", "INSERT INTO catalog VALUES (?, ?, ?)", *rows)
    changes = [
        row for row in SqliteStore(Path("state")).read_catalog_changes(0) if "x" in row["item_id"]
    ]
    assert changes == [{"item_id": "x", "available": "false", "title": "t"}]


def test_exposures_get_normalized_ids():
    name = read_experiment(Path("test.toml")).name
    exposure = {"time": 1.0, "user_id": "cafe\u0301 ", "arm": "b", "model": "m", "items": [" x"]}
    execute_sql("exposures", "INSERT INTO fresh VALUES (?, ?)", (name, json.dumps(exposure)))
    exposures = pl.concat(SqliteExposureLog(Path("state")).read_batches(name))
    assert exposures.filter(user_id="café")["items"].to_list() == [["x"]]


def test_startup_removes_the_checksums_of_deleted_users():
    checksum = crc32(b"deleted-user")
    execute_sql("exposures", "INSERT INTO erased VALUES (1, ?)", (checksum,))
    start_archive_worker()
    log_bytes = b"".join(path.read_bytes() for path in Path("state").glob("exposures.*"))
    assert checksum.to_bytes(4) not in log_bytes


@pytest.mark.slow
def test_a_deletion_before_the_first_startup_applies_to_the_published_model(run_cli):
    model = shortlist.load("main")
    user_id = json.loads(Path("expected/state.json").read_text())["requests"][0]["user_id"]
    run_cli(f"events delete state --user {user_id}")
    model.save("main")
    assert post_json(start_archive_worker(), "recommend", user_id=user_id)["fallback"]


def test_a_later_table_overrides_a_stored_change_and_a_block_stays():
    model = shortlist.load("main")
    with closing(sqlite3.connect("state/store.sqlite")) as connection:
        query = "SELECT item_id FROM catalog ORDER BY rowid"
        [(blocked_id,), (renamed_id,), _] = connection.execute(query)
    model = model.with_catalog(pl.DataFrame({"item_id": [renamed_id], "title": "newest title"}))
    replace(model, fitted_at=time.time()).save("main")
    items = post_json(start_archive_worker(), "recommend", only=[blocked_id, renamed_id])["items"]
    assert [item["title"] for item in items] == ["newest title"]


def test_a_catalog_file_that_a_reset_removed_applies_again():
    item_id = shortlist.load("main").pipeline.schema.items.get_id(5)
    Path("block.csv").write_text(f"item_id,available\n{item_id},no\n")
    digest = hashlib.sha256(Path("block.csv").read_bytes()).hexdigest()
    execute_sql("store", "INSERT INTO facts VALUES ('catalog_file', ?)", (digest,))
    assert request_item_ids(start_archive_worker(catalog=Path("block.csv")), only=[item_id]) == []


def test_a_stored_refund_counts_regardless_of_its_quantity():
    statement = "INSERT INTO events (user_id, item_id, type, quantity, received) VALUES (?,?,?,?,1)"
    execute_sql("store", statement, ("u", "x", "refund", -1), ("u", "y", None, -1))
    assert [
        event.item_id for event in SqliteStore(Path("state")).read_request_state("u").events
    ] == ["x"]


def test_erasing_from_the_source_does_not_undo_a_stored_rollback(run_cli):
    rejected = json.dumps({"model": read_model_checksum(Path("main"))[:16]})
    execute_sql("store", "REPLACE INTO facts VALUES ('rejected_release', ?)", (rejected,))
    expected = json.loads(SqliteStore(Path("state")).get_value(StateKey.ACTIVE_RELEASE))["model"]
    run_cli(f"delete-user main --user {shortlist.load('main').user_ids[0]}")
    start_archive_worker()
    assert (
        json.loads(SqliteStore(Path("state")).get_value(StateKey.ACTIVE_RELEASE))["model"]
        == expected
    )
