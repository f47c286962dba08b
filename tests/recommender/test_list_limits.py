"""Recommendation requests at the documented limits, and with controls that reorder the result."""

import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist import ShortlistError
from tests.support.logs import get_item_ids

# Runs in a subprocess, since a crash in a kernel would terminate the test process.
EXPLAIN_LARGE_LIST = """
import numpy as np, polars as pl, shortlist
items = np.random.default_rng(0).permutation(80_000) % 40_000
events = pl.DataFrame({"user_id": np.arange(80_000) // 4000, "item_id": items})
sources = {name: {"enabled": False} for name in ("ease", "sequential-ease")}
options = {"repeats": "allow", "preset": "fast", "config": {"sources": sources}}
model = shortlist.fit(events, **options)
print(sum(row.why is not None for row in model.recommend(0, 40_000, explain=True)))
"""


@pytest.mark.slow
def test_a_list_with_over_32767_items_is_explained():
    command = [sys.executable, "-c", EXPLAIN_LARGE_LIST]
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.strip() == "40000"


@pytest.mark.parametrize(
    ("limit", "make_request"),
    [
        (100_000, lambda size: {"k": size}),
        (100_000, lambda size: {"only": [f"item-{index}" for index in range(size)]}),
        (100_000, lambda size: {"exclude": [f"other-{index}" for index in range(size)]}),
        (100_000, lambda size: {"history": [f"item-{1 + index % 90}" for index in range(size)]}),
        (1000, lambda size: {"where": {"category": ["tea", *map(str, range(size - 1))]}}),
        (32, lambda size: {"where": dict.fromkeys(make_case_variants(size), "tea")}),
        (32, lambda size: {"cap": dict.fromkeys(make_case_variants(size), 3)}),
    ],
    ids=["k", "only", "exclude", "history", "values", "where", "cap"],
)
def test_a_request_at_a_limit_succeeds_and_above_it_is_rejected(model, limit, make_request):
    assert len(model.recommend("user-17", **make_request(limit))) >= 10
    with pytest.raises(ShortlistError):
        model.recommend("user-17", **make_request(limit + 1))


def make_case_variants(count):
    """Return `count` case variants of the column name "category", which is case-insensitive."""
    return [
        "".join(
            letter.upper() if bits >> bit & 1 else letter for bit, letter in enumerate("category")
        )
        for bits in range(count)
    ]


@given(
    user_number=st.integers(1, 200),
    lengths=st.lists(st.integers(1, 250), min_size=2, max_size=2).map(sorted),
    diversity=st.sampled_from([0, 0.3, 1]),
    cap=st.sampled_from([None, {"category": 1}, {"category": 6}]),
)
def test_a_smaller_k_gives_a_prefix_when_reranking(model, user_number, lengths, diversity, cap):
    shorter, longer = (
        model.recommend(f"user-{user_number}", k, diversity=diversity, cap=cap) for k in lengths
    )
    assert longer[: len(shorter)] == shorter
    assert len(set(get_item_ids(longer))) == len(longer)


def test_every_item_in_only_is_scored_by_a_ranker_with_a_reduced_pool(model):
    reduced_model = replace(model, ranker=replace(model.ranker, pool_without=["trending"]))
    only = model.pipeline.schema.items.texts
    assert reduced_model.recommend("user-17", 1000, only=only) == model.recommend(
        "user-17", 1000, only=only
    )


def test_candidates_outside_a_reduced_pool_follow_at_its_lowest_score(model):
    reduced_model = replace(model, ranker=replace(model.ranker, pool_without=["trending"]))
    min_score = model.recommend("user-17", 1000)[-1].score
    assert reduced_model.recommend("user-17", 1000)[-1].score >= min_score - 1e-5


def test_unknown_ids_in_only_are_reported(model, run_cli):
    items = model.recommend("user-17", history=["removed"], only=["item-3", "typo", "removed"])
    assert items.unknown_items == ["removed", "typo"]
    assert "'typo'" in run_cli("recommend MODEL --all --only item-3 --only typo").err
    assert "'typo'" in run_cli("similar MODEL item-5 --only item-3 --only typo").err
