"""A stable counting sort, which takes linear time."""

import numpy as np

from shortlist.kernels.arrays import Ints, Longs
from shortlist.kernels.jit import kernel


def sort_by_key(keys: Ints, key_count: int) -> tuple[Longs, Ints]:
    """Return the offsets of the groups of equal `keys`, and a stable argsort of `keys`.

    Each key must be in the range [0, `key_count`).
    """
    offsets, order = np.zeros(key_count + 1, np.int64), np.empty(len(keys), np.int32)
    _count_and_scatter(keys, offsets, np.zeros(key_count, np.int32), order)
    return offsets, order


@kernel
def _count_and_scatter(keys: Ints, offsets: Longs, cursors: Ints, order: Ints) -> None:
    for key in keys:
        cursors[key] += 1
    for key in range(len(cursors)):
        offsets[key + 1] = offsets[key] + cursors[key]
        cursors[key] = offsets[key]
    for position, key in enumerate(keys):
        order[cursors[key]] = position
        cursors[key] += 1
