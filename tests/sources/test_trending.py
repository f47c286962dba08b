"""The popularity sources."""

import pytest

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.sources import NewArrivals, Popular
from tests.support.logs import make_events

EVENT_DAYS_BY_ITEM = {
    "old": [*range(40)] * 2,
    "slow": [30, 33, 36],
    "fast": [38, 38, 39],
    "discontinued": [1] * 99,
}


@pytest.fixture(scope="module")
def log():
    rows = [
        (f"u{user}", item, day)
        for item, days in EVENT_DAYS_BY_ITEM.items()
        for user, day in enumerate(days)
    ]
    return read_log(make_events(rows), options=DataOptions(horizon="7d")).log


def rank_items(source, log):
    return [log.schema.items.texts[item] for item in source.fit(log).orders[0]]


def test_new_arrivals_are_ranked_by_their_rate_of_target_events(log):
    assert rank_items(NewArrivals(), log) == ["fast", "slow"]


def test_a_lookback_does_not_make_an_old_item_new(log):
    assert sorted(rank_items(NewArrivals(), log.take_recent(1.5))) == ["fast", "slow"]


def test_popular_counts_the_whole_log_by_default(log):
    assert rank_items(Popular(), log)[0] == "discontinued"


def test_popular_counts_only_the_last_periods(log):
    assert rank_items(Popular(periods=1), log) == ["old", "fast", "slow", "discontinued"]
