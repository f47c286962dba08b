"""A reference log, and helpers that write it to files and read it back."""

import io
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.data.fingerprint import compute_fingerprint
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.io import streams
from tests.support.logs import make_random_log

LAYOUT_DIRECTORY = Path(__file__).parents[1] / "layouts"

TIMESTAMP, ROW_INDEX = pl.col("timestamp"), pl.int_range(pl.len())
EVENTS = make_random_log(60, 25, 600).with_columns(
    TIMESTAMP.dt.truncate("1m"),
    item_id=pl.col("item_id").replace({"i1": "007", "i2": 'Café "Böhm", 1;2|3'}),
    price=ROW_INDEX * 7.25,
)
ITEMS = EVENTS.select(pl.col("item_id").unique(maintain_order=True)).with_columns(
    category=pl.format("group {}", ROW_INDEX % 3),
    weight=ROW_INDEX % 7 * 0.25,
    released=pl.date(2020, 1, ROW_INDEX + 1),
)
CSV_HEADER = "user_id,item_id,timestamp,price\n"
CLEAN_CSV = EVENTS.write_csv(datetime_format="%Y-%m-%d %H:%M:%S")
EXPECTED_FINGERPRINT = compute_fingerprint(read_log(EVENTS).log)


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def compress_as_zip(content):
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr("log.csv", content)
    return buffer.getvalue()


def parse_csv(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_fingerprint(*tables, **options):
    return compute_fingerprint(read_log(*tables, options=DataOptions(**options)).log)


def read_error_message(source):
    """Return the message of the error from reading `source`, which must be a single line."""
    with pytest.raises(ShortlistError) as error_info:
        read_log(source)
    message = str(error_info.value)
    assert "\n" not in message, message
    return message


def assert_reads_as_reference_log(path, content):
    """Write `content` to `path`, and assert that it is read as `EVENTS` with two chunk sizes."""
    write_file(path, content)
    assert read_fingerprint(path) == EXPECTED_FINGERPRINT
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(streams, "BYTES_PER_CHUNK", 4001)
        assert read_fingerprint(path) == EXPECTED_FINGERPRINT


def assert_read_fails(path, content, expected_cause):
    """Write `content` to `path`, and assert that the read error has `path` and `expected_cause`."""
    message = read_error_message(write_file(path, content))
    assert message.startswith(str(path)), message
    assert expected_cause in message, message
