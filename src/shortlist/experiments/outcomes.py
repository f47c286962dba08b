"""Parses an experiment's outcome events from an event table, with the same cleaning as `fit`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from shortlist.data.feedback import NON_POSITIVE_CATEGORIES, categorize_type, normalize_type_name
from shortlist.experiments.design import Metric
from shortlist.formatting import format_count
from shortlist.ingestion.event_cleaning import CleanEvents, clean_events
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.report import IngestionReport
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Bools, Doubles
from shortlist.parsing.timestamps import SECONDS_PER_DAY

_SCHEMA = pl.Schema(
    {"user_id": pl.String, "item_id": pl.String, "time": pl.Float64, "value": pl.Float64}
)
_PLACEHOLDER_ITEM_COLUMN = "no item"


class Outcomes(NamedTuple):
    """Outcome `events`, and `notes` on the rows that were excluded."""

    events: pl.DataFrame  # `time` is in seconds; `value` is null if the metric excludes the event
    notes: list[str]

    @property
    def time_resolution(self) -> float:
        """The number of seconds to which most users' timestamps are truncated.

        A truncated timestamp can make an event appear to precede the exposure that caused it.
        """
        steps = (SECONDS_PER_DAY, 3600, 60)
        # Average per user first, so that one user with many events cannot determine the result.
        fractions = self.events.group_by("user_id").agg(
            (pl.col("time") % step == 0).mean().alias(str(step)) for step in steps
        )
        return next((step for step in steps if 2 * fractions[str(step)].sum() > len(fractions)), 1)


def parse_outcomes(table: Table, metric: Metric, options: DataOptions) -> Outcomes:
    """Clean the events in `table` according to `options`, and compute their `metric` values."""
    if table.frame.is_empty():
        return Outcomes(_SCHEMA.to_frame(), [])
    report = IngestionReport(table.name)
    if table.find_column("event_id") is not None:  # retries and replicas cause duplicates
        ids = table.parse_id_column("event_id")
        table = replace(table, frame=table.frame.filter(ids.is_null() | ids.is_first_distinct()))
        if duplicate_count := len(ids) - table.frame.height:
            report.dropped_rows["with a duplicate event_id"] = duplicate_count
    if not metric.from_list:  # an outcome such as a sign-up has no item
        placeholder = pl.lit("-").alias(_PLACEHOLDER_ITEM_COLUMN)
        table = replace(table, frame=table.frame.with_columns(placeholder))
        columns = options.columns.model_copy(update={"item": _PLACEHOLDER_ITEM_COLUMN, "title": ""})
        options = options.model_copy(update={"columns": columns})
    events = clean_events(iter([table]), options, report)
    if not events.has_times:
        raise table.make_error("has no timestamp column to separate outcomes from earlier events")
    user_ids, item_ids = (ids.texts.gather(ids.codes) for ids in (events.users, events.items))
    values = pl.Series(_compute_values(table, events, metric, report), nan_to_null=True)
    frame = pl.DataFrame([user_ids, item_ids, pl.Series(events.seconds), values], _SCHEMA)
    notes = [f"excluded {count:,} events {reason}" for reason, count in report.dropped_rows.items()]
    return Outcomes(frame, notes + report.remarks)


def _compute_values(
    table: Table, events: CleanEvents, metric: Metric, report: IngestionReport
) -> Doubles:
    """Return each event's contribution to `metric`, or NaN if the event does not count."""
    values, types = np.ones(len(events.seconds)), events.types

    def skip_events(mask: Bools, reason: str) -> None:
        if count := np.isfinite(values[mask]).sum():
            report.remarks.append(f"skipped {format_count(count, 'event')} {reason}")
        values[mask] = np.nan

    type_names = [] if types is None else types.texts.to_list()
    if metric.events:
        is_requested = np.isin(type_names, list(map(normalize_type_name, metric.events)))
        if types is None or not is_requested.any():
            raise table.make_error(
                f"no event has the type {' or '.join(metric.events)}; "
                f"the types are {sorted(filter(None, type_names))[:12]}"
            )
        values[~is_requested[types.codes] | (types.codes < 0)] = np.nan
    elif types is not None:
        is_skipped = [categorize_type(name or "") in NON_POSITIVE_CATEGORIES for name in type_names]
        mask = np.isin(types.codes, np.flatnonzero(is_skipped))
        skip_events(mask, "of a negative or impression type")
    if events.has_zero_outcome is not None:
        skip_events(events.has_zero_outcome, f"with {report.columns['outcome']!r} 0")
    if metric.measure == "revenue":
        if "price" not in report.columns:
            raise table.make_error("has no price column, which revenue needs: pass --column price=")
        prices = events.measures.get("price", values * np.nan)
        skip_events(np.isnan(prices), "with no price")
        values = values * np.nan_to_num(events.measures.get("quantity", 1), nan=1) * prices
    return values
