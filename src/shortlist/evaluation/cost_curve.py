"""Measures accuracy against request latency as the tree and candidate counts are reduced."""

from dataclasses import replace
from math import ceil
from time import perf_counter

import numpy as np

from shortlist.evaluation.results import CurvePoint
from shortlist.kernels.arrays import Doubles
from shortlist.metrics.uncertainty import bootstrap_paired_lifts
from shortlist.pipeline.pipeline import Pipeline
from shortlist.recommender.model import Recommender
from shortlist.runtime.progress import log_progress
from shortlist.splitting.backtests import Split
from shortlist.training.predictions import predict_window

CANDIDATE_FRACTIONS = (1, 1 / 2, 1 / 4)
TREE_FRACTIONS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
TIMED_REQUEST_COUNT = 200


def compute_cost_curve(model: Recommender, split: Split, k: int) -> list[CurvePoint]:
    """Return the NDCG@`k` and latency on `split` of `model` with fewer trees and candidates.

    `model` must have trees, and is not retrained. The first point is the full model.
    """
    log_progress("timing fewer trees and candidates")
    tree_counts = [ceil(fraction * model.ranker.tree_count) for fraction in TREE_FRACTIONS]
    rankers = {count: model.ranker.truncate_trees(count) for count in tree_counts}
    models, pool_sizes, scores = [], [], []
    for fraction in CANDIDATE_FRACTIONS:
        pipeline = _scale_candidate_counts(model.pipeline, fraction)
        predictions = predict_window(pipeline, rankers, split.train_log, split.window, k)
        models += [replace(model, pipeline=pipeline, ranker=ranker) for ranker in rankers.values()]
        pool_sizes += [predictions.pool_size] * len(rankers)
        scores += [split.window.targets.compute_ndcg(lists) for lists in predictions.lists.values()]
    latencies = _measure_median_latencies(models, split, k)
    lifts = bootstrap_paired_lifts(np.array(scores), np.tile(scores[0], (len(scores), 1)))
    return [
        CurvePoint(
            trees=truncated_model.ranker.tree_count,
            candidates=pool_sizes[index],
            milliseconds=1e3 * latencies[index],
            value=scores[index].mean(),
            lift=lifts[index] if index else None,
        )
        for index, truncated_model in enumerate(models)
    ]


def _scale_candidate_counts(pipeline: Pipeline, fraction: float) -> Pipeline:
    sources = {
        name: source.model_copy(update={"top": ceil(fraction * source.top)})
        for name, source in pipeline.config.sources.items()
    }
    return replace(pipeline, config=pipeline.config.model_copy(update={"sources": sources}))


def _measure_median_latencies(models: list[Recommender], split: Split, k: int) -> Doubles:
    """Return the median request latency of each of `models`, in seconds.

    Requests alternate between the models and use different users, so that no model benefits from a
    warmer cache.
    """
    user_ids = split.user_ids.sample(TIMED_REQUEST_COUNT, with_replacement=True, seed=0)
    latencies = np.empty((TIMED_REQUEST_COUNT, len(models)))
    for request_index, model_index in np.ndindex(latencies.shape):
        user_id = user_ids[(request_index + 13 * model_index) % TIMED_REQUEST_COUNT]
        start_time = perf_counter()
        models[model_index].recommend(user_id, k)
        latencies[request_index, model_index] = perf_counter() - start_time
    return np.median(latencies, axis=0)
