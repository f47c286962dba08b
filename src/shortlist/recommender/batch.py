"""Generates recommendations for many users in blocks, on local threads or on a cluster."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import copy_context
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shortlist.data.queries import Queries, take_histories
from shortlist.data.vocabulary import Vocabulary
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Floats, Histories, Ints
from shortlist.parsing.ids import normalize_id
from shortlist.pipeline.executor import Executor
from shortlist.recommender.execution import execute_request
from shortlist.recommender.explanations import Explanation
from shortlist.recommender.request import ResolvedRequest
from shortlist.runtime.cluster import map_distributed, use_cluster
from shortlist.runtime.progress import enable_progress, log_progress_throttled
from shortlist.runtime.resources import map_in_threads, use_threads

RESULT_COLUMNS = {"user_id": pl.String, "item_id": pl.String, "rank": pl.Int32, "score": pl.Float32}
MAX_BLOCK_USERS, MAX_BLOCK_ROWS = 8192, 500_000


class BatchJob(NamedTuple):
    """Runs one `request` on `executor` for many users, whose stored histories are in `events`."""

    executor: Executor
    request: ResolvedRequest
    events: Histories

    def generate_frames(
        self, user_ids: list[str], progress: bool, ray: str | None
    ) -> Generator[pl.DataFrame]:
        """Yield the rows of `user_ids`, with `progress` and `ray` as in `recommend_many`."""
        block_size = int(np.clip(MAX_BLOCK_ROWS // self.request.k, 1, MAX_BLOCK_USERS))
        blocks = batched(user_ids, block_size, strict=False) if user_ids else [()]
        threads = self.executor.pipeline.config.threads
        with enable_progress(progress), use_threads(threads), use_cluster(ray):
            for count, frame in enumerate(map_distributed(BatchJob._run_block, self, blocks), 1):
                done_count = min(count * block_size, len(user_ids))
                log_progress_throttled(f"{done_count:,} of {len(user_ids):,} users")
                yield frame

    def _run_block(self, user_ids: tuple[str, ...]) -> pl.DataFrame:
        executor, request, events = self
        schema, cutoff = executor.pipeline.schema, executor.pipeline.snapshot.cutoff
        user_idx = schema.users.get_indexes(user_ids)

        def run_chunk(chunk: slice) -> tuple[Any, ...]:
            indexes = user_idx[chunk]
            queries = Queries(schema, indexes, take_histories(events, indexes), cutoff)
            return execute_request(executor, request, queries)

        # With a cap, a query may rank the whole catalog, so use smaller chunks.
        chunks = executor.split_queries(max(len(user_ids), 1), is_dense=bool(request.controls.cap))
        items, scores, explanations, _ = zip(*map_in_threads(run_chunk, chunks), strict=True)
        ids = pl.Series(user_ids, dtype=pl.String)
        frame = build_result_frame(ids, np.vstack(items), np.vstack(scores), schema.items)
        if user_ids and request.controls.explain:
            return add_explanation_column(frame, [*chain(*explanations)])
        return frame


def iterate_in_new_context(frames: Generator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield `frames` from a copy of the current context.

    This keeps the generator's thread, progress and cluster settings from affecting the consumer.
    """
    context = copy_context()
    try:
        while (frame := context.run(next, frames, None)) is not None:
            yield frame
    finally:
        context.run(frames.close)


def deduplicate_ids(
    user_ids: Iterable[str | int], resolve_id: Callable[[object], str] = normalize_id
) -> list[str]:
    """Validate a caller's `user_ids`, and return the distinct results of `resolve_id` in order."""
    if isinstance(user_ids, str | bytes) or not isinstance(user_ids, Iterable):
        raise ShortlistError("user_ids must be a list of ids, also for one user")
    if hasattr(user_ids, "columns"):
        raise ShortlistError("user_ids is a data frame: give its user_id column")
    values = user_ids.to_pylist() if hasattr(user_ids, "to_pylist") else user_ids
    return list(dict.fromkeys(map(resolve_id, values)))


def build_result_frame(
    user_ids: pl.Series, item_idx: Ints, scores: Floats, items: Vocabulary
) -> pl.DataFrame:
    """Return a row of `RESULT_COLUMNS` for each recommended item.

    `item_idx` and `scores` have a row for each of `user_ids`. `item_idx` is padded with -1, and
    `items` maps it to ids.
    """
    query_idx, rank_idx = np.nonzero(item_idx >= 0)
    distinct_items, inverse = np.unique(item_idx[query_idx, rank_idx], return_inverse=True)
    item_ids = pl.Series([*map(items.get_id, distinct_items.tolist())], dtype=pl.String)
    columns = [user_ids[query_idx], item_ids[inverse], rank_idx + 1, scores[query_idx, rank_idx]]
    return pl.DataFrame(dict(zip(RESULT_COLUMNS, columns, strict=True)), RESULT_COLUMNS)


def add_explanation_column(frame: pl.DataFrame, explanations: list[Explanation]) -> pl.DataFrame:
    """Add `explanations` to `frame` as the column `why`, as JSON text for any output format."""
    texts = [json.dumps(explanation._asdict(), ensure_ascii=False) for explanation in explanations]
    return frame.with_columns(why=pl.Series(texts, dtype=pl.String))
