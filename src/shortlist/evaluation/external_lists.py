"""Reads the lists that an external system produced for the test users."""

from collections import Counter

import numpy as np
import polars as pl

from shortlist.io.tables import Table
from shortlist.kernels.arrays import Ints
from shortlist.parsing.blanks import is_scalar_dtype
from shortlist.parsing.numbers import cast_to_numbers
from shortlist.splitting.backtests import Split
from shortlist.splitting.label_windows import compute_seen_mask

ID_COLUMNS = ("user_id", "item_id")


def read_external_lists(table: Table, splits: list[Split], k: int) -> tuple[list[Ints], list[str]]:
    """Return `table` as lists for each of `splits`, and notes on the rows that were adjusted.

    Each array has shape (query_count, `k`) and is padded with -1. As for the built-in systems,
    duplicate items count once, and if repeats are excluded, seen items are removed before ranking.
    """
    rows = pl.DataFrame({name: table.parse_id_column(name) for name in ID_COLUMNS})
    sort_key, notes = _read_sort_key(table)
    periods = table.parse_number_column("period")
    if periods is None and len(splits) > 1:
        raise table.make_error("a backtest needs a 'period' column, from 1 as in the export")
    valid_rows = (
        rows.with_columns(sort_key=sort_key, period=1 if periods is None else periods)
        .drop_nulls()
        .sort("sort_key", maintain_order=True)
        .unique(["period", "user_id", "item_id"], keep="first", maintain_order=True)
    )
    counts = Counter({"incomplete or duplicate rows were dropped": len(rows) - len(valid_rows)})
    lists = [
        _build_lists(valid_rows.filter(period=period), split, k, counts)
        for period, split in enumerate(splits, 1)
    ]
    if any(period_lists.max() < 0 for period_lists in lists):
        raise table.make_error(
            "no row pairs a test user with a known item: write ids as the log does, for the "
            "users that --export-split lists"
        )
    return lists, notes + [f"{table.name}: {count:,} {text}" for text, count in (+counts).items()]


def _read_sort_key(table: Table) -> tuple[pl.Series, list[str]]:
    """Return an ascending sort key for the rows of `table`, and notes for the report.

    Without a rank, position or score column, the key is the row index, and a note says so.
    """
    for name, sign in (("rank", 1), ("position", 1), ("score", -1)):
        if (values := table.parse_number_column(name)) is not None and values.count():
            return sign * values, []
    key_columns = [*map(table.require_column, ID_COLUMNS), table.find_column("period")]
    for values in table.frame.drop(column.name for column in key_columns if column is not None):
        may_be_number = is_scalar_dtype(values.dtype) and not values.dtype.is_temporal()
        if may_be_number and cast_to_numbers(values).count() == len(values):
            raise table.make_error(
                f"column {values.name!r} may order the lists: name it rank or score, or remove it"
            )
    return pl.int_range(table.frame.height, eager=True), [f"{table.name}: lists follow row order"]


def _build_lists(rows: pl.DataFrame, split: Split, k: int, counts: Counter[str]) -> Ints:
    """Convert the sorted `rows` of one period to lists, and add the adjustments to `counts`."""
    log, window = split.train_log, split.window
    rows = rows.select(
        query_idx=_encode_ids("user_id", split.user_ids),
        item_idx=_encode_ids("item_id", pl.Series(log.schema.items.texts)).fill_null(-1),
    ).drop_nulls()
    counts["test users have no list, and score zero"] += len(window) - rows["query_idx"].n_unique()
    if not log.schema.task.repeats:
        query_idx, item_idx = rows.to_numpy().T
        user_idx = window.user_idx[query_idx]
        seen_mask = compute_seen_mask(log, log.events.offsets[1:], user_idx, item_idx)
        counts["entries were already seen, and were removed"] += int(seen_mask.sum())
        rows = rows.filter(~seen_mask)
    rows = rows.with_columns(rank=pl.row_index().over("query_idx")).filter(pl.col("rank") < k)
    query_idx, item_idx, ranks = rows.to_numpy().T
    counts["entries are unknown items, and count as misses"] += int((item_idx < 0).sum())
    lists = np.full((len(window), k), -1, np.int32)
    lists[query_idx, ranks] = item_idx
    return lists


def _encode_ids(column: str, ids: pl.Series) -> pl.Expr:
    """Map `column` to indexes in `ids`, and other values to null."""
    return pl.col(column).replace_strict(ids, range(len(ids)), default=None, return_dtype=pl.Int32)
