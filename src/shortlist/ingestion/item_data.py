"""Builds the item catalog from the item table and from the item attributes of a joined export.

The rows of a joined export are events that repeat their item's title, brand or other columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from shortlist.data.catalog import (
    AVAILABLE,
    Catalog,
    find_title_columns,
    parse_flags,
    read_availability,
)
from shortlist.data.columns import cast_to_text
from shortlist.ingestion.column_mapping import is_item_dependent, resolve_column
from shortlist.ingestion.read_plan import ReadPlan, match_name
from shortlist.ingestion.side_tables import MAX_SIDE_COLUMNS, AttributeReader, SideTable
from shortlist.io.layouts import is_attribute_name, normalize_name
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Bools, Doubles, Ints
from shortlist.parsing.blanks import is_blank, is_scalar_dtype


class EventItemValues(NamedTuple):
    """The item attributes in an event table. Each series has a row per item code."""

    oldest: Sequence[pl.Series] = ()  # each column's oldest values; newer ones could cause leakage
    newest_titles: pl.Series | None = None
    newest_availability: pl.Series | None = None  # as text


def select_item_columns(
    sample: Table,
    roles: dict[str, str],
    explicit: tuple[str, ...] | None,
    plan: ReadPlan,
    has_item_table: bool,
) -> dict[str, str]:
    """Return the event columns that describe items, by their name in the catalog.

    Args:
        sample: The first rows of the event table.
        roles: The column of each role.
        explicit: The configured columns. If None, only columns with a well-known attribute name
            are considered, because others may hold text that a customer wrote.
        plan: The decisions of an earlier read, which apply to the columns that it lists.
        has_item_table: If true, an `explicit` column may have moved to the item table.
    """
    if explicit is None:
        names = [
            name
            for name in filter(is_attribute_name, sample.frame.columns)
            if name not in roles.values() and not match_name(name, plan.unused_columns)
            if match_name(name, plan.item_columns)
            or is_item_dependent(sample, roles, cast_item_values(sample.frame[name]))
        ]
    else:
        names = [
            resolve_column(sample, name)
            for name in explicit
            if not has_item_table or match_name(name, sample.frame.columns)
        ]
    columns = {name: name for name in names[:MAX_SIDE_COLUMNS] if normalize_name(name) != AVAILABLE}
    if (flags := sample.find_column(AVAILABLE)) is not None and flags.name not in roles.values():
        columns[AVAILABLE] = flags.name
    return columns | ({"title": roles["title"]} if "title" in roles else {})


def cast_item_values(values: pl.Series) -> pl.Series:
    """Cast `values` to text. The entries of a list are joined, and other nested values are null."""
    text = values if is_scalar_dtype(values.dtype) else cast_to_text(values)
    return (pl.Series(values.name).clear(len(values)) if text is None else text).cast(pl.String)


def find_item_values(
    item_codes: Ints, seconds: Doubles, codes: Ints, texts: pl.Series, *, newest: bool = False
) -> pl.Series:
    """Return each item's oldest non-blank value, or its newest non-blank value if `newest`.

    The result is null for an item that has only blanks. Row r has the item `item_codes[r]`, the
    time `seconds[r]` and the value `texts[codes[r]]`. Among rows with equal times, a later row is
    newer.
    """
    if newest:
        item_codes, seconds, codes = item_codes[::-1], -seconds[::-1], codes[::-1]
    rows = np.flatnonzero(~is_blank(texts).to_numpy()[codes])
    items, times = item_codes[rows], seconds[rows]
    oldest_times = np.full(item_codes.max() + 1, np.inf)
    np.minimum.at(oldest_times, items, times)
    rows = rows[times == oldest_times[items]]
    first_rows = np.full(len(oldest_times), len(codes))
    np.minimum.at(first_rows, item_codes[rows], rows)
    return texts.extend_constant(None, 1).gather(np.append(codes, len(texts))[first_rows])


def build_item_catalog(
    items: SideTable, event_values: EventItemValues, reader: AttributeReader
) -> tuple[Catalog, list[str], list[str], Bools]:
    """Build the catalog from the `items` table, taking its missing columns from `event_values`.

    `reader` cleans the event columns, and infers the kind of each column. Return the catalog, the
    names of all columns, the names of the columns from the events, and a mask of the items whose
    availability the input specifies.
    """
    table, code_by_idx, report = items.table, items.code_by_idx, reader.report
    table_columns = [values.name for values in table.frame if not is_blank(values).all()]
    event_columns, newest_titles = {}, event_values.newest_titles
    for values in event_values.oldest:
        name = values.name
        source_name = report.columns.get("title", name) if name == "title" else name
        values = reader.clear_personal_data(values.alias(source_name), "event").alias(name)
        if name == "title" and not values.count():
            newest_titles = None
        elif not _has_column(table_columns, name, source_name):
            event_columns[name] = reader.normalize_format(values).gather(code_by_idx)
        elif name != "title":
            report.unused_columns.append(name)
    frame = pl.DataFrame(table.frame.to_dict() | event_columns)

    flags, item_count = read_availability(table), len(items.ids)
    catalog = reader.build_catalog(frame if flags is None else frame.drop(flags.name), item_count)
    has_availability = items.has_row & (flags is not None and flags.count() > 0)
    if flags is not None:
        catalog = catalog.with_availability(flags)
    if event_values.newest_availability is not None:
        texts = event_values.newest_availability.gather(code_by_idx).alias(AVAILABLE)
        flags = parse_flags(texts.set(pl.Series(has_availability), None), report.table)
        catalog = catalog.with_availability(catalog.get_explicit_availability().fill_null(flags))
        has_availability |= flags.is_not_null().to_numpy()

    if newest_titles is not None and (titles := cast_to_text(newest_titles)) is not None:
        titles = titles.gather(code_by_idx)
        if "title" not in event_columns:
            titles = titles.set(catalog.get_stored_titles().is_not_null(), None)
        catalog = catalog.with_newest_titles(titles)
    return catalog, frame.columns, [*event_columns], has_availability


def _has_column(table_columns: list[str], name: str, source_name: str) -> bool:
    """Return whether the item table has the event column `source_name`, or its alias `name`."""
    if {*map(normalize_name, (name, source_name))} & {*map(normalize_name, table_columns)}:
        return True
    title_columns = map(normalize_name, find_title_columns(table_columns))
    return name == "title" and any(column != "description" for column in title_columns)
