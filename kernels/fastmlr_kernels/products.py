"""Sums over the rows of values that a per-row pass has just made."""

import numpy as np

from .blocks import BLOCK_STRIDE, SPARE_ROWS
from .codegen.memory import new_arena, release, row_address, zero_matrix, zero_table, zero_vector
from .codegen.simd import LANES, prefetch
from .codegen.tracing import Array, Value, loop, multiply_add, routine
from .columns import BLOCK_ROWS
from .identifiers import Codes, codes
from .jit import Floats, floats, kernel
from .plain.triangles import mirrored
from .prefetching import AHEAD_FIELDS
from .tiles import STREAMS, TILE_FIELDS, add_dense_products, count_tiles, unpack_tiles
from .vectors import dot

_ROWS_AHEAD = 32  # a code's sums are fetched this long before they are needed


@kernel(floats(2), floats(3))
def _lower_products(values: Floats, gram: Floats) -> None:
    """The doubled gram (2, size, size) = np.tril(values @ values.T), for values (size, rows). O(rows x size²)."""
    size, n_rows = values.shape
    arena = new_arena()
    block = zero_matrix(arena, size + SPARE_ROWS, BLOCK_STRIDE)
    tiles = zero_matrix(arena, count_tiles(size), TILE_FIELDS)
    unused_norms = zero_vector(arena, size + SPARE_ROWS)
    nothing_ahead = zero_table(arena, 1 + STREAMS, AHEAD_FIELDS)
    for start in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - start)
        for j in range(size):
            source = values[j, start:]
            target = block[j]
            for i in range(count):
                target[i] = source[i]
            for i in range(count, count + LANES):  # the last vector may reach past the rows
                target[i] = 0.0
        add_dense_products(tiles, block, unused_norms, size, count, False, nothing_ahead)
    unpack_tiles(tiles, size, gram)
    release(arena)


def products(values: Floats) -> Floats:
    """values @ values.T, on this thread alone: BLAS would start threads of its own. O(rows x size²)."""
    gram = np.zeros((2, len(values), len(values)))
    _lower_products(np.ascontiguousarray(values), gram)
    return mirrored(gram[0])


@kernel(floats(1))
def sum_of_squares(values: Floats) -> float:
    """values @ values, on this thread alone. O(rows)."""
    return dot(values, values, 0, len(values)) if len(values) else 0.0


@routine()
def _add_column(values: Array, i: Value, times: Value, sums: Array, code: Value) -> None:
    with loop(values.shape[0]) as j:
        sums[code, j] = multiply_add(times, values[j, i], sums[code, j])


@kernel(floats(2), floats(1), codes(1), floats(2))
def sum_by_code(values: Floats, times: Floats, levels: Codes, sums: Floats) -> None:
    """np.add.at(sums, levels, (values * times).T), for values (size, rows). O(rows x size)."""
    last = len(levels) - 1
    for i in range(len(levels)):
        coming = int(row_address(sums, np.int64(levels[min(i + _ROWS_AHEAD, last)])))
        prefetch(coming)
        prefetch(coming + 8 * (len(values) - 1))
        _add_column(values, i, times[i], sums, np.int64(levels[i]))
