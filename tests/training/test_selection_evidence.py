"""Model selection, tuning and early stopping keep their defaults when evidence is insufficient."""

import numpy as np
import pytest

import shortlist
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import TrainingSettings
from shortlist.sources import Popular
from shortlist.splitting.label_windows import create_label_windows
from shortlist.training.model_selection import select_ranker
from shortlist.training.tuning import tune_source
from tests.support.logs import FAST_FIT_OPTIONS, make_events, make_random_log

parametrize_small_samples = pytest.mark.parametrize(
    ("hit_count", "user_count"), [(1, 1), (12, 12), (6, 500)]
)


def build_scores(model, user_count, **scores):
    """Return per-user scores by system: zero, except for those in `scores`."""
    names = [*model.pipeline.config.sources, "two-stage"]
    return {name: np.zeros(user_count) for name in names} | scores


def build_hits(hit_count, user_count):
    return (np.arange(user_count) < hit_count).astype(float)


def select_source(model, scores):
    ranker, _ = select_ranker(model.pipeline, None, scores)
    (source_name,) = ranker.input_columns
    return source_name


@parametrize_small_samples
def test_a_small_sample_reports_no_lead_or_interval_for_the_ranker(model, hit_count, user_count):
    scores = build_scores(model, user_count, **{"two-stage": build_hits(hit_count, user_count)})
    _, reason = select_ranker(model.pipeline, model.ranker, scores)
    assert "leads" not in reason
    assert "[" not in reason
    assert "too few" in reason


@parametrize_small_samples
def test_a_small_sample_does_not_replace_the_ranker(model, hit_count, user_count):
    scores = build_scores(model, user_count, rebuy=build_hits(hit_count, user_count))
    assert select_ranker(model.pipeline, model.ranker, scores)[0] is model.ranker


@parametrize_small_samples
def test_a_small_sample_does_not_replace_the_default_source(model, hit_count, user_count):
    scores = build_scores(model, user_count, rebuy=build_hits(hit_count, user_count))
    assert select_source(model, scores) == select_source(model, {})


def test_one_large_gain_does_not_outweigh_twelve_small_losses(model):
    default_source = select_source(model, {})
    default_scores = {default_source: 0.05 * build_hits(12, 100)}
    scores = build_scores(model, 100, rebuy=build_hits(1, 100)[::-1], **default_scores)
    assert select_source(model, scores) == default_source


@pytest.mark.parametrize(("buyer_count", "is_changed"), [(2, False), (40, True)])
def test_tuning_changes_a_setting_only_with_enough_users(buyer_count, is_changed):
    rows = [(f"early-{number}", "old", 0) for number in range(50)]
    rows += [(f"late-{number}", "new", 50) for number in range(45)]
    rows += [(f"other-{number}", "unsold", 60) for number in range(100)]
    rows += [(f"buyer-{number}", "new", 60) for number in range(buyer_count)]
    log = read_log(make_events(rows), options=DataOptions(horizon="2d")).log
    window = create_label_windows(log, TrainingSettings())[0]

    class TunablePopular(Popular):
        def ladders(self, schema):
            return {"periods": [1, 1000]}

    result = tune_source(
        TunablePopular(periods=1000, trials=1), log.truncate(window.history_ends), window
    )
    assert (result.source.periods == 1) == is_changed


def test_too_few_validation_users_disable_early_stopping_and_are_reported():
    config = {"ranker": {"trees": 30, "patience": 1}}
    options = FAST_FIT_OPTIONS | {"config": config, "horizon": "7d"}
    model = shortlist.fit(make_random_log(30, 40, 1500), **options)
    assert model.ranker.tree_count == 30
    assert "too few to compare" in str(model.summary)
    assert "NDCG@10" not in model.summary.selection
