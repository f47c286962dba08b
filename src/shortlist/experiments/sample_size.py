"""Power analysis: the number of users and days that an experiment needs."""

from math import ceil, sqrt
from typing import Self

from pydantic import BaseModel, Field, model_validator
from scipy.special import ndtri

from shortlist.errors import ShortlistError
from shortlist.experiments.design import Contrast, Experiment
from shortlist.experiments.estimates import CONTINUITY_CORRECTION, compute_always_valid_z
from shortlist.metrics.uncertainty import MIN_DIFFERING_USER_COUNT
from shortlist.settings import Settings

MIN_USERS_PER_ARM = 100  # below this, the normal approximation is unreliable
MIN_EXPECTED_CONVERSIONS = 2 * MIN_DIFFERING_USER_COUNT  # a safety factor for sampling error
DAYS_PER_WEEK = 7


class PowerAssumptions(Settings):
    """The inputs of a power analysis. Without `sd`, the metric is a conversion rate."""

    baseline: float = Field(ge=1e-12, le=1e15, description="The metric's current rate or mean.")
    mde: float = Field(gt=-1, le=100, description="Minimum detectable effect, as a fraction.")
    sd: float | None = Field(None, gt=0, le=1e15, description="Standard deviation across users.")
    power: float = Field(0.8, ge=0.5, lt=1, description="Probability of detecting the `mde`.")
    correlation: float = Field(0, gt=-1, lt=1, description="Correlation with the CUPED covariate.")
    daily_users: float | None = Field(None, ge=1e-3, description="New users per day.")

    @model_validator(mode="after")
    def _check_effect_size(self) -> Self:
        if abs(self.mde) < 1e-9:
            raise ShortlistError("cannot detect an mde of 0: pass a relative change, like 0.02")
        if self.sd is None and max(self.means) >= 1:
            raise ShortlistError(
                f"a rate must stay below 1, but baseline is {self.baseline:g} and mde is "
                f"{self.mde:g}: write 5% as 0.05, or pass --sd for a mean"
            )
        return self

    @property
    def means(self) -> tuple[float, float]:
        """The metric's mean with the `mde` applied, and without it."""
        return self.baseline * (1 + self.mde), self.baseline


class SampleSizePlan(BaseModel):
    """The result of a power analysis. Field names are the keys of the JSON output."""

    users_per_arm: int  # in the largest arm
    users_by_arm: dict[str, int]
    users: int
    users_per_arm_without_cuped: int
    cuped_saving: float
    days: int | None  # until enough users are enrolled
    days_to_run: int  # in whole weeks, so that all weekdays have equal weight
    contrasts: list[Contrast]
    alpha: float
    alpha_per_comparison: float
    always_valid: bool
    assumptions: PowerAssumptions

    def __str__(self) -> str:
        inputs, sizes = self.assumptions, self.users_by_arm
        arm_sizes = ", ".join(f"{size:,} in {arm}" for arm, size in sizes.items())
        if len(set(sizes.values())) == 1:
            arm_sizes = f"{self.users_per_arm:,} per arm"
        cuped = "not included: pass --correlation, with the metric's pre-experiment value"
        if inputs.correlation:
            cuped = f"saves {self.cuped_saving:.0%} of {self.users_per_arm_without_cuped:,} per arm"
        rows = {
            "Detects": f"{inputs.mde * 100:+g}% on a {'mean' if inputs.sd else 'rate'} of "
            f"{inputs.baseline:g}, with {inputs.power * 100:g}% power",
            "Compares": "; ".join(map(" with ".join, self.contrasts)),
            "Alpha": f"{self.alpha:g}, two-sided; {self.alpha_per_comparison:.3g} per comparison"
            + (", always valid" if self.always_valid else ""),
            "Users": f"{arm_sizes}; {self.users:,} in total",
            "CUPED": cuped,
            "Days": f"{self.days:,} to enroll them; run for {self.days_to_run:,}, in whole weeks"
            if self.days
            else f"{self.days_to_run} or more: pass --daily-users",
        }
        return "\n".join(f"{label:<10}{text}" for label, text in rows.items())


def compute_sample_sizes(experiment: Experiment, assumptions: PowerAssumptions) -> SampleSizePlan:
    """Compute the sample sizes and the duration of `experiment` under `assumptions`.

    The contrast that needs the most users determines the sizes. Each contrast is tested at the
    Bonferroni-corrected alpha.
    """
    shares, contrasts = experiment.shares, experiment.tested_contrasts
    alpha = experiment.alpha / len(contrasts)
    z_alpha = compute_always_valid_z(alpha, 1) if experiment.always_valid else ndtri(1 - alpha / 2)
    effect, sd = abs(assumptions.baseline * assumptions.mde), assumptions.sd or 1
    min_arm_size: float = MIN_USERS_PER_ARM  # regardless of power
    if assumptions.sd:
        # A lift in revenue or counts scales the standard deviation by the same factor.
        variance, base_variance = (sd * max(1 + assumptions.mde, 1)) ** 2, sd**2
    else:
        variance, base_variance = (rate * (1 - rate) for rate in assumptions.means)
        rarer_outcome_rate = max(min(rate, 1 - rate) for rate in assumptions.means)
        min_arm_size = max(min_arm_size, MIN_EXPECTED_CONVERSIONS / rarer_outcome_rate)

    def compute_total_size(arm_share: float, base_share: float) -> float:
        # The test statistic uses the larger of the Welch and pooled variances. The estimator's
        # true variance is the Welch variance.
        welch = variance / arm_share + base_variance / base_share
        pooled = variance / base_share + base_variance / arm_share
        distance = z_alpha * sqrt(max(welch, pooled)) + ndtri(assumptions.power) * sqrt(welch)
        correction = z_alpha * CONTINUITY_CORRECTION * sd / min(arm_share, base_share)
        # Solve effect = distance / sqrt(size) + correction / size.
        return float((distance + sqrt(distance**2 + 4 * effect * correction)) / (2 * effect)) ** 2

    def allocate_users(user_count: float) -> dict[str, int]:
        user_count = max(user_count, min_arm_size / min(shares.values()))
        return {arm: ceil(round(user_count * share, 6)) for arm, share in shares.items()}

    unadjusted_size = max(compute_total_size(shares[arm], shares[base]) for arm, base in contrasts)
    sizes = allocate_users(unadjusted_size * (1 - assumptions.correlation**2))
    user_count, day_count = sum(sizes.values()), None
    if assumptions.daily_users and experiment.traffic:
        day_count = ceil(user_count / (assumptions.daily_users * experiment.traffic))
    return SampleSizePlan(
        users_per_arm=max(sizes.values()),
        users_by_arm=sizes,
        users=user_count,
        users_per_arm_without_cuped=max(allocate_users(unadjusted_size).values()),
        cuped_saving=assumptions.correlation**2,
        days=day_count,
        days_to_run=DAYS_PER_WEEK * ceil((day_count or 1) / DAYS_PER_WEEK),
        contrasts=contrasts,
        alpha=experiment.alpha,
        alpha_per_comparison=alpha,
        always_valid=experiment.always_valid,
        assumptions=assumptions,
    )
