"""A SQLite error names the file and the cause."""

import sqlite3
from contextlib import closing

import pytest

from shortlist import ShortlistError
from shortlist.state import sqlite
from shortlist.state.exposure_log import EXPOSURE_LOG_FILE, SqliteExposureLog
from shortlist.state.store import STORE_FILE, SqliteStore
from tests.support.workers import USER_REQUEST, post_json, start_worker

FOR_EACH_FILE = pytest.mark.parametrize(
    ("store_class", "file_name"),
    [(SqliteStore, STORE_FILE), (SqliteExposureLog, EXPOSURE_LOG_FILE)],
)


@pytest.fixture
def store_path(tmp_path):
    """The path of a closed store whose events fill many pages."""
    path = tmp_path / "state" / "store.sqlite"
    with SqliteStore(path.parent, create=True).transaction() as connection:
        statement = "INSERT INTO events (user_id, item_id, received) VALUES (?, 'item-1', 0)"
        connection.executemany(statement, zip(map(str, range(5000))))
    connection.close()
    return path


def corrupt_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\xff"))


@FOR_EACH_FILE
def test_a_newer_format_is_rejected(store_class, file_name, tmp_path):
    store_class(tmp_path, create=True)
    with closing(sqlite3.connect(tmp_path / file_name)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(ShortlistError, match="format version 99"):
        store_class(tmp_path)


@FOR_EACH_FILE
def test_a_file_that_is_not_a_database_is_rejected(store_class, file_name, tmp_path):
    (tmp_path / file_name).write_text("plain text that is longer than the header's magic string")
    with pytest.raises(ShortlistError, match="is corrupted"):
        store_class(tmp_path)


@FOR_EACH_FILE
def test_an_empty_file_is_not_recreated(store_class, file_name, tmp_path):
    (tmp_path / file_name).touch()
    with pytest.raises(ShortlistError, match=f"{file_name}: is empty"):
        store_class(tmp_path, create=True)
    assert (tmp_path / file_name).stat().st_size == 0


def test_another_programs_database_is_rejected(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as connection:
        connection.execute("CREATE TABLE other (value)")
    with pytest.raises(ShortlistError, match="has no format version"):
        SqliteStore(tmp_path)


@pytest.mark.parametrize("command", ["export state --out out.csv", "delete state --user 4999"])
def test_a_command_names_a_corrupted_store(run_cli, store_path, command):
    corrupt_pages(store_path)
    assert "store.sqlite: is corrupted" in run_cli(f"events {command}", 1).err


def test_a_server_does_not_start_on_a_corrupted_store(model_directory, store_path):
    corrupt_pages(store_path)
    with pytest.raises(ShortlistError, match=r"store\.sqlite: is corrupted"):
        start_worker(model=model_directory, state=store_path.parent)


def test_a_lock_timeout_is_reported_and_blocks_no_read(
    model_directory, run_cli, store_path, monkeypatch
):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT_SECONDS", 0.05)
    client = start_worker(model=model_directory, state=store_path.parent)
    with closing(sqlite3.connect(store_path, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert "store.sqlite: is locked" in run_cli("events delete state --user 1", 1).err
        reply = post_json(client, "events", 503, events=[USER_REQUEST | {"item_id": "item-1"}])
        assert reply["error"].startswith("store.sqlite: is locked")
        assert "5,000 events" in run_cli("events export state --out out.csv").out
