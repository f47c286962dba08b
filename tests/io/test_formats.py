"""Format detection, and truncated binary files."""

import io

import polars as pl
import pytest

from shortlist.io.tables import read_table
from tests.support.input_files import (
    EVENTS,
    assert_read_fails,
    assert_reads_as_reference_log,
    read_error_message,
)


@pytest.mark.parametrize("write", [EVENTS.write_ndjson, EVENTS.write_json], ids=["lines", "array"])
def test_json_is_detected_regardless_of_the_suffix(write, tmp_path):
    assert_reads_as_reference_log(tmp_path / "log.csv", write())


@pytest.mark.parametrize(
    ("name", "write", "missing_bytes"),
    [("log.parquet", EVENTS.write_parquet, 40), ("log.xlsx", EVENTS.write_excel, 400)],
    ids=["Parquet", "Excel"],
)
def test_a_truncated_binary_file_is_rejected(name, write, missing_bytes, tmp_path):
    write(buffer := io.BytesIO())
    assert_read_fails(tmp_path / name, buffer.getvalue()[:-missing_bytes], "truncated or corrupted")


def test_parquet_batches_that_end_early_are_rejected(tmp_path, monkeypatch):
    """Polars ends the batches without an exception when a corrupted page makes it panic."""
    EVENTS.write_parquet(path := tmp_path / "log.parquet")
    monkeypatch.setattr(pl.LazyFrame, "collect_batches", lambda *args, **kwargs: [EVENTS.head(100)])
    assert "decoded 100 of 600 rows" in read_error_message(path)


def test_an_empty_parquet_file_keeps_its_schema(tmp_path):
    EVENTS.clear().write_parquet(path := tmp_path / "log.parquet")
    assert read_table(path, "events").frame.schema == EVENTS.schema
