"""The classic two-tower retrieval model."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from shortlist.data.log import Log
from shortlist.data.queries import HistoryView, Queries
from shortlist.data.segments import select_segment_attributes
from shortlist.kernels.arrays import (
    CsrMatrix,
    Floats,
    Ints,
    clear_rows,
    padded,
    reset_rows,
    take_rows,
)
from shortlist.kernels.towers import apply_dense_layer, sum_embedding_bags
from shortlist.neural.launcher import Arrays, Job, run_job
from shortlist.sources.tower import MIN_EPOCHS, Tower, TowerWeights
from shortlist.sources.vector_index import VectorIndex


@dataclass(frozen=True)
class TwoTowerWeights(TowerWeights):
    """A fitted two-tower model. `user_tokens` has each user's bag of attribute values."""

    user_tokens: CsrMatrix


class TwoTower(Tower[TwoTowerWeights]):
    """Finds the items whose embedding best matches the user's embedding. An item is embedded from
    its id and attributes, and a user from their id, attributes and mean recent item embedding.
    """

    kind = "two-tower"

    user_id: bool = Field(True, description="Whether each user id gets an embedding.")
    history: int = Field(30, ge=1, le=1000, description="Newest events whose items are averaged.")
    hidden: int = Field(128, ge=4, le=4096, description="Units in each tower's hidden layer.")
    temperature: float = Field(0.05, ge=0.0125, description="Softmax temperature.")
    log_q: bool = Field(True, description="Whether in-batch negatives get the logQ correction.")
    epochs: float = Field(6, gt=0, le=1000, description="Passes over the training events.")
    batch: int = Field(2048, ge=2, le=32_768, description="Examples per training batch.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate of the hidden layers.")
    learning_rate: float = Field(0.002, gt=0, le=1, description="Adam's learning rate.")
    weight_decay: float = Field(1e-6, ge=0, description="Adam's L2 penalty.")

    def fit(self, log: Log) -> TwoTowerWeights:
        log = log.take_newest(self.most_events / MIN_EPOCHS)
        return self.build_state(run_job("two_tower", *self.build_job(log)), log)

    def without_users(self, state: TwoTowerWeights, log: Log, user_idx: Ints) -> TwoTowerWeights:
        weights = dict(state.weights)
        if self.user_id:
            weights["user_ids.weight"] = reset_rows(weights["user_ids.weight"], user_idx)
        return replace(state, weights=weights, user_tokens=clear_rows(state.user_tokens, user_idx))

    def encode_users(self, state: TwoTowerWeights, queries: Queries) -> Floats:
        weights, users = state.weights, queries.user_idx
        recent_items = queries.get_profiles(HistoryView(max_events=self.history))
        counts = np.maximum(np.diff(recent_items.offsets), 1).astype(np.float32)
        token_bags = take_rows(state.user_tokens, users)
        inputs = [
            # Without `user_id`, the embedding table has a single row.
            weights["user_ids.weight"][users if self.user_id else 0 * users],
            sum_embedding_bags(token_bags, weights["user_tokens.table.weight"]),
            sum_embedding_bags(recent_items, weights["item_ids.weight"]) / counts[:, None],
        ]
        return _apply_tower(inputs, weights, "user") / self.temperature

    def encode_items(
        self, state: TwoTowerWeights, old_bags: CsrMatrix, new_bags: CsrMatrix
    ) -> Floats:
        id_vectors = padded(state.weights["item_ids.weight"], len(new_bags.offsets) - 1, 0)
        token_vectors = sum_embedding_bags(new_bags, state.weights["item_tokens.table.weight"])
        return _apply_tower([id_vectors, token_vectors], state.weights, "item")

    def build_job(self, log: Log) -> tuple[Job, Job]:
        settings, data = super().build_job(log)
        return settings, data | {"user_tokens": self._build_user_bags(log)}

    def build_state(self, weights: Arrays, log: Log) -> TwoTowerWeights:
        """Build the state from the `weights` that a training job on `log` exported."""
        if self.user_id:  # a user without training examples gets the unknown user's embedding
            table, users = weights["user_ids.weight"], log.user_idx[log.events.consumed]
            table[np.bincount(users, minlength=len(table)) == 0] = table[-1]
        index = VectorIndex(weights.pop("vectors"))
        return self.prepare_search(TwoTowerWeights(index, weights, self._build_user_bags(log)), log)

    def _build_user_bags(self, log: Log) -> CsrMatrix:
        return self.build_bags(select_segment_attributes(log.schema), len(log.schema.users))


def _apply_tower(inputs: list[Floats], weights: Arrays, tower: str) -> Floats:
    """Apply the MLP named `tower` to the concatenated `inputs`, and L2-normalize the output."""
    vectors = np.hstack(inputs)
    # Modules 0 and 3 of the PyTorch `Sequential` are its linear layers.
    for layer, min_value in (f"{tower}.0", 0.0), (f"{tower}.3", -np.inf):
        matrix, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
        vectors = apply_dense_layer(vectors, matrix, bias, min_value)
    vectors /= np.sqrt((vectors * vectors).sum(axis=1, keepdims=True)).clip(1e-12)
    return vectors
