"""The baselines. Each has at most one setting, which is tuned on a validation split."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import FilteredSource, Source
from shortlist.data.log import Log
from shortlist.data.queries import HistoryView, Queries
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Candidates, Doubles, Floats, Ints, padded, row_of_each
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.towers import sum_embedding_bags
from shortlist.metrics.uncertainty import MIN_USER_COUNT, is_better
from shortlist.pipeline.pipeline import Pipeline
from shortlist.runtime.progress import log_progress
from shortlist.sources import Ease, ItemKnn, Popular, Rebuy, Trending
from shortlist.sources.tower import Tower
from shortlist.sources.vector_index import VectorIndex
from shortlist.splitting.backtests import EvaluationProtocol, Split, create_validation_split
from shortlist.training.tuning import TrialRunner, climb_grid

MAX_TUNING_QUERIES = 20_000
INITIAL_GRID_RADIUS = 2
BASELINE_NAMES = ("popular", "recent-popular", "rebuy-then-popular", "item-knn", "ease", "recency")


class GridSearchResult(NamedTuple):
    """The selected `value` of a `setting`, and the `grid` of values that were evaluated."""

    setting: str
    value: float
    grid: list[float]  # the best value is first or last only at a bound of the allowed values


class Baseline(NamedTuple):
    """A `source`, with the `setting` to tune and the ordered `grid` of its allowed values."""

    source: Source[Any]
    setting: str = ""
    grid: Sequence[float] = ()


class Recency(FilteredSource[Floats]):
    """Scores by the mean cosine similarity to the last few items, with a tower's item vectors."""

    events: int = Field(4, ge=1, description="The number of most recent events to average.")

    def fit(self, log: Log) -> Floats:
        raise TypeError("Recency has no fit: its state is a fitted tower's unit item vectors")

    def restock(self, state: Floats, old: Schema, new: Schema) -> Floats:
        return padded(state, len(new.items), 0)

    def retrieve_filtered(
        self, state: Floats, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints:
        return VectorIndex(state).search(self._embed_queries(state, queries), item_filter, k)

    def score(self, state: Floats, queries: Queries, candidates: Candidates, out: Floats) -> None:
        query_vectors = self._embed_queries(state, queries)[row_of_each(candidates.offsets)]
        out[0] = (query_vectors * state[candidates.item_idx]).sum(axis=1)

    def _embed_queries(self, state: Floats, queries: Queries) -> Floats:
        return sum_embedding_bags(queries.get_profiles(HistoryView(max_events=self.events)), state)


def predict_baselines(
    split: Split, validation_pipeline: Pipeline, pipeline: Pipeline, protocol: EvaluationProtocol
) -> tuple[dict[str, Ints], dict[str, dict[str, Any]]]:
    """Return each baseline's lists for the test window of `split`, and its tuning result.

    `validation_pipeline` was fitted before the validation window, and `pipeline` before the test
    window. `protocol` sets the validation split and the list lengths.
    """
    lists, tuning, get_validation = {}, {}, cache(partial(create_validation_split, split, protocol))
    list_length = max(protocol.cutoffs)
    test_runner = TrialRunner(split.train_log, split.window, list_length, pipeline.snapshot)
    for name, baseline in _create_baselines(pipeline).items():
        log_progress(f"baseline: {name}")
        source, uses_tower = baseline.source, isinstance(baseline.source, Recency)
        # The tower was fitted on the events before the model's own validation window. A longer
        # window would overlap those events, and leak targets.
        validation = get_validation(match_test_size=not uses_tower)
        if validation and len(validation.window) >= MIN_USER_COUNT and baseline.setting:
            log, window = validation.train_log, validation.window.sample(MAX_TUNING_QUERIES, 0)
            runner = TrialRunner(log, window, protocol.k, validation_pipeline.snapshot)
            state = _compute_unit_vectors(validation_pipeline) if uses_tower else None
            result = _tune_baseline(baseline, runner, state)
            source = source.model_copy(update={result.setting: result.value})
            tuning[name] = result._asdict()
        state = _compute_unit_vectors(pipeline) if uses_tower else None
        lists[name] = test_runner.run(source, state).lists
    return lists, tuning


def search_grid(
    setting: str, grid: Sequence[float], start: float, evaluate: Callable[[Any], float]
) -> GridSearchResult:
    """Maximize `evaluate(value)` over the `grid` of `setting`.

    The values within `INITIAL_GRID_RADIUS` indexes of `start` are evaluated first. The range is
    extended while the best value is at its boundary. Ties are resolved in favor of the value
    nearest `start`.
    """
    center = grid.index(start)
    initial = grid[max(center - INITIAL_GRID_RADIUS, 0) : center + INITIAL_GRID_RADIUS + 1]
    scores = {value: evaluate(value) for value in initial}

    def is_improvement(value: float, best: float) -> bool:
        if value not in scores:
            scores[value] = evaluate(value)
        return scores[value] > scores[best]

    best = max(initial, key=lambda value: (scores[value], -abs(grid.index(value) - center)))
    best = climb_grid(grid, best, is_improvement)
    return GridSearchResult(setting, best, [value for value in grid if value in scores])


def _tune_baseline(
    baseline: Baseline, runner: TrialRunner, state: Floats | None
) -> GridSearchResult:
    """Search `baseline.grid`, but keep the default unless the best value passes `is_better`."""
    source, setting, grid = baseline

    @cache
    def score_users(value: float) -> Doubles:
        return runner.run(source.model_copy(update={setting: value}), state).scores

    default = getattr(source, setting)
    result = search_grid(setting, grid, default, lambda value: score_users(value).mean())
    is_significant = is_better(score_users(result.value), score_users(default))
    return result if is_significant else result._replace(value=default)


def _create_baselines(pipeline: Pipeline) -> dict[str, Baseline]:
    half_lives = [2.0**power for power in range(-12, 17, 2)]
    neighbor_counts = [1, 2, 5, 10, 20, 50, 100, 200, 400, 800, 1600, 3200]
    ridges = [1000 * 2.0**power for power in range(-12, 13)]
    item_knn = ItemKnn(neighbours=50, decay=1, shrink=0, reach=1000)
    baselines = (  # in the order of BASELINE_NAMES
        Baseline(Popular()),
        Baseline(Trending(), "half_life", half_lives),
        Baseline(Rebuy(half_life=4), "half_life", half_lives),
        Baseline(item_knn, "neighbours", neighbor_counts),
        Baseline(Ease(ridge=1000, max_items=10_000, most_events=10_000), "ridge", ridges),
        Baseline(ItemKnn(), "decay", [0, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95])
        if _compute_unit_vectors(pipeline) is None
        else Baseline(Recency(), "events", [2**power for power in range(9)]),
    )
    named = zip(BASELINE_NAMES, baselines, strict=True)
    return {name: baseline for name, baseline in named if baseline.source.applies(pipeline.schema)}


def _compute_unit_vectors(pipeline: Pipeline) -> Any:
    """Return the unit item vectors of the first tower in `pipeline`, or None without a tower."""
    for name, source in pipeline.config.sources.items():
        if isinstance(source, Tower):
            vectors = pipeline.source_states[name].items.vectors
            return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return None
