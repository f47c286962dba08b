"""EASE and sequential EASE, compared with explicit regressions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from shortlist.data.tokens import to_scipy
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.sources import Ease, SequentialEase, ease
from tests.support.logs import make_markov_log, make_random_log


def make_small_log(repeats):
    events = make_random_log(60, 25, 900)
    return read_log(events, options=DataOptions(horizon="1", repeats=repeats)).log


def get_dense_weights(state):
    return (state.dense * state.row_scale[:, None])[np.ix_(state.dense_index, state.dense_index)]


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    log = make_small_log("exclude")
    interactions = np.zeros((len(log.schema.users), log.n_items))
    interactions[log.user_idx, log.events.item_idx] = 1
    weights = get_dense_weights(Ease(ridge=7).fit(log))
    for item in range(log.n_items):
        inputs, target = np.delete(interactions, item, axis=1), interactions[:, item]
        expected = np.linalg.solve(inputs.T @ inputs + 7 * np.eye(24), inputs.T @ target)
        assert_allclose(weights[:, item], np.insert(expected, item, 0), atol=1e-4)


@pytest.mark.parametrize("repeats", ["allow", "exclude"])
def test_sequential_ease_regresses_later_items_on_earlier_ones(repeats):
    log, inputs, targets = make_small_log(repeats), [], []
    for items in np.split(log.events.item_idx, log.events.offsets[1:-1]):
        for step in range(1, len(items)):
            earlier, later = items[:step][::-1], items[step:]
            inputs.append(np.bincount(earlier, 0.8 ** np.arange(len(earlier)), log.n_items))
            targets.append(np.bincount(later, 0.6 ** np.arange(len(later)), log.n_items))
    inputs, targets, popularity = np.array(inputs), np.array(targets), log.per_item()
    gram = inputs.T @ inputs + np.diag(20 * np.sqrt(popularity / popularity.mean()))
    weights = get_dense_weights(SequentialEase(ridge=20, decay=0.8, lookahead=0.6).fit(log))
    for item in range(log.n_items):
        is_input = (np.arange(log.n_items) != item) | (repeats == "allow")
        expected, cross = np.zeros(log.n_items), inputs.T[is_input] @ targets[:, item]
        expected[is_input] = np.linalg.solve(gram[is_input][:, is_input], cross)
        assert_allclose(weights[:, item], expected, atol=4e-3)


@pytest.mark.parametrize("source_class", [Ease, SequentialEase])
def test_the_sparse_tail_approximates_the_dense_solution(source_class):
    log = read_log(make_markov_log()[0], options=DataOptions(horizon="1", repeats="exclude")).log
    exact, state = get_dense_weights(source_class().fit(log)), source_class(max_items=60).fit(log)
    tail = to_scipy(state.tail, log.n_items).toarray() / source_class.tail_damping
    assert not tail[np.ix_(state.items, state.items)].any()
    assert not np.diag(tail).any()
    assert (tail[state.dense_index < 0] > 0).any(axis=1).all()
    assert np.corrcoef(tail[tail > 0], exact[tail > 0])[0, 1] > 0.95
    assert 0.75 < exact[tail > 0].sum() / tail.sum() < 1.25


@pytest.mark.slow
def test_a_memory_limit_shrinks_the_dense_block_to_the_most_popular_items(monkeypatch):
    rare_events, memory_bytes = make_random_log(20_000, 100_000, 150_000), 2**26
    popular_events = rare_events.head(500).with_columns(item_id=pl.lit("popular"))
    log = read_log(pl.concat([rare_events, popular_events])).log
    monkeypatch.setattr(ease, "get_memory_limit", lambda: memory_bytes)
    state = Ease(max_items=40_000).fit(log)
    dense_bytes = len(state.items) ** 2 * ease.BYTES_PER_DENSE_WEIGHT
    assert dense_bytes <= ease.MAX_MEMORY_SHARE * memory_bytes
    assert log.schema.items.texts[state.items[0]] == "popular"
