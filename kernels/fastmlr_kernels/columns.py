"""Read a run of rows from a column's own buffers, whatever their type, stride and chunking.

A column is consecutive rows of the `pieces` table, one for each chunk. Addresses and bit offsets are
those that the column's row 0 would have, so that one row number serves every piece.
"""

import numpy as np
from llvmlite import ir

from .codegen.memory import lowest_bit, peek_byte, peek_word, row_address
from .codegen.simd import LANES, constant, lane_sum, prefetch, vector_steps
from .codegen.tracing import DOUBLE, Value, Variable, emitting, loop, multiply_add, pointer, routine, when, where
from .jit import FLOAT, Floats, Ints, helper, inlined

BLOCK_ROWS = 256
# Reading a block prefetches this much of the next, and the arithmetic the rest, so memory never idles.
EARLY_EIGHTHS = 3

PIECE_FIELDS = STOP, ADDRESS, STRIDE, STORAGE, VALIDITY, FIRST_BIT = range(6)
STORAGE_TYPES = tuple(np.dtype(name) for name in ("f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1"))
ITEM_SIZES = tuple(dtype.itemsize for dtype in STORAGE_TYPES)


@routine(FLOAT)
def _convert(
    source: Value,
    ahead: Value,
    storage: Value,
    count: Value,
    shift: Value,
    roots: Value,
    weighted: Value,
    target: Value,
) -> Value:
    """target = (source - shift) * roots, or 0 where roots is 0. Returns the sum of squares."""
    squares, weighted = Variable(constant(0.0)), weighted.broadcast(LANES)
    for code, dtype in enumerate(STORAGE_TYPES):
        real = DOUBLE if dtype.itemsize == 8 else ir.FloatType()
        element = real if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
        cast = {"f": "fpext", "i": "sitofp", "u": "uitofp"}[dtype.kind]
        with when(storage.equals(code)):
            for step in vector_steps(count):
                prefetch(ahead + step.index * dtype.itemsize * EARLY_EIGHTHS // 8)
                root = step.load(roots)
                value = (step.load(source, element).convert(cast, DOUBLE) - shift) * where(weighted, root, 1.0)
                value = where(root > 0.0, value, 0.0)
                step.store(target, value)
                squares.value = multiply_add(value, value, squares.value)
    return lane_sum(squares.value)


@routine()
def gather(source: Value, stride: Value, size: Value, count: Value, target: Value) -> None:
    """Copy `count` items of `size` bytes, `stride` bytes apart, next to each other."""
    builder, at_once = emitting.builder, 4

    def copy(i: Value, item: ir.IntType) -> None:
        value = builder.load(pointer(source + i * stride, item), align=1)
        builder.store(value, pointer(target + i * (item.width // 8), item), align=1)

    for known in sorted(set(ITEM_SIZES)):
        with when(size.equals(known)):
            with loop(count >> 2) as group:
                for k in range(at_once):
                    copy(group * at_once + k, ir.IntType(8 * known))
            with loop(count & (at_once - 1)) as extra:
                copy((count & -at_once) + extra, ir.IntType(8 * known))


@inlined
def share_of_block(j: int, size: int, stride: int) -> int:
    """The columns of a row-major matrix share their lines, so input j prefetches only from this offset on."""
    return j * size % stride * BLOCK_ROWS if stride > size else 0


@helper
def read_column(
    pieces: Ints, piece: int, row: int, count: int, shift: float, weighted: bool, block: Floats, j: int
) -> tuple[int, float]:
    """block[j, :count] = (column[row : row + count] - shift) * block[0], with NaN for a null.

    Rows where block[0] is 0 give 0, and the last row of `block` is scratch. The search for the rows
    starts at `piece`. Returns the last piece read and the sum of squares. O(count).
    """
    done, squares = 0, 0.0
    while done < count:
        while pieces[piece, STOP] <= row + done:
            piece += 1
        first = row + done
        run = count - done
        if first + run > pieces[piece, STOP]:
            run = pieces[piece, STOP] - first
        storage, stride = pieces[piece, STORAGE], pieces[piece, STRIDE]
        source = pieces[piece, ADDRESS] + first * stride
        ahead = source + BLOCK_ROWS * stride + share_of_block(j, ITEM_SIZES[storage], stride)
        if stride != ITEM_SIZES[storage]:
            scratch = row_address(block, len(block) - 1)
            gather(source, stride, ITEM_SIZES[storage], run, scratch)
            source = scratch
        roots, target = row_address(block, 0) + 8 * done, row_address(block, j) + 8 * done
        squares += _convert(source, ahead, storage, run, shift, roots, weighted, target)

        i = 0 if pieces[piece, VALIDITY] else run
        while i < run:
            bit = pieces[piece, FIRST_BIT] + first + i
            address, skip = pieces[piece, VALIDITY] + (bit >> 3), bit & 7
            if skip + run - i > 56:  # a whole word lies within the bitmap
                nulls, width = ~peek_word(address) >> skip, 64 - skip
            else:
                nulls, width = ~peek_byte(address) >> skip, 8 - skip
            while nulls:
                k = lowest_bit(nulls)
                if k >= width or i + k >= run:
                    break
                if j == 0 or block[0, done + i + k] > 0:
                    block[j, done + i + k] = squares = np.nan
                nulls &= nulls - 1
            i += width
        done += run
    return piece, squares
