"""The `shortlist ab` command group."""

import secrets
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from shortlist.cli import options
from shortlist.cli.output import print_stderr, print_stdout
from shortlist.errors import ShortlistError

WITHHELD_EXIT_CODE = 3

Alpha = Annotated[float | None, Option(help="The family-wise error rate: 0.05 by default.")]
Contrasts = Annotated[
    list[str] | None,
    Option(metavar="ARM:BASE", help="A comparison to make. By default, each arm with control."),
]
Shares = Annotated[
    list[str] | None, Option(metavar="ARM=SHARE", help="For an unequal split: one for each arm.")
]
Guardrails = Annotated[
    list[str] | None,
    Option(metavar="METRIC=MARGIN", help="The maximum regression: retention=-2% or latency=+10."),
]
AlwaysValid = Annotated[
    bool, Option("--always-valid", help="Use intervals that allow repeated analysis.")
]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
ExperimentFile = Annotated[
    Path | None, Option(help="The experiment file. For logs, the newest experiment by default.")
]

app = Typer(help="Plan and analyze an A/B test.", no_args_is_help=True)


@app.command("plan")
def plan_test(
    baseline: Annotated[str, Option(metavar="RATE", help="The current rate, or mean with --sd.")],
    mde: Annotated[str, Option(metavar="RELATIVE", help="Minimum detectable effect: 0.02 or 2%.")],
    sd: Annotated[float | None, Option(help="For a mean: its standard deviation.")] = None,
    arms: Annotated[int | None, Option(help="Number of arms, with control: 2 by default.")] = None,
    arm: Annotated[
        list[str] | None,
        Option(metavar="NAME=SERVES", help="model, model:DIRECTORY, source:NAME or caller."),
    ] = None,
    share: Shares = None,
    contrast: Contrasts = None,
    power: float = 0.8,
    alpha: Alpha = None,
    correlation: Annotated[
        float, Option(help="Between a user's metric and its pre-experiment value, for CUPED.")
    ] = 0,
    daily_users: Annotated[float | None, Option(help="Users new to the test, per day.")] = None,
    traffic: Annotated[str, Option(metavar="SHARE", help="Initial fraction of all users.")] = "1",
    always_valid: AlwaysValid = False,
    metric: Annotated[str, Option(help="The primary metric's name.")] = "outcome",
    event: Annotated[
        list[str] | None, Option(help="An event type that counts. By default, all positive types.")
    ] = None,
    measure: Annotated[
        Literal["any", "count", "revenue"] | None,
        Option(help="How to aggregate a user's events. Default: any for a rate, count for a mean."),
    ] = None,
    from_list: Annotated[
        bool, Option("--from-list", help="Count only events on an item that was listed.")
    ] = False,
    guardrail: Guardrails = None,
    out: Annotated[Path | None, Option(help="An experiment file to write: NAME.toml.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compute the sample size of a test, and fix its analysis plan before it starts."""
    from shortlist.experiments.design import LOGGED_GUARDRAILS, Experiment
    from shortlist.experiments.sample_size import PowerAssumptions, compute_sample_sizes
    from shortlist.settings import validate_settings

    if (effect_size := _parse_fraction(mde, "--mde")) > 1 and "%" not in mde:
        raise ShortlistError(f"--mde {mde} is over 100%: write 2% or 0.02, or add % if intended")
    inputs = {"baseline": _parse_fraction(baseline, "--baseline"), "mde": effect_size}
    optional = {"sd": sd, "power": power, "correlation": correlation, "daily_users": daily_users}
    assumptions = validate_settings(PowerAssumptions, inputs | optional)
    margins = LOGGED_GUARDRAILS | _parse_key_values(guardrail, "--guardrail")
    settings = _build_plan_settings(_parse_arms(arms, arm), share, contrast, alpha) | {
        "name": out.stem if out else "test",
        "salt": secrets.token_hex(8),
        "traffic": _parse_fraction(traffic, "--traffic"),
        "always_valid": always_valid,
        "metric": {
            "name": metric,
            "lower_is_better": effect_size < 0,
            "events": event or (),
            "measure": measure or ("count" if sd else "any"),
            "from_list": from_list,
        },
        "guardrails": {name: margin for name, margin in margins.items() if margin != "off"},
    }
    experiment = validate_settings(Experiment, settings)
    if (experiment.metric.measure == "any") != (sd is None):
        raise ShortlistError("--measure any is a rate and takes no --sd; other measures need it")
    sizes = compute_sample_sizes(experiment, assumptions)
    if out is not None:
        experiment.model_copy(update={"users": sizes.users, "days": sizes.days_to_run}).save(out)
        summary = ", ".join(f"{name}={config.serves}" for name, config in experiment.arms.items())
        print_stderr(f"Wrote {out}, with the arms {summary}")
    # ASCII JSON is unaffected by the encoding of a terminal or pipe.
    print_stdout(sizes.model_dump_json(indent=1, ensure_ascii=True) if as_json else str(sizes))


@app.command("analyze")
def analyze_test(
    data: Annotated[
        list[str],
        Argument(help="A table with user_id and arm, or the --state directory of each replica."),
    ],
    metric: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A column or a ratio: clicks/lists. The first is primary."),
    ] = None,
    covariate: Annotated[
        str | None, Option(metavar="COLUMN", help="The metric's pre-experiment value, for CUPED.")
    ] = None,
    period: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The metric in each period from first exposure, in order."),
    ] = None,
    blank_is_zero: Annotated[
        bool, Option("--blank-is-zero", help="Treat a blank metric as no activity.")
    ] = False,
    lower_is_better: Annotated[bool, Option("--lower-is-better")] = False,
    share: Shares = None,
    contrast: Contrasts = None,
    guardrail: Guardrails = None,
    alpha: Alpha = None,
    always_valid: AlwaysValid = False,
    experiment: ExperimentFile = None,
    outcomes: Annotated[
        str | None, Option(metavar="TABLE", help="For logs: replaces the posted events.")
    ] = None,
    column: options.Column = None,
    time_format: options.TimeFormat = None,
    encoding: options.Encoding = None,
    out: Annotated[Path | None, Option(help="Directory for report.html and results.json.")] = None,
    as_json: AsJson = False,
) -> None:
    """Validate a test, estimate lifts and recommend an action. A sample ratio mismatch exits 3."""
    from shortlist.experiments import report
    from shortlist.experiments.analysis import analyze_experiment
    from shortlist.experiments.design import AnalysisPlan, read_experiment
    from shortlist.experiments.user_table import has_metric, parse_user_table
    from shortlist.ingestion.options import DataOptions
    from shortlist.io.tables import read_table
    from shortlist.io.writers import check_writable
    from shortlist.serving.experiment_logs import ExperimentLogs, are_state_directories
    from shortlist.settings import validate_settings

    if out:
        for file_name in (report.RESULTS_FILE, report.REPORT_FILE):
            check_writable(out / file_name, [*data, outcomes, experiment])
    read_settings = options.parse_reading_options(column, None, time_format, encoding)
    read_settings = {name: value for name, value in read_settings.items() if value}
    data_options = validate_settings(DataOptions, read_settings)
    if outcomes is None:
        _reject_options("applies only to --outcomes", column=column, time_format=time_format)
    plan: AnalysisPlan | None
    plan = declared_experiment = read_experiment(experiment) if experiment else None
    is_server_log = are_state_directories(data)
    if plan or is_server_log:
        reason = "is fixed by the experiment's plan"
        _reject_options(reason, share=share, contrast=contrast, guardrail=guardrail, alpha=alpha)
        _reject_options(reason, always_valid=always_valid, lower_is_better=lower_is_better)
    if is_server_log:
        reason = "applies only to a table, not to server logs"
        _reject_options(reason, metric=metric, covariate=covariate, period=period)
        _reject_options(reason, blank_is_zero=blank_is_zero)
        logs = ExperimentLogs([*map(Path, data)], declared_experiment)
        users, plan = logs.compute_user_metrics(outcomes, data_options), logs.experiment
    else:
        _reject_options("applies only to server logs, not to a table", outcomes=outcomes)
        if len(data) > 1:
            raise ShortlistError("pass one table, or the --state directory of each replica")
        table = read_table(data[0], "test", data_options.encoding)
        margins = _parse_key_values(guardrail, "--guardrail")
        if plan:
            guardrail_metrics = [name for name in plan.guardrails if has_metric(table, name)]
            metrics = [plan.metric.name, *(metric or []), *guardrail_metrics]
        elif metric:
            metrics = [*metric, *margins]
        else:
            raise ShortlistError("pass --metric COLUMN, or the plan as --experiment FILE")
        users = parse_user_table(table, metrics, covariate, period or [], blank_is_zero)
        if plan is None:
            arms = dict.fromkeys(users.arms.unique().sort(), "model")
            settings = _build_plan_settings(arms, share, contrast, alpha) | {
                "metric": {"name": metrics[0], "lower_is_better": lower_is_better},
                "guardrails": margins,
                "always_valid": always_valid,
            }
            plan = validate_settings(AnalysisPlan, settings)

    results = analyze_experiment(users, plan)
    if out is not None:
        report.save_report(results, out)
        print_stderr(f"Wrote {out / report.REPORT_FILE}")
    if as_json:
        print_stdout(results.model_dump_json(indent=1, ensure_ascii=True))
    else:
        print_stdout(report.format_text_report(results))
    if results.decision.action == "withheld":
        print_stderr("error: sample ratio mismatch, so the result is withheld")
        raise Exit(WITHHELD_EXIT_CODE)


@app.command("export")
def export_exposures(
    states: Annotated[list[Path], Argument(help="The --state directory of each replica.")],
    out: Annotated[Path, Option(help="A .parquet, .csv or .jsonl file.")],
    experiment: ExperimentFile = None,
) -> None:
    """Write the lists that a test has logged. The server may be running."""
    from shortlist.experiments.design import read_experiment
    from shortlist.io.writers import check_table_output, write_frames
    from shortlist.serving.experiment_logs import ExperimentLogs

    check_table_output(out)
    logs = ExperimentLogs(states, read_experiment(experiment) if experiment else None)
    row_count = write_frames(logs.export_exposures(join_items=out.suffix.lower() == ".csv"), out)
    print_stdout(f"Wrote {row_count:,} lists to {out}")


def _parse_arms(arm_count: int | None, arm_options: list[str] | None) -> dict[str, str]:
    """Map each arm to what it serves.

    The arms are those in `arm_options`, the values of `--arm`, or else `arm_count` arms with
    default names. If both are None, there are two arms.
    """
    from shortlist.experiments.design import CONTROL_ARM, MAX_ARM_COUNT, normalize_arm_name

    arms = _parse_key_values(arm_options, "--arm", normalize_arm_name)
    if arms and arm_count not in (None, len(arms)):
        raise ShortlistError(f"--arms is {arm_count}, but --arm names {len(arms)}: name every arm")
    if arm_count is not None and not 2 <= arm_count <= MAX_ARM_COUNT:
        raise ShortlistError(f"--arms is {arm_count}; expected 2 to {MAX_ARM_COUNT}, with control")
    treatment_names = ascii_lowercase[1 : arm_count or 2]
    return arms or {CONTROL_ARM: "caller"} | dict.fromkeys(treatment_names, "model")


def _reject_options(reason: str, **option_values: object) -> None:
    """Raise an error that states `reason` for the first of `option_values` that is truthy."""
    for name, value in option_values.items():
        if value:
            raise ShortlistError(f"--{name.replace('_', '-')} {reason}: remove it")


def _build_plan_settings(
    arms: dict[str, str], shares: list[str] | None, contrasts: list[str] | None, alpha: float | None
) -> dict[str, Any]:
    """Build the `AnalysisPlan` settings from the options that `plan` and `analyze` share.

    `arms` maps each arm to what it serves. `shares`, `contrasts` and `alpha` are option values.
    """
    from shortlist.experiments.design import normalize_arm_name

    weights = _parse_key_values(shares, "--share", normalize_arm_name)
    if weights and (missing := arms.keys() - weights):
        raise ShortlistError(f"--share is missing for {min(missing)!r:.60}: pass it for every arm")
    arm_settings: dict[str, dict[str, Any]] = {name: {"serves": arms[name]} for name in arms}
    for name, weight in weights.items():
        arm_settings.setdefault(name, {})["share"] = _parse_fraction(weight, "--share")
    if len(arm_settings) < 2:
        raise ShortlistError(f"an experiment needs two arms or more; got {list(arm_settings)}")
    pairs = [_split_pair(text, "--contrast", ":") for text in contrasts or ()]
    return {"arms": arm_settings, "contrasts": pairs} | ({} if alpha is None else {"alpha": alpha})


def _parse_key_values(
    texts: list[str] | None, option: str, normalize_key: Callable[[str], str] = str
) -> dict[str, str]:
    """Parse the KEY=VALUE `texts` of `option`. Keys must be distinct after `normalize_key`."""
    pairs = [_split_pair(text, option, "=") for text in texts or ()]
    if len(values := {normalize_key(key): value for key, value in pairs}) < len(pairs):
        raise ShortlistError(f"{option} has the same name twice: remove one")
    return values


def _parse_fraction(text: str, option: str) -> float:
    """Parse `text`, the value of `option`, as a number or a percentage."""
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise ShortlistError(f"{option} is {text!r:.40}; expected a number: 0.05 or 5%") from None


def _split_pair(text: str, option: str, separator: str) -> tuple[str, str]:
    left, _, right = map(str.strip, text.partition(separator))
    if not left or not right:
        raise ShortlistError(f"{option} {text!r:.60} needs two parts, separated by {separator!r}")
    return left, right
