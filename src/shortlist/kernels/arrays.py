"""Array types and ragged structures. Row r spans `offsets[r]:offsets[r + 1]`."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Shorts = NDArray[np.int16]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
QuantizedValues = NDArray[np.signedinteger]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

type Index = int | np.int64


class CsrMatrix(NamedTuple):
    """Compressed sparse rows. The values of a column that occurs twice in a row are summed."""

    offsets: Longs
    columns: Ints
    values: Floats


class Histories(NamedTuple):
    """One row of events per user or query, oldest first."""

    offsets: Longs
    item_idx: Ints
    time: Doubles  # Unix time in seconds
    rating: Floats  # NaN if missing
    type_idx: Bytes
    consumed: Bools  # whether the event has a target type, which marks its item as seen


class Candidates(NamedTuple):
    """One row of distinct items per query."""

    offsets: Longs
    item_idx: Ints
    workspace: Ints  # owned by the thread that merged the candidates; see `map_slots`


def compute_offsets(lengths: NDArray[np.integer] | Bools) -> Longs:
    """Return the offsets of consecutive rows with the given `lengths`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def row_of_each(offsets: Longs) -> Ints:
    """Return the row index of each element of the flat arrays that `offsets` delimits."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def expand_ranges(starts: Longs, ends: Longs) -> tuple[Longs, Longs]:
    """Return the offsets and flat positions of the ranges `starts[r]:ends[r]`."""
    offsets = compute_offsets(ends - starts)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)


def take_rows(matrix: CsrMatrix, rows: Ints) -> CsrMatrix:
    """Return the `rows` of `matrix`. Index -1 gives an empty row."""
    offsets, entries = expand_ranges(matrix.offsets[np.maximum(rows, 0)], matrix.offsets[rows + 1])
    return CsrMatrix(offsets, matrix.columns[entries], matrix.values[entries])


def clear_rows(matrix: CsrMatrix, rows: Ints) -> CsrMatrix:
    """Return a copy of `matrix` in which `rows` are empty."""
    kept_rows = np.arange(len(matrix.offsets) - 1, dtype=np.int32)
    kept_rows[rows] = -1
    return take_rows(matrix, kept_rows)


def reset_rows[Array: np.ndarray](table: Array, rows: Ints) -> Array:
    """Return a copy of `table` in which `rows` are set to the last row, which holds defaults."""
    result = table.copy()
    result[rows] = table[-1]
    return result


def stack_rows(blocks: list[CsrMatrix]) -> CsrMatrix:
    """Concatenate the matrices in `blocks` vertically."""
    offsets, columns, values = zip(*blocks, strict=True)
    lengths = np.concatenate([*map(np.diff, offsets)])
    return CsrMatrix(compute_offsets(lengths), np.concatenate(columns), np.concatenate(values))


def padded[Array: np.ndarray](array: Array, size: int, value: float, axis: int = 0) -> Array:
    """Return `array` extended with `value` to length `size` along `axis`."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = 0, size - array.shape[axis]
    return cast(Array, np.pad(array, widths, constant_values=value))


def pad_offsets(offsets: Longs, row_count: int) -> Longs:
    """Return `offsets` extended with empty rows to `row_count` rows."""
    return padded(offsets, row_count + 1, offsets[-1])
