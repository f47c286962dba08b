"""The SQLite backend for posted events, catalog changes, deletions and metadata."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import polars as pl

from shortlist.data.feedback import NEGATIVE_CATEGORIES, categorize_type
from shortlist.parsing.ids import normalize_id
from shortlist.state.migrations import STORE_MIGRATIONS
from shortlist.state.protocols import (
    MAX_LIVE_EVENTS,
    CatalogCell,
    Event,
    LiveEvent,
    RequestState,
    StateKey,
    StateStore,
)
from shortlist.state.sqlite import Database

STORE_FILE = "store.sqlite"
FORMAT_VERSION = len(STORE_MIGRATIONS)

# The first row holds the revisions, and the other rows hold the user's events, newest first.
_SELECT_REQUEST_STATE = f"""SELECT
    coalesce((SELECT value FROM facts WHERE name = '{StateKey.CATALOG_REVISION}'), 0),
    coalesce((SELECT value FROM facts WHERE name = '{StateKey.ERASURE_REVISION}'), 0), 0, 0, 0
    UNION ALL SELECT * FROM (SELECT item_id, timestamp, type, rating, received FROM events
        WHERE user_id = ? AND is_ignored = 0 ORDER BY seq DESC LIMIT {MAX_LIVE_EVENTS})"""
# Parameters: item id, cells, revision, change times and `overwrite`.
_UPSERT_CATALOG_ROW = """INSERT INTO catalog VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET
    revision = excluded.revision,
    cells = iif(?5, json_patch(cells, excluded.cells), json_patch(excluded.cells, cells)),
    change_times = iif(?5, json_patch(change_times, excluded.change_times),
        json_patch(excluded.change_times, change_times))"""
_EVENT_SCHEMA = pl.Schema(Event.__annotations__)


class SqliteStore(StateStore):
    """The store file in `directory`. With `create`, a missing file is created."""

    def __init__(self, directory: Path, *, create: bool = False) -> None:
        sql_functions = normalize_id, is_ignored_event
        self._database = Database(directory / STORE_FILE, STORE_MIGRATIONS, sql_functions, create)

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[object]:
        return self._database.transaction(read_only=read_only)

    def check_integrity(self) -> None:
        self._database.check_integrity()

    def purge_deleted_rows(self, *, wait: bool = True) -> None:
        self._database.truncate_journal(wait=wait)

    def get_value(self, key: StateKey, default: Any = 0) -> Any:
        rows = self._database.fetch_rows("SELECT value FROM facts WHERE name = ?", key)
        return rows[0][0] if rows else default

    def set_value(self, key: StateKey, value: str | int | bytes) -> None:
        self._database.write_rows("REPLACE INTO facts VALUES (?, ?)", [(key, value)])

    def add_events(self, events: Sequence[Event]) -> int:
        now = time.time()
        # Arrival times must be distinct, or a fit would treat a repeat purchase as a duplicate row.
        rows = [
            (*event, now + 2e-6 * index, is_ignored_event(event.type, event.quantity))
            for index, event in enumerate(events)
        ]
        statement = "INSERT INTO events VALUES (NULL,?,?,?,?,?,?,?,?,?,?) ON CONFLICT DO NOTHING"
        return self._database.write_rows(statement, rows)

    def read_request_state(self, user_id: str | None = None) -> RequestState:
        revisions, *rows = self._database.fetch_rows(_SELECT_REQUEST_STATE, user_id)
        return RequestState(revisions[:2], [*map(LiveEvent._make, reversed(rows))])

    def read_all_events(self) -> pl.DataFrame:
        query = """SELECT event_id, user_id, item_id, coalesce(min(timestamp, received), received),
            type, rating, price, quantity FROM events ORDER BY seq"""
        with self._database.transaction(read_only=True) as connection:
            cursor, frames = connection.execute(query), [_EVENT_SCHEMA.to_frame()]
            while rows := cursor.fetchmany(100_000):
                frames.append(pl.DataFrame(rows, _EVENT_SCHEMA, orient="row"))
        microseconds = (pl.col("timestamp") * 1e6).round()
        return pl.concat(frames).with_columns(microseconds.cast(pl.Datetime("us")))

    def add_catalog_changes(
        self, rows: pl.DataFrame, *, reset: bool = False, overwrite: bool = True
    ) -> None:
        changes = [
            (row.pop("item_id"), {name: text for name, text in row.items() if text is not None})
            for row in rows.iter_rows(named=True)
        ]
        self._upsert_catalog_rows(changes, time.time(), reset, overwrite)

    def replace_catalog_cells(self, cells: Sequence[CatalogCell]) -> None:
        if cells:
            self._upsert_catalog_rows([(cell.item_id, {cell.column: cell.text}) for cell in cells])

    def read_catalog_cells(self) -> list[CatalogCell]:
        query = "SELECT item_id, cells, change_times FROM catalog"
        return [
            CatalogCell(item_id, column, text, json.loads(change_times).get(column))
            for item_id, cells, change_times in self._database.fetch_rows(query)
            for column, text in json.loads(cells).items()
        ]

    def read_catalog_changes(self, after_revision: int) -> list[dict[str, str]]:
        query = "SELECT item_id, cells FROM catalog WHERE revision > ? ORDER BY rowid"
        rows = self._database.fetch_rows(query, after_revision)
        return [json.loads(cells) | {"item_id": item_id} for item_id, cells in rows]

    def queue_deletions(self, user_ids: Sequence[str]) -> int:
        with self.transaction():
            self._database.write_rows("REPLACE INTO pending_deletions VALUES (?)", zip(user_ids))
            return self._database.write_rows("DELETE FROM events WHERE user_id = ?", zip(user_ids))

    def read_pending_deletions(self) -> list[str]:
        return [row[0] for row in self._database.fetch_rows("SELECT * FROM pending_deletions")]

    def clear_pending_deletions(self) -> None:
        self._database.write_rows("DELETE FROM pending_deletions")

    def add_tombstones(self, deletion_times: Mapping[bytes, float]) -> None:
        self._database.write_rows("REPLACE INTO tombstones VALUES (?, ?)", deletion_times.items())

    def read_tombstones(self) -> dict[bytes, float]:
        return dict(self._database.fetch_rows("SELECT digest, deleted_at FROM tombstones"))

    def remove_tombstones(self, digests: Iterable[bytes]) -> None:
        self._database.write_rows("DELETE FROM tombstones WHERE digest = ?", zip(digests))

    def add_erased_indexes(self, model_key: str, user_indexes: Iterable[int]) -> None:
        revision = self.get_value(StateKey.ERASURE_REVISION)
        rows = [(revision, model_key, user_idx) for user_idx in user_indexes]
        self._database.write_rows("INSERT OR IGNORE INTO erased_indexes VALUES (?, ?, ?)", rows)

    def read_erased_indexes(self, after_revision: int) -> list[tuple[str, int]]:
        query = "SELECT key, user_idx FROM erased_indexes WHERE revision > ?"
        return self._database.fetch_rows(query, after_revision)

    def retain_erased_indexes(self, model_keys: Sequence[str]) -> None:
        statement = "DELETE FROM erased_indexes WHERE key NOT IN (SELECT value FROM json_each(?))"
        self._database.write_rows(statement, [[json.dumps(model_keys)]])

    def _upsert_catalog_rows(
        self,
        changes: list[tuple[str, dict[str, str]]],
        change_time: float | None = None,
        reset: bool = False,
        overwrite: bool = True,
    ) -> None:
        with self._database.transaction() as connection:
            revision = self.get_value(StateKey.CATALOG_REVISION) + 1
            self.set_value(StateKey.CATALOG_REVISION, revision)
            if reset:
                self.set_value(StateKey.CATALOG_RESET_REVISION, revision)
                connection.execute("DELETE FROM catalog")
            for item_id, cells in changes:
                change_times = dict.fromkeys(cells, change_time) if change_time else {}
                row = item_id, json.dumps(cells), revision, json.dumps(change_times), overwrite
                connection.execute(_UPSERT_CATALOG_ROW, row)


def is_ignored_event(event_type: str | None, quantity: float | None) -> bool:
    """Return whether a fit ignores an event with this `event_type` and `quantity`.

    A fit ignores impressions, and events with `quantity` <= 0 unless their type is negative.
    """
    category = event_type and categorize_type(event_type)
    if category in NEGATIVE_CATEGORIES:
        return False
    return category == "impression" or (quantity is not None and quantity <= 0)
