"""Finds the header among a table's first rows, and drops the rows that contain no data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.io.layouts import COLUMN_ALIASES, find_known_columns, match_columns, normalize_name
from shortlist.io.limits import MAX_COLUMN_COUNT, check_column_count
from shortlist.io.read_request import ReadRequest

HEADER_SEARCH_ROWS = 51  # up to 50 preamble rows, and the header
EMPTY_ROWS, PREAMBLE_LINES = "empty rows", "lines above the header"

_MAX_NAME_LENGTH = 200
_REQUIRED_ID_ROLES = {"items": ["item"], "users": ["user"]}


class HeaderScore(NamedTuple):
    """The evidence that a row is the header. Scores are compared lexicographically."""

    id_count: int  # required id columns that the row names
    has_explicit_id: bool  # has a name like `item_id`; unlike `movie`, it is never a cell value
    non_empty_count: int


def find_header(rows: Sequence[Sequence[str]], request: ReadRequest) -> tuple[int, HeaderScore]:
    """Return the index of the header in `rows`, and its score for the table role in `request`.

    The header is the first row with the highest score. If no row names an id column, it is the
    first row whose non-empty cell count exceeds half of the maximum.
    """
    scores = [_score_row(cells, request) for cells in rows]
    best = max(scores)  # a preamble line such as "Product,all" names an id too, but has fewer cells
    if not best.id_count and best.non_empty_count:
        best = next(score for score in scores if 2 * score.non_empty_count > best.non_empty_count)
    return scores.index(best), best


def _score_row(cells: Sequence[str], request: ReadRequest) -> HeaderScore:
    cells = [cell[:_MAX_NAME_LENGTH] for cell in cells[: MAX_COLUMN_COUNT + 1] if cell.strip()]
    names = set(map(normalize_name, cells))
    requested_names = names.intersection(map(normalize_name, request.id_columns))
    layout_roles = match_columns(cells).columns
    roles = _REQUIRED_ID_ROLES.get(request.role, ["user", "item"])
    id_count = len(requested_names) + sum(
        role in layout_roles or bool(find_known_columns(role, cells)) for role in roles
    )
    if request.role == "events":
        return HeaderScore(min(id_count, 2), False, len(cells))
    explicit_names = {"id"}.union(requested_names, *(COLUMN_ALIASES[role][0] for role in roles))
    has_explicit_id = bool(names & explicit_names)
    return HeaderScore(int(id_count > 0 or has_explicit_id), has_explicit_id, len(cells))


def make_schema(cells: Sequence[str]) -> pl.Schema:
    """Return a schema with a String column for each of the header's `cells`. Reject duplicates."""
    check_column_count(len(cells))
    names = [" ".join(cell.split()) or f"column {number}" for number, cell in enumerate(cells, 1)]
    # Polars would interpret these names as a wildcard or a regular expression.
    names = [f"({name})" if re.fullmatch(r"\*|\^.*\$", name) else name for name in names]
    if len(set(names)) < len(names):
        duplicate = max(names, key=names.count)
        raise ShortlistError(f"two columns are named {duplicate!r:.60}: remove or rename one")
    return pl.Schema(dict.fromkeys(names, pl.String))


def drop_non_data_rows(frame: pl.DataFrame, request: ReadRequest) -> pl.DataFrame:
    """Drop the empty rows of `frame`, and the repeated headers of concatenated files.

    The numbers of dropped rows are added to `request.skipped_counts`.
    """
    column = frame.to_series()
    if not (column.has_nulls() or (column == "").any() or (column == column.name).any()):
        return frame
    is_empty = pl.all_horizontal(pl.all().fill_null("") == "")
    is_header = pl.all_horizontal(pl.col(name).eq_missing(name) for name in frame.columns)
    for reason, condition in ((EMPTY_ROWS, is_empty), ("copies of the header", is_header)):
        row_count, frame = frame.height, frame.remove(condition)
        request.skipped_counts[reason] += row_count - frame.height
    return frame
