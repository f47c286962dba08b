"""Lists from another system, passed to `evaluate` as `lists`."""

import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from tests.support.evaluation import FAST_EVALUATION_OPTIONS
from tests.support.logs import make_events, make_random_log


def test_external_lists_are_scored_by_the_rules_of_built_in_systems():
    # Each user has training events on "a" and "b". The target's item id equals the user id.
    events = [(user, item, day) for user in "uvw" for day, item in enumerate(["a", "b", user])]
    rows = [
        ("u", "a", 9),  # already seen
        ("u", "u", 5),
        ("u", "u", 4),  # a duplicate
        ("v", "unknown", 2),
        ("v", "v", 1),
        ("x", "a", 1),  # "x" is not a test user; the test user "w" has no list
    ]
    lists = {"legacy": pl.DataFrame(rows, ["user_id", "item_id", "score"], orient="row")}
    options = FAST_EVALUATION_OPTIONS | {"horizon": 1, "lists": lists}
    results = shortlist.evaluate(make_events(events), **options).results
    assert results.systems["legacy"].metrics["mrr@10"] == pytest.approx((1 + 1 / 2 + 0) / 3)
    assert sum(line.startswith("legacy: 1 ") for line in results.read) == 4


@pytest.mark.parametrize(
    ("name", "extra_columns", "expected_message"),
    [
        ("ease", {}, "cannot be named 'ease'"),
        ("legacy", {}, "legacy: no row pairs a test user"),
        ("legacy", {"priority": 1}, "'priority' may order the lists"),
    ],
)
def test_invalid_lists_are_rejected(shop, name, extra_columns, expected_message):
    lists = {name: make_random_log(20, 20, 100).with_columns(**extra_columns)}
    with pytest.raises(ShortlistError, match=expected_message):
        shortlist.evaluate(shop.events, lists=lists, **FAST_EVALUATION_OPTIONS)
