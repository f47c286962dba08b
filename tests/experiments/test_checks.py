"""Validity checks, and their effect on the decision."""

from pathlib import Path

import polars as pl
import pytest

from tests.support.experiment_tables import get_check_statuses, get_decision, make_user_table


@pytest.fixture
def unequal_table():
    """A table with 4,000 users in control and 3,500 in b."""
    return make_user_table().head(7500)


def test_a_sample_ratio_mismatch_withholds_all_results(analyze_table, unequal_table):
    options = "--metric plays --period before --period plays --out out"
    results = analyze_table(unequal_table, options, exit_code=3)
    assert get_decision(results) == "withheld"
    assert results["comparisons"] == []
    assert results["novelty"] == []
    assert "Primary metric" not in Path("out/report.html").read_text()


def test_a_sample_ratio_mismatch_is_reported_on_stdout_and_stderr(run_cli, unequal_table):
    unequal_table.write_parquet("test.parquet")
    output = run_cli("ab analyze test.parquet --metric plays", 3)
    assert "sample ratio" in output.out
    assert "sample ratio" in output.err


def test_declared_unequal_shares_pass_the_sample_ratio_check(analyze_table, unequal_table):
    results = analyze_table(unequal_table, "--metric plays --share Control=8 --share b=7")
    assert get_decision(results) == "ship b"


def test_a_declared_arm_with_no_users_fails_the_sample_ratio_check(analyze_table):
    options = "--metric plays --share control=1 --share b=1 --share c=1"
    assert get_decision(analyze_table(make_user_table(), options, exit_code=3)) == "withheld"


def test_a_pre_experiment_imbalance_blocks_the_decision(analyze_table):
    frame = make_user_table().with_columns(pl.col("before") * (1 + 0.3 * (pl.col("arm") == "b")))
    results = analyze_table(frame)
    assert get_check_statuses(results)["A/A on the period before"] == "failed"
    assert get_decision(results) == "investigate"


@pytest.mark.parametrize(
    ("user_count", "expected_status", "expected_decision"),
    [(5, "warning", "ship b"), (120, "failed", "investigate")],
)
def test_users_in_two_arms_are_excluded(
    analyze_table, user_count, expected_status, expected_decision
):
    frame = make_user_table()
    results = analyze_table(frame.vstack(frame.head(user_count).with_columns(arm=pl.lit("b"))))
    assert results["arms"]["control"]["users"] == 4000 - user_count
    assert get_check_statuses(results)["users in two arms"] == expected_status
    assert get_decision(results) == expected_decision


def test_a_novelty_effect_postpones_the_decision(analyze_table):
    frame = make_user_table().with_columns(total=pl.col("plays") + pl.col("before"))
    results = analyze_table(frame, "--metric total --period plays --period before")
    assert results["novelty"][0]["change"] == "fades"
    assert get_decision(results) == "wait"


def test_a_metric_that_is_always_zero_blocks_the_decision(analyze_table):
    assert get_decision(analyze_table(make_user_table().with_columns(plays=0))) == "investigate"
