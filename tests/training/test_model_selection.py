"""The selection between the ranker and a single source."""

import numpy as np
import pytest

import shortlist
from shortlist.training.model_selection import select_ranker
from tests.support.logs import FAST_FIT_OPTIONS, make_random_log


def build_scores(model, ranker_deficit):
    """Return noisy per-user scores, with the ranker's mean `ranker_deficit` below `rebuy`."""
    rng = np.random.default_rng(0)
    scores = {name: np.zeros(300) for name in model.pipeline.config.sources}
    scores["rebuy"], noise = rng.random(300), rng.normal(0, 0.2, 300)
    return scores | {"two-stage": scores["rebuy"] + noise - noise.mean() - ranker_deficit}


def test_the_ranker_is_selected_if_its_deficit_is_not_significant(model):
    ranker, reason = select_ranker(model.pipeline, model.ranker, build_scores(model, 0.005))
    assert ranker.input_columns == model.pipeline.columns
    assert "does not differ significantly from rebuy" in reason


def test_a_significantly_better_source_is_selected(model):
    ranker, reason = select_ranker(model.pipeline, model.ranker, build_scores(model, 0.1))
    assert ranker.input_columns == ["rebuy"]
    assert "rebuy alone" in reason


@pytest.mark.parametrize("event_count", [1, 2, 5, 40, 300])
@pytest.mark.parametrize("horizon", [None, "2"])
def test_a_tiny_log_gives_a_working_model_with_no_ranker(event_count, horizon):
    events = make_random_log(9, 12, event_count)
    model = shortlist.fit(events, horizon=horizon, repeats="allow", **FAST_FIT_OPTIONS)
    assert "too small to train a ranker" in model.summary.selection
    lists = model.recommend_many([*model.user_ids, "unknown-user"], 1)
    assert lists.height == len(model.user_ids) + 1
    assert lists["score"].is_finite().all()
