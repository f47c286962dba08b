"""Reads delimited text. Every cell is a string, because type inference would turn 007 into 7."""

import csv
import re
from _csv import Reader
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.formatting import format_count
from shortlist.io import headers
from shortlist.io.layouts import Layout
from shortlist.io.limits import MAX_LINE_BYTES, make_line_length_error
from shortlist.io.read_request import ReadRequest

_SEPARATORS = (",", ";", "\t", "::", "|")
_MAX_HEADER_LINES = 10
_MAX_PADDED_COLUMNS = 16
_SUBSTITUTE_DELIMITER = "\x1f"  # neither parser accepts a multi-character separator
_QUOTING_ADVICE = "enclose the cell in quotes, and double the quotes inside it"


@dataclass
class _Dialect:
    separator: str
    is_quoted: bool
    schema: pl.Schema = field(default_factory=pl.Schema)
    min_cell_count: int = 0  # a header may have trailing separators that its rows lack
    has_initial_space: bool = False  # a space follows each separator

    @property
    def delimiter(self) -> str:
        """The single character that the parsers see in place of `separator`."""
        return self.separator if len(self.separator) == 1 else _SUBSTITUTE_DELIMITER

    def create_reader(self, lines: Iterable[str], strict: bool = False) -> Reader:
        """Return a `csv` reader of `lines`, which raises on malformed quotes if `strict`."""
        return csv.reader(
            (line.replace(self.separator, self.delimiter) for line in lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )


def read_delimited(
    blocks: Iterator[bytes], layout: Layout, request: ReadRequest
) -> Iterator[pl.DataFrame]:
    """Yield at least one frame from `blocks` of whole UTF-8 lines.

    `layout` may specify the separator and the header, and `request` collects the warnings.
    Polars parses each block whose rows are all well-formed. It pads short rows silently and reports
    no line numbers, so `csv` parses the other blocks.
    """
    dialect, line_number, first_block = _parse_header(next(blocks, b""), layout, request)
    incomplete_row = b""
    for block in chain([first_block], blocks):
        block = incomplete_row + block
        has_quotes = dialect.is_quoted and b'"' in block
        frame, incomplete_row = _parse_with_polars(block, dialect, has_quotes), b""
        if frame is None:
            frame, incomplete_row = _parse_with_csv(block, dialect, line_number, request)
            line_count = block.count(b"\n") - incomplete_row.count(b"\n")
        else:
            line_count = block.count(b"\n") if has_quotes else frame.height
        line_number += line_count
        has_line_breaks = has_quotes and line_count > frame.height
        if len(incomplete_row) > MAX_LINE_BYTES or (has_line_breaks and _has_oversized_row(frame)):
            raise make_line_length_error()
        if has_quotes:
            _check_merged_rows(frame, dialect, request)
        yield headers.drop_non_data_rows(frame, request)
    if incomplete_row:
        raise ShortlistError(
            f"unterminated quote on line {line_number:,}: the file is truncated, or has a stray "
            "quote"
        )
    if block and not block.endswith(b"\n"):
        request.warnings.add("the last line has no line ending: check that the file is complete")


def _has_oversized_row(frame: pl.DataFrame) -> bool:
    """Return whether a row's cells, separators and one pair of quotes exceed `MAX_LINE_BYTES`."""
    row_bytes = pl.sum_horizontal(pl.all().str.len_bytes()) + (frame.width - 1) + 2
    return not frame.filter(row_bytes > MAX_LINE_BYTES).is_empty()


def _parse_header(
    block: bytes, layout: Layout, request: ReadRequest
) -> tuple[_Dialect, int, bytes]:
    """Return the dialect, the first data row's line number, and `block` from that row onward."""
    raw_lines = block.split(b"\n", headers.HEADER_SEARCH_ROWS)
    lines = [f"{line.decode()}\n" for line in raw_lines[: headers.HEADER_SEARCH_ROWS]]
    if not any(map(str.strip, lines)):
        raise ShortlistError("the file is empty: export it again")
    if lines[0].count("\0") > len(lines[0]) // 4:
        raise UnicodeError("the first line is largely NUL bytes")
    candidates = []
    for separator in [layout.separator] if layout.separator else _SEPARATORS:
        dialect = _Dialect(separator, layout.is_quoted)
        rows = [_parse_row(lines[start:], dialect)[0] for start in range(len(lines))]
        header_index, score = headers.find_header(rows, request)
        candidates.append(((score, len(rows[header_index])), dialect, header_index))
    _, dialect, header_index = max(candidates, key=lambda candidate: candidate[0])
    if cells := request.header or layout.header:
        dialect.schema, dialect.min_cell_count = headers.make_schema(cells), len(cells)
        return dialect, 1, block
    request.skipped_counts[headers.PREAMBLE_LINES] += header_index
    cells, line_count = _parse_row(lines[header_index:], dialect)
    dialect.schema = headers.make_schema(cells)
    column_numbers = (number for number, cell in enumerate(cells, 1) if cell.strip())
    dialect.min_cell_count = max(column_numbers, default=0)
    space_count = lines[header_index].count(f"{dialect.separator} ")
    dialect.has_initial_space = 0 < space_count == len(cells) - 1
    data_index = header_index + line_count
    return dialect, data_index + 1, b"\n".join(raw_lines[data_index:])


def _parse_row(lines: list[str], dialect: _Dialect) -> tuple[list[str], int]:
    """Return the cells of the first row of `lines`, and the number of lines that it spans."""
    reader = dialect.create_reader(lines[:_MAX_HEADER_LINES])
    return next(reader), reader.line_num


def _parse_with_polars(block: bytes, dialect: _Dialect, has_quotes: bool) -> pl.DataFrame | None:
    """Parse `block` with Polars, or return None if it may contain a malformed row."""
    if has_quotes and (dialect.has_initial_space or block.count(b'"') % 2):
        return None
    width, delimiter = len(dialect.schema), dialect.delimiter
    if width > _MAX_PADDED_COLUMNS and block.count(b"\n") * (width - 1) > len(block):
        return None  # Polars would pad many short lines to the full width
    if delimiter != dialect.separator:
        block = block.replace(dialect.separator.encode(), delimiter.encode())
    with suppress(pl.exceptions.PolarsError):
        frame = pl.read_csv(
            block,
            has_header=False,
            separator=delimiter,
            quote_char='"' if has_quotes else None,
            schema=dialect.schema,
        )
        if not frame.to_series(-1).has_nulls():  # a short row has a null last cell
            return frame
        quoted_delimiters = pl.all().str.count_matches(delimiter, literal=True).sum()
        quoted_count = sum(frame.select(quoted_delimiters).row(0)) if has_quotes else 0
        if block.count(delimiter.encode()) - quoted_count == (width - 1) * frame.height:
            return frame
    return None


def _parse_with_csv(
    block: bytes, dialect: _Dialect, first_line_number: int, request: ReadRequest
) -> tuple[pl.DataFrame, bytes]:
    """Return the complete rows of `block`, and the lines of a last row with an unclosed quote."""
    lines, width = re.findall(r".*\n|.+", block.decode()), len(dialect.schema)
    reader, rows, start = dialect.create_reader(lines, strict=True), [], 0
    while start < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            if "end of data" in str(error):
                break
            # A cell such as `"Big" mug` starts with a quote, but is not a quoted cell.
            cells = _strip_quotes(lines[start].rstrip("\n").split(dialect.separator))
            if reader.line_num > start + 1 or len(cells) != width:
                raise ShortlistError(
                    f"line {first_line_number + start:,} has a stray quote: {_QUOTING_ADVICE}"
                ) from error
        is_short = len(cells) < dialect.min_cell_count
        if any(map(str.strip, cells if is_short else cells[width:])):
            advice = f"correct the row, and quote each cell that contains {dialect.separator!r}"
            if is_short and not lines[reader.line_num - 1].endswith("\n"):
                advice = "the file is truncated, so export it again"
            raise ShortlistError(
                f"line {first_line_number + start:,} has {format_count(len(cells), 'cell')}, but "
                f"the header has {width:,}: {advice}"
            )
        if any(cells) and not is_short:
            rows.append(cells[:width] + [""] * (width - len(cells)))
        else:
            request.skipped_counts[headers.EMPTY_ROWS] += 1
        start = reader.line_num
    frame = pl.DataFrame(rows, dialect.schema, orient="row")
    return frame.select(pl.all().replace("", None)), "".join(lines[start:]).encode()


def _strip_quotes(cells: list[str]) -> list[str]:
    """Remove the enclosing quotes from `cells`.

    Some exporters quote every text cell without escaping the quotes inside it.
    """
    matches = [re.fullmatch(r'"(.*)"', cell) for cell in cells]
    quotes_all_text = sum(map(bool, matches)) > 1
    return [
        match[1] if match and (quotes_all_text or '"' not in match[1]) else cell
        for cell, match in zip(cells, matches, strict=True)
    ]


def _check_merged_rows(frame: pl.DataFrame, dialect: _Dialect, request: ReadRequest) -> None:
    """Raise an error or add a warning if a cell of `frame` appears to contain other rows.

    Two stray quotes merge all the rows between them into one well-formed cell.
    """
    delimiter = rf"\x{ord(dialect.delimiter):02x}"
    # In prose, unlike in a row, a space follows each comma.
    cell_start = "" if dialect.has_initial_space else rf"[^ \n{delimiter}]"
    cell = rf"({cell_start}[^\n{delimiter}]*)?"
    two_rows = rf"(\n{cell}({delimiter}{cell}){{{min(max(frame.width - 1, 1), 50)}}}[^\n]*){{2}}"
    for column in frame:
        text = column.filter(column.str.contains("\n", literal=True)).str
        if text.contains(two_rows).any():
            raise ShortlistError(
                f"a stray quote in column {column.name!r} merges several rows: {_QUOTING_ADVICE}"
            )
        # With stray quotes on adjacent lines, the cell contains exactly one row's delimiters.
        delimiter_counts = text.count_matches(delimiter) - text.count_matches(f"{delimiter} ")
        if frame.width > 2 and (delimiter_counts == frame.width - 1).any():
            request.warnings.add(f"a stray quote in column {column.name!r} may merge two rows")
