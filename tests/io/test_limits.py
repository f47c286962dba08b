"""Each limit in docs/data.md: input at the limit is read, and input above it is rejected."""

import gzip
from zipfile import ZipFile

import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.io import limits
from tests.support.input_files import CSV_HEADER, assert_read_fails, compress_as_zip

MEBIBYTE = 2**20
EVENTS = pl.DataFrame({"user_id": ["a", "b"], "item_id": ["x", "y"], "timestamp": [1, 2]})


def add_columns(frame, column_count):
    return frame.with_columns(**{f"c{index}": 1 for index in range(column_count - frame.width)})


@pytest.mark.parametrize("filler", ["x", "x" * 999 + "\n"], ids=["one line", "line breaks"])
def test_the_row_size_limit_is_enforced(filler, tmp_path):
    def read_row(byte_count):
        cell = (filler * (byte_count // len(filler) + 1))[: byte_count - len('a,x,""')]
        (tmp_path / "log.csv").write_text(f'user_id,item_id,note\na,x,"{cell}"\nb,y,z\n')
        return read_log(tmp_path / "log.csv")

    assert read_row(4 * MEBIBYTE).report.rows == 2
    with pytest.raises(ShortlistError, match="limit of 4 MiB"):
        read_row(4 * MEBIBYTE + 1)


def test_the_line_length_limit_applies_to_a_last_line_with_no_line_ending(tmp_path):
    content = CSV_HEADER + "x" * (4 * MEBIBYTE + 1)
    assert_read_fails(tmp_path / "log.csv", content, "longer than the limit of 4 MiB")


def test_the_column_limit_applies_to_a_header_with_no_rows(tmp_path):
    content = "user_id,item_id" + ",x" * 2000 + "\n"
    assert_read_fails(tmp_path / "log.csv", content, "2,002 columns and the limit is 2,000")


@pytest.mark.parametrize("file_format", ["csv", "parquet", "ndjson"])
def test_the_column_limit_is_enforced(file_format, tmp_path):
    def read_columns(column_count):
        path = tmp_path / f"log.{file_format}"
        getattr(add_columns(EVENTS, column_count), f"write_{file_format}")(path)
        return read_log(path)

    assert read_columns(2000).report.rows == 2
    with pytest.raises(ShortlistError, match="2,001 columns and the limit is 2,000"):
        read_columns(2001)


@pytest.mark.parametrize("role", ["item", "user"])
def test_the_side_table_column_limit_is_enforced(role):
    def read_columns(column_count):
        return read_log(EVENTS, **{f"{role}s": add_columns(EVENTS[[f"{role}_id"]], column_count)})

    assert read_columns(200).report.rows == 2
    with pytest.raises(ShortlistError, match="201 columns and the limit is 200"):
        read_columns(201)


@pytest.mark.parametrize(
    ("compressed_bytes", "limit"),
    [(1, 256 * MEBIBYTE), (MEBIBYTE, 500 * MEBIBYTE), (2**40, 256 * 2**30)],
    ids=["minimum", "ratio", "maximum"],
)
def test_the_decompressed_size_limit_is_enforced(compressed_bytes, limit):
    limits.check_decompressed_size(limit, compressed_bytes)
    with pytest.raises(ShortlistError, match="the limit for a file of its size"):
        limits.check_decompressed_size(limit + 1, compressed_bytes)


@pytest.mark.parametrize(
    ("name", "compress"), [("log.csv.gz", gzip.compress), ("log.zip", compress_as_zip)]
)
def test_an_excessive_compression_ratio_is_rejected(name, compress, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", MEBIBYTE)
    content = compress(b"user_id,item_id\n" + b"1,1\n" * 2_000_000)
    assert_read_fails(tmp_path / name, content, "the limit for a file of its size")


def test_the_decompressed_size_is_measured_exactly(tmp_path, monkeypatch):
    content = EVENTS.write_csv().encode()
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(content))
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", len(content))
    assert read_log(tmp_path / "log.csv.gz").report.rows == 2
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", len(content) - 1)
    with pytest.raises(ShortlistError, match="the limit for a file of its size"):
        read_log(tmp_path / "log.csv.gz")


@pytest.mark.parametrize("source", ["logs", "logs/*.csv", "logs.zip"])
def test_the_file_count_limit_is_enforced(source, tmp_path, monkeypatch):
    """The limit is lowered, since 100,000 files take minutes to write and read."""

    def read_files(file_count):
        with ZipFile(tmp_path / "logs.zip", "w") as archive:
            for index in range(file_count):
                archive.writestr(f"part-{index}.csv", f"user_id,item_id\nu{index},x\n")
            archive.extractall(tmp_path / "logs")
        return read_log(tmp_path / source)

    assert limits.MAX_FILE_COUNT == 100_000
    monkeypatch.setattr(limits, "MAX_FILE_COUNT", 5)
    assert read_files(5).report.rows == 5
    with pytest.raises(ShortlistError, match="limit of 5 files"):
        read_files(6)


def test_the_event_type_limit_is_enforced():
    def read_types(type_count):
        types = [f"type{index}" for index in range(type_count)]
        events = pl.DataFrame({"user_id": types, "item_id": "x", "type": types})
        return read_log(events, options=DataOptions(target=["type0"])).log

    log = read_types(200)
    assert sorted(log.events.type_idx.tolist()) == list(range(200))
    with pytest.raises(ShortlistError, match="201 event types and the limit is 200"):
        read_types(201)
