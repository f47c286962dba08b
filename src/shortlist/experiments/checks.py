"""Validity checks, which are run before any treatment effect is reported."""

import numpy as np
from scipy.stats import chisquare

from shortlist.experiments.design import AnalysisPlan
from shortlist.experiments.estimates import Sample, compare_samples
from shortlist.experiments.results import Check, Effect, LiftTrend
from shortlist.experiments.user_metrics import UserMetrics

FAILURE_ALPHA = 0.001  # low, because a false positive invalidates a whole experiment
NOVELTY_ALPHA = 0.01
MAX_MULTI_ARM_FRACTION = 0.01


def check_sample_ratio(user_counts: dict[str, int], plan: AnalysisPlan) -> Check:
    """Test `user_counts`, by arm, against the shares in `plan` with a chi-squared test."""
    total, shares = sum(user_counts.values()), plan.shares
    expected_counts = [total * shares[arm] for arm in user_counts]
    p_value = chisquare(list(user_counts.values()), expected_counts).pvalue
    detail = ", ".join(
        f"{arm} has {count / total:.1%} (planned {shares[arm]:.1%})"
        for arm, count in user_counts.items()
    )
    return _build_significance_check("sample ratio", detail, p_value)


def check_pre_period(users: UserMetrics, plan: AnalysisPlan) -> Check:
    """Run an A/A test on the covariate of `users`, for each contrast in `plan`."""
    name, covariate = "A/A on the period before", users.metrics[plan.metric.name].covariate
    estimates = {
        contrast: estimate
        for contrast in plan.tested_contrasts
        if covariate
        and (estimate := compare_samples(*users.split_sample(covariate, contrast), plan.alpha))
    }
    if not estimates:
        return Check(name, "not run", "there is no pre-experiment value")
    (arm, against), estimate = min(estimates.items(), key=lambda entry: entry[1].p_value)
    detail = f"before the experiment, {arm} differed from {against} by {estimate.effect}"
    return _build_significance_check(name, detail, min(estimate.p_value * len(estimates), 1))


def check_multi_arm_users(users: UserMetrics) -> Check:
    """Report how many users were excluded from `users` for being in more than one arm."""
    name = "users in two arms"
    if not (count := users.multi_arm_user_count):
        return Check(name, "passed", "each user was in one arm")
    fraction = count / (count + len(users.arms))
    detail = f"{count:,} users ({fraction:.2%}) were in more than one arm, and are excluded"
    return Check(name, "failed" if fraction > MAX_MULTI_ARM_FRACTION else "warning", detail)


def check_outcomes_present(users: UserMetrics, plan: AnalysisPlan) -> list[Check]:
    """Return one failed check if the primary metric of `plan` is 0 for all `users`.

    Otherwise, return an empty list.
    """
    if users.metrics[plan.metric.name].numerator.any():
        return []
    detail = f"{plan.metric.name} is 0 for every user, so its events may not be arriving"
    return [Check("outcomes", "failed", detail)]


def check_novelty(
    users: UserMetrics, plan: AnalysisPlan, *, is_withheld: bool
) -> tuple[Check, list[LiftTrend]]:
    """Test whether the lift of each contrast in `plan` changes over the periods of `users`.

    Return the check, and the trend of each contrast that has enough users. With a constant lift,
    the ratio of the later half to the earlier half of the periods is equal in both arms. If
    `is_withheld` is true, the check is skipped, because it would reveal the lift.
    """
    reason = "it would reveal the result" if is_withheld else "it needs at least two periods"
    skipped_check = Check("novelty", "not run", reason)
    if is_withheld or len(users.periods) < 2:
        return skipped_check, []
    values, middle = np.array(list(users.periods.values())), len(users.periods) // 2
    is_observed = ~np.isnan(values).any(axis=0)
    early_totals, late_totals = values[:middle].sum(axis=0), values[middle:].sum(axis=0)
    samples = [Sample(late_totals, early_totals), Sample(late_totals), *map(Sample, values)]
    family_size, trends, p_values = len(plan.tested_contrasts), [], []
    alpha = plan.alpha / family_size
    for arm, against in plan.tested_contrasts:
        drift, late, *by_period = (
            compare_samples(*users.split_sample(sample, (arm, against), is_observed), alpha)
            for sample in samples
        )
        if drift is None or late is None:
            continue
        p_values.append(min(drift.p_value * family_size, 1))
        is_fading = plan.metric.direction * drift.difference.value < 0
        lifts = [estimate and estimate.lift for estimate in by_period]
        trends.append(
            LiftTrend(
                arm=arm,
                against=against,
                lifts={name: lift for name, lift in zip(users.periods, lifts, strict=True) if lift},
                late_lift=late.lift,
                late_gain=plan.metric.direction == late.difference.sign,
                change=None if p_values[-1] >= NOVELTY_ALPHA else "fades" if is_fading else "grows",
            )
        )
    if not trends:
        return skipped_check, []
    changes = "; ".join(
        f"the lift of {trend.arm} over {trend.against} {trend.change}, to "
        f"{Effect(lift=trend.late_lift)} in the later half"
        for trend in trends
        if trend.change
    )
    detail, p_value = changes or "lifts are similar in the earlier and later half", min(p_values)
    detail += f" (p = {p_value:.2g}, {is_observed.sum():,} users)"
    return Check("novelty", "warning" if changes else "passed", detail, p_value), trends


def _build_significance_check(name: str, detail: str, p_value: float) -> Check:
    detail += f" (p = {p_value:.2g})"
    return Check(name, "failed" if p_value < FAILURE_ALPHA else "passed", detail, p_value)
