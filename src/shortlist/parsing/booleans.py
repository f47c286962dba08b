"""Parses boolean values."""

import polars as pl

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True)
_BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "0"], False)


def parse_booleans(values: pl.Series, *extra_false_values: str) -> pl.Series:
    """Parse `values` as Boolean in any letter case, with null for a blank or invalid value.

    `extra_false_values` are additional lowercase strings to parse as False.
    """
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    text = text.str.replace(r"[.,]0{1,2}$", "")
    booleans = _BOOLEANS | dict.fromkeys(extra_false_values, False)
    return text.replace_strict(booleans, default=None, return_dtype=pl.Boolean)
