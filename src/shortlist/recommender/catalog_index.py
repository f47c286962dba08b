"""Caches catalog-wide results for `where` and `cap`, to avoid a catalog scan per request."""

import operator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shortlist.data.catalog import Catalog
from shortlist.data.columns import parse_column
from shortlist.data.schema import Column
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Bools, Ints
from shortlist.pipeline.pipeline import Pipeline
from shortlist.recommender.controls import Condition

type ConditionKey = tuple[tuple[str, str], ...]  # each column's name, and its condition as JSON

MAX_CACHE_ENTRIES, MIN_CACHE_ENTRIES = 256, 8
MAX_CACHED_ITEMS = 40_000_000  # summed over the entries of one cache; up to 6 bytes per item

_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Matches(NamedTuple):
    """The items that satisfy the `where` conditions of a request."""

    is_match: Bools
    match_count: int
    mask: Bools  # the matches that are available
    backfill_order: Ints  # the available matches, most popular first


class CatalogIndex:
    """LRU caches over the catalog of `pipeline`. A miss costs one vectorized scan."""

    def __init__(self, pipeline: Pipeline) -> None:
        size = MAX_CACHED_ITEMS // len(pipeline.schema.items)
        cache = lru_cache(min(max(size, MIN_CACHE_ENTRIES), MAX_CACHE_ENTRIES))
        self.pipeline = pipeline
        self.get_matches = cache(partial(_find_matches, pipeline))
        self.get_groups = cache(partial(_compute_group_indexes, pipeline.catalog))
        self.get_capped_order = cache(partial(_prune_order, self.get_matches, self.get_groups))

    def __reduce__(self) -> tuple[Any, ...]:
        return CatalogIndex, (self.pipeline,)


def _find_matches(pipeline: Pipeline, conditions: ConditionKey) -> Matches:
    catalog, order = pipeline.catalog, pipeline.backfill_order
    is_match = np.ones(len(pipeline.schema.items), np.bool_)
    for name, condition_json in conditions:
        column = catalog.get_column(name)
        for operation, operand in Condition.model_validate_json(condition_json):
            if operand is not None:
                is_match &= _evaluate_condition(catalog, column, operation, operand)
    mask = is_match & pipeline.snapshot.is_available
    return Matches(is_match, int(is_match.sum()), mask, order[is_match[order]])


def _evaluate_condition(catalog: Catalog, column: Column, operation: str, operand: Any) -> Bools:
    """Mark the items that pass `operation`. A null value passes only `none_of`."""
    values = catalog.get_values(column)
    operands = _parse_operands(column, operand if isinstance(operand, list) else [operand])
    if operation in _COMPARISONS:
        if not values.dtype.is_float():
            raise ShortlistError(
                f"where: {operation} needs a number or date, and {column.name!r} is neither"
            )
        result: pl.Series = _COMPARISONS[operation](values, operands[0])
    elif column.kind == "text":  # compares the whole value, not its tokens
        result = catalog.text[column.name].str.to_lowercase().is_in(operands.implode())
    elif values.dtype.is_nested():
        result = values.list.eval(pl.element().is_in(operands.cast(pl.String).implode())).list.any()
    else:
        result = values.is_in(operands.cast(values.dtype).implode())
    passes: Bools = result.fill_null(False).to_numpy() != (operation == "none_of")
    return passes


def _parse_operands(column: Column, operands: list[Any]) -> pl.Series:
    texts = pl.Series([str(operand).strip() for operand in operands], dtype=pl.String)
    if column.kind == "text" or not operands:
        return texts.str.to_lowercase()
    values = parse_column(column, texts)
    if values.has_nulls():
        invalid = texts.filter(values.is_null())[0]
        raise ShortlistError(
            f"where: {column.name!r} holds {column.kind}s, and {invalid!r:.60} is not one"
        )
    return values if values.dtype.is_float() else values.explode(empty_as_null=True)


def _compute_group_indexes(catalog: Catalog, column_name: str) -> Ints:
    """Return the index of each item's value in the column `column_name`, or -1 for null."""
    ranks = catalog.text[catalog.get_column(column_name).name].str.to_lowercase().rank("dense")
    return ranks.fill_null(0).to_numpy().astype(np.int32) - 1


def _prune_order(
    get_matches: Any, get_groups: Any, conditions: ConditionKey, names: tuple[str, ...], depth: int
) -> Ints:
    """Keep the first `depth` matches with each combination of values of the columns `names`.

    Once a cap rejects an item, it rejects all later items with the same values, so the pruned items
    can never be recommended.
    """
    order: Ints = get_matches(conditions).backfill_order
    groups = pl.DataFrame([get_groups(name)[order] for name in names], orient="col")
    is_kept = groups.select(pl.int_range(pl.len()).over(groups.columns) < depth).to_series()
    return order.compress(is_kept.to_numpy())
