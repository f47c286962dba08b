"""One user with an extreme value must not change the outcome of an analysis."""

import polars as pl
import pytest

from tests.support.experiment_tables import (
    get_check_statuses,
    get_decision,
    make_conversions,
    make_two_arm_table,
    make_user_table,
)


def set_last_user(frame, **values):
    is_last = pl.col("user_id") == frame.height - 1
    return frame.with_columns(
        pl.when(is_last).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def test_an_outlier_does_not_make_a_worse_arm_win(analyze_table):
    frame = make_two_arm_table(make_conversions(500, 1000), make_conversions(250, 1000))
    results = analyze_table(set_last_user(frame, y=10_000), "--metric y")
    assert get_decision(results) == "stop"
    assert results["comparisons"][0]["lift"] == pytest.approx(-0.5, abs=0.03)
    assert "y is capped for 1 user " in " ".join(results["cautions"])


def test_values_without_outliers_are_not_capped(analyze_table):
    frame = make_user_table()
    (comparison,) = analyze_table(frame, "--metric plays")["comparisons"]
    assert comparison["mean"] == pytest.approx(frame.filter(arm="b")["plays"].mean())


@pytest.mark.parametrize(
    ("options", "outlier"),
    [
        ("--metric plays", {"plays": -1e7}),
        ("--metric plays --guardrail ms=+5%", {"ms": 1e7}),
        ("--metric plays --guardrail ms/lists=+8%", {"ms": 1e7}),
        ("--metric plays/lists", {"lists": 10**7}),
    ],
)
def test_an_outlier_does_not_block_a_better_arm(analyze_table, options, outlier):
    results = analyze_table(set_last_user(make_user_table(), **outlier), options)
    assert get_decision(results) == "ship b"


def test_an_outlier_does_not_breach_a_guardrail_that_is_zero_for_all_other_users(analyze_table):
    frame = set_last_user(make_user_table().with_columns(empty=0), empty=50_000, lists=50_000)
    results = analyze_table(frame, "--metric plays --guardrail empty/lists=+0.01")
    assert results["comparisons"][1]["finding"] == "held"


@pytest.mark.parametrize("blank_count", [0, 400])
def test_a_covariate_outlier_does_not_disable_cuped(analyze_table, blank_count):
    covariate = pl.when(pl.col("user_id") % 4000 >= blank_count).then("before")
    frame = set_last_user(make_user_table().with_columns(before=covariate), before=1e9)
    assert analyze_table(frame)["comparisons"][0]["variance_cut"] > 0.4


def test_a_covariate_outlier_does_not_hide_a_pre_experiment_imbalance(analyze_table):
    frame = make_user_table().with_columns(pl.col("before") * (1 + 0.3 * (pl.col("arm") == "b")))
    results = analyze_table(set_last_user(frame, before=1e7))
    assert get_check_statuses(results)["A/A on the period before"] == "failed"


def test_a_period_outlier_does_not_hide_a_novelty_effect(analyze_table):
    frame = make_user_table().with_columns(total=pl.col("plays") + pl.col("before"))
    options = "--metric total --period plays --period before"
    results = analyze_table(set_last_user(frame, before=1e7), options)
    assert results["novelty"][0]["change"] == "fades"
