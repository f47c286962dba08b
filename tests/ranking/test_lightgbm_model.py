"""The compiled trees give the same scores as LightGBM."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shortlist.data.queries import Queries, take_histories
from shortlist.kernels.gbdt import score_trees
from shortlist.ranking.lightgbm_model import compile_lightgbm_model
from tests.support.executors import create_full_executor


def assert_same_scores(booster, rows):
    actual = score_trees(compile_lightgbm_model(booster.dump_model()), np.ascontiguousarray(rows.T))
    expected = booster.predict(rows)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def train_booster(rows, labels, categorical="auto", **parameters):
    data = lightgbm.Dataset(rows, labels, categorical_feature=categorical)
    parameters = {"verbosity": -1, "min_data_in_leaf": 2, "num_threads": 1} | parameters
    return lightgbm.train(parameters, data, 22)


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([2, 31, 256]), st.integers(1, 600))
def test_scores_match_for_nan_infinite_and_threshold_values(seed, leaf_count, row_count):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(1500, 6)).astype(np.float32)
    rows[:, 1] = rng.integers(-1, 3, len(rows))
    rows[:, :3][rng.random((len(rows), 3)) < 0.25] = np.nan  # the other columns have no NaN branch
    labels = np.nan_to_num(rows, nan=3) @ rng.normal(size=6) / 3 + rng.normal(size=len(rows))
    booster = train_booster(rows, labels, num_leaves=leaf_count)

    thresholds = compile_lightgbm_model(booster.dump_model()).thresholds
    # LightGBM treats values of tiny magnitude as 0.
    thresholds = thresholds[(np.abs(thresholds) > 1e-30) & (thresholds < np.inf)]
    boundary_values = [*thresholds, *np.nextafter(thresholds[thresholds < 1e38], np.inf)]
    test_rows = rows[:row_count].copy()
    for values in (boundary_values, [np.nan, np.inf, -np.inf, 0]):
        is_replaced = rng.random(test_rows.shape) < 0.25
        test_rows[is_replaced] = rng.choice(values, is_replaced.sum())
    assert_same_scores(booster, test_rows)


def test_scores_match_for_a_tree_with_no_split():
    rows = np.ones((50, 2), np.float32)
    assert_same_scores(train_booster(rows, np.full(50, 0.25)), rows)


def test_scores_match_for_a_fitted_ranker(model):
    pipeline, user_idx = model.pipeline, np.arange(-1, 60, dtype=np.int32)
    queries = Queries(
        pipeline.schema, user_idx, take_histories(model.events, user_idx), pipeline.snapshot.cutoff
    )
    features = create_full_executor(pipeline).generate_candidates(queries).features
    assert np.isnan(features).any()
    text, ranker = model.ranker.lightgbm_text.decode(), replace(model.ranker, mlps=None)
    expected = pipeline.config.ranker.tree_weight * lightgbm.Booster(model_str=text).predict(
        features.T
    )
    np.testing.assert_allclose(ranker.score(features), expected, rtol=0, atol=1e-5)


def test_categorical_splits_are_refused():
    rows = np.random.default_rng(0).integers(8, size=(2000, 1)).astype(np.float32)
    with pytest.raises(ValueError, match="categorical"):
        compile_lightgbm_model(train_booster(rows, rows[:, 0] % 2, categorical=[0]).dump_model())
