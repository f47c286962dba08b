"""Parses a table with one row per user, exported from any experiment platform."""

from dataclasses import replace

import numpy as np
import polars as pl

from shortlist.experiments.capping import cap_metric
from shortlist.experiments.design import MAX_ARM_COUNT, OUTSIDE_ARM, normalize_arm_name
from shortlist.experiments.estimates import Sample
from shortlist.experiments.user_metrics import UserMetrics, drop_multi_arm_users
from shortlist.io.tables import Table
from shortlist.parsing.blanks import is_blank
from shortlist.parsing.booleans import parse_booleans

MAX_MAGNITUDE = 1e30


def has_metric(table: Table, name: str) -> bool:
    """Return whether `table` has the column `name`, or both columns of the ratio `name`."""
    return all(table.find_column(column) is not None for column in _split_ratio(table, name))


def parse_user_table(
    table: Table, metrics: list[str], covariate: str | None, periods: list[str], blank_is_zero: bool
) -> UserMetrics:
    """Extract each user's arm and metric values from `table`.

    Args:
        metrics: Column names, or ratios such as `clicks/lists`. The first is the primary metric.
        covariate: The column or ratio with the primary metric before the experiment, or None
            to disable CUPED.
        periods: The columns with the primary metric in each period from first exposure.
        blank_is_zero: Whether a blank metric or period is 0. Otherwise a blank metric is an error.
    """
    notes: list[str] = []
    table = _select_enrolled_rows(table, notes)
    columns = {
        name: [table.require_column(column).name for column in _split_ratio(table, name)]
        for name in [*metrics, *filter(None, [covariate]), *periods]
    }
    if covariate and columns[covariate] == columns[metrics[0]]:
        raise table.make_error("--covariate is the metric itself: pass its pre-experiment column")
    user_ids, arms = table.parse_id_column("user_id"), _parse_arms(table)
    values = (_parse_values(table, column) for column in set[str]().union(*columns.values()))
    rows, multi_arm_count = _deduplicate_rows(table, pl.DataFrame([user_ids, arms, *values]), notes)

    def build_sample(name: str, *, is_covariate: bool = False) -> Sample:
        terms, fill_value = [rows[column] for column in columns[name]], 0.0
        blank_count = max(term.null_count() for term in terms)
        if blank_count and is_covariate:  # one fill value for all arms adds no bias
            notes.append(f"{name!r} is blank for {blank_count:,} users, and is mean-imputed")
            if len(terms) == 1 and len(known_values := terms[0].drop_nulls().to_numpy()):
                fill_value = float(cap_metric(known_values, None).numerator.mean())
        elif blank_count and not blank_is_zero:
            raise table.make_error(
                f"{name!r} is blank for {blank_count:,} users: pass --blank-is-zero if they had no "
                "activity, or fill in the values"
            )
        numerator, *denominator = (term.fill_null(fill_value).to_numpy() for term in terms)
        return Sample(numerator, denominator[0] if denominator else None)

    samples = {name: build_sample(name) for name in metrics}
    if covariate:
        pre_period = build_sample(covariate, is_covariate=True)
        samples[metrics[0]] = samples[metrics[0]]._replace(covariate=pre_period)
    if any(len(columns[name]) > 1 for name in periods):
        raise table.make_error("--period cannot be a ratio: pass a column with a count or a sum")
    blank_value = 0 if blank_is_zero else np.nan
    by_period = {name: rows[columns[name][0]].fill_null(blank_value).to_numpy() for name in periods}
    notes.insert(0, f"{table.name}: {rows.height:,} users")
    return UserMetrics(rows[arms.name], samples, multi_arm_count, by_period, notes)


def _split_ratio(table: Table, name: str) -> list[str]:
    if table.find_column(name) is not None:
        return [name]
    return [column.strip() for column in name.split("/", 1)]


def _parse_arms(table: Table) -> pl.Series:
    arms = table.parse_id_column("arm")
    raw_names = arms.drop_nulls().unique()
    if len(raw_names) > 4 * MAX_ARM_COUNT:
        raise table.make_error(f"has {len(raw_names):,} arms, but the limit is {MAX_ARM_COUNT}")
    return arms.replace({raw_name: normalize_arm_name(raw_name) for raw_name in raw_names})


def _select_enrolled_rows(table: Table, notes: list[str]) -> Table:
    """Drop blank rows and `OUTSIDE_ARM` rows from `table`, and count the latter in `notes`."""
    arms, has_user = _parse_arms(table), table.parse_id_column("user_id").is_not_null()
    if row_count := (has_user != arms.is_not_null()).sum():
        raise table.make_error(f"{row_count:,} rows lack a user_id or an arm: fix or remove them")
    is_outside = arms.eq_missing(OUTSIDE_ARM)
    if outside_count := is_outside.sum():
        notes.append(f"excluded {outside_count:,} rows outside the experiment")
    if not (is_enrolled := has_user & ~is_outside).any():
        raise table.make_error("has no users")
    return replace(table, frame=table.frame.filter(is_enrolled))


def _parse_values(table: Table, column: str) -> pl.Series:
    values = table.require_column(column)
    if column in (table.require_column("user_id").name, table.require_column("arm").name):
        raise table.make_error(f"column {column!r} cannot be a metric: pass a numeric column")
    if not values.dtype.is_numeric():
        texts = values.cast(pl.String)
        booleans = parse_booleans(texts)
        # Text with digits goes to the number parser, so that "1,000" is not read as true.
        if (is_blank(texts) | booleans.is_not_null() & ~texts.str.contains(r"\d")).all():
            return booleans.cast(pl.Float64).alias(column)
    numbers = table.parse_number_column(column)
    assert numbers is not None
    if (numbers.abs() > MAX_MAGNITUDE).any():
        raise table.make_error(f"column {column!r} exceeds {MAX_MAGNITUDE:g} in magnitude: fix it")
    return numbers.alias(column)


def _deduplicate_rows(
    table: Table, rows: pl.DataFrame, notes: list[str]
) -> tuple[pl.DataFrame, int]:
    """Return one row per single-arm user, and the number of users in more than one arm.

    `rows` holds the parsed columns of `table`, beginning with the user id and the arm.
    """
    user_column, arm_column, *_ = rows.columns
    if rows[user_column].n_unique() == rows.height:
        return rows, 0
    # Compare whole rows: rows that match only in the requested columns can be separate sessions.
    is_first = table.frame.select(pl.struct(pl.all()).is_first_distinct()).to_series()
    if duplicate_count := (~is_first).sum():
        notes.append(f"excluded {duplicate_count:,} exact duplicate rows")
    rows = rows.filter(is_first)
    repeated = rows.filter(pl.struct(user_column, arm_column).is_duplicated())[user_column]
    if len(repeated):
        raise table.make_error(
            f"{repeated.n_unique():,} users, such as {repeated[0]!r:.60}, have more than one row "
            "in an arm: aggregate the table to one row per user"
        )
    return drop_multi_arm_users(rows)
