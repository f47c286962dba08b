"""The decisions that a read infers from its input, which a later read can reuse.

Each stage of a read takes the earlier plan, applies the decisions that match its input, and infers
the others. A plan holds column names, event type names and formats, and no id or cell value.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Literal

import polars as pl

from shortlist.data.schema import Column
from shortlist.errors import ShortlistError
from shortlist.io.layouts import normalize_name
from shortlist.parsing.dates import DATE_ORDERS
from shortlist.parsing.numbers import DECIMAL_MARKS, parse_numbers
from shortlist.parsing.timestamps import FORMAT_DESCRIPTIONS, parse_timestamp_column
from shortlist.settings import Settings

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

type SideRole = Literal["item", "user"]
type ExclusionCause = Literal["personal_data", "leakage", "events_only"]


class RatingRule(Settings):
    """The interpretation of a log's ratings."""

    lowest: float
    highest: float  # the 99th percentile of the ratings
    midpoint: float | None  # the scale's midpoint, or None for counts
    unrated_marker: float | None  # the value that means no rating


class TablePlan(Settings):
    """The decisions about the item or user attributes."""

    key: str | None = None  # the side table's id column
    columns: list[Column] = []  # each column's kind and list separator
    formats: dict[str, str] = {}  # date order or decimal mark, by column
    exclusions: dict[str, ExclusionCause] = {}  # the cause, by excluded column


class ReadPlan(Settings):
    """The decisions of one read."""

    columns: dict[str, str] = {}  # the event column of each role
    item_columns: list[str] = []  # the event columns that describe items
    unused_columns: list[str] = []  # the other event columns
    formats: dict[str, str] = {}  # time format or decimal mark, by role
    event_types: list[str] = []  # all event types of this read and of earlier reads
    target_types: list[str] = []  # the event types to predict
    impression_types: list[str] = []  # the types inferred to be impressions
    ratings: RatingRule | None = None
    items: TablePlan = TablePlan()
    users: TablePlan = TablePlan()


EMPTY_PLAN = ReadPlan()


def match_name(name: str, names: Collection[str]) -> str | None:
    """Return the entry of `names` that matches `name`, or None if there is no unique match.

    An exact match takes precedence over a match that ignores letter case and spacing.
    """
    if name in names:
        return name
    matches = [other for other in names if normalize_name(other) == normalize_name(name)]
    return matches[0] if len(matches) == 1 else None


def get_decision[Decision](decisions: Mapping[str, Decision], name: str) -> Decision | None:
    """Return the entry of `decisions` for the column `name`, or None. See `match_name`."""
    return decisions.get(match_name(name, decisions) or name)


def parse_planned_times(
    values: pl.Series, time_format: str | None, planned: str | None
) -> tuple[pl.Series, str, str | None]:
    """Parse `values`, and return microseconds, a description and the format for the next plan.

    An explicit `time_format` takes precedence, then the `planned` date order if all values parse
    in that order. Either may be None. A planned unit is not reused: the unit of a numeric
    timestamp is inferred from its magnitude.
    """
    parsed = None
    if planned in DATE_ORDERS and not time_format:
        with suppress(ShortlistError):
            parsed = parse_timestamp_column(values, planned)
    times, name = parsed or parse_timestamp_column(values, time_format)
    is_determined = name in FORMAT_DESCRIPTIONS and name != "compact"
    if name in DATE_ORDERS and not time_format:
        dates = times.unique().cast(pl.Datetime("us")).dt
        is_determined = (dates.day() != dates.month()).any()  # 01/01/2024 determines no order
    return times, FORMAT_DESCRIPTIONS.get(name, name), name if is_determined else planned


def parse_planned_numbers(values: pl.Series, planned: str | None) -> tuple[pl.Series, str | None]:
    """Parse `values`, and return the numbers and the decimal mark for the next plan.

    The `planned` decimal mark applies if all values parse with it. If None, the mark is inferred.
    """
    if values.dtype == pl.String:
        distinct, valid_marks = values.unique(), []
        for mark in DECIMAL_MARKS:
            with suppress(ShortlistError):
                parse_numbers(distinct, mark)
                valid_marks.append(mark)
        if len(valid_marks) == 1:
            [planned] = valid_marks
        if planned in valid_marks:
            return parse_numbers(values, planned), planned
    return parse_numbers(values), planned
