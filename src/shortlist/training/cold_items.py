"""Keeps a fit independent of a large number of items that have no events.

Such items are excluded from the fit, and then appended as `Recommender.with_catalog` would.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from shortlist.data.log import Log
from shortlist.data.vocabulary import Vocabulary
from shortlist.kernels.arrays import Ints, take_rows
from shortlist.pipeline.updates import update_catalog
from shortlist.recommender.model import Recommender, compute_model_name

MAX_FITTED_COLD_ITEM_COUNT = 50_000
MIN_DATED_SAMPLE_SIZE = 5000


def fit_with_deferred_cold_items(log: Log, fit: Callable[[Log], Recommender]) -> Recommender:
    """Return `fit(log)`. If many items have no events, append most of them after the fit.

    An item with no events is a candidate in a label window only if it has a listing date. The
    newest such items stay in the fit, so that the ranker still learns from cold-start negatives.
    """
    is_fitted = log.counts > 0
    if log.n_items - is_fitted.sum() <= MAX_FITTED_COLD_ITEM_COUNT:
        return fit(log)
    dated_items = np.flatnonzero(~is_fitted & np.isfinite(log.listed_from))
    newest_first = dated_items[np.argsort(-log.listed_from[dated_items], kind="stable")]
    is_fitted[newest_first[: max(is_fitted.sum(), MIN_DATED_SAMPLE_SIZE)]] = True
    order = np.argsort(~is_fitted, kind="stable").astype(np.int32)
    model, full_log = fit(_take_items(log, order[: is_fitted.sum()])), _take_items(log, order)
    pipeline = update_catalog(model.pipeline, full_log.schema, full_log.catalog)
    name = compute_model_name(pipeline, model.ranker, model.events)
    return replace(model, pipeline=pipeline, name=name)


def _take_items(log: Log, items: Ints) -> Log:
    """Return `log` with only `items`, renumbered by position.

    `items` must include every item that has events.
    """
    schema, catalog, new_indexes = log.schema, log.catalog, np.zeros(log.n_items, np.int32)
    new_indexes[items] = np.arange(len(items))
    attributes = [
        replace(
            attribute,
            tokens=take_rows(attribute.tokens, items),
            numbers=None if attribute.numbers is None else attribute.numbers[items],
        )
        for attribute in schema.item_attributes
    ]
    vocabulary = Vocabulary([*map(schema.items.get_id, items.tolist())])
    catalog = replace(
        catalog.with_availability(catalog.get_explicit_availability().gather(items)),
        text=catalog.text[items] if catalog.columns else catalog.text,
        newest_titles=None if catalog.newest_titles is None else catalog.newest_titles[items],
    )
    return replace(
        log,
        schema=replace(schema, items=vocabulary, item_attributes=attributes),
        catalog=catalog,
        events=log.events._replace(item_idx=new_indexes[log.events.item_idx]),
        listed_from=log.listed_from[items],
    )
