"""Simulated experiments with a known true lift. The benchmarks use more runs than the tests.

A `draw_metric(rng, user_count, lift)` function draws the `Sample` of one arm.
"""

from functools import partial

import numpy as np

from shortlist.experiments.design import Experiment
from shortlist.experiments.estimates import Sample, compare_samples
from shortlist.experiments.sample_size import PowerAssumptions, compute_sample_sizes

ALPHA = 0.05


def draw_rate(rng, user_count, lift):
    """Draw conversions at a mean rate of 10%, with a propensity that varies widely by user."""
    propensities = rng.beta(0.5, 4.5, user_count)
    values, covariate = rng.random((2, user_count)) < [propensities * (1 + lift), propensities]
    return Sample(values.astype(float), covariate=Sample(covariate.astype(float)))


def draw_counts(rng, user_count, lift):
    """Draw play counts, with a skewness of about 3."""
    play_rates = rng.gamma(0.5, 4, user_count)
    values, covariate = rng.poisson([play_rates * (1 + lift), play_rates]).astype(float)
    return Sample(values, covariate=Sample(covariate))


def draw_revenue(rng, user_count, lift):
    """Draw zero for 80% of users and log-normal values for the rest: a skewness of about 10."""
    user_scales, shape = rng.lognormal(0, 0.7, user_count), (2, user_count)
    values, covariate = user_scales * rng.lognormal(0, 0.7, shape) * (rng.random(shape) < 0.2)
    return Sample(values * (1 + lift), covariate=Sample(covariate))


def draw_ratio(rng, user_count, lift):
    """Draw clicks per list. One user's lists are correlated, so lists are not independent units."""
    list_counts = 1 + rng.negative_binomial(0.7, 0.1, (2, user_count))
    click_rates = rng.beta(1, 9, user_count)
    lifted_rates = np.minimum(click_rates * (1 + lift), 1)
    clicks, pre_period_clicks = rng.binomial(list_counts, [lifted_rates, click_rates]).astype(float)
    lists, pre_period_lists = list_counts.astype(float)
    return Sample(clicks, lists, Sample(pre_period_clicks, pre_period_lists))


def draw_conversions(rng, user_count, lift, *, probability):
    """Draw conversions with the same `probability` for all users, and no covariate."""
    return Sample((rng.random(user_count) < probability * (1 + lift)).astype(float))


def draw_heavy_tail(rng, user_count, lift):
    """Draw zero for 95% of users, and log-normal values with sigma 2: a skewness of 1,800."""
    values, buyer_count = np.zeros(user_count), rng.binomial(user_count, 0.05)
    values[rng.choice(user_count, buyer_count, replace=False)] = rng.lognormal(0, 2, buyer_count)
    return Sample(values * (1 + lift))


METRICS = {"rate": draw_rate, "count": draw_counts, "revenue": draw_revenue, "ratio": draw_ratio}
RARE_METRICS = {
    "2% rate": partial(draw_conversions, probability=0.02),
    "0.5% rate": partial(draw_conversions, probability=0.005),
    "heavy tail": draw_heavy_tail,
}


def simulate_estimates(
    draw_metric, arm_size, lift, run_count, *, cuped=True, seed=0, base_size=None
):
    """Yield the estimates of `run_count` experiments with the true `lift`.

    `draw_metric` samples `arm_size` treatment users and `base_size` control users; None means
    `arm_size`. `cuped` enables the covariate adjustment, and `seed` is the random seed.
    """
    rng = np.random.default_rng(seed)
    for _ in range(run_count):
        samples = draw_metric(rng, arm_size, lift), draw_metric(rng, base_size or arm_size, 0)
        yield compare_samples(*(samples if cuped else map(Sample.drop_covariate, samples)), ALPHA)


def compute_rejection_rate(estimates):
    """Return the fraction of `estimates` that are significant."""
    return np.mean([estimate.difference.sign != 0 for estimate in estimates])


def compute_coverage(estimates, true_lift):
    """Return the fraction of `estimates` whose interval contains `true_lift`."""
    return np.mean([estimate.lift.low <= true_lift <= estimate.lift.high for estimate in estimates])


def compute_covariate_correlation(sample):
    """Return the correlation between the values of `sample` and their covariate."""
    return np.corrcoef(sample.numerator, sample.covariate.numerator)[0, 1]


def measure_power(draw_metric, mde, run_count, *, cuped=False, share=0.5, always_valid=False):
    """Return the fraction of `run_count` experiments that detect `mde` at the planned size.

    The plan uses the moments of a large pilot sample from `draw_metric`. `share` is the treatment
    arm's share of users. `cuped` enables the covariate adjustment, and `always_valid` selects
    always-valid intervals. Each experiment is analyzed once.
    """
    pilot = draw_metric(np.random.default_rng(99), 1_000_000, 0)
    assumptions = PowerAssumptions(
        baseline=pilot.mean,
        mde=mde,
        sd=None if np.isin(pilot.numerator, (0, 1)).all() else pilot.numerator.std(),
        correlation=compute_covariate_correlation(pilot) if cuped else 0,
    )
    arms = {"control": {"share": 1 - share}, "b": {"share": share}}
    experiment = Experiment(
        name="t", salt="s", arms=arms, metric={"name": "m"}, always_valid=always_valid
    )
    sizes = compute_sample_sizes(experiment, assumptions).users_by_arm
    estimates = simulate_estimates(
        draw_metric, sizes["b"], mde, run_count, cuped=cuped, seed=2, base_size=sizes["control"]
    )
    if always_valid:
        estimates = (estimate.to_always_valid(1) for estimate in estimates)
    return np.mean([estimate.difference.sign == np.sign(mde) for estimate in estimates])


def measure_variance_reduction(draw_metric, arm_size, run_count):
    """Return the fraction of the lift's variance that CUPED removes.

    The variance is measured over `run_count` A/A tests with `arm_size` users per arm, which are
    sampled by `draw_metric`.
    """

    def measure_variance(cuped):
        estimates = simulate_estimates(draw_metric, arm_size, 0, run_count, cuped=cuped)
        return np.var([estimate.lift.value for estimate in estimates])

    return 1 - measure_variance(cuped=True) / measure_variance(cuped=False)


def measure_false_positive_rates(draw_metric, user_count, arm_shares, run_count):
    """Return the rejection rate of `run_count` fixed-horizon A/A tests for each of `arm_shares`.

    Each run samples `user_count` users with `draw_metric`, and splits them at every share.
    """
    rng, is_rejected = np.random.default_rng(0), np.zeros((run_count, len(arm_shares)))
    for run_index in range(run_count):
        sample = draw_metric(rng, user_count, 0)
        for share_index, share in enumerate(arm_shares):
            arm_size = round(user_count * share)
            samples = map(sample.select_users, (slice(arm_size), slice(arm_size, None)))
            estimate = compare_samples(*samples, ALPHA)
            is_rejected[run_index, share_index] = estimate.difference.sign != 0
    return is_rejected.mean(axis=0)


def simulate_new_users(draw_metric, rng, arm_sizes, day_count):
    """Yield the two A/A samples and the enrolled fraction for each of `day_count` days.

    `draw_metric` samples arms of `arm_sizes` users from `rng`, and users enroll at a constant rate.
    """
    samples = [draw_metric(rng, arm_size, 0) for arm_size in arm_sizes]
    for day in range(1, day_count + 1):
        enrolled = [
            sample.select_users(slice(len(sample.numerator) * day // day_count))
            for sample in samples
        ]
        yield enrolled, day / day_count


def simulate_returning_users(rng, arm_sizes, day_count):
    """Like `simulate_new_users`, but most users enroll early and their counts keep growing."""
    user_count = sum(arm_sizes)
    daily_rates, first_days = rng.gamma(0.5, 0.6, user_count), rng.geometric(0.25, user_count)
    totals, covariate = np.zeros(user_count), rng.poisson(7 * daily_rates).astype(float)
    is_treated = np.arange(user_count) < arm_sizes[0]
    for day in range(1, day_count + 1):
        is_enrolled = first_days <= day
        totals += rng.poisson(daily_rates) * is_enrolled
        sample = Sample(totals, covariate=Sample(covariate))
        arm_rows = [np.flatnonzero(is_enrolled & mask) for mask in (is_treated, ~is_treated)]
        yield list(map(sample.select_users, arm_rows)), is_enrolled.mean()


def measure_sequential_false_positive_rates(draw_metric, arm_sizes, day_count, run_count):
    """Return the false positive rates of daily analysis: (fixed-horizon, always-valid).

    Each of `run_count` A/A tests has arms of `arm_sizes` users and lasts `day_count` days.
    `draw_metric` samples the users. If it is None, `simulate_returning_users` generates the data.
    """
    simulate_looks = (
        partial(simulate_new_users, draw_metric) if draw_metric else simulate_returning_users
    )
    rng, is_rejected = np.random.default_rng(0), []
    for _ in range(run_count):
        signs = [
            (estimate.difference.sign, estimate.to_always_valid(progress).difference.sign)
            for samples, progress in simulate_looks(rng, arm_sizes, day_count)
            if (estimate := compare_samples(*samples, ALPHA))
        ]
        is_rejected.append(np.any([(0, 0), *signs], axis=0))
    return np.mean(is_rejected, axis=0)
