"""Event types, ratings and outcomes are assigned to feedback classes. All data is synthetic."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import ShortlistError
from tests.support.logs import make_events


def check_typed_log(*types, **options):
    rows = [(f"u{day % 7}", f"i{day}", day, types[day % len(types)]) for day in range(60)]
    return shortlist.check(make_events(rows, "type"), progress=False, **options)


def check_rated_log(ratings, **options):
    rows = [(f"u{row % 7}", f"i{row}", row, rating) for row, rating in enumerate(ratings)]
    return shortlist.check(make_events(rows, "rating"), progress=False, **options)


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        (["play", "dislike", "impression"], ["play"]),
        (["view_item", "view_item_list", "add_to_cart", "purchase", "refund"], ["purchase"]),
        (["Product Viewed", "Order Completed", "Product Removed", "zap"], ["order completed"]),
        (["view", "addtocart", "transaction"], ["transaction"]),
        (["click", "watch", "like", "skip"], ["like", "watch"]),
        ([None, "purchase", "view", "dislike"], ["", "purchase"]),
        ([None, None, "view"], [""]),
        ([None, "view", "view", "view"], ["", "view"]),
        (["view", "click"], ["click", "view"]),
        (["enroll", "impression"], ["enroll"]),
    ],
)
def test_the_default_targets_are_the_strongest_known_types(types, expected):
    assert check_typed_log(*types).log.schema.target_types == expected


@pytest.mark.parametrize(
    ("types", "options", "message"),
    [
        (["zip", "zap"], {}, "not recognized.*--target"),
        (["view", "zap"], {}, "not recognized.*--target"),
        (["play", "dislike"], {"target": "dislike"}, "cannot be a target"),
        (["play", "zap"], {"target": "zap", "negative": "zap"}, "cannot be a target"),
        (["impression"], {}, "cannot be a target"),
        (["play", "zap"], {"negative": "zip"}, "no event has the negative type 'zip'"),
    ],
)
def test_ambiguous_or_contradictory_types_are_rejected(types, options, message):
    with pytest.raises(ShortlistError, match=message):
        check_typed_log(*types, **options)


@pytest.mark.parametrize(
    ("types", "options", "expected"),
    [
        (["purchase", "return"], {}, {"negative": {"'purchase' cancelled by a negative": 1}}),
        (["rent", "return"], {}, {"target": {"'rent'": 2}}),
        (
            ["buy", "skip"],
            {"config": {"data": {"ignored_types": "skip"}}},
            {"target": {"'buy'": 2}},
        ),
    ],
)
def test_a_return_cancels_a_purchase_but_not_a_loan(types, options, expected):
    rows = [("u", "x", 0, types[0], 1), ("u", "y", 1, types[0], 1), ("u", "x", 2, types[1], -1)]
    report = shortlist.check(make_events(rows, "type", "quantity"), progress=False, **options)
    [(feedback_class, counts)] = expected.items()
    assert counts.items() <= report.as_dict()["feedback"][feedback_class].items()


def test_check_reports_each_class():
    report = check_typed_log("buy", "view", "impression", "meh", negative="Meh").as_dict()
    assert report["feedback"] == {
        "target": {"'buy'": 15},
        "positive": {"'view'": 15},
        "impression": {"'impression'": 15},
        "negative": {"'meh'": 15},
    }
    assert report["events"] + sum(report["left_out"].values()) == report["rows"]


@pytest.mark.parametrize(
    ("ratings", "options", "expected_target_count"),
    [
        ([1, 2, 3, 4, 5] * 10, {}, 30),
        ([1, 2, 3, 4, 5] * 10, {"min_rating": 0}, 50),
        ([1, 2, 3, 4, 5] * 10, {"min_rating": 4}, 20),
        ([1, 2, 3, 4, 5] * 10 + [55], {}, 31),
        ([4, 5] * 10, {}, 20),
        ([0.5, 2.5, 3.0, 5.0] * 10, {}, 20),
        ([*range(1, 11)] * 5, {}, 25),
        ([0] * 95 + [1] * 5, {}, 5),
        ([-1, 0, 1] * 10, {}, 20),
        ([1] * 20, {}, 20),
        ([None, 1, 5] * 10, {}, 20),
        pytest.param([0] * 60 + [2, 7, 8, 10] * 5, {}, 75, id="zero-means-unrated"),
        pytest.param([1, 2, 3, 4, 5] * 100 + [99] * 4, {}, 304, id="a-code"),
        pytest.param([1] * 35 + [2] * 30 + [3] * 20 + [4] * 15, {}, 35, id="four-stars"),
        pytest.param([1] * 80 + [3] * 15 + [5] * 5, {}, 100, id="weights"),
        pytest.param([0] * 70 + [4, 5] * 15, {}, 100, id="unrated-or-liked"),
        ([1] * 80 + [5] * 20, {"config": {"data": {"negative_below": 2}}}, 20),
        pytest.param([1] * 60 + [2] * 20 + [3, 5, 9, 40, 300], {}, 85, id="play-counts"),
    ],
)
def test_ratings_below_the_midpoint_are_not_targets(ratings, options, expected_target_count):
    assert check_rated_log(ratings, **options).log.wanted.sum() == expected_target_count


@pytest.mark.parametrize(
    "columns",
    [
        {"label": ["Motown", "Decca"] * 10},
        {"type": ["view", "buy"] * 10, "is_purchase": [0, 1] * 10},
        {"type": ["buy"] * 20, "clicked": [0, 1] * 10},
        {"rating": [5] * 20, "clicked": [0, 1] * 10},
    ],
)
def test_a_column_that_only_resembles_an_outcome_drops_no_rows(columns):
    events = make_events((f"u{day}", f"i{day % 3}", day) for day in range(20)).hstack(
        pl.DataFrame(columns)
    )
    assert shortlist.check(events, progress=False).as_dict()["events"] == 20


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from("xyz"),
            st.sampled_from(["buy", "view", "refund", "dislike"]),
        ),
        max_size=30,
    )
)
def test_components_are_fitted_on_no_event_of_a_rejected_item(events):
    events = [("c", "w", "buy"), *events]
    target_counts, rejected = {}, set()
    for user, item, name in events:
        count = target_counts.get((user, item), 0)
        count = {"buy": count + 1, "view": count, "refund": max(count - 1, 0), "dislike": 0}[name]
        target_counts[user, item] = count
        if name != "view":
            (rejected.discard if count else rejected.add)((user, item))
    expected = {(user, item) for user, item, name in events if name in ("buy", "view")} - rejected

    rows = [(user, item, day, name) for day, (user, item, name) in enumerate(events)]
    log = shortlist.check(make_events(rows, "type"), horizon=1, progress=False).log.fitting_view
    user_ids, item_ids = log.schema.users.texts, log.schema.items.texts
    pairs = zip(log.user_idx, log.events.item_idx, strict=True)
    assert {(user_ids[user], item_ids[item]) for user, item in pairs} == expected
