"""A SASRec-style tower that is small enough to train on a CPU."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.kernels.arrays import CsrMatrix, Floats, Ints, padded
from shortlist.kernels.history_features import SESSION_GAP_SECONDS
from shortlist.kernels.towers import (
    GAP_CODES,
    RATING_CODES,
    AttentionWeights,
    encode_contexts,
    encode_histories,
    sum_embedding_bags,
)
from shortlist.neural.launcher import Arrays, Job, run_job
from shortlist.sources.tower import MIN_EPOCHS, Tower, TowerWeights
from shortlist.sources.vector_index import VectorIndex

REFIT_EVENT_SHARE = 0.2  # the share of `most_events` that a warm start trains on


@dataclass(frozen=True)
class SequentialWeights(TowerWeights):
    """`top_rating` is the maximum rating in the training data, which scales the rating codes."""

    top_rating: float

    @cached_property
    def attention(self) -> AttentionWeights:
        """The weights as the tuple that the inference kernel takes."""
        by_field = {
            name.removesuffix(".weight").replace(".", "_"): values
            for name, values in self.weights.items()
        }
        return AttentionWeights(*(by_field[name] for name in AttentionWeights._fields))


class SequentialTower(Tower[SequentialWeights]):
    """Finds the items that self-attention predicts from the last `window` events, with their time
    gaps, ratings and types. It learns to predict the next events under a leave-last-N split, and a
    period's events from the next session on under a global temporal split.
    """

    kind = "sequential-tower"

    window: int = Field(48, ge=2, le=1024, description="Newest events that attention covers.")
    heads: Literal[1, 2, 4] = Field(2, description="Number of attention heads.")
    negatives: int = Field(768, ge=8, le=20_000, description="Negative items sampled per batch.")
    steps_ahead: int = Field(3, ge=1, le=20, description="Later events predicted at each event.")
    lookahead: float = Field(
        0.6, gt=0, le=1, description="Factor on a predicted event's weight for each step ahead."
    )
    dropout: float | None = Field(
        None, ge=0, lt=1, description="Dropout rate; if unset, 0.05 to 0.5, higher on a sparse log."
    )
    learning_rate: float = Field(6e-3, gt=0, le=1, description="Peak learning rate.")
    refit_epochs: float = Field(
        1, gt=0, le=1000, description="Epochs of a warm start from an older label window's fit."
    )

    def fit(self, log: Log) -> SequentialWeights:
        log = log.take_newest(self.most_events / MIN_EPOCHS)
        return self.build_state(run_job("sequential", *self.build_job(log)), log)

    def refit(self, log: Log, earlier_state: SequentialWeights) -> SequentialWeights:
        max_events = self.most_events * REFIT_EVENT_SHARE
        log = log.take_newest(max_events)
        settings, data = self.build_job(log)
        settings["epochs"] = min(self.refit_epochs, max_events / log.n_events)
        settings["learning_rate"] /= 2
        data["initial_weights"] = earlier_state.weights
        data["initial_vectors"] = earlier_state.items.vectors
        return self.build_state(run_job("sequential", settings, data), log)

    def encode_users(self, state: SequentialWeights, queries: Queries) -> Floats:
        vectors = state.items.vectors
        return encode_histories(queries.histories, vectors, state.attention, state.top_rating)

    def encode_items(
        self, state: SequentialWeights, old_bags: CsrMatrix, new_bags: CsrMatrix
    ) -> Floats:
        table, item_count = state.weights["tokens.table.weight"], len(new_bags.offsets) - 1
        old_sums = padded(sum_embedding_bags(old_bags, table), item_count, 0)
        change = sum_embedding_bags(new_bags, table) - old_sums
        return padded(state.items.vectors, item_count, 0) + change

    def build_job(self, log: Log) -> tuple[Job, Job]:
        settings, data = super().build_job(log)
        task = log.schema.task
        if not task.horizon.is_global_time_split:
            settings["steps_ahead"] = min(self.steps_ahead, int(task.horizon.size))
        if self.dropout is None:
            events_per_item = log.n_events / np.count_nonzero(log.counts)
            settings["dropout"] = float(np.clip(0.75 - 0.12 * np.log(events_per_item), 0.05, 0.5))
        settings["repeats"] = task.repeats
        settings["is_global_time_split"] = task.horizon.is_global_time_split
        settings["code_count"] = GAP_CODES + RATING_CODES + max(len(log.schema.event_types), 1)
        data["target_starts"], data["target_counts"] = compute_target_spans(log)
        data["codes"] = encode_contexts(log.events, _find_max_rating(log))
        data["ids_only_codes"] = np.array([0, GAP_CODES])
        return settings, data

    def build_state(self, weights: Arrays, log: Log) -> SequentialWeights:
        """Build the state from the `weights` that a training job on `log` exported."""
        index = VectorIndex(weights.pop("vectors"))
        return self.prepare_search(SequentialWeights(index, weights, _find_max_rating(log)), log)


def compute_target_spans(log: Log) -> tuple[Ints, Ints]:
    """Return, for each event of `log`, the start and the count of the later events to predict.

    Under a leave-last-N split, the span covers all the user's later events. Under a global temporal
    split, queries occur between sessions, so the span covers one period from the start of the next
    session. In a user's last session, the span covers the remainder of that session.
    """
    starts, ends = np.arange(1, log.n_events + 1), log.events.offsets[log.user_idx + 1]
    if log.schema.task.horizon.is_global_time_split:
        period, gaps = log.schema.task.period, np.diff(log.events.time, prepend=0)
        gaps[np.diff(log.user_idx, prepend=-1) != 0] = np.inf
        starts_session = gaps > min(SESSION_GAP_SECONDS, period)
        session_starts = np.append(np.flatnonzero(starts_session), log.n_events)
        next_session_starts = session_starts[starts_session.cumsum()]
        starts = np.where(next_session_starts < ends, next_session_starts, starts)
        elapsed = np.minimum(gaps, 2 * period).cumsum()  # ascending across all histories
        period_ends = elapsed.searchsorted(elapsed.take(starts, mode="clip") + period, "right")
        ends = np.minimum(ends, period_ends)
    return starts.astype(np.int32), (ends - starts).astype(np.int32)


def _find_max_rating(log: Log) -> float:
    return float(np.nanmax(log.events.rating, initial=1))
