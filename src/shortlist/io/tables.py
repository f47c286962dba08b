"""Reads any source as a `Table`, whose columns are found by name and parsed as ids or numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.io import layouts
from shortlist.io.inputs import TableInput, open_tables
from shortlist.io.inputs import TableSource as TableSource
from shortlist.io.layouts import Layout, normalize_name
from shortlist.io.read_request import ReadRequest
from shortlist.parsing.blanks import is_scalar_dtype
from shortlist.parsing.ids import MAX_EXACT_FLOAT_INTEGER, normalize_ids
from shortlist.parsing.numbers import parse_numbers

_ID_ROLES = {"user_id": "user", "item_id": "item"}


@dataclass(frozen=True)
class Table:
    """A frame, with its name for messages and its detected layout."""

    frame: pl.DataFrame
    name: str
    layout: Layout = layouts.NO_LAYOUT
    has_string_ids: bool = False  # if True, ids such as "5.0" are not treated as floats

    def find_column(self, name: str) -> pl.Series | None:
        """Return the column called `name`, or None if there is no such column.

        The comparison ignores case, whitespace and punctuation.
        """
        key = normalize_name(name)
        matches = [column for column in self.frame.columns if normalize_name(column) == key]
        return self._get_only_match(name, matches)

    def require_column(self, name: str) -> pl.Series:
        """Return the column called `name`, or raise. `user_id` and `item_id` also match aliases."""
        column = self.find_column(name)
        if column is None and (role := _ID_ROLES.get(name)):
            column = self.find_column(self.layout.columns.get(role, name))
            if column is None:
                matches = layouts.find_known_columns(role, self.frame.columns)
                column = self._get_only_match(name, matches)
        if column is None:
            raise self.make_error(f"no {name!r} column among {self.column_preview}: rename one")
        return column

    def get_scalar_column(self, name: str) -> pl.Series:
        """Return the column called exactly `name`, or raise if its type is not scalar."""
        column = self.frame[name]
        if not is_scalar_dtype(column.dtype):
            raise self.make_error(
                f"column {name!r} contains {column.dtype}: give text, numbers or dates"
            )
        return column

    def parse_id_column(self, name: str) -> pl.Series:
        """Return the required column `name` as normalized ids, with null for a blank."""
        return self.clean_ids(self.cast_ids_to_text(self.require_column(name)))

    def cast_ids_to_text(self, column: pl.Series) -> pl.Series:
        """Cast the ids in `column` to strings, without normalizing them."""
        if column.dtype.is_float():
            # pandas converts an integer column to floats if any value is missing.
            column = column.fill_nan(None)
            limit = 2**24 if column.dtype == pl.Float32 else MAX_EXACT_FLOAT_INTEGER
            self._reject_inexact_ids(column, (column != column.floor()) | (column.abs() >= limit))
            column = column.cast(pl.Int64)
        return column.cast(pl.String)

    def clean_ids(self, text: pl.Series, from_several_files: bool = False) -> pl.Series:
        """Normalize the ids in `text`, which must contain every distinct id of a column.

        If all ids are integral floats written as text, such as "5.0", the fractional part is
        removed. If `from_several_files` is True, this also applies to a mix of such floats and
        integers.
        """
        text = normalize_ids(text)
        if self.has_string_ids or not text.str.contains(".", literal=True).any():
            return text
        self._reject_inexact_ids(text, text.str.contains(r"^\d\.\d+[eE]\+\d\d$"))
        if text.str.contains(r"^\d+(\.0+)?$" if from_several_files else r"^\d+\.0+$").all():
            return text.str.replace(r"\.0+$", "")
        return text

    def parse_number_column(self, name: str) -> pl.Series | None:
        """Return the column `name` as Float64 with null for a blank, or None if it is absent."""
        column = self.find_column(name)
        try:
            return None if column is None else parse_numbers(column)
        except ShortlistError as error:
            raise self.make_error(f"column {name!r} {error}") from None

    @property
    def column_preview(self) -> str:
        """The first column names, formatted for an error message."""
        return ", ".join(map(repr, self.frame.columns[:20]))[:400]

    def make_error(self, message: str) -> ShortlistError:
        """Return an error whose `message` is prefixed with the table's name."""
        return ShortlistError(f"{self.name}: {message}")

    def _get_only_match(self, name: str, matches: list[str]) -> pl.Series | None:
        if len(matches) > 1:
            raise self.make_error(f"columns {matches} all match {name!r}: keep only one")
        return self.get_scalar_column(matches[0]) if matches else None

    def _reject_inexact_ids(self, column: pl.Series, is_inexact: pl.Series) -> None:
        if is_inexact.any():
            raise self.make_error(
                f"column {column.name!r} contains the float {column.filter(is_inexact)[0]}, which "
                "may have lost digits: store ids as text"
            )


def read_table(source: TableSource, role: str, encoding: str | None = None) -> Table:
    """Read all of `source` as one table.

    `role`, such as "events", selects the table if `source` contains several, and is the name of a
    data frame in messages. `encoding` is the encoding of text files; None means UTF-8.
    """
    with open_tables(source, role) as inputs:
        return read_whole_table(inputs[role], ReadRequest(role, encoding))


def read_whole_table(source: TableInput, request: ReadRequest) -> Table:
    """Read all batches of `source` as one table, with the options in `request`."""
    tables = list(read_table_batches(source, request))
    try:
        frame = pl.concat([table.frame for table in tables], how="vertical_relaxed")
    except pl.exceptions.PolarsError as error:
        raise ShortlistError(f"{source.name}: its files differ in column types: {error}") from error
    return replace(tables[0], frame=frame, name=source.name)


def read_table_batches(source: TableInput, request: ReadRequest) -> Iterator[Table]:
    """Yield at least one batch of `source`, read with the options in `request`.

    Every batch has the same columns as the first batch.
    """
    first_table = None
    for name, frame, layout in source.read_batches(request):
        layout = layout if layout.name else layouts.match_columns(frame.columns)
        table = Table(_normalize_frame(frame, layout), name, layout)
        first_table = first_table or table
        if table.frame.columns != first_table.frame.columns:
            table = replace(table, frame=_align_columns(table, first_table))
        yield table


def _normalize_frame(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Convert fixed-offset time zones to UTC, and normalize the lists, names and null values.

    `layout` specifies how `frame` encodes list columns, column names and null values.
    """
    for name, dtype in frame.schema.items():
        # Polars panics when it formats a time zone such as +05:30.
        if isinstance(dtype, pl.Datetime) and ":" in (dtype.time_zone or ""):
            frame = frame.with_columns(frame[name].dt.convert_time_zone("UTC"))
        if layout.list_column_pattern and re.search(layout.list_column_pattern, name):
            frame = frame.with_columns(frame[name].str.replace_all(" +", "|"))
    if suffix_pattern := layout.name_suffix_pattern:
        frame = frame.rename(lambda name: re.sub(suffix_pattern, "", name))
    if layout.null_value:
        frame = frame.with_columns(pl.col(pl.String).replace(layout.null_value, None))
    return frame


def _align_columns(table: Table, reference: Table) -> pl.DataFrame:
    """Return the frame of `table`, with its columns reordered and renamed to match `reference`."""
    actual = {normalize_name(name): name for name in table.frame.columns}
    expected = {normalize_name(name): name for name in reference.frame.columns}
    if names := [(actual | expected)[key] for key in sorted(actual.keys() ^ expected.keys())]:
        raise table.make_error(
            f"differs from {reference.name} in the columns {names!r:.200}: give a glob, such as "
            "'orders-*.csv', that matches only one table's files"
        )
    return pl.DataFrame([table.frame[actual[key]].alias(name) for key, name in expected.items()])
