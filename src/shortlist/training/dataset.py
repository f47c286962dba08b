"""Fits a pipeline before each label window, and collects the ranker's examples."""

from typing import Any, NamedTuple

import numpy as np

from shortlist.components import Source
from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Bools
from shortlist.neural.launcher import reuse_workers
from shortlist.pipeline.config import Config
from shortlist.pipeline.pipeline import CatalogSnapshot, Pipeline, select_training_events
from shortlist.runtime.cluster import map_distributed
from shortlist.runtime.progress import log_progress, log_progress_throttled
from shortlist.splitting.label_windows import LabelWindow, create_label_windows
from shortlist.training.examples import Examples, build_examples
from shortlist.training.memory import apply_memory_limit
from shortlist.training.tuning import tune_sources

type SourceStates = dict[str, Any]  # by source name


class RankerDataset(NamedTuple):
    """The ranker's examples. Both lists are empty if the log has no label window."""

    pipeline: Pipeline  # with tuned settings, fitted on `train_log`
    train_log: Log  # all events before the newest window, or else the whole log
    validation_window: LabelWindow | None  # the held-out users of the newest window
    training_examples: list[Examples]
    validation_examples: list[Examples]

    def fit_final_pipeline(self, log: Log) -> Pipeline:
        """Return the tuned pipeline, fitted on the whole `log`."""
        if log is self.train_log:
            return self.pipeline
        return fit_pipeline(log, self.pipeline.config, previous_states=self.pipeline.source_states)


def build_ranker_dataset(log: Log, config: Config) -> RankerDataset:
    """Tune the sources of `config`, and label their candidates in each label window of `log`."""
    config = apply_memory_limit(log, select_applicable_components(config, log.schema))
    settings, windows = config.training, create_label_windows(log, config.training)
    if not windows:
        return RankerDataset(fit_pipeline(log, config), log, None, [], [])
    windows = [
        window.sample(settings.most_queries // len(windows), config.seed) for window in windows
    ]
    rng, newest = np.random.default_rng(config.seed), windows[0]
    is_held_out = rng.random(len(log.schema.users)) < settings.held_out_share
    config = tune_sources(
        config, log.truncate(newest.history_ends), newest.filter_users(~is_held_out)
    )

    jobs = enumerate(zip(windows, _fit_reused_sources(log, windows, config), strict=True))
    log_progress(f"labeling {sum(map(len, windows)):,} queries in {len(windows)} windows")
    results = map_distributed(_label_window, (log, config, is_held_out), jobs)
    pipelines, *splits = zip(*results, strict=True)
    examples = ([chunk for chunks in reversed(split) for chunk in chunks] for split in splits)
    return RankerDataset(
        pipelines[0], log.truncate(newest.history_ends), newest.filter_users(is_held_out), *examples
    )


def select_applicable_components(config: Config, schema: Schema) -> Config:
    """Return `config` with only the components that apply to `schema`, and seed its sources."""
    sources = {name: source for name, source in config.sources.items() if source.applies(schema)}
    features = {name: group for name, group in config.features.items() if group.applies(schema)}
    for name, source in sources.items():
        if getattr(source, "seed", 0) is None:
            sources[name] = source.model_copy(update={"seed": config.seed})
    if not any(source.top for source in sources.values()):
        raise ShortlistError("no enabled source can retrieve from this log: enable `trending`")
    update: dict[str, Any] = {"sources": sources, "features": features}
    if not schema.task.horizon.is_global_time_split:  # query times then span the whole log
        update["training"] = config.training.model_copy(update={"lookback": None})
    return config.model_copy(update=update)


def fit_pipeline(
    log: Log,
    config: Config,
    fitted_states: SourceStates | None = None,
    previous_states: SourceStates | None = None,
) -> Pipeline:
    """Fit the components of `config` on `log`.

    A source in `fitted_states` keeps that state. Other sources may warm-start from
    `previous_states`, which were fitted on older events. For both, None means no states.
    """
    train_log = select_training_events(log, config.training).fitting_view
    states = fitted_states or {}
    unfitted = {name: source for name, source in config.sources.items() if name not in states}
    sources = states | _fit_sources(train_log, unfitted, previous_states or {})
    features = {name: feature.fit(train_log) for name, feature in config.features.items()}
    snapshot = CatalogSnapshot.from_log(log, train_log)
    return Pipeline(log.schema, log.catalog, config, snapshot, sources, features)


@reuse_workers()
def _fit_reused_sources(log: Log, windows: list[LabelWindow], config: Config) -> list[SourceStates]:
    """Return, for each window, the states of the sources that reuse an older window's fit."""
    sources = {
        name: source for name, source in config.sources.items() if source.is_reused_across_windows()
    }
    states: SourceStates = {}
    window_states, refit_event_count = [], 0.0
    for number, window in enumerate(reversed(windows), 1):
        event_count = (window.history_ends - log.events.offsets[:-1]).sum()
        if sources and (window is windows[0] or event_count > refit_event_count):
            log_progress(f"fitting sources before label window {number} of {len(windows)}")
            train_log = select_training_events(log.truncate(window.history_ends), config.training)
            states = _fit_sources(train_log.fitting_view, sources, states)
            del train_log  # free it before the next window's log is allocated
            refit_event_count = event_count * (1 + config.training.refit_growth)
        window_states.append(states)
    return window_states[::-1]


def _label_window(
    shared: tuple[Log, Config, Bools], job: tuple[int, tuple[LabelWindow, SourceStates]]
) -> tuple[Pipeline | None, list[Examples], list[Examples]]:
    """Return the pipeline (None except for the newest window) and both splits of the examples."""
    (log, config, is_held_out), (index, (window, states)) = shared, job
    train_log = log.truncate(window.history_ends)
    pipeline = fit_pipeline(train_log, config, states)
    log_progress_throttled(f"computing candidates and features for {len(window):,} users")
    return (
        None if index else pipeline,
        build_examples(pipeline, train_log, window.filter_users(~is_held_out), 2 * index),
        build_examples(pipeline, train_log, window.filter_users(is_held_out), 2 * index + 1),
    )


def _fit_sources(
    log: Log, sources: dict[str, Source[Any]], previous_states: SourceStates
) -> SourceStates:
    states, jobs = {}, []
    for name, source in sources.items():
        previous_state = previous_states.get(name) if source.is_reused_across_windows() else None
        if source.frozen and name in previous_states:
            states[name] = previous_state
        else:
            jobs.append((name, source, previous_state))
    return states | dict(map_distributed(_fit_source, log, jobs))


def _fit_source(log: Log, job: tuple[str, Source[Any], Any]) -> tuple[str, Any]:
    name, source, previous_state = job
    log_progress_throttled(f"fitting {name}")
    return name, source.fit(log) if previous_state is None else source.refit(log, previous_state)
