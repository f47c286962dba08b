"""Intervals, and the paired bootstrap on simulated scores."""

import numpy as np
import pytest

from shortlist.metrics.uncertainty import Interval, bootstrap_paired_lifts


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(0.1, 0.2, 1), (-0.2, -0.1, -1), (-0.1, 0.1, 0), (0.0, 0.1, 0)]
)
def test_an_interval_has_a_sign_only_if_it_excludes_zero(low, high, expected):
    assert Interval((low + high) / 2, low, high).sign == expected


def test_an_interval_is_formatted_in_percent_by_default():
    assert str(Interval(0.05, -0.01, 0.111)) == "+5.0% [-1.0%, +11.1%]"


@pytest.mark.parametrize(("true_lift", "period_count"), [(0.0, 1), (0.2, 1), (0.2, 4)])
def test_bootstrap_intervals_have_95_percent_coverage(true_lift, period_count):
    """Scores are mostly zero, hit rates vary by user, and a user's periods are identical."""
    rng, trial_count, user_count = np.random.default_rng(period_count), 2000, 600
    hit_rates = rng.beta(2, 6, (trial_count, user_count))

    def draw_scores(lift):
        is_hit = rng.random(hit_rates.shape) < hit_rates * (1 + lift)
        return np.tile(is_hit * rng.random(hit_rates.shape), period_count)

    baseline_scores, scores = draw_scores(0), draw_scores(true_lift)
    user_idx = np.tile(np.arange(user_count), period_count)
    lifts = bootstrap_paired_lifts(scores, baseline_scores, user_idx)
    assert 0.935 < np.mean([lift.low <= true_lift <= lift.high for lift in lifts]) < 0.965


def test_there_is_no_lift_over_a_baseline_with_no_hits():
    assert bootstrap_paired_lifts(np.ones((1, 50)), np.zeros((1, 50))) == [None]
