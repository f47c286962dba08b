"""Analyzes an experiment: validity checks, then treatment effects, then the decision."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from shortlist.errors import ShortlistError
from shortlist.experiments import checks
from shortlist.experiments.decision import decide_from_comparisons, decide_from_failed_check
from shortlist.experiments.design import AnalysisPlan, parse_margin
from shortlist.experiments.estimates import Estimate, Sample, compare_samples
from shortlist.experiments.results import ArmSize, Comparison, ExperimentResults
from shortlist.experiments.sample_size import MIN_USERS_PER_ARM
from shortlist.experiments.user_metrics import UserMetrics
from shortlist.formatting import format_count
from shortlist.metrics.uncertainty import MIN_DIFFERING_USER_COUNT, MIN_USER_COUNT

# Without a planned size, always-valid intervals are tuned to be tightest at this size.
DEFAULT_USERS_PER_ARM = 10_000

_PRIMARY_FINDINGS = {1: "better", 0: "unclear", -1: "worse"}
_SECONDARY_FINDINGS = {1: "higher", 0: "unclear", -1: "lower"}


def analyze_experiment(users: UserMetrics, plan: AnalysisPlan) -> ExperimentResults:
    """Run the checks and comparisons of `plan` on `users`, and recommend an action."""
    counts = dict.fromkeys(plan.arms, 0) | dict(users.arms.value_counts().iter_rows())
    if unknown_arms := counts.keys() - plan.arms:
        raise ShortlistError(f"unknown arm {min(unknown_arms)!r:.60}: expected {list(plan.arms)}")
    if users.arms.is_empty():
        raise ShortlistError("every user is in more than one arm: record one arm per user")
    validity_checks = [
        checks.check_sample_ratio(counts, plan),
        checks.check_pre_period(users, plan),
        checks.check_multi_arm_users(users),
        *checks.check_outcomes_present(users, plan),
    ]
    is_withheld = validity_checks[0].status == "failed"  # the sample ratio check failed
    shortfall = _describe_shortfall(users, plan)
    always_valid = plan.always_valid or bool(shortfall)
    novelty_check, trends = checks.check_novelty(users, plan, is_withheld=is_withheld)
    comparisons = [] if is_withheld else list(_compare_arms(users, plan, always_valid))
    cautions = _list_cautions(comparisons, plan, min(counts.values()), shortfall)
    if failed_checks := [check for check in validity_checks if check.status == "failed"]:
        decision = decide_from_failed_check(failed_checks[0], is_withheld)
    else:
        decision = decide_from_comparisons(plan, comparisons, trends, shortfall)
    return ExperimentResults(
        decision=decision,
        always_valid=always_valid,
        checks=[*validity_checks, novelty_check],
        arms={arm: ArmSize(counts[arm], plan.shares[arm]) for arm in counts},
        comparisons=comparisons,
        novelty=trends,
        cautions=[] if is_withheld else list(cautions),
        days=users.day_count,
        read=users.notes,
        rules=plan.model_dump(exclude={"salt"}),
    )


def _describe_shortfall(users: UserMetrics, plan: AnalysisPlan) -> str:
    """Describe how far `users` is below the size in `plan`, or return "" if it has that size."""
    sizes = (len(users.arms), plan.users, "users"), (users.day_count, plan.days, "days")
    return " and ".join(
        f"{actual:,} of its {planned:,} {unit}"
        for actual, planned, unit in sizes
        if actual and planned and actual < planned
    )


def _compare_arms(
    users: UserMetrics, plan: AnalysisPlan, always_valid: bool
) -> Iterator[Comparison]:
    """Compare each metric for each contrast, with a Bonferroni correction within each role.

    An arm must pass every guardrail, so alpha is not divided by the number of guardrails.
    """
    primary, contrasts = plan.metric.name, plan.tested_contrasts
    secondary = [name for name in users.metrics if name not in (primary, *plan.guardrails)]
    progress = len(users.arms) / (plan.users or DEFAULT_USERS_PER_ARM * len(plan.arms))

    def compute_fields(metric: str, arm: Sample, base: Sample, family_size: int) -> dict[str, Any]:
        if not (fixed := compare_samples(arm, base, plan.alpha / family_size)):
            means = {"mean": arm.mean, "base_mean": base.mean}
            known_means = {} if None in means.values() else means
            return {"finding": "unclear", "too_few_users": True, **known_means}
        sequential = fixed.to_always_valid(progress)
        estimate = sequential if always_valid else fixed
        lift, effect = estimate.lift, estimate.effect
        # A guardrail with an absolute margin reports a difference, and no lift.
        if not plan.guardrails.get(metric, "%").endswith("%"):
            effect.lift = None
        return {
            "lift": estimate.mean / estimate.base_mean - 1 if estimate.base_mean > 0 else None,
            "low": lift and lift.low,
            "high": lift and lift.high,
            "difference": estimate.difference,
            "fixed_horizon": fixed.effect,
            "always_valid": sequential.effect,
            "p_value": min(estimate.p_value * family_size, 1),
            "mean": estimate.mean,
            "base_mean": estimate.base_mean,
            "variance_cut": arm.covariate and _compute_variance_reduction(arm, base, fixed),
            "capped_users": estimate.capped_user_count,
            "too_few_users": estimate.is_sparse,
            "finding": _classify_estimate(estimate, metric, plan),
            "effect": effect,
        }

    for role, metrics, role_contrasts, family_size in (
        ("primary", [primary], contrasts, len(contrasts)),
        ("secondary", secondary, contrasts, len(contrasts) * len(secondary)),
        # Margins would accumulate along a chain of contrasts, so guardrails compare with control.
        ("guardrail", [*plan.guardrails], plan.control_contrasts, len(plan.arms) - 1),
    ):
        for metric, (arm, against) in product(metrics, role_contrasts):
            fields = {"arm": arm, "against": against, "metric": metric, "finding": "not run"}
            if sample := users.metrics.get(metric):
                samples = users.split_sample(sample, (arm, against))
                fields |= compute_fields(metric, *samples, family_size)
            confidence, margin = 1 - plan.alpha / family_size, plan.guardrails.get(metric)
            yield Comparison(**fields, role=role, confidence=confidence, margin=margin)


def _classify_estimate(estimate: Estimate, metric: str, plan: AnalysisPlan) -> str:
    interval = estimate.difference
    if metric == plan.metric.name:
        return _PRIMARY_FINDINGS[plan.metric.direction * interval.sign]
    if metric not in plan.guardrails:
        return _SECONDARY_FINDINGS[interval.sign]
    margin = parse_margin(plan.guardrails[metric])
    max_harm = abs(margin)
    if plan.guardrails[metric].endswith("%"):
        if estimate.lift:
            interval = estimate.lift
        else:
            max_harm *= abs(estimate.base_mean)
    low, high = (interval.low, interval.high) if margin > 0 else (-interval.high, -interval.low)
    return "held" if high < max_harm else "breached" if low > max_harm else "unclear"


def _compute_variance_reduction(arm: Sample, base: Sample, adjusted: Estimate) -> float:
    """Return the fraction of the variance that CUPED removed, from the interval widths."""
    unadjusted = compare_samples(arm.drop_covariate(), base.drop_covariate(), adjusted.alpha)
    assert unadjusted is not None
    after, before = adjusted.difference, unadjusted.difference
    return 1 - ((after.high - after.low) / (before.high - before.low)) ** 2


def _list_cautions(
    comparisons: list[Comparison], plan: AnalysisPlan, min_arm_size: int, shortfall: str
) -> Iterator[str]:
    if MIN_USER_COUNT <= min_arm_size < MIN_USERS_PER_ARM:
        yield f"An arm has only {min_arm_size} users, so the intervals are approximate."
    unclear = [result for result in comparisons if result.finding == "unclear"]
    if sparse_metrics := dict.fromkeys(result.metric for result in unclear if result.too_few_users):
        yield (
            f"There are too few users for a finding on {', '.join(sparse_metrics)}. It requires "
            f"{MIN_USER_COUNT} in each arm, and {MIN_DIFFERING_USER_COUNT} in total who convert or "
            "otherwise differ from the median."
        )
    for result in comparisons:
        if result.capped_users:
            yield (
                f"{result.metric} is capped for {format_count(result.capped_users, 'user')} with "
                f"extreme values, in {result.arm} against {result.against}."
            )
    if shortfall and not plan.always_valid:
        yield (
            "The test is below its planned size, so the findings use always-valid intervals, and "
            "it can stop early only for harm."
        )
    elif not plan.always_valid and plan.users is None:
        yield (
            "These intervals are valid for one analysis at a sample size fixed in advance. For "
            "repeated analyses, pass --always-valid."
        )
