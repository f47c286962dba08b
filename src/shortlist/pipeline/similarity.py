"""Pairwise item similarity, by the model's own item-to-item sources."""

import numpy as np

from shortlist.data.queries import Queries
from shortlist.kernels.arrays import Floats, Histories, Ints
from shortlist.kernels.candidates import merge_candidates
from shortlist.pipeline.pipeline import Pipeline


def compute_similarity_matrix(pipeline: Pipeline, row_items: Ints, column_items: Ints) -> Floats:
    """Return the similarity of `row_items` to the distinct `column_items` under `pipeline`.

    Values are from 0 to 1, where 1 is the most similar pair of different items in the matrix.
    """
    total = np.zeros((len(row_items), len(column_items)), np.float32)
    if not total.size:
        return total
    size, cutoff = len(row_items), pipeline.snapshot.cutoff
    histories = Histories(  # one event for each row
        np.arange(size + 1),
        np.ascontiguousarray(row_items),
        np.full(size, cutoff),
        np.full(size, np.nan, np.float32),
        np.zeros(size, np.uint8),
        np.ones(size, np.bool_),
    )
    queries = Queries(pipeline.schema, np.full(size, -1, np.int32), histories, cutoff)
    candidates = merge_candidates(np.tile(column_items, (size, 1)), len(pipeline.schema.items))
    scores = np.empty_like(total)
    for name, source in pipeline.config.sources.items():
        if source.similarity_weight:
            state = pipeline.source_states[name]
            source.score_main(state, queries, candidates, scores.reshape(1, -1))
            matrix = scores.clip(min=0) * (row_items[:, None] != column_items)
            total += source.similarity_weight * matrix / max(matrix.max(), 1e-30)
    total /= max(float(total.max()), 1e-30)
    return total
