"""Splits a log into training events and test periods. The horizon determines the split type."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import Field

from shortlist.data.log import Log
from shortlist.data.task import Horizon
from shortlist.errors import ShortlistError
from shortlist.ingestion.options import DataOptions, choose_task, has_common_repeats
from shortlist.io.writers import write_new_tables
from shortlist.kernels.arrays import Longs, row_of_each
from shortlist.settings import Settings
from shortlist.splitting.label_windows import LabelWindow, create_window, subtract_horizon


class EvaluationProtocol(Settings):
    """The options of `evaluate` that do not affect how a model is fitted."""

    k: int = Field(10, ge=1, le=1000, description="The list length, in items.")
    seeds: int = Field(1, ge=1, le=100, description="The number of fits per test period.")
    periods: int = Field(1, ge=1, le=100, description="The number of test periods.")
    min_history: int = Field(0, ge=0, description="Training events that a test user needs.")
    ablations: bool = Field(True, description="Whether to run the ablations and the cost curve.")

    @property
    def cutoffs(self) -> list[int]:
        """The evaluated list lengths. 10 is always included, so that reports are comparable."""
        return list(dict.fromkeys([self.k, 10]))


@dataclass(frozen=True)
class Split:
    """The log that a model may be fitted on, and the label `window` that follows it."""

    train_log: Log
    window: LabelWindow

    @property
    def user_ids(self) -> pl.Series:
        """The user id of each query in `window`."""
        return pl.Series("user_id", self.train_log.schema.users.texts)[self.window.user_idx]

    @property
    def history_lengths(self) -> Longs:
        """The number of training events of each query's user."""
        return np.diff(self.train_log.events.offsets)[self.window.user_idx]


def create_test_splits(log: Log, protocol: EvaluationProtocol, options: DataOptions) -> list[Split]:
    """Return a split for each of the last `protocol.periods` horizons of `log`, oldest first.

    If `options.repeats` is "auto", the repeat setting is inferred again from the training events
    alone.
    """
    horizon, ends = log.schema.task.horizon, log.events.offsets[1:]
    if protocol.periods > 1 and not horizon.is_global_time_split:
        raise ShortlistError(
            f"periods is {protocol.periods}, which needs a global temporal split, but horizon is "
            f"{horizon}: give a horizon such as 7d or 10%"
        )
    if options.repeats == "auto":
        train_ends = ends
        for _ in range(protocol.periods):
            train_ends = subtract_horizon(log, train_ends)
        log = _replace_task(log, repeats=has_common_repeats(log.truncate(train_ends).events))
    splits: list[Split] = []
    for period in range(protocol.periods, 0, -1):
        if not (split := _split_last_horizon(log, ends, protocol.min_history)):
            raise ShortlistError(
                f"with horizon {horizon}, test period {period} of {protocol.periods} has no "
                "training events or no user to evaluate: give a shorter horizon, fewer periods "
                "or a lower min_history"
            )
        splits.insert(0, split)
        ends = split.window.history_ends
    return splits


def create_validation_split(
    split: Split, protocol: EvaluationProtocol, *, match_test_size: bool
) -> Split | None:
    """Hold out the last horizon of the training log of `split` as a validation window.

    Return None if no training targets remain, or if no validation user has `protocol.min_history`
    training events. With `match_test_size`, a percentage horizon is a share of the whole log and
    not of the training log, as in an 80/10/10 split.
    """
    log = split.train_log
    horizon = log.schema.task.horizon
    if match_test_size and horizon.kind == "share":
        share = min(horizon.size / (1 - horizon.size), 0.5)
        log = _replace_task(log, horizon=Horizon("share", share))
    return _split_last_horizon(log, log.events.offsets[1:], protocol.min_history)


def export_splits(splits: list[Split], directory: Path) -> None:
    """Write the training events, test users and targets of each of `splits` to `directory`."""
    for period, split in enumerate(splits, 1):
        user_ids, targets = split.user_ids.to_frame(), split.window.targets
        item_ids = pl.Series(split.train_log.schema.items.texts)[targets.item_idx]
        tables = {
            "events": _build_event_frame(split.train_log),
            "ask": user_ids,
            "targets": user_ids[row_of_each(targets.offsets)].with_columns(item_id=item_ids),
        }
        write_new_tables(tables, directory / f"period-{period}" if len(splits) > 1 else directory)


def _split_last_horizon(log: Log, window_ends: Longs, min_history: int) -> Split | None:
    history_ends = subtract_horizon(log, window_ends)
    train_log, horizon = log.truncate(history_ends), log.schema.task.horizon
    window = create_window(log, history_ends, window_ends)
    window = window.filter_users(np.diff(train_log.events.offsets) >= min_history)
    if not window or not train_log.wanted.any():
        return None
    if horizon.kind != "period":  # as in `fit`, derive the task period from the training events
        options = DataOptions(horizon=str(horizon), repeats="allow")
        task = choose_task(options, train_log.events, log.schema.has_times)
        train_log = _replace_task(train_log, period=task.period)
    return Split(train_log, window)


def _replace_task(log: Log, **changes: Any) -> Log:
    return replace(log, schema=replace(log.schema, task=replace(log.schema.task, **changes)))


def _build_event_frame(log: Log) -> pl.DataFrame:
    schema, events = log.schema, log.events
    columns = {
        "user_id": pl.Series(schema.users.texts)[log.user_idx],
        "item_id": pl.Series(schema.items.texts)[events.item_idx],
    }
    if schema.has_times:
        columns["timestamp"] = pl.Series(np.rint(events.time * 1e6).astype("datetime64[us]"))
    if schema.event_types:
        columns["type"] = pl.Series(schema.event_types)[events.type_idx]
    measures = log.amounts | {"rating": events.rating}
    columns |= {name: pl.Series(measures[name], nan_to_null=True) for name in schema.measures}
    return pl.DataFrame(columns)[np.argsort(events.time, kind="stable")]
