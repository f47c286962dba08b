"""The action that `ab analyze` recommends."""

import polars as pl
import pytest

from tests.support.experiment_tables import get_decision, make_user_table

CHAINED_CONTRASTS = "--contrast b:control --contrast c:b"
# This plan needs far more users than `make_user_table` generates.
PLAN_COMMAND = "ab plan --baseline 2 --sd 3 --mde 0.03 --metric plays --out plan.toml"


@pytest.mark.parametrize(
    ("lifts", "options", "expected"),
    [
        ({"b": 0}, "", "keep"),
        ({"b": -0.2}, "", "stop"),
        ({"b": -0.2}, "--lower-is-better", "ship b"),
        ({"b": 0.2, "c": 0.2}, CHAINED_CONTRASTS, "ship b"),
        ({"b": 0.2, "c": 0.5}, CHAINED_CONTRASTS, "ship c"),
        ({"b": -0.3, "c": 0}, CHAINED_CONTRASTS, "keep"),
        ({"b": 0.5, "c": 0.2}, "", "ship b"),
        ({"b": 0.2}, "--guardrail ms=+5%", "ship b"),
        ({"b": 0.2}, "--guardrail ms=+0.01", "wait"),
    ],
)
def test_the_decision_follows_the_lifts_and_guardrails(analyze_table, lifts, options, expected):
    frame = make_user_table(**lifts)
    results = analyze_table(frame, f"--metric plays --covariate before {options}")
    assert get_decision(results) == expected


def test_a_guardrail_breach_excludes_only_its_own_arm(analyze_table):
    frame = make_user_table(b=0.2, c=0.5).with_columns(pl.col("ms") + 5 * (pl.col("arm") == "c"))
    options = f"--metric plays --covariate before --guardrail ms=+2 {CHAINED_CONTRASTS}"
    results = analyze_table(frame, options)
    guardrails = results["comparisons"][2:]
    assert [guardrail["against"] for guardrail in guardrails] == ["control", "control"]
    assert [guardrail["finding"] for guardrail in guardrails] == ["held", "breached"]
    assert get_decision(results) == "ship b"


@pytest.mark.parametrize(("lift", "expected"), [(0.4, "wait"), (-0.4, "stop")])
def test_a_fixed_horizon_test_stops_early_only_for_harm(analyze_table, run_cli, lift, expected):
    run_cli(PLAN_COMMAND)
    results = analyze_table(make_user_table(b=lift), "--experiment plan.toml")
    assert get_decision(results) == expected


def test_an_always_valid_test_stops_early_for_a_gain(analyze_table, run_cli):
    run_cli(f"{PLAN_COMMAND} --always-valid")
    results = analyze_table(make_user_table(b=0.4), "--experiment plan.toml")
    assert get_decision(results) == "ship b"
    assert "no data for the guardrails on latency" in results["decision"]["reason"]


def test_options_cannot_override_the_plan(analyze_table, run_cli):
    run_cli(PLAN_COMMAND)
    error = analyze_table(make_user_table(), "--experiment plan.toml --alpha 0.2", exit_code=1)
    assert "--alpha is fixed by the experiment's plan" in error
