"""Load a cache-sized block of rows: shift it, weight it, blank the rows that cannot be used, and tally it.

Row j of a block holds input j. Input 0 is the weights: its row ends up as the square roots of weight x copies,
which is the weighted constant column, and is 0 for a row that is left out.
"""

import math
from typing import NamedTuple

import numpy as np

from .codegen.memory import clear, row_address, zero_ints, zero_matrix
from .codegen.simd import LANES, constant, lane_sum, padded_steps, vector_steps
from .codegen.tracing import (
    DOUBLE,
    INT64,
    Value,
    Variable,
    absolute,
    lanewise,
    log,
    multiply_add,
    routine,
    sqrt,
    where,
)
from .columns import (
    BLOCK_ROWS,
    COPIES,
    MAY_MISS,
    N_SCRATCH,
    N_SEEN,
    ONES,
    ORDERED,
    PIECE,
    POWERS,
    SEEN_GRAIN,
    SEEN_LEAST,
    SEEN_MOST,
    SEEN_SQUARES,
    SEEN_TOTAL,
    Block,
    read_columns,
    zero_vector_at,
)
from .jit import FLOAT, Floats, Floats1, Int, Ints, Ints2, inlined
from .precision import precision_shown
from .tally import (
    BAD_COPIES,
    CHOSEN,
    FAULT,
    FAULT_INPUT,
    FAULT_ROW,
    FINGERPRINT,
    FINGERPRINT_BASE,
    LOG_WEIGHTS,
    MISSING,
    MOST,
    NEGATED_LEAST,
    OBSERVATIONS,
    OFFERED,
    OUTCOME,
    PRECISION,
    SQUARES,
    TOTAL,
    USED,
    ZERO_WEIGHT,
    TallyArrays,
)

BLOCK_STRIDE = BLOCK_ROWS + 8  # room for a vector of zeros; also keeps rows in different cache sets
SPARE_ROWS = 4  # tiles read past the last input
MOST_COPIES = 2.0**40  # of one row, so that their sums stay exact
_FEW_DROPPED = 16  # rows of a block that are quicker to take out than to read the block without

# Columns of a `segments` table: rows [START, END) are tallied together, with row 0 at position ORIGIN.
ORIGIN, START, END = range(3)

_SUMS_OF_POWERS = np.append(0, POWERS.cumsum())
_with_sign = lanewise("copysign", 2)


class Rows(NamedTuple):
    """What every kernel over rows is given."""

    pieces: Ints2
    inputs: Ints2
    slots: Ints2
    copies: Floats1  # how many times each row counts, from row `first` on; empty if each counts once
    first: Int


class Reader(NamedTuple):
    """A kernel's place in its rows."""

    rows: Rows
    block: Block
    cursors: Ints  # the piece that each input has reached
    grains: Ints  # what each input has shown so far
    power: Ints  # one number: FINGERPRINT_BASE to the power of the next position
    dropped: Ints  # scratch, for a block's incomplete rows


@routine()
def fill_ones(row: Value, count: Value) -> None:
    for step in padded_steps(count):
        step.store(row, constant(1.0))


@routine(FLOAT)
def _take_roots(row: Value, count: Value) -> Value:
    """Replace each weight by its root, with the weight's sign. Returns how many are not positive and finite."""
    n_usable = Variable(constant(0.0))
    for step in vector_steps(count):
        weight = step.load(row)
        is_usable = (weight > 0.0) & (weight < np.inf)
        step.store(row, _with_sign(sqrt(absolute(weight)), weight))
        n_usable.value += where(is_usable, constant(1.0), 0.0)
    return count.to_float() - lane_sum(n_usable.value)


@routine(FLOAT)
def _drop_missing(row: Value, roots: Value, copies: Value, count: Value) -> Value:
    """Zero the roots where the row is NaN. Returns the sum of the copies there."""
    n_missing = Variable(constant(0.0))
    for step in padded_steps(count):
        value = step.load(row)
        is_present = value.equals(value)
        step.store(roots, step.load(roots) * where(is_present, 1.0, 0.0))  # a choice would become a masked store
        n_missing.value += where(is_present, 0.0, step.load(copies))
    return lane_sum(n_missing.value)


@routine(FLOAT)
def _sum_of_squares(row: Value, count: Value) -> Value:
    squares = Variable(constant(0.0))
    for step in padded_steps(count):
        value = step.load(row)
        squares.value = multiply_add(value, value, squares.value)
    return lane_sum(squares.value)


@routine(FLOAT)
def _sum_where_kept(row: Value, roots: Value, count: Value) -> Value:
    total = Variable(constant(0.0))
    for step in padded_steps(count):
        total.value += where(step.load(roots) > 0.0, step.load(row), 0.0)
    return lane_sum(total.value)


@routine(FLOAT)
def sum_of_logs(roots: Value, count: Value) -> Value:
    """The sum of log(root) over positive roots, from exponents and a product of mantissas."""
    mantissas = Variable(constant(1.0))
    exponents = Variable(constant(0))
    for step in padded_steps(count):
        root = step.load(roots)
        bits = where(root > 0.0, root, 1.0).convert("bitcast", INT64)
        mantissas.value *= ((bits & (2**52 - 1)) | (1023 << 52)).convert("bitcast", DOUBLE)
        exponents.value += bits.shift_in_zeros(52) - 1023
    product = math.prod(mantissas.value.lane(k) for k in range(LANES))
    return log(product) + lane_sum(exponents.value.to_float()) * np.log(2.0)


@inlined
def restart(reader: Reader, position: int, tally: TallyArrays) -> None:
    """Begin an empty tally, for rows from this position of the source on."""
    clear(tally.counts)
    clear(tally.sums)
    for j in range(len(reader.cursors)):
        reader.cursors[j] = reader.rows.inputs[j, PIECE]
        reader.grains[j] = 0
        tally.peaks[NEGATED_LEAST, j] = -math.inf
        tally.peaks[MOST, j] = -math.inf
    power = 1
    square = FINGERPRINT_BASE
    while position:
        if position & 1:
            power *= square
        square *= square
        position >>= 1
    reader.power[0] = power


@inlined
def conclude(reader: Reader, shift: Floats, tally: TallyArrays) -> None:
    """Finish the tally of the rows since `restart`."""
    for j in range(len(reader.cursors)):
        tally.peaks[PRECISION, j] = precision_shown(
            reader.grains[j], tally.peaks[NEGATED_LEAST, j], tally.peaks[MOST, j]
        )
        if j < len(shift):
            tally.sums[TOTAL, j] += shift[j] * tally.counts[OBSERVATIONS]


@inlined
def _note_fault(tally: TallyArrays, j: int, row: int) -> None:
    tally.counts[OUTCOME] = FAULT
    tally.counts[FAULT_INPUT] = j
    tally.counts[FAULT_ROW] = row


@inlined
def _take_copies(reader: Reader, row: int, count: int, tally: TallyArrays) -> int:
    """Put each row's copies in row 0 of the block, and in its scratch. Returns how many rows have any."""
    given = reader.rows.copies
    values = reader.block.values
    n_chosen = 0
    n_offered = 0.0
    for i in range(count):
        copies = given[row - reader.rows.first + i]
        if not (0 <= copies <= MOST_COPIES and copies == np.rint(copies)):
            _note_fault(tally, BAD_COPIES, row + i)
            return 0
        reader.block.scratch[COPIES, i] = copies
        values[0, i] = copies
        n_chosen += copies > 0
        n_offered += copies
    tally.counts[OFFERED] += int(n_offered)
    return n_chosen


@inlined
def _drop_bad_weights(reader: Reader, row: int, count: int, tally: TallyArrays) -> None:
    """Count the weights that are zero, and make those that are missing zero. A negative one is a fault."""
    roots = reader.block.values[0]
    copies = reader.block.scratch[COPIES]
    for i in range(count):
        if roots[i] == 0:
            tally.counts[ZERO_WEIGHT] += int(copies[i])
        elif math.isnan(roots[i]) and reader.rows.inputs[0, MAY_MISS]:
            tally.sums[MISSING, 0] += copies[i]
            roots[i] = 0.0
        elif not 0 < roots[i] < np.inf:
            _note_fault(tally, 0, row + i)
            return


@inlined
def _drop_incomplete_rows(reader: Reader, count: int, tally: TallyArrays) -> None:
    values, seen, _, scratch = reader.block
    for j in range(1, len(seen)):
        if reader.rows.inputs[j, MAY_MISS] and not seen[j, SEEN_SQUARES] < np.inf:
            roots = row_address(values, 0)
            tally.sums[MISSING, j] += _drop_missing(row_address(values, j), roots, row_address(scratch, COPIES), count)


@inlined
def _take_out(reader: Reader, j: int, centre: float, dropped: Ints) -> bool:
    """Blank these rows of an unweighted input, and take them out of its sums.

    Returns False if it must be read again instead: they may have set its extremes or its grain, or most of its squares.
    """
    values = reader.block.values[j]
    seen = reader.block.seen[j]
    if reader.rows.inputs[j, ORDERED] or seen[SEEN_GRAIN] != reader.grains[j] or not seen[SEEN_SQUARES] < np.inf:
        return False
    total = 0.0
    squares = 0.0
    for k in range(len(dropped)):
        value = values[dropped[k]]
        if not seen[SEEN_LEAST] - centre < value < seen[SEEN_MOST] - centre:
            return False
        values[dropped[k]] = 0.0
        total += value
        squares += value * value
    if 2 * squares > seen[SEEN_SQUARES]:
        return False
    seen[SEEN_TOTAL] -= total
    seen[SEEN_SQUARES] -= squares
    return True


@inlined
def _leave_out_dropped_rows(reader: Reader, shift: Floats, row: int, count: int, was_plain: bool) -> bool:
    """Make each input as if it had been read after its roots were zeroed. Returns whether all are now finite."""
    pieces = reader.rows.pieces
    inputs = reader.rows.inputs
    n_dropped = 0
    for i in range(count):  # without a branch, which would be mispredicted
        reader.dropped[n_dropped] = i
        n_dropped += reader.block.values[0, i] == 0
    is_finite = True
    for j in range(1, len(inputs)):
        centre = shift[j] if j < len(shift) else 0.0
        if was_plain and n_dropped <= _FEW_DROPPED and _take_out(reader, j, centre, reader.dropped[:n_dropped]):
            continue
        reader.block.seen[j, SEEN_GRAIN] = reader.grains[j]
        if not read_columns(pieces, inputs, reader.cursors, (j, j + 1), row, count, shift, False, reader.block):
            is_finite = False
    return is_finite


@inlined
def _find_fault(block: Block, row: int, count: int, tally: TallyArrays) -> None:
    """Note the first value that is not finite. There is none if only its square overflowed."""
    for j in range(1, len(block.seen)):
        for i in range(count):
            if not abs(block.values[j, i]) < np.inf:
                _note_fault(tally, j, row + i)
                return


@inlined
def _add_to_tally(reader: Reader, count: int, is_whole: bool, power: int, tally: TallyArrays) -> int:
    """Returns the number of rows kept. `is_whole` says that each row is there once."""
    values, seen, hashes, scratch = reader.block
    counts, sums, peaks = tally
    n_kept = count
    n_observations = count
    fingerprint = _SUMS_OF_POWERS[count]
    if not is_whole:
        n_kept = 0
        fingerprint = 0
        for i in range(count):  # without a branch, so that it is vectorised
            is_kept = values[0, i] > 0
            n_kept += is_kept
            fingerprint += POWERS[i] * is_kept
        n_observations = n_kept
        if len(reader.rows.copies):
            n_observations = int(_sum_where_kept(row_address(scratch, COPIES), row_address(values, 0), count))
    counts[USED] += n_kept
    counts[OBSERVATIONS] += n_observations
    counts[FINGERPRINT] += fingerprint * power

    seen[0, SEEN_SQUARES] = n_observations
    if reader.rows.inputs[0, PIECE] >= 0:
        seen[0, SEEN_SQUARES] = _sum_of_squares(row_address(values, 0), count)
    sums[SQUARES, 0] += seen[0, SEEN_SQUARES]
    for j in range(1, len(seen)):
        reader.grains[j] = int(seen[j, SEEN_GRAIN])
        counts[FINGERPRINT + j] += hashes[j] * power
        sums[SQUARES, j] += seen[j, SEEN_SQUARES]
        sums[TOTAL, j] += seen[j, SEEN_TOTAL]
        if -seen[j, SEEN_LEAST] > peaks[NEGATED_LEAST, j]:
            peaks[NEGATED_LEAST, j] = -seen[j, SEEN_LEAST]
        if seen[j, SEEN_MOST] > peaks[MOST, j]:
            peaks[MOST, j] = seen[j, SEEN_MOST]
    return n_kept


@inlined
def load_block(reader: Reader, shift: Floats, row: int, count: int, tally: TallyArrays) -> int:
    """Fill reader.block from the next rows, [row, row + count), and add them to the tally. O(inputs x count).

    Returns the number of rows kept, or -1 with the input and row at fault in the tally: copies that are not a count,
    a weight that is negative, or a value in a kept row that is not finite.
    """
    pieces = reader.rows.pieces
    inputs = reader.rows.inputs
    block = reader.block
    roots = row_address(block.values, 0)
    has_copies = len(reader.rows.copies) > 0
    has_weights = inputs[0, PIECE] >= 0
    power = reader.power[0]
    reader.power[0] = power * POWERS[count]

    if has_copies:
        n_chosen = _take_copies(reader, row, count, tally)
        tally.counts[CHOSEN] += n_chosen
        if n_chosen == 0:
            return -1 if tally.counts[OUTCOME] == FAULT else 0
    else:
        fill_ones(roots, count)
        tally.counts[CHOSEN] += count
        tally.counts[OFFERED] += count

    is_whole = not has_copies
    if has_weights:
        read_columns(pieces, inputs, reader.cursors, (0, 1), row, count, shift, not has_copies, block)
    zero_vector_at(roots + 8 * count)
    if (has_weights or has_copies) and _take_roots(roots, count):
        is_whole = False
        _drop_bad_weights(reader, row, count, tally)
        if tally.counts[OUTCOME] == FAULT:
            return -1

    is_plain = is_whole and not has_weights
    for j in range(1, len(inputs)):
        block.seen[j, SEEN_GRAIN] = reader.grains[j]
    if not read_columns(pieces, inputs, reader.cursors, (1, len(inputs)), row, count, shift, is_plain, block):
        is_whole = False
        _drop_incomplete_rows(reader, count, tally)
        if not _leave_out_dropped_rows(reader, shift, row, count, is_plain):
            _find_fault(block, row, count, tally)
    if tally.counts[OUTCOME] == FAULT:
        return -1
    return _add_to_tally(reader, count, is_whole, power, tally)


@inlined
def add_log_weights(reader: Reader, count: int, tally: TallyArrays) -> None:
    """Add the block's sum of copies * log(weight)."""
    values = reader.block.values
    scratch = reader.block.scratch
    if len(reader.rows.copies) == 0:
        tally.sums[LOG_WEIGHTS, 0] += 2 * sum_of_logs(row_address(values, 0), count)
        return
    for i in range(count):
        root = values[0, i]
        if root > 0:
            tally.sums[LOG_WEIGHTS, 0] += scratch[COPIES, i] * math.log(root * root / scratch[COPIES, i])


@inlined
def new_reader(arena: int, rows: Rows) -> Reader:
    n_inputs = len(rows.inputs)
    block = Block(
        zero_matrix(arena, n_inputs + SPARE_ROWS, BLOCK_STRIDE),
        zero_matrix(arena, n_inputs, N_SEEN),
        zero_ints(arena, n_inputs),
        zero_matrix(arena, N_SCRATCH, BLOCK_STRIDE),
    )
    fill_ones(row_address(block.scratch, COPIES), BLOCK_ROWS)
    fill_ones(row_address(block.scratch, ONES), BLOCK_ROWS)
    cursors = zero_ints(arena, n_inputs)
    grains = zero_ints(arena, n_inputs)
    return Reader(rows, block, cursors, grains, zero_ints(arena, 1), zero_ints(arena, BLOCK_ROWS))
