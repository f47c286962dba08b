"""Labels a pipeline's candidates, which become the ranker's training examples."""

from typing import NamedTuple

import numpy as np

from shortlist.data.log import Log
from shortlist.kernels.arrays import Bools, Floats, Ints, Longs, compute_offsets, row_of_each
from shortlist.pipeline.executor import Executor
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.scenario import Scenario, Scorer
from shortlist.runtime.resources import map_in_threads
from shortlist.splitting.label_windows import LabelWindow

MIN_NEGATIVES_PER_GROUP = 20


class Examples(NamedTuple):
    """A chunk of labeled candidates. The rows of one query are adjacent, and form a group."""

    features: Floats  # (columns, rows)
    labels: Bools
    group_sizes: Longs
    source_masks: Longs  # see `Executor.compute_source_masks`

    def filter_rows(self, is_kept: Bools, group_idx: Ints) -> Examples:
        """Keep the rows that `is_kept` marks. `group_idx` is each row's group.

        A group that is left with no target is dropped, since it gives a ranker no gradient.
        """
        has_target = np.bincount(group_idx, is_kept & self.labels) > 0
        rows = np.flatnonzero(is_kept & has_target[group_idx])
        sizes = np.bincount(group_idx[rows], minlength=len(has_target))[has_target]
        features = self.features.take(rows, axis=1)
        return Examples(features, self.labels[rows], sizes, self.source_masks[rows])


def build_examples(
    pipeline: Pipeline, train_log: Log, window: LabelWindow, stream_id: int
) -> list[Examples]:
    """Return the targets of `window` that `pipeline` retrieves, and a sample of the negatives.

    Histories come from `train_log`. `stream_id` selects an independent random stream.
    """
    config = pipeline.config
    executor = Executor(pipeline, Scenario(Scorer(pipeline.match_columns(config.ranker.columns))))

    def label_chunk(chunk: slice) -> Examples:
        chunk_window = window.take(chunk)
        rng = np.random.default_rng([config.seed, stream_id, chunk.start])
        is_ids_only = rng.random(len(chunk_window)) < config.training.bare_share
        batch = executor.generate_candidates(chunk_window.build_queries(train_log, is_ids_only))
        query_idx, sizes = row_of_each(batch.candidates.offsets), np.diff(batch.candidates.offsets)
        labels = chunk_window.targets.contains(query_idx, batch.candidates.item_idx)
        is_sampled = rng.random(len(labels)) * sizes[query_idx] < config.training.negatives
        examples = Examples(batch.features, labels, sizes, executor.compute_source_masks(batch))
        return examples.filter_rows(labels | is_sampled, query_idx)

    return list(map_in_threads(label_chunk, executor.split_queries(len(window))))


def subsample_examples(
    chunks: list[Examples], fraction: float, seed: int, excluded_sources: int = 0
) -> list[Examples]:
    """Sample about `fraction` of the rows of `chunks`, with `seed`.

    Negatives are dropped first, as they carry the least signal, and whole groups only after that.
    A candidate that only the sources in the bit mask `excluded_sources` retrieved is dropped too.
    """
    if not excluded_sources and fraction >= 1:
        return chunks
    rng = np.random.default_rng(seed)

    def subsample_chunk(chunk: Examples) -> Examples:
        group_idx = row_of_each(compute_offsets(chunk.group_sizes))
        row_fractions = np.clip(MIN_NEGATIVES_PER_GROUP / chunk.group_sizes, fraction, 1)
        is_kept = chunk.labels | (rng.random(len(group_idx)) < row_fractions[group_idx])
        is_kept &= (chunk.source_masks & ~excluded_sources) != 0
        is_kept &= (rng.random(len(row_fractions)) * row_fractions < fraction)[group_idx]
        return chunk.filter_rows(is_kept, group_idx)

    return list(map(subsample_chunk, chunks))


def count_rows(chunks: list[Examples]) -> int:
    """Return the number of candidates in `chunks`."""
    return sum(len(chunk.labels) for chunk in chunks)


def concatenate_labels(chunks: list[Examples]) -> tuple[Bools, Longs]:
    """Return the labels and the group sizes of all `chunks`."""
    _, labels, group_sizes, _ = zip(*chunks, strict=True)
    return np.concatenate(labels), np.concatenate(group_sizes)
