"""The default task, and the parsing of its options."""

import polars as pl
import pytest

from shortlist.data.task import Horizon
from shortlist.ingestion.reader import read_log
from tests.support.logs import make_random_log

EVENTS = make_random_log(30, 20, 300).with_columns(pl.col("timestamp").dt.truncate("1s"))
TIME = pl.col("timestamp")


@pytest.mark.parametrize(("is_deduplicated", "expected"), [(True, False), (False, True)])
def test_repeats_are_allowed_if_the_log_has_them(is_deduplicated, expected):
    events = EVENTS.unique(["user_id", "item_id"]) if is_deduplicated else EVENTS
    assert read_log(events).log.schema.task.repeats == expected


def test_the_default_horizon_is_a_period_sized_from_the_log():
    events = make_random_log()
    short_events = events.with_columns(TIME.min() + (TIME - TIME.min()) / 15)
    assert str(read_log(events).log.schema.task.horizon) == "7d"
    assert str(read_log(short_events).log.schema.task.horizon) == "1d"


@pytest.mark.parametrize("text", ["5", "7d", "12h", "10%", "2.5%", "1000000", "1.5h"])
def test_a_horizon_round_trips_through_text(text):
    assert str(Horizon.parse(text)) == text
