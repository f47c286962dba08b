"""Ablations, variants and the cost curve, on a log in which only co-visitation has signal."""

import pytest

import shortlist
from tests.support.logs import FAST_FIT_OPTIONS, make_markov_log

pytestmark = pytest.mark.slow

OPTIONS = FAST_FIT_OPTIONS | {"horizon": 1, "repeats": "exclude"}
DISABLED_SOURCES = {
    name: {"enabled": False} for name in ("ease", "sequential-ease", "sequence-knn")
}


@pytest.fixture(scope="module")
def results():
    config = OPTIONS["config"] | {"sources": DISABLED_SOURCES | {"covisitation": {"top": 30}}}
    return shortlist.evaluate(make_markov_log()[0], **OPTIONS | {"config": config}).results


@pytest.mark.parametrize("stage", ["pool", "ranker"])
def test_only_ablating_the_informative_source_lowers_accuracy(results, stage):
    assert results.ablations[stage]["covisitation"].lift.high < -0.3
    assert abs(results.ablations[stage]["trending"].lift.value) < 0.05


def test_the_informative_source_has_the_highest_feature_importance(results):
    assert next(iter(results.importance)).startswith("covisitation")


def test_the_cost_curve_starts_at_the_full_model_and_reduces_candidates(results):
    assert results.curve[0].value == pytest.approx(results.systems["two-stage"].by_seed[0])
    assert results.curve[-1].candidates < results.curve[0].candidates / 2


def test_a_significantly_better_variant_is_selected():
    # The ranker's only column is uninformative, so the model is accurate only if the candidate
    # pool is restricted to the co-visitation source.
    config = {
        "sources": DISABLED_SOURCES | {"covisitation": {"top": 1}},
        "ranker": {"columns": "user.events"},
        "variants": {"narrow": {"pool_without": "trending"}},
    }
    model = shortlist.fit(make_markov_log()[0], **OPTIONS | {"config": config})
    assert model.summary.validation.ndcg["two-stage"] > 0.4
    assert "too small" not in model.summary.selection
    ranker = model.ranker
    assert ranker.pool_without == ["trending"] or ranker.input_columns == ["covisitation"]
