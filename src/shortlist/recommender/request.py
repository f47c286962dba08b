"""A validated request, and its resolution against one model's catalog."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from shortlist.data.vocabulary import Vocabulary
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Ints
from shortlist.kernels.item_filter import hash_items
from shortlist.pipeline.executor import Constraints
from shortlist.recommender.catalog_index import CatalogIndex, ConditionKey
from shortlist.recommender.controls import Controls
from shortlist.recommender.history import HistoryEvent
from shortlist.settings import validate_settings

MAX_RESULT_COUNT = 100_000
MAX_EXHAUSTIVE_ITEM_COUNT = 1000  # if at most this many items pass the filters, all are scored

_DEFAULT_CONTROLS = Controls()


class Request(NamedTuple):
    """A validated recommendation request. Its values are not validated again."""

    user_id: str | int | None = None
    k: int = 10
    controls: Controls = _DEFAULT_CONTROLS
    history: Sequence[str | HistoryEvent] | None = None  # oldest first, after the stored events
    candidates: Sequence[str] = ()  # for the scenario `caller-list`


class ResolvedRequest(NamedTuple):
    """A request in terms of item indexes, which `items` maps back to ids."""

    k: int
    constraints: Constraints
    items: Vocabulary
    catalog_index: CatalogIndex
    controls: Controls = _DEFAULT_CONTROLS
    conditions: ConditionKey = ()
    unknown_items: Sequence[str] = ()


def parse_request(k: int, controls: dict[str, Any]) -> Request:
    """Validate a Python caller's `k` and the keyword arguments `controls`."""
    is_integer = isinstance(k, int | Integral) and not isinstance(k, bool)
    if not (is_integer and 1 <= k <= MAX_RESULT_COUNT):
        raise ShortlistError(f"k is {k!r:.40}: give an integer from 1 to {MAX_RESULT_COUNT:,}")
    validated = validate_settings(Controls, controls) if controls else _DEFAULT_CONTROLS
    return Request(None, int(k), validated)


def resolve_controls(index: CatalogIndex, request: Request) -> ResolvedRequest:
    """Resolve the filters of `request`, using the cached catalog scans of `index`."""
    controls, pipeline = request.controls, index.pipeline
    items, where = pipeline.schema.items, controls.where or {}
    conditions = tuple([(name, where[name].model_dump_json()) for name in where])
    for name in controls.cap or ():
        index.get_groups(name)  # raises for an unknown column
    matches, unknown_items = index.get_matches(conditions), []
    constraints = Constraints(matches.mask, matches.backfill_order)
    if conditions or controls.exclude or controls.only is not None:
        excluded, passing = find_indexes(items, controls.exclude or ()), None
        if controls.only is None:
            order, shared_set = matches.backfill_order, hash_items(excluded)
            if matches.match_count - matches.is_match[excluded].sum() <= MAX_EXHAUSTIVE_ITEM_COUNT:
                passing = np.sort(order)
        else:
            unknown_items = [item_id for item_id in controls.only if item_id not in items]
            listed = np.setdiff1d(find_indexes(items, controls.only), excluded, assume_unique=True)
            order = listed[pipeline.snapshot.popularity_rank[listed].argsort()]
            shared_set = hash_items(listed)
            if matches.is_match[listed].sum() <= MAX_EXHAUSTIVE_ITEM_COUNT:
                passing = listed[matches.mask[listed]]
        # Explanations need retrieval, since they name the sources that retrieved an item.
        skips_retrieval = passing is not None and not controls.explain
        constraints = Constraints(
            matches.mask, order, shared_set, controls.only is not None, passing, skips_retrieval
        )
    k = min(request.k, len(items))
    return ResolvedRequest(k, constraints, items, index, controls, conditions, unknown_items)


def resolve_candidates(index: CatalogIndex, request: Request) -> ResolvedRequest:
    """Resolve the caller-supplied candidates of `request`.

    They are indexed by position, since an id may be repeated or missing from the catalog of
    `index`.
    """
    items = Vocabulary(list(request.candidates[: request.k]))
    positions = np.arange(len(items), dtype=np.int32)
    constraints = Constraints(positions >= 0, positions, extra_candidates=positions)
    return ResolvedRequest(len(items), constraints, items, index)


def find_indexes(vocabulary: Vocabulary, ids: Sequence[str]) -> Ints:
    """Return the sorted indexes of all entries of `vocabulary` that have one of the `ids`."""
    indexes = {index for text in ids for index in vocabulary.get_all_indexes(text)}
    return np.array(sorted(indexes), np.int32)
