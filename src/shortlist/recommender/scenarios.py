"""The scenarios that a request can name."""

from shortlist.errors import ShortlistError
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.scenario import (
    Scenario,
    Scorer,
    create_column_scorer,
    create_ranker_scenario,
    create_similarity_scorer,
)
from shortlist.ranking.ranker import Ranker

FOR_YOU, SIMILAR, CALLER_LIST, SOURCE_PREFIX = "for-you", "similar", "caller-list", "source:"
# A source's `top` is sized for a shared candidate pool, and may be too small for the source alone.
MIN_SINGLE_SOURCE_COUNT = 100


def create_scenario(name: str, pipeline: Pipeline, ranker: Ranker) -> Scenario:
    """Return the scenario `name` for `pipeline` and its `ranker`."""
    if name == FOR_YOU:
        return create_ranker_scenario(pipeline, ranker)
    if name == SIMILAR:
        return Scenario(create_similarity_scorer(pipeline), exclusion_rule="history")
    if name == CALLER_LIST:
        return Scenario(Scorer(), {}, "none")
    if not name.startswith(SOURCE_PREFIX):
        choices = f"{FOR_YOU}, {SIMILAR}, {CALLER_LIST}, {SOURCE_PREFIX}NAME"
        raise ShortlistError(f"no scenario {name!r:.60}: choose from {choices}")
    name, sources = name.removeprefix(SOURCE_PREFIX), pipeline.config.sources
    if name not in sources:
        choices = ", ".join(sources)
        raise ShortlistError(f"the model has no source {name!r:.60}: choose from {choices}")
    counts = {name: max(sources[name].top, MIN_SINGLE_SOURCE_COUNT)}
    return Scenario(create_column_scorer(pipeline, name), counts, penalizes_rejections=True)
