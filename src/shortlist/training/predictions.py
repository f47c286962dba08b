"""Predicts the recommendation lists of several rankers for the queries of a label window."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shortlist.data.log import Log
from shortlist.kernels.arrays import Doubles, Ints, Longs, row_of_each
from shortlist.metrics.ranking import Targets
from shortlist.pipeline.executor import Executor
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.scenario import Scenario, Scorer, create_ranker_scenario
from shortlist.ranking.ranker import Ranker
from shortlist.runtime.progress import log_progress_throttled
from shortlist.runtime.resources import map_in_threads
from shortlist.splitting.label_windows import LabelWindow


class Predictions[Name](NamedTuple):
    """Each ranker's lists, and the targets that their shared candidate pool contains."""

    lists: dict[Name, Ints]  # (queries, k), by ranker
    pool_size: float  # the mean number of candidates per query
    targets: Targets
    hit_query_idx: Ints  # the query index of each retrieved target
    hit_source_masks: Longs  # the bit mask of the sources that retrieved each target

    def compute_recall(self, source_mask: int = -1, *, exclusive: bool = False) -> Doubles:
        """Return the share of each query's targets that the sources in `source_mask` retrieved.

        The mask -1 selects all sources. With `exclusive`, a target counts only if no other source
        retrieved it.
        """
        masks, counts = self.hit_source_masks, self.targets.counts
        is_hit = masks & ~source_mask == 0 if exclusive else masks & source_mask != 0
        recalls: Doubles = np.bincount(self.hit_query_idx, is_hit, len(counts)) / counts
        return recalls

    def compute_user_scores(self) -> dict[Name, Doubles]:
        """Return each ranker's NDCG by query."""
        return {name: self.targets.compute_ndcg(lists) for name, lists in self.lists.items()}


def predict_window[Name](
    pipeline: Pipeline, rankers: Mapping[Name, Ranker], train_log: Log, window: LabelWindow, k: int
) -> Predictions[Name]:
    """Predict `k` items with each of `rankers` for `window`, with histories from `train_log`.

    `pipeline` computes candidates and features once, for all the rankers.
    """
    scenarios = [create_ranker_scenario(pipeline, ranker) for ranker in rankers.values()]
    columns = {column for scenario in scenarios for column in scenario.scorer.columns}
    executor = Executor(pipeline, Scenario(Scorer(columns)))

    def predict_chunk(chunk: slice) -> tuple[Ints | Longs, ...]:
        chunk_window = window.take(chunk)
        batch = executor.generate_candidates(chunk_window.build_queries(train_log))
        query_idx = row_of_each(batch.candidates.offsets)
        is_hit = chunk_window.targets.contains(query_idx, batch.candidates.item_idx)
        scores = (executor.score(batch, scenario) for scenario in scenarios)
        lists = (executor.select_top_items(batch, values, k)[0] for values in scores)
        sizes, masks = np.diff(batch.candidates.offsets), executor.compute_source_masks(batch)
        return sizes, query_idx[is_hit] + chunk.start, masks[is_hit], *lists

    results, query_count = [], 0
    for result in map_in_threads(predict_chunk, executor.split_queries(len(window))):
        results.append(result)
        query_count += len(result[0])
        log_progress_throttled(f"{query_count:,} of {len(window):,} users")
    sizes, query_idx, source_masks, *lists = map(np.concatenate, zip(*results, strict=True))
    lists_by_name = dict(zip(rankers, lists, strict=True))
    return Predictions(lists_by_name, float(sizes.mean()), window.targets, query_idx, source_masks)


def create_source_rankers(pipeline: Pipeline) -> dict[str, Ranker]:
    """Return, for each source of `pipeline`, the ranker that uses only that source's score."""
    return {name: Ranker(pipeline.columns, [name]) for name in pipeline.config.sources}


def get_source_masks(pipeline: Pipeline) -> dict[str, int]:
    """Return the bit mask of each source of `pipeline` that retrieves candidates."""
    sources = pipeline.config.sources
    return {name: pipeline.get_source_mask([name]) for name in sources if sources[name].top}
