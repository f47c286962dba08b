"""Per-thread scratch arrays, so that a request allocates no catalog-sized array."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shortlist.kernels.arrays import Bools, Floats, Ints

MAX_CACHED_SIZES = 16


class Workspace(NamedTuple):
    """Scratch arrays, which are all zero between calls: a kernel resets each entry it writes."""

    indexes: Ints
    values: Floats
    flags: Bools


def _allocate_workspace(size: int) -> Workspace:
    return Workspace(np.zeros(size, np.int32), np.zeros(size, np.float32), np.zeros(size, np.bool_))


class _ThreadCache(threading.local):
    def __init__(self) -> None:
        self.get = lru_cache(MAX_CACHED_SIZES)(_allocate_workspace)


_cache = _ThreadCache()


def get_workspace(size: int) -> Workspace:
    """Return the calling thread's workspace with `size` entries in each array."""
    return _cache.get(size)


@lru_cache(MAX_CACHED_SIZES)
def get_index_range(size: int) -> Ints:
    """Return the indexes below `size`. The array is shared, and must not be written."""
    return np.arange(size, dtype=np.int32)
