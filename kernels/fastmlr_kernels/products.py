"""Sums over the rows of values that a per-row pass has just made."""

import numpy as np

from .blocks import BLOCK_STRIDE, SPARE_ROWS
from .codegen.memory import new_arena, release, zero_matrix, zero_table, zero_vector
from .codegen.simd import LANES
from .columns import BLOCK_ROWS
from .jit import Floats, Ints, floats, ints, kernel
from .tiles import STREAMS, TILE_FIELDS, add_dense_products, count_tiles, unpack_tiles


@kernel(floats(2), floats(3))
def _lower_products(values: Floats, gram: Floats) -> None:
    size, arena = len(values), new_arena()
    block, tiles = (
        zero_matrix(arena, size + SPARE_ROWS, BLOCK_STRIDE),
        zero_matrix(arena, count_tiles(size, False), TILE_FIELDS),
    )
    zero_norms, nothing_ahead = zero_vector(arena, size + SPARE_ROWS), zero_table(arena, 1 + STREAMS, 2)
    for start in range(0, values.shape[1], BLOCK_ROWS):
        count = BLOCK_ROWS if start + BLOCK_ROWS < values.shape[1] else values.shape[1] - start
        for j in range(size):
            source, target = values[j, start:], block[j]
            for i in range(count):
                target[i] = source[i]
            for i in range(count, count + LANES):
                target[i] = 0.0
        add_dense_products(tiles, block, zero_norms, size, count, False, nothing_ahead)
    unpack_tiles(tiles, size, False, gram)
    release(arena)


def products(values: Floats) -> Floats:
    """values @ values.T, on this thread alone: BLAS would start threads of its own. O(rows x size²)."""
    gram = np.zeros((2, len(values), len(values)))
    _lower_products(np.ascontiguousarray(values), gram)
    return gram[0] + np.tril(gram[0], -1).T


@kernel(floats(2), ints(1), floats(2))
def sum_by_code(values: Floats, codes: Ints, sums: Floats) -> None:
    """np.add.at(sums, codes, values.T). O(rows x size)."""
    for i in range(len(codes)):
        for j in range(len(values)):
            sums[codes[i], j] += values[j, i]


@kernel(floats(1), floats(1), floats(1), ints(2), floats(3))
def count_in_grid(x: Floats, y: Floats, frame: Floats, counts: Ints, examples: Floats) -> None:
    """np.histogram2d over frame = (left, right, bottom, top), keeping a point from each cell. O(rows)."""
    across, up = counts.shape[0] / (frame[1] - frame[0]), counts.shape[1] / (frame[3] - frame[2])
    for i in range(len(x)):
        column, row = (x[i] - frame[0]) * across, (y[i] - frame[2]) * up
        if 0 <= column < counts.shape[0] and 0 <= row < counts.shape[1]:
            a, b = int(column), int(row)
            if counts[a, b] == 0:
                examples[a, b, 0], examples[a, b, 1] = x[i], y[i]
            counts[a, b] += 1
