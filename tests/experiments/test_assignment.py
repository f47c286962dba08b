"""Assignment of users to arms."""

import numpy as np
import pytest

from shortlist.experiments.assignment import ArmAssigner
from shortlist.experiments.design import OUTSIDE_ARM
from tests.support.experiment_tables import make_experiment


def assign_users(**overrides):
    assign_arm = ArmAssigner(make_experiment((2, 1, 1), **overrides))
    return np.array([assign_arm(f"user-{index}") for index in range(20_000)])


def assert_planned_shares(arms):
    shares = [(arms == name).mean() for name in ("control", "b", "c")]
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.035)


def test_arm_sizes_follow_the_shares():
    assert_planned_shares(assign_users())


def test_traffic_sets_the_enrolled_fraction_of_each_arm():
    arms = assign_users(traffic=0.1)
    assert (arms != OUTSIDE_ARM).mean() == pytest.approx(0.1, abs=0.01)
    assert_planned_shares(arms[arms != OUTSIDE_ARM])


def test_raising_traffic_does_not_reassign_users():
    initial_arms, final_arms = assign_users(traffic=0.1), assign_users()
    assert (initial_arms == final_arms)[initial_arms != OUTSIDE_ARM].all()


def test_different_salts_give_independent_assignments():
    assert_planned_shares(assign_users(salt="other")[assign_users() == "b"])


def test_assignment_uses_the_documented_hash():
    # The expected arms are from `printf 's:user-N' | sha256sum`. Arms are sorted by name, so a hash
    # whose first hex digit is below 8 maps to arm b.
    assign_arm = ArmAssigner(make_experiment())
    assert "".join(assign_arm(f"user-{index}")[0] for index in range(8)) == "bbccbbbc"
