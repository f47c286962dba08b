"""The results of an experiment analysis. Field names are the keys of the JSON output."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from shortlist.metrics.uncertainty import Interval

Action = Literal["ship", "keep", "wait", "stop", "investigate", "withheld"]


@dataclass
class Check:
    """The outcome of one validity check."""

    name: str
    status: Literal["passed", "warning", "failed", "not run"]
    detail: str
    p_value: float | None = None  # the minimum over the check's tests, Bonferroni-adjusted


class Effect(BaseModel):
    """A treatment effect, as a relative `lift` and as a `difference` in the metric's unit."""

    lift: Interval | None = None
    difference: Interval | None = None

    def __str__(self) -> str:
        if self.lift:
            return self.lift.format("+.2%" if self.lift.high - self.lift.low < 0.01 else "+.1%")
        return self.difference.format("+.3g") if self.difference else "no estimate"


class Comparison(BaseModel):
    """The effect of `arm` on `metric`, relative to the arm `against`.

    `lift`, `low`, `high`, `difference` and `p_value` come from the test that produced `finding`.
    The first three are None for a mean at or near zero.
    """

    arm: str
    against: str
    metric: str
    role: Literal["primary", "secondary", "guardrail"]
    lift: float | None = None
    low: float | None = None
    high: float | None = None
    difference: Interval | None = None
    fixed_horizon: Effect = Effect()
    always_valid: Effect = Effect()
    confidence: float
    p_value: float | None = None  # Bonferroni-adjusted, like the interval
    mean: float | None = None  # both means are after capping and CUPED
    base_mean: float | None = None
    variance_cut: float | None = None  # the fraction of the variance that CUPED removed
    capped_users: int = 0
    too_few_users: bool = False  # too few users are in an arm, or differ from the median
    margin: str | None = None
    finding: Literal["better", "worse", "higher", "lower", "unclear", "held", "breached", "not run"]
    # The effect that reports display. It has no lift if the guardrail margin is absolute.
    effect: Effect = Field(Effect(), exclude=True)


class LiftTrend(BaseModel):
    """How the lift of `arm` over `against` changes with the time since first exposure."""

    arm: str
    against: str
    lifts: dict[str, Interval]  # by period
    late_lift: Interval | None  # in the later half of the periods
    late_gain: bool  # whether the arm is significantly better in the later half
    change: Literal["fades", "grows"] | None


@dataclass
class ArmSize:
    """An arm's observed number of users, and its planned fraction of all users."""

    users: int
    planned_share: float


@dataclass
class Decision:
    """The recommended action, with a one-sentence `headline` and a supporting `reason`."""

    action: Action
    arm: str | None  # the selected arm, if the action is "ship"
    headline: str
    reason: str


class ExperimentResults(BaseModel):
    """The complete output of an analysis."""

    decision: Decision
    always_valid: bool  # whether the findings use always-valid intervals
    checks: list[Check]
    arms: dict[str, ArmSize]
    comparisons: list[Comparison]  # primary metric first; empty if the result is withheld
    novelty: list[LiftTrend]
    cautions: list[str]
    days: int | None
    read: list[str]  # notes on the input data
    rules: dict[str, Any]  # the analysis plan

    @property
    def effect_header(self) -> str:
        """The header of a report's column of effects, with the confidence level."""
        confidence_percent = 100 * (1 - self.rules["alpha"])
        return f"Change [{confidence_percent:g}%{', always valid' if self.always_valid else ''}]"
