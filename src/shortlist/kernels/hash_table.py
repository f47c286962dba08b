"""An open-addressing hash table that maps 96-bit hashes to consecutive codes.

A slot is two 64-bit words. The first is the primary hash. The second holds 32 bits of the secondary
hash and the code plus one, and is 0 in an empty slot. The slot count is a power of two.
"""

import numpy as np
from numpy.typing import NDArray

from shortlist.kernels.arrays import Ints, Longs
from shortlist.kernels.jit import kernel

type Hashes = NDArray[np.uint64]


@kernel
def assign_codes(
    slots: Hashes, code_count: int, primary: Hashes, secondary: Hashes
) -> tuple[Ints, Longs]:
    """Return each row's code, and the rows that were inserted into `slots`.

    `primary` and `secondary` are the rows' hashes. New codes start at `code_count`.
    """
    mask, shift = np.uint64(len(slots) - 1), np.uint64(32)
    codes, new_rows = np.empty(len(primary), np.int32), np.empty(len(primary), np.int64)
    new_count = 0
    for start in range(0, len(primary), 256):
        rows = range(start, min(start + 256, len(primary)))
        for row in rows:  # a prefetch: these loads overlap, because no branch depends on them
            codes[row] = slots[primary[row] & mask, 1]
        for row in rows:
            slot, tag = primary[row] & mask, secondary[row] >> shift
            while slots[slot, 1] and (
                slots[slot, 0] != primary[row] or slots[slot, 1] >> shift != tag
            ):
                slot = (slot + np.uint64(1)) & mask
            if not slots[slot, 1]:
                new_rows[new_count] = row
                new_count += 1
                slots[slot, 0] = primary[row]
                slots[slot, 1] = tag << shift | np.uint64(code_count + new_count)
            codes[row] = np.int32(slots[slot, 1] & np.uint64(0x7FFFFFFF)) - 1
    return codes, new_rows[:new_count]


@kernel
def rehash_slots(slots: Hashes, new_slots: Hashes) -> Hashes:
    """Insert the entries of `slots` into the larger, empty table `new_slots`, and return it."""
    mask = np.uint64(len(new_slots) - 1)
    for old_slot in range(len(slots)):
        if slots[old_slot, 1]:
            slot = slots[old_slot, 0] & mask
            while new_slots[slot, 1]:
                slot = (slot + np.uint64(1)) & mask
            new_slots[slot, 0], new_slots[slot, 1] = slots[old_slot, 0], slots[old_slot, 1]
    return new_slots
