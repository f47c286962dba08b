"""Builds a `Log` from an event table and the optional item and user tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.data.vocabulary import hash_texts
from shortlist.errors import ShortlistError
from shortlist.ingestion.event_classification import classify_events, count_feedback
from shortlist.ingestion.event_cleaning import CleanEvents, clean_events
from shortlist.ingestion.item_data import build_item_catalog
from shortlist.ingestion.leakage import LeakageDetector
from shortlist.ingestion.options import DataOptions, Ties, choose_task
from shortlist.ingestion.read_plan import EMPTY_PLAN, ReadPlan
from shortlist.ingestion.report import IngestionReport
from shortlist.ingestion.side_tables import AttributeReader, SideTable, read_side_table
from shortlist.io.inputs import open_tables
from shortlist.io.read_request import ReadRequest
from shortlist.io.tables import TableSource, read_table_batches
from shortlist.kernels.arrays import Bools, Floats, Histories
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.kernels.event_sort import sort_and_deduplicate_events, take_values
from shortlist.runtime.resources import map_in_threads


@dataclass(frozen=True)
class IngestionResult:
    """A log, and how its input was interpreted."""

    log: Log
    report: IngestionReport
    notes: list[str]  # the short form of the report
    plan: ReadPlan  # reading the same input with this plan gives the same log
    has_availability: Bools  # by item index: whether the input specifies the item's availability
    column_names: dict[str, list[str]]  # all side table columns by role, including unused ones


def read_log(
    events: TableSource,
    items: TableSource | None = None,
    users: TableSource | None = None,
    options: DataOptions | None = None,
    plan: ReadPlan = EMPTY_PLAN,
) -> IngestionResult:
    """Read the table `events`, and the side tables `items` and `users` unless they are None.

    A directory or archive of events may include the side tables. Each decision comes from
    `options`, or else from the `plan` of an earlier read if it applies, or else is inferred.
    """
    options = options or DataOptions()
    with open_tables(events, "events") as inputs:
        report = IngestionReport(inputs["events"].name)
        id_columns = tuple(filter(None, [options.columns.user, options.columns.item]))
        request = ReadRequest("events", options.encoding, options.header, id_columns)
        has_items = items is not None or "items" in inputs
        tables = read_table_batches(inputs["events"], request)
        cleaned = clean_events(
            tables, options, report, plan, is_training_log=True, has_item_table=has_items
        )
        report.remarks += request.format_notes(report.table)
        item_reader = AttributeReader("item", options, plan.items, report)
        user_reader = AttributeReader("user", options, plan.users, report)
        item_table = read_side_table(items, inputs, cleaned.items.texts, item_reader)
        catalog, item_columns, event_columns, has_availability = build_item_catalog(
            item_table, cleaned.item_values, item_reader
        )
        user_table = read_side_table(users, inputs, cleaned.users.texts, user_reader)
    user_frame = user_table.table.frame
    user_catalog = user_reader.build_catalog(user_frame, len(user_table.ids))
    for name in (*options.keep_columns, *options.drop_columns):
        if name not in item_columns + user_frame.columns:
            raise ShortlistError(f"config names the column {name!r}, which no side table has")

    cleaned, classes, negative_below, marker = classify_events(cleaned, options, plan, report)
    histories, amounts = _build_histories(
        cleaned, item_table, user_table, classes.targets, options.ties
    )
    if duplicate_count := len(cleaned.seconds) - len(histories.time):
        reason = "with the user, item and time of another, to count once"
        report.dropped_rows[reason] = duplicate_count
    task = choose_task(options, histories, cleaned.has_times)
    schema = Schema(
        task=replace(task, negative_below=negative_below, unrated_marker=marker),
        users=user_table.ids,
        items=item_table.ids,
        user_attributes=[],
        item_attributes=[],
        event_types=cleaned.type_names,
        target_types=[name for name in classes.targets if name in cleaned.type_names],
        measures=[*cleaned.measures],
        has_times=cleaned.has_times,
        negative_types=[name for name in classes.negatives if name in cleaned.type_names],
        ignored_types=classes.impressions,
    )
    plan = cleaned.plan
    del cleaned
    if unavailable_count := np.count_nonzero(~catalog.available):
        report.remarks.append(f"{unavailable_count:,} items are marked as not available")
    log = Log(schema, catalog, histories, amounts, np.full(len(schema.items), np.inf))
    count_feedback(log, report)

    detector = LeakageDetector(log, "item")
    schema = replace(
        schema,
        item_attributes=item_reader.build_attributes(catalog, detector),
        user_attributes=user_reader.build_attributes(user_catalog, LeakageDetector(log, "user")),
    )
    table_plans = {
        "items": item_reader.create_plan(item_table.key, catalog),
        "users": user_reader.create_plan(user_table.key, user_catalog),
    }
    log = _add_listing_dates(replace(log, schema=schema), detector, event_columns, report)
    column_names = {"item": item_columns, "user": user_frame.columns}
    plan, notes = plan.model_copy(update=table_plans), report.format_notes()
    return IngestionResult(log, report, notes, plan, has_availability, column_names)


def _add_listing_dates(
    log: Log, detector: LeakageDetector, event_columns: list[str], report: IngestionReport
) -> Log:
    """Return `log` with `listed_from` set from the item dates that precede the first events.

    The attributes in `event_columns` are not used, because only items with events have values in
    them. They are removed from the schema if an item without events has a listing date.
    """
    schema, listed_from = log.schema, np.full(log.n_items, np.nan)
    table_attributes = [
        attribute for attribute in schema.item_attributes if attribute.name not in event_columns
    ]
    for attribute in table_attributes:
        dates = attribute.numbers if attribute.kind == "date" and schema.has_times else None
        if dates is not None and detector.precedes_events(dates):
            listed_from = np.fmax(listed_from, dates)
    listed_from[np.isnan(listed_from)] = np.inf
    if np.isfinite(listed_from[log.counts == 0]).any():
        # For an item listed before its first event, a non-null value would leak that event.
        reason = "only items with events have it, so it is kept for filters and titles only"
        for attribute in schema.item_attributes:
            if attribute.name in event_columns:
                report.exclude_column("item", attribute.name, "events_only", reason)
        schema = replace(schema, item_attributes=table_attributes)
    return replace(log, schema=schema, listed_from=listed_from)


def _build_histories(
    events: CleanEvents, items: SideTable, users: SideTable, targets: list[str], ties: Ties
) -> tuple[Histories, dict[str, Floats]]:
    """Sort `events` by user and time, and merge duplicates. Also return prices and quantities.

    `items` and `users` map id codes to indexes, `targets` are the target types, and `ties` orders
    events with equal timestamps.
    """
    user_idx = take_values(users.idx_by_code, events.users.codes)
    if ties == "file":
        offsets, rows = sort_by_key(user_idx, len(users.ids))
    else:
        tie_order = _compute_tie_order(events, ties)
        offsets, rows = sort_by_key(user_idx[tie_order], len(users.ids))
        rows = tie_order[rows].astype(np.int32)
    del user_idx

    def take_rows(column: Any) -> Any:
        return take_values(column, rows)

    time, item_codes = map_in_threads(take_rows, [events.seconds, events.items.codes])
    item_idx = take_values(items.idx_by_code, item_codes)
    type_idx, is_target_type = np.zeros(len(rows), np.uint8), np.array([True])
    if events.types:
        idx_by_code = np.array([*map(events.type_names.index, events.types.texts)], np.uint8)
        type_idx = take_values(idx_by_code[events.types.codes], rows)
        is_target_type = np.isin(events.type_names, targets)
    count = sort_and_deduplicate_events(offsets, rows, time, item_idx, type_idx, len(items.ids))
    rows, time, item_idx, type_idx = rows[:count], time[:count], item_idx[:count], type_idx[:count]
    columns = map_in_threads(take_rows, events.measures.values())
    measures = dict(zip(events.measures, columns, strict=True))
    rating = measures.pop("rating") if "rating" in measures else np.full(count, np.nan, np.float32)
    return Histories(offsets, item_idx, time, rating, type_idx, is_target_type[type_idx]), measures


def _compute_tie_order(events: CleanEvents, ties: Ties) -> np.ndarray:
    users, items = events.users, events.items
    if ties == "shuffle":
        # Multiplication by a user's odd hash, modulo 2^64, gives each user a different item order.
        keys = (hash_texts(users.texts.to_list(), b"user") | np.uint64(1))[users.codes]
        keys *= hash_texts(items.texts.to_list(), b"item")[items.codes]
        return keys.argsort(kind="stable")
    rows = items.texts.gather(items.codes).to_frame("item_id")
    sort_keys = [pl.col("item_id").cast(pl.Int128, strict=False), "item_id"]
    order = rows.select(pl.arg_sort_by(sort_keys, maintain_order=True))
    return order.to_series().to_numpy()
