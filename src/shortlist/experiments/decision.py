"""Derives the recommended action, and its reason, from the checks and comparisons."""

from shortlist.experiments.design import AnalysisPlan
from shortlist.experiments.results import Action, Check, Comparison, Decision, LiftTrend

_VERBS = {"better": "beats", "worse": "is worse than", "unclear": "shows no clear difference from"}


def decide_from_failed_check(check: Check, is_withheld: bool) -> Decision:
    """Return the decision for an experiment in which `check` failed.

    `is_withheld` is true for a sample ratio mismatch, for which no treatment effect is reported.
    """
    reason = f"The {check.name} check failed: {check.detail}."
    if not is_withheld:
        return Decision("investigate", None, "Do not act on this yet.", reason)
    reason += (
        " Users were lost or misassigned, so any lift would be biased. Find the cause, or declare "
        "the split if it is intentionally unequal."
    )
    return Decision("withheld", None, "The result is withheld.", reason)


def decide_from_comparisons(
    plan: AnalysisPlan, comparisons: list[Comparison], trends: list[LiftTrend], shortfall: str
) -> Decision:
    """Select an action from the findings in `comparisons` and the novelty `trends`.

    `shortfall` describes how far the experiment is below the size in `plan`, or is empty.
    """
    control = plan.control
    primary = [result for result in comparisons if result.role == "primary"]
    guardrails = [result for result in comparisons if result.role == "guardrail"]
    unmet = [result for result in guardrails if result.finding in ("breached", "unclear")]
    losses = [result for result in primary if result.finding == "worse"]
    # Pairs of (winner, loser).
    wins = {(result.arm, result.against) for result in primary if result.finding == "better"}
    wins |= {(result.against, result.arm) for result in losses}
    faded = [trend for trend in trends if trend.change == "fades" and not trend.late_gain]
    faded_wins = [pair for trend in faded if (pair := (trend.arm, trend.against)) in wins]

    sentences = [_describe_finding(result) for result in primary + unmet]
    sentences += [
        f"The gain of {arm} over {against} fades, and is not significant in the later half"
        for arm, against in faded_wins
    ]
    missing = dict.fromkeys(result.metric for result in guardrails if result.finding == "not run")
    if missing:
        sentences.append(f"There is no data for the guardrails on {', '.join(missing)}")
    elif guardrails and not unmet:
        sentences.append("Every guardrail holds")
    if shortfall:
        sentences.append(f"The test has {shortfall}")

    harmful = {result.arm for result in unmet if result.finding == "breached"}
    harmful |= {result.arm for result in losses if result.against == control}
    lasting_wins = wins.difference(faded_wins)
    eligible = _find_better_arms(control, lasting_wins) - harmful - {result.arm for result in unmet}
    unbeaten = {arm for arm in eligible if not _find_better_arms(arm, lasting_wins) & eligible}
    action: Action
    selected_arm = None
    if harmful >= plan.arms.keys() - {control}:
        action, headline = "stop", f"Stop, and keep {control}."
    elif shortfall and not plan.always_valid:
        action, headline = "wait", "Keep the test running."
        if harmful:
            action, headline = "stop", f"Stop serving {' and '.join(sorted(harmful))}."
    elif unbeaten:
        means = {result.against: result.base_mean for result in primary}
        means |= {result.arm: result.mean for result in primary}
        candidates = [arm for arm in plan.arms if arm in unbeaten]  # ties follow the plan's order
        selected_arm = max(candidates, key=lambda arm: plan.metric.direction * (means[arm] or 0))
        action, headline = "ship", f"Ship {selected_arm}."
        if len(unbeaten) > 1:
            tied_arms = " and ".join(sorted(unbeaten))
            sentences.append(f"No test separates {tied_arms}; selected by mean")
    elif shortfall or _find_better_arms(control, wins) - harmful:
        action, headline = "wait", "Ship nothing yet."
    else:
        action, headline = "keep", f"Keep {control}."
    return Decision(action, selected_arm, headline, ". ".join(sentences) + ".")


def _describe_finding(result: Comparison) -> str:
    if result.margin:
        phrase = "breaches" if result.finding == "breached" else "is not yet shown to be within"
        claim = f"{phrase} the margin of {result.margin}"
    else:
        claim = f"{_VERBS[result.finding]} {result.against}"
    return f"{result.arm} {claim} on {result.metric}: {result.effect}"


def _find_better_arms(arm: str, wins: set[tuple[str, str]]) -> set[str]:
    """Return the arms that beat `arm` in the (winner, loser) pairs `wins`, even transitively."""
    reached = {arm}
    while frontier := {winner for winner, loser in wins if loser in reached} - reached:
        reached |= frontier
    return reached - {arm}
