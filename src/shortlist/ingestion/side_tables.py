"""Reads an item or user table, joins it to a log's ids, and converts its columns to attributes."""

import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shortlist.data.attributes import build_attribute
from shortlist.data.catalog import AVAILABLE, Catalog, parse_flags
from shortlist.data.columns import cast_to_text, infer_column, is_date_name, parse_column
from shortlist.data.schema import Attribute, Column
from shortlist.data.vocabulary import Vocabulary, hash_texts
from shortlist.errors import ShortlistError
from shortlist.formatting import format_count
from shortlist.ingestion.column_mapping import resolve_column
from shortlist.ingestion.dictionary_encoder import DictionaryEncoder
from shortlist.ingestion.leakage import LeakageDetector
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.personal_data import Subject, is_personal_column, quote_value
from shortlist.ingestion.read_plan import (
    SideRole,
    TablePlan,
    get_decision,
    match_name,
    parse_planned_numbers,
    parse_planned_times,
)
from shortlist.ingestion.report import IngestionReport, Join
from shortlist.io.inputs import TableInput, open_tables
from shortlist.io.layouts import find_known_columns, normalize_name
from shortlist.io.read_request import ReadRequest
from shortlist.io.tables import Table, TableSource, read_whole_table
from shortlist.kernels.arrays import Bools, Ints, Longs
from shortlist.parsing.blanks import is_blank
from shortlist.parsing.dates import count_dates, parse_iso_dates
from shortlist.parsing.numbers import DECIMAL_MARKS, cast_to_numbers
from shortlist.parsing.timestamps import are_spreadsheet_dates

MAX_SIDE_COLUMNS = 200

_TOTAL_ROW_KEY = r"(?i)(grand )?(totals?|sum):?"


@dataclass(frozen=True)
class AttributeReader:
    """Reads the item or user columns, depending on `role`, and adds findings to `report`.

    `options` take precedence over the decisions of an earlier read in `plan`.
    """

    role: SideRole
    options: DataOptions
    plan: TablePlan
    report: IngestionReport
    _formats: dict[str, str] = field(default_factory=dict)

    def clean_columns(self, frame: pl.DataFrame, rows: Longs) -> pl.DataFrame:
        """Return `rows` of `frame`, normalized and without personal data. Row -1 is all nulls."""
        # An item table with the log's user column is a joined export.
        is_joined_export = self.role == "item" and self.report.columns["user"] in frame
        subject: Subject = "event" if is_joined_export else self.role
        columns = (self.normalize_format(self.clear_personal_data(raw, subject)) for raw in frame)
        indexes = pl.Series(rows).replace(-1, None)
        return pl.DataFrame([values.gather(indexes) for values in columns])

    def clear_personal_data(self, values: pl.Series, subject: Subject) -> pl.Series:
        """Replace `values` with nulls if they are contact data in a table of `subject` rows.

        The column itself remains, because the config may name it.
        """
        was_personal = get_decision(self.plan.exclusions, values.name) == "personal_data"
        if not was_personal and not is_personal_column(values, subject):
            return values
        reason = "it holds personal contact data"
        self.report.exclude_column(self.role, values.name, "personal_data", reason)
        return pl.Series(values.name, dtype=pl.String).clear(len(values))

    def normalize_format(self, values: pl.Series) -> pl.Series:
        """Parse `values` if they are unambiguous localized dates or numbers."""
        name, planned_column = values.name, self._get_planned_column(values.name)
        planned = get_decision(self.plan.formats, name)
        if planned_column and not planned and planned_column.kind not in ("number", "date"):
            return values
        parsed, value_format = _parse_localized(values, self.options.time_format, planned)
        self.report.note_plan_change(f"the format of {name!r}", planned, value_format)
        if value_format:
            self._formats[name] = value_format
        return parsed

    def build_catalog(self, frame: pl.DataFrame, row_count: int) -> Catalog:
        """Infer the column kinds of `frame`, which has `row_count` rows or no columns."""
        columns, texts = [], {}
        for values in frame:
            if (text := cast_to_text(values)) is not None and text.count():
                planned = self._get_planned_column(values.name)
                columns.append(column := infer_column(values, text, planned))
                subject = f"the kind of {self.role} column {column.name!r}"
                self.report.note_plan_change(subject, planned and planned.kind, column.kind)
                texts[column.name] = text
        unusable = [name for name in frame.columns if name not in texts]
        return Catalog(columns, pl.DataFrame(texts), np.ones(row_count, np.bool_), unusable)

    def build_attributes(self, catalog: Catalog, detector: LeakageDetector) -> list[Attribute]:
        """Return the informative columns of `catalog` in which `detector` finds no leakage."""
        role, report, attributes = self.role, self.report, []
        columns = {column.name: column for column in catalog.columns}
        excluded = {*self.options.drop_columns, *report.exclusions[role]}
        # The letter case of a header must not reorder the ranker's columns.
        for name in sorted(sorted({*columns, *catalog.unusable} - excluded), key=normalize_name):
            column = columns.get(name)
            values = column and parse_column(column, catalog.text[name])
            if not column or values is None or not (attribute := build_attribute(column, values)):
                reason = f"no values to compare {role}s by"
                report.refused_columns.append(f"{role} column {name!r}: {reason}")
                continue
            text = catalog.text[name]
            if name in self.options.keep_columns:
                reason = ""
            elif get_decision(self.plan.exclusions, name) == "leakage":
                reason = "it summarized an earlier model's log"
            else:
                reason = detector.detect_leakage(attribute, text)
            if reason:
                effect = "would leak the future (to keep it, list it in data.keep_columns)"
                report.exclude_column(role, name, "leakage", f"{reason}, and so {effect}")
                continue
            attributes.append(attribute)
            if len(invalid := text.filter(values.is_null()).drop_nulls()):
                report.remarks.append(
                    f"{role} column {name!r}: treated as blank "
                    f"{format_count(len(invalid), 'value')} like {quote_value(invalid[0])}, "
                    f"which is not a {column.kind}"
                )
        return attributes

    def create_plan(self, key: str | None, catalog: Catalog) -> TablePlan:
        """Return the decisions made so far, with the id column `key` and the kinds in `catalog`."""
        exclusions = self.report.exclusions[self.role]
        return TablePlan(
            key=key, columns=catalog.columns, formats=self._formats, exclusions=exclusions
        )

    def _get_planned_column(self, name: str) -> Column | None:
        return get_decision({column.name: column for column in self.plan.columns}, name)


def _parse_localized(
    values: pl.Series, time_format: str | None, planned: str | None
) -> tuple[pl.Series, str | None]:
    """Return `values`, parsed as dates or numbers if possible, and their format or None.

    `planned` is the format from an earlier read. `time_format` is tried if dates do not parse
    without it.
    """
    name = values.name
    if values.dtype != pl.String and not (values.dtype.is_numeric() and is_date_name(name)):
        return values, planned
    sample = values.drop_nulls().head(200).cast(pl.String)
    sample = sample.filter(~is_blank(sample))
    if sample.is_empty() or not sample.str.contains(r"\d").all() or parse_iso_dates(sample).count():
        return values, planned
    if count_dates(sample) or (
        is_date_name(name) and are_spreadsheet_dates(cast_to_numbers(sample).to_numpy())
    ):
        for explicit_format in dict.fromkeys([None, time_format]):
            with suppress(ShortlistError):
                times, _, date_format = parse_planned_times(values, explicit_format, planned)
                return times.cast(pl.Datetime("us")).alias(name), date_format
    # "SKU 12" is not an amount, and "36,38" under a plural name such as `sizes` is a list.
    elif (
        planned in DECIMAL_MARKS
        or sample.str.contains(r"\p{Sc}").any()
        or (not name.lower().endswith("s") and sample.str.contains(r"\d,\d|[\d--0-9]").any())
    ):
        with suppress(ShortlistError):
            return parse_planned_numbers(values, planned)
    return values, planned


class SideTable(NamedTuple):
    """The ids of a log and a side table, and the table's columns."""

    ids: Vocabulary
    idx_by_code: Ints  # the index of each of the log's id codes
    code_by_idx: pl.Series  # each index's code, or null if the log lacks the id
    table: Table  # cleaned, with a row per index and no key column; empty if there is no table
    has_row: Bools  # by index: whether the table lists the id
    key: str | None


def read_side_table(
    source: TableSource | None,
    inputs: dict[str, TableInput],
    log_ids: pl.Series,
    reader: AttributeReader,
) -> SideTable:
    """Read the side table `source`, and join it to `log_ids`.

    If `source` is None, the table is taken from `inputs`, the tables found with the events, if any.
    `reader` provides the role, the options and the plan, and its report receives the findings.
    """
    role, report = reader.role, reader.report
    explicit_key = getattr(reader.options.columns, f"{role}_key")
    id_columns = tuple(filter(None, [report.columns[role], explicit_key or reader.plan.key]))
    request = ReadRequest(f"{role}s", reader.options.encoding, id_columns=id_columns)
    table, key = Table(pl.DataFrame(), request.role), None
    ids, row_by_code = log_ids, np.full(len(log_ids), -1)
    with nullcontext(inputs) if source is None else open_tables(source, request.role) as tables:
        if request.role in tables:
            table = read_whole_table(tables[request.role], request)
            report.remarks += request.format_notes(table.name)
            if table.frame.width > MAX_SIDE_COLUMNS:
                raise table.make_error(
                    f"it has {table.frame.width:,} columns and the limit is {MAX_SIDE_COLUMNS}: "
                    f"keep those that describe the {role}s"
                )
            table = _apply_layout(table)
            key = reader.plan.key and match_name(reader.plan.key, table.frame.columns)
            if explicit_key:
                key = resolve_column(table, explicit_key)
            elif not key:
                key = _infer_key(table, role, log_ids.name)
                report.note_plan_change(f"the {role}_key column", reader.plan.key, key)
            table, ids, row_by_code = _join_ids(table, key, log_ids, role, report)
    # Indexes are in hash order, so that tie-breaking by index is unrelated to id or event order.
    codes = hash_texts(ids.to_list()).argsort()
    idx_by_code = np.empty(len(codes), np.int32)
    idx_by_code[codes] = np.arange(len(codes))
    code_by_idx = pl.Series(codes).set(pl.Series(codes >= len(log_ids)), None)
    vocabulary, rows = Vocabulary(ids.gather(codes).to_list()), row_by_code[codes]
    table = replace(table, frame=reader.clean_columns(table.frame, rows))
    return SideTable(vocabulary, idx_by_code[: len(log_ids)], code_by_idx, table, rows >= 0, key)


def _join_ids(
    table: Table, key: str, log_ids: pl.Series, role: str, report: IngestionReport
) -> tuple[Table, pl.Series, Longs]:
    """Return `table` without `key`, all ids with `log_ids` first, and each id's row or -1."""
    keys = table.clean_ids(table.cast_ids_to_text(table.get_scalar_column(key)))
    if len(keys) and re.fullmatch(_TOTAL_ROW_KEY, keys[-1] or "") and keys[-1] not in log_ids:
        report.remarks.append(f"{table.name}: dropped its last row, {keys[-1]!r}")
        keys, table = keys[:-1], replace(table, frame=table.frame[:-1])
    encoder, log_id_count = DictionaryEncoder(), len(log_ids)
    codes = encoder.encode(pl.concat([log_ids, keys.drop_nulls()]))[log_id_count:]
    ids = encoder.texts
    row_by_code = np.full(len(ids), -1)
    np.maximum.at(row_by_code, codes, np.flatnonzero(keys.is_not_null().to_numpy()))
    has_row = row_by_code >= 0
    row_count, joined_count = int(has_row.sum()), int(has_row[:log_id_count].sum())
    if row_count < len(keys):
        dropped_rows = format_count(len(keys) - row_count, "row")
        report.remarks.append(f"{table.name}: dropped {dropped_rows} with a blank or duplicate id")
    if not joined_count:
        example = quote_value(keys.drop_nulls()[0]) if row_count else "none"
        raise table.make_error(
            f"no {role}_id matches the events, which have {quote_value(log_ids[0])} where {key!r} "
            f"has {example}: use one id format, or name another --column {role}_key=NAME"
        )
    report.joins.append(Join(table.name, f"{role}s", key, row_count, log_id_count, joined_count))
    return replace(table, frame=table.frame.drop(key)), ids, row_by_code


def _infer_key(table: Table, role: str, log_column: str) -> str:
    for name in (table.layout.columns.get(role), log_column, f"{role}_id"):
        if name and (values := table.find_column(name)) is not None:
            return values.name
    matches = find_known_columns(role, table.frame.columns)
    if (values := table.find_column("id")) is not None:
        matches.append(values.name)
    if len(matches) == 1:
        return matches[0]
    problem = f"no '{role}_id' column among {table.column_preview}"
    if matches:
        problem = f"{matches[0]!r} and {matches[1]!r} could each be the {role} column"
    raise table.make_error(f"{problem}: name it with --column {role}_key=NAME")


def _apply_layout(table: Table) -> Table:
    frame, layout = table.frame, table.layout
    if layout.forward_fill_group:
        group = table.require_column(layout.forward_fill_group).name
        key = table.require_column(layout.columns["item"]).name
        frame = frame.with_columns(pl.exclude(group, key).forward_fill().over(group))
    if layout.hidden_column:
        is_hidden = parse_flags(table.require_column(layout.hidden_column), table.name)
        frame = frame.drop(is_hidden.name).with_columns((~is_hidden).alias(AVAILABLE))
    return replace(table, frame=frame)
