"""Normalizes user and item ids."""

import unicodedata
from numbers import Integral

import polars as pl

from shortlist.errors import ShortlistError

MAX_EXACT_FLOAT_INTEGER = 2**53
# The characters that `str.strip` removes. Polars' default set lacks U+001C to U+001F.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def normalize_id(value: object) -> str:
    """Return the id `value` as NFC text with no surrounding whitespace.

    `value` must be a string, an integer, or an integral float whose magnitude is below
    `MAX_EXACT_FLOAT_INTEGER`. Any other value, including a boolean, raises `ShortlistError`.
    """
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())  # constant time for ASCII
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_FLOAT_INTEGER:
        return str(int(value))
    raise ShortlistError(f"{value!r:.60} is not an id: give a string or an integer")


def normalize_ids(texts: pl.Series) -> pl.Series:
    """Apply `normalize_id` to the String column `texts`. An empty id becomes null."""
    texts = texts.str.strip_chars(_WHITESPACE)
    if (texts.str.len_bytes() > texts.str.len_chars()).any():
        texts = texts.str.normalize("NFC")
    return texts.set(texts == "", None)
