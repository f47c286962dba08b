"""Creates an executor that computes every feature column of a pipeline."""

from shortlist.pipeline.executor import Executor
from shortlist.pipeline.scenario import Scenario, Scorer


def create_full_executor(pipeline, exclusion_rule="seen"):
    return Executor(pipeline, Scenario(Scorer(pipeline.columns), exclusion_rule=exclusion_rule))
