"""The shifted cross-product of a slice of rows, straight from the columns' buffers."""

import math

from .blocks import (
    BLOCK_STRIDE,
    LOG_WEIGHTS,
    ORDER,
    OUTCOME,
    PIECE,
    READER_ARGUMENTS,
    SPARE_ROWS,
    SQUARES,
    Reader,
    load_block,
    look_ahead,
    sum_by_position,
    sum_of_logs,
)
from .cells import STRIDES, add_cell_products, find_cells
from .codegen.memory import (
    clear,
    leading_power_of_two,
    new_arena,
    release,
    row_address,
    zero_ints,
    zero_matrix,
    zero_table,
    zero_vector,
)
from .codegen.simd import LANES
from .columns import BLOCK_ROWS
from .jit import FLAG, Floats, Ints, floats, helper, ints, kernel
from .tiles import STREAMS, TILE_FIELDS, add_dense_products, count_tiles, unpack_tiles

PROBE_ROWS = 32
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-240, 1e250
DONE, FAULT, OUT_OF_RANGE, _BAD_SHIFT = range(4)
# The error of a cross-product entry, relative to the norms of its two columns.
PLAIN_ERROR, DOUBLED_ERROR = 2.0**-52, 2.0**-97


@helper
def _choose_shift(block: Floats, count: int, doubled: bool, shift: Floats) -> None:
    """Set each shift near its column's mean, on a grid coarse enough that subtraction seldom rounds."""
    for j in range(1, len(shift)):
        weight = mean = spread = 0.0
        for i in range(count):
            root = block[0, i]
            if root > 0:
                distance = block[j, i] / root - mean
                weight += root * root
                share = root * root / weight
                mean += share * distance
                spread = (1 - share) * (spread + share * distance * distance)
        deviation = math.sqrt(spread)
        # Doubled precision has digits to spare, so it shifts only where that is exact.
        if abs(mean) > deviation * (1024 if doubled else 1):
            grid = leading_power_of_two(deviation)
            shift[j] = int(mean / grid + math.copysign(0.5, mean)) * grid if abs(mean) < grid * 2.0**52 else mean


@helper
def _check(gram: Floats, shift: Floats, sums: Floats) -> int:
    """A segment's outcome. Zeroes any shift that cost digits."""
    outcome = DONE
    for j in range(len(sums) - SQUARES):
        if j < len(shift):
            sums[SQUARES + j] += shift[j] * shift[j] * gram[0, 0, 0]
        if not (sums[SQUARES + j] == 0 or SMALLEST_SQUARES < sums[SQUARES + j] < LARGEST_SQUARES):
            outcome = OUT_OF_RANGE
    for j in range(len(shift)):
        unshifted = gram[0, j, j] + shift[j] * (2 * gram[0, j, 0] + shift[j] * gram[0, 0, 0])
        if gram[0, j, j] > 16 * unshifted and shift[j] != 0:  # the first rows were unlike the rest
            shift[j], outcome = 0.0, _BAD_SHIFT
    return outcome


@kernel(*READER_ARGUMENTS, ints(2), FLAG, floats(4), floats(2), floats(2), ints(2))
def accumulate(
    pieces: Ints,
    inputs: Ints,
    removed: Ints,
    slots: Ints,
    segments: Ints,
    doubled: bool,
    grams: Floats,
    shifts: Floats,
    all_sums: Floats,
    tallies: Ints,
) -> None:
    """For each segment of rows, Z'Z on and below the diagonal, where Z = sqrt(w) [1, dense - shift, indicators].

    A row of `segments` is (origin, start, stop). Its gram (2, p, p), shift (dense,), sums and tally start
    at zero; blocks.py lays out the last two. The tally's OUTCOME is
    DONE, FAULT as for load_block, or OUT_OF_RANGE if some squares are.
    O(rows x (dense² + slots x (slots + dense))).
    """
    n_inputs, size, arena = len(inputs), shifts.shape[1], new_arena()
    n_cells, padded, weighted = grams.shape[2] - size, (size + LANES - 1) // LANES * LANES, inputs[0, PIECE] >= 0
    block, squares = zero_matrix(arena, n_inputs + SPARE_ROWS, BLOCK_STRIDE), zero_vector(arena, n_inputs)
    cursors, norms = zero_ints(arena, n_inputs), zero_vector(arena, size + SPARE_ROWS)
    tiles, ahead = zero_matrix(arena, count_tiles(size, doubled), TILE_FIELDS), zero_table(arena, n_inputs + STREAMS, 2)
    cells, by_cell = zero_table(arena, len(slots), BLOCK_ROWS), zero_matrix(arena, 2 * n_cells, padded)
    transposed = zero_matrix(arena, BLOCK_ROWS if len(slots) else 0, padded)

    s, probing = 0, True
    while s < len(segments):
        gram, shift, sums, tally = grams[s], shifts[s], all_sums[s], tallies[s]
        row, stop, kept = segments[s, 1], segments[s, 2], 0
        reader = Reader(pieces, inputs, removed, segments[s, 0], cursors, block, squares)
        while row < stop and kept >= 0:
            count = BLOCK_ROWS if not probing else PROBE_ROWS // 4 if doubled else PROBE_ROWS
            count = count if row + count < stop else stop - row
            kept, row = load_block(reader, shift, row, count, tally), row + count
            if kept > 0 and probing:
                _choose_shift(block, count, doubled, shift)
                break
            if kept <= 0:
                continue
            sums[ORDER] += sum_by_position(block, size - 1, shift[size - 1], reader.origin + row - count, count)
            if weighted:
                sums[LOG_WEIGHTS] += 2 * sum_of_logs(row_address(block, 0), count)
            for j in range(n_inputs):
                sums[SQUARES + j] += squares[j]
                for i in range(count if sums[SQUARES + j] == 0 else 0):
                    if block[j, i] != 0:  # its square underflowed
                        sums[SQUARES + j] = 1e-300
            for j in range(size if doubled else 0):
                norms[j] = math.sqrt(squares[j])
            look_ahead(reader, row, stop, ahead)
            add_dense_products(tiles, block, norms, size, count, doubled, ahead)
            if len(slots):
                find_cells(block, n_inputs - (slots.shape[1] - STRIDES), slots, count, cells)
                add_cell_products(gram, block, slots, cells, count, not weighted, (size, transposed, by_cell))

        outcome = _BAD_SHIFT
        if not probing:
            unpack_tiles(tiles, size, doubled, gram)
            for k in range(2 * n_cells):
                for j in range(size):
                    gram[k % 2, size + k // 2, j] = by_cell[k, j]
            clear(tiles)
            clear(by_cell)
            outcome = tally[OUTCOME] = FAULT if kept < 0 else _check(gram, shift, sums)
        if outcome == _BAD_SHIFT:  # go over the segment again, with the shift as it now is
            if not probing:
                clear(gram)
            clear(sums)
            clear(tally)
        clear(cursors)
        probing = outcome != _BAD_SHIFT
        s += probing
    release(arena)
