"""Detects columns of personal contact data, by their names and by their values."""

import re
import unicodedata
from pathlib import Path
from typing import Literal

import polars as pl

from shortlist.data.columns import cast_to_text, is_date_name
from shortlist.settings import read_toml

# The entity that a table's rows describe. An event may describe its user and its item.
type Subject = Literal["user", "item", "event"]

SAMPLE_SIZE = 2000
MIN_EMAIL_SHARE = 0.02
MIN_MATCH_SHARE = 0.2  # low, because the patterns cover only common formats
MIN_DISTINCT_COUNT = 20  # for a rule that depends on nearly all values being distinct
MIN_CATEGORY_ROW_COUNT = 5  # exceeds the size of a typical household, which shares an address
MAX_EVENT_CATEGORY_COUNT = 10  # low, because a joined export repeats each user's contact data

_RULES = read_toml(Path(__file__).with_suffix(".toml"))


def is_personal_column(values: pl.Series, subject: Subject) -> bool:
    """Return whether `values`, from a table whose rows describe `subject`, are contact data.

    An item's own name, title or address is not personal.
    """
    name, text = _normalize_column_name(values.name), cast_to_text(values)
    if text is None or not text.count():
        return False
    sample = text.drop_nulls().gather_every(1 + text.count() // SAMPLE_SIZE)
    if _compute_match_share(sample, "flag") == 1:
        return False
    if _matches_values(sample, "email", "international_phone"):
        return True
    is_customer_column = _matches_name(name, "customer")
    is_item_column = subject == "item" or (subject == "event" and _matches_name(name, "item_name"))
    if is_item_column and not is_customer_column:
        return False
    if _matches_name(name, "count") and _compute_match_share(sample, "count") == 1:
        return False
    if not _matches_name(name, "name_part") and _is_categorical(text, subject):
        return False
    if is_customer_column or _matches_name(name, "person_name") or _matches_name(name, "contact"):
        return True
    if subject == "event":
        return False
    has_emails = _compute_match_share(sample, "email") >= MIN_EMAIL_SHARE
    if has_emails or _matches_values(sample, "street", "ip"):
        return True
    if _matches_name(name, "coarse"):
        return False
    if not is_date_name(values.name):
        distinct = text.drop_nulls().unique()
        kind = "local_phone_digits" if _matches_name(name, "phone_hint") else "phone_digits"
        share = _compute_match_share(distinct, kind)
        if share >= 0.8 > _compute_match_share(distinct, "epoch_time"):
            return True
    return _matches_values(sample, "phone") or _has_person_names(sample)


def quote_value(text: str) -> str:
    """Quote `text` for a message, or return a placeholder if it resembles contact data."""
    values = pl.Series([text])
    if _matches_values(values, "email"):
        return "an e-mail address"
    if _matches_values(values, "phone", "international_phone") and not text.isdigit():
        return "a phone number"
    return "a street address" if _matches_values(values, "street") else f"{text!r:.60}"


def _normalize_column_name(name: str) -> str:
    """Return `name` in snake case, with no accents, digits or bracketed unit."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|\([^()]*\)\s*$", "_", name)
    name = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name.casefold()))
    return "_".join(re.findall(r"[^\W\d_]+", name))


def _matches_name(name: str, kind: str) -> bool:
    return bool(re.fullmatch(_RULES["column_names"][kind], name, re.VERBOSE))


def _compute_match_share(sample: pl.Series, kind: str) -> float:
    return int(sample.str.contains(f"(?x){_RULES['values'][kind]}").sum()) / len(sample)


def _matches_values(sample: pl.Series, *kinds: str) -> bool:
    return any(_compute_match_share(sample, kind) >= MIN_MATCH_SHARE for kind in kinds)


def _is_categorical(text: pl.Series, subject: Subject) -> bool:
    """Return whether `text` has few distinct values, most of which occur in many rows.

    Each distinct value counts once, so blanks or a frequent placeholder cannot hide contact data.
    """
    max_count = MAX_EVENT_CATEGORY_COUNT if subject == "event" else 2 * text.count() ** 0.5
    row_counts = text.drop_nulls().unique_counts()
    shared_count = (row_counts >= MIN_CATEGORY_ROW_COUNT).sum()
    return len(row_counts) <= max_count and shared_count > len(row_counts) / 2


def _has_person_names(sample: pl.Series) -> bool:
    distinct = sample.unique()
    words = distinct.str.to_lowercase().str.extract_all(r"\p{L}+")
    has_common_name = words.list.eval(pl.element().is_in(_RULES["common_names"].split())).list.any()
    common_count = (has_common_name & (words.list.len() <= 4)).sum()
    if common_count >= max(2, len(distinct) / 10):
        return True
    # Names that are not in `common_names` are detected as mostly unique, capitalized phrases.
    return (
        len(distinct) >= max(MIN_DISTINCT_COUNT, 0.8 * len(sample))
        and _compute_match_share(distinct, "full_name") >= 0.8
    )
