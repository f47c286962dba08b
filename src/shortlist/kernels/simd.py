"""Inner loops written as LLVM vectors with one lane per row, so that they stay in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TREE_BLOCK_ROWS = 256
MLP_BLOCK_ROWS, UNITS_PER_BLOCK = 32, 8

_INT8, _INT32 = ir.IntType(8), ir.IntType(32)


class _VectorEmitter:
    """Emits vector loads and stores for an intrinsic's contiguous arrays, by argument position."""

    def __init__(
        self, context: Any, builder: Any, signature: Any, arguments: Any, vector_type: Any
    ) -> None:
        self._builder, self._type = builder, vector_type
        self.arrays = {
            position: context.make_array(argument_type)(context, builder, arguments[position])
            for position, argument_type in enumerate(signature.args)
            if isinstance(argument_type, types.Array)
        }

    def load_scalar(self, position: int, index: Any) -> Any:
        return self._builder.load(self._builder.gep(self.arrays[position].data, [index]))

    def load_row(self, position: int, row: Any) -> Any:
        return self._builder.load(self._get_row_pointer(position, row), align=1)

    def store_row(self, vector: Any, position: int, row: Any) -> None:
        self._builder.store(vector, self._get_row_pointer(position, row), align=1)

    def broadcast(self, scalar: Any) -> Any:
        vector = self._builder.insert_element(self._type(None), scalar, _INT32(0))
        zeros = ir.VectorType(_INT32, self._type.count)(None)
        return self._builder.shuffle_vector(vector, vector, zeros)

    def _get_row_pointer(self, position: int, row: Any) -> Any:
        index = self._builder.mul(row, row.type(self._type.count))
        address = self._builder.gep(self.arrays[position].data, [index])
        return self._builder.bitcast(address, self._type.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def apply_tree_splits(
    _: Any, features: Any, nodes: Any, thresholds: Any, start: Any, end: Any, bins: Any, out: Any
) -> Any:
    """Apply a tree's splits to uint8 `bins`, of shape (features, `TREE_BLOCK_ROWS`):

    out[:] = 0
    for j in range(start, end):
        out[(out == nodes[j]) & (bins[features[j]] > thresholds[j])] = j - start + 1
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(_INT8, TREE_BLOCK_ROWS)
        emitter = _VectorEmitter(context, builder, signature, arguments, vector_type)
        row_leaves = cgutils.alloca_once_value(builder, vector_type(None))
        with cgutils.for_range(builder, arguments[4], start=arguments[3]) as loop:
            input_index, node, threshold = (emitter.load_scalar(i, loop.index) for i in range(3))
            values, old_leaves = emitter.load_row(5, input_index), builder.load(row_leaves)
            goes_right = builder.and_(
                builder.icmp_unsigned("==", old_leaves, emitter.broadcast(node)),
                builder.icmp_unsigned(">", values, emitter.broadcast(threshold)),
            )
            right_leaf = builder.add(builder.sub(loop.index, arguments[3]), _INT32(1))
            right_leaves = emitter.broadcast(builder.trunc(right_leaf, _INT8))
            builder.store(builder.select(goes_right, right_leaves, old_leaves), row_leaves)
        emitter.store_row(builder.load(row_leaves), 6, _INT32(0))

    return types.void(features, nodes, thresholds, start, end, bins, out), generate_code


@intrinsic  # type: ignore[untyped-decorator]
def apply_relu_layer(_: Any, weights: Any, inputs: Any, out: Any) -> Any:
    """Apply a multiple of `UNITS_PER_BLOCK` units to `inputs` (width, `MLP_BLOCK_ROWS`):

    out[:] = maximum(weights[:-1].T @ inputs + weights[-1, :, None], 0)
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type, flags = ir.VectorType(ir.FloatType(), MLP_BLOCK_ROWS), ("contract",)
        emitter = _VectorEmitter(context, builder, signature, arguments, vector_type)
        row_count, unit_count = cgutils.unpack_tuple(builder, emitter.arrays[0].shape)
        intp, zeros = row_count.type, vector_type(None)
        # The accumulators of more units would spill from the registers of a CPU without AVX-512.
        block_size = UNITS_PER_BLOCK if "+avx512f" in context.codegen().magic_tuple()[2] else 2
        bias_row = builder.sub(row_count, intp(1))

        def load_weight(row: Any, unit: Any) -> Any:
            index = builder.add(builder.mul(row, unit_count), unit)
            return emitter.broadcast(emitter.load_scalar(0, index))

        with cgutils.for_range_slice(builder, intp(0), unit_count, intp(block_size)) as (start, _):
            units = [builder.add(start, intp(step)) for step in range(block_size)]
            accumulators = [
                (unit, cgutils.alloca_once_value(builder, load_weight(bias_row, unit)))
                for unit in units
            ]
            with cgutils.for_range(builder, bias_row) as loop:
                values = emitter.load_row(1, loop.index)
                for unit, pointer in accumulators:
                    product = builder.fmul(values, load_weight(loop.index, unit), flags=flags)
                    total = builder.fadd(builder.load(pointer), product, flags=flags)
                    builder.store(total, pointer)
            for unit, pointer in accumulators:
                total = builder.load(pointer)
                is_positive = builder.fcmp_ordered(">", total, zeros)
                emitter.store_row(builder.select(is_positive, total, zeros), 2, unit)

    return types.void(weights, inputs, out), generate_code
