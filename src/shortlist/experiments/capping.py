"""Limits one user's influence on a metric by winsorization, without reference to the arms."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Doubles
from shortlist.metrics.uncertainty import MIN_DIFFERING_USER_COUNT

RELATIVE_TOLERANCE = 1e-12


class CappedMetric(NamedTuple):
    """A metric's per-user numerators and denominators after capping."""

    numerator: Doubles
    denominator: Doubles
    capped_user_count: int
    differing_user_count: int  # users whose value differs from the median
    typical_deviation: float  # the median nonzero absolute deviation, in the metric's unit


def cap_metric(numerator: Doubles, denominator: Doubles | None) -> CappedMetric:
    """Winsorize the deviations of the per-user values `numerator` from their median.

    If `denominator` is None, the metric is a mean. Otherwise it is a ratio of sums, and both
    values of the users with the largest denominators are scaled down first.
    """
    if denominator is None:
        denominator, is_scaled, mean_denom = (
            np.ones(len(numerator)),
            np.zeros(len(numerator), np.bool_),
            1.0,
        )
        median = _find_lower_median(numerator)
    else:
        magnitudes = np.abs(denominator)
        is_nonzero = magnitudes > 0
        denom_cap = _find_cap(magnitudes[is_nonzero])
        weights = denom_cap / np.maximum(magnitudes, denom_cap)
        numerator, denominator, is_scaled = (
            numerator * weights,
            denominator * weights,
            magnitudes > denom_cap,
        )
        median = _find_lower_median(numerator[is_nonzero] / denominator[is_nonzero])
        mean_denom = float(np.abs(denominator).mean())
    expected = median * denominator
    deviations = numerator - expected
    magnitudes = np.abs(deviations)
    differing = magnitudes.compress(magnitudes > RELATIVE_TOLERANCE * np.abs(expected))
    if len(differing) > 1:
        typical_deviation, cap = _find_lower_median(differing), _find_cap(differing)
    else:  # a single outlier must not determine its own cap
        typical_deviation = cap = (abs(median) or 1) * mean_denom
    is_capped = magnitudes > cap * (1 + RELATIVE_TOLERANCE)
    return CappedMetric(
        np.where(is_capped, expected + np.copysign(cap, deviations), numerator),
        denominator,
        int(np.count_nonzero(is_capped | is_scaled)),
        len(differing),
        typical_deviation / mean_denom,
    )


def _find_cap(magnitudes: Doubles) -> float:
    """Return the largest cap that limits each value's share of the sum of squares.

    The maximum share is 1 / `MIN_DIFFERING_USER_COUNT`, so `MIN_DIFFERING_USER_COUNT` equal values
    are not capped. The cap is at least the median of `magnitudes`, which must be positive.
    """
    magnitudes = np.sort(magnitudes)
    # With the k largest capped at c, c^2 = limit * (k * c^2 + the sum of the other squares).
    capped_counts = np.arange(min(MIN_DIFFERING_USER_COUNT, len(magnitudes)))
    other_squares = np.cumsum(magnitudes**2)[-1 - capped_counts]
    caps = np.sqrt(other_squares / (MIN_DIFFERING_USER_COUNT - capped_counts))
    valid_caps = caps[caps >= magnitudes[-1 - capped_counts]]
    return float(max(magnitudes[(len(magnitudes) - 1) // 2], *valid_caps[:1], 0))


def _find_lower_median(values: Doubles) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])
