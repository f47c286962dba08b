"""`shortlist.fit`: tune the sources, train the ranker on label windows, refit on the whole log."""

import os
import time
from dataclasses import replace
from typing import Any, NamedTuple

from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.ingestion.event_classification import infer_rating_rule
from shortlist.ingestion.read_plan import EMPTY_PLAN, ReadPlan, match_name
from shortlist.ingestion.reader import read_log
from shortlist.io.tables import TableSource
from shortlist.pipeline.config import Config, ConfigSource, load_config
from shortlist.recommender.model import Recommender, compute_model_name, load
from shortlist.recommender.summary import Summary
from shortlist.runtime.cluster import use_cluster
from shortlist.runtime.progress import enable_progress, log_progress
from shortlist.runtime.resources import limit_threads
from shortlist.settings import validate_settings
from shortlist.sources.grouped import GroupedSource
from shortlist.training.cold_items import fit_with_deferred_cold_items
from shortlist.training.dataset import RankerDataset, build_ranker_dataset
from shortlist.training.describe import describe_log, describe_task
from shortlist.training.model_selection import ModelSelection, select_model
from shortlist.training.refit_guards import check_input_completeness, check_quality_regression


class FitResult(NamedTuple):
    """A model and the intermediate results of its fit, which `evaluate` reuses."""

    model: Recommender
    dataset: RankerDataset
    selection: ModelSelection


def fit(
    events: TableSource,
    items: TableSource | None = None,
    users: TableSource | None = None,
    *,
    config: ConfigSource | None = None,
    like: Recommender | str | os.PathLike[str] | None = None,
    force: bool = False,
    ray: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Recommender:
    """Fit a recommender on a log. Each table is a path, a database URL or a data frame.

    Args:
        events: The event table.
        items: The item table.
        users: The user table.
        config: A TOML file or a mapping, which overrides the preset.
        like: An earlier model or its directory. The model's config and tuned settings replace the
            preset, and the tables are read with its read plan.
        force: With `like`, accept incomplete input or a significantly worse model.
        ray: The address of a Ray cluster to distribute the work over, or `local`. With None, the
            fit runs in this process.
        progress: Whether to log progress to stderr.
        options: Overrides of `config`: `columns`, `header`, `time_format`, `encoding`, `horizon`,
            `repeats`, `min_rating`, `target`, `negative`, `preset`, `seed` and `threads`.
    """
    started_at = time.time()  # a server's tombstones require a time before the log is read
    earlier = like if like is None or isinstance(like, Recommender) else load(like)
    if earlier and options.get("preset"):
        raise ShortlistError("like replaces the preset with the earlier model's config: give one")
    settings = load_config(config, _freeze_config(earlier) if earlier else None, **options)
    settings.check_installed()
    with enable_progress(progress), limit_threads(settings.threads), use_cluster(ray):
        log_progress("reading")
        plan = _load_read_plan(earlier) if earlier else EMPTY_PLAN
        result = read_log(events, items, users, settings.data, plan)
        log_progress(f"read {result.report.rows:,} rows, with {result.report.format_columns()}")
        if earlier and not force:
            check_input_completeness(result, earlier, settings.data)
        if earlier:
            settings = _update_group_columns(settings, result.log.schema)
        model = fit_with_deferred_cold_items(
            result.log, lambda log: fit_log(log, settings, result.notes).model
        )
    if earlier and not force:
        check_quality_regression(model, earlier)
    return replace(model, fitted_at=started_at, read_plan=result.plan.model_dump(mode="json"))


def fit_log(log: Log, config: Config, notes: list[str]) -> FitResult:
    """Fit a model on `log` with `config`. The ingestion `notes` are added to its summary.

    The model has no read plan, and its `fitted_at` is 0: `fit` sets both.
    """
    dataset = build_ranker_dataset(log, config)
    selection = select_model(dataset)
    log_progress("refitting on the whole log")
    pipeline = dataset.fit_final_pipeline(log)
    ingestion, task = describe_log(log, notes), describe_task(log.schema)
    summary = Summary(ingestion, task, selection.validation, selection.reason)
    name = compute_model_name(pipeline, selection.ranker, log.events)
    model = Recommender(pipeline, selection.ranker, log.events, summary, name, fitted_at=0.0)
    return FitResult(model, dataset, selection)


def _freeze_config(model: Recommender) -> dict[str, Any]:
    """Return the config of `model` with its inferred task and tuned settings fixed."""
    config, task = model.pipeline.config.model_dump(), model.pipeline.schema.task
    config["data"].update(horizon=str(task.horizon), repeats="allow" if task.repeats else "exclude")
    for source in config["sources"].values():
        source["trials"] = 0
    return config | {"threads": None}


def _load_read_plan(model: Recommender) -> ReadPlan:
    """Return the read plan of `model`, or else a partial plan derived from its schema."""
    if model.read_plan:
        return validate_settings(ReadPlan, model.read_plan, "read_plan")
    schema, rule = model.pipeline.schema, None
    if (midpoint := schema.task.negative_below) and schema.task.min_rating is None:
        rule = infer_rating_rule(model.events.rating).model_copy(update={"midpoint": midpoint})
    event_types = schema.event_types + schema.ignored_types
    return ReadPlan(event_types=event_types, target_types=schema.target_types, ratings=rule)


def _update_group_columns(config: Config, schema: Schema) -> Config:
    """Match each source's `by` column to `schema`, and retune a source whose column is missing."""
    sources = dict(config.sources)
    for name, source in sources.items():
        if isinstance(source, GroupedSource) and source.by:
            column = match_name(
                source.by, [attribute.name for attribute in source.get_eligible_attributes(schema)]
            )
            if not column:
                log_progress(f"{name} can no longer group by {source.by!r}")
            trials = (source if column else type(source)()).trials
            sources[name] = source.model_copy(update={"by": column, "trials": trials})
    return config.model_copy(update={"sources": sources})
