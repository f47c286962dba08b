"""Ranking metrics, compared with independent implementations."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from hypothesis import given
from hypothesis import strategies as st

from shortlist.metrics.ranking import METRICS, Targets

JUDGE_PATH = Path(__file__).parents[3] / "shared" / "judge" / "judge.py"
USER_COUNT, ITEM_COUNT = 25, 30


def make_random_case(seed, k):
    """Return random lists of at most `k` items, and the user and item indexes of the targets.

    Some (user, item) target pairs are duplicates.
    """
    rng = np.random.default_rng(seed)
    lists = np.array([rng.permutation(ITEM_COUNT)[:k] for _ in range(USER_COUNT)], np.int32)
    lists[np.arange(k) > rng.integers(2 * k, size=(USER_COUNT, 1))] = -1
    user_idx = np.repeat(np.arange(USER_COUNT), rng.integers(1, 20, USER_COUNT))
    return lists, user_idx, rng.integers(ITEM_COUNT, size=len(user_idx))


def compute_metrics(lists, targets):
    is_hit = targets.mark_hits(lists)
    return {name: compute(is_hit, targets.counts) for name, compute in METRICS.items()}


@given(st.integers(0, 2**32), st.sampled_from([1, 5, 10]))
def test_metrics_equal_trec_eval(seed, k):
    lists, user_idx, item_idx = make_random_case(seed, k)
    targets = Targets.from_pairs(user_idx, item_idx, USER_COUNT)
    actual = compute_metrics(lists, targets)
    # trec_eval divides average precision by the target count, not by min(target count, k).
    actual["map"] *= np.minimum(targets.counts, k) / targets.counts

    relevance = {
        str(user): dict.fromkeys(map(str, item_idx[user_idx == user]), 1)
        for user in range(USER_COUNT)
    }
    scores = {
        str(user): {str(item): float(k - rank) for rank, item in enumerate(row) if item >= 0}
        for user, row in enumerate(lists)
    }
    trec_names = {
        "ndcg": f"ndcg_cut_{k}",
        "map": f"map_cut_{k}",
        "recall": f"recall_{k}",
        "precision": f"P_{k}",
        "hit_rate": f"success_{k}",
        "mrr": "recip_rank",
    }
    by_user = pytrec_eval.RelevanceEvaluator(relevance, set(trec_names.values())).evaluate(scores)
    for name, values in actual.items():
        expected = [by_user[str(user)][trec_names[name]] for user in range(USER_COUNT)]
        assert values == pytest.approx(expected)


@pytest.mark.skipif(not JUDGE_PATH.exists(), reason="the external judge script is not available")
@pytest.mark.parametrize("metric", ["ndcg", "map"])
def test_metrics_equal_the_external_judge(metric, monkeypatch):
    spec = importlib.util.spec_from_file_location("judge", JUDGE_PATH)
    judge = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "judge", judge)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec.loader.exec_module(judge)
    lists, user_idx, item_idx = make_random_case(0, 12)
    actual = compute_metrics(lists, Targets.from_pairs(user_idx, item_idx, USER_COUNT))[metric]

    rows, ranks = np.nonzero(lists >= 0)
    submission = pl.DataFrame({"user_id": rows, "item_id": lists[rows, ranks], "rank": ranks + 1})
    targets = pl.DataFrame({"user_id": user_idx, "item_id": item_idx}).cast(pl.String).unique()
    by_user = judge.grade(judge.Task("", Path(), "", "", "", metric, 12), targets, submission)
    assert actual == pytest.approx(by_user.sort(pl.col("user_id").cast(int))["value"].to_numpy())


def test_a_repeated_target_counts_once():
    targets = Targets.from_pairs(np.array([0, 0]), np.array([7, 7]), 1)
    metrics = compute_metrics(np.array([[7, 8, 9]]), targets)
    assert metrics["precision"] == pytest.approx(1 / 3)
    assert metrics["ndcg"] == 1
    assert metrics["map"] == 1
