"""Reads an experiment's exposures and posted events from the state directories of its replicas."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from shortlist.data.columns import LIST_SEPARATOR
from shortlist.errors import ShortlistError
from shortlist.experiments.design import Experiment
from shortlist.experiments.exposures import aggregate_exposures
from shortlist.experiments.outcomes import parse_outcomes
from shortlist.experiments.user_metrics import UserMetrics
from shortlist.ingestion.options import DataOptions
from shortlist.io.tables import Table, read_table
from shortlist.state.directory import StateDirectory
from shortlist.state.exposure_log import EXPOSURE_SCHEMA


def are_state_directories(paths: Sequence[str]) -> bool:
    """Return whether all of `paths` are state directories."""
    return all(StateDirectory(Path(path)).has_store() for path in paths)


class ExperimentLogs:
    """The logs of `experiment` in the state `directories`, one for each replica.

    If `experiment` is None, the most recently registered experiment that has exposures is used.
    """

    def __init__(self, directories: Sequence[Path], experiment: Experiment | None) -> None:
        self._states = [*map(StateDirectory, dict.fromkeys(map(Path.resolve, directories)))]
        self._exposure_logs = [*filter(None, map(StateDirectory.find_exposure_log, self._states))]
        plans = [
            plan
            for log in self._exposure_logs
            for plan in reversed(log.read_experiments().values())
            if not experiment or plan.name == experiment.name
        ]
        if not plans:
            suffix = f" for the experiment {experiment.name!r}" if experiment else ""
            raise ShortlistError(f"{directories[0]}: no exposure has been logged yet{suffix}")
        self.experiment = experiment or plans[0]
        for plan in plans:
            if plan.name == self.experiment.name:
                self.experiment.check_same_design(plan)

    def compute_user_metrics(self, outcomes_path: str | None, options: DataOptions) -> UserMetrics:
        """Compute each exposed user's metrics from the events in the file at `outcomes_path`.

        If `outcomes_path` is None, the posted events are used. `options` control how events are
        parsed.
        """
        if outcomes_path:
            events = read_table(outcomes_path, "events", options.encoding)
        else:
            posted_events = pl.concat(state.store.read_all_events() for state in self._states)
            events = Table(posted_events, "posted events", has_string_ids=True)
        outcomes = parse_outcomes(events, self.experiment.metric, options)
        return aggregate_exposures(self._read_batches(), outcomes, self.experiment.metric)

    def export_exposures(self, *, join_items: bool) -> Iterator[pl.DataFrame]:
        """Yield the exposures in batches. With `join_items`, a list's item ids are one string."""
        items = pl.col("items").list.join(LIST_SEPARATOR) if join_items else "items"
        timestamp = (pl.col("time") * 1e6).cast(pl.Datetime("us")).alias("timestamp")
        for batch in chain([EXPOSURE_SCHEMA.to_frame()], self._read_batches()):
            yield batch.select("user_id", "arm", timestamp, "model", items, "milliseconds")

    def _read_batches(self) -> Iterator[pl.DataFrame]:
        for exposure_log in self._exposure_logs:
            yield from exposure_log.read_batches(self.experiment.name)
