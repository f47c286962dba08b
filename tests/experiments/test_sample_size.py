"""Sample sizes, compared with statsmodels and with simulated power."""

import numpy as np
import pytest
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

from shortlist.experiments.sample_size import PowerAssumptions, compute_sample_sizes
from tests.support.experiment_tables import make_experiment
from tests.support.simulations import RARE_METRICS, draw_rate, measure_power


@pytest.mark.parametrize("arm_count", [2, 3])
@pytest.mark.parametrize(("baseline", "mde"), [(0.1, 0.03), (0.005, 0.1), (0.6, -0.02)])
def test_sizes_for_a_rate_match_statsmodels(baseline, mde, arm_count):
    assumptions = PowerAssumptions(baseline=baseline, mde=mde, power=0.9)
    actual = compute_sample_sizes(make_experiment([1] * arm_count), assumptions).users_per_arm
    alpha = 0.05 / (arm_count - 1)
    expected = samplesize_proportions_2indep_onetail(baseline * mde, baseline, 0.9, alpha=alpha)
    assert expected <= actual <= 1.003 * expected  # the continuity correction adds up to 0.3%


def test_sizes_for_a_mean_with_unequal_shares_and_cuped_match_statsmodels():
    assumptions = PowerAssumptions(baseline=20, sd=50, mde=0.04, correlation=0.6, daily_users=1e4)
    sizes = compute_sample_sizes(make_experiment((4, 1), traffic=0.5), assumptions)
    pooled_sd = np.average([50**2, 52**2], weights=[1, 4]) ** 0.5
    expected = NormalIndPower().solve_power(0.8 / (pooled_sd * 0.8), alpha=0.05, power=0.8, ratio=4)
    assert sizes.users_by_arm == pytest.approx({"control": 4 * expected, "b": expected}, rel=1e-3)
    assert sizes.days == np.ceil(sizes.users / 5000)
    assert sizes.days_to_run == 28


def test_the_planned_size_with_cuped_has_the_planned_power():
    assert measure_power(draw_rate, 0.2, 400, cuped=True) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("share", [0.05, 0.95])
def test_the_planned_size_with_unequal_shares_has_the_planned_power(share):
    run_count = 300
    power = measure_power(RARE_METRICS["2% rate"], 1, run_count, share=share)
    assert power >= 0.8 - 2 * (0.8 * 0.2 / run_count) ** 0.5
