"""Detects a file's format from its first bytes, and reads it. Polars parses Parquet and JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.io.databases import read_sqlite
from shortlist.io.delimited import read_delimited
from shortlist.io.layouts import NO_LAYOUT, Layout, match_first_bytes
from shortlist.io.limits import check_column_count
from shortlist.io.locations import InputFile
from shortlist.io.read_request import ROWS_PER_BATCH, ReadRequest
from shortlist.io.spreadsheets import SPREADSHEET_SUFFIXES, read_spreadsheet
from shortlist.io.streams import read_chunks, split_into_blocks


def read_file(
    file: InputFile, fragment: str | None, request: ReadRequest
) -> tuple[Iterable[pl.DataFrame], Layout]:
    """Return at least one batch of `file`'s rows, and the layout that its first bytes match.

    `fragment` is a sheet name, a table name or a query. None selects the default sheet or table.
    `request` contains the read options.
    """
    suffix = Path(file.name.removesuffix(f"#{fragment}")).suffix.lower()
    chunks = read_chunks(file.path)
    head = next(chunks, b"")
    if head.startswith(b"SQLite format 3\0"):
        return read_sqlite(file.path, fragment, request.role), NO_LAYOUT
    if suffix in SPREADSHEET_SUFFIXES and head.startswith((b"PK", b"\xd0\xcf")):
        return [read_spreadsheet(file.path, fragment, request)], NO_LAYOUT
    if fragment is not None:
        raise ShortlistError("only a database, spreadsheet, directory or archive takes a '#' part")
    if head.startswith(b"PAR1") or suffix in (".parquet", ".pq"):
        is_seekable = file.path.is_file() and ".parquet." not in file.name.lower()
        return _read_parquet(file.path if is_seekable else b"".join([head, *chunks])), NO_LAYOUT
    layout = match_first_bytes(head)
    blocks = split_into_blocks(head, chunks, request.encoding or layout.encoding)
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if re.match(rb"\s*\[\s*\{", head):
        frame = pl.read_json(_replace_nan(b"".join(blocks)), infer_schema_length=None)
        check_column_count(frame.width)
        return [frame], NO_LAYOUT
    if re.match(rb'\s*\{\s*"', head) or (head.strip() and suffix in (".jsonl", ".ndjson")):
        return [_read_json_lines(blocks)], NO_LAYOUT
    return read_delimited(blocks, layout, request), layout


def _read_parquet(source: Path | bytes) -> Iterator[pl.DataFrame]:
    scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    schema = scan.collect_schema()
    check_column_count(len(schema))
    row_count = 0
    for frame in scan.collect_batches(chunk_size=ROWS_PER_BATCH):
        row_count += frame.height
        yield frame
    # If Polars panics on a corrupted page, the batches end early and nothing is raised.
    if row_count != (expected_count := scan.select(pl.len()).collect().item()):
        raise EOFError(f"decoded {row_count:,} of {expected_count:,} rows")
    if not row_count:
        yield schema.to_frame()


def _read_json_lines(blocks: Iterator[bytes]) -> pl.DataFrame:
    """Parse all `blocks` into one frame, because a key may first appear in the last record."""
    frames, keys, line_number = [], set[str](), 1
    for block in map(_replace_nan, blocks):
        if block.strip():
            try:
                schema = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
                keys.update(schema)
                check_column_count(len(keys))
                frames.append(pl.read_ndjson(block, schema=schema))
            except pl.exceptions.PolarsError:
                _check_json_lines(block, line_number)
                raise
        line_number += block.count(b"\n")
    return pl.concat(frames, how="diagonal_relaxed")


def _replace_nan(text: bytes) -> bytes:
    """Replace the NaN values in `text` with null. Python writes NaN, which is invalid JSON."""
    return re.sub(rb'(?<!\\)": ?NaN(?=\s*[,}])', b'":null', text) if b"NaN" in text else text


def _check_json_lines(block: bytes, first_line_number: int) -> None:
    """Raise an error with the number of the first invalid line in `block`, which Polars omits."""
    for line_number, line in enumerate(block.decode().split("\n"), first_line_number):
        with suppress(ValueError, RecursionError):
            if not line.strip() or isinstance(json.loads(line, parse_constant=int), dict):
                continue
        raise ShortlistError(
            f"line {line_number:,} is not a valid JSON object: correct it, or export the file "
            "again if it is truncated"
        )
