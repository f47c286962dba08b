"""The comparisons that `ab analyze` reports for a per-user table."""

import numpy as np
import pytest

from tests.support.experiment_tables import (
    get_check_statuses,
    make_conversions,
    make_two_arm_table,
    make_user_table,
)


def test_the_true_lift_is_detected(analyze_table):
    results = analyze_table(make_user_table(b=0.2))
    (comparison,) = results["comparisons"]
    assert comparison["arm"] == "b"
    assert 0 < comparison["low"] < 0.2 < comparison["high"]
    assert comparison["always_valid"]["lift"]["low"] < comparison["low"]
    assert comparison["variance_cut"] > 0.5
    assert list(get_check_statuses(results).values()) == ["passed", "passed", "passed", "not run"]


def test_secondary_metrics_follow_the_primary_with_their_own_correction(analyze_table):
    options = "--metric plays --covariate before --metric plays/lists --metric ms"
    comparisons = analyze_table(make_user_table(), options)["comparisons"]
    assert [comparison["metric"] for comparison in comparisons] == ["plays", "plays/lists", "ms"]
    assert [comparison["confidence"] for comparison in comparisons] == [0.95, 0.975, 0.975]


@pytest.mark.parametrize(
    ("control_values", "b_values"),
    [(np.arange(5.0), 100 + np.arange(5.0)), (np.zeros(5000), make_conversions(6, 5000))],
    ids=["five users per arm", "six conversions"],
)
def test_too_few_users_give_no_finding(analyze_table, control_values, b_values):
    results = analyze_table(make_two_arm_table(control_values, b_values), "--metric y")
    assert results["comparisons"][0]["finding"] == "unclear"
    assert "too few users for a finding on y" in " ".join(results["cautions"])


@pytest.mark.parametrize("option", ["", "--always-valid"])
def test_a_small_arm_with_no_conversions_is_not_significantly_worse(analyze_table, option):
    frame = make_two_arm_table(make_conversions(27, 1350), np.zeros(150))
    results = analyze_table(frame, f"--metric y --share control=9 --share b=1 {option}")
    assert results["comparisons"][0]["finding"] == "unclear"


@pytest.mark.parametrize("option", ["", "--always-valid"])
@pytest.mark.parametrize("conversion_count", [100, 135, 200])
def test_the_finding_agrees_with_the_interval_and_p_value(analyze_table, conversion_count, option):
    b_values = make_conversions(conversion_count, 1000)
    frame = make_two_arm_table(make_conversions(100, 1000), b_values)
    (comparison,) = analyze_table(frame, f"--metric y {option}")["comparisons"]
    is_better = comparison["finding"] == "better"
    assert (comparison["p_value"] < 0.05) == is_better
    assert (comparison["low"] > 0) == is_better
