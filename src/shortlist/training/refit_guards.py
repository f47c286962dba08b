"""Compares a fit with an earlier model, and rejects lost input data or a quality regression.

Each `_check_*` function returns a description of the lost data, or None if nothing is lost.
"""

from math import hypot

import numpy as np

from shortlist.data.feedback import categorize_type
from shortlist.data.log import Log, filter_events
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.read_plan import match_name
from shortlist.ingestion.reader import IngestionResult
from shortlist.ingestion.timestamp_outliers import (
    compute_max_outlier_users,
    find_timestamp_outliers,
)
from shortlist.io.layouts import normalize_name
from shortlist.kernels.arrays import Bools, Histories, row_of_each
from shortlist.metrics.uncertainty import MIN_USER_COUNT
from shortlist.parsing.timestamps import SECONDS_PER_DAY
from shortlist.pipeline.pipeline import Pipeline
from shortlist.recommender.model import Recommender

_FORCE_ADVICE = "check the export, or force the fit (--force) if this is intended"

MIN_EVENT_SHARE = 0.5  # of the earlier log's event count
MIN_OVERLAP_SHARE = 0.95  # of the earlier log's events in the period that both logs cover
MIN_WINDOW_SHARE = 0.9  # of either the earlier log's time span or its event count
MIN_KEPT_SHARE = 0.8  # of a table's rows, a column's values or a type's events
MIN_COVERAGE_SHARE = 0.5  # of the earlier side table's coverage of the log's ids
MAX_MISSING_FLAG_SHARE = 1 / 3  # of the unavailable items, whose availability may be lost
MAX_IGNORED_ROWS = 5
MIN_NDCG_RATIO = 0.8  # of the new model's validation score to the earlier model's
MAX_DROP_STANDARD_ERRORS = 2.5


def check_input_completeness(
    result: IngestionResult, earlier: Recommender, options: DataOptions
) -> None:
    """Raise an error if `result`, read with `options`, has lost data that `earlier` had."""
    problem = (
        _check_side_table("item", result, earlier, options)
        or _check_availability(result, earlier)
        or _check_log(result.log, earlier)
        or _check_side_table("user", result, earlier, options)
    )
    if problem:
        raise ShortlistError(f"{problem}: {_FORCE_ADVICE}")


def check_quality_regression(model: Recommender, earlier: Recommender) -> None:
    """Raise an error if the validation NDCG of `model` is significantly below that of `earlier`.

    Their validation windows differ, so the drop must be both large and statistically significant.
    """
    new, old = model.summary.validation, earlier.summary.validation
    has_same_labels = _get_label_settings(model) == _get_label_settings(earlier)
    if old is None or old.user_count < MIN_USER_COUNT or not has_same_labels:
        return
    if new is None or new.user_count < MIN_USER_COUNT:
        # A count near the minimum may fall below it by chance.
        if old.user_count < 2 * MIN_USER_COUNT:
            return
        raise ShortlistError(
            f"the log leaves fewer than {MIN_USER_COUNT} users to validate on, and the earlier "
            f"model had {old.user_count:,}: {_FORCE_ADVICE}"
        )
    margin = MAX_DROP_STANDARD_ERRORS * hypot(new.standard_error, old.standard_error)
    if new.selected_ndcg < min(MIN_NDCG_RATIO * old.selected_ndcg, old.selected_ndcg - margin):
        raise ShortlistError(
            f"the new model is clearly worse, with a validation NDCG@10 of {new.selected_ndcg:.4f} "
            f"against {old.selected_ndcg:.4f}: {_FORCE_ADVICE}"
        )


def _get_label_settings(model: Recommender) -> tuple[object, ...]:
    """Return the label settings, which must be equal for validation scores to be comparable."""
    schema, task = model.pipeline.schema, model.pipeline.schema.task
    return task.horizon, schema.target_types, task.min_rating, task.negative_below


def _has_shrunk(old_count: float, new_count: float) -> bool:
    return new_count < min(MIN_KEPT_SHARE * old_count, old_count - MAX_IGNORED_ROWS)


def _check_log(log: Log, earlier: Recommender) -> str | None:
    old_schema = earlier.pipeline.schema
    if lost := [role for role in _get_roles(old_schema) if role not in _get_roles(log.schema)]:
        return f"the earlier model's log had a {lost[0]} column, and this one has no such values"
    old_events = _get_comparable_events(earlier)
    if not len(old_events.time):
        return None
    if problem := _check_extent(log, old_events, old_schema.has_times):
        return f"the log looks truncated, as {problem}"
    return _check_event_types(log, old_events, old_schema)


def _get_roles(schema: Schema) -> list[str]:
    return ["time"] * schema.has_times + ["type"] * bool(schema.event_types) + schema.measures


def _get_comparable_events(earlier: Recommender) -> Histories:
    """Drop the impressions and timestamp outliers that a model of format 1 or 2 may store."""
    events, schema = earlier.events, earlier.pipeline.schema
    is_impression = [categorize_type(name) == "impression" for name in schema.event_types]
    is_kept = ~np.array(is_impression or [False])[events.type_idx]
    if schema.has_times:
        is_kept &= ~find_timestamp_outliers(events.time, row_of_each(events.offsets))
    return events if is_kept.all() else filter_events(events, is_kept)


def _check_extent(log: Log, old: Histories, has_times: bool) -> str | None:
    """Compare the event count and the time span of `log` with those of the `old` events.

    A rolling window may drop its oldest events if it gains about as many new events.
    """
    times, old_count = log.events.time, len(old.time)
    problem = f"it has {len(times):,} events, and the earlier model's log had {old_count:,}"
    if not has_times:
        return problem if len(times) < MIN_OVERLAP_SHARE * old_count else None
    start, old_start, old_end = times.min(), old.time.min(), old.time.max()
    later_user_count = len(np.unique(row_of_each(old.offsets)[old.time > log.cutoff]))
    if later_user_count > compute_max_outlier_users(len(old.offsets) - 1):
        ends = (np.datetime64(int(end), "s") for end in (log.cutoff, old_end))
        return "it ends at {}, and the earlier model's log at {}".format(*ends)
    if len(times) < MIN_EVENT_SHARE * old_count:
        return problem
    span, old_span = log.cutoff - start, old_end - old_start
    if span < MIN_WINDOW_SHARE * old_span and len(times) < MIN_WINDOW_SHARE * old_count:
        days, old_days = span / SECONDS_PER_DAY, old_span / SECONDS_PER_DAY
        return f"{problem}, over {days:,.1f} and {old_days:,.1f} days"
    old_count, count = int((old.time >= start).sum()), (times <= old_end).sum()
    if count < MIN_OVERLAP_SHARE * old_count:
        return (
            f"it has {count:,} events in a period in which the earlier model's log had "
            f"{old_count:,}"
        )
    return None


def _check_event_types(log: Log, old: Histories, old_schema: Schema) -> str | None:
    events, types, has_times = log.events, log.schema.event_types, old_schema.has_times
    old_end = old.time.max() if has_times else np.inf
    is_shared = old.time >= (events.time.min() if has_times else -np.inf)
    is_added = events.time > old_end
    is_recent = old.time > old_end - (log.cutoff - old_end) if has_times else ~is_shared
    for old_idx, name in enumerate(old_schema.event_types):
        was_type = old.type_idx == old_idx
        is_type = events.type_idx == (types.index(name) if name in types else -1)
        old_count, count = (was_type & is_shared).sum(), (is_type & ~is_added).sum()
        if _has_shrunk(old_count, count):
            return (
                f"the log has {count:,} {name!r} events in a period in which the earlier model's "
                f"log had {old_count:,}"
            )
        if name in old_schema.target_types and not (is_type & is_added).any():
            # The expected user count, from the earlier log's last period of equal length.
            user_count = len(np.unique(row_of_each(old.offsets)[was_type & is_recent]))
            volume_ratio = is_added.sum() / max(int(is_recent.sum()), 1)
            if user_count * min(volume_ratio, 1) >= MIN_USER_COUNT:
                return f"none of the log's {is_added.sum():,} new events has the type {name!r}"
    return None


def _check_side_table(
    role: str, result: IngestionResult, earlier: Recommender, options: DataOptions
) -> str | None:
    """Compare the `role` table by value counts instead of ids, so that rows may be replaced."""
    log = result.log
    new = {normalize_name(name): mask for name, mask in _mark_values(role, log).items()}
    excluded = [*result.report.exclusions[role], *options.drop_columns]
    skipped = set(map(normalize_name, excluded)) - new.keys()
    old = _mark_values(role, earlier.pipeline)
    old = {name: mask for name, mask in old.items() if normalize_name(name) not in skipped}
    if not old:
        return None
    table = "an item table" if role == "item" else "a user table"
    was_described = np.logical_or.reduce(list(old.values()))
    for name, had_value in old.items():
        # A sparse column, such as a sale badge, may vary widely between exports.
        is_dense = 2 * had_value.sum() >= was_described.sum()
        if (has_value := new.get(normalize_name(name))) is None:
            if is_dense or not match_name(name, result.column_names[role]):
                return (
                    f"the earlier model had {table} with the column {name!r}, which is now "
                    "missing or blank"
                )
        elif is_dense and _has_shrunk(int(had_value.sum()), int(has_value.sum())):
            return (
                f"the earlier model had {table} with {had_value.sum():,} values of {name!r}, "
                f"and this fit has {has_value.sum():,}"
            )
    if not new:
        return None
    old_share = _compute_coverage(role, was_described, earlier.events)
    share = _compute_coverage(role, np.logical_or.reduce(list(new.values())), log.events)
    if share < MIN_COVERAGE_SHARE * old_share:
        return (
            f"the earlier model had {table} that covered {old_share:.0%} of its log's {role}s, "
            f"and this one covers {share:.0%}"
        )
    return None


def _mark_values(role: str, source: Pipeline | Log) -> dict[str, Bools]:
    """Mark the indexes that have a value, by column. For users, only attributes are stored."""
    if role == "item":
        return {values.name: values.is_not_null().to_numpy() for values in source.catalog.text}
    attributes = source.schema.user_attributes
    return {attribute.name: np.diff(attribute.tokens.offsets) > 0 for attribute in attributes}


def _compute_coverage(role: str, is_described: Bools, events: Histories) -> float:
    """Return the mean of `is_described` over the items or users that have `events`."""
    counts = np.bincount(events.item_idx) if role == "item" else np.diff(events.offsets)
    return float(is_described[np.flatnonzero(counts)].mean())


def _check_availability(result: IngestionResult, earlier: Recommender) -> str | None:
    """Detect unavailable items that lost their `available` value and would be recommended."""
    unavailable = np.flatnonzero(~earlier.pipeline.catalog.available)
    unavailable_ids = map(earlier.pipeline.schema.items.get_id, unavailable.tolist())
    indexes = result.log.schema.items.get_indexes(unavailable_ids)
    count = np.count_nonzero(~result.has_availability[indexes[indexes >= 0]])
    max_count = max(MAX_MISSING_FLAG_SHARE * len(unavailable), MAX_IGNORED_ROWS)
    if count > (max_count if result.has_availability.any() else 0):
        return (
            f"{count:,} of the earlier model's {len(unavailable):,} unavailable items now have no "
            "'available' value, and would be recommended"
        )
    return None
