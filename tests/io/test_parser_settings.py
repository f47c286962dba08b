"""Importing Shortlist and reading a table leave the host program's parser settings unchanged."""

import csv
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from shortlist.io.limits import MAX_LINE_BYTES
from shortlist.io.parser_settings import override_parser_settings
from shortlist.io.tables import read_table
from tests.support.input_files import CSV_HEADER, assert_read_fails, write_file

TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
HOST_FIELD_LIMIT = 1000


@pytest.fixture(autouse=True)
def set_host_settings(monkeypatch):
    monkeypatch.delenv(TIME_ZONE_VARIABLE, raising=False)
    original_limit = csv.field_size_limit(HOST_FIELD_LIMIT)
    yield
    csv.field_size_limit(original_limit)


def assert_host_settings():
    assert csv.field_size_limit() == HOST_FIELD_LIMIT
    assert TIME_ZONE_VARIABLE not in os.environ


@pytest.mark.slow
def test_an_import_changes_no_setting():
    script = f"""
import csv, os
csv.field_size_limit({HOST_FIELD_LIMIT})
import shortlist.io.writers
print(csv.field_size_limit())
print(os.environ.get({TIME_ZONE_VARIABLE!r}))
"""
    field_limit, variable = subprocess.check_output([sys.executable, "-c", script]).split()
    assert int(field_limit) == HOST_FIELD_LIMIT
    assert variable == b"None"


def test_a_read_accepts_a_long_cell_and_restores_the_settings(tmp_path):
    title = "x" * 2 * HOST_FIELD_LIMIT
    path = write_file(tmp_path / "items.csv", f"item_id,title\n1,{title}\n")
    assert read_table(path, "items").frame["title"].to_list() == [title]
    assert_host_settings()


def test_a_failed_read_restores_the_settings(tmp_path):
    assert_read_fails(tmp_path / "log.csv", CSV_HEADER + "u,i\n", "has 2 cells")
    assert_host_settings()


def test_the_last_of_two_overlapping_reads_restores_the_settings():
    with ExitStack() as second_read:
        with override_parser_settings():
            second_read.enter_context(override_parser_settings())
        assert csv.field_size_limit() == MAX_LINE_BYTES
        assert TIME_ZONE_VARIABLE in os.environ
    assert_host_settings()


def test_overrides_by_the_host_program_are_preserved(monkeypatch):
    monkeypatch.setenv(TIME_ZONE_VARIABLE, "1")
    csv.field_size_limit(2 * MAX_LINE_BYTES)
    with override_parser_settings():
        assert csv.field_size_limit() == 2 * MAX_LINE_BYTES
    assert os.environ[TIME_ZONE_VARIABLE] == "1"
