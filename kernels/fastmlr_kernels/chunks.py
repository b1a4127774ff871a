"""List a chunked column's buffers through the Arrow C stream interface.

Asking each chunk from Python takes longer than fitting its rows.
"""

from llvmlite import ir

from .codegen.memory import address_of, new_arena, peek_word, release, zero_ints
from .codegen.tracing import INT32, INT64, Value, emitting, pointer, routine
from .columns import ADDRESS, FIRST_BIT, ITEM_SIZES, STOP, STORAGE, STRIDE, VALIDITY
from .jit import INT, Ints, ints, kernel

# Places in struct ArrowArray, in 8-byte words.
_LENGTH = 0
_NULL_COUNT = 1
_OFFSET = 2
_BUFFERS = 5
_RELEASE = 8
_ARRAY_WORDS = 10

_GET_NEXT = 1  # in struct ArrowArrayStream
_VALIDITY_BUFFER, _VALUES_BUFFER = range(2)


@routine(INT)
def _call_get_next(function: Value, stream: Value, array: Value) -> Value:
    callee = pointer(function, ir.FunctionType(INT32, [INT64, INT64]))
    error = Value(emitting.builder.call(callee, [stream.llvm, array.llvm]))
    return error.convert("sext", INT64)


@routine()
def _call_release(function: Value, array: Value) -> None:
    callee = pointer(function, ir.FunctionType(ir.VoidType(), [INT64]))
    emitting.builder.call(callee, [array.llvm])


@kernel(INT, INT, INT, ints(2))
def list_pieces(stream: int, storage: int, first_row: int, pieces: Ints) -> int:
    """Fill one row of `pieces` for each chunk of a stream of fixed-width numbers. O(chunks).

    The caller keeps the column alive. Returns the stream's error code, which is 0 on success.
    """
    arena = new_arena()
    chunk = zero_ints(arena, _ARRAY_WORDS)
    get_next = peek_word(stream + 8 * _GET_NEXT)
    item_size = ITEM_SIZES[storage]
    row = first_row
    error = 0
    for k in range(len(pieces)):
        error = _call_get_next(get_next, stream, address_of(chunk))
        if error:
            break
        offset_of_row_0 = chunk[_OFFSET] - row
        row += chunk[_LENGTH]
        pieces[k, STOP] = row
        pieces[k, STRIDE] = item_size
        pieces[k, STORAGE] = storage
        pieces[k, ADDRESS] = peek_word(chunk[_BUFFERS] + 8 * _VALUES_BUFFER) + offset_of_row_0 * item_size
        pieces[k, FIRST_BIT] = offset_of_row_0
        if chunk[_NULL_COUNT] == 0:
            pieces[k, VALIDITY] = 0
        else:
            pieces[k, VALIDITY] = peek_word(chunk[_BUFFERS] + 8 * _VALIDITY_BUFFER)
        _call_release(chunk[_RELEASE], address_of(chunk))
    release(arena)
    return error
