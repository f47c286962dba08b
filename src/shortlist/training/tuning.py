"""Tunes a source's settings on validation queries, by hill climbing along each search grid."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shortlist.components import Source
from shortlist.data.log import Log
from shortlist.kernels.arrays import Doubles, Ints
from shortlist.metrics.uncertainty import MIN_USER_COUNT, is_better
from shortlist.pipeline.config import Config
from shortlist.pipeline.executor import Executor
from shortlist.pipeline.pipeline import CatalogSnapshot, Pipeline, select_training_events
from shortlist.pipeline.scenario import Scenario, Scorer, create_column_scorer
from shortlist.runtime.cluster import map_distributed
from shortlist.runtime.progress import log_progress
from shortlist.runtime.resources import map_in_threads
from shortlist.splitting.label_windows import LabelWindow

TUNING_K = 30  # above a typical k: sources supply the ranker's candidates, and NDCG varies less
_NO_ITEMS = np.zeros(0, np.int32)


class Trial(NamedTuple):
    """One configuration of a source, fitted and evaluated."""

    source: Source[Any]
    state: Any
    lists: Ints  # (users, k)
    scores: Doubles  # NDCG by user


class TrialRunner(NamedTuple):
    """Evaluates single sources. The fields are as in `predict_with_source`."""

    train_log: Log
    window: LabelWindow
    k: int
    snapshot: CatalogSnapshot | None = None

    def run(self, source: Source[Any], state: Any = None) -> Trial:
        """Fit `source`, unless its `state` is given, and score its list for each user."""
        state = source.fit(self.train_log.fitting_view) if state is None else state
        lists = predict_with_source(source, state, *self)
        return Trial(source, state, lists, self.window.targets.compute_ndcg(lists))


def predict_with_source(
    source: Source[Any],
    state: Any,
    train_log: Log,
    window: LabelWindow,
    k: int,
    snapshot: CatalogSnapshot | None = None,
) -> Ints:
    """Return the (queries, `k`) items for `window` from `source` alone, with its fitted `state`.

    Histories come from `train_log`. Without `snapshot`, a list is exactly what the source
    retrieves. With it, items are ranked as in a served list: by the source's score, with the
    snapshot's popularity to break ties and to backfill.
    """
    schema, catalog, is_available = train_log.schema, train_log.catalog, train_log.is_available
    popularity = snapshot or CatalogSnapshot(0, 0, is_available, _NO_ITEMS, _NO_ITEMS)
    popularity = popularity._replace(is_available=is_available)
    config = Config.model_construct(sources={"source": source})
    pipeline = Pipeline(schema, catalog, config, popularity, {"source": state}, {})
    scorer = create_column_scorer(pipeline, "source") if snapshot else Scorer()
    executor = Executor(pipeline, Scenario(scorer, {"source": k + source.top if snapshot else k}))

    def predict_chunk(chunk: slice) -> Ints:
        batch = executor.generate_candidates(window.take(chunk).build_queries(train_log))
        return executor.select_top_items(batch, executor.score(batch), k)[0]

    return np.concatenate(list(map_in_threads(predict_chunk, executor.split_queries(len(window)))))


def climb_grid[Value](
    grid: Sequence[Value],
    start: Value,
    is_improvement: Callable[[Value, Value], bool],
    exhaustive: bool = False,
) -> Value:
    """Move from `start` up `grid`, or else down, while `is_improvement(value, best)` holds.

    Return the best value. With `exhaustive`, the search continues past a value that is not an
    improvement.
    """
    best, index = start, grid.index(start)
    for values in (grid[index + 1 :], grid[:index][::-1]):
        for value in values:
            if is_improvement(value, best):
                best = value
            elif not exhaustive:
                break
        if best != start:
            break
    return best


def tune_source(source: Source[Any], train_log: Log, window: LabelWindow) -> Trial:
    """Return the best trial on `window` of `source` and up to `source.trials` other settings.

    Each trial is fitted on `train_log`, and replaces the best trial only if it is significantly
    better.
    """
    runner, grids = TrialRunner(train_log, window, TUNING_K), source.ladders(train_log.schema)
    # A setting that is None has an unordered grid: start at its first value, and try every value.
    unordered = {name: grid[0] for name, grid in grids.items() if getattr(source, name) is None}
    best, remaining_trials = runner.run(source.model_copy(update=unordered)), source.trials

    def try_value(name: str, value: Any, _best_value: Any) -> bool:
        nonlocal best, remaining_trials
        if not remaining_trials:
            return False
        remaining_trials -= 1
        state = best.state if name in source.query_settings else None
        trial = runner.run(best.source.model_copy(update={name: value}), state)
        if is_better(trial.scores, best.scores):
            best = trial
        return best is trial

    for name, grid in grids.items():
        climb_grid(grid, getattr(best.source, name), partial(try_value, name), name in unordered)
    return best


def tune_sources(config: Config, train_log: Log, window: LabelWindow) -> Config:
    """Return `config` with each source fitted on `train_log` and tuned on a sample of `window`."""
    window = window.sample(config.training.tuning_queries, config.seed)
    tunable = {
        name: source
        for name, source in config.sources.items()
        if source.trials and source.ladders(train_log.schema) and len(window) >= MIN_USER_COUNT
    }
    shared = select_training_events(train_log, config.training), window
    tuned = dict(map_distributed(_tune_with_proxy, shared, tunable.items()))
    return config.model_copy(update={"sources": config.sources | tuned})


def _tune_with_proxy(
    shared: tuple[Log, LabelWindow], job: tuple[str, Source[Any]]
) -> tuple[str, Source[Any]]:
    (train_log, window), (name, source) = shared, job
    log_progress(f"tuning {name}")
    best = tune_source(source.make_tuning_proxy(), train_log, window).source
    settings = {key: getattr(best, key) for key in source.ladders(train_log.schema)}
    return name, source.model_copy(update=settings)
