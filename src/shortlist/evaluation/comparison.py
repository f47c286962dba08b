"""Aggregates the runs of all seeds and periods, compares systems, and states the verdict."""

from collections.abc import Iterator

import numpy as np

from shortlist.data.schema import Schema
from shortlist.evaluation.ablations import RANKER_STAGE
from shortlist.evaluation.backtest import MODEL_KEY, VARIANT_GROUP, Run, SystemKey
from shortlist.evaluation.evaluator import SLICES
from shortlist.evaluation.results import SliceResult, SystemResult, VariantResult
from shortlist.formatting import format_count
from shortlist.kernels.arrays import Doubles
from shortlist.metrics.uncertainty import (
    MIN_DIFFERING_USER_COUNT,
    MIN_USER_COUNT,
    Interval,
    bootstrap_paired_lifts,
)
from shortlist.recommender.summary import TWO_STAGE
from shortlist.splitting.backtests import Split
from shortlist.training.model_selection import FULL_VARIANT

SYSTEM_ROLES = ("model", "outside", "baseline", "source")
MIN_RELIABLE_USER_COUNT = 300

_VERBS = {1: "outperforms", 0: "is not significantly different from", -1: "is worse than"}


class Comparison:
    """Compares systems on `metric`. `runs[seed_index][index]` is a run on `splits[index]`."""

    def __init__(self, splits: list[Split], runs: list[tuple[Run, ...]], metric: str) -> None:
        self.runs, self.metric = runs, metric
        self._user_idx = np.concatenate([split.window.user_idx for split in splits])
        self._period_ends = np.cumsum([len(split.window) for split in splits])[:-1]
        keys = [key for key in runs[0][0].metrics if key[0] in SYSTEM_ROLES]
        keys.sort(key=lambda key: -self._stack_values(key, metric).mean())
        self._system_keys = {  # by display name, best first
            f"{name} alone" if role == "source" else name: (role, name) for role, name in keys
        }

    def compare_systems(self) -> dict[str, SystemResult]:
        """Return each system's metrics and the model's lift over it, best system first."""
        keys = self._system_keys
        lifts = self._compute_lifts([(MODEL_KEY, key) for key in keys.values()], self.metric)
        metrics = [name for name in self.runs[0][0].metrics[MODEL_KEY] if "@" in name]
        systems = {}
        for (name, key), lift in zip(keys.items(), lifts, strict=True):
            values = self._stack_values(key, self.metric)
            seed_means = values.mean(axis=1)
            systems[name] = SystemResult(
                role=key[0],
                metrics={metric: self._compute_mean(key, metric) for metric in metrics},
                by_seed=seed_means.tolist(),
                seed_sd=seed_means.std(ddof=1) if len(values) > 1 else None,
                by_period=[period.mean() for period in np.hsplit(values, self._period_ends)],
                model_lift=None if key == MODEL_KEY else lift,
            )
        return systems

    def compare_variants(self, group: str) -> dict[str, VariantResult]:
        """Compare each ranker in `group` with the full ranker, and return the results by name.

        `group` is `VARIANT_GROUP` or an ablation stage.
        """
        reference = (group if group == VARIANT_GROUP else RANKER_STAGE, FULL_VARIANT)
        pairs = [
            (key, reference)
            for key in self.runs[0][0].metrics
            if key[0] == group and self._get_complete_runs(key)
        ]
        return {
            key[1]: VariantResult(
                value=self._stack_values(key, self.metric).mean(),
                lift=None if key == reference else lift,
            )
            for (key, _), lift in zip(pairs, self._compute_lifts(pairs, self.metric), strict=True)
        }

    def compare_slices(self, baseline: str) -> list[SliceResult]:
        """Return each non-empty slice, with the model's lift over the system named `baseline`."""
        keys = self._system_keys
        return [
            SliceResult(
                group=group,
                name=name,
                users=user_count,
                values={system: self._compute_mean(key, name) for system, key in keys.items()},
                model_lift=self._compute_lifts([(MODEL_KEY, keys[baseline])], name)[0],
            )
            for group, names in SLICES.items()
            for name in names
            if (user_count := self.count_users(name))
        ]

    def count_users(self, metric: str) -> int:
        """Count the distinct test users who have a value for `metric`, which may name a slice."""
        return len(np.unique(self._user_idx[~np.isnan(self._stack_values(MODEL_KEY, metric)[0])]))

    def _get_complete_runs(self, key: SystemKey) -> list[tuple[Run, ...]]:
        """Return the runs of the seeds that evaluated the system `key` in every period."""
        return [runs for runs in self.runs if all(key in run.metrics for run in runs)]

    def _stack_values(self, key: SystemKey, metric: str) -> Doubles:
        """Return an array of shape (seed_count, query_count), with the periods concatenated."""
        seeds = self._get_complete_runs(key)
        return np.block([[run.metrics[key][metric] for run in runs] for runs in seeds])

    def _compute_mean(self, key: SystemKey, metric: str) -> float | None:
        values = self._stack_values(key, metric)
        values = values[~np.isnan(values)]
        return values.mean() if len(values) else None

    def _compute_lifts(
        self, pairs: list[tuple[SystemKey, SystemKey]], metric: str
    ) -> list[Interval | None]:
        """Bootstrap each pair's lift on the mean over seeds, with the user as the sampling unit."""
        if not pairs:
            return []
        treatment, control = (
            np.array([self._stack_values(key, metric).mean(axis=0) for key in keys])
            for keys in zip(*pairs, strict=True)
        )
        mask = ~np.isnan(treatment[0])
        return bootstrap_paired_lifts(treatment[:, mask], control[:, mask], self._user_idx[mask])


def format_verdict(systems: dict[str, SystemResult], baseline: str, metric: str) -> str:
    """Return sentences that compare the model with other `systems` on `metric`.

    There is one comparison with the system named `baseline`, and one with each external system.
    """
    labels = {baseline: f"the strongest baseline, {baseline}"}
    labels |= {name: f"the lists in {name}" for name in systems if systems[name].role == "outside"}
    return " ".join(
        _format_comparison(systems[TWO_STAGE], systems[name], label, metric)
        for name, label in labels.items()
    )


def generate_caveats(schema: Schema, runs: list[Run], test_user_count: int) -> Iterator[str]:
    """Yield the caveats for `runs`, which evaluated `test_user_count` users under `schema`."""
    fits = [run.fit for run in runs]
    if reasons := [run.fit.shipped for run in runs if not run.is_two_stage]:
        yield f"In at least one fit, the model reported as {TWO_STAGE} is {reasons[0]}."
    user_count = min(fit.chosen_on_users for fit in fits)
    if 0 < user_count < MIN_USER_COUNT:
        yield f"With only {format_count(user_count, 'validation user')}, the default was selected."
    elif 0 < user_count < MIN_RELIABLE_USER_COUNT:
        yield f"Model selection had only {user_count} validation users, so it may reflect noise."
    if MIN_USER_COUNT <= test_user_count < MIN_RELIABLE_USER_COUNT:
        yield f"Only {test_user_count} users were evaluated, so the intervals are approximate."
    if any(not fit.baselines for fit in fits if fit.seed == fits[0].seed):
        yield "There were too few validation users, so the baselines were not tuned."
    if not schema.task.horizon.is_global_time_split:
        yield (
            "A leave-last-N split leaks other users' later events into training, and overstates "
            "online gains. A global temporal split, such as horizon 7d, is closer to production."
        )
    if fits[-1].seed == fits[0].seed:
        yield "One seed was run, so the intervals exclude the variance of training."
    yield "A log cannot show how users would respond to other lists: only an online test can."


def _format_comparison(model: SystemResult, other: SystemResult, label: str, metric: str) -> str:
    values = f"{metric.upper()} {model.metrics[metric]:.4f} against {other.metrics[metric]:.4f}"
    if (lift := other.model_lift) is None:
        return (
            f"Too few users or hits to compare the model with {label}: {values}. A verdict needs "
            f"{MIN_USER_COUNT} users, and {MIN_DIFFERING_USER_COUNT} whose scores differ."
        )
    verb = _VERBS[lift.sign]
    return f"The model {verb} {label}: {values}, a lift of {lift} with its 95% interval."
