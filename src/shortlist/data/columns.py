"""Infers and parses the kinds of the columns of an item or user table.

A typed column is classified by its text, so that Parquet and CSV give the same model.
"""

import re

import polars as pl

from shortlist.data.schema import Column
from shortlist.parsing.blanks import is_blank, is_scalar_dtype
from shortlist.parsing.dates import parse_iso_dates
from shortlist.parsing.numbers import cast_to_numbers
from shortlist.parsing.timestamps import parse_timestamps

LIST_SEPARATOR = "|"
MIN_PARSED_SHARE = 0.98  # the share of non-blank values that must parse as numbers or dates

_CODE_WORDS = "(id|code|no|zip|postcode|category|type|class|group|brand|sku)s?"
_DATE_WORDS = "date|time|timestamp|ts|at|created|updated|released|launched|added|joined"


def cast_to_text(values: pl.Series, separator: str = LIST_SEPARATOR) -> pl.Series | None:
    """Cast `values` to stripped text with null for a blank, joining lists with `separator`.

    Return None for an unsupported dtype.
    """
    if isinstance(values.dtype, pl.List | pl.Array):
        inner_dtype = values.explode(empty_as_null=True).dtype
        if not is_scalar_dtype(inner_dtype) or inner_dtype.is_float():
            return None
        values = values.cast(pl.List(pl.String)).list.join(separator)
    if not is_scalar_dtype(values.dtype):
        return None
    text = values.cast(pl.String).str.strip_chars()
    return text.set(is_blank(text), None)


def is_date_name(name: str) -> bool:
    """Return whether the column `name` suggests a date."""
    return _has_word(name, _DATE_WORDS)


def infer_column(values: pl.Series, text: pl.Series, planned: Column | None = None) -> Column:
    """Infer the kind of `values`, whose `cast_to_text` result `text` has a non-blank value.

    `planned` is the column in an earlier read, or None. Its kind is kept if `text` parses as such.
    """
    name, text = values.name, text.drop_nulls()
    min_count = MIN_PARSED_SHARE * len(text)
    if values.dtype.is_nested():
        return Column(name, "list", LIST_SEPARATOR)
    if planned and planned.separator:  # the separator may have changed, or may not occur
        separator = _infer_string_column(text.str.to_lowercase()).separator
        return Column(name, "list", separator or planned.separator)
    if planned and parse_column(planned, text).count() >= min_count:
        return Column(name, planned.kind)
    numbers = cast_to_numbers(text).drop_nulls()
    if len(numbers) >= min_count:
        if is_date_name(name) and (numbers > 1e7).all():
            return Column(name, "date")
        return Column(name, "category" if _are_codes(text, numbers) else "number")
    if parse_iso_dates(text.head(20)).count() and parse_iso_dates(text).count() >= min_count:
        return Column(name, "date")
    return _infer_string_column(text.str.to_lowercase())


def parse_column(column: Column, text: pl.Series) -> pl.Series:
    """Parse `text` by the kind of `column`, with null for an invalid value.

    The result holds numbers, dates as seconds, or lists of lowercase labels.
    """
    if column.kind == "number":
        return cast_to_numbers(text)
    if column.kind == "date":
        return parse_iso_dates(text).fill_null(parse_timestamps(cast_to_numbers(text))) / 1e6
    if (text.str.len_bytes() > text.str.len_chars()).any():
        text = text.str.normalize("NFC" if column.kind == "text" else "NFKC")
    text = text.str.to_lowercase()
    if column.kind == "text":
        return text.str.extract_all(r"\w\w+")
    if column.kind == "list":
        return text.str.split(column.separator).list.eval(pl.element().str.strip_chars())
    # pandas converts an integer column to floats if a value is missing.
    return text.str.replace(r"^(\d+)\.0$", "$1").reshape((-1, 1)).arr.to_list()


def _has_word(name: str, pattern: str) -> bool:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(re.search(f"(^|[^a-z])({pattern})([^a-z]|$)", snake_case))


def _are_codes(text: pl.Series, numbers: pl.Series) -> bool:
    """Return whether `numbers` are integer codes of categories, which have no order."""
    if not (numbers == numbers.floor()).all():
        return False
    codes = numbers.unique().to_numpy()
    is_enumeration = len(codes) > 10 and 0 <= codes.min() <= 1 and codes.max() <= len(codes)
    has_leading_zero = text.str.contains(r"^0\d").any()
    return bool(_has_word(text.name, _CODE_WORDS) or has_leading_zero or is_enumeration)


def _infer_string_column(text: pl.Series) -> Column:
    distinct = text.unique()
    for separator in "|;,":
        if distinct.str.contains(separator, literal=True).sum() > 0.2 * len(distinct):
            # List entries recur across rows, unlike the comma-separated clauses of free text.
            entries = distinct.str.split(separator).explode(empty_as_null=True).str.strip_chars()
            if separator == LIST_SEPARATOR or entries.n_unique() < 0.5 * len(entries):
                return Column(text.name, "list", separator)
    has_phrases = distinct.str.contains(r"\w\W+\w").sum() > 0.5 * len(distinct)
    is_text = has_phrases and len(distinct) > max(0.3 * len(text), 12)
    return Column(text.name, "text" if is_text else "category")
