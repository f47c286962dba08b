"""Encodes the parsed columns of a side table as the labels and numbers that models read."""

from dataclasses import replace

import numpy as np
import polars as pl

from shortlist.data.schema import Attribute, Column
from shortlist.kernels.arrays import CsrMatrix, Longs, compute_offsets

MAX_TOKENS_PER_ROW = 48
NUMBER_BIN_COUNT = 12


def build_attribute(column: Column, values: pl.Series) -> Attribute | None:
    """Build the attribute of `column` from its parsed `values`, which have a row per index.

    Return None if no label distinguishes rows, or if no two rows share one.
    """
    if values.dtype.is_float():
        numbers = values.drop_nulls().to_numpy()
        edges = np.unique(numbers)
        if len(edges) + values.has_nulls() < 2:
            return None
        if len(edges) > NUMBER_BIN_COUNT:
            quantiles = np.arange(NUMBER_BIN_COUNT) / NUMBER_BIN_COUNT
            edges = np.unique(np.quantile(numbers, quantiles, method="lower"))
        labels = [repr(edge) for edge in edges.tolist()]
        return Attribute(column.name, column.kind, labels, *_encode_values(labels, values))
    candidates = values.explode(empty_as_null=True).unique().drop_nulls().sort()
    rows, codes = _encode_labels(candidates, values)
    row_counts = np.bincount(codes, minlength=len(candidates))
    is_label = (row_counts > 1) & (row_counts < len(values))
    if not is_label.any():
        return None
    is_kept = is_label[codes]
    tokens = _build_tokens(rows[is_kept], (is_label.cumsum() - 1)[codes[is_kept]], len(values))
    return Attribute(column.name, column.kind, candidates.filter(is_label).to_list(), tokens, None)


def replace_attribute_values(attribute: Attribute, values: pl.Series) -> Attribute:
    """Return `attribute` with the parsed `values` encoded by its existing labels."""
    tokens, numbers = _encode_values(attribute.labels, values)
    return replace(attribute, tokens=tokens, numbers=numbers)


def _encode_values(labels: list[str], values: pl.Series) -> tuple[CsrMatrix, np.ndarray | None]:
    if not values.dtype.is_float():
        return _build_tokens(*_encode_labels(labels, values), len(values)), None
    numbers = values.to_numpy(writable=True)
    rows = np.flatnonzero(~np.isnan(numbers))
    codes = np.searchsorted(np.array(labels[1:], np.float64), numbers[rows], side="right")
    return _build_tokens(rows, codes, len(values)), numbers


def _encode_labels(labels: pl.Series | list[str], lists: pl.Series) -> tuple[Longs, Longs]:
    """Return the row and the code of each distinct, non-empty label in each of `lists`."""
    rows, codes = (
        pl.DataFrame({"label": lists.list.head(MAX_TOKENS_PER_ROW)})
        .with_row_index("row")
        .explode("label", empty_as_null=True)
        .filter(pl.col("label") != "")
        .select("row", pl.col("label").cast(pl.Enum(labels), strict=False).to_physical())
        .drop_nulls()
        .to_numpy()
        .T
    )
    # The keys are nearly sorted, so a stable sort finds duplicates far faster than hashing.
    keys = rows.astype(np.int64) * len(labels) + codes
    order = keys.argsort(kind="stable")
    duplicates = order[1:][np.diff(keys[order]) == 0]
    return np.delete(rows, duplicates), np.delete(codes, duplicates)


def _build_tokens(rows: Longs, codes: Longs, row_count: int) -> CsrMatrix:
    offsets = compute_offsets(np.bincount(rows, minlength=row_count))
    return CsrMatrix(offsets, codes.astype(np.int32), np.ones(len(codes), np.float32))
