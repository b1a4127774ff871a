"""Raw addresses, for buffers that no NumPy array describes, and aligned work space."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..jit import FLOAT, INT, floats, ints
from .tracing import INT64, Array, Value, call, emitting, pointer, routine, when

CACHE_LINE = 64


@routine(INT)
def row_address(matrix: Array, row: Value) -> Value:
    return matrix.at(row, 0)


@routine(INT)
def peek_word(address: Value) -> Value:
    return Value(emitting.builder.load(pointer(address, INT64), align=1))


@routine(FLOAT)
def peek_float(address: Value) -> Value:
    return Value(emitting.builder.load(pointer(address, ir.DoubleType())))


@routine(INT)
def peek_shared(flags: Array, k: Value) -> Value:
    """flags[k], read afresh each time, because another thread sets it."""
    return Value(emitting.builder.load_atomic(pointer(flags.at(k), INT64), "monotonic", 8))


@routine(INT)
def peek_byte(address: Value) -> Value:
    return Value(emitting.builder.load(pointer(address, ir.IntType(8)))).convert("zext", INT64)


@routine(INT)
def lowest_bit(word: Value) -> Value:
    return call("llvm.cttz.i64", INT64, word.llvm, ir.IntType(1)(0))


def leading_zeros(word: Value) -> Value:
    return call("llvm.ctlz.i64", INT64, word.llvm, ir.IntType(1)(0))


@routine(FLOAT)
def leading_power_of_two(number: Value) -> Value:
    return (number.convert("bitcast", INT64) & (0x7FF << 52)).convert("bitcast", ir.DoubleType())


@routine()
def clear(array: Array) -> None:
    cgutils.memset(emitting.builder, array.fields.data, (Value(array.fields.nitems) * 8).llvm, 0)


# Kernels count no references, which would cost a locked instruction at every call. Their work space
# comes from an arena instead: a chain of allocations that `release` frees together.
@routine(INT)
def new_arena() -> Value:
    return Value(emitting.builder.ptrtoint(cgutils.alloca_once_value(emitting.builder, INT64(0)), INT64))


@routine()
def release(arena: Value) -> None:
    builder = emitting.builder
    test, body, after = (builder.append_basic_block(name) for name in ("test", "body", "after"))
    builder.branch(test)
    builder.position_at_end(test)
    latest = peek_word(arena)
    builder.cbranch(latest.equals(0).llvm, after, body)
    builder.position_at_end(body)
    builder.store(peek_word(latest).llvm, pointer(arena, INT64))
    call("free", ir.VoidType(), pointer(latest, ir.IntType(8)))
    builder.branch(test)
    builder.position_at_end(after)


def _zeros(kind: Any, arena: Value, *shape: Value) -> Value:
    context, builder = emitting.context, emitting.builder
    strides = [Value(INT64(8))]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    size = strides.pop(0) + 2 * CACHE_LINE
    start = Value(builder.ptrtoint(call("calloc", ir.IntType(8).as_pointer(), size.llvm, INT64(1)).llvm, INT64))
    with when(start.equals(0)):
        context.call_conv.return_user_exc(builder, MemoryError, ("No memory for a kernel's work space.",))
    builder.store(peek_word(arena).llvm, pointer(start, INT64))
    builder.store(start.llvm, pointer(arena, INT64))
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=builder.inttoptr(((start + CACHE_LINE) & -CACHE_LINE).llvm, array.data.type),
        shape=[extent.llvm for extent in shape],
        strides=[stride.llvm for stride in strides],
        itemsize=INT64(8),
        meminfo=None,
    )
    return Value(array._getvalue())


@routine(floats(1))
def zero_vector(arena: Value, size: Value) -> Value:
    return _zeros(floats(1), arena, size)


@routine(floats(2))
def zero_matrix(arena: Value, rows: Value, columns: Value) -> Value:
    return _zeros(floats(2), arena, rows, columns)


@routine(floats(3))
def zero_cube(arena: Value, layers: Value, rows: Value, columns: Value) -> Value:
    return _zeros(floats(3), arena, layers, rows, columns)


@routine(ints(1))
def zero_ints(arena: Value, size: Value) -> Value:
    return _zeros(ints(1), arena, size)


@routine(ints(2))
def zero_table(arena: Value, rows: Value, columns: Value) -> Value:
    return _zeros(ints(2), arena, rows, columns)
