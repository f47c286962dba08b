"""The settings for reading a log, and the defaults for the task settings that are unset."""

import codecs
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from shortlist.data.task import Horizon, Task
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Histories
from shortlist.kernels.event_sort import count_repeats
from shortlist.parsing.timestamps import SECONDS_PER_DAY, TIME_FORMATS
from shortlist.settings import Names, Settings

MIN_REPEAT_SHARE = 0.01  # `repeats = "auto"` allows repeats at or above this share
CLIPPED_USER_COUNT, MIN_USERS_TO_CLIP = 5, 100
MIN_WINDOW_USERS = 500  # a default horizon with a small share of the events needs this many users

_DEFAULT_PERIODS = ("1h", "6h", "1d", "7d", "14d", "28d", "91d", "182d", "364d")


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError, ValueError:
        raise ValueError(f"no encoding {name!r:.40}: give one such as utf-8 or cp1252") from None
    return codecs.lookup(name).name


def _validate_time_format(text: str) -> str:
    if "%" not in text and text not in TIME_FORMATS:
        raise ValueError(
            f"{text!r:.40} is not a valid format: give a pattern such as '%d/%m/%Y %H:%M', or one "
            f"of {', '.join(TIME_FORMATS)}"
        )
    return text


Ties = Literal["file", "item", "shuffle"]
HorizonText = Annotated[
    str, BeforeValidator(str), AfterValidator(lambda text: str(Horizon.parse(text)))
]
TimeFormat = Annotated[str, AfterValidator(_validate_time_format)]
Encoding = Annotated[str, AfterValidator(_validate_encoding)]
Repeats = Literal["auto", "allow", "exclude"]


class ColumnNames(Settings):
    """The column of each role. None means that it is inferred, and "" that there is none."""

    user: str | None = Field(None, description="The user id column.")
    item: str | None = Field(None, description="The item id column.")
    time: str | None = Field(None, description="The timestamp column.")
    type: str | None = Field(None, description="The event type column.")
    rating: str | None = Field(None, description="The rating column.")
    outcome: str | None = Field(None, description="A column that is 0 for an impression, else 1.")
    quantity: str | None = Field(None, description="The quantity column.")
    price: str | None = Field(None, description="The unit price column.")
    order: str | None = Field(None, description="The order id column.")
    cancelled: str | None = Field(None, description="The column that flags canceled orders.")
    status: str | None = Field(None, description="The order status column.")
    title: str | None = Field(None, description="The item title column of the events.")
    item_key: str | None = Field(None, description="The id column of the item table.")
    user_key: str | None = Field(None, description="The id column of the user table.")


class DataOptions(Settings):
    """The `[data]` section of a config."""

    columns: ColumnNames = Field(ColumnNames(), description="The column of each role.")
    item_columns: Names | None = Field(None, description="Event columns that describe the item.")
    header: Names = Field((), description="Column names, for an event file with no header row.")
    time_format: TimeFormat | None = Field(None, description="A date order, unit or % pattern.")
    encoding: Encoding | None = Field(None, description="The character encoding of text files.")
    horizon: HorizonText | None = Field(None, description="What to predict: 5 (events), 7d or 10%.")
    repeats: Repeats = Field("auto", description="Whether consumed items may be recommended.")
    min_rating: float | None = Field(None, description="The lowest rating of a target event.")
    target: Names = Field((), description="The event types to predict.")
    negative: Names = Field((), description="Additional event types that are negatives.")
    negative_below: float | None = Field(None, description="A lower rating is a negative.")
    ignored_types: Names = Field((), description="Event types that are dropped like impressions.")
    ties: Ties = Field("file", description="The order of a user's events with equal timestamps.")
    keep_columns: Names = Field((), description="Side table columns exempt from the leakage check.")
    drop_columns: Names = Field((), description="Side table columns that are not attributes.")


def choose_task(options: DataOptions, events: Histories, has_times: bool) -> Task:
    """Return the task that `options` specify, with defaults inferred from `events`.

    `has_times` is false if the event times are row numbers.
    """
    times = events.time
    span = float(np.ptp(times))
    if options.horizon is not None:
        horizon = Horizon.parse(options.horizon)
    else:
        horizon = _select_default_horizon(events) if has_times and span else Horizon("events", 1)
    if horizon.kind == "period":
        period = horizon.size
        if not has_times:
            raise ShortlistError(
                f"horizon {horizon} needs a timestamp column: add one, or give a number of events"
            )
        if period > span:
            raise ShortlistError(
                f"horizon {horizon} is longer than the log, which spans "
                f"{span / SECONDS_PER_DAY:.3g} days: give a shorter one, or omit it"
            )
    elif horizon.kind == "share":
        period = float(times.max() - np.quantile(times, 1 - horizon.size))
    else:
        period = float(np.ptp(np.quantile(times, [0.05, 0.95]))) / 50
    is_auto = options.repeats == "auto"
    repeats = has_common_repeats(events) if is_auto else options.repeats == "allow"
    return Task(horizon, max(period, span / 1000, 1.0), repeats, options.min_rating)


def compute_repeat_share(events: Histories, *, clip_users: bool = False) -> float:
    """Return the share of target-type `events` whose user had consumed the item before.

    With `clip_users`, the highest per-user counts are clipped.
    """
    counts = count_repeats(events, int(events.item_idx.max(initial=0)) + 1)
    if clip_users and np.count_nonzero(np.diff(events.offsets)) >= MIN_USERS_TO_CLIP:
        counts = counts.clip(max=np.sort(counts)[-CLIPPED_USER_COUNT - 1])
    return int(counts.sum()) / (int(np.count_nonzero(events.consumed)) or 1)


def has_common_repeats(events: Histories) -> bool:
    """Return whether repeats are common in `events`, after clipping the highest per-user counts."""
    return compute_repeat_share(events, clip_users=True) >= MIN_REPEAT_SHARE


def _select_default_horizon(events: Histories) -> Horizon:
    """Return 7 days, a shorter period for a short log, or a longer period for a sparse log.

    If no period is suitable for `events`, return a 10% share of the log.
    """
    times = events.time
    cutoff, last_times = times.max(), times[events.offsets[1:][np.diff(events.offsets) > 0] - 1]
    max_size = (cutoff - times.min()) / 5
    periods = [period for period in map(Horizon.parse, _DEFAULT_PERIODS) if period.size <= max_size]
    for period in periods[min(len(periods) - 1, _DEFAULT_PERIODS.index("7d")) :]:
        start = cutoff - period.size
        event_share = np.count_nonzero(times > start) / len(times)
        if event_share > 0.35:
            break
        if event_share >= 0.08 or (last_times > start).sum() >= MIN_WINDOW_USERS:
            return period
    return Horizon("share", 0.1)
