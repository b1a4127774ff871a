"""Raw addresses, for buffers that no NumPy array describes, and aligned work space."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import FLOAT, INT, floats, ints
from .tracing import INT64, Array, Value, call, emitting, pointer, routine

CACHE_LINE = 64


@routine(INT)
def row_address(matrix: Array, row: Value) -> Value:
    return matrix.at(row, 0)


@routine(INT)
def peek_word(address: Value) -> Value:
    return Value(emitting.builder.load(pointer(address, INT64), align=1))


@routine(INT)
def peek_byte(address: Value) -> Value:
    return Value(emitting.builder.load(pointer(address, ir.IntType(8)))).convert("zext", INT64)


@routine(INT)
def lowest_bit(word: Value) -> Value:
    return call("llvm.cttz.i64", INT64, word.llvm, ir.IntType(1)(0))


@routine(FLOAT)
def leading_power_of_two(number: Value) -> Value:
    return (number.convert("bitcast", INT64) & (0x7FF << 52)).convert("bitcast", ir.DoubleType())


def _allocator(kind: Any) -> Callable[..., Any]:
    def allocate(*shape: Value) -> Value:
        context, builder = emitting.context, emitting.builder
        strides = [Value(INT64(8))]
        for extent in reversed(shape):
            strides.insert(0, strides[0] * extent)
        size = strides.pop(0).llvm
        owner = context.nrt.meminfo_alloc_aligned(builder, size, CACHE_LINE)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, size, 0)
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=[extent.llvm for extent in shape],
            strides=[stride.llvm for stride in strides],
            itemsize=context.get_constant(types.intp, 8),
            meminfo=owner,
        )
        return Value(array._getvalue())

    return allocate


# np.zeros would do, but it is not aligned for whole-line loads and takes far longer to compile.
@routine(floats(1))
def zero_vector(size: Value) -> Value:
    return _allocator(floats(1))(size)


@routine(floats(2))
def zero_matrix(rows: Value, columns: Value) -> Value:
    return _allocator(floats(2))(rows, columns)


@routine(ints(2))
def zero_table(rows: Value, columns: Value) -> Value:
    return _allocator(ints(2))(rows, columns)
