"""A few users' events dated ahead of a log cannot move its cutoff. All logs are synthetic."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist.ingestion.reader import read_log
from tests.support.logs import FAST_FIT_OPTIONS, make_events, make_random_log

TIME = pl.col("timestamp")
EVENTS = make_random_log(1500, 300, 10_000)
SMALL_LOG = make_random_log(30, 20, 300).with_columns(TIME.dt.truncate("1s"))


def read_cutoff(events):
    return read_log(events).log.cutoff


def approximate_max_time(events):
    return pytest.approx(events["timestamp"].dt.epoch("us").max() / 1e6, abs=1e-3)


def append_rows(events, user_ids, days_ahead):
    end = events["timestamp"].max()
    times = [end + timedelta(days=float(days)) for days in days_ahead]
    rows = pl.DataFrame({"user_id": user_ids, "item_id": "i1", "timestamp": times})
    return pl.concat([events, rows])


@pytest.mark.parametrize(
    ("user_ids", "days_ahead"),
    [
        (["u1"], [50]),
        (["u1"], [5]),
        (["new"], [1]),
        (["u1", "u2", "u3"], [5, 5, 5]),
        (["u1", "u2", "u3", "u1"], [3, 9, 20, 55]),
        (["u1", "u2"], [5, 30_000]),
        (["u1"] * 40, range(1, 41)),
    ],
)
def test_a_few_users_rows_dated_ahead_do_not_move_the_cutoff(user_ids, days_ahead):
    assert read_cutoff(append_rows(EVENTS, user_ids, days_ahead)) == approximate_max_time(EVENTS)


@pytest.mark.parametrize(
    "days_ahead",
    [[50] * 11, [50] * 80, np.linspace(48, 50, 15), np.linspace(2, 50, 30), [20] * 15 + [55] * 15],
)
def test_a_longer_gap_permits_more_outlier_users(days_ahead):
    user_ids = [f"u{user}" for user in range(len(days_ahead))]
    assert read_cutoff(append_rows(EVENTS, user_ids, days_ahead)) == approximate_max_time(EVENTS)


def test_many_users_after_a_short_gap_set_the_cutoff():
    events = append_rows(EVENTS, [f"u{user}" for user in range(30)], [2] * 30)
    assert read_cutoff(events) == approximate_max_time(events)


@pytest.mark.slow
def test_a_refit_accepts_a_clean_log_after_a_log_with_many_outlier_users():
    events = append_rows(EVENTS, [f"u{user}" for user in range(11)], [50] * 11)
    model = shortlist.fit(EVENTS, like=shortlist.fit(events, **FAST_FIT_OPTIONS), progress=False)
    assert model.events.time.max() == approximate_max_time(EVENTS)


def test_hours_of_resumed_traffic_in_a_dense_log_set_the_cutoff():
    start = EVENTS["timestamp"].min()
    dense = EVENTS.with_columns(timestamp=start + (TIME - start) / 10)
    events = append_rows(dense, [f"u{user}" for user in range(150)], 10 + np.arange(150) / 1000)
    assert read_cutoff(events) == approximate_max_time(events)


def test_an_outlier_users_ordinary_event_keeps_its_time():
    last_user = EVENTS.sort("timestamp")["user_id"][-1]
    assert read_cutoff(append_rows(EVENTS, [last_user], [5])) == approximate_max_time(EVENTS)


def test_an_event_hours_ahead_of_a_dense_log_is_an_outlier():
    start = EVENTS["timestamp"].min()
    events = EVENTS.with_columns(timestamp=start + (TIME - start) / 50)
    assert read_cutoff(append_rows(events, ["u1"], [0.25])) == approximate_max_time(events)


def test_the_outlier_is_reported():
    remarks = read_log(append_rows(EVENTS, ["u1"], [5])).report.remarks
    assert remarks == ["treated 1 row with a blank or outlier time as the oldest"]


@pytest.mark.parametrize("closure_days", [5, 50, 90])
def test_traffic_that_resumes_after_a_closure_sets_the_cutoff(closure_days):
    start = EVENTS["timestamp"].min()
    stretched = EVENTS.with_columns(timestamp=start + (TIME - start) * 2)
    events = append_rows(
        stretched, [f"u{user}" for user in range(75)], closure_days + np.arange(75) / 50
    )
    assert read_cutoff(events) == approximate_max_time(events)


def test_the_first_order_after_a_weekend_sets_the_cutoff():
    end = EVENTS["timestamp"].max()
    weekdays = EVENTS.filter((end - TIME).dt.total_days() % 7 < 5)
    events = append_rows(weekdays, ["u1"], [2])
    assert read_cutoff(events) == approximate_max_time(events)


@pytest.mark.parametrize("seed", range(5))
def test_a_sparse_log_has_no_outliers(seed):
    assert read_log(make_random_log(1500, 300, 60, seed=seed)).report.remarks == []


def test_a_log_with_declining_traffic_has_no_outliers():
    days = np.random.default_rng(0).triangular(0, 0, 60, 3000)
    events = make_events((f"u{user}", f"i{user % 50}", day) for user, day in enumerate(days))
    assert read_log(events).report.remarks == []


def test_placeholder_dates_do_not_move_the_cutoff_or_the_start():
    early_rows = (("u2", f"i{item}", -19_723) for item in range(20))
    outliers = make_events([("u1", "i1", 27_500), *early_rows])
    result, expected = read_log(pl.concat([SMALL_LOG, outliers])), read_log(SMALL_LOG).log
    assert result.log.cutoff == expected.cutoff
    assert result.log.events.time.min() == expected.events.time.min()
    assert "21 rows with a blank or outlier time" in result.report.remarks[0]


@pytest.mark.parametrize(
    ("pattern", "placeholder"), [("%s", 4070908800), ("%Y%m%d", 0), ("%Y%m%d", 99991231)]
)
def test_many_placeholders_do_not_move_the_cutoff(pattern, placeholder):
    daily_events = SMALL_LOG.with_columns(TIME.dt.truncate("1d"))
    events = daily_events.with_columns(TIME.dt.strftime(pattern).cast(int))
    outliers = events.head(30).with_columns(timestamp=pl.lit(placeholder, pl.Int64))
    result = read_log(pl.concat([events, outliers]))
    assert result.log.cutoff == read_cutoff(daily_events)
    assert "30 rows with a blank or outlier time" in result.report.remarks[0]
