"""The schema of `results.json`. Field names are its keys, so they must not change."""

from typing import Any

from pydantic import BaseModel

from shortlist.metrics.uncertainty import Interval


class SystemResult(BaseModel):
    """The test metrics of the model, a baseline, a single source or external lists."""

    role: str  # "model", "baseline", "source", or "outside" for external lists
    metrics: dict[str, float | None]
    by_seed: list[float]  # the primary metric
    seed_sd: float | None  # the standard deviation of `by_seed`
    by_period: list[float]  # the primary metric
    model_lift: Interval | None  # the lift of the two-stage model over this system


class VariantResult(BaseModel):
    """A ranker variant or ablation, against the full ranker with as many training rows."""

    value: float  # the primary metric
    lift: Interval | None


class SliceResult(BaseModel):
    """The primary metric on a subset of the test users or targets."""

    group: str
    name: str
    users: int
    values: dict[str, float | None]  # by system
    model_lift: Interval | None  # the model's lift over the strongest baseline


class CurvePoint(BaseModel):
    """The latency and accuracy of the model when truncated to fewer trees and candidates."""

    trees: int
    candidates: float  # the mean per query
    milliseconds: float  # the median request latency
    value: float  # the primary metric
    lift: Interval | None  # the lift over the full model


class FitRecord(BaseModel):
    """What tuning and model selection decided for one test period and seed."""

    period: int  # one-based
    seed: int
    shipped: str  # the selected model, and why it was selected
    chosen_on_users: int  # the number of validation users
    sources: dict[str, Any]  # the tuned settings, by source
    baselines: dict[str, dict[str, Any]] = {}  # "setting", "value" and "grid", by baseline


class PeriodRecord(BaseModel):
    """The cutoff time and size of one test period."""

    cutoff: str | None  # None except for a global temporal split with timestamps
    earlier_events: int  # the number of training events
    users: int
    targets: int


class EvaluationResults(BaseModel):
    """All metrics and diagnostics of an evaluation, and what is needed to reproduce it."""

    verdict: str
    cautions: list[str]
    metric: str  # the primary metric, such as "ndcg@10"
    rival: str  # the strongest baseline or single source
    systems: dict[str, SystemResult]
    pool: dict[str, float]  # "size" and "recall" of the candidate pool
    recall: dict[str, dict[str, float]]  # "own" and "unique", by source
    variants: dict[str, VariantResult]
    ablations: dict[str, dict[str, VariantResult]]  # by stage, and then by omitted name
    importance: dict[str, float]  # each feature's share of the split gain
    slices: list[SliceResult]
    curve: list[CurvePoint]
    read: list[str]  # the ingestion summary
    task: str
    periods: list[PeriodRecord]
    fits: list[FitRecord]
    protocol: dict[str, Any]
    config: dict[str, Any]
    seeds: list[int]
    versions: dict[str, str]
    fingerprint: str  # a hash of the input data
    seconds: float
