"""The shifted cross-product of a slice of rows, straight from the columns' buffers."""

import math

from .blocks import (
    END,
    ORIGIN,
    SPARE_ROWS,
    START,
    Rows,
    add_log_weights,
    conclude,
    load_block,
    new_reader,
    restart,
)
from .cells import CellSpace, add_cell_products, count_cells, find_cells
from .codegen.memory import clear, leading_power_of_two, new_arena, release, zero_matrix, zero_table, zero_vector
from .codegen.simd import LANES
from .columns import BLOCK_ROWS, COPIES, PIECE, SEEN_SQUARES
from .jit import FLAG, Floats, Ints, helper, ints, kernel, record
from .prefetching import AHEAD_FIELDS, look_ahead
from .tally import FAULT, MOST, NEGATED_LEAST, OUT_OF_RANGE, OUTCOME, SQUARES, Products, TallyArrays
from .tiles import STREAMS, TILE_FIELDS, add_dense_products, count_tiles, unpack_tiles

PROBE_ROWS = 32
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-240, 1e250
# The error of a cross-product entry, relative to the norms of its two columns.
PLAIN_ERROR, DOUBLED_ERROR = 2.0**-52, 2.0**-97


@helper
def _choose_shift(block: Floats, count: int, doubled: bool, shift: Floats) -> None:
    """Set each shift near its column's mean, on a grid coarse enough that subtraction seldom rounds."""
    # Doubled precision has digits to spare, so it shifts only where that is exact.
    worth_shifting = 1024.0 if doubled else 1.0
    for j in range(1, len(shift)):
        weight = 0.0
        mean = 0.0
        variance = 0.0
        for i in range(count):
            root = block[0, i]
            if root > 0:
                distance = block[j, i] / root - mean
                weight += root * root
                share = root * root / weight
                mean += share * distance
                variance = (1 - share) * (variance + share * distance * distance)
        deviation = math.sqrt(variance)
        if abs(mean) > worth_shifting * deviation:
            grid = leading_power_of_two(deviation)
            if abs(mean) < grid * 2.0**52:
                shift[j] = int(mean / grid + math.copysign(0.5, mean)) * grid
            else:
                shift[j] = mean


@helper
def _zero_bad_shifts(gram: Floats, shift: Floats) -> bool:
    """Zero each shift that cost digits, because the first rows were unlike the rest. Returns whether any did."""
    has_zeroed = False
    for j in range(len(shift)):
        unshifted = gram[0, j, j] + shift[j] * (2 * gram[0, j, 0] + shift[j] * gram[0, 0, 0])
        if shift[j] != 0 and gram[0, j, j] > 16 * unshifted:
            shift[j] = 0.0
            has_zeroed = True
    return has_zeroed


@helper
def _check_sizes(total_weight: float, shift: Floats, tally: TallyArrays) -> None:
    """Make SQUARES about those of the unshifted inputs, and note if any are OUT_OF_RANGE."""
    counts, sums, peaks = tally
    for j in range(sums.shape[1]):
        if j < len(shift):
            sums[SQUARES, j] += shift[j] * shift[j] * total_weight
        if sums[SQUARES, j] == 0 and (peaks[MOST, j] > 0 or peaks[NEGATED_LEAST, j] > 0):
            sums[SQUARES, j] = 1e-300  # it underflowed
        if not (sums[SQUARES, j] == 0 or SMALLEST_SQUARES < sums[SQUARES, j] < LARGEST_SQUARES):
            counts[OUTCOME] = OUT_OF_RANGE


@kernel(record(Rows), ints(2), FLAG, record(Products))
def accumulate(rows: Rows, segments: Ints, doubled: bool, out: Products) -> None:
    """For each segment of the rows, Z'Z and the tally, where Z = sqrt(w) [1, dense - shift, indicators].

    `out` starts at zero, with a set for each segment.
    O(rows x (dense² + slots x (slots + dense))).
    """
    slots = rows.slots
    n_inputs = len(rows.inputs)
    n_dense = out.shift.shape[1]
    n_cells = out.cell_counts.shape[1]
    padded = (n_dense + LANES - 1) // LANES * LANES
    has_weights = rows.inputs[0, PIECE] >= 0
    is_counting = not has_weights and len(rows.copies) == 0
    probe_rows = PROBE_ROWS // 4 if doubled else PROBE_ROWS

    arena = new_arena()
    reader = new_reader(arena, rows)
    block = reader.block.values
    norms = zero_vector(arena, n_dense + SPARE_ROWS)
    tiles = zero_matrix(arena, count_tiles(n_dense), TILE_FIELDS)
    ahead = zero_table(arena, n_inputs + STREAMS, AHEAD_FIELDS)
    space = CellSpace(
        zero_table(arena, len(slots), BLOCK_ROWS),
        zero_matrix(arena, BLOCK_ROWS if len(slots) else 0, padded),
        zero_matrix(arena, 2 * n_cells, padded),
    )

    for s in range(len(segments)):
        start = segments[s, START]
        stop = segments[s, END]
        gram = out.gram[s]
        shift = out.shift[s]
        tally = TallyArrays(out.tallies.counts[s], out.tallies.sums[s], out.tallies.peaks[s])

        # The first few usable rows choose the shift.
        restart(reader, 0, tally)
        for row in range(start, stop, probe_rows):
            count = min(probe_rows, stop - row)
            n_kept = load_block(reader, shift, row, count, tally)
            if n_kept > 0:
                _choose_shift(block, count, doubled, shift)
            if n_kept != 0:
                break

        while True:
            restart(reader, segments[s, ORIGIN] + start, tally)
            for row in range(start, stop, BLOCK_ROWS):
                count = min(BLOCK_ROWS, stop - row)
                n_kept = load_block(reader, shift, row, count, tally)
                if n_kept < 0:
                    break
                if n_kept == 0:
                    continue
                if has_weights:
                    add_log_weights(reader, count, tally)
                if doubled:
                    for j in range(n_dense):
                        norms[j] = math.sqrt(reader.block.seen[j, SEEN_SQUARES])
                look_ahead(reader, row + count, stop, ahead)
                add_dense_products(tiles, block, norms, n_dense, count, doubled, ahead)
                if len(slots):
                    find_cells(block, n_inputs, slots, count, space.cells)
                    add_cell_products(gram, block, slots, count, n_dense, is_counting, space)
                    if not is_counting:
                        copies = reader.block.scratch[COPIES]
                        count_cells(block[0], copies, slots, space.cells, count, n_dense, out.cell_counts[s])

            unpack_tiles(tiles, n_dense, gram)
            for k in range(n_cells):
                for j in range(n_dense):
                    gram[0, n_dense + k, j] = space.by_cell[2 * k, j]
                    gram[1, n_dense + k, j] = space.by_cell[2 * k + 1, j]
            clear(tiles)
            clear(space.by_cell)
            if tally.counts[OUTCOME] == FAULT or not _zero_bad_shifts(gram, shift):
                break
            clear(gram)
            clear(out.cell_counts[s])

        conclude(reader, shift, tally)
        if tally.counts[OUTCOME] != FAULT:
            _check_sizes(gram[0, 0, 0], shift, tally)
        for j in range(n_dense + n_cells):
            error = DOUBLED_ERROR if doubled or j >= n_dense else PLAIN_ERROR
            out.noise[s, j] = error * gram[0, j, j]
            if is_counting and j >= n_dense:
                out.cell_counts[s, j - n_dense] = gram[0, j, j]
    release(arena)
