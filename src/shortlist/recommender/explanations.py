"""Explains why each item is recommended."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shortlist.data.queries import HistoryView, Queries, slice_history
from shortlist.kernels.arrays import Floats, Ints
from shortlist.pipeline.executor import CandidateBatch, Executor
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.similarity import compute_similarity_matrix

MAX_ENTRY_COUNT = 3  # in each of `Explanation.history` and `Explanation.features`
MIN_RELATIVE_SIMILARITY = 0.5  # as a fraction of the highest similarity to a history item

_RECENT_ITEMS = HistoryView(decay=0.97, distinct=True, max_events=50)


class Explanation(NamedTuple):
    """The evidence for one recommended item."""

    sources: list[str]  # the sources that retrieved the item; empty for a backfilled item
    history: list[str]  # the item itself if it is in the history, then similar history items
    features: dict[str, float]  # by column: the score drop if it is set to the candidates' median


def explain_lists(executor: Executor, batch: CandidateBatch, lists: Ints) -> Iterator[Explanation]:
    """Explain each item of the (queries, k) `lists` that `executor` selected from `batch`."""
    pipeline, source_masks = executor.pipeline, executor.compute_source_masks(batch)
    for query_index, row in enumerate(lists):
        items, span = row[row >= 0], slice(*batch.candidates.offsets[query_index : query_index + 2])
        positions = {
            item: position for position, item in enumerate(batch.candidates.item_idx[span].tolist())
        }
        features = batch.features[:, span]
        # Sorting puts NaN last, so the median of a mostly missing column is missing.
        medians = np.sort(features, axis=1)[:, features.shape[1] // 2 :][:, :1]
        histories = _find_similar_history(pipeline, batch.queries, query_index, items)
        for item, history in zip(items.tolist(), histories, strict=True):
            mask, attributions = 0, {}
            if (position := positions.get(item)) is not None:
                mask = source_masks[span][position]
                if executor.scenario.scorer.has_feature_attributions:
                    attributions = _attribute_score(executor, features[:, position], medians)
            sources = [name for bit, name in enumerate(pipeline.config.sources) if mask >> bit & 1]
            yield Explanation(sources, history, attributions)


def _find_similar_history(
    pipeline: Pipeline, queries: Queries, query: int, items: Ints
) -> Iterator[list[str]]:
    profile = queries.get_profiles(_RECENT_ITEMS)
    span = slice(*profile.offsets[query : query + 2])
    recent_items = profile.columns[span]
    history_items = slice_history(queries.histories, query).item_idx
    matrix = compute_similarity_matrix(pipeline, recent_items, items).T * profile.values[span]
    for item, similarities in zip(items, matrix, strict=True):
        order = np.argsort(-similarities, kind="stable")
        is_similar = similarities[order] > MIN_RELATIVE_SIMILARITY * similarities.max(initial=0)
        indexes = [*([item] if item in history_items else []), *recent_items[order[is_similar]]]
        yield [*map(pipeline.schema.items.get_id, indexes[:MAX_ENTRY_COUNT])]


def _attribute_score(executor: Executor, values: Floats, medians: Floats) -> dict[str, float]:
    """Return the largest score drops from replacing each of `values` with its median."""
    is_replaced = np.eye(len(values), len(values) + 1, dtype=np.bool_)
    scores = executor.scenario.scorer.score(np.where(is_replaced, medians, values[:, None]))
    losses, columns = scores[-1] - scores[:-1], executor.pipeline.columns
    top_rows = np.argsort(-losses, kind="stable")[:MAX_ENTRY_COUNT]
    return {columns[row]: float(losses[row]) for row in top_rows if losses[row] > 0}
