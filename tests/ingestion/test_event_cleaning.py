"""Event rows are completed, dropped, merged and ordered. All data is synthetic."""

from itertools import pairwise

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from shortlist.ingestion.reader import read_log
from tests.support.logs import get_user_history, make_events, make_random_log

EVENTS = make_random_log(30, 20, 300).with_columns(pl.col("timestamp").dt.truncate("1s"))


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=1, max_size=60))
def test_sorting_and_deduplication_match_a_reference_implementation(rows):
    events = pl.DataFrame(rows, ["user_id", "item_id", "type", "timestamp"], orient="row")
    type_names = pl.col("type").replace_strict({0: "view", 1: "cart", 2: "buy"})
    events = events.with_columns(type_names).with_row_index("price")
    expected = events.unique(events.columns[1:], keep="last", maintain_order=True)
    result = read_log(events)
    log = result.log
    assert result.report.dropped_rows.total() == events.height - expected.height
    for user, (start, end) in zip(
        log.schema.users.texts, pairwise(log.events.offsets), strict=True
    ):
        user_events = expected.filter(user_id=int(user)).sort("timestamp", maintain_order=True)
        assert log.amounts["price"][start:end].tolist() == user_events["price"].to_list()
        assert get_user_history(log, user) == user_events["item_id"].cast(str).to_list()


def test_rows_inherit_the_user_time_and_cancellation_of_their_order():
    rows = [
        ("A", "u", "a", 0, None), ("A", None, "b", None, None), ("A", "u", "c", 30, None),
        ("B", "u", "d", 9000, "yes"), ("B", "u", "e", 9000, None), ("B", "u", "f", 9000, "no"),
        ("C", "u", "g", 20_000, None), ("C", "u", "h", 90_000, None),  # too long for one checkout
        ("D", "v", "i", 5, None), ("D", "w", "j", 6, None), ("D", None, "k", 7, None),  # two users
    ]  # fmt: skip
    names = ["Order No", "user_id", "item_id", "timestamp", "Cancelled"]
    result = read_log(pl.DataFrame(rows, names, orient="row"))
    assert get_user_history(result.log, "u") == list("abcfgh")
    assert sorted(result.log.events.time) == [0, 0, 0, 5, 6, 9000, 20_000, 90_000]
    assert result.report.dropped_rows == {
        "with no user id": 1,
        "of cancelled or refunded orders": 2,
    }


def test_a_review_title_is_not_an_item_title():
    reviews = EVENTS.with_columns(title=pl.format("My review no. {}", pl.int_range(pl.len())))
    assert read_log(reviews).report.unused_columns == ["title"]


def test_a_null_like_id_is_kept_and_reported():
    result = read_log(pl.DataFrame({"user_id": ["NULL", "NULL", "u"], "item_id": list("abc")}))
    assert get_user_history(result.log, "NULL") == ["a", "b"]
    assert any("'NULL' is treated as one user, with 2 rows" in note for note in result.notes)


def test_events_are_sorted_by_time_and_then_by_row():
    times = [1_700_000_001, 1_700_000_000, 1_700_000_001, 1_700_000_001]
    events = pl.DataFrame({"user_id": "u", "item_id": list("zbya"), "timestamp": times})
    assert get_user_history(read_log(events).log, "u") == list("bzya")


def test_a_log_without_timestamps_uses_row_order_and_adds_a_remark():
    result = read_log(EVENTS.drop("timestamp"))
    assert get_user_history(result.log, "u1") == EVENTS.filter(user_id="u1")["item_id"].to_list()
    assert "row order" in result.report.remarks[0]
    assert not result.log.schema.task.horizon.is_global_time_split


def test_dropped_rows_are_counted_by_reason():
    rows = [
        ("u", "a", 0, 1),
        (None, "b", 1, 1),
        ("u", " ", 1, 1),
        ("u", "c", 2, -1),
        ("u", "a", 0, 1),
    ]
    result = read_log(make_events(rows, "quantity"))
    assert get_user_history(result.log, "u") == ["a"]
    reasons = ["no user id", "no item id", "quantity", "count once"]
    assert all(reason in note for reason, note in zip(reasons, result.notes[1:], strict=True))
