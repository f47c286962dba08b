"""Trains a ranker's trees and MLPs on a `RankerDataset`."""

from dataclasses import replace
from functools import partial
from math import ceil, inf

from shortlist.metrics.uncertainty import MIN_DIFFERING_USER_COUNT, has_enough_evidence
from shortlist.ranking.ranker import Ranker
from shortlist.runtime.cluster import map_single_threaded
from shortlist.runtime.progress import log_progress
from shortlist.training.dataset import RankerDataset
from shortlist.training.examples import Examples, count_rows, subsample_examples
from shortlist.training.gbdt import train_gbdt
from shortlist.training.mlp import extend_ensemble, train_mlps

MIN_GROUP_COUNT = 10
UNVALIDATED_TREE_COUNT = 50  # if too few users are held out for early stopping


def train_ranker(dataset: RankerDataset, ranker: Ranker, max_rows: float = inf) -> Ranker | None:
    """Train the untrained `ranker` on `dataset`, subsampled to about `max_rows` rows.

    Return None if there are too few training or validation examples.
    """
    pipeline, config = dataset.pipeline, dataset.pipeline.config
    fraction = max_rows / max(count_rows(dataset.training_examples), 1)
    training = _select_examples(dataset, ranker, dataset.training_examples, fraction)
    validation = _select_examples(dataset, ranker, dataset.validation_examples, fraction)
    training_groups, training_users = _count_groups_and_users(dataset, training)
    validation_groups, validation_users = _count_groups_and_users(dataset, validation)
    has_few_groups = min(training_groups, validation_groups) < MIN_GROUP_COUNT
    if has_few_groups or training_users < MIN_DIFFERING_USER_COUNT:
        return None
    if config.ranker.network.members:
        mlps = train_mlps(training, ranker.input_indexes, config.ranker.network, config.seed)
        ranker = replace(ranker, mlps=mlps)
    # Each group has a target among its candidates, so each user's score can differ between trees.
    if has_enough_evidence(validation_groups, validation_users):
        return train_gbdt(pipeline, ranker, config.ranker.trees, training, validation)
    return train_gbdt(pipeline, ranker, min(config.ranker.trees, UNVALIDATED_TREE_COUNT), training)


def train_trial_rankers(dataset: RankerDataset, untrained: dict[str, Ranker]) -> dict[str, Ranker]:
    """Train each of `untrained` on `ranker.trial_rows` rows of `dataset`, for a comparison.

    A ranker with too few examples is omitted.
    """
    train = partial(train_ranker, max_rows=dataset.pipeline.config.ranker.trial_rows)
    rankers, results = {}, map_single_threaded(train, dataset, untrained.values())
    for name, ranker in zip(untrained, results, strict=True):
        log_progress(f"trained: {name}")
        if ranker:
            rankers[name] = ranker
    return rankers


def refit_ranker(dataset: RankerDataset, ranker: Ranker) -> Ranker:
    """Return `ranker` updated on all examples of `dataset`, including the held-out users.

    An MLP ensemble is extended. If `ranker` has no MLPs, its trees are retrained only if the
    dataset is small.
    """
    config = dataset.pipeline.config
    examples = dataset.training_examples + dataset.validation_examples
    is_small = count_rows(examples) < config.ranker.refit_below_rows
    if ranker.mlps is None and not (is_small and ranker.tree_count):
        return ranker
    log_progress("training the ranker on all users")
    examples = _select_examples(dataset, ranker, examples, 1)
    if ranker.mlps is None:
        return train_gbdt(dataset.pipeline, ranker, ranker.tree_count, examples)
    mlps = extend_ensemble(ranker.mlps, examples, config.ranker.network, config.seed)
    return replace(ranker, mlps=mlps)


def _select_examples(
    dataset: RankerDataset, ranker: Ranker, chunks: list[Examples], fraction: float
) -> list[Examples]:
    excluded_sources = dataset.pipeline.get_source_mask(ranker.pool_without)
    return subsample_examples(chunks, fraction, dataset.pipeline.config.seed, excluded_sources)


def _count_groups_and_users(dataset: RankerDataset, chunks: list[Examples]) -> tuple[int, int]:
    """Return the group count of `chunks` and a lower bound on their user count.

    The bound holds because a user has at most one group per window and per chunk.
    """
    counts = [len(chunk.group_sizes) for chunk in chunks]
    window_count = dataset.pipeline.config.training.most_windows
    return sum(counts), max([ceil(sum(counts) / window_count), *counts])
