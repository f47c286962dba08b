"""Trains LightGBM's LambdaRank on labeled candidates."""

from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np

from shortlist.pipeline.pipeline import Pipeline
from shortlist.ranking.lightgbm_model import compile_lightgbm_model
from shortlist.ranking.ranker import Ranker
from shortlist.runtime.progress import log_progress_throttled
from shortlist.runtime.resources import get_thread_count
from shortlist.training.examples import Examples, concatenate_labels, count_rows, subsample_examples

# Smaller trees generalize better from fewer examples.
ROWS_PER_LEAF, MIN_LEAF_COUNT = 15_000, 15


def train_gbdt(
    pipeline: Pipeline,
    ranker: Ranker,
    tree_count: int,
    training_examples: list[Examples],
    validation_examples: list[Examples] | None = None,
) -> Ranker:
    """Return `ranker` with `tree_count` trees that are trained on `training_examples`.

    The settings come from the config of `pipeline`. Training stops early when NDCG on
    `validation_examples` stops improving. With None, there is no early stopping.
    """
    settings, seed = pipeline.config.ranker, pipeline.config.seed
    fraction = settings.tree_rows / count_rows(training_examples) if settings.tree_rows else 1
    training_examples = subsample_examples(training_examples, fraction, seed)
    row_count = count_rows(training_examples)
    parameters = {
        "objective": "lambdarank",
        "metric": "ndcg",
        "eval_at": [10],
        "learning_rate": settings.learning_rate,
        "num_leaves": min(settings.leaves, max(row_count // ROWS_PER_LEAF, MIN_LEAF_COUNT)),
        "min_data_in_leaf": min(settings.rows_a_leaf, max(row_count // 100, 5)),
        "bagging_fraction": settings.row_share,
        "bagging_freq": int(settings.row_share < 1),
        "feature_fraction": settings.column_share,
        "lambda_l2": settings.l2,
        "lambdarank_truncation_level": settings.truncation,
        "lambdarank_norm": settings.normalise,
        "monotone_constraints": compute_monotone_constraints(pipeline, ranker),
        "max_bin": settings.bins,
        "bin_construct_sample_cnt": 50_000,
        "enable_bundle": False,  # feature bundling costs more time than it saves
        "seed": seed,
        "deterministic": True,
        "force_row_wise": True,
        "num_threads": get_thread_count(),
        "verbosity": -1,
    }
    columns = slice(None) if ranker.input_columns == ranker.columns else ranker.input_indexes

    def build_dataset(chunks: list[Examples], reference: Any = None) -> lightgbm.Dataset:
        rows = np.empty((count_rows(chunks), len(ranker.input_columns)), np.float32)  # row-major
        np.concatenate([chunk.features[columns].T for chunk in chunks], out=rows)
        labels, sizes = concatenate_labels(chunks)
        return lightgbm.Dataset(rows, labels, reference, group=sizes, params=parameters).construct()

    train_set, valid_sets = build_dataset(training_examples), []
    callbacks: list[Any] = [lambda state: log_progress_throttled(f"tree {state.iteration + 1}")]
    if validation_examples is not None:
        validation_examples = subsample_examples(validation_examples, fraction, seed)
        valid_sets.append(build_dataset(validation_examples, train_set))
        callbacks.append(lightgbm.early_stopping(settings.patience, verbose=False))
    booster = lightgbm.train(parameters, train_set, tree_count, valid_sets, callbacks=callbacks)
    trees = compile_lightgbm_model(booster.dump_model())
    trees = trees._replace(
        input_feature=ranker.input_indexes[trees.input_feature],
        leaf_value=trees.leaf_value * (1 if ranker.mlps is None else settings.tree_weight),
    )
    return replace(ranker, trees=trees, lightgbm_text=booster.model_to_string().encode())


def compute_feature_importance(ranker: Ranker) -> dict[str, float]:
    """Return each column's share of the split gain of the trees of `ranker`, highest first."""
    if ranker.lightgbm_text is None:
        return {}
    gains = lightgbm.Booster(model_str=ranker.lightgbm_text.decode()).feature_importance("gain")
    shares = zip(ranker.input_columns, (gains / max(gains.sum(), 1e-30)).tolist(), strict=True)
    return dict(sorted(shares, key=lambda entry: -entry[1]))


def compute_monotone_constraints(pipeline: Pipeline, ranker: Ranker) -> list[int]:
    """Return the monotone constraint (1, 0 or -1) of each input of `ranker`, for `pipeline`.

    The list is empty if constraints are disabled or the split is not a global temporal split. Such
    a split observes an item at only a few cutoffs, so unconstrained trees memorize items.
    """
    config, schema = pipeline.config, pipeline.schema
    if not (config.ranker.monotone and schema.task.horizon.is_global_time_split):
        return []
    constraints: dict[str, int] = {}
    for name in config.sources:
        constraints |= {name: 1, f"{name}.relative": 1, f"{name}.rank": -1}
    for name, feature in config.features.items():
        constraints |= {f"{name}.{column}": 1 for column in feature.increasing_columns(schema)}
    return [constraints.get(name, 0) for name in ranker.input_columns]
