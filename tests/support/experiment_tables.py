"""Synthetic experiment designs and per-user tables, and accessors for `ab analyze` JSON output."""

import numpy as np
import polars as pl

from shortlist.experiments.design import Experiment
from tests.support.simulations import draw_counts


def make_experiment(shares=(1, 1), **overrides):
    """Build an experiment with one arm for each of `shares`, named control, b and c in order.

    `overrides` are fields of `Experiment`.
    """
    names = ("control", "b", "c")
    arms = {name: {"share": share} for name, share in zip(names, shares, strict=False)}
    defaults = {"name": "t", "salt": "s", "arms": arms, "metric": {"name": "m"}}
    return Experiment(**defaults | overrides)


def make_user_table(arm_size=4000, seed=0, **lifts):
    """Sample `arm_size` users for control and for each arm in `lifts`, with the random `seed`.

    `lifts` maps arm names to relative lifts, and defaults to b=0.2. The lift applies to the column
    `plays`, whose covariate is `before`. The columns `ms` and `lists` are unaffected.
    """
    rng, frames = np.random.default_rng(seed), []
    for arm, lift in ({"control": 0} | (lifts or {"b": 0.2})).items():
        plays = draw_counts(rng, arm_size, lift)
        columns = {"plays": plays.numerator, "before": plays.covariate.numerator}
        columns |= {"ms": rng.gamma(4, 5, arm_size), "lists": 1 + rng.poisson(3, arm_size)}
        frames.append(pl.DataFrame({"arm": arm} | columns))
    return pl.concat(frames).with_row_index("user_id")


def make_conversions(conversion_count, user_count):
    """Return `user_count` values, of which the first `conversion_count` are 1 and the rest 0."""
    return (np.arange(user_count) < conversion_count).astype(float)


def make_two_arm_table(control_values, b_values):
    """Build a table whose metric `y` has `control_values` in control and `b_values` in b."""
    arms = ["control"] * len(control_values) + ["b"] * len(b_values)
    frame = pl.DataFrame({"arm": arms, "y": np.r_[control_values, b_values]})
    return frame.with_row_index("user_id")


def get_check_statuses(results):
    """Map each check's name in `results` to its status."""
    return {check["name"]: check["status"] for check in results["checks"]}


def get_decision(results):
    """Return the action in `results`, followed by the selected arm if there is one: "ship b"."""
    return " ".join(filter(None, [results["decision"]["action"], results["decision"]["arm"]]))
