"""Reads a table or a query from SQLite or PostgreSQL, read-only and as strings."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.io.headers import make_schema
from shortlist.io.locations import is_query
from shortlist.io.streams import BYTES_PER_CHUNK

if TYPE_CHECKING:
    from psycopg import Cursor

_ROWS_PER_FETCH = 100_000
_LIST_SQLITE_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)
_CONNECT_TIMEOUT_SECONDS = 15
_URL_PATTERN = re.compile(r"postgres(?:ql)?(?:\+\w+)?://((?:[^@/?#]*@)?[^@/]*(?:/[^@]*)?)", re.I)
_SESSION_SETTINGS = "SET TIME ZONE 'UTC'; SET DateStyle TO ISO; SET extra_float_digits TO 1"


def read_sqlite(path: Path, fragment: str | None, role: str) -> Iterator[pl.DataFrame]:
    """Yield at least one frame from the database at `path`.

    All values are strings, because a SQLite column may mix types. `fragment` is a table name or a
    query. None selects the table named `role`, or else the only table.
    """
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        if fragment is None or not is_query(fragment):
            table_name = _find_sqlite_table(connection, fragment, role).replace('"', '""')
            fragment = f'SELECT * FROM "{table_name}"'
        cursor = connection.execute(fragment)
        schema = make_schema([column[0] for column in cursor.description or ()])
        batches = batched(cursor, _ROWS_PER_FETCH, strict=False)
        for rows in chain([next(batches, ())], batches):
            yield pl.DataFrame(
                pl.Series(name, [_format_cell(row[index]) for row in rows], pl.String)
                for index, name in enumerate(schema)
            )


def _format_cell(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(value)


def _find_sqlite_table(connection: sqlite3.Connection, table_name: str | None, role: str) -> str:
    names: list[str] = sorted(name for (name,) in connection.execute(_LIST_SQLITE_TABLES))
    for name in names:
        if name.lower() == (table_name or role).lower() or (not table_name and len(names) == 1):
            return name
    raise ShortlistError(
        f"the database has no table {table_name or role!r:.60}: add '#TABLE' to the path, with one "
        f"of {names!r:.300}"
    )


def read_postgres(url: str, fragment: str | None) -> Iterator[pl.DataFrame]:
    """Yield at least one frame of strings, in a read-only transaction on the database at `url`.

    `fragment` is a table name or a query, and None raises an error. No error message includes any
    part of `url`.
    """
    try:
        import psycopg
    except ImportError as error:
        raise ShortlistError("reading PostgreSQL requires Shortlist's `postgres` extra") from error
    match = _URL_PATTERN.fullmatch(url)
    try:
        parameters = match and psycopg.conninfo.conninfo_to_dict(f"postgresql://{match[1]}")
    except psycopg.Error, ValueError:
        parameters = None
    # A `#` in a password moves the rest of the URL, with its `@`, into the fragment.
    if parameters is None or not fragment or ("@" in fragment and not is_query(fragment)):
        raise ShortlistError(
            "write the URL as postgresql://USER@HOST:PORT/DATABASE#TABLE, or with a query after "
            "the #. Put the password in PGPASSWORD, or percent-encode it"
        )
    parameters.setdefault("connect_timeout", _CONNECT_TIMEOUT_SECONDS)
    parameters["client_encoding"] = "UTF8"
    try:
        with psycopg.connect(psycopg.conninfo.make_conninfo("", **parameters)) as connection:
            connection.read_only = True
            connection.execute(_SESSION_SETTINGS)
            yield from _copy_rows(connection.cursor(), fragment)
    except psycopg.Error as error:
        # The driver's message for a failed connection quotes parts of the URL before the cause.
        cause = error.diag.message_primary or str(error).partition("\n")[0].rpartition(": ")[2]
        raise ShortlistError(f"cannot be read ({cause.strip():.200})") from None


def _copy_rows(cursor: Cursor, fragment: str) -> Iterator[pl.DataFrame]:
    from psycopg.sql import SQL, Composable, Identifier

    if is_query(fragment):
        relation: Composable = SQL("({}\n) AS subquery").format(SQL(fragment.rstrip("; \n")))
    else:
        relation = Identifier(*fragment.split("."))
    # A prepared statement has only one command, so a query cannot end the transaction and write.
    cursor.execute(SQL("SELECT * FROM {} LIMIT 0").format(relation), prepare=True)
    columns = cursor.description or []
    schema = make_schema([column.name for column in columns])
    select_list = SQL(", ").join(
        SQL("array_to_string({}, '|')" if column.type_display.endswith("[]") else "{}").format(
            Identifier(column.name)
        )
        for column in columns
    )
    statement = SQL("COPY (SELECT {} FROM {}) TO STDOUT (FORMAT csv)").format(select_list, relation)
    buffer = bytearray()
    with cursor.copy(statement) as rows:
        for row in rows:
            if len(buffer) > BYTES_PER_CHUNK:
                yield pl.read_csv(bytes(buffer), has_header=False, schema=schema)
                buffer = bytearray()
            buffer += row
    yield pl.read_csv(bytes(buffer), has_header=False, schema=schema)
