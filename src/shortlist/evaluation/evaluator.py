"""Computes per-query metrics from ranked lists. Every system is scored by this module."""

import numpy as np

from shortlist.kernels.arrays import Bools, Doubles, Ints, Longs, row_of_each
from shortlist.metrics.ranking import METRICS, compute_ndcg
from shortlist.splitting.backtests import EvaluationProtocol, Split

type MetricValues = dict[str, Doubles]  # one value per query; NaN where the metric is undefined

USER_TYPES = ("new", "returning")
ACTIVITY_LEVELS = ("least active quarter", "second quarter", "third quarter", "most active quarter")
POPULARITY_BUCKETS = ("most popular", "middle", "long tail", "no earlier event")
SLICES = {
    "Users": USER_TYPES,
    "Activity of returning users": ACTIVITY_LEVELS,
    "Target items": POPULARITY_BUCKETS,
}


def compute_system_metrics[Key](
    lists_by_system: dict[Key, Ints], split: Split, protocol: EvaluationProtocol
) -> dict[Key, MetricValues]:
    """Score `lists_by_system` against the targets of `split`, at the cutoffs of `protocol`.

    Each system's lists have a row of item indexes for each test query, padded with -1. Its result
    has each metric under `NAME@K`, and the NDCG within each slice under the slice's name.
    """
    log, targets, k = split.train_log, split.window.targets, protocol.k
    user_counts = log.per_item(log.is_last_occurrence)
    active_user_count = np.count_nonzero(np.diff(log.events.offsets))
    self_information = -np.log2((user_counts + 1) / (active_user_count + 1))
    target_popularity = max(user_counts[targets.item_idx].mean(), 1e-9)
    buckets, query_idx = _assign_popularity_buckets(log.counts), row_of_each(targets.offsets)
    user_slice_masks = _build_user_slice_masks(split.history_lengths)

    def compute_metrics(lists: Ints) -> MetricValues:
        hits = targets.mark_hits(lists)
        metrics = {
            f"{name}@{cutoff}": metric(hits[:, :cutoff], targets.counts)
            for cutoff in protocol.cutoffs
            for name, metric in METRICS.items()
        }
        lists, hits = lists[:, :k], hits[:, :k]
        is_item = lists >= 0
        coverage = log.is_available[np.unique(lists[is_item])].sum() / log.is_available.sum()
        with np.errstate(invalid="ignore"):
            novelty, popularity = (
                (values[lists] * is_item).sum(axis=1) / is_item.sum(axis=1)
                for values in (self_information, user_counts)
            )
        metrics[f"coverage@{k}"] = np.full(len(lists), coverage)
        metrics[f"novelty@{k}"] = novelty
        metrics[f"popularity_bias@{k}"] = popularity / target_popularity
        for name, mask in zip(USER_TYPES + ACTIVITY_LEVELS, user_slice_masks, strict=True):
            metrics[name] = np.where(mask, metrics[f"ndcg@{k}"], np.nan)
        for bucket, name in enumerate(POPULARITY_BUCKETS):
            in_bucket = buckets == bucket
            counts = np.bincount(query_idx[in_bucket[targets.item_idx]], minlength=len(lists))
            metrics[name] = np.where(counts, compute_ndcg(hits & in_bucket[lists], counts), np.nan)
        return metrics

    return {key: compute_metrics(lists) for key, lists in lists_by_system.items()}


def _assign_popularity_buckets(event_counts: Doubles) -> Ints:
    """Return each item's index in `POPULARITY_BUCKETS`.

    The first three buckets each hold about a third of `event_counts`. The last holds the items with
    no events.
    """
    order = np.argsort(-event_counts, kind="stable")
    buckets, counts = np.empty(len(order), np.int32), event_counts[order]
    buckets[order] = 3 * (counts.cumsum() - counts) // event_counts.sum()
    return buckets


def _build_user_slice_masks(lengths: Longs) -> list[Bools]:
    """Return a mask for each of `USER_TYPES` and `ACTIVITY_LEVELS`, from the history `lengths`."""
    is_returning = lengths > 0
    edges = np.quantile(lengths[is_returning], [0.25, 0.5, 0.75]) if lengths.any() else [0]
    levels = np.searchsorted(edges, lengths)
    return [~is_returning, is_returning, *(is_returning & (levels == level) for level in range(4))]
