"""The column name aliases and the known file layouts, which `layouts.toml` lists."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from shortlist.settings import read_toml


@dataclass(frozen=True)
class Layout:
    """How to recognize and read the files of one dataset or export format."""

    name: str = ""
    file_patterns: dict[str, str] = field(default_factory=dict)  # globs, by table role
    auxiliary_patterns: Sequence[str] = ()  # globs of the files that contain no table
    required_columns: Sequence[str] = ()  # the column names that identify the layout
    start_pattern: str | None = None  # a regular expression that matches the file's first bytes
    separator: str | None = None
    is_quoted: bool = True
    encoding: str = "utf-8"
    header: Sequence[str] = ()  # column names, for a file with no header row
    columns: dict[str, str] = field(default_factory=dict)  # column names, by role
    name_suffix_pattern: str | None = None  # removed from each column name
    list_column_pattern: str | None = None  # matches the columns of space-separated lists
    null_value: str | None = None
    hidden_column: str | None = None  # a column that is the negation of `available`
    # A grouping column. Only the first row of each group is complete, so it is forward-filled.
    forward_fill_group: str | None = None


def normalize_name(name: str) -> str:
    """Return the column `name` case-folded, and without whitespace or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


_DEFINITIONS = read_toml(Path(__file__).with_suffix(".toml"))

NO_LAYOUT = Layout()
LAYOUTS = [Layout(name, **table) for name, table in _DEFINITIONS["layouts"].items()]
COLUMN_ALIASES = {
    role: [set(map(normalize_name, tier)) for tier in tiers]
    for role, tiers in _DEFINITIONS["aliases"].items()
}


def match_first_bytes(head: bytes) -> Layout:
    """Return the layout of a file that starts with `head`, or `NO_LAYOUT`."""
    head += b"\n"  # the patterns match whole lines
    for layout in LAYOUTS:
        if layout.start_pattern and re.match(layout.start_pattern.encode(), head):
            return layout
    return NO_LAYOUT


def match_columns(columns: Iterable[str]) -> Layout:
    """Return the layout of a table with the column names `columns`, or `NO_LAYOUT`."""
    names = set(map(normalize_name, columns))
    for layout in LAYOUTS:
        if layout.required_columns and names >= set(map(normalize_name, layout.required_columns)):
            return layout
    return NO_LAYOUT


def is_attribute_name(name: str) -> bool:
    """Return whether an event column called `name` usually describes the item."""
    return bool(re.fullmatch(_DEFINITIONS["item_attributes"], normalize_name(name)))


def is_auxiliary_file(name: str) -> bool:
    """Return whether the file name `name` matches the `auxiliary_patterns` of any layout."""
    patterns = (pattern for layout in LAYOUTS for pattern in layout.auxiliary_patterns)
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)


def find_known_columns(role: str, columns: Iterable[str]) -> list[str]:
    """Return the names in `columns` that are aliases of `role`, in the first tier with a match."""
    # A unit, as in "Price (USD)", is not part of the name.
    keys = {name: normalize_name(re.sub(r"\([^()]*\)\s*$", "", name)) for name in columns}
    for tier in COLUMN_ALIASES[role]:
        if matches := [name for name, key in keys.items() if key in tier]:
            return matches
    return []
