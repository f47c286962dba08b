"""The experiment design, which is fixed before any data is seen, and its TOML file.

The field names of the settings classes are stored as keys in the experiment file and in the
exposure log. Renaming a field changes both formats.
"""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import AfterValidator, Field, StrictBool, model_validator

from shortlist.errors import ShortlistError
from shortlist.io.writers import write_text
from shortlist.settings import Names, Settings, read_toml, validate_settings

FORMAT_VERSION = 1
CONTROL_ARM = "control"
OUTSIDE_ARM = "outside"  # the arm in a response for a user who is not in the experiment
MAX_ARM_COUNT = 26
LATENCY, RETENTION, EMPTY_LISTS = "latency", "retention", "empty_lists"
LOGGED_GUARDRAILS = {LATENCY: "+10", RETENTION: "-2%", EMPTY_LISTS: "+0.01"}  # default margins

type Contrast = tuple[str, str]  # an arm, and the baseline arm that it is compared with


def parse_margin(text: str) -> float:
    """Parse the guardrail margin `text`, whose sign is the direction of harm.

    A percentage is a relative change, and is returned as a fraction.
    """
    match = re.fullmatch(r"\s*([+-]\d*\.?\d+)\s*(%?)\s*", text)
    if not match or not float(match[1]):
        raise ShortlistError(
            f"guardrail margin {text!r:.40} needs a sign and a nonzero size: use -2% to allow a "
            "relative decrease, or +10 to allow an increase in the metric's unit"
        )
    return float(match[1]) / (100 if match[2] else 1)


def normalize_arm_name(name: str) -> str:
    """Strip and lowercase `name`, because arm names are case-insensitive."""
    return name.strip().lower()


def _validate_margin(text: str) -> str:
    parse_margin(text)
    return text.strip()


def _validate_serves(text: str) -> str:
    if not re.fullmatch(r"caller|model(:.+)?|source:.+", text):
        raise ValueError(f"{text!r:.60} must be model, model:DIRECTORY, source:NAME or caller")
    return text


ArmName = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(normalize_arm_name)]


class Arm(Settings):
    """One arm of an experiment."""

    serves: Annotated[str, AfterValidator(_validate_serves)] = Field(
        "model", description="What produces its lists: model, model:DIR, source:NAME or caller."
    )
    share: float = Field(1, gt=0, le=1e9, description="Its weight, relative to the other arms.")

    @property
    def model_directory(self) -> str | None:
        """The directory in `model:DIRECTORY`, relative to the experiment file.

        It is None if `serves` has another form.
        """
        return self.serves.removeprefix("model:") if self.serves.startswith("model:") else None

    @property
    def source(self) -> str | None:
        """The source name in `source:NAME`, or None if `serves` has another form."""
        return self.serves.removeprefix("source:") if self.serves.startswith("source:") else None


class Metric(Settings):
    """The primary metric. `events`, `measure` and `from_list` apply only to server logs."""

    name: str = Field(min_length=1, description="The metric's name, and its column in a table.")
    lower_is_better: StrictBool = Field(False, description="Whether a decrease is an improvement.")
    events: Names = Field((), description="Event types that count; if empty, all positive types.")
    measure: Literal["any", "count", "revenue"] = Field(
        "count", description="How one user's events are aggregated."
    )
    from_list: StrictBool = Field(False, description="Whether only events on listed items count.")

    @property
    def direction(self) -> int:
        """The sign of an improvement: -1 if `lower_is_better`, and otherwise 1."""
        return -1 if self.lower_is_better else 1


class AnalysisPlan(Settings):
    """The arms, metrics and significance rules by which an experiment is analyzed."""

    alpha: float = Field(0.05, ge=1e-6, le=0.5, description="Two-sided family-wise error rate.")
    always_valid: StrictBool = Field(False, description="Whether to use always-valid intervals.")
    users: int | None = Field(None, ge=1, description="Planned number of users, over all arms.")
    days: int | None = Field(None, ge=1, description="Planned duration in days.")
    contrasts: list[tuple[ArmName, ArmName]] = Field(
        [], description="(arm, baseline) pairs to compare; if empty, each arm with control."
    )
    arms: dict[ArmName, Arm] = Field(
        min_length=2, max_length=MAX_ARM_COUNT, description="The arms, by name."
    )
    metric: Metric = Field(description="The primary metric.")
    guardrails: dict[str, Annotated[str, AfterValidator(_validate_margin)]] = Field(
        {}, description="The margin of each guardrail metric, such as -2% or +10."
    )

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        arm_names = f"{list(self.arms)!s:.200}"
        if OUTSIDE_ARM in self.arms:
            raise ShortlistError("arm name 'outside' is reserved for users in no arm: rename it")
        if CONTROL_ARM not in self.arms and not self.contrasts:
            raise ShortlistError(
                f"no arm in {arm_names} is named 'control': rename one, or pass --contrast ARM:BASE"
            )
        for arm, against in self.contrasts:
            if arm == against or not {arm, against} <= self.arms.keys():
                raise ShortlistError(f"contrast {arm}:{against} must name two arms of {arm_names}")
        if len(set(map(frozenset, self.contrasts))) < len(self.contrasts):
            raise ShortlistError("two contrasts compare the same arms: remove one")
        if self.metric.name in self.guardrails:
            raise ShortlistError(f"primary metric {self.metric.name!r} cannot also be a guardrail")
        return self

    @property
    def control(self) -> str:
        """The arm named "control", or else the baseline of the first contrast."""
        return CONTROL_ARM if CONTROL_ARM in self.arms else self.contrasts[0][1]

    @property
    def control_contrasts(self) -> list[Contrast]:
        """The contrast of each treatment arm with the control arm."""
        return [(arm, self.control) for arm in self.arms if arm != self.control]

    @property
    def tested_contrasts(self) -> list[Contrast]:
        """The declared `contrasts`, or by default `control_contrasts`."""
        return self.contrasts or self.control_contrasts

    @property
    def shares(self) -> dict[str, float]:
        """Each arm's fraction of the users in the experiment."""
        total = sum(arm.share for arm in self.arms.values())
        return {name: arm.share / total for name, arm in self.arms.items()}


class Experiment(AnalysisPlan):
    """An analysis plan with assignment settings. Only `traffic` may change after the start."""

    name: str = Field(min_length=1, max_length=200, description="Identifies it in exposure logs.")
    salt: str = Field(min_length=1, description="Text hashed with each user id to assign an arm.")
    traffic: float = Field(1, ge=0, le=1, description="Fraction of users in the experiment.")

    def check_same_design(self, other: Experiment) -> None:
        """Raise `ShortlistError` if `other` differs in any field except `traffic`."""
        fields, other_fields = self.model_dump(exclude={"traffic"}), other.model_dump()
        if changed := [key for key in fields if fields[key] != other_fields[key]]:
            raise ShortlistError(
                f"experiment {self.name!r} began with other {', '.join(changed)}, and only traffic "
                "may change: revert the change, or plan an experiment with a new name"
            )

    def save(self, path: Path) -> None:
        """Write the experiment file to `path`, which must not exist."""
        if path.exists():
            raise ShortlistError(
                f"{path}: exists, and a new salt would reassign users: choose another path"
            )
        header = {"format": FORMAT_VERSION, **self.model_dump(include={"name", "salt", "traffic"})}
        write_text(tomli_w.dumps(header | self.model_dump(exclude_none=True)), path)


def read_experiment(path: Path) -> Experiment:
    """Read and validate the experiment file at `path`."""
    table = read_toml(path)
    try:
        if (version := table.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ShortlistError(
                f"has format version {version!r:.20}, but this release reads version "
                f"{FORMAT_VERSION}: upgrade Shortlist"
            )
        for key in ("name", "salt", "arms", "metric"):
            if key not in table:
                raise ShortlistError(f"has no {key!r}: create it with `shortlist ab plan --out`")
        return validate_settings(Experiment, table)
    except ShortlistError as error:
        raise ShortlistError(f"{path}: {error}") from error
