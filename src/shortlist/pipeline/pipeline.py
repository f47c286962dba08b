"""The fitted sources and features, with the catalog that they describe."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from shortlist.components import Component
from shortlist.data.catalog import Catalog
from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Bools, Ints
from shortlist.pipeline.config import Config, TrainingSettings


class CatalogSnapshot(NamedTuple):
    """The catalog at a cutoff. Popularity breaks ties, and orders the backfill items."""

    start_time: float  # the time of the log's first event
    cutoff: float
    is_available: Bools
    popularity_order: Ints  # every item, most popular first
    popularity_rank: Ints  # each item's index in `popularity_order`

    @classmethod
    def from_log(cls, log: Log, training_log: Log) -> CatalogSnapshot:
        """Return the snapshot of `log`, with popularity computed from `training_log`."""
        popularity = (
            training_log.compute_decayed_counts(4, targets_only=True)
            + 1e-3 * training_log.compute_decayed_counts(4)
            + 1e-6 * training_log.compute_decayed_counts(np.inf, targets_only=True)
            + 1e-9 * training_log.counts
        )
        order = np.argsort(-popularity, kind="stable").astype(np.int32)
        ranks = np.argsort(order).astype(np.int32)
        return cls(float(log.events.time.min()), log.cutoff, log.is_available, order, ranks)


@dataclass(frozen=True)
class Pipeline:
    """The fitted components that an `Executor` runs.

    `config` holds only the components that apply to the log.
    """

    schema: Schema
    catalog: Catalog
    config: Config
    snapshot: CatalogSnapshot
    source_states: dict[str, Any]
    feature_states: dict[str, Any]

    @cached_property
    def columns(self) -> list[str]:
        """The feature column names, one for each row of the (columns, candidates) matrix."""
        return list_column_names(self.config, self.schema)

    @cached_property
    def backfill_order(self) -> Ints:
        """The available items, most popular first."""
        order = self.snapshot.popularity_order
        return order[self.snapshot.is_available[order]]

    def map_states(self, update: Callable[[Component[Any], Any], Any]) -> Pipeline:
        """Return a copy in which `update(component, state)` replaces each component's state."""
        source_states, feature_states = (
            {name: update(component, states[name]) for name, component in components.items()}
            for components, states in (
                (self.config.sources, self.source_states),
                (self.config.features, self.feature_states),
            )
        )
        return replace(self, source_states=source_states, feature_states=feature_states)

    def match_columns(self, patterns: Iterable[str]) -> list[str]:
        """Return the columns that match any of the shell-style `patterns`."""
        return [name for name in self.columns if any(map(partial(fnmatchcase, name), patterns))]

    def get_source_mask(self, names: Container[str]) -> int:
        """Return a bit mask of the sources in `names`, with bits in the order of the config."""
        return sum(1 << bit for bit, name in enumerate(self.config.sources) if name in names)


def select_training_events(log: Log, settings: TrainingSettings) -> Log:
    """Return the newest events of `log`, within the `lookback` and `most_events` of `settings`."""
    return log.take_recent(settings.lookback).take_newest(settings.most_events)


def list_column_names(config: Config, schema: Schema) -> list[str]:
    """Return the feature column names of `config` for `schema`.

    A name is `component.column`, except that a source's main score has the name of the source.
    """
    names = []
    for name, source in config.sources.items():
        scores = [name, *(f"{name}.{extra}" for extra in source.extra_columns(schema))]
        names += [f"{name}.relative", f"{name}.rank", *scores]
    for name, feature in config.features.items():
        names += [f"{name}.{column}" for column in feature.columns(schema)]
    return names
