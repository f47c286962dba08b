"""Sequence-aware user neighborhoods, after STAN (Garg et al., 2019)."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import MemoryEstimate, SearchGrid
from shortlist.data.log import Log
from shortlist.data.queries import HistoryView, Queries
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, Ints, expand_ranges, pad_offsets
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.kernels.sequence_knn import (
    VOTE_COLUMNS,
    SequenceIndex,
    count_votes,
    find_neighbors,
    gather_votes,
)
from shortlist.kernels.workspace import get_workspace
from shortlist.sources.item_to_item import DECAY_DESCRIPTION, SparseSource

MAX_INDEXED_EVENTS = 4_000_000  # applies under a global temporal split

type Votes = tuple[CsrMatrix, Floats, Floats]


class SequenceKnnState(NamedTuple):
    """The index of the histories, and the number of histories in it."""

    sequences: SequenceIndex
    history_count: int


class SequenceKnn(SparseSource[SequenceKnnState]):
    """Finds the items that other users chose at the point where their history was most similar to
    the last `events` items of the query's history. It adds columns for the votes for following
    items (`next`), the votes of the most similar neighbors (`closest`), the votes for preceding
    items (`before`), and the neighbors' mean similarity (`likeness`).

    A linear source sums a prediction per history item, whereas this source detects the items that
    follow a combination of items.
    """

    kind = "sequence-knn"
    query_settings = ("decay",)

    neighbours: int = Field(100, ge=1, le=5000, description="Similar histories that vote.")
    decay: float = Field(0.85, gt=0, le=1, description=DECAY_DESCRIPTION)
    events: int = Field(
        12, ge=1, le=1000, description="Newest distinct items of the history that are matched."
    )
    holders: int = Field(
        1500, ge=1, le=1_000_000, description="Most recent users that are indexed for each item."
    )

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"decay": sorted({0.65, 0.77, 0.85, 0.93, 1.0, self.decay})}

    def extra_columns(self, schema: Schema) -> list[str]:
        return [*VOTE_COLUMNS]

    def estimate_memory(self, log: Log) -> MemoryEstimate:
        return MemoryEstimate(12 * min(log.n_events, self.holders * log.n_items) + 4 * log.n_events)

    def fit(self, log: Log) -> SequenceKnnState:
        log = log.take_newest(MAX_INDEXED_EVENTS)
        is_included, has_events = log.is_last_occurrence, np.diff(log.events.offsets) > 0
        items = log.events.item_idx[is_included]
        histories = (has_events.cumsum(dtype=np.int32) - 1)[log.user_idx[is_included]]
        positions = np.arange(1, len(items) + 1, dtype=np.int32) + histories
        stream = np.full(positions.max(initial=0) + 2, -1, np.int32)
        stream[positions] = items
        positions[stream[positions + 1] < 0] *= -1
        newest_first = np.argsort(-log.events.time[is_included], kind="stable")
        bounds, order = sort_by_key(items[newest_first], log.n_items)
        starts = bounds[:-1]
        offsets, entries = expand_ranges(starts, np.minimum(bounds[1:], starts + self.holders))
        events = newest_first[order[entries]]
        occurrences = np.stack([histories[events], positions[events]], axis=1)
        return SequenceKnnState(SequenceIndex(stream, offsets, occurrences), int(has_events.sum()))

    def restock(self, state: SequenceKnnState, old: Schema, new: Schema) -> SequenceKnnState:
        offsets = pad_offsets(state.sequences.offsets, len(new.items))
        return state._replace(sequences=state.sequences._replace(offsets=offsets))

    def without_users(self, state: SequenceKnnState, log: Log, user_idx: Ints) -> SequenceKnnState:
        return self.fit(log)

    def get_sparse_scores(self, state: SequenceKnnState, queries: Queries) -> CsrMatrix:
        return self._get_votes(state, queries)[0]

    def score(
        self, state: SequenceKnnState, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        gather_votes(*self._get_votes(state, queries), candidates, out)

    def _get_votes(self, state: SequenceKnnState, queries: Queries) -> Votes:
        def compute_votes() -> Votes:
            view = HistoryView(self.decay, distinct=True, max_events=self.events)
            neighbors = find_neighbors(queries.get_profiles(view), *state, self.neighbours)
            return count_votes(neighbors, state.sequences, get_workspace(len(queries.schema.items)))

        return queries.memoize(id(state), compute_votes)
