"""Aggregates logged exposures and outcome events to one row per user, one batch at a time."""

from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np
import polars as pl

from shortlist.errors import ShortlistError
from shortlist.experiments.design import EMPTY_LISTS, LATENCY, RETENTION, Metric
from shortlist.experiments.estimates import Sample
from shortlist.experiments.outcomes import Outcomes
from shortlist.experiments.user_metrics import UserMetrics, drop_multi_arm_users
from shortlist.kernels.arrays import Doubles
from shortlist.parsing.timestamps import SECONDS_PER_DAY

ATTRIBUTION_WINDOW_SECONDS = SECONDS_PER_DAY  # after an exposure
# The covariate's time window, relative to a user's first exposure. It ends an hour before that
# exposure, so that no treatment effect leaks into the covariate.
PRE_PERIOD_SECONDS = (-28 * SECONDS_PER_DAY, -3600)
MAX_UNMERGED_ROWS = 6_000_000  # merging after every batch would be slow and remove few rows
MIN_PERIOD_COUNT = 8  # fewer only if users were observed for fewer days

_TIME, _ELAPSED = pl.col("time"), pl.col("elapsed")


def aggregate_exposures(
    batches: Iterable[pl.DataFrame], outcomes: Outcomes, metric: Metric
) -> UserMetrics:
    """Compute each user's primary `metric` and guardrails from exposures and `outcomes`.

    Each of `batches` has the columns `time`, `user_id`, `arm`, `items` and `milliseconds`, with one
    row per served list, in any order.
    """
    resolution = outcomes.time_resolution
    all_events = outcomes.events.sort("time").with_row_index("event_idx")
    metric_events, partial_totals, attributed = all_events.drop_nulls("value"), [], []
    for exposures in batches:
        exposures = exposures.with_columns(exposure_time=_TIME // resolution * resolution)
        partial_totals.append(_select_totals(exposures))
        if sum(map(len, partial_totals[1:])) > max(MAX_UNMERGED_ROWS, 2 * len(partial_totals[0])):
            partial_totals = [_merge_totals(partial_totals)]
        if metric.from_list:
            attributed.append(_find_attributed_events(exposures, metric_events))
    if not partial_totals or (users := _merge_totals(partial_totals)).is_empty():
        raise ShortlistError("no exposure has been logged for this experiment yet")
    start_time, end_time = users.select(pl.min("first_time"), pl.max("last_time")).row(0)
    start, end = (datetime.fromtimestamp(time, UTC) for time in (start_time, end_time))
    summary = (
        f"{users['list_count'].sum():,} lists for {users['user_id'].n_unique():,} users, "
        f"from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"
    )
    users, multi_arm_user_count = drop_multi_arm_users(users)
    users = users.with_row_index("user_idx")

    events = (
        all_events.filter(end_time + ATTRIBUTION_WINDOW_SECONDS >= _TIME)
        .join(users.select("user_id", "user_idx", "first_exposure"), on="user_id")
        .select("event_idx", "user_idx", "value", elapsed=_TIME - pl.col("first_exposure"))
    )
    test_events = events.filter(_ELAPSED >= 0).drop_nulls("value")
    if metric.from_list:
        test_events = test_events.join(pl.concat(attributed), on="event_idx", how="semi")
    pre_events = events.filter(_ELAPSED.is_between(*PRE_PERIOD_SECONDS)).drop_nulls("value")

    values, covariate = (_sum_by_user(frame, users.height) for frame in (test_events, pre_events))
    if metric.measure == "any":
        # The log transform stops a few very active users from reducing the CUPED slope.
        values, covariate = np.sign(values), np.log1p(covariate)
    observed_seconds = end_time - users["first_exposure"].to_numpy()
    totals = users.select("list_count", "empty_count", "milliseconds")
    list_counts, empty_counts, latencies = totals.to_numpy().T
    metrics = {
        metric.name: Sample(values, None, Sample(covariate) if pre_events.height else None),
        LATENCY: Sample(latencies, list_counts),
        RETENTION: _build_retention(users, events, observed_seconds),
        EMPTY_LISTS: Sample(empty_counts, list_counts),
    }
    notes = [
        summary,
        f"{test_events.height:,} of {all_events.height:,} events count toward {metric.name}, and "
        f"{pre_events.height:,} toward its pre-experiment value",
        *outcomes.notes,
    ]
    periods = _sum_by_period(test_events, observed_seconds)
    day_count = max(round((end_time - start_time) / SECONDS_PER_DAY), 1)
    return UserMetrics(users["arm"], metrics, multi_arm_user_count, periods, notes, day_count)


def _select_totals(exposures: pl.DataFrame) -> pl.DataFrame:
    """Convert each exposure to a row of totals that `_merge_totals` can aggregate."""
    return exposures.select(
        "user_id",
        "arm",
        pl.col("milliseconds").cast(pl.Float64),
        list_count=pl.lit(1, pl.UInt32),
        empty_count=(pl.col("items").list.len() == 0).cast(pl.UInt32),
        first_exposure="exposure_time",
        first_time="time",
        last_time="time",
    )


def _merge_totals(partial_totals: list[pl.DataFrame]) -> pl.DataFrame:
    groups = pl.concat(partial_totals).lazy().group_by("user_id", "arm")
    sums = pl.sum("milliseconds", "list_count", "empty_count")
    totals = groups.agg(sums, pl.min("first_exposure", "first_time"), pl.max("last_time"))
    return totals.collect(engine="streaming")


def _find_attributed_events(exposures: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Return the `event_idx` of the `events` that are attributed to one of `exposures`.

    An event is attributed if its item was shown to its user at most `ATTRIBUTION_WINDOW_SECONDS`
    earlier.
    """
    start_time, end_time = exposures.select(pl.min("exposure_time"), pl.max("time")).row(0)
    events = events.filter(_TIME.is_between(start_time, end_time + ATTRIBUTION_WINDOW_SECONDS))
    impressions = (
        exposures.lazy()
        .join(events.lazy(), on="user_id", how="semi")
        .select("user_id", "exposure_time", item_id="items")
        .explode("item_id", empty_as_null=False)
        .join(events.lazy(), on=["user_id", "item_id"], how="semi")
        .sort("exposure_time")
        .collect()
    )
    matches = events.join_asof(
        impressions,
        left_on="time",
        right_on="exposure_time",
        by=["user_id", "item_id"],
        tolerance=ATTRIBUTION_WINDOW_SECONDS,
        check_sortedness=False,
    )
    return matches.drop_nulls("exposure_time").select("event_idx")


def _sum_by_user(events: pl.DataFrame, user_count: int) -> Doubles:
    return np.bincount(events["user_idx"], events["value"], user_count).astype(np.float64)


def _build_retention(
    users: pl.DataFrame, events: pl.DataFrame, observed_seconds: Doubles
) -> Sample:
    """Return the retention sample of the `users` who were observed for at least one day.

    A user is retained if they have an exposure or event at least one day after the first exposure.
    """
    active_seconds = users["last_time"] - users["first_exposure"]
    has_returned = (active_seconds >= SECONDS_PER_DAY).to_numpy(writable=True)
    has_returned[events.filter(_ELAPSED >= SECONDS_PER_DAY)["user_idx"].to_numpy()] = True
    is_eligible = (observed_seconds >= SECONDS_PER_DAY).astype(np.float64)
    return Sample(has_returned * is_eligible, is_eligible)


def _sum_by_period(events: pl.DataFrame, observed_seconds: Doubles) -> dict[str, Doubles]:
    """Sum each user's event values in equal periods from their first exposure.

    All periods cover the same users, so that a change in the population is not mistaken for a
    change in the effect. Users who were observed for fewer days than the median have NaN.
    """
    day_count = int(np.median(observed_seconds) // SECONDS_PER_DAY) if len(observed_seconds) else 0
    period_days, periods = max(day_count // MIN_PERIOD_COUNT, 1), {}
    is_observed = observed_seconds >= day_count * SECONDS_PER_DAY
    for end_day in range(period_days, day_count + 1, period_days):
        start_day = end_day - period_days
        name = f"day {end_day}" if period_days == 1 else f"days {start_day + 1} to {end_day}"
        bounds = start_day * SECONDS_PER_DAY, end_day * SECONDS_PER_DAY
        sums = _sum_by_user(events.filter(_ELAPSED.is_between(*bounds, "left")), len(is_observed))
        periods[name] = np.where(is_observed, sums, np.nan)
    return periods
