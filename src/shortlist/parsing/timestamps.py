"""Parses timestamps: a column of a table, or a single value of a request.

Both parsers use the same rules for epoch units, compact dates such as 20240331, and ISO 8601. A
timestamp with no offset is in UTC. Only the column parser infers other formats.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from math import nan
from numbers import Real

import numpy as np
import polars as pl

from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Doubles, Longs
from shortlist.parsing import dates
from shortlist.parsing.blanks import is_blank
from shortlist.parsing.numbers import cast_to_numbers

SECONDS_PER_DAY = 86_400.0
SECONDS_PER_YEAR = 365 * SECONDS_PER_DAY

_UNITS = ("s", "ms", "us", "ns")
_UNIT_NAMES = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])
_UNIT_THRESHOLDS = np.array([1e11, 1e14, 1e17])  # the magnitude at which each finer unit starts
_COMPACT_FORMAT, _COMPACT_DIGITS = "%Y%m%d%H%M%S", 14
_SPREADSHEET_EPOCH_DAY = 25_569  # 1970-01-01
_MIN_SPREADSHEET_DAY, _MAX_SPREADSHEET_DAY = 32_874, 54_789  # the years 1990 to 2049
# Polars parses these fixed-width formats fastest. `?` is the separator: a space or a T.
_ISO_FORMATS_BY_LENGTH = {10: "%Y-%m-%d", 19: "%Y-%m-%d?%H:%M:%S", 20: "%Y-%m-%d?%H:%M:%SZ"}

TIME_FORMATS = (*dates.DATE_ORDERS, *_UNITS, "spreadsheet")
FORMAT_DESCRIPTIONS = {
    **{order: f"{order} dates" for order in dates.DATE_ORDERS},
    **{unit: f"{unit} since 1970" for unit in _UNIT_NAMES},
    "spreadsheet": "a spreadsheet's day numbers",
    "compact": "dates like 20240331",
}


def parse_timestamp(value: object) -> float:
    """Parse `value`, a string, number, date or datetime, as seconds since 1970. None gives NaN."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str):
            is_number = value.replace(".", "", 1).isdecimal()
            value = float(value) if is_number else dates.parse_iso_date(value)
        if isinstance(value, np.datetime64):
            value = value.astype("datetime64[us]").item()
        if value is None or value != value:
            return nan
        if isinstance(value, Real) and abs(number := float(value)) < 2**63:
            if _is_compact_date(number):
                with suppress(ValueError):
                    digits = str(int(number)).ljust(_COMPACT_DIGITS, "0")
                    return parse_timestamp(datetime.strptime(digits, _COMPACT_FORMAT))
            return float(number * _MICROSECONDS_PER_UNIT[_infer_unit_index(number)] / 1e6)
        if isinstance(value, date):
            value = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
            return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    raise ShortlistError(
        f"the timestamp {value!r:.60} cannot be parsed: write it as 2024-03-31T14:05:00Z or as "
        "seconds since 1970"
    )


def parse_timestamps(values: pl.Series) -> pl.Series:
    """Parse `values` in an inferred format as Int64 microseconds since 1970. A blank gives null."""
    return parse_timestamp_column(values, None)[0]


def parse_timestamp_column(values: pl.Series, time_format: str | None) -> tuple[pl.Series, str]:
    """Parse `values` as `parse_timestamps` does, and also return the name of their format.

    `time_format` is one of `TIME_FORMATS`, a strftime pattern, or None to infer the format. The
    returned name is a key of `FORMAT_DESCRIPTIONS`, the pattern, "dates" or "blank".
    """
    if values.dtype in (pl.Datetime, pl.Date):
        return values.dt.epoch("us"), "dates"
    if values.dtype.is_numeric() and "%" not in (time_format or ""):
        times, format_name = _parse_numeric(values, time_format)
    else:
        values = values.cast(pl.String)
        times, format_name = _parse_text(values, time_format)
    if times.count() < values.count() and (is_invalid := times.is_null() & ~is_blank(values)).any():
        expected = f" in the format {time_format!r}" if time_format else ""
        raise ShortlistError(
            f"{values.filter(is_invalid)[0]!r:.60} is not a timestamp{expected}: write it as "
            "2024-03-31 14:05:00, or give a --time-format such as '%d/%m/%Y %H:%M'"
        )
    return times, format_name


def preparse_timestamps(values: pl.Series, time_format: str | None) -> pl.Series:
    """Convert one batch of text `values` to numbers or datetimes, which use less memory.

    Return `values` unchanged if `time_format` is not None, or if parsing needs the whole column.
    """
    if values.dtype != pl.String or time_format or not values.count():
        return values
    sample: str = values.drop_nulls()[0]
    if sample.isdigit():
        parsed = values.cast(pl.Int64, strict=False)
    elif re.fullmatch(r"\d{1,13}\.\d+", sample):
        parsed = cast_to_numbers(values)
    elif re.match(r"\d{4}-\d\d-\d\d($|[ T])", sample):
        if pattern := _ISO_FORMATS_BY_LENGTH.get(len(sample)):
            pattern = pattern.replace("?", sample[10:11])
            is_date = len(sample) == 10  # dates repeat often enough to be worth caching
            parsed = values.str.to_datetime(pattern, time_unit="us", strict=False, cache=is_date)
        if not pattern or parsed.count() < values.count():
            parsed = dates.parse_iso_dates(values).cast(pl.Datetime("us"))
    else:
        return values
    is_lossless = parsed.count() == values.count() or is_blank(values).sum() == parsed.null_count()
    return parsed if is_lossless else values


def are_spreadsheet_dates(numbers: Doubles) -> bool:
    """Return whether over 95% of `numbers` are spreadsheet serial dates from 1990 to 2049."""
    is_in_range = (numbers >= _MIN_SPREADSHEET_DAY) & (numbers <= _MAX_SPREADSHEET_DAY)
    return bool(is_in_range.sum() > 0.95 * len(numbers))


def _parse_text(text: pl.Series, time_format: str | None) -> tuple[pl.Series, str]:
    """Parse each distinct value of `text` once, and return the times and the format's name."""
    distinct = text.filter(~is_blank(text)).unique(maintain_order=True)
    if time_format and "%" in time_format:
        times, format_name = dates.parse_with_format(distinct, time_format), time_format
    elif 2 * cast_to_numbers(distinct).count() > len(distinct):
        return _parse_numeric(text, time_format)
    else:
        times, format_name = dates.parse_dates(distinct, time_format)
    return text.replace_strict(distinct, times, default=None, return_dtype=pl.Int64), format_name


def _parse_numeric(values: pl.Series, time_format: str | None) -> tuple[pl.Series, str]:
    """Parse serial dates, compact dates or epoch times. Return the times and the format's name."""
    numbers = values if values.dtype.is_integer() else cast_to_numbers(values)
    non_null = numbers.drop_nulls().to_numpy()
    if not len(non_null):
        return numbers.cast(pl.Int64), "blank"
    sample = non_null[:: 1 + len(non_null) // 100_000]
    median = float(np.median(sample))
    if time_format == "spreadsheet" or (are_spreadsheet_dates(sample) and not time_format):
        seconds = ((numbers.cast(pl.Float64) - _SPREADSHEET_EPOCH_DAY) * SECONDS_PER_DAY).round()
        return (seconds * 1e6).cast(pl.Int64, strict=False), "spreadsheet"
    has_unit = time_format in _UNITS
    if _is_compact_date(median) and not has_unit:
        digits = numbers.cast(pl.Int64, strict=False).cast(pl.String)
        times = dates.parse_with_format(digits.str.pad_end(_COMPACT_DIGITS, "0"), _COMPACT_FORMAT)
        is_positive = numbers > 0  # zero and negative values are placeholders
        if times.filter(is_positive).count() >= 0.99 * int(is_positive.sum()):
            return times.scatter((~is_positive).arg_true(), 0), "compact"
    unit_index = _UNITS.index(time_format) if has_unit else int(_infer_unit_index(median))
    format_name = _UNIT_NAMES[unit_index]
    scale = float(_MICROSECONDS_PER_UNIT[unit_index])
    extremes = np.array([non_null.min(), non_null.max()], np.float64)
    is_single_unit = has_unit or (_infer_unit_index(extremes) == unit_index).all()
    integers = values.cast(pl.Int64, strict=False)
    if is_single_unit and values.dtype.is_integer() and np.abs(extremes).max() * scale < 9e18:
        return integers * int(scale) if scale >= 1 else integers // 1000, format_name
    floats = numbers.cast(pl.Float64)
    unit_indexes = unit_index if is_single_unit else _infer_unit_index(floats.to_numpy())
    scales = pl.Series(np.full(len(floats), _MICROSECONDS_PER_UNIT[unit_indexes]))
    times = (floats * scales).round().cast(pl.Int64, strict=False)
    # Nanoseconds since 1970 have more digits than a float stores.
    return (integers // 1000).fill_null(times).zip_with(scales < 1, times), format_name


def _is_compact_date(number: float) -> bool:
    """Return whether `number` has the form YYYYMMDD, with optional hours, minutes and seconds."""
    return bool(re.fullmatch(r"(19|20)\d\d(\d\d){2,5}", f"{number:.0f}"))


def _infer_unit_index(numbers: Doubles | float) -> Longs:
    """Return the index in `_UNITS` of each epoch time's unit, inferred from its magnitude."""
    return _UNIT_THRESHOLDS.searchsorted(np.abs(numbers), side="right")
