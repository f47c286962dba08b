"""A server's state directory. Only this module chooses the storage backend."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import polars as pl

from shortlist.data.feedback import categorize_type, classify_types
from shortlist.errors import ShortlistError
from shortlist.state.exposure_log import EXPOSURE_LOG_FILE, SqliteExposureLog
from shortlist.state.protocols import ExposureStore, StateStore
from shortlist.state.store import STORE_FILE, SqliteStore


class StateDirectory:
    """The stores in `path`, opened on first use. With `create`, a missing store is created."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path, self._create = path, create

    def has_store(self) -> bool:
        """Return whether a server has created its store in this directory."""
        return (self.path / STORE_FILE).is_file()

    @cached_property
    def store(self) -> StateStore:
        """The store of events, catalog changes, deletions and metadata."""
        return SqliteStore(self.path, create=self._create)

    def open_exposure_log(self) -> ExposureStore:
        """Open the exposure log, and create it if it is missing."""
        return SqliteExposureLog(self.path, create=True)

    def find_exposure_log(self) -> ExposureStore | None:
        """Open the exposure log, or return None if it does not exist."""
        return self.open_exposure_log() if (self.path / EXPOSURE_LOG_FILE).is_file() else None

    def purge_deleted_rows(self, *, wait: bool = True) -> None:
        """Purge deleted rows from every store. See `DeletionStore` for the meaning of `wait`."""
        self.store.purge_deleted_rows(wait=wait)
        if exposure_log := self.find_exposure_log():
            exposure_log.purge_deleted_rows(wait=wait)

    def export_events(self) -> pl.DataFrame:
        """Return the posted events as input for `fit`, without the empty optional columns.

        If any event has a type, the untyped events get a type that `fit` treats as a target.
        """
        events = self.store.read_all_events().drop("event_id")
        if event_types := sorted(events["type"].drop_nulls().unique()):
            events = events.with_columns(pl.col("type").fill_null(_choose_target_type(event_types)))
        # The first three columns are required, and the others are dropped if they are empty.
        return events.drop(name for name in events.columns[3:] if not events[name].count())


def _choose_target_type(event_types: list[str]) -> str:
    with suppress(ShortlistError):
        target_type = classify_types(event_types, [], []).targets[0]
        if categorize_type(target_type) in ("purchase", "consumption"):
            return target_type
    return "purchase"
