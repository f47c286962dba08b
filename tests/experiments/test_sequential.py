"""False positive rates of simulated A/A tests that are analyzed daily."""

import pytest

from tests.support.simulations import (
    RARE_METRICS,
    draw_counts,
    measure_sequential_false_positive_rates,
)


def test_daily_analyses_inflate_only_the_fixed_horizon_false_positive_rate():
    fixed_rate, always_valid_rate = measure_sequential_false_positive_rates(
        draw_counts, arm_sizes=(2000, 2000), day_count=10, run_count=120
    )
    assert fixed_rate > 0.1
    assert always_valid_rate <= 0.05


@pytest.mark.parametrize("metric", RARE_METRICS)
@pytest.mark.parametrize("arm_sizes", [(400, 3600), (200, 3800)])
def test_the_always_valid_false_positive_rate_is_at_most_alpha_with_unequal_arms(metric, arm_sizes):
    _, always_valid_rate = measure_sequential_false_positive_rates(
        RARE_METRICS[metric], arm_sizes, day_count=14, run_count=80
    )
    assert always_valid_rate <= 0.05
