"""Top-k ranking metrics against each query's distinct target items."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shortlist.kernels.arrays import (
    Bools,
    Doubles,
    Ints,
    Longs,
    compute_offsets,
    expand_ranges,
    row_of_each,
)


@dataclass(frozen=True)
class Targets:
    """Target items in CSR form: `offsets` delimits each query's sorted, distinct `item_idx`."""

    offsets: Longs
    item_idx: Ints

    @classmethod
    def from_pairs(cls, query_idx: Ints, item_idx: Ints, query_count: int) -> Targets:
        """Build `query_count` rows from (`query_idx`, `item_idx`) pairs, dropping duplicates."""
        keys = np.unique(encode_pairs(query_idx, item_idx))
        offsets = compute_offsets(np.bincount(keys >> 32, minlength=query_count))
        return cls(offsets, (keys & 0xFFFFFFFF).astype(np.int32))

    @property
    def counts(self) -> Longs:
        """The number of targets of each query."""
        return np.diff(self.offsets)

    def take(self, query_idx: Longs | Bools | slice) -> Targets:
        """Return the rows that the NumPy index `query_idx` selects."""
        offsets, entries = expand_ranges(self.offsets[:-1][query_idx], self.offsets[1:][query_idx])
        return Targets(offsets, self.item_idx[entries])

    def contains(self, query_idx: Ints, item_idx: Ints) -> Bools:
        """Return whether each `item_idx` is a target of its `query_idx`. The arrays broadcast."""
        keys = encode_pairs(row_of_each(self.offsets), self.item_idx)
        return contains_pairs(keys, query_idx, item_idx)

    def mark_hits(self, lists: Ints) -> Bools:
        """Mark the targets in `lists`, which has shape (query_count, k) and is padded with -1."""
        return self.contains(np.arange(len(lists), dtype=np.int32)[:, None], lists)

    def compute_ndcg(self, lists: Ints) -> Doubles:
        """Return the NDCG of each row of `lists`, which has the layout that `mark_hits` takes."""
        return compute_ndcg(self.mark_hits(lists), self.counts)


def encode_pairs(row_idx: Ints, item_idx: Ints) -> Longs:
    """Pack each (`row_idx`, `item_idx`) pair into one key that sorts by row and then by item."""
    return row_idx.astype(np.int64) << 32 | item_idx


def contains_pairs(keys: Longs, row_idx: Ints, item_idx: Ints) -> Bools:
    """Return whether each (`row_idx`, `item_idx`) pair is in `keys`.

    `keys` must be the sorted output of `encode_pairs`.
    """
    search_keys = encode_pairs(row_idx, item_idx)
    padded_keys = np.append(keys, np.iinfo(np.int64).max)
    is_present: Bools = padded_keys[np.searchsorted(keys, search_keys)] == search_keys
    return is_present


def compute_ndcg(is_hit: Bools, target_counts: Longs) -> Doubles:
    """Return each query's NDCG from `is_hit`, of shape (query_count, k).

    The ideal DCG depends only on k and `target_counts`, the number of targets of each query.
    """
    discounts = 1 / np.log2(np.arange(is_hit.shape[1]) + 2)
    ideal_dcg = discounts.cumsum()[np.minimum(target_counts, is_hit.shape[1]) - 1]
    ndcg_values: Doubles = is_hit @ discounts / ideal_dcg
    return ndcg_values


def compute_average_precision(is_hit: Bools, target_counts: Longs) -> Doubles:
    """Return each query's average precision from `is_hit`, of shape (query_count, k).

    The sum of the precisions at the hits is divided by min(`target_counts`, k).
    """
    precisions = is_hit * is_hit.cumsum(axis=1) / np.arange(1, is_hit.shape[1] + 1)
    averages: Doubles = precisions.sum(axis=1) / np.minimum(target_counts, is_hit.shape[1])
    return averages


# Each function maps (is_hit, target_counts) to one value per query.
METRICS: dict[str, Callable[[Bools, Longs], Doubles]] = {
    "ndcg": compute_ndcg,
    "map": compute_average_precision,
    "recall": lambda is_hit, target_counts: is_hit.sum(axis=1) / target_counts,
    "precision": lambda is_hit, _: is_hit.mean(axis=1),
    "hit_rate": lambda is_hit, _: np.minimum(is_hit.sum(axis=1), 1.0),
    "mrr": lambda is_hit, _: is_hit.any(axis=1) / (is_hit.argmax(axis=1) + 1),
}
