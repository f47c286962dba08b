"""Fits a model for each seed and test period, and scores every system on that period."""

from dataclasses import dataclass
from itertools import batched, product

from shortlist.evaluation.ablations import train_ablated_rankers
from shortlist.evaluation.baselines import predict_baselines
from shortlist.evaluation.cost_curve import compute_cost_curve
from shortlist.evaluation.evaluator import MetricValues, compute_system_metrics
from shortlist.evaluation.results import CurvePoint, FitRecord
from shortlist.kernels.arrays import Doubles, Ints
from shortlist.pipeline.config import Config
from shortlist.recommender.summary import TWO_STAGE
from shortlist.runtime.cluster import map_distributed
from shortlist.runtime.progress import log_progress
from shortlist.splitting.backtests import EvaluationProtocol, Split
from shortlist.training.fit import fit_log
from shortlist.training.gbdt import compute_feature_importance
from shortlist.training.predictions import create_source_rankers, get_source_masks, predict_window

# A (group, name) pair. The group is a system role, `VARIANT_GROUP` or an ablation stage.
type SystemKey = tuple[str, str]

MODEL_KEY = ("model", TWO_STAGE)
VARIANT_GROUP = "variant"


@dataclass(frozen=True)
class Run:
    """The outcome of one seed on one test period. Arrays have a row for each test query."""

    fit: FitRecord
    is_two_stage: bool  # false if model selection fell back to a single source
    model_lists: Ints
    metrics: dict[SystemKey, MetricValues]
    source_recalls: dict[str, MetricValues]  # "own" and "unique", by source
    pool_recall: Doubles
    pool_size: float
    feature_importance: dict[str, float]
    cost_curve: list[CurvePoint]


@dataclass(frozen=True)
class Backtest:
    """Evaluates `config` on `splits` as `protocol` specifies.

    `external_lists` maps another system's name to its lists for each split.
    """

    splits: list[Split]
    config: Config
    protocol: EvaluationProtocol
    external_lists: dict[str, list[Ints]]

    def run_all_seeds(self) -> list[tuple[Run, ...]]:
        """Return the runs by seed, and then by period.

        On a cluster, the first seed's runs distribute their own steps. Each other run is one task.
        """
        period_count = len(self.splits)
        jobs = list(product(range(self.protocol.seeds), range(period_count)))
        runs = list(map(self._run_job, jobs[:period_count]))
        runs += map_distributed(Backtest._run_job, self, jobs[period_count:])
        return list(batched(runs, period_count, strict=True))

    def _run_job(self, job: tuple[int, int]) -> Run:
        """Fit and evaluate the model for `job`, a (seed index, period index) pair.

        Only the first seed has baselines, external lists, ablations and a cost curve.
        """
        seed_index, period_index = job
        protocol, split = self.protocol, self.splits[period_index]
        seed, list_length = (self.config.seed + seed_index) % 2**31, max(protocol.cutoffs)
        log_progress(f"seed {seed}, period {period_index + 1} of {len(self.splits)}")
        config = self.config.model_copy(update={"seed": seed})
        model, dataset, selection = fit_log(split.train_log, config, [])
        pipeline, is_two_stage = model.pipeline, model.ranker.trees is not None
        has_ablations = protocol.ablations and is_two_stage and not seed_index
        rankers = {MODEL_KEY: model.ranker}
        rankers |= _prefix_keys("source", create_source_rankers(pipeline))
        rankers |= _prefix_keys(VARIANT_GROUP, selection.variants)
        if has_ablations:
            rankers |= train_ablated_rankers(dataset, selection)
        fit = FitRecord(
            period=period_index + 1,
            seed=seed,
            shipped=selection.reason,
            chosen_on_users=selection.validation.user_count if selection.validation else 0,
            sources=pipeline.config.model_dump()["sources"],
        )
        other_lists = {}
        if not seed_index:
            lists, fit.baselines = predict_baselines(split, dataset.pipeline, pipeline, protocol)
            other_lists = _prefix_keys("baseline", lists)
            for name, lists_by_period in self.external_lists.items():
                other_lists["outside", name] = lists_by_period[period_index]

        log_progress(f"evaluating {len(split.window):,} test users")
        predictions = predict_window(pipeline, rankers, split.train_log, split.window, list_length)
        has_curve = has_ablations and split is self.splits[-1]
        source_recalls = {
            name: {
                "own": predictions.compute_recall(mask),
                "unique": predictions.compute_recall(mask, exclusive=True),
            }
            for name, mask in get_source_masks(pipeline).items()
        }
        return Run(
            fit,
            is_two_stage,
            predictions.lists[MODEL_KEY][:, : protocol.k],
            compute_system_metrics(predictions.lists | other_lists, split, protocol),
            source_recalls,
            predictions.compute_recall(),
            predictions.pool_size,
            compute_feature_importance(model.ranker),
            compute_cost_curve(model, split, protocol.k) if has_curve else [],
        )


def _prefix_keys[Value](group: str, values: dict[str, Value]) -> dict[SystemKey, Value]:
    return {(group, name): value for name, value in values.items()}
