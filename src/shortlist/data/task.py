"""The prediction task: its horizon, and the rules for targets."""

import re
from dataclasses import dataclass
from math import inf
from typing import Literal

from shortlist.errors import ShortlistError

_UNIT_SECONDS = {"h": 3600.0, "d": 86_400.0, "w": 604_800.0}


@dataclass(frozen=True)
class Horizon:
    """Each user's next `size` events, the next `size` seconds, or the last share of the log."""

    kind: Literal["events", "period", "share"]
    size: float

    @classmethod
    def parse(cls, text: str) -> Horizon:
        """Parse `text`: an event count (5), a period (12h, 7d, 2w) or a share of the log (10%)."""
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([hdw%]?)", text.strip().lower())
        size, unit = (float(match[1]), match[2]) if match else (0.0, "")
        if size > 0 and unit in _UNIT_SECONDS:
            return cls("period", size * _UNIT_SECONDS[unit])
        if 0 < size < 100 and unit == "%":
            return cls("share", size / 100)
        if size >= 1 and size.is_integer() and not unit:
            return cls("events", size)
        raise ShortlistError(
            f"horizon {text!r:.40} is invalid: expected a number of events (5), a period "
            "(12h, 7d, 2w) or a share of the log (10%)"
        )

    @property
    def is_global_time_split(self) -> bool:
        """Whether all users share one cutoff, unlike in a leave-last-N split."""
        return self.kind != "events"

    def __str__(self) -> str:
        if self.kind == "period":
            unit = "h" if self.size % _UNIT_SECONDS["d"] else "d"
            return f"{self.size / _UNIT_SECONDS[unit]:.12g}{unit}"
        return f"{100 * self.size:.12g}%" if self.kind == "share" else f"{self.size:.12g}"


@dataclass(frozen=True)
class Task:
    """Defines which future events are targets."""

    horizon: Horizon
    period: float  # in seconds; the unit of half-lives
    repeats: bool  # whether an item that the user has consumed may be recommended
    min_rating: float | None  # the lowest rating of a target event, or None for no minimum
    negative_below: float | None = None  # an event with a lower rating is a negative
    unrated_marker: float | None = None  # the rating value that means "not rated"

    @property
    def rating_threshold(self) -> float:
        """`negative_below`, or -inf if `negative_below` is None."""
        return -inf if self.negative_below is None else self.negative_below
