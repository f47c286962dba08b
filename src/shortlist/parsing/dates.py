"""Parses dates in text. Every other format is first rewritten as ISO 8601.

Columns are parsed to Int64 microseconds since 1970, with null for each value that is not a date.
"""

import re
from calendar import Month
from datetime import datetime

import numpy as np
import polars as pl

from shortlist.errors import ShortlistError, summarize_error

# For each field order, the replacement that rewrites `_NUMERIC_DATE` as year-month-day.
DATE_ORDERS = {"day-first": "$3-$2-$1", "month-first": "$3-$1-$2", "year-first": "$1-$2-$3"}

# The variations on ISO 8601 that both the scalar parser and the column parser accept.
_YEAR_FIRST_DATE = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_UTC_SUFFIXES = ("UTC", "GMT", "Z")

_ISO_FORMATS = (
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d %H:%M%#z",
    "%Y-%m-%d %I:%M:%S%.f %p",
    "%Y-%m-%d %I:%M %p",
)
_NUMERIC_DATE = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
_DAY, _MONTH, _YEAR = r"(\d\d?)(?:st|nd|rd|th)?", r"([a-z]{3})[a-z]{0,6}", r"(\d{4}|\d\d)\b"
_SEPARATOR = r"[-/., ]+"


def parse_iso_date(text: str) -> datetime:
    """Parse the year-first date `text`, with an optional time and offset, or raise ValueError."""
    try:
        return datetime.fromisoformat(text.replace("/", "-"))  # the fast path
    except ValueError:
        text = text.strip()
    for suffix in _UTC_SUFFIXES:
        text = text.removesuffix(suffix)
    text = re.sub(_YEAR_FIRST_DATE, lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", text)
    return datetime.fromisoformat(text.rstrip())


def parse_iso_dates(values: pl.Series) -> pl.Series:
    """Parse the year-first dates in `values`, each of which may have a time and an offset."""
    text = values.cast(pl.String, strict=False).str.strip_chars()
    if not text.str.contains(r"^\d{4}-\d\d-\d\d").all():
        text = text.str.replace(_YEAR_FIRST_DATE, "$1-$2-$3")
        text = text.set(~text.str.contains(r"^\d{4}-").fill_null(True), None)
    for suffix in _UTC_SUFFIXES:
        text = text.str.strip_suffix(suffix)
    text = text.str.replace("T", " ", literal=True)
    times = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    sample = text.drop_nulls().head(1)  # the format of the first value is tried first
    for pattern in sorted(_ISO_FORMATS, key=lambda iso: parse_with_format(sample, iso).has_nulls()):
        if times.count() < text.count():
            times = times.fill_null(parse_with_format(text, pattern))
    return times


def parse_with_format(text: pl.Series, pattern: str) -> pl.Series:
    """Parse the dates in `text` that match the strftime `pattern`."""
    try:
        dates = text.str.strip_chars().str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        reason = summarize_error(error)
        raise ShortlistError(f"the time format {pattern!r} cannot be used: {reason}") from error
    return dates.dt.epoch("us")


def parse_dates(text: pl.Series, date_order: str | None) -> tuple[pl.Series, str]:
    """Parse the dates in `text` in any known format, and return them with the format's name.

    `date_order` is a key of `DATE_ORDERS`. If it is None or any other value, the field order of
    dates such as 03/04/2021 is inferred from the whole column, and an ambiguous column raises an
    error.
    """
    times = parse_iso_dates(text)
    if times.count() == text.count():
        return times, "dates"
    text = _normalize_dates(text)
    if not text.str.contains(_NUMERIC_DATE).any():
        return times.fill_null(parse_iso_dates(text)), "dates"
    parsed = {
        order: times.fill_null(
            parse_iso_dates(_add_century(text.str.replace(_NUMERIC_DATE, template)))
        )
        for order, template in DATE_ORDERS.items()
        if order == date_order or date_order not in DATE_ORDERS
    }
    best_order = min(parsed, key=lambda order: parsed[order].null_count())
    best = parsed.pop(best_order)
    for order, alternative in parsed.items():
        # A two-digit year is rarely first, and days that are parsed as years span decades.
        is_implausible = order == "year-first" and _compute_span(alternative) >= _compute_span(best)
        differs = alternative != best
        if alternative.count() == best.count() and not is_implausible and differs.any():
            raise ShortlistError(
                f"{text.filter(differs)[0]!r:.60} is ambiguous, and no other row resolves it: give "
                f"--time-format {best_order} or {order}"
            )
    return best, best_order


def count_dates(text: pl.Series) -> int:
    """Count the dates in `text`, under the field order that yields the most."""
    if text.cast(pl.Float64, strict=False).count() == text.count():  # trying each format is slow
        return 0
    return max(parse_dates(text, order)[0].count() for order in DATE_ORDERS)


def _normalize_dates(text: pl.Series) -> pl.Series:
    """Rewrite a date such as `Sun, 31 March 2024 2:05pm` as `2024-3-31 2:05 PM`."""
    text = text.str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    text = text.str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]+", "")
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6")
    text = text.str.replace(r"^(\d{4})年(\d\d?)月(\d\d?)日", "$1-$2-$3")
    text = text.str.replace(r"(?:gmt|utc)([-+]\d\d:?\d\d)(?: \(.*\))?$", "$1")
    reordered = text.str.replace(_SEPARATOR.join((f"^{_DAY}", _MONTH, _YEAR)), "$3-$2-$1")
    reordered = reordered.str.replace(_SEPARATOR.join((f"^{_MONTH}", _DAY, _YEAR)), "$3-$1-$2")
    text = text.zip_with(reordered == text, _add_century(reordered))
    month_numbers = {f"-{month.name.lower():.3}-": f"-{month}-" for month in Month}
    text = text.str.replace_many(month_numbers).str.replace(r"(\d)(,| at) ", "$1 ")
    return text.str.replace(r"(\d) ?([ap])\.?m\.?$", "$1 ${2}m").str.to_uppercase()


def _add_century(text: pl.Series) -> pl.Series:
    return text.str.replace(r"^([0-6]\d-)", "20$1").str.replace(r"^([7-9]\d-)", "19$1")


def _compute_span(times: pl.Series) -> int:
    return int(np.ptp(times.drop_nulls().to_numpy())) if times.count() else 0
