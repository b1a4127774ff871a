"""List a chunked column's buffers through the Arrow C stream interface.

Asking each chunk from Python takes longer than fitting its rows.
"""

from llvmlite import ir

from .codegen.memory import new_arena, peek_word, release, row_address, zero_table
from .codegen.tracing import INT64, Value, emitting, pointer, routine
from .columns import ADDRESS, FIRST_BIT, ITEM_SIZES, STOP, STORAGE, STRIDE, VALIDITY
from .jit import INT, Ints, ints, kernel

# Fields of struct ArrowArray and struct ArrowArrayStream, in 8-byte words.
_LENGTH, _NULL_COUNT, _OFFSET, _BUFFERS, _RELEASE, _ARRAY_WORDS = 0, 1, 2, 5, 8, 10
_GET_NEXT = 1


@routine(INT)
def _get_next(function: Value, stream: Value, array: Value) -> Value:
    callee = pointer(function, ir.FunctionType(ir.IntType(32), [INT64, INT64]))
    return Value(emitting.builder.call(callee, [stream.llvm, array.llvm])).convert("sext", INT64)


@routine()
def _call_release(function: Value, array: Value) -> None:
    emitting.builder.call(pointer(function, ir.FunctionType(ir.VoidType(), [INT64])), [array.llvm])


@kernel(INT, INT, INT, ints(2))
def list_pieces(stream: int, storage: int, first_row: int, pieces: Ints) -> int:
    """Fill one row of `pieces` for each chunk of a stream of fixed-width numbers. O(chunks).

    The caller keeps the column alive. Returns the stream's error code, which is 0 on success.
    """
    arena, error = new_arena(), 0
    array = zero_table(arena, 1, _ARRAY_WORDS)
    row, size = first_row, ITEM_SIZES[storage]
    for k in range(len(pieces)):
        error = _get_next(peek_word(stream + 8 * _GET_NEXT), stream, row_address(array, 0))
        if error:
            break
        offset = array[0, _OFFSET] - row
        row += array[0, _LENGTH]
        pieces[k, STOP], pieces[k, STRIDE], pieces[k, STORAGE] = row, size, storage
        pieces[k, ADDRESS] = peek_word(array[0, _BUFFERS] + 8) + offset * size
        pieces[k, VALIDITY] = peek_word(array[0, _BUFFERS]) if array[0, _NULL_COUNT] else 0
        pieces[k, FIRST_BIT] = offset
        _call_release(array[0, _RELEASE], row_address(array, 0))
    release(arena)
    return error
