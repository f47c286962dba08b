"""Scans an event table in one pass, keeping only a few bytes per row."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shortlist.ingestion.column_mapping import TIME_OF_DAY, map_event_columns
from shortlist.ingestion.dictionary_encoder import DictionaryEncoder
from shortlist.ingestion.item_data import cast_item_values, select_item_columns
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.read_plan import ReadPlan
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Bools, Ints
from shortlist.parsing.timestamps import preparse_timestamps
from shortlist.runtime.progress import log_progress_throttled
from shortlist.runtime.resources import map_in_threads

MEASURES = ("rating", "price", "quantity")
ITEM_PREFIX = "item."
MAX_ROWS = 2**31 - 2


class EncodedColumn(NamedTuple):
    """A dictionary-encoded column: row r holds `texts[codes[r]]`, or a blank for code -1.

    Rows with code -1 must be dropped before any method is called.
    """

    codes: Ints
    texts: pl.Series

    def with_texts(self, texts: pl.Series) -> EncodedColumn:
        """Replace the dictionary by `texts`, merging equal entries. A null entry is a blank."""
        if texts.equals(self.texts):
            return self
        encoder = DictionaryEncoder(texts.name)
        new_codes = np.full(len(texts), -1, np.int32)
        new_codes[texts.is_not_null().to_numpy()] = encoder.encode(texts.drop_nulls())
        distinct = encoder.texts
        is_unchanged = len(distinct) == len(texts)
        return EncodedColumn(self.codes if is_unchanged else new_codes[self.codes], distinct)

    def filter_rows(self, is_kept: Bools, keep_texts: bool = False) -> EncodedColumn:
        """Return the rows where `is_kept` is true, and drop unused texts unless `keep_texts`."""
        codes, is_used = self.codes[is_kept], np.full(len(self.texts), keep_texts)
        is_used[codes] = True
        new_codes = is_used.cumsum(dtype=np.int32) - 1
        return EncodedColumn(new_codes[codes], self.texts.filter(is_used))

    def expand_mask(self, is_marked: pl.Series) -> Bools:
        """Expand `is_marked`, which has an entry per text, to an entry per row."""
        return is_marked.to_numpy()[self.codes]


class ScannedEvents(NamedTuple):
    """The used columns of an event table, before cleaning."""

    sample: Table  # the first batch
    columns: dict[str, str]  # by role
    item_columns: dict[str, str]  # by name in the catalog
    has_several_files: bool
    encoded: dict[str, EncodedColumn]  # by role, or by ITEM_PREFIX + name for `item_columns`
    values: dict[str, pl.Series]  # times and measures by role, as typed values or unparsed text


def scan_events(
    tables: Iterator[Table],
    options: DataOptions,
    plan: ReadPlan,
    is_training_log: bool,
    has_item_table: bool,
) -> ScannedEvents:
    """Scan the batches in `tables`, with the columns that `options` and `plan` select.

    Item columns are read only if `is_training_log`. See `select_item_columns` for `has_item_table`.
    """
    sample = next(tables)
    # A file with only a header has no values to infer roles from.
    while sample.frame.is_empty() and (next_table := next(tables, None)):
        sample = next_table
    columns, item_columns = map_event_columns(sample, options.columns, plan), {}
    if is_training_log:
        configured = options.item_columns
        item_columns = select_item_columns(sample, columns, configured, plan, has_item_table)
    value_roles = [role for role in (*MEASURES, "time") if role in columns]
    text_roles = columns.keys() - {TIME_OF_DAY, "title", *value_roles}
    text_columns = {role: columns[role] for role in text_roles}
    text_columns |= {ITEM_PREFIX + name: column for name, column in item_columns.items()}
    encoders = {role: DictionaryEncoder(column) for role, column in text_columns.items()}

    def read_values(table: Table, role: str) -> pl.Series:
        values = table.get_scalar_column(columns[role])
        if role == "time":
            if TIME_OF_DAY in columns:
                dates = values.cast(pl.String).str.replace(r" 00:00:00[.0]*$", "")
                times = table.frame[columns[TIME_OF_DAY]].cast(pl.String).fill_null("")
                values = (dates + " " + times.str.replace(r"^1899-12-3\d ", "")).str.strip_chars()
            values = preparse_timestamps(values, options.time_format)
        # With a decimal comma, the text "1.234" is not the float 1.234.
        elif values.dtype.is_numeric() or (
            values.dtype == pl.String and plan.formats.get(role) != ","
        ):
            numbers = values.cast(pl.Float64, strict=False).cast(pl.Float32)
            values = numbers if numbers.count() == values.count() else values
        # Concatenation copies the strings, which releases the batch's buffers.
        return values + "" if values.dtype == pl.String else values

    def read_batch(table: Table) -> tuple[str, dict[str, pl.Series]]:
        batch = {role: _read_texts(table, role, name) for role, name in text_columns.items()}
        return table.name, batch | {role: read_values(table, role) for role in value_roles}

    chunks: dict[str, list[Any]] = defaultdict(list)
    file_names, row_count = set(), 0
    for file_name, batch in map_in_threads(read_batch, chain([sample], tables)):
        file_names.add(file_name)
        if (row_count := row_count + len(batch["user"])) > MAX_ROWS:
            raise sample.make_error(f"it has more than the limit of {MAX_ROWS:,} rows")
        for role, column in batch.items():
            chunks[role].append(encoders[role].encode(column) if role in encoders else column)
        log_progress_throttled(f"{row_count:,} rows")
    encoded = {
        role: EncodedColumn(np.concatenate(chunks.pop(role)), encoder.texts)
        for role, encoder in encoders.items()
    }
    values = {role: _concatenate_chunks(chunks.pop(role)) for role in value_roles}
    return ScannedEvents(sample, columns, item_columns, len(file_names) > 1, encoded, values)


def _read_texts(table: Table, role: str, name: str) -> pl.Series:
    if role.startswith(ITEM_PREFIX):
        return cast_item_values(table.frame[name])
    values = table.get_scalar_column(name)
    return table.cast_ids_to_text(values) if role in ("user", "item") else values.cast(pl.String)


def _concatenate_chunks(chunks: list[pl.Series]) -> pl.Series:
    """Concatenate `chunks`. If their dtypes differ, cast them to text, which is lossless."""
    dtypes = {chunk.dtype for chunk in chunks if chunk.count()} or {chunks[0].dtype}
    dtype = dtypes.pop() if len(dtypes) == 1 else pl.String()
    return pl.concat(
        (chunk if chunk.count() else chunk.cast(pl.Null)).cast(dtype) for chunk in chunks
    )
