"""A scenario declares what the executor retrieves, excludes and scores."""

from collections.abc import Callable, Collection, Mapping
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from shortlist.data.queries import ExclusionRule
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Floats
from shortlist.pipeline.pipeline import Pipeline
from shortlist.ranking.ranker import Ranker


def _score_by_position(features: Floats) -> Floats:
    """Keep the order in which candidates were retrieved or given. The last candidate scores 1."""
    return np.arange(features.shape[1], 0, -1, dtype=np.float32)


class Scorer(NamedTuple):
    """`score` maps (pipeline columns, candidates) features to scores. Higher is better.

    The executor computes only `columns`. The default `score` keeps the order of the candidates.
    """

    columns: Collection[str] = ()
    score: Callable[[Floats], Floats] = _score_by_position
    has_feature_attributions: bool = False  # whether explanations report each column's effect


class Scenario(NamedTuple):
    """A recommendation task, which `Executor` plans and runs."""

    scorer: Scorer
    retrieval_counts: Mapping[str, int] | None = None  # by source; None means each source's `top`
    exclusion_rule: ExclusionRule = "seen"
    penalizes_rejections: bool = False  # lowers the scores of items similar to rejected items
    demoted_sources: Collection[str] = ()  # candidates retrieved only by these sources rank last


def create_column_scorer(pipeline: Pipeline, name: str) -> Scorer:
    """Return the scorer that reads the column `name` of `pipeline`, such as one source's score."""
    return Scorer([name], itemgetter(pipeline.columns.index(name)), has_feature_attributions=True)


def create_similarity_scorer(pipeline: Pipeline) -> Scorer:
    """Return the scorer that averages the weighted item-to-item sources of `pipeline`."""
    columns = {
        f"{name}.relative": source.similarity_weight
        for name, source in pipeline.config.sources.items()
        if source.similarity_weight
    }
    if not columns:
        raise ShortlistError("this model has no item-to-item source: fit it with `item-knn`")
    rows = [*map(pipeline.columns.index, columns)]
    weights = np.fromiter(columns.values(), np.float32)
    return Scorer(columns, lambda features: weights @ features[rows].clip(min=0) / weights.sum())


def create_ranker_scenario(pipeline: Pipeline, ranker: Ranker) -> Scenario:
    """Return the scenario in which `ranker` orders the candidates of every source of `pipeline`."""
    if ranker.trees is None:
        scorer = create_column_scorer(pipeline, ranker.input_columns[0])
    else:
        scorer = Scorer(ranker.list_read_columns(), ranker.score, has_feature_attributions=True)
    return Scenario(scorer, penalizes_rejections=True, demoted_sources=ranker.pool_without)
