"""The public entry points `shortlist.evaluate` and `shortlist.export_split`."""

import os
import platform
from collections.abc import Mapping
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import polars as pl

from shortlist.data.fingerprint import compute_fingerprint
from shortlist.errors import ShortlistError
from shortlist.evaluation.ablations import POOL_STAGE, RANKER_STAGE
from shortlist.evaluation.backtest import VARIANT_GROUP, Backtest, Run
from shortlist.evaluation.baselines import BASELINE_NAMES
from shortlist.evaluation.comparison import Comparison, format_verdict, generate_caveats
from shortlist.evaluation.external_lists import read_external_lists
from shortlist.evaluation.report import Evaluation
from shortlist.evaluation.results import EvaluationResults, PeriodRecord
from shortlist.ingestion.reader import IngestionResult, read_log
from shortlist.io.tables import TableSource, read_table
from shortlist.pipeline.config import ConfigSource, load_config
from shortlist.recommender.batch import build_result_frame
from shortlist.recommender.summary import TWO_STAGE
from shortlist.runtime.cluster import use_cluster
from shortlist.runtime.progress import enable_progress, log_progress
from shortlist.runtime.resources import limit_threads
from shortlist.settings import validate_settings
from shortlist.splitting.backtests import (
    EvaluationProtocol,
    Split,
    create_test_splits,
    export_splits,
)
from shortlist.training.describe import describe_log, describe_task, format_time_range

LIBRARIES = ("shortlist", "numpy", "scipy", "numba", "polars", "lightgbm", "torch", "faiss-cpu")


def evaluate(
    events: TableSource,
    items: TableSource | None = None,
    users: TableSource | None = None,
    *,
    k: int = 10,
    seeds: int = 1,
    periods: int = 1,
    min_history: int = 0,
    ablations: bool = True,
    lists: Mapping[str, TableSource] | None = None,
    config: ConfigSource | None = None,
    ray: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Evaluation:
    """Fit on the earlier events, and compare the model with tuned baselines on the later ones.

    Args:
        events: The event table, as a path, a database URL or a data frame.
        items: The item table, or None if there are no item attributes.
        users: The user table, or None if there are no user attributes.
        k: The list length. Metrics at 10 are always reported too.
        seeds: The number of fits per period, with consecutive seeds.
        periods: The number of test periods in a rolling backtest.
        min_history: The minimum number of training events that a test user needs.
        ablations: Whether to compute the ablations and the cost curve.
        lists: Other systems' lists by name, produced from the output of `export_split`.
            With None, no external system is evaluated.
        config: A TOML file or a mapping that overrides the preset, or None for no overrides.
        ray: The address of a Ray cluster, "local" to start one, or None to run without Ray.
        progress: Whether to print progress to standard error.
        **options: The config keywords of `shortlist.fit`, and `ties`: "file", "item" or "shuffle".
    """
    start_time = perf_counter()
    settings = load_config(config, **options)
    settings.check_installed()
    values = {"k": k, "seeds": seeds, "periods": periods, "min_history": min_history}
    protocol = validate_settings(EvaluationProtocol, values | {"ablations": ablations})
    with enable_progress(progress), limit_threads(settings.threads), use_cluster(ray):
        log_progress("reading")
        ingestion = read_log(events, items, users, settings.data)
        splits = create_test_splits(ingestion.log, protocol, settings.data)
        external_lists = {}
        for name, source in (lists or {}).items():
            if name in (TWO_STAGE, *BASELINE_NAMES) or name.endswith(" alone"):
                raise ShortlistError(f"lists cannot be named {name!r}, which is reserved")
            table = read_table(source, name)
            external_lists[name], notes = read_external_lists(table, splits, max(protocol.cutoffs))
            ingestion.notes.extend(notes)
        backtest = Backtest(splits, settings, protocol, external_lists)
        runs_by_seed = backtest.run_all_seeds()
        log_progress("comparing")
        results = _build_results(ingestion, backtest, runs_by_seed, start_time)
    frames = map(_build_list_frame, splits, runs_by_seed[0], strict=True)
    return Evaluation(results, pl.concat(frames))


def export_split(
    events: TableSource,
    out: str | os.PathLike[str],
    *,
    periods: int = 1,
    min_history: int = 0,
    config: ConfigSource | None = None,
    **options: Any,
) -> None:
    """Write the training events, test users and targets of `events` to the directory `out`.

    `periods`, `min_history`, `config` and `options` must match the later call of `evaluate`.
    """
    values = {"periods": periods, "min_history": min_history}
    protocol = validate_settings(EvaluationProtocol, values)
    data_options = load_config(config, **options | {"keep_columns": (), "drop_columns": ()}).data
    log = read_log(events, options=data_options).log
    export_splits(create_test_splits(log, protocol, data_options), Path(out))


def _build_results(
    ingestion: IngestionResult,
    backtest: Backtest,
    runs_by_seed: list[tuple[Run, ...]],
    start_time: float,
) -> EvaluationResults:
    log, splits, metric = ingestion.log, backtest.splits, f"ndcg@{backtest.protocol.k}"
    runs, latest_run = list(chain(*runs_by_seed)), runs_by_seed[0][-1]
    comparison = Comparison(splits, runs_by_seed, metric)
    systems = comparison.compare_systems()
    # Selecting the strongest baseline on the test set can only understate the model's lift.
    baseline = next(name for name in systems if systems[name].role in ("baseline", "source"))
    recall = {
        name: {
            kind: np.concatenate([run.source_recalls[name][kind] for run in runs]).mean()
            for kind in kinds
        }
        for name, kinds in latest_run.source_recalls.items()
    }
    versions = {name: dist.version for name in LIBRARIES for dist in distributions(name=name)}
    return EvaluationResults(
        verdict=format_verdict(systems, baseline, metric),
        cautions=[*generate_caveats(log.schema, runs, comparison.count_users(metric))],
        metric=metric,
        rival=baseline,
        systems=systems,
        pool={
            "size": fmean(run.pool_size for run in runs),
            "recall": np.concatenate([run.pool_recall for run in runs]).mean(),
        },
        recall=recall,
        variants=comparison.compare_variants(VARIANT_GROUP),
        ablations={
            stage: ablations
            for stage in (POOL_STAGE, RANKER_STAGE)
            if (ablations := comparison.compare_variants(stage))
        },
        importance=latest_run.feature_importance,
        slices=comparison.compare_slices(baseline),
        curve=latest_run.cost_curve,
        read=describe_log(log, ingestion.notes),
        task=describe_task(splits[0].train_log.schema),
        periods=[*map(_describe_period, splits)],
        fits=[run.fit for run in runs],
        protocol=backtest.protocol.model_dump(),
        config=backtest.config.model_dump(),
        seeds=[seed_runs[0].fit.seed for seed_runs in runs_by_seed],
        versions={"python": platform.python_version()} | versions,
        fingerprint=compute_fingerprint(log),
        seconds=perf_counter() - start_time,
    )


def _describe_period(split: Split) -> PeriodRecord:
    log = split.train_log
    has_cutoff = log.schema.has_times and log.schema.task.horizon.is_global_time_split
    return PeriodRecord(
        cutoff=format_time_range(log)[1] if has_cutoff else None,
        earlier_events=log.n_events,
        users=len(split.window),
        targets=len(split.window.targets.item_idx),
    )


def _build_list_frame(split: Split, run: Run) -> pl.DataFrame:
    scores, items = np.zeros_like(run.model_lists, np.float32), split.train_log.schema.items
    frame = build_result_frame(split.user_ids, run.model_lists, scores, items)
    return frame.drop("score").with_columns(period=run.fit.period)
