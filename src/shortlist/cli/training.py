"""`shortlist check`, `fit` and `evaluate`, which take the same tables and fit options."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import shortlist
from shortlist.cli import options
from shortlist.cli.output import print_stdout
from shortlist.errors import ShortlistError

_add_fit_options = options.expand_options("fit_options", options.parse_fit_options)


@_add_fit_options
def check(
    events: options.Events,
    *,
    fit_options: dict[str, Any],
    plugins: options.Plugins = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Show how the tables are interpreted, and what a fit needs."""
    report = shortlist.check(events, **fit_options)
    print_stdout(json.dumps(report.as_dict(), indent=1) if as_json else str(report))


@_add_fit_options
def fit(
    events: options.Events,
    out: Annotated[Path, Option(help="The model directory to write.")],
    *,
    fit_options: dict[str, Any],
    plugins: options.Plugins = None,
    seed: options.Seed = None,
    ray: options.Ray = None,
    like: Annotated[
        Path | None, Option(help="Reuse this model's config, tuned settings and read plan.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="With --like, accept incomplete input or a worse model.")
    ] = False,
) -> None:
    """Fit a recommender on a log, and write its model directory."""
    from shortlist.persistence.model_directory import check_destination

    check_destination(out)
    model = shortlist.fit(events, seed=seed, ray=ray, like=like, force=force, **fit_options)
    model.save(out)
    print_stdout(f"{model.summary}\nSaved     {model.name} in {out}")
    user_id = model.pipeline.schema.users.texts[model.events.offsets.searchsorted(0, "right") - 1]
    command = ["shortlist", "recommend", str(out), f"--user={user_id}"]
    command += [f"--plugin={path}" for path in plugins or ()]
    print_stdout(f"Next      {shlex.join(command)}")


@_add_fit_options
def evaluate(
    events: options.Events,
    out: Annotated[Path, Option(help="A directory for report.html and results.json.")],
    *,
    fit_options: dict[str, Any],
    plugins: options.Plugins = None,
    seed: options.Seed = None,
    ray: options.Ray = None,
    k: options.ListLength = 10,
    seeds: Annotated[int, Option(help="The number of fits, with consecutive seeds.")] = 1,
    periods: Annotated[int, Option(help="The number of test periods in a rolling backtest.")] = 1,
    ties: Annotated[
        Literal["file", "item", "shuffle"] | None,
        Option(help="The order of events with equal timestamps. File order by default."),
    ] = None,
    min_history: Annotated[int, Option(help="Training events that a test user needs.")] = 0,
    ablations: Annotated[bool, Option(help="Train without each source and feature group.")] = True,
    lists: Annotated[
        list[str] | None,
        Option(metavar="TABLE", help="Another system's user_id, item_id and rank, to evaluate."),
    ] = None,
    export_split: Annotated[
        bool, Option("--export-split", help="Only write the split, as input for another system.")
    ] = False,
) -> None:
    """Evaluate the model against tuned baselines, and write a report."""
    from shortlist.evaluation.report import LISTS_FILE, REPORT_FILE, RESULTS_FILE
    from shortlist.io.locations import InputLocation
    from shortlist.io.writers import check_writable

    items, users = fit_options.pop("items"), fit_options.pop("users")
    fit_options |= {"seed": seed, "periods": periods, "ties": ties, "min_history": min_history}
    if export_split:
        shortlist.export_split(events, out, **fit_options)
        print(f"Wrote the split to {out}. Fit on events.parquet, and recommend for ask.parquet.")
        return
    tables = {Path(InputLocation.parse(source).name).name: source for source in lists or []}
    if len(tables) < len(lists or []):
        raise ShortlistError("--lists file names label the report, but two are equal: rename one")
    for name in (RESULTS_FILE, REPORT_FILE, LISTS_FILE):
        check_writable(out / name, [events, items, users, fit_options["config"], *tables.values()])
    fit_options |= {"k": k, "seeds": seeds, "ablations": ablations, "lists": tables, "ray": ray}
    evaluation = shortlist.evaluate(events, items, users, **fit_options)
    evaluation.save(out)
    print_stdout(f"{evaluation}\n\nThe report is {out / REPORT_FILE}")
