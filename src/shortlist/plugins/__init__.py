"""The plugin API: everything that a third-party `Source` or `Feature` needs to import."""

import numpy as np

from shortlist.components import Feature, Source
from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Bools, Candidates, Floats, Ints, padded, row_of_each
from shortlist.plugins.contract import check_contract

__all__ = [
    "Bools",
    "Candidates",
    "Feature",
    "Floats",
    "Ints",
    "Log",
    "Queries",
    "Schema",
    "Source",
    "check_contract",
    "padded",
    "row_of_each",
    "top_items",
]


def top_items(scores: Floats, allowed: Bools, k: int) -> Ints:
    """Return the `k` allowed items with the highest `scores`, in the format of `retrieve`.

    `allowed` is a mask of shape (queries, items). `scores` has the same shape, or (items,). A score
    may be negative. An item whose score is NaN or -inf is never returned. Rows are padded with -1.
    """
    keys = np.where(allowed, -scores, np.inf)
    items = np.argpartition(keys, min(k, keys.shape[1]) - 1)[:, :k]
    keys = np.take_along_axis(keys, items, 1)
    order = np.lexsort((items, keys))
    items = np.take_along_axis(np.where(keys < np.inf, items, -1), order, 1)
    return padded(items.astype(np.int32), k, -1, axis=1)
