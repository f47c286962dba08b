"""Confidence intervals and minimum-evidence rules, with the user as the sampling unit."""

from dataclasses import dataclass

import numpy as np

from shortlist.kernels.arrays import Bools, Doubles, Ints

RESAMPLE_COUNT = 2000
DRAWS_PER_BLOCK = 4_000_000
INTERVAL_QUANTILES = (0.025, 0.975)
MIN_USER_COUNT = 30  # the minimum sample size for model selection, guards and verdicts
MIN_DIFFERING_USER_COUNT = 10  # the minimum number of users whose scores differ in a comparison


@dataclass(frozen=True)
class Interval:
    """A point estimate `value` with the confidence interval [`low`, `high`].

    `str` formats it as a lift: a ratio of means minus one, in percent.
    """

    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 if the interval is above zero, -1 if it is below zero, and otherwise 0."""
        return (self.low > 0) - (self.high < 0)

    def format(self, spec: str = "+.1%") -> str:
        """Return "value [low, high]", with the format specification `spec` for each number."""
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"

    __str__ = format


def has_enough_evidence(user_count: int, differing_user_count: int) -> bool:
    """Return whether a comparison of two systems on `user_count` users is large enough to use.

    `differing_user_count` is the number of users whose two scores differ.
    """
    return user_count >= MIN_USER_COUNT and differing_user_count >= MIN_DIFFERING_USER_COUNT


def is_better(scores: Doubles, baseline_scores: Doubles) -> bool:
    """Return whether `scores` has a higher mean than `baseline_scores`, with enough evidence.

    Both arrays have one entry per user. If the scores differ for fewer than `MIN_USER_COUNT` users,
    the mean must also be higher without the user who has the largest gain.
    """
    gains = (scores - baseline_scores)[_mark_differing(scores, baseline_scores)]
    if not has_enough_evidence(len(scores), len(gains)):
        return False
    return bool(gains.sum() > (gains.max() if len(gains) < MIN_USER_COUNT else 0))


def bootstrap_paired_difference(
    scores: Doubles, baseline_scores: Doubles, seed: int
) -> tuple[float, float] | None:
    """Return a 95% interval for the mean of `scores - baseline_scores`, resampled with `seed`.

    Both arrays have one entry per user. The result is None if `has_enough_evidence` is false.
    """
    if not has_enough_evidence(len(scores), int(_mark_differing(scores, baseline_scores).sum())):
        return None
    means = _bootstrap_sums((scores - baseline_scores)[None], seed) / len(scores)
    return tuple(np.quantile(means, INTERVAL_QUANTILES).tolist())


def bootstrap_paired_lifts(
    scores: Doubles, baseline_scores: Doubles, user_idx: Ints | None = None
) -> list[Interval | None]:
    """Return the lift of each row of `scores` over `baseline_scores`, with a 95% interval.

    Both arrays have shape (comparison_count, query_count). Queries with the same `user_idx` are
    resampled together. If `user_idx` is None, each query belongs to a different user. A lift is
    None without enough evidence, or if the baseline has too few hits for a finite ratio.
    """
    totals = np.concatenate([scores, baseline_scores])
    if user_idx is not None:
        dense_user_idx = np.unique(user_idx, return_inverse=True)[1]
        totals = np.array([np.bincount(dense_user_idx, row) for row in totals])
    user_totals, baseline_totals = np.split(totals, 2)
    differing_counts = _mark_differing(user_totals, baseline_totals).sum(axis=1)
    # Identical scores for many users with hits are evidence of no difference.
    are_equal = (differing_counts == 0) & ((baseline_totals != 0).sum(axis=1) >= MIN_USER_COUNT)
    has_evidence = [has_enough_evidence(totals.shape[1], count) for count in differing_counts]
    with np.errstate(divide="ignore", invalid="ignore"):
        lifts = scores.sum(axis=1) / baseline_scores.sum(axis=1) - 1
        draws = np.divide(*np.split(_bootstrap_sums(totals, seed=0), 2)) - 1
        bounds = np.quantile(np.where(np.isnan(draws), 0, draws), INTERVAL_QUANTILES, axis=1)
    return [
        Interval(*map(float, row)) if is_comparable and np.isfinite(row).all() else None
        for is_comparable, *row in zip(are_equal | has_evidence, lifts, *bounds, strict=True)
    ]


def _mark_differing(scores: Doubles, baseline_scores: Doubles) -> Bools:
    """Mark the `scores` that differ from `baseline_scores` by more than a rounding error.

    Averaging equal scores over seeds can introduce such an error.
    """
    return ~np.isclose(scores, baseline_scores, rtol=1e-9, atol=0)


def _bootstrap_sums(values: Doubles, seed: int) -> Doubles:
    """Sum each row of `values` over resampled users, giving shape (row_count, RESAMPLE_COUNT).

    All rows use the same resamples, which are drawn with `seed`.
    """
    rng, user_count = np.random.default_rng(seed), values.shape[1]
    block_size = max(DRAWS_PER_BLOCK // user_count, 1)
    sums = []
    for start in range(0, RESAMPLE_COUNT, block_size):
        size = min(block_size, RESAMPLE_COUNT - start)
        bins = rng.integers(user_count, size=(size, user_count))
        bins += user_count * np.arange(size)[:, None]
        counts = np.bincount(bins.ravel(), minlength=bins.size).reshape(bins.shape)
        sums.append(values @ counts.T.astype(np.float64))
    return np.hstack(sums)
