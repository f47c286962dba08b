"""Maps text ids to integer indexes and back."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from shortlist.kernels.arrays import Bytes, Ints, Longs, compute_offsets
from shortlist.kernels.counting_sort import sort_by_key
from shortlist.parsing.ids import normalize_id

MAX_CACHED_ID_COUNT = 50_000

_CODEC = ("utf-8", "surrogatepass")


class Vocabulary:
    """The ids by index, with "" for an erased user.

    The ids are stored as UTF-8 bytes and a chained hash table. A loaded model memory-maps both, so
    workers share them and a lookup needs no index construction. The list `texts` and the stored
    arrays are each derived lazily from the other.

    A model of format 1 or 2 may have unnormalized ids, including several that normalize to the same
    id. Those ids keep their stored text and their indexes.
    """

    _fields: ClassVar = ("utf8", "offsets", "buckets")

    def __init__(self, texts: list[str] | None = None, **stored_fields: Any) -> None:
        """Initialize from `texts`, or if it is None, from `stored_fields` (see `_fields`)."""
        vars(self).update(stored_fields if texts is None else {"texts": texts})
        self._size = len(self.offsets) - 1 if texts is None else len(texts)
        self._index_cache: dict[str, int] = {}  # several times faster than the hash table

    def __len__(self) -> int:
        return self._size

    def __contains__(self, value: object) -> bool:
        return self.get_index(value) >= 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.texts == other.texts

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_views"}

    @cached_property
    def texts(self) -> list[str]:
        """Every id, by index. Requests must use `get_id`, because this decodes all ids."""
        utf8 = self.utf8.tobytes()
        return [utf8[start:end].decode(*_CODEC) for start, end in pairwise(self.offsets.tolist())]

    def get_id(self, index: int) -> str:
        """Return the id at `index`."""
        if (texts := vars(self).get("texts")) is not None:
            return str(texts[index])
        utf8, offsets, _, _ = self._views
        return str(utf8[offsets[index] : offsets[index + 1]], *_CODEC)

    def get_index(self, value: object) -> int:
        """Return the index of the id `value`, or -1 if it is unknown. Prefer an exact match."""
        raw_id = value if isinstance(value, str) else normalize_id(value)
        cache = self._index_cache  # read once, since `erase_in_place` may replace it concurrently
        if (index := cache.get(raw_id, -1)) < 0 and (index := self._find_index(raw_id)) >= 0:
            if len(cache) >= MAX_CACHED_ID_COUNT:
                cache.clear()
            cache[raw_id] = index
        return index

    def get_indexes(self, values: Iterable[object]) -> Ints:
        """Return `get_index` of each of `values`."""
        return np.fromiter(map(self.get_index, values), np.int32)

    def get_all_indexes(self, normalized: str) -> list[int]:
        """Return the index of every entry whose normalized id is `normalized`."""
        _, _, offsets, entries = self._views
        bucket = crc32(normalized.encode(*_CODEC)) % (self._size + 1)
        indexes = entries[offsets[bucket] : offsets[bucket + 1]] if normalized else ()
        return [index for index in indexes if normalize_id(self.get_id(index)) == normalized]

    def resolve_id(self, value: object) -> str:
        """Return the id `value` unchanged if it is stored exactly, and otherwise normalize it."""
        normalized = normalize_id(value)
        if normalized == value or (index := self.get_index(value)) < 0:
            return normalized
        return value if self.get_id(index) == value else normalized

    def erase_in_place(self, indexes: Iterable[int]) -> None:
        """Blank the ids at `indexes`, for every model that shares this vocabulary."""
        for index in indexes:
            self.texts[index] = ""
            self._index_cache = {}
            for name in ("utf8", "offsets"):
                vars(self).pop(name, None)

    @cached_property
    def utf8(self) -> Bytes:
        """The ids, concatenated."""
        return np.frombuffer("".join(self.texts).encode(*_CODEC), np.uint8)

    @cached_property
    def offsets(self) -> Longs:
        """The start offset of each id in `utf8`, followed by the total length."""
        lengths = [len(text.encode(*_CODEC)) for text in self.texts]
        return compute_offsets(np.array(lengths, np.int64))

    @cached_property
    def buckets(self) -> tuple[Longs, Ints]:
        """The offsets and entries of the hash buckets. The hash is of the normalized id."""
        bucket_count = len(self) + 1
        hashes = [crc32(normalize_id(text).encode(*_CODEC)) % bucket_count for text in self.texts]
        return sort_by_key(np.array(hashes, np.int32), bucket_count)

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    @cached_property
    def _views(self) -> tuple[Any, ...]:
        """Memoryviews of the stored arrays, which are several times faster to index."""
        text_arrays = (b"", b"") if "texts" in vars(self) else (self.utf8.data, self.offsets.data)
        return *text_arrays, *(array.data for array in self.buckets)

    def _find_index(self, spelling: str) -> int:
        normalized = normalize_id(spelling)
        indexes = self.get_all_indexes(normalized)
        if len(indexes) > 1:
            index_by_text = {self.get_id(index): index for index in reversed(indexes)}
            return index_by_text.get(spelling, index_by_text.get(normalized, indexes[0]))
        return indexes[0] if indexes else -1


def hash_texts(texts: list[str], salt: bytes = b"") -> NDArray[np.uint64]:
    """Hash `texts` with `salt` to 64 bits, identically on every platform and library version."""
    digests = b"".join([hashlib.blake2s(text.encode(), salt=salt).digest() for text in texts])
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64)
