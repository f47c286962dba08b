"""Two-sample intervals: compared with statsmodels, on edge cases, and in seeded simulations."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from statsmodels.stats.proportion import confint_proportions_2indep
from statsmodels.stats.weightstats import CompareMeans

from shortlist.experiments.estimates import Sample, compare_samples
from tests.support import simulations

RUN_COUNT = 400
THREE_STANDARD_ERRORS = 3 * (0.05 * 0.95 / RUN_COUNT) ** 0.5
ARM_SIZE = 20_000
IS_TREATED = np.repeat([1.0, 0.0], ARM_SIZE)
EXTREME_VALUES = st.sampled_from([0, 0.1, 1, -1, 1e-12, 1e9]) | st.floats(-100, 100, width=32)


def draw_arms(draw_metric):
    rng = np.random.default_rng(0)
    return draw_metric(rng, ARM_SIZE, 0.1), draw_metric(rng, ARM_SIZE, 0)


def compare_without_cuped(arm, base):
    return compare_samples(arm.drop_covariate(), base.drop_covariate(), 0.05)


def assert_bounds_equal(interval, expected_bounds, offset=0):
    bounds = [interval.low + offset, interval.high + offset]
    assert bounds == pytest.approx(list(expected_bounds), rel=1e-3)


def test_the_lift_of_a_rate_matches_the_risk_ratio_interval():
    arm, base = draw_arms(simulations.draw_rate)
    counts = arm.numerator.sum(), ARM_SIZE, base.numerator.sum(), ARM_SIZE
    expected = confint_proportions_2indep(*counts, "log", "ratio")
    assert_bounds_equal(compare_without_cuped(arm, base).lift, expected, offset=1)


def test_the_difference_of_means_matches_the_welch_interval():
    arm, base = draw_arms(simulations.draw_counts)
    expected = CompareMeans.from_data(arm.numerator, base.numerator).tconfint_diff(usevar="unequal")
    assert_bounds_equal(compare_without_cuped(arm, base).difference, expected)


def test_the_cuped_difference_matches_regression_adjustment():
    arm, base = draw_arms(simulations.draw_counts)
    covariate = np.r_[arm.covariate.numerator, base.covariate.numerator]
    design_matrix = sm.add_constant(np.c_[IS_TREATED, covariate])
    regression = sm.OLS(np.r_[arm.numerator, base.numerator], design_matrix).fit(cov_type="HC1")
    assert_bounds_equal(compare_samples(arm, base, 0.05).difference, regression.conf_int()[1])


def test_the_lift_of_a_ratio_matches_robust_poisson_regression():
    arm, base = draw_arms(simulations.draw_ratio)
    clicks, lists = np.r_[arm.numerator, base.numerator], np.r_[arm.denominator, base.denominator]
    regression = sm.GLM(clicks, sm.add_constant(IS_TREATED), sm.families.Poisson(), exposure=lists)
    expected = np.exp(regression.fit(cov_type="HC0").conf_int()[1])
    assert_bounds_equal(compare_without_cuped(arm, base).lift, expected, offset=1)


@given(st.integers(0, 1000), st.integers(30, 300), st.sampled_from([None, 0.1, 1]))
def test_both_intervals_exclude_zero_exactly_when_the_p_value_is_below_alpha(
    seed, arm_size, progress
):
    rng = np.random.default_rng(seed)
    base, values = Sample(rng.lognormal(0, 1, 300)), rng.lognormal(0, 1, arm_size)
    for factor in np.geomspace(0.3, 3, 40):
        estimate = compare_samples(Sample(values * factor), base, 0.05)
        estimate = estimate.to_always_valid(progress) if progress else estimate
        for interval in filter(None, (estimate.difference, estimate.lift)):
            assert (interval.sign != 0) == (estimate.p_value < 0.05)


@given(arrays(float, (2, 4, 5), elements=EXTREME_VALUES), st.sampled_from([1, 2, 4]))
def test_any_input_gives_a_finite_interval_or_none(values, column_count):
    samples = [
        Sample(*columns[:2], Sample(*columns[2:]))
        if column_count == 4
        else Sample(*columns[:column_count])
        for columns in np.tile(values, 10)
    ]
    fixed = compare_samples(*samples, 0.05)
    for estimate in [fixed, fixed.to_always_valid(0.01)] if fixed else []:
        for interval in filter(None, (estimate.difference, estimate.lift)):
            assert np.isfinite([interval.low, interval.high, estimate.p_value]).all()
            assert interval.low <= interval.high


@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_values_give_a_narrow_interval_around_zero(value):
    estimate = compare_samples(Sample(np.full(3001, value)), Sample(np.full(777, value)), 0.05)
    assert estimate.difference.sign == 0
    assert estimate.difference.high < 0.005


def test_a_baseline_near_zero_gives_a_difference_but_no_lift():
    arm, base = Sample(np.tile([2.0, 0], 50)), Sample(np.tile([1, -0.99999], 50))
    estimate = compare_samples(arm, base, 0.05)
    assert estimate.lift is None
    assert estimate.difference.sign == 1
    assert estimate.mean == pytest.approx(1)


@pytest.mark.parametrize("metric", simulations.METRICS)
def test_intervals_have_95_percent_coverage(metric):
    estimates = simulations.simulate_estimates(simulations.METRICS[metric], 3000, 0.1, RUN_COUNT)
    coverage = simulations.compute_coverage(estimates, 0.1)
    assert coverage == pytest.approx(0.95, abs=THREE_STANDARD_ERRORS)


def test_the_false_positive_rate_of_a_skewed_metric_is_alpha():
    estimates = simulations.simulate_estimates(simulations.draw_revenue, 3000, 0, RUN_COUNT)
    rejection_rate = simulations.compute_rejection_rate(estimates)
    assert rejection_rate == pytest.approx(0.05, abs=THREE_STANDARD_ERRORS)


@pytest.mark.parametrize("metric", simulations.RARE_METRICS)
def test_the_false_positive_rate_of_a_rare_metric_is_at_most_alpha(metric):
    draw_metric, run_count = simulations.RARE_METRICS[metric], 600
    rates = simulations.measure_false_positive_rates(draw_metric, 4000, (0.5, 0.1, 0.05), run_count)
    assert rates.max() <= 0.05 + 2 * (0.05 * 0.95 / run_count) ** 0.5


def test_cuped_reduces_the_variance_by_the_squared_correlation():
    pilot = simulations.draw_counts(np.random.default_rng(1), 200_000, 0)
    expected = simulations.compute_covariate_correlation(pilot) ** 2
    actual = simulations.measure_variance_reduction(simulations.draw_counts, 1000, RUN_COUNT)
    assert actual == pytest.approx(expected, abs=0.08)
