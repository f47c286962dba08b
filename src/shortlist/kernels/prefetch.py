"""Prefetches memory before a loop reads it, so that the cache misses overlap."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shortlist.kernels.arrays import CsrMatrix, Ints
from shortlist.kernels.jit import kernel

CACHE_LINE_ENTRIES = 16  # four-byte entries in a 64-byte cache line
MAX_PREFETCH_ENTRIES = 6 * CACHE_LINE_ENTRIES  # per row; the hardware prefetches the rest


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the flat `index` of the contiguous `array`. An out-of-range index is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], function_type)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        # The flags mean: for reading, with maximum locality, into the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.int64), generate_code


@kernel
def prefetch_rows(matrix: CsrMatrix, rows: Ints) -> None:
    """Prefetch the first entries of the `rows` of `matrix`."""
    offsets, columns, values = matrix
    for row in rows:
        prefetch(offsets, row)
    for row in rows:
        end = min(offsets[row + 1], offsets[row] + MAX_PREFETCH_ENTRIES)
        for entry in range(offsets[row], end, CACHE_LINE_ENTRIES):
            prefetch(columns, entry)
            prefetch(values, entry)
