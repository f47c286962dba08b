"""A lift is reported only if there are enough users, and enough of their scores differ."""

import numpy as np
import pytest

from shortlist.metrics.uncertainty import bootstrap_paired_lifts


@pytest.mark.parametrize(("differing_count", "user_count"), [(1, 1), (12, 12), (6, 500)])
def test_a_small_sample_gives_no_lift(differing_count, user_count):
    control = np.full((1, user_count), 0.1)
    treatment = control + (np.arange(user_count) < differing_count)
    assert bootstrap_paired_lifts(treatment, control) == [None]


def test_many_periods_of_few_users_give_no_lift():
    control = np.full((1, 200), 0.1)
    assert bootstrap_paired_lifts(2 * control, control, np.arange(200) % 5) == [None]


def test_equal_scores_for_many_users_give_a_lift_of_zero():
    scores = np.full((1, 200), 0.1)
    assert bootstrap_paired_lifts(scores, scores)[0].value == 0
