"""The `shortlist ab plan` command."""

import json
from pathlib import Path

import pytest

from shortlist.experiments.design import read_experiment

PLAN_COMMAND = "ab plan --baseline 0.1 --mde 0.03 --arms 3"


@pytest.fixture
def plan_arm_size(run_cli):
    return lambda options="": json.loads(run_cli(f"{PLAN_COMMAND} {options} --json").out)[
        "users_per_arm"
    ]


def test_percentages_give_the_same_size_as_fractions(run_cli, plan_arm_size):
    assert f"{plan_arm_size():,} per arm" in run_cli("ab plan --baseline 10% --mde 3% --arms 3").out


def test_always_valid_intervals_need_more_users(plan_arm_size):
    assert plan_arm_size("--always-valid") > 1.5 * plan_arm_size()


def test_fewer_contrasts_need_fewer_users(plan_arm_size):
    assert plan_arm_size("--contrast c:b") < plan_arm_size()


def test_no_file_is_written_by_default(run_cli):
    run_cli(PLAN_COMMAND)
    assert not list(Path().iterdir())


def test_out_writes_the_experiment_file(run_cli, plan_arm_size):
    run_cli(f"{PLAN_COMMAND} --guardrail latency=+5 --guardrail retention=off --out row.toml")
    experiment = read_experiment(Path("row.toml"))
    assert experiment.name == "row"
    assert experiment.users == 3 * plan_arm_size()
    assert experiment.metric.measure == "any"
    assert experiment.guardrails == {"latency": "+5", "empty_lists": "+0.01"}


def test_an_existing_experiment_file_is_not_overwritten(run_cli):
    run_cli(f"{PLAN_COMMAND} --out row.toml")
    assert "a new salt" in run_cli(f"{PLAN_COMMAND} --out row.toml", 1).err


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--baseline 5", "write 5% as 0.05"),
        ("--baseline nan", "baseline"),
        ("--mde 5", "write 2% or 0.02"),
        ("--mde 0", "mde of 0"),
        ("--mde lots", "expected a number"),
        ("--power 80", "power"),
        ("--arms 1", "2 to 26"),
        ("--contrast b", "two parts"),
        ("--contrast b:z", "must name two arms"),
        ("--arm control=model --arm b=ease", "source:NAME"),
        ("--arm a=model --arm b=caller", "'control'"),
        ("--share b=0.1", "every arm"),
        ("--guardrail latency=10", "needs a sign"),
        ("--measure count", "--sd"),
    ],
)
def test_invalid_options_are_rejected(run_cli, options, expected_message):
    assert expected_message in run_cli(f"ab plan --baseline 0.1 --mde 0.03 {options}", 1).err
