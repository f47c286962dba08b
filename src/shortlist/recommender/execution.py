"""Runs a resolved request on an executor, and post-processes the recommendations."""

from time import perf_counter

import numpy as np

from shortlist.data.queries import Queries
from shortlist.kernels.arrays import Floats, Ints
from shortlist.kernels.diversity import renumber_groups, rerank_with_mmr
from shortlist.kernels.workspace import get_workspace
from shortlist.pipeline.executor import CandidateBatch, Executor
from shortlist.pipeline.similarity import compute_similarity_matrix
from shortlist.recommender.explanations import Explanation, explain_lists
from shortlist.recommender.request import ResolvedRequest

# For speed, MMR fills the first SMALL_POOL_RANK_COUNT ranks from the top SMALL_POOL_SIZE items. It
# fills later ranks from the top LARGE_POOL_SIZE items. Neither length depends on k, so the result
# for a smaller k is a prefix of the result for a larger k.
SMALL_POOL_RANK_COUNT, SMALL_POOL_SIZE, LARGE_POOL_SIZE = 16, 50, 200
DEPTH_GROWTH_FACTOR = 8


def execute_request(
    executor: Executor, request: ResolvedRequest, queries: Queries
) -> tuple[Ints, Floats, list[Explanation], dict[str, float]]:
    """Run `request` for each of `queries` on `executor`.

    Return the (queries, k) item indexes, padded with -1, their scores, the explanations of all
    items in order (empty unless requested), and the duration of each stage in seconds.
    """
    batch, controls = executor.generate_candidates(queries, request.constraints), request.controls
    start_time = perf_counter()
    scores = executor.score(batch)
    scoring_end_time = perf_counter()
    if controls.diversity or controls.cap:
        items, scores = _select_reranked(executor, request, batch, scores)
    else:
        items, scores = executor.select_top_items(batch, scores, request.k)
    explanations = [*explain_lists(executor, batch, items)] if controls.explain else []
    batch.seconds["rank"] = scoring_end_time - start_time
    batch.seconds["select"] = perf_counter() - scoring_end_time
    return items, scores, explanations, batch.seconds


def _select_reranked(
    executor: Executor, request: ResolvedRequest, batch: CandidateBatch, scores: Floats
) -> tuple[Ints, Floats]:
    k, controls, backfill_order = request.k, request.controls, None
    if controls.cap and not request.constraints.is_allowlist:
        group_depth = max(k, LARGE_POOL_SIZE * (controls.diversity > 0))
        group_depth += batch.item_filter.get_max_excluded_count()
        # Round the depth up to a power of two, so that requests share cache entries.
        backfill_order = request.catalog_index.get_capped_order(
            request.conditions, tuple(controls.cap), 1 << group_depth.bit_length()
        )
    items = np.full((len(batch.queries), k), -1, np.int32)
    item_scores = np.zeros(items.shape, np.float32)
    depth, pending_queries = max(k, LARGE_POOL_SIZE), np.arange(len(items))
    while len(pending_queries):
        ranked_items, ranked_scores = executor.select_top_items(
            batch, scores, depth, backfill_order
        )
        for query_index in pending_queries:
            row = ranked_items[query_index][ranked_items[query_index] >= 0]
            positions = _rerank(request, row, ranked_scores[query_index, : len(row)])
            items[query_index, : len(positions)] = row[positions]
            item_scores[query_index, : len(positions)] = ranked_scores[query_index, positions]
        # A cap may skip any number of items, so increase `depth` for queries with under k items.
        pending_queries = np.flatnonzero((items[:, -1] < 0) & (ranked_items[:, -1] >= 0))
        depth = min(depth * DEPTH_GROWTH_FACTOR, len(request.items) + 1)
    return items, item_scores


def _rerank(request: ResolvedRequest, items: Ints, scores: Floats) -> Ints:
    k, caps, diversity = request.k, request.controls.cap or {}, float(request.controls.diversity)
    index, workspace = request.catalog_index, get_workspace(len(request.items)).indexes
    groups = np.empty((len(caps), len(items)), np.int32)
    for name, row in zip(caps, groups, strict=True):
        renumber_groups(index.get_groups(name), items, workspace, row)
    # A stage is (MMR pool size, list length). With no diversity, one stage applies only the caps.
    stages = [(SMALL_POOL_SIZE, min(k, SMALL_POOL_RANK_COUNT))]
    stages += [(LARGE_POOL_SIZE, k)] * (k > SMALL_POOL_RANK_COUNT)
    limits, positions = np.array([*caps.values()], np.int32), np.zeros(0, np.int32)
    for pool_size, count in stages if diversity else [(0, k)]:
        matrix = compute_similarity_matrix(index.pipeline, items[:pool_size], items[:pool_size])
        matrix = np.ascontiguousarray(np.maximum(matrix, matrix.T))
        positions = rerank_with_mmr(scores, matrix, diversity, groups, limits, positions, count)
    return positions
