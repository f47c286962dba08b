"""Validates and parses the rows of an event table, and counts the rows that it drops."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shortlist.data.catalog import AVAILABLE
from shortlist.data.feedback import NEGATIVE_CATEGORIES, categorize_type, normalize_type_name
from shortlist.errors import ShortlistError
from shortlist.formatting import format_count
from shortlist.ingestion.column_mapping import FALSE_OUTCOME
from shortlist.ingestion.event_scan import ITEM_PREFIX, EncodedColumn, ScannedEvents, scan_events
from shortlist.ingestion.item_data import EventItemValues, find_item_values
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.orders import Orders
from shortlist.ingestion.read_plan import (
    EMPTY_PLAN,
    ReadPlan,
    match_name,
    parse_planned_numbers,
    parse_planned_times,
)
from shortlist.ingestion.report import IngestionReport
from shortlist.ingestion.timestamp_outliers import find_distant_times, find_timestamp_outliers
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Bools, Doubles, Floats
from shortlist.parsing.blanks import is_blank
from shortlist.parsing.booleans import parse_booleans
from shortlist.parsing.timestamps import SECONDS_PER_DAY, SECONDS_PER_YEAR

MAX_EVENT_TYPES = 200
# How far a dropped row may be dated after the cutoff. A later time is treated as mistyped.
MAX_DROPPED_ROW_LEAD_SECONDS = 7 * SECONDS_PER_DAY

_CANCELED_STATUS = r"(?i)^\s*(wc-)?(cancell?ed|void(ed)?|refunded|failed)\s*$"


class CleanEvents(NamedTuple):
    """Events in file order, with no blank id or time."""

    users: EncodedColumn
    items: EncodedColumn
    types: EncodedColumn | None
    seconds: Doubles  # row numbers, unless `has_times`
    has_times: bool
    measures: dict[str, Floats]  # by role
    plan: ReadPlan  # the decisions about columns and formats
    has_zero_outcome: Bools | None
    item_values: EventItemValues = EventItemValues()

    @property
    def type_names(self) -> list[str]:
        """The event types, by type index."""
        return sorted(self.types.texts) if self.types else []

    def filter_rows(self, is_kept: Bools, *, keep_ids: bool = False) -> CleanEvents:
        """Return the rows where `is_kept` is true. With `keep_ids`, all ids keep their codes."""
        zero_outcomes = self.has_zero_outcome
        return self._replace(
            users=self.users.filter_rows(is_kept, keep_ids),
            items=self.items.filter_rows(is_kept, keep_ids),
            types=self.types and self.types.filter_rows(is_kept),
            seconds=self.seconds[is_kept],
            measures={role: values[is_kept] for role, values in self.measures.items()},
            has_zero_outcome=None if zero_outcomes is None else zero_outcomes[is_kept],
        )


def clean_events(
    tables: Iterator[Table],
    options: DataOptions,
    report: IngestionReport,
    plan: ReadPlan = EMPTY_PLAN,
    *,
    is_training_log: bool = False,
    has_item_table: bool = False,
) -> CleanEvents:
    """Read and clean the batches of an event table.

    Args:
        tables: The batches of the event table.
        options: The explicit settings.
        report: Receives the columns, the dropped row counts and the remarks.
        plan: The decisions of an earlier read.
        is_training_log: Whether to extract item attributes, and to protect the cutoff from events
            that are dated ahead of the log.
        has_item_table: Whether the input has an item table. If so, a configured item column may be
            absent from the events.
    """
    scan = scan_events(tables, options, plan, is_training_log, has_item_table)
    scan = scan._replace(sample=replace(scan.sample, name=report.table))
    table, columns, encoded = scan.sample, scan.columns, scan.encoded
    item_columns = [*scan.item_columns.values()]
    used = [*columns.values(), *item_columns]
    unused = [name for name in table.frame.columns if name not in used]
    report.layout, report.columns, report.unused_columns = table.layout.name, columns, unused
    report.rows = len(encoded["user"].codes)
    for role, planned in plan.columns.items():
        if not match_name(planned, [columns.get(role, "")]):
            report.note_plan_change(f"the {role} column", planned, columns.get(role))

    users, items = (
        ids.with_texts(table.clean_ids(ids.texts, scan.has_several_files))
        for ids in (encoded["user"], encoded["item"])
    )
    if types := encoded.get("type"):
        if len(types.texts) > MAX_EVENT_TYPES:
            raise table.make_error(
                f"column {types.texts.name!r} has {len(types.texts):,} event types and the limit "
                f"is {MAX_EVENT_TYPES}: give --column type= if it holds something else"
            )
        types = types.with_texts(pl.Series(map(normalize_type_name, types.texts), dtype=pl.String))
    orders = None
    if order_ids := encoded.pop("order", None):
        has_order = order_ids.expand_mask(order_ids.texts.str.strip_chars() != "")
        orders = Orders(np.where(has_order, order_ids.codes, -1), users.codes)
        users = users._replace(codes=orders.user_codes)
    drop_masks = {"with no user id": users.codes < 0, "with no item id": items.codes < 0}
    has_no_id = np.logical_or(*drop_masks.values())
    seconds, measures, formats = _parse_values(scan, has_no_id, options, plan, report)
    if orders:
        seconds = orders.align_times(seconds, types.codes if types else None)
    if "quantity" in measures:
        is_refund = _mark_categories(types, NEGATIVE_CATEGORIES)
        drop_masks["with a quantity of zero or less"] = (measures["quantity"] <= 0) & ~is_refund
    drop_masks["of cancelled or refunded orders"] = _mark_canceled_rows(scan, orders)

    is_kept = np.ones(report.rows, np.bool_)
    for reason, is_dropped in drop_masks.items():
        if is_dropped.any() and (row_count := np.count_nonzero(is_kept & is_dropped)):
            report.dropped_rows[reason] = int(row_count)
            is_kept &= ~is_dropped
    if not is_kept.any():
        reasons = "; ".join(report.format_dropped_rows())
        raise table.make_error(f"no usable events ({reasons or 'it has no rows'})")
    has_zero_outcome = None
    if "outcome" in encoded:
        has_zero_outcome = _mark_zero_outcomes(table, encoded["outcome"], is_kept)
        if not options.columns.outcome:  # an inferred column must not override a type or a rating
            categories = ("purchase", "consumption", *NEGATIVE_CATEGORIES)
            has_zero_outcome &= ~_mark_categories(types, categories)
            has_zero_outcome &= np.isnan(measures.get("rating", np.nan))
    plan = ReadPlan(
        columns=columns, item_columns=item_columns, unused_columns=unused, formats=formats
    )
    has_times = "time" in columns
    events = CleanEvents(users, items, types, seconds, has_times, measures, plan, has_zero_outcome)
    events = events if is_kept.all() else events.filter_rows(is_kept)
    for role, (codes, texts) in (("user", events.users), ("item", events.items)):
        report.remarks += [  # "NA" is a valid id, but the export may use it for a missing value
            f"{texts[code]!r} is treated as one {role}, with "
            f"{format_count((codes == code).sum(), 'row')}: leave it blank if it means no {role}"
            for code in is_blank(texts).arg_true()
        ]
    if has_times:
        find_outliers = find_timestamp_outliers if is_training_log else find_distant_times
        is_outlier = find_outliers(events.seconds, events.users.codes)
        events = events._replace(seconds=_backdate_outliers(events.seconds, is_outlier, report))
    return events._replace(item_values=_extract_item_values(scan, items, seconds, is_kept, events))


def _mark_categories(types: EncodedColumn | None, categories: tuple[str, ...]) -> Bools:
    """Mark the rows whose type is in one of `categories`. Return False if `types` is None."""
    if types is None:
        return np.array(False)
    is_marked = [categorize_type(name) in categories for name in types.texts]
    return types.expand_mask(pl.Series(is_marked, dtype=pl.Boolean))


def _mark_zero_outcomes(table: Table, column: EncodedColumn, is_kept: Bools) -> Bools:
    codes, texts = column
    outcomes = parse_booleans(texts, FALSE_OUTCOME)
    if (is_invalid := column.expand_mask(outcomes.is_null() & ~is_blank(texts)) & is_kept).any():
        raise table.make_error(
            f"column {texts.name!r} holds {texts[int(codes[is_invalid][0])]!r:.60}: "
            "write 0 or 1, or ignore the column with --column outcome="
        )
    return column.expand_mask(~outcomes.fill_null(True))


def _mark_canceled_rows(scan: ScannedEvents, orders: Orders | None) -> Bools:
    is_canceled = np.array(False)
    for role in scan.encoded.keys() & {"cancelled", "status"}:
        column = scan.encoded[role]
        has_value = ~is_blank(column.texts)
        flags = column.expand_mask(
            column.texts.str.contains(_CANCELED_STATUS)
            if role == "status"
            else has_value & parse_booleans(column.texts, "none").fill_null(True)  # a date is true
        )
        if orders:
            flags = orders.fill_flags(flags, column.expand_mask(has_value))
        is_canceled = is_canceled | flags
    return is_canceled


def _parse_values(
    scan: ScannedEvents,
    has_no_id: Bools,
    options: DataOptions,
    plan: ReadPlan,
    report: IngestionReport,
) -> tuple[Doubles, dict[str, Floats], dict[str, str]]:
    """Return the times in seconds, the measures, and the format of each role that has one."""
    measures, formats = {}, {}
    for role in [*scan.values]:
        values, value_format = scan.values.pop(role), plan.formats.get(role)
        if values.dtype == pl.String and has_no_id.any():
            # Text such as "Total" in a row that is dropped anyway must not fail the read.
            values = values.set(pl.Series(has_no_id), None)
        try:
            if role == "time":
                values, report.time_description, value_format = parse_planned_times(
                    values, options.time_format, value_format
                )
                seconds = (values / 1e6).to_numpy()
            else:
                if values.dtype != pl.Float32 or values.is_infinite().any():
                    values, value_format = parse_planned_numbers(values, value_format)
                if not np.isnan(numbers := values.cast(pl.Float32).to_numpy()).all():
                    measures[role] = numbers
        except ShortlistError as error:
            advice = f", or ignore the column with --column {role}="
            problem = f": {error}" if role == "time" else f" {error}{advice}"
            raise scan.sample.make_error(f"column {scan.columns[role]!r}{problem}") from None
        report.note_plan_change(f"the {role} format", plan.formats.get(role), value_format)
        if value_format:
            formats[role] = value_format
    if "time" not in scan.columns:
        report.remarks.append("no timestamp column, so row order is used as time order")
        seconds = np.arange(report.rows, dtype=np.float64)
    return seconds, measures, formats


def _extract_item_values(
    scan: ScannedEvents, items: EncodedColumn, seconds: Doubles, is_kept: Bools, events: CleanEvents
) -> EventItemValues:
    """Return the attribute values, the newest title and the availability of each item in `events`.

    `items`, `seconds` and `is_kept` have an entry per row of `scan`, including the dropped rows,
    which may also specify availability.
    """
    oldest, titles, flags = [], None, None
    for name in scan.item_columns:
        codes, texts = scan.encoded.pop(ITEM_PREFIX + name)
        if name == AVAILABLE:
            is_plausible = seconds <= events.seconds.max() + MAX_DROPPED_ROW_LEAD_SECONDS
            times = np.where(is_plausible, seconds, events.seconds.min() - 1)
            times[is_kept], has_item = events.seconds, items.codes >= 0
            arguments = items.codes[has_item], times[has_item], codes[has_item], texts
            kept_items = np.flatnonzero(np.bincount(items.codes[is_kept]))
            flags = find_item_values(*arguments, newest=True).gather(kept_items)
            continue
        arguments = events.items.codes, events.seconds, codes[is_kept], texts
        oldest.append(find_item_values(*arguments).alias(name))
        if name == "title":
            titles = find_item_values(*arguments, newest=True)
    return EventItemValues(oldest, titles, flags)


def _backdate_outliers(seconds: Doubles, is_outlier: Bools, report: IngestionReport) -> Doubles:
    subject = f"column {report.columns['time']!r}"
    if is_outlier.all():
        raise ShortlistError(f"{report.table}: {subject} is blank: fill it in or remove it")
    if is_outlier.any():
        count_text = format_count(int(is_outlier.sum()), "row")
        report.remarks.append(f"treated {count_text} with a blank or outlier time as the oldest")
        # Distinct times stay a microsecond apart, so that their events are not merged.
        ranks = 1 + np.unique(seconds[is_outlier], return_inverse=True)[1]
        seconds = seconds.copy()
        seconds[is_outlier] = seconds[~is_outlier].min() + 1e-6 * ranks
    if max(seconds.max(), -seconds.min()) < 3 * SECONDS_PER_YEAR:
        report.remarks.append(f"{subject} is too small for dates, and is read as relative seconds")
    return seconds
