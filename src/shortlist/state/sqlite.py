"""A versioned SQLite file that all workers share."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from shortlist.errors import ShortlistError
from shortlist.state.protocols import StoreError

LOCK_TIMEOUT_SECONDS = 10
CHECKPOINT_POLL_SECONDS = 0.02

_PRAGMAS = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON"""
_RESTORE_HINT = "restore it from a backup, or rename it to create an empty database"


class Database:
    """Opens and migrates a SQLite file. Each thread has its own connection.

    Args:
        path: The database file.
        migrations: For each format version, a function that returns its SQL script.
        sql_functions: Python functions that SQL statements may call by name.
        create: Whether to create a missing file.
    """

    def __init__(
        self,
        path: Path,
        migrations: Sequence[Callable[[], str]],
        sql_functions: Sequence[Callable[..., Any]],
        create: bool,
    ) -> None:
        self._path, self._thread_state = path, threading.local()
        self._migrations, self._sql_functions = migrations, sql_functions
        if not path.is_file():
            if not create:
                raise ShortlistError(
                    f"{path.parent}: has no {path.name}: pass a server's --state directory"
                )
            self._create_file()
        # SQLite would treat an empty file as a new database, and delete its journal.
        if not path.stat().st_size:
            raise StoreError(path, f"is empty (0 bytes): {_RESTORE_HINT}")
        if self._read_version() < len(migrations):
            with self.transaction() as connection:
                self._migrate(connection, self._read_version())  # another process may have migrated
            self.truncate_journal(wait=False)

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[sqlite3.Connection]:
        """Begin a transaction, or join this thread's open transaction.

        A new transaction takes the write lock unless `read_only` is True.
        """
        with self._translate_errors():
            connection = self._get_connection()
            if connection.in_transaction:
                yield connection
            else:
                with connection:
                    connection.execute("BEGIN" if read_only else "BEGIN IMMEDIATE")
                    yield connection

    def fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Return all rows of `query`, with `parameters` bound to its placeholders."""
        with self._translate_errors():
            return self._get_connection().execute(query, parameters).fetchall()

    def write_rows(self, statement: str, rows: Iterable[Any] = ((),)) -> int:
        """Run `statement` for each of `rows` (by default once); return the changed row count."""
        with self.transaction() as connection:
            return connection.executemany(statement, rows).rowcount

    def check_integrity(self) -> None:
        """Read every page, and raise `StoreError` if one is corrupted."""
        [(result,)] = self.fetch_rows("PRAGMA quick_check(1)")
        if result != "ok":
            reason = f"is corrupted ({result.splitlines()[-1]}): {_RESTORE_HINT}"
            raise StoreError(self._path, reason)

    def truncate_journal(self, *, wait: bool) -> None:
        """Empty the journal, which holds deleted rows until every earlier read has ended.

        With `wait`, retry for up to `LOCK_TIMEOUT_SECONDS` and then raise `StoreError`. Otherwise
        try only once. Polling is used because a blocking checkpoint would hold the write lock.
        """
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        self.fetch_rows("PRAGMA busy_timeout = 0")
        try:
            # The first column is 1 if a reader or a writer prevented the checkpoint.
            while self.fetch_rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0] and wait:
                if time.monotonic() > deadline:
                    reason = "a long-running read retains a copy of the deleted rows: try again"
                    raise StoreError(self._path, reason)
                time.sleep(CHECKPOINT_POLL_SECONDS)
        finally:
            self.fetch_rows(f"PRAGMA busy_timeout = {1000 * LOCK_TIMEOUT_SECONDS:.0f}")

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        for migration in self._migrations[version:]:
            for statement in migration().split(";"):  # `executescript` would commit first
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(self._migrations)}")

    def _create_file(self) -> None:
        """Create the file atomically with its tables, so that an empty file implies data loss."""
        path, temporary_path = self._path, self._path.with_suffix(".new")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(path.with_name("create.lock")), self._translate_errors():
            if path.exists():
                return
            for stale_path in (temporary_path, f"{path}-wal", f"{path}-shm"):
                Path(stale_path).unlink(missing_ok=True)
            with closing(self._connect(temporary_path, "rwc")) as connection:
                connection.execute("BEGIN")
                self._migrate(connection, 0)
                connection.executescript(_PRAGMAS)  # commits, and then switches to WAL mode
            temporary_path.replace(path)

    def _read_version(self) -> int:
        version: int = self.fetch_rows("PRAGMA user_version")[0][0]
        if version < 1:
            raise StoreError(self._path, f"has no format version: {_RESTORE_HINT}")
        if version > len(self._migrations):
            raise ShortlistError(
                f"{self._path}: has format version {version}, and this release reads up to "
                f"{len(self._migrations)}: upgrade Shortlist"
            )
        return version

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                    reason = f"is locked by a writer (timeout {LOCK_TIMEOUT_SECONDS} s): try again"
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                    reason = f"is corrupted ({error}): {_RESTORE_HINT}"
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    reason = f"cannot be read or written ({error}): check the disk and free space"
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                    reason = f"cannot be opened ({error}): make it and its directory writable"
                case _:
                    reason = f"a statement failed ({error})"
            raise StoreError(self._path, reason) from error

    def _get_connection(self) -> sqlite3.Connection:
        connection = getattr(self._thread_state, "connection", None)
        if connection is None:
            connection = self._connect(self._path, "rw")  # never creates the file
            connection.executescript(_PRAGMAS)
            self._thread_state.connection = connection
        return connection

    def _connect(self, path: Path, mode: str) -> sqlite3.Connection:
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        connection = sqlite3.connect(
            uri, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None, uri=True
        )
        for function in self._sql_functions:
            connection.create_function(function.__name__, -1, function)
        return connection
