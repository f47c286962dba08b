"""The one path from queries to ranked lists, for training, tuning, batches and requests."""

from collections.abc import Iterator
from itertools import chain
from time import perf_counter
from typing import NamedTuple

import numpy as np

from shortlist.components import FilteredSource
from shortlist.data.queries import Queries
from shortlist.kernels.arrays import Bools, Candidates, CsrMatrix, Floats, Ints, Longs, row_of_each
from shortlist.kernels.candidates import (
    fill_rank_features,
    filter_items,
    merge_candidates,
    merge_source_masks,
    select_top_k,
)
from shortlist.kernels.feedback import add_relative_scores, subtract_penalties
from shortlist.kernels.item_filter import EMPTY_SET, ItemFilter
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.scenario import Scenario
from shortlist.sources.item_to_item import ItemToItemSource

MAX_CHUNK_QUERIES = 128
MAX_DENSE_CHUNK_CELLS = 2_000_000


class Constraints(NamedTuple):
    """Restrictions on the items, which all queries of a call share. See `ItemFilter`."""

    mask: Bools
    backfill_order: Ints  # the items that backfill a list with fewer than `k` items, in order
    shared_set: Ints = EMPTY_SET
    is_allowlist: bool = False
    extra_candidates: Ints | None = None  # scored whether or not a source retrieves them
    skips_retrieval: bool = False  # for `extra_candidates` that hold every allowed item


class CandidateBatch(NamedTuple):
    """The candidates of some queries, with their features."""

    queries: Queries
    constraints: Constraints
    item_filter: ItemFilter
    retrieved: Ints  # (queries, retrieval slots): each source's items, side by side
    candidates: Candidates
    features: Floats  # (columns, candidates); a row outside the executor's plan is undefined
    seconds: dict[str, float]  # by stage


class Executor:
    """Runs `scenario` on `pipeline`, with steps that are planned once. Threads may share one."""

    def __init__(self, pipeline: Pipeline, scenario: Scenario) -> None:
        self.pipeline, self.scenario = pipeline, scenario
        sources = pipeline.config.sources
        if scenario.retrieval_counts is not None:
            counts = scenario.retrieval_counts.items()
            sources = {name: sources[name].model_copy(update={"top": top}) for name, top in counts}
        self._sources = {name: (sources[name], pipeline.source_states[name]) for name in sources}
        masks = [[pipeline.get_source_mask([name])] * sources[name].top for name in sources]
        self._slot_masks = np.fromiter(chain(*masks), np.int64)
        self._plan_columns()

    def split_queries(self, query_count: int, is_dense: bool = False) -> Iterator[slice]:
        """Split `query_count` queries into chunks of bounded memory.

        Chunks are smaller if a query may need a cell for each item: with `is_dense`, and for a
        plugin's filter.
        """
        size, sources = MAX_CHUNK_QUERIES, self._sources.values()
        if is_dense or not all(isinstance(source, FilteredSource) for source, _ in sources):
            size = int(np.clip(MAX_DENSE_CHUNK_CELLS // len(self.pipeline.schema.items), 1, size))
        return (slice(start, start + size) for start in range(0, query_count, size))

    def generate_candidates(
        self, queries: Queries, constraints: Constraints | None = None
    ) -> CandidateBatch:
        """Retrieve candidates for `queries` under `constraints`, and compute their features.

        Without `constraints`, every available item may be a candidate or backfill a list.
        """
        start_time, pipeline = perf_counter(), self.pipeline
        if constraints is None:
            constraints = Constraints(pipeline.snapshot.is_available, pipeline.backfill_order)
        mask, _, shared_set, is_allowlist, extra_candidates, skips_retrieval = constraints
        excluded = queries.hash_excluded_items(self.scenario.exclusion_rule)
        item_filter = ItemFilter(mask, *excluded, shared_set, is_allowlist)
        recent = queries.take_recent(pipeline.config.training.lookback)
        blocks = [
            source.retrieve_filtered(state, recent, item_filter, source.top)
            for source, state in self._sources.values()
            if source.top and not skips_retrieval
        ]
        if extra_candidates is not None:
            blocks.append(filter_items(extra_candidates, item_filter))
        retrieved = np.concatenate(blocks, axis=1)
        candidates = merge_candidates(retrieved, max(len(mask), len(pipeline.schema.items)))
        retrieval_end_time = perf_counter()

        features = np.empty((len(pipeline.columns), len(candidates.item_idx)), np.float32)
        for fill, state, rows in self._column_steps:
            fill(state, recent, candidates, features[rows])
        fill_rank_features(candidates.offsets, features, self._ranked_rows, self._max_ranks)
        seconds = {"retrieve": retrieval_end_time - start_time}
        seconds["features"] = perf_counter() - retrieval_end_time
        return CandidateBatch(
            queries, constraints, item_filter, retrieved, candidates, features, seconds
        )

    def score(self, batch: CandidateBatch, scenario: Scenario | None = None) -> Floats:
        """Score the candidates of `batch` under `scenario`, by default the executor's own.

        Another scenario must have the same sources, and read only planned columns.
        """
        scenario, constraints = scenario or self.scenario, batch.constraints
        scores = scenario.scorer.score(batch.features)
        if scenario.penalizes_rejections and (rejections := batch.queries.rejections) is not None:
            scores = self._penalize_neighbors(batch, scores, rejections)
        # No item is demoted if `extra_candidates` or an allowlist is given.
        is_unrestricted = constraints.extra_candidates is None and not constraints.is_allowlist
        if scenario.demoted_sources and is_unrestricted:
            other_sources = ~self.pipeline.get_source_mask(scenario.demoted_sources)
            is_demoted = self.compute_source_masks(batch) & other_sources == 0
            scores = _demote(scores, is_demoted, batch.candidates.offsets)
        return scores

    def select_top_items(
        self, batch: CandidateBatch, scores: Floats, k: int, backfill_order: Ints | None = None
    ) -> tuple[Ints, Floats]:
        """Return the top `k` items of each query of `batch` by `scores`, and their scores.

        `backfill_order`, if given, replaces that of `batch.constraints`. See `select_top_k`.
        """
        order = batch.constraints.backfill_order if backfill_order is None else backfill_order
        ranks = self.pipeline.snapshot.popularity_rank
        return select_top_k(batch.candidates, scores, batch.item_filter, order, ranks, k)

    def compute_source_masks(self, batch: CandidateBatch) -> Longs:
        """Return a bit mask of the sources that retrieved each candidate of `batch`."""
        slot_masks = self._slot_masks[: 0 if batch.constraints.skips_retrieval else None]
        return merge_source_masks(batch.retrieved, slot_masks, batch.candidates)

    def _penalize_neighbors(
        self, batch: CandidateBatch, scores: Floats, rejections: CsrMatrix
    ) -> Floats:
        """Subtract from `scores` the weighted mean item-to-item similarity to `rejections`.

        The penalty is not learned: in a log of ratings, rating an item at all predicts its
        neighbors, and a live dislike must work for a log that has none.
        """
        sources = [
            (source, state)
            for source, state in self._sources.values()
            if isinstance(source, ItemToItemSource) and source.similarity_weight
        ]
        total_weight = sum(source.similarity_weight for source, _ in sources)
        similarities = np.zeros(len(scores), np.float32)
        for source, state in sources:
            product = source.multiply_profiles(state, rejections)
            weight = source.similarity_weight / total_weight
            add_relative_scores(product, batch.item_filter, batch.candidates, weight, similarities)
        return subtract_penalties(scores, similarities, batch.candidates.offsets, rejections)

    def _plan_columns(self) -> None:
        pipeline, ranked_rows, max_ranks = self.pipeline, [], []
        is_read = np.array([name in self.scenario.scorer.columns for name in pipeline.columns])
        self._column_steps = []
        # In reverse, since what the last source read for retrieval is still in the CPU cache.
        for name, (source, state) in reversed(self._sources.items()):
            # The two rows before a source's score hold its normalized score and its rank.
            row = pipeline.columns.index(name)
            end = row + 1 + len(source.extra_columns(pipeline.schema))
            if is_read[row - 2 : row].any():
                ranked_rows.append(row)
                max_ranks.append(source.top if source.clip_rank else np.inf)
            if is_read[row + 1 : end].any():
                self._column_steps.append((source.score, state, slice(row, end)))
            elif is_read[row - 2 : end].any():
                self._column_steps.append((source.score_main, state, slice(row, row + 1)))
        end = len(pipeline.columns)
        for name, feature in reversed(pipeline.config.features.items()):
            rows = slice(end - len(feature.columns(pipeline.schema)), end)
            if is_read[rows].any():
                self._column_steps.append((feature.fill, pipeline.feature_states[name], rows))
            end = rows.start
        self._ranked_rows = np.array(ranked_rows, np.int32)
        self._max_ranks = np.array(max_ranks, np.float32)


def _demote(scores: Floats, is_demoted: Bools, offsets: Longs) -> Floats:
    """Set each demoted score just below its query's minimum non-demoted score, if any."""
    query_idx, min_scores = row_of_each(offsets), np.full(len(offsets) - 1, np.inf, np.float32)
    np.minimum.at(min_scores, query_idx[~is_demoted], scores[~is_demoted])
    is_lowered = is_demoted & np.isfinite(min_scores)[query_idx]
    return np.where(is_lowered, np.nextafter(min_scores, -np.inf)[query_idx], scores)
