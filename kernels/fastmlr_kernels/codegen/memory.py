"""Scalars at raw addresses, for buffers that no NumPy array describes; their bits; and aligned work space."""

from typing import Any

from llvmlite import ir

from ..jit import FLOAT, INT, floats, ints
from .addresses import ADDRESS_TYPE, pointer
from .arithmetic import call
from .arrays import Array
from .emitting import RoutineError, emitting
from .kinds import BYTE, DOUBLE, FLOATS, INT64, INTEGERS, MASK, lanes_of
from .simd import CACHE_LINE
from .tracing import routine
from .values import Value, require_family, require_type

_EXPONENT_BITS = 0x7FF << 52


@routine(ADDRESS_TYPE)
def row_address(matrix: Array, row: Value) -> Value:
    return matrix.at(row, 0)


@routine(ADDRESS_TYPE)
def address_of(vector: Array) -> Value:
    """The address of the first element of a one-dimensional array, which must have one."""
    return vector.at(0)


def peek(address: Value, element: Any) -> Value:
    """The scalar of this LLVM type at an address, which need not be aligned."""
    return Value(emitting.builder.load(pointer(address, element), align=1))


def poke(address: Value, scalar: Value) -> None:
    """Write a scalar at an address, which need not be aligned."""
    if not isinstance(scalar, Value) or lanes_of(scalar.kind):
        raise RoutineError("poke() writes a scalar Value. For a vector, use store().")
    require_family("poke()", scalar.kind, FLOATS, INTEGERS)
    emitting.builder.store(scalar.llvm, pointer(address, scalar.kind), align=1)


@routine(INT)
def peek_word(address: Value) -> Value:
    return peek(address, INT64)


@routine(FLOAT)
def peek_float(address: Value) -> Value:
    return peek(address, DOUBLE)


@routine(INT)
def peek_byte(address: Value) -> Value:
    """From 0 to 255."""
    return peek(address, BYTE).convert("zext", INT64)


@routine(INT)
def peek_shared(flags: Array, k: Value) -> Value:
    """flags[k], read afresh each time, because another thread sets it."""
    return Value(emitting.builder.load_atomic(pointer(flags.at(k), INT64), "monotonic", 8))


def _count_zeros(intrinsic: str, word: Value) -> Value:
    is_undefined_at_zero = MASK(False)
    return call(intrinsic, INT64, require_type("A word", word, INT64).llvm, is_undefined_at_zero)


@routine(INT)
def lowest_bit(word: Value) -> Value:
    """The place of the lowest bit that is set, or 64 if none is."""
    return _count_zeros("llvm.cttz.i64", word)


def leading_zeros(word: Value) -> Value:
    return _count_zeros("llvm.ctlz.i64", word)


@routine(FLOAT)
def leading_power_of_two(number: Value) -> Value:
    """The largest power of two that is at most |number|, or 0 if that is not a normal float."""
    require_family("leading_power_of_two()", number.kind, FLOATS)
    bits = number.convert("bitcast", INT64)
    return (bits & _EXPONENT_BITS).convert("bitcast", DOUBLE)


@routine()
def clear(array: Array) -> None:
    """array[...] = 0."""
    array.fill_with_zeros()


# Kernels count no references, which would cost a locked instruction at every call. Their work space comes from an
# arena instead: the address of a word that heads a chain of allocations, each of which starts with the next's address.
@routine(INT)
def new_arena() -> Value:
    """An empty arena, which lasts until the calling function returns. That function must `release` it."""
    head = emitting.lowering.stack_slot(INT64(0))
    return Value(emitting.builder.ptrtoint(head, INT64))


@routine()
def release(arena: Value) -> None:
    """Free every array that came from the arena."""
    builder = emitting.builder
    test = builder.append_basic_block("test")
    body = builder.append_basic_block("body")
    after = builder.append_basic_block("after")
    builder.branch(test)
    builder.position_at_end(test)
    latest = peek_word(arena)
    builder.cbranch(latest.equals(0).llvm, after, body)
    builder.position_at_end(body)
    poke(arena, peek_word(latest))
    call("free", ir.VoidType(), pointer(latest, BYTE))
    builder.branch(test)
    builder.position_at_end(after)


def _zeros(kind: Any, arena: Value, *lengths: Value) -> Value:
    """np.zeros(lengths) of 8-byte items, starting on a cache line."""
    shape = [require_type("An array's length", length, INT64) for length in lengths]
    n_bytes = Value(INT64(8))
    strides: list[Value] = []
    for length in reversed(shape):
        strides.insert(0, n_bytes)
        n_bytes = n_bytes * length

    with_room = n_bytes + 2 * CACHE_LINE  # for the link and the alignment
    allocated = call("calloc", BYTE.as_pointer(), with_room.llvm, INT64(1))
    start = Value(emitting.builder.ptrtoint(allocated.llvm, INT64))
    emitting.lowering.raise_if(start.equals(0).llvm, MemoryError, "No memory for a kernel's work space.")
    poke(start, peek_word(arena))
    poke(arena, start)

    data = (start + CACHE_LINE) & -CACHE_LINE
    shape_llvm = [length.llvm for length in shape]
    strides_llvm = [stride.llvm for stride in strides]
    return Value(emitting.lowering.make_array(kind, data.llvm, shape_llvm, strides_llvm))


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
