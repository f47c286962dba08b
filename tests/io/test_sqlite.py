"""SQLite tables and queries."""

import sqlite3
from contextlib import closing

import pytest

from shortlist.io import databases
from tests.support.input_files import (
    EVENTS,
    EXPECTED_FINGERPRINT,
    ITEMS,
    read_error_message,
    read_fingerprint,
)


def add_table(path, name, frame):
    with closing(sqlite3.connect(path)) as connection:
        frame.to_pandas().to_sql(name, connection, index=False)


@pytest.fixture
def database_path(tmp_path):
    add_table(path := tmp_path / "shop #1.db", "order lines", EVENTS)
    return path


@pytest.mark.parametrize("rows_per_fetch", [70, 300, 1000])
def test_the_only_table_is_the_default(rows_per_fetch, database_path, monkeypatch):
    monkeypatch.setattr(databases, "_ROWS_PER_FETCH", rows_per_fetch)
    assert read_fingerprint(database_path) == EXPECTED_FINGERPRINT


def test_a_table_is_selected_by_fragment_or_by_role(database_path):
    add_table(database_path, "items", ITEMS.cast({"released": str}))
    actual = read_fingerprint(f"sqlite:///{database_path}#order lines", database_path)
    assert actual == read_fingerprint(EVENTS, ITEMS)


def test_a_fragment_may_be_a_query(database_path):
    query = 'SELECT * FROM "order lines" WHERE price / 1 >= 0'
    assert read_fingerprint(f"{database_path}#{query}") == EXPECTED_FINGERPRINT


@pytest.mark.parametrize(
    ("fragment", "expected_cause"),
    [
        ("", "with one of ['order lines', 'stock']"),
        ("#SELECT y FROM stock", "no such column: y"),
        ("#WITH c AS (SELECT 1) DELETE FROM stock", "readonly"),
    ],
    ids=["no default table", "invalid query", "write"],
)
def test_an_invalid_selection_is_rejected(fragment, expected_cause, database_path):
    add_table(database_path, "stock", ITEMS[["item_id"]])
    assert expected_cause in read_error_message(f"{database_path}{fragment}")
