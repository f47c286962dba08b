"""Finds items and users for the playground."""

from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from shortlist.recommender.model import Recommender
from shortlist.serving.schemas import BrowseReply, Item

MAX_BROWSE_RESULTS = 24

_SEARCH_INDEXES: WeakKeyDictionary[Recommender, tuple[pl.Series, list[int]]] = WeakKeyDictionary()


def browse_model(model: Recommender, search_text: str, item_ids: list[str] | None) -> BrowseReply:
    """List some users of `model`, and the items that have `item_ids`, in popularity order.

    If `item_ids` is None or empty, list the items whose id or title contains `search_text`.
    """
    if model not in _SEARCH_INDEXES:
        _SEARCH_INDEXES[model] = _build_search_index(model)
    item_texts, user_indexes = _SEARCH_INDEXES[model]
    schema, snapshot = model.pipeline.schema, model.pipeline.snapshot
    if item_ids:
        indexes = schema.items.get_indexes(item_ids)
        ranks = np.unique(snapshot.popularity_rank[indexes[indexes >= 0]])
    else:
        is_match = item_texts.str.contains(search_text.lower(), literal=True)
        ranks = is_match.arg_true()[:MAX_BROWSE_RESULTS].to_numpy()
    items = [
        Item(item_id=schema.items.get_id(item_idx), title=model.pipeline.catalog.titles[item_idx])
        for item_idx in snapshot.popularity_order[ranks].tolist()
    ]
    # User ids are not cached, because a deletion erases them in a loaded model.
    user_ids = [*filter(None, map(schema.users.get_id, user_indexes))]
    return BrowseReply(model=model.name, items=items, users=user_ids)


def _build_search_index(model: Recommender) -> tuple[pl.Series, list[int]]:
    """Return each item's lowercase id and title in popularity order, and some user indexes.

    The indexes are those of the first `MAX_BROWSE_RESULTS` users that have events.
    """
    pipeline = model.pipeline
    titles = pl.Series(pipeline.catalog.titles, dtype=pl.String).fill_null("")
    texts = (pl.Series(pipeline.schema.items.texts) + "\n" + titles).str.to_lowercase()
    user_indexes = np.flatnonzero(np.diff(model.events.offsets))[:MAX_BROWSE_RESULTS]
    return texts[pipeline.snapshot.popularity_order], user_indexes.tolist()
