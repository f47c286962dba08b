"""The order of events with equal timestamps, which determines a leave-last-N split."""

import pytest

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from tests.support.logs import get_user_history, make_events


def read_history(events, ties):
    return get_user_history(read_log(events, options=DataOptions(ties=ties)).log, "u")


@pytest.mark.parametrize(
    ("ties", "expected"), [("file", ["10", "9", "2"]), ("item", ["2", "9", "10"])]
)
def test_ties_follow_the_row_order_or_the_numeric_item_id(ties, expected):
    events = make_events(("u", item_id, 0) for item_id in ("10", "9", "2"))
    assert read_history(events, ties) == expected


def test_shuffled_ties_follow_neither_the_row_order_nor_the_item_id():
    events = make_events(("u", str(number), 0) for number in range(50))
    history = read_history(events, "shuffle")
    assert history == read_history(events.reverse(), "shuffle")
    assert history != sorted(history, key=int)
