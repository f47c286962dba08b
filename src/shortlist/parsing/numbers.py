"""Parses formatted numbers: with a currency, thousands separators or a decimal comma."""

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.parsing.blanks import is_blank

DECIMAL_MARKS = (".", ",")

_CURRENCY_PATTERN = r"^[A-Z]{3}\b|\b[A-Z]{3}$|^[A-Z]{1,2}\$|\p{Sc}|kr\.?$|zł$|Kč$"


def cast_to_numbers(values: pl.Series) -> pl.Series:
    """Cast `values` to Float64, with null for each value that is not a finite number."""
    if not values.dtype.is_numeric():
        values = values.cast(pl.String, strict=False).str.strip_chars()
    numbers = values.cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def parse_numbers(values: pl.Series, decimal_mark: str | None = None) -> pl.Series:
    """Parse `values` as Float64, with null for a blank.

    `decimal_mark` is "." or ",", or None to infer it from the whole column. An invalid or ambiguous
    value raises `ShortlistError`, and the caller must prefix the message with the column name.
    """
    numbers = cast_to_numbers(values)
    is_plain = numbers.count() == values.count() or is_blank(values).sum() == numbers.null_count()
    if is_plain and decimal_mark != ",":
        return numbers
    text = values.cast(pl.String)
    distinct = text.filter(~is_blank(text)).unique(maintain_order=True)
    candidates = [_parse_formatted(distinct, decimal_mark or mark) for mark in DECIMAL_MARKS]
    best, alternative = sorted(candidates, key=pl.Series.null_count)
    if best.has_nulls():
        raise ShortlistError(
            f"contains {distinct.filter(best.is_null())[0]!r:.60}, which is not a number: "
            "write it as 1234.5 or leave it blank"
        )
    if not alternative.has_nulls() and not best.equals(alternative):
        raise ShortlistError(
            f"contains {distinct.filter(best != alternative)[0]!r:.60}, which may have a "
            "thousands separator or a decimal separator: write it as 1234 or 1.234"
        )
    return text.replace_strict(distinct, best, default=None, return_dtype=pl.Float64)


def _parse_formatted(text: pl.Series, decimal: str) -> pl.Series:
    """Parse `text` with the decimal mark `decimal`. Invalid values become null."""
    thousands = "," if decimal == "." else "."
    text = text.str.normalize("NFKC").str.strip_chars().str.replace_all(_CURRENCY_PATTERN, "")
    text = text.str.replace_all(r"(\d)[ '\x{2019}](\d{3})", "$1$2").str.strip_chars()
    # A Unicode minus sign, or the accounting notation for a negative amount.
    text = text.str.replace(r"^\x{2212}", "-").str.replace(r"^\(([^()]*)\)$", "-$1")
    pattern = rf"^[-+]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?$"
    text = text.str.extract(pattern, 0).str.replace_many([thousands, decimal], ["", "."])
    return text.cast(pl.Float64, strict=False)
