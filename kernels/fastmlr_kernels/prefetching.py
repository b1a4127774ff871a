"""Where the next block of rows lies, so that the arithmetic on this one can ask for it."""

from .blocks import Reader
from .codegen.simd import CACHE_LINE, LANES, VECTOR_BYTES, prefetch
from .codegen.tracing import Array, Value
from .columns import ADDRESS, BLOCK_ROWS, EARLY_EIGHTHS, STOP, STORAGE, STRIDE, item_size, share_of_block
from .jit import Ints, helper

# The columns of `ahead`, which has a row for each input. That of the weights is last, since most fits have none.
NEXT_ADDRESS, BYTES_A_VECTOR = range(2)
AHEAD_FIELDS = BYTES_A_VECTOR + 1
_LATE_EIGHTHS = 8 - EARLY_EIGHTHS
_VECTORS_A_LINE = 8 * CACHE_LINE // (_LATE_EIGHTHS * VECTOR_BYTES)


@helper
def look_ahead(reader: Reader, row: int, stop: int, ahead: Ints) -> None:
    """List the memory of the block at `row` that reading the block before it did not ask for. O(inputs)."""
    pieces = reader.rows.pieces
    middle = row + BLOCK_ROWS // 2
    if middle >= stop:
        return
    for j in range(len(reader.cursors)):
        piece = reader.cursors[j]
        if piece < 0:
            continue
        while pieces[piece, STOP] <= middle:
            piece += 1
        stride = pieces[piece, STRIDE]
        size = item_size(pieces[piece, STORAGE])
        already_asked_for = share_of_block(j, size, stride) + size * BLOCK_ROWS * EARLY_EIGHTHS // 8
        place = j - 1 if j else len(reader.cursors) - 1
        ahead[place, NEXT_ADDRESS] = pieces[piece, ADDRESS] + row * stride + already_asked_for
        ahead[place, BYTES_A_VECTOR] = size * LANES * _LATE_EIGHTHS // 8


def prefetch_share(ahead: Array, j: Value, first: Value, n_vectors: int) -> None:
    """Ask for the share of row j of `ahead` that goes with these vectors of rows, from row `first` of the block."""
    for k in range(0, n_vectors, _VECTORS_A_LINE):
        prefetch(ahead[j, NEXT_ADDRESS] + ahead[j, BYTES_A_VECTOR] * (first // LANES + k))
