"""Sources that store each item's nearest neighbors, and so scale to a catalog of any size."""

import numpy as np
from pydantic import Field

from shortlist.components import MemoryEstimate, SearchGrid
from shortlist.data.log import Log
from shortlist.data.schema import Attribute, Schema
from shortlist.kernels.arrays import (
    Candidates,
    CsrMatrix,
    Floats,
    pad_offsets,
    row_of_each,
    take_rows,
)
from shortlist.kernels.cooccurrence import PairWeights, Sequences, index_sequences
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.kernels.profiles import mark_last_occurrences, multiply_sparse, score_by_product
from shortlist.kernels.top_k import prune_rows
from shortlist.kernels.workspace import get_index_range, get_workspace
from shortlist.sources.grouped import GroupedSource
from shortlist.sources.item_to_item import DECAY_DESCRIPTION, RecencyWeightedSource
from shortlist.sources.pair_sums import compute_top_pairs, make_uniform_weights


class NeighborSource(RecencyWeightedSource[CsrMatrix]):
    """A source whose state is a sparse item-item matrix with up to `neighbours` entries per row."""

    is_warm_startable = True

    neighbours: int = Field(100, ge=1, le=5000, description="Neighbors stored per item.")
    shrink: float = Field(
        5.0, ge=0, description="Events added to the counts that normalize a similarity."
    )

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"decay": sorted({0.3, 0.6, 0.8, 0.93, 0.98, 1.0, self.decay})}

    def estimate_memory(self, log: Log) -> MemoryEstimate:
        return MemoryEstimate(8 * min(self.neighbours * log.n_items, 20 * log.n_events))

    def restock(self, state: CsrMatrix, old: Schema, new: Schema) -> CsrMatrix:
        return state._replace(offsets=pad_offsets(state.offsets, len(new.items)))

    def multiply_profiles(self, state: CsrMatrix, profiles: CsrMatrix) -> CsrMatrix:
        return multiply_sparse(profiles, state, get_workspace(len(state.offsets) - 1))

    def score_profiles(
        self, state: CsrMatrix, profiles: CsrMatrix, candidates: Candidates, out: Floats
    ) -> None:
        score_by_product(profiles, state, candidates, out)

    def _compute_neighbors(self, sequences: Sequences, weights: PairWeights) -> CsrMatrix:
        """Return each item's top pair sums, divided by the square root of both popularities."""
        popularity = np.diff(sequences.occurrence_offsets)
        scale = (1 / np.sqrt(np.maximum(popularity + self.shrink, 1))).astype(np.float32)
        rows = get_index_range(len(scale))
        matrix = compute_top_pairs(sequences, weights, rows, scale, self.neighbours)
        return matrix._replace(values=matrix.values * np.repeat(scale, np.diff(matrix.offsets)))


class ItemKnn(NeighborSource):
    """Finds items that have the same users as those in the history, by cosine similarity."""

    kind = "item-knn"

    # This limit keeps the cost linear in the length of a history.
    reach: int = Field(
        100, ge=1, le=10_000, description="Maximum distance of a pair, in a user's distinct items."
    )

    def fit(self, log: Log) -> CsrMatrix:
        sequences = index_sequences(
            log.events, get_index_range(log.n_items), log.is_last_occurrence
        )
        return self._compute_neighbors(sequences, make_uniform_weights(sequences, self.reach))


class Covisitation(NeighborSource):
    """Finds items that often follow soon after those in the history."""

    kind = "covisitation"

    reach: int = Field(
        10, ge=1, le=1000, description="Maximum distance of a pair, in a user's events."
    )
    backward: float = Field(
        0.3, ge=0, le=1, description="Weight of a preceding item, where a following item has 1."
    )

    def fit(self, log: Log) -> CsrMatrix:
        forward = (1 / np.maximum(np.arange(self.reach + 1), 1)).astype(np.float32)
        event_factors = np.where(log.events.consumed, 1, 0.3).astype(np.float32)
        weights = PairWeights(forward, forward[1:] * self.backward, event_factors)
        sequences = index_sequences(log.events, get_index_range(log.n_items))
        return self._compute_neighbors(sequences, weights)


class Baskets(NeighborSource):
    """Finds items that are bought together with those in the history. A basket is a run of one
    user's events with no pause over `gap` seconds.
    """

    kind = "baskets"

    gap: float = Field(60.0, ge=0, description="Longest pause within a basket, in seconds.")
    reach: int = Field(
        50, ge=1, le=10_000, description="Maximum distance of a pair, in a basket's distinct items."
    )

    def applies(self, schema: Schema) -> bool:
        return schema.has_times

    def fit(self, log: Log) -> CsrMatrix:
        is_boundary = np.append(np.diff(log.events.time, prepend=-np.inf) > self.gap, True)
        is_boundary[log.events.offsets] = True
        baskets = log.events._replace(offsets=np.flatnonzero(is_boundary))
        is_included = mark_last_occurrences(baskets, get_workspace(log.n_items))
        sequences = index_sequences(baskets, get_index_range(log.n_items), is_included)
        weights = make_uniform_weights(sequences, self.reach)
        # A pair in a large basket is weaker evidence.
        basket_sizes = sequences.preceding_counts + sequences.following_counts + 1
        weights.event_factors[sequences.occurrences] = basket_sizes**-0.5
        return self._compute_neighbors(sequences, weights)


class Variants(GroupedSource[CsrMatrix], NeighborSource):
    """Finds the most popular items that share a category, such as a product code, with an item in
    the history. An item that is added without a refit has no variants yet.
    """

    kind = "variants"
    is_warm_startable = False
    similarity_weight = 0

    neighbours: int = Field(20, ge=1, le=1000, description="Variants stored per item.")
    decay: float = Field(0.9, ge=0, le=1, description=DECAY_DESCRIPTION)
    by: str | None = Field(
        None, description="Item category to group by; if unset, tuning tries the finest first."
    )
    half_life: float = Field(2.0, gt=0, description="Half-life of popularity, in periods.")

    def get_eligible_attributes(self, schema: Schema) -> list[Attribute]:
        return schema.categories_by_cardinality

    def fit(self, log: Log) -> CsrMatrix:
        attribute = self.get_attribute(log.schema)
        items, group_idx = row_of_each(attribute.tokens.offsets), attribute.tokens.columns
        counts = log.compute_decayed_counts(self.half_life, targets_only=True)[items]
        # Each item's share of its group's events, shrunk towards 0 in a group with few events.
        shares = counts / (np.bincount(group_idx, counts)[group_idx] + self.shrink)
        offsets, order = sort_by_key(group_idx, len(attribute.labels))
        groups = CsrMatrix(offsets, items[order], np.sqrt(shares[order]).astype(np.float32))
        item_groups = np.full(log.n_items, -1, np.int32)
        item_groups[items] = group_idx
        neighbors = take_rows(prune_rows(groups, self.neighbours + 1), item_groups)
        neighbors.values[neighbors.columns == row_of_each(neighbors.offsets)] = 0
        return prune_rows(neighbors, self.neighbours)
