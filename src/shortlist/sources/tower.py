"""The base class of the neural sources, which train in a worker process and serve from arrays."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
from pydantic import Field

from shortlist.components import FilteredSource, MemoryEstimate
from shortlist.data.log import Log
from shortlist.data.queries import Queries, take_histories
from shortlist.data.schema import ALL_ATTRIBUTE_KINDS, Attribute, AttributeKind, Schema
from shortlist.data.tokens import build_attribute_bags
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, Ints
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.vectors import fill_vector_features
from shortlist.neural.launcher import Job
from shortlist.sources.vector_index import SearchSettings, VectorIndex

MAX_SAMPLE_USERS = 2000  # sampled to build and calibrate an HNSW graph
MIN_EPOCHS = 2
MIN_SEARCHABLE_ITEMS = 5000  # an exact search of this many items is fast
WORKER_BYTES = 500 * 2**20


@dataclass(frozen=True)
class TowerWeights:
    """The item vectors, and the other trained `weights` by PyTorch parameter name."""

    items: VectorIndex
    weights: dict[str, Floats]


class Tower[State: TowerWeights](FilteredSource[State]):
    """Scores by the exponential of an inner product. Its item vectors give the recency columns."""

    is_warm_startable = True

    width: int = Field(64, ge=4, le=1024, multiple_of=4, description="Embedding dimension.")
    epochs: float = Field(10, gt=0, le=1000, description="Passes over the training events.")
    most_events: int = Field(
        12_000_000, ge=1, description="Maximum events over all epochs, which bounds the time."
    )
    sold_within: float | None = Field(
        None,
        gt=0,
        description="Under a global temporal split, retrieves only items with an event in this "
        "many last periods; all candidates are still scored.",
    )
    sold_share: float | None = Field(
        None,
        gt=0,
        le=1,
        description="Under a global temporal split, retrieves only the most popular items (at "
        "least 5,000) that make up this share of recent events; all candidates are still scored.",
    )
    attribute_kinds: tuple[AttributeKind, ...] = Field(
        ALL_ATTRIBUTE_KINDS, description="Kinds of attribute that are embedded."
    )
    seed: int | None = Field(None, ge=0, description="Random seed; if unset, the config's `seed`.")
    search: SearchSettings = Field(default_factory=SearchSettings, description="HNSW settings.")

    @abstractmethod
    def encode_users(self, state: State, queries: Queries) -> Floats:
        """Return a user vector from `state` for each of `queries`.

        The vector is zero if the query provides no input to the tower.
        """

    @abstractmethod
    def encode_items(self, state: State, old_bags: CsrMatrix, new_bags: CsrMatrix) -> Floats:
        """Return the item vectors of `state` after its token `old_bags` become `new_bags`."""

    def restock(self, state: State, old: Schema, new: Schema) -> State:
        """Return `state` with its item vectors updated from schema `old` to `new`.

        An added item is retrievable only if the search is exact and covers all items.
        """
        bags = (self.build_bags(schema.item_attributes, len(schema.items)) for schema in (old, new))
        index = state.items._replace(vectors=self.encode_items(state, *bags))
        if len(new.items) > max(self.search.hnsw_from, len(old.items)):
            index = index._replace(searchable_items=state.items.items)
        return replace(state, items=index)

    def check_installed(self) -> None:
        if not find_spec("torch"):
            raise ShortlistError(
                f"the {self.kind} source needs PyTorch: install Shortlist with its `neural` extra "
                "(in a checkout, pip install '.[neural]'), or use the preset `fast`"
            )

    def extra_columns(self, schema: Schema) -> list[str]:
        return ["recency_last", "recency_max_5", "recency_mean_5"]

    def retrieve_filtered(
        self, state: State, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints:
        return state.items.search(self._get_user_vectors(state, queries), item_filter, k)

    def score(self, state: State, queries: Queries, candidates: Candidates, out: Floats) -> None:
        users = self._get_user_vectors(state, queries)
        fill_vector_features(users, state.items.vectors, queries.histories, candidates, out)

    def estimate_memory(self, log: Log) -> MemoryEstimate:
        vector_bytes = 4 * self.width * log.n_items
        event_bytes = 30 * min(log.n_events, self.most_events)
        return MemoryEstimate(2 * vector_bytes, WORKER_BYTES + 8 * vector_bytes + event_bytes)

    def build_job(self, log: Log) -> tuple[Job, Job]:
        """Return the settings and the data of a job that trains on `log`."""
        epochs = min(self.epochs, self.most_events / log.n_events)
        settings = dict(self.model_dump(), name=self.kind, seed=self.seed or 0, epochs=epochs)
        return settings, {
            "tokens": self.build_bags(log.schema.item_attributes, log.n_items),
            "item_idx": log.events.item_idx,
            "user_idx": log.user_idx,
            "offsets": log.events.offsets,
            "is_target": log.events.consumed,
            "counts": log.counts,
        }

    def prepare_search(self, state: State, log: Log) -> State:
        """Return `state` with its search limited to the searchable items of `log`.

        An HNSW graph is built if there are at least `search.hnsw_from` searchable items.
        """
        index = state.items._replace(searchable_items=self._select_searchable_items(log))
        if self.top and len(index.items) >= self.search.hnsw_from:
            active_users = np.flatnonzero(np.diff(log.events.offsets)).astype(np.int32)
            users = np.random.default_rng(0).permutation(active_users)[:MAX_SAMPLE_USERS]
            queries = Queries(log.schema, users, take_histories(log.events, users), log.cutoff)
            index = index.build_graph(self.encode_users(state, queries), self.top, self.search)
        return replace(state, items=index)

    def _select_searchable_items(self, log: Log) -> Ints | None:
        if not log.schema.task.horizon.is_global_time_split:
            return None
        is_searchable = np.ones(log.n_items, np.bool_)
        if self.sold_within:
            is_searchable = log.per_item(log.mark_recent(self.sold_within)) > 0
        if self.sold_share:
            counts = log.compute_decayed_counts(2)
            order = np.argsort(-counts, kind="stable")
            item_count = np.searchsorted(counts[order].cumsum(), self.sold_share * counts.sum()) + 1
            is_searchable[order[max(item_count, MIN_SEARCHABLE_ITEMS) :]] = False
        return None if is_searchable.all() else np.flatnonzero(is_searchable).astype(np.int32)

    def build_bags(self, attributes: list[Attribute], row_count: int) -> CsrMatrix:
        """Return `row_count` token bags of the `attributes` whose kind is in `attribute_kinds`."""
        selected = [attribute for attribute in attributes if attribute.kind in self.attribute_kinds]
        return build_attribute_bags(selected, row_count)

    def _get_user_vectors(self, state: State, queries: Queries) -> Floats:
        return queries.memoize(id(state), lambda: self.encode_users(state, queries))
