"""Retrieval of the items in the user's own history."""

import numpy as np
from pydantic import Field

from shortlist.components import SearchGrid, make_geometric_grid
from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, padded
from shortlist.kernels.history_features import count_history_items
from shortlist.kernels.workspace import get_workspace
from shortlist.sources.item_to_item import SparseSource


class Rebuy(SparseSource[Floats]):
    """Finds the items in the user's own history, by a time-decayed count of the user's events with
    each item. These are items to buy again, or items that were viewed and not yet bought.

    The state is a factor slightly above 1 for each item, which breaks ties by popularity.
    """

    kind = "rebuy"
    query_settings = ("half_life",)

    half_life: float = Field(8.0, gt=0, description="Half-life of an event's weight, in periods.")

    def applies(self, schema: Schema) -> bool:
        return schema.can_recommend_history_items

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"half_life": make_geometric_grid(self.half_life, 2.5)}

    def fit(self, log: Log) -> Floats:
        counts = log.compute_decayed_counts(2, targets_only=True)
        return (1 + 0.05 * np.log1p(counts)).astype(np.float32)

    def restock(self, state: Floats, old: Schema, new: Schema) -> Floats:
        return padded(state, len(new.items), 1)

    def score(self, state: Floats, queries: Queries, candidates: Candidates, out: Floats) -> None:
        self.gather_scores(state, queries, candidates, out[0])

    def get_sparse_scores(self, state: Floats, queries: Queries) -> CsrMatrix:
        half_life_seconds = self.half_life * queries.schema.task.period
        return queries.memoize(
            id(state),
            lambda: count_history_items(
                queries.select_counted_events(), half_life_seconds, state, get_workspace(len(state))
            ),
        )
