"""Part of a flat array of floats as an array of more dimensions, without a copy."""

from .codegen.emitting import emitting
from .codegen.tracing import INT64, Array, Value, routine
from .jit import floats


def _shaped(flat: Array, start: Value, *lengths: Value) -> Value:
    """flat[start : start + prod(lengths)].reshape(lengths), for which Numba would call into C. `flat` is not empty."""
    strides = [Value(INT64(8))]
    for length in reversed(lengths[1:]):
        strides.insert(0, strides[0] * length)
    address = flat.at(0) + 8 * start
    shape = [length.llvm for length in lengths]
    return Value(emitting.lowering.make_array(floats(len(shape)), address.llvm, shape, [each.llvm for each in strides]))


@routine(floats(2))
def matrix_at(flat: Array, start: Value, n_rows: Value, n_columns: Value) -> Value:
    return _shaped(flat, start, n_rows, n_columns)


@routine(floats(3))
def square_at(flat: Array, start: Value, size: Value) -> Value:
    """A doubled matrix (2, size, size)."""
    return _shaped(flat, start, Value(INT64(2)), size, size)


@routine(floats(4))
def stack_of_square_at(flat: Array, start: Value, size: Value) -> Value:
    """(1, 2, size, size)."""
    return _shaped(flat, start, Value(INT64(1)), Value(INT64(2)), size, size)
