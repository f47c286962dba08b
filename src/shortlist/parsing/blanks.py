"""Detects blank cells and scalar column types."""

import polars as pl

_BLANK_PATTERN = r"^\s*(?i:na|#?n/a|nan|null|\\n|0000-00-00(?: 00:00:00)?)?\s*$"
_SCALAR_DTYPES = (pl.Date, pl.Datetime, pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null)


def is_scalar_dtype(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a number, date, text, boolean or null type."""
    return dtype.is_numeric() or dtype in _SCALAR_DTYPES


def is_blank(values: pl.Series) -> pl.Series:
    """Return a mask of the `values` that are null, NaN, whitespace or a marker such as "N/A"."""
    if values.dtype == pl.String:
        return values.str.contains(_BLANK_PATTERN).fill_null(True)
    return values.is_nan().fill_null(True) if values.dtype.is_float() else values.is_null()
