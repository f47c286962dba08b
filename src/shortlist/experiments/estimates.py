"""Two-sample inference. The p-value and the intervals are derived from one t statistic."""

from math import e, exp, log, sqrt
from sys import float_info
from typing import NamedTuple

import numpy as np
from scipy.special import lambertw, ndtri, stdtr, stdtrit

from shortlist.experiments.capping import CappedMetric, cap_metric
from shortlist.experiments.results import Effect
from shortlist.kernels.arrays import Doubles, Longs
from shortlist.metrics.uncertainty import MIN_DIFFERING_USER_COUNT, MIN_USER_COUNT, Interval

# The next two constants are standard errors, in units of one typical user's contribution to the
# mean of the smaller arm.
MIN_STANDARD_ERROR = 1.9  # equals the rule of three when the variance is zero
CONTINUITY_CORRECTION = 0.125  # without it, 12 conversions per arm give 5.3% false positives
MIN_DENOMINATOR_BALANCE = 1e-9  # if abs(sum) / sum(abs) is lower, denominators sum to zero


class Sample(NamedTuple):
    """A metric's per-user values `numerator`.

    The metric is their mean if `denominator` is None, and otherwise
    `sum(numerator) / sum(denominator)`.
    `covariate` is the same metric before the experiment, for CUPED, or None if it is unknown.
    """

    numerator: Doubles
    denominator: Doubles | None = None
    covariate: Sample | None = None

    def drop_covariate(self) -> Sample:
        """Return the sample without its pre-experiment values."""
        return Sample(self.numerator, self.denominator)

    @property
    def mean(self) -> float | None:
        """The uncapped mean or ratio. None for fewer than two users or a zero denominator."""
        denom_sum = len(self.numerator) if self.denominator is None else self.denominator.sum()
        return (
            float(self.numerator.sum() / denom_sum)
            if len(self.numerator) > 1 and denom_sum
            else None
        )

    @property
    def user_count(self) -> int:
        """The number of users with a value, which excludes those with a zero denominator."""
        return (
            len(self.numerator)
            if self.denominator is None
            else int(np.count_nonzero(self.denominator))
        )

    def select_users(self, rows: Longs | slice) -> Sample:
        """Return the sample of the users at the indexes `rows`."""
        denominator = None if self.denominator is None else self.denominator[rows]
        return Sample(
            self.numerator[rows], denominator, self.covariate and self.covariate.select_users(rows)
        )


class Estimate(NamedTuple):
    """The estimated means of an arm and its baseline, tested at the two-sided level `alpha`."""

    mean: float
    base_mean: float
    variance: float  # of `mean`
    base_variance: float  # of `base_mean`
    degrees_of_freedom: float
    alpha: float
    capped_user_count: int
    is_sparse: bool  # too few users differ from the median for a significant finding
    progress: float | None = None  # sample size over planned size; None for a fixed-horizon test

    def to_always_valid(self, progress: float) -> Estimate:
        """Return the estimate with always-valid intervals, which allow repeated analyses.

        `progress` is the sample size divided by the planned size.
        """
        return self._replace(progress=progress)

    @property
    def difference(self) -> Interval:
        """Student's interval for `mean - base_mean`."""
        value, radius = self.mean - self.base_mean, self._critical_value * self._standard_error
        return Interval(value, value - radius, value + radius)

    @property
    def lift(self) -> Interval | None:
        """Fieller's interval for the lift, which contains zero exactly when `difference` does.

        It is None unless both means are significantly above zero.
        """
        base_radius = self._critical_value * sqrt(self.base_variance)
        radius = self._critical_value * sqrt(self.variance)
        if self.base_mean <= base_radius or self.mean <= radius:
            return None
        ratio = self.mean / self.base_mean
        base_radius, radius = base_radius / self.base_mean, radius / self.base_mean
        scale = 1 - base_radius**2
        root = sqrt((ratio * base_radius) ** 2 + scale * radius**2)
        return Interval(ratio - 1, (ratio - root) / scale - 1, (ratio + root) / scale - 1)

    @property
    def effect(self) -> Effect:
        """The intervals `lift` and `difference`, as one `Effect`."""
        return Effect(lift=self.lift, difference=self.difference)

    @property
    def p_value(self) -> float:
        """The two-sided p-value for the hypothesis that the means are equal."""
        statistic = abs(self.mean - self.base_mean) / self._standard_error
        if self.progress is None:
            return float(2 * stdtr(self.degrees_of_freedom, -statistic))
        # The reciprocal of the mixture likelihood ratio.
        information = _compute_information(self.alpha, self.progress)
        z_score = statistic / self._t_over_z
        exponent = -z_score * z_score * information / (2 * (1 + information))
        return min(sqrt(1 + information) * exp(exponent), 1)

    @property
    def _standard_error(self) -> float:
        return sqrt(self.variance + self.base_variance)

    @property
    def _t_over_z(self) -> float:
        return float(stdtrit(self.degrees_of_freedom, self.alpha / 2) / ndtri(self.alpha / 2))

    @property
    def _critical_value(self) -> float:
        if self.progress is None:
            return -float(stdtrit(self.degrees_of_freedom, self.alpha / 2))
        return self._t_over_z * compute_always_valid_z(self.alpha, self.progress)


def compute_always_valid_z(alpha: float, progress: float) -> float:
    """Return the critical z-score of Robbins' normal mixture at the two-sided level `alpha`.

    `progress` is the sample size divided by the planned size. The z-score is lowest when `progress`
    is 1.
    """
    information = _compute_information(alpha, progress)
    return sqrt((1 + 1 / information) * log((1 + information) / alpha**2))


def _compute_information(alpha: float, progress: float) -> float:
    return progress * (-float(lambertw(-(alpha**2) / e, -1).real) - 1)


def compare_samples(arm: Sample, base: Sample, alpha: float) -> Estimate | None:
    """Compare `arm` with the baseline `base` at the two-sided level `alpha`.

    Return None if either sample has values for fewer than `MIN_USER_COUNT` users, or has
    denominators that sum to zero.
    """
    if not (capped := _cap_and_estimate(arm, base)):
        return None
    metric, means, residuals = capped
    counts = np.array([len(arm.numerator), len(base.numerator)])
    pre_period = _cap_and_estimate(arm.covariate, base.covariate)
    if pre_period and pre_period.metric.differing_user_count >= MIN_DIFFERING_USER_COUNT:
        # CUPED regresses the metric on the covariate, with one slope for both arms.
        pairs = list(zip(residuals, pre_period.residuals, strict=True))
        covariance = sum((values * covariates).sum() for values, covariates in pairs)
        covariate_variance = sum(np.square(covariates).sum() for _, covariates in pairs)
        slope = covariance / covariate_variance if covariate_variance else 0
        means = means - slope * (pre_period.means - pre_period.means @ counts / counts.sum())
        residuals = [values - slope * covariates for values, covariates in pairs]
    mean, base_mean = means.tolist()
    squares = np.array([np.square(values).sum() for values in residuals])
    variances = squares / (counts - 1) / counts
    is_sparse = metric.differing_user_count < MIN_DIFFERING_USER_COUNT
    # Welch's variance is too low when a small arm has few conversions or few large values.
    pooled_variance = squares.sum() / (counts.sum() - 2) * (1 / counts).sum()
    user_effect = metric.typical_deviation / min(arm.user_count, base.user_count)
    standard_error = max(
        sqrt(max(variances.sum(), pooled_variance)) + CONTINUITY_CORRECTION * user_effect,
        MIN_STANDARD_ERROR * user_effect,
        # A difference that is caused by only a few users counts as one observation.
        abs(mean - base_mean) if is_sparse else 0,
    )
    total_variance = max(standard_error**2, variances.sum(), float_info.min)
    is_smaller = counts == counts.min()
    variances += (total_variance - variances.sum()) * is_smaller / is_smaller.sum()
    variance, base_variance = variances.tolist()
    dof = float(1 / ((variances / total_variance) ** 2 / (counts - 1)).sum())  # Welch-Satterthwaite
    return Estimate(
        mean, base_mean, variance, base_variance, dof, alpha, metric.capped_user_count, is_sparse
    )


class _ArmEstimates(NamedTuple):
    metric: CappedMetric  # of both arms together
    means: Doubles  # by arm
    residuals: list[Doubles]  # by arm: from the delta method, in the metric's unit


def _cap_and_estimate(arm: Sample | None, base: Sample | None) -> _ArmEstimates | None:
    if not arm or not base or min(arm.user_count, base.user_count) < MIN_USER_COUNT:
        return None
    denominator = (
        None
        if arm.denominator is None or base.denominator is None
        else np.r_[arm.denominator, base.denominator]
    )
    metric, means, residuals = cap_metric(np.r_[arm.numerator, base.numerator], denominator), [], []
    for rows in (slice(len(arm.numerator)), slice(len(arm.numerator), None)):
        numerator, denominator = metric.numerator[rows], metric.denominator[rows]
        if (
            abs(denom_sum := denominator.sum())
            <= MIN_DENOMINATOR_BALANCE * np.abs(denominator).sum()
        ):
            return None
        means.append(mean := numerator.sum() / denom_sum)
        residuals.append((numerator - mean * denominator) * (len(denominator) / denom_sum))
    return _ArmEstimates(metric, np.array(means), residuals)
