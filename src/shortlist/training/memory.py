"""Estimates a fit's peak memory, stage by stage, before any of it is allocated."""

from math import inf

import numpy as np

from shortlist.data.log import Log
from shortlist.errors import ShortlistError
from shortlist.pipeline.config import Config
from shortlist.pipeline.pipeline import list_column_names
from shortlist.runtime.progress import log_progress
from shortlist.runtime.resources import get_memory_limit

# Measured with benchmarks/scale.py, and rounded up.
BASE_BYTES = 500 * 2**20
BYTES_PER_USER, BYTES_PER_ITEM = 300, 3000  # ids and attributes
RESIDENT_BYTES_PER_EVENT = 50  # the log, and the part of it before a label window
WORKING_BYTES_PER_EVENT = 60  # while one source or feature is fitted
GBDT_COPY_FACTOR = 1.5  # the examples are concatenated, and then binned by LightGBM
MLP_COPY_FACTOR = 0.3  # the examples are quantized to bytes

USABLE_MEMORY_FRACTION = 0.85
MIN_QUERY_COUNT = 3000


def estimate_peak_memory(log: Log, config: Config) -> int:
    """Return the peak bytes of a fit of `config` on `log`, over all its processes."""
    return _plan_memory(log, config)[0]


def apply_memory_limit(log: Log, config: Config) -> Config:
    """Return `config` with only as many training queries of `log` as fit in memory.

    Raise `ShortlistError` if the fit exceeds the memory limit even with the minimum query count.
    """
    peak_bytes, query_limit = _plan_memory(log, config)
    if peak_bytes > get_memory_limit():
        raise ShortlistError(
            f"a fit on {log.n_events:,} events needs about {peak_bytes / 2**30:.1f} GiB, and this "
            f"machine has {get_memory_limit() / 2**30:.1f} GiB: use only the newer part of the "
            "log, use the preset `fast`, or fit on a larger machine"
        )
    if query_limit is None:
        return config
    log_progress(f"sampling {query_limit:,} training queries, to fit in memory")
    training = config.training.model_copy(update={"most_queries": query_limit})
    return config.model_copy(update={"training": training})


def _plan_memory(log: Log, config: Config) -> tuple[int, int | None]:
    """Return the peak bytes and the reduced training query count, or None if all queries fit."""
    schema, settings = log.schema, config.training
    sources = [source for source in config.sources.values() if source.applies(schema)]
    estimates = [source.estimate_memory(log) for source in sources]
    resident_bytes: float = BASE_BYTES + RESIDENT_BYTES_PER_EVENT * log.n_events
    resident_bytes += BYTES_PER_USER * len(schema.users) + BYTES_PER_ITEM * log.n_items
    # Each source's state for one window stays in memory while the next one is fitted.
    resident_bytes += 2 * sum(estimate.state for estimate in estimates)
    event_limit = settings.most_events if schema.task.horizon.is_global_time_split else inf
    working_bytes = WORKING_BYTES_PER_EVENT * min(log.n_events, event_limit)
    working_bytes += max((estimate.working for estimate in estimates), default=0)

    candidate_count = sum(source.top for source in sources)
    group_size = max(min(settings.negatives + 3, candidate_count, log.n_items), 1)
    query_bytes = 4 * len(list_column_names(config, schema)) * group_size

    def estimate_copy_bytes(query_count: int) -> float:
        gbdt_queries = min(query_count, (config.ranker.tree_rows or inf) / group_size)
        return query_bytes * max(GBDT_COPY_FACTOR * gbdt_queries, MLP_COPY_FACTOR * query_count)

    query_count = min(settings.most_queries, _bound_query_count(log, settings.most_windows))
    free_bytes = USABLE_MEMORY_FRACTION * get_memory_limit() - resident_bytes - working_bytes
    total_query_bytes = query_bytes + estimate_copy_bytes(query_count) / query_count
    limit = min(max(int(free_bytes / total_query_bytes), MIN_QUERY_COUNT), query_count)
    peak = resident_bytes + query_bytes * limit + max(working_bytes, estimate_copy_bytes(limit))
    return int(peak), limit if limit < query_count else None


def _bound_query_count(log: Log, window_count: int) -> int:
    """Return an upper bound on the query count: one per user and label window with an event."""
    horizon = log.schema.task.horizon
    if horizon.kind != "period":
        return min(window_count * len(log.schema.users), log.n_events)
    is_recent = log.mark_recent(window_count)
    window_idx = (log.cutoff - log.events.time[is_recent]) // horizon.size
    active_user_count = np.count_nonzero(log.count_per_user(is_recent))
    return int(np.count_nonzero(np.diff(window_idx)) + active_user_count)
