"""A per-query filter of items, whose per-query memory does not grow with the catalog."""

from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Bools, Index, Ints, Longs, compute_offsets, row_of_each
from shortlist.kernels.jit import get_row_bounds, get_row_range, kernel

BUCKETS_PER_ITEM = 4  # a low load factor, since most lookups are misses
EMPTY_SET = np.full(1, -1, np.int32)


class ItemFilter(NamedTuple):
    """An item is allowed if it passes the mask, its query's set and the shared set.

    A set is an open-addressing hash table of item indexes, with -1 in each empty bucket.
    """

    mask: Bools  # by item; cached between requests
    excluded_offsets: Longs
    excluded_sets: Ints  # the concatenated sets of excluded items, one per query
    shared_set: Ints = EMPTY_SET
    is_allowlist: bool = False  # whether `shared_set` lists the allowed or the excluded items

    @classmethod
    def from_dense(cls, allowed: Bools) -> ItemFilter:
        """Build a filter from `allowed`, a boolean matrix of shape (query_count, item_count)."""
        items = np.nonzero(~allowed)[1].astype(np.int32)
        sets = hash_rows(compute_offsets((~allowed).sum(axis=1)), items, items >= 0)
        return cls(np.ones(allowed.shape[1], np.bool_), *sets)

    def to_dense(self) -> Bools:
        """Return the filter as the (query_count, item_count) matrix that plugins receive."""
        in_shared_set = np.zeros(len(self.mask), np.bool_)
        in_shared_set[self.shared_set[self.shared_set >= 0]] = True
        row = self.mask & (in_shared_set == self.is_allowlist)
        allowed = np.tile(row, (len(self.excluded_offsets) - 1, 1))
        is_used = self.excluded_sets >= 0
        allowed[row_of_each(self.excluded_offsets)[is_used], self.excluded_sets[is_used]] = False
        return allowed

    def get_max_excluded_count(self) -> int:
        """Return an upper bound on the number of items that the sets exclude for one query."""
        bucket_count = int(np.diff(self.excluded_offsets).max(initial=0)) + len(self.shared_set)
        return bucket_count // BUCKETS_PER_ITEM


def hash_items(items: Ints) -> Ints:
    """Return the buckets of one set that contains `items`."""
    return hash_rows(np.array([0, len(items)]), items, items >= 0)[1]


@kernel
def _find_bucket(sets: Ints, start: Index, end: int, item: Index) -> int:
    """Return the bucket of `item` in `sets[start:end]`, or the empty bucket to insert it in."""
    hashed = np.uint64(np.uint32(np.uint64(item) * np.uint64(0x9E3779B1)))
    bucket = start + np.int64((hashed * np.uint64(end - start)) >> np.uint64(32))
    while sets[np.uint64(bucket)] != item and sets[np.uint64(bucket)] >= 0:
        bucket = bucket + 1 if bucket + 1 < end else np.int64(start)
    return bucket  # type: ignore[return-value]


@kernel
def hash_rows(offsets: Longs, items: Ints, is_included: Bools) -> tuple[Longs, Ints]:
    """Return the offsets and buckets of a set for each row that `offsets` delimits.

    A set contains the `items` of its row that `is_included` marks.
    """
    set_offsets = np.zeros(len(offsets), np.int64)
    for row in range(len(offsets) - 1):
        count = 0
        for entry in get_row_range(offsets, row):
            count += is_included[entry]
        set_offsets[row + 1] = set_offsets[row] + BUCKETS_PER_ITEM * count + 1
    sets = np.full(set_offsets[-1], -1, np.int32)
    for row in range(len(offsets) - 1):
        start, end = get_row_bounds(set_offsets, row)
        for entry in get_row_range(offsets, row):
            if is_included[entry]:
                sets[_find_bucket(sets, start, end, np.int64(items[entry]))] = items[entry]
    return set_offsets, sets


@kernel
def is_allowed(item_filter: ItemFilter, query: int, item: Index) -> bool:
    """Return whether `item_filter` allows `item` for `query`."""
    item = np.int64(item)
    mask, offsets, excluded, shared, is_allowlist = item_filter
    is_excluded = excluded[_find_bucket(excluded, offsets[query], offsets[query + 1], item)] >= 0
    is_listed = shared[_find_bucket(shared, np.int64(0), len(shared), item)] >= 0
    return bool(mask[item] & ~is_excluded & (is_listed == is_allowlist))
