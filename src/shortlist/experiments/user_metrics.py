"""The input of an experiment analysis: each user's arm and metric values."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shortlist.experiments.design import Contrast
from shortlist.experiments.estimates import Sample
from shortlist.kernels.arrays import Bools, Doubles


@dataclass(frozen=True)
class UserMetrics:
    """Parallel arrays with one entry for each user who was in exactly one arm."""

    arms: pl.Series
    metrics: dict[str, Sample]  # only the primary metric can have a covariate
    multi_arm_user_count: int  # users excluded for being in more than one arm
    # The primary metric in equal periods from first exposure. NaN where a user was not observed.
    periods: dict[str, Doubles]
    notes: list[str]  # on the input data, for the report
    day_count: int | None = None  # the experiment's duration, if known

    def split_sample(
        self, sample: Sample, contrast: Contrast, mask: Bools | bool = True
    ) -> tuple[Sample, Sample]:
        """Split `sample` into the arm and the baseline of `contrast`, for the users in `mask`."""
        # Integer indexing is much faster than indexing with a random boolean mask.
        arm, base = (np.flatnonzero(self.arms.eq(name).to_numpy() & mask) for name in contrast)
        return sample.select_users(arm), sample.select_users(base)


def drop_multi_arm_users(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Return `rows` without the users who are in more than one arm, and the number of those users.

    `rows` has one row per user and arm, with the user id in the first column.
    """
    user_ids = rows.to_series()
    is_multi_arm = user_ids.is_duplicated()
    return rows.filter(~is_multi_arm), user_ids.filter(is_multi_arm).n_unique()
