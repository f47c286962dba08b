"""The splits and metrics of the accuracy table, on small examples with known results."""

from dataclasses import replace
from datetime import datetime
from math import log2

import polars as pl
import pytest

from benchmarks.accuracy import (
    PAIR,
    TASKS,
    Split,
    compute_metric,
    recommend_with_shortlist,
    split_events,
)
from shortlist.data.synthetic import synthetic_shop

EVENTS = pl.DataFrame(
    [
        ("a", "1", 1, 5),
        ("a", "2", 2, 5),
        ("b", "1", 3, 5),
        ("a", "10", 8, 5),
        ("a", "9", 8, 2),
        ("b", "1", 9, 5),
        ("c", "2", 10, 5),
    ],
    schema=[*PAIR, "day", "rating"],
    orient="row",
).with_columns(timestamp=datetime(2020, 1, 1) + pl.duration(days="day"))


def make_task(**options):
    return replace(TASKS["ml1m-last1"], **options)


def make_pairs(**items_by_user):
    rows = [(user, item) for user, items in items_by_user.items() for item in items]
    return pl.DataFrame(rows, schema=PAIR, orient="row")


@pytest.mark.parametrize(
    ("options", "expected_targets"),
    [
        ({}, {("a", "9")}),
        ({"ties": "item"}, {("a", "10")}),
        ({"repeats": "allow"}, {("a", "9"), ("b", "1")}),
        ({"horizon": "2"}, {("a", "10"), ("a", "9")}),
        ({"horizon": "2", "min_rating": 4}, {("a", "10")}),
        ({"horizon": "2d"}, {("c", "2")}),
        ({"horizon": "40%"}, {("a", "10"), ("a", "9"), ("c", "2")}),
        ({"horizon": "40%", "min_history": 2}, {("a", "10"), ("a", "9")}),
    ],
)
def test_task_options_select_the_targets(options, expected_targets):
    assert set(split_events(EVENTS, make_task(**options)).targets.rows()) == expected_targets


def test_temporal_split_trains_only_on_events_before_the_cutoff():
    split = split_events(EVENTS, make_task(horizon="40%"))
    assert split.training_events["day"].to_list() == [1, 2, 3]


def test_shuffled_ties_do_not_depend_on_row_order():
    task = make_task(ties="shuffle")
    assert split_events(EVENTS, task).targets.equals(split_events(EVENTS.reverse(), task).targets)


@pytest.mark.parametrize(
    ("metric", "expected_user_score"),
    [("MAP", (1 + 2 / 3) / 3), ("NDCG", (1 + 1 / log2(4)) / (1 + 1 / log2(3) + 1 / log2(4)))],
)
def test_metric_is_normalized_at_k_and_scores_a_missing_list_as_zero(metric, expected_user_score):
    split = Split(make_pairs(a="s"), targets=make_pairs(a="wxyz", b="x"))
    # Without the seen item "s" and the duplicate "x", the top three are "x", "q" and "y".
    lists = make_pairs(a="sxxqyz")
    actual = compute_metric(lists, split, make_task(metric=metric, k=3))
    assert actual == pytest.approx(expected_user_score / 2)


@pytest.mark.slow
@pytest.mark.parametrize("source", [None, "ease"])
def test_shortlist_returns_k_items_for_each_test_user(source, tmp_path):
    task = make_task(min_rating=None, k=3)
    events = synthetic_shop(0.03).events.select(*PAIR, "timestamp")
    split = split_events(events, task)
    lists = recommend_with_shortlist(split, task, tmp_path, source, preset="fast", threads=1)
    list_lengths = dict(lists["user_id"].value_counts().rows())
    assert list_lengths == dict.fromkeys(split.test_users, 3)
