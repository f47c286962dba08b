"""Every scenario runs on `Executor`, which computes only the columns that the scorer reads."""

from dataclasses import replace

import pytest

from shortlist import ShortlistError
from shortlist.components import Feature, Source
from shortlist.recommender.history import HistoryEvent
from shortlist.recommender.request import Request
from tests.support.logs import get_item_ids


def record_scoring_kinds(model, monkeypatch, scenario):
    """Return the kinds of the components whose columns one request computes."""
    kinds, config = set(), model.pipeline.config
    for component in (*config.sources.values(), *config.features.values()):
        names = ["fill"] if isinstance(component, Feature) else ["score", "score_main"]
        for name in names:
            method = getattr(type(component), name)

            def record_call(self, *arguments, method=method):
                kinds.add(self.kind)
                method(self, *arguments)

            monkeypatch.setattr(type(component), name, record_call)
    replace(model).execute(Request(history=["item-3"]), scenario)
    return kinds


def test_similar_scores_only_the_item_to_item_sources(model, monkeypatch):
    sources: dict[str, Source] = model.pipeline.config.sources
    expected = {source.kind for source in sources.values() if source.similarity_weight}
    assert record_scoring_kinds(model, monkeypatch, "similar") == expected


def test_a_source_scenario_scores_only_that_source(model, monkeypatch):
    assert record_scoring_kinds(model, monkeypatch, "source:trending") == {"trending"}


def test_a_source_scenario_orders_by_the_score_of_that_source(model):
    shares = model.pipeline.source_states["trending"].shares[0]
    actual = [entry.score for entry in model.execute(Request(k=20), "source:trending")]
    assert actual == sorted(shares[model.pipeline.catalog.available], reverse=True)[:20]


@pytest.mark.parametrize("k", [1, 4, 10])
def test_caller_supplied_candidates_are_returned_unchanged(model, k):
    seen_id = model.pipeline.schema.items.get_id(model.events.item_idx[0])
    candidates = ["item-9", "unknown", seen_id, "item-9", "item-1"]
    actual = model.execute(Request(k=k, history=[seen_id], candidates=candidates), "caller-list")
    assert get_item_ids(actual) == candidates[:k]
    assert [entry.score for entry in actual] == [*range(len(actual), 0, -1)]


def test_caller_supplied_candidates_may_be_empty_or_outnumber_the_catalog(model):
    assert model.execute(Request(), "caller-list") == []
    candidates = [f"new-{index}" for index in range(1000)]
    actual = model.execute(Request(k=1000, candidates=candidates), "caller-list")
    assert get_item_ids(actual) == candidates


def test_typed_events_equal_mappings(model):
    timestamp = model.pipeline.snapshot.cutoff + 60
    expected = model.recommend("user-17", history=[{"item_id": "item-3", "timestamp": timestamp}])
    assert (
        model.execute(Request("user-17", history=[HistoryEvent("item-3", timestamp)])) == expected
    )


@pytest.mark.parametrize(
    ("scenario", "message"), [("top", "no scenario 'top'"), ("source:easy", "no source 'easy'")]
)
def test_an_unknown_scenario_is_rejected(model, scenario, message):
    with pytest.raises(ShortlistError, match=message):
        model.get_executor(scenario)
