"""Dictionary-encodes a text column batch by batch, so that no batch stays in memory."""

import numpy as np
import polars as pl

from shortlist.kernels.arrays import Ints
from shortlist.kernels.hash_table import assign_codes, rehash_slots


class DictionaryEncoder:
    """Assigns codes to the texts of the column `name`, in order of first appearance.

    Texts are compared by a 96-bit hash. For 10^9 texts, the collision probability is 10^-11.
    """

    def __init__(self, name: str = "") -> None:
        self._slots = np.zeros((1, 2), np.uint64)
        self._texts = [pl.Series(name, [], pl.String)]
        self._code_count = 0

    @property
    def texts(self) -> pl.Series:
        """The distinct texts, by code."""
        return pl.concat(self._texts, rechunk=True)

    def encode(self, texts: pl.Series) -> Ints:
        """Return the code of each of `texts`. A null is encoded as the empty string."""
        texts = texts.fill_null("") if texts.has_nulls() else texts
        if (min_slot_count := 3 * (self._code_count + len(texts)) // 2) >= len(self._slots):
            new_slots = np.zeros((1 << min_slot_count.bit_length(), 2), np.uint64)
            self._slots = rehash_slots(self._slots, new_slots)
        hashes = (texts.hash(seed).to_numpy() for seed in (1, 2))
        codes, new_rows = assign_codes(self._slots, self._code_count, *hashes)
        if len(new_rows):
            # Gathered strings reference the batch's buffers. Appending "" forces a copy.
            self._texts.append(texts.gather(new_rows) + "")
            self._code_count += len(new_rows)
        return codes
