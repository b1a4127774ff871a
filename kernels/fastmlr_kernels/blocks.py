"""Load a cache-sized block of rows: shift it, weight it, and blank the rows that cannot be used.

Row j of a block holds input j. Input 0 is the weights: its row ends up as their square roots, which is
the weighted constant column, and is 0 for a dropped row.
"""

import math
from typing import NamedTuple

import numpy as np

from .codegen.memory import row_address
from .codegen.simd import LANES, constant, lane_numbers, lane_sum, padded_steps, store, vector_steps
from .codegen.tracing import DOUBLE, INT64, Array, Value, Variable, log, multiply_add, routine, sqrt, where
from .columns import ADDRESS, BLOCK_ROWS, EARLY_EIGHTHS, ITEM_SIZES, STOP, STORAGE, STRIDE, read_column, share_of_block
from .jit import FLOAT, Floats, Ints, helper, ints

BLOCK_STRIDE = BLOCK_ROWS + 8  # room for a vector of zeros; also keeps rows in different cache sets
SPARE_ROWS = 4  # tiles read past the last input, and the last row is scratch

# Columns of the `inputs` table. PIECE is -1 for absent weights. NaN in a MAY_MISS input drops its row.
PIECE, WEIGHTED, MAY_MISS = range(3)

# The `tally`: counts that add up over slices, then from MISSING on the NaNs of each input.
OUTCOME, FAULT_INPUT, FAULT_ROW, USED, ZERO_WEIGHT, REMOVED, FINGERPRINT, MISSING = range(8)

# The `sums`: of log(w), `sum_by_position` of the last dense column, then from SQUARES on of each input's squares.
LOG_WEIGHTS, ORDER, SQUARES = range(3)

# FINGERPRINT sums this to the power of each dropped position, so that one factor moves it to another origin.
FINGERPRINT_BASE = 0x2545F4914F6CDD1D
_POWERS = np.array([pow(FINGERPRINT_BASE, i, 2**64) for i in range(BLOCK_ROWS)], np.uint64).view(np.int64)

# What every kernel over rows takes first: pieces, inputs, removed and slots.
READER_ARGUMENTS = ints(2), ints(2), ints(1), ints(2)


class Reader(NamedTuple):
    pieces: Ints
    inputs: Ints
    removed: Ints  # sorted rows to leave out
    origin: int  # the source position of row 0
    cursors: Ints  # the piece that each input has reached
    block: Floats
    squares: Floats  # each input's sum of squares in the block


@routine()
def _fill_ones(row: Value, count: Value) -> None:
    for step in padded_steps(count):
        step.store(row, constant(1.0))


@routine()
def _zero_vector_at(address: Value) -> None:
    store(address, constant(0.0))


@routine(FLOAT)
def _take_roots(row: Value, count: Value) -> Value:
    """Replace each positive, finite weight by its root. Returns how many others there are."""
    usable_count = Variable(constant(0.0))
    for step in vector_steps(count):
        weight = step.load(row)
        usable = (weight > 0.0) & (weight < np.inf)
        step.store(row, where(usable, sqrt(weight), weight))
        usable_count.value += where(usable, constant(1.0), 0.0)
    return count.convert("sitofp", DOUBLE) - lane_sum(usable_count.value)


@routine(FLOAT)
def _drop_missing(row: Value, roots: Value, count: Value) -> Value:
    """Zero the roots where the row is NaN. Returns the number of NaNs."""
    missing = Variable(constant(0.0))
    for step in padded_steps(count):
        value = step.load(row)
        step.store(roots, where(value.equals(value), step.load(roots), 0.0))
        missing.value += where(value.equals(value), constant(0.0), 1.0)
    return lane_sum(missing.value)


@routine(FLOAT)
def _blank_dropped(row: Value, roots: Value, count: Value) -> Value:
    """Zero the row where the roots are 0. Returns its sum of squares."""
    squares = Variable(constant(0.0))
    for step in padded_steps(count):
        value = where(step.load(roots) > 0.0, step.load(row), 0.0)
        step.store(row, value)
        squares.value = multiply_add(value, value, squares.value)
    return lane_sum(squares.value)


@routine(FLOAT)
def sum_of_logs(roots: Value, count: Value) -> Value:
    """The sum of log(root) over positive roots, from exponents and a product of mantissas."""
    mantissas, exponents = Variable(constant(1.0)), Variable(constant(0))
    for step in padded_steps(count):
        root = step.load(roots)
        bits = where(root > 0.0, root, 1.0).convert("bitcast", INT64)
        mantissas.value *= ((bits & (2**52 - 1)) | (1023 << 52)).convert("bitcast", DOUBLE)
        exponents.value += (bits >> 52) - 1023
    product = math.prod(mantissas.value.lane(k) for k in range(LANES))
    return log(product) + lane_sum(exponents.value.convert("sitofp", DOUBLE)) * np.log(2.0)


@routine(FLOAT)
def sum_by_position(block: Array, j: Value, shift: Value, first: Value, count: Value) -> Value:
    """The sum of position x weight x input j, unshifted. Unlike the other sums, it shows rows changing places."""
    total = Variable(constant(0.0))
    for step in padded_steps(count):
        root, positions = step.load(block.at(0, 0)), (lane_numbers() + step.index + first).convert("sitofp", DOUBLE)
        value = multiply_add(root, shift, step.load(block.at(j, 0)))
        total.value = multiply_add(root * positions, value, total.value)
    return lane_sum(total.value)


@helper
def load_block(reader: Reader, shift: Floats, row: int, count: int, tally: Ints) -> int:
    """Fill reader.block from rows [row, row + count), and add to the tally. O(inputs x count).

    Returns the number of rows kept, or -1 with the input and row at fault in the tally: a weight that
    is negative, or a value in a kept row that is not finite.
    """
    pieces, inputs, removed, origin, cursors, block, squares = reader
    roots = row_address(block, 0)
    _fill_ones(roots, count)
    _zero_vector_at(roots + 8 * count)

    low, high = 0, len(removed)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if removed[middle] < row else (low, middle)
    n_removed = 0
    while low + n_removed < len(removed) and removed[low + n_removed] < row + count:
        block[0, removed[low + n_removed] - row] = 0.0
        n_removed += 1
    tally[REMOVED] += n_removed

    all_kept = n_removed == 0
    for j in range(len(inputs)):
        if inputs[j, PIECE] < 0:
            continue
        centre = shift[j] if j < len(shift) else 0.0
        piece = cursors[j] if cursors[j] else inputs[j, PIECE]
        weighted = inputs[j, WEIGHTED] != 0
        cursors[j], squares[j] = read_column(pieces, piece, row, count, centre, weighted, block, j)
        _zero_vector_at(row_address(block, j) + 8 * count)
        if j == 0 and _take_roots(roots, count):
            all_kept = False
            tally[ZERO_WEIGHT] -= n_removed
            for i in range(count):
                weight = block[0, i]
                if weight == 0:
                    tally[ZERO_WEIGHT] += 1
                elif weight != weight and inputs[0, MAY_MISS]:
                    tally[MISSING] += 1
                    block[0, i] = 0.0
                elif not 0 < weight < np.inf:
                    tally[FAULT_INPUT], tally[FAULT_ROW] = 0, row + i
                    return -1

    all_finite = True
    for j in range(1, len(inputs)):
        if not squares[j] < np.inf:
            all_finite = False
            if inputs[j, MAY_MISS]:
                tally[MISSING + j] += int(_drop_missing(row_address(block, j), roots, count))
    squares[0] = _blank_dropped(roots, roots, count)
    for j in range(1, 0 if all_finite else len(inputs)):
        squares[j] = _blank_dropped(row_address(block, j), roots, count)
        for i in range(0 if squares[j] < np.inf else count):
            if not abs(block[j, i]) < np.inf:
                tally[FAULT_INPUT], tally[FAULT_ROW] = j, row + i
                return -1

    kept = count
    if not (all_kept and all_finite):
        fingerprint, power, square, exponent = 0, 1, FINGERPRINT_BASE, origin + row
        while exponent:
            power, square, exponent = power * square if exponent & 1 else power, square * square, exponent >> 1
        for i in range(count):
            dropped = block[0, i] == 0
            fingerprint, kept = fingerprint + _POWERS[i] * dropped, kept - dropped
        fingerprint *= power
        tally[FINGERPRINT] += fingerprint
    tally[USED] += kept
    return kept


@helper
def look_ahead(reader: Reader, row: int, stop: int, ahead: Ints) -> None:
    """List, as (address, bytes per vector of rows), the memory of the block at `row` that is not yet on its way."""
    pieces, middle = reader.pieces, row + BLOCK_ROWS // 2
    for j in range(len(reader.inputs) if middle < stop else 0):
        if reader.inputs[j, PIECE] >= 0:
            piece = reader.cursors[j]
            while pieces[piece, STOP] <= middle:
                piece += 1
            stride, size = pieces[piece, STRIDE], ITEM_SIZES[pieces[piece, STORAGE]]
            skip = share_of_block(j, size, stride) + size * BLOCK_ROWS * EARLY_EIGHTHS // 8
            pace = size * LANES * (8 - EARLY_EIGHTHS) // 8
            ahead[j, 0], ahead[j, 1] = pieces[piece, ADDRESS] + row * stride + skip, pace


def move_fingerprint(tally: Ints, origin: int | Ints) -> None:
    """Make tallies that were counted from position 0 count from `origin`."""
    factor = np.power(np.array([FINGERPRINT_BASE], np.uint64), np.asarray(origin, np.uint64)[..., None])
    tally[..., FINGERPRINT : FINGERPRINT + 1].view(np.uint64)[...] *= factor
