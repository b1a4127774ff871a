"""Sums of rows by level, in doubled precision, and the reverse: each row's share of its levels' effects."""

from typing import Annotated, NamedTuple

import numpy as np

from ..blocks import Rows, load_block, new_reader, restart
from ..cells import VALUE_ROW, find_cells
from ..codegen.memory import new_arena, release, zero_matrix, zero_table, zero_vector
from ..codegen.simd import constant, lane_sum, padded_steps, prefetch
from ..codegen.tracing import Array, Value, Variable, larger, loop, multiply_add, routine, smaller, when
from ..columns import BLOCK_ROWS, COPIES, PIECE
from ..doubled import add, exact_product, multiply
from ..identifiers import Codes, codes
from ..jit import FLOAT, Floats, Floats2, Floats3, Ints1, floats, kernel, record
from ..tally import TallyArrays
from .tables import Group, add_to_level, groups, level_at, load_group

# Columns of a level's sums. Those of the layout start at WEIGHT, since its first is the constant.
OBSERVATIONS, WEIGHT = range(2)
_ROWS_AHEAD = 32  # a level's sums are fetched this long before they are needed


class LevelsOfRows(NamedTuple):
    """Which levels some rows have, and where their results go."""

    codes: Annotated[Codes, codes(2)]  # (factors, rows), and ABSENT in a row that is not used
    firsts: Ints1  # where each factor's levels begin in `sums`
    sums: Floats3  # (levels, 2, padded)
    weights: Floats2  # (rows, 2), doubled; or empty if they are not wanted


@routine()
def _fetch_level(sums: Array, level: Value) -> None:
    for column in groups(sums.shape[2]):
        prefetch(sums.at(level, 0, column))
        prefetch(sums.at(level, 1, column))


def _weighted(row: Group, root: Value, shift: Group) -> tuple[Group, Group]:
    """root * (row + root * shift), doubled."""
    weight = exact_product(root, root)
    terms = [add(exact_product(root, x), multiply(weight, (s, constant(0.0)))) for x, s in zip(row, shift, strict=True)]
    return [high for high, _ in terms], [low for _, low in terms]


@routine()
def _add_block(
    rows: tuple[Array, Value], first: Value, roots: Array, laid_out: Array, shift: Array, is_plain: Value, sums: Array
) -> None:
    """sums[first + levels] += roots * (laid_out + roots * shift). If `is_plain`, roots are 0 or 1, and shifts 0.

    `rows` has the levels of the block's rows and of all that follow, and the number of the block's.
    """
    levels, count = rows
    for column in groups(sums.shape[2]):
        for as_plain in True, False:
            with when(is_plain.equals(as_plain)), loop(count) as i:
                coming = first + larger(level_at(levels, smaller(i + _ROWS_AHEAD, levels.shape[0] - 1)), 0)
                prefetch(sums.at(coming, 0, column))
                prefetch(sums.at(coming, 1, column))
                level = level_at(levels, i)
                with when(level >= 0):
                    row = load_group(laid_out.at(i, column))
                    if as_plain:
                        add_to_level(sums, first + level, column, row)
                    else:
                        high, low = _weighted(row, roots[i], load_group(shift.at(column)))
                        add_to_level(sums, first + level, column, high, low)


@routine()
def _add_level(sums: Array, level: Value, more: Array, k: Value) -> None:
    """sums[level] += more[k], for doubled tables."""
    high = sums.at(level, 0, 0)
    low = sums.at(level, 1, 0)
    for step in padded_steps(sums.shape[2]):
        term = step.load(more.at(k, 0, 0)), step.load(more.at(k, 1, 0))
        total = add((step.load(high), step.load(low)), term)
        step.store(high, total[0])
        step.store(low, total[1])


@routine()
def _copy_to_column(block: Array, j: Value, count: Value, laid_out: Array, column: Value) -> None:
    with loop((count + 3) // 4) as four:  # both have room for a few more
        for k in range(4):
            laid_out[4 * four + k, column] = block[j, 4 * four + k]


@kernel(record(Rows), floats(1), record(TallyArrays), record(LevelsOfRows))
def sum_by_level(rows: Rows, shift: Floats, tally: TallyArrays, out: LevelsOfRows) -> None:
    """out.sums += D'W [copies / w, 1, dense, indicators], for the rows from rows.first on, which have no faults.

    The values are those whose cross-product `accumulate` made with this shift, to the bit, with the shift put back
    exactly. `tally` is work space. O(rows x factors x columns).
    """
    slots = rows.slots
    n_rows = out.codes.shape[1]
    padded = out.sums.shape[2]
    arena = new_arena()
    reader = new_reader(arena, rows)
    block = reader.block.values
    roots = block[0]
    copies = reader.block.scratch[COPIES]
    cells = zero_table(arena, len(slots), BLOCK_ROWS)
    laid_out = zero_matrix(arena, BLOCK_ROWS, padded)
    padded_shift = zero_vector(arena, padded)
    is_plain = rows.inputs[0, PIECE] < 0 and len(rows.copies) == 0
    for j in range(len(shift)):
        padded_shift[WEIGHT + j] = shift[j]
        is_plain &= shift[j] == 0

    restart(reader, 0, tally)
    for start in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - start)
        if load_block(reader, shift, rows.first + start, count, tally) <= 0:
            continue
        for j in range(len(shift)):
            _copy_to_column(block, j, count, laid_out, WEIGHT + j)
        if is_plain:
            _copy_to_column(block, 0, count, laid_out, OBSERVATIONS)
        else:
            for i in range(count):
                laid_out[i, OBSERVATIONS] = copies[i] / roots[i] if roots[i] > 0 else 0.0
        if len(out.weights):
            for i in range(count):
                out.weights[start + i, 0], out.weights[start + i, 1] = exact_product(roots[i], roots[i])

        find_cells(block, len(rows.inputs), slots, count, cells)
        for s in range(len(slots)):
            for i in range(count):
                laid_out[i, WEIGHT + cells[s, i]] = block[slots[s, VALUE_ROW], i]
        for f in range(len(out.codes)):
            _add_block((out.codes[f, start:], count), out.firsts[f], roots, laid_out, padded_shift, is_plain, out.sums)
        for s in range(len(slots)):
            for i in range(count):
                laid_out[i, WEIGHT + cells[s, i]] = 0.0
    release(arena)


@kernel(floats(3), codes(1), floats(3))
def add_levels(sums: Floats, levels: Codes, more: Floats) -> None:
    """sums[levels] += more, for doubled tables of one width. O(size of more)."""
    for k in range(len(levels)):
        if k + _ROWS_AHEAD < len(levels):
            _fetch_level(sums, np.int64(levels[k + _ROWS_AHEAD]))
        _add_level(sums, np.int64(levels[k]), more, k)


@routine(FLOAT)
def _dot(table: Array, level: Value, weights: Array, k: Value) -> Value:
    total = Variable(constant(0.0))
    for step in padded_steps(table.shape[1]):
        total.value = multiply_add(step.load(table.at(level, 0)), step.load(weights.at(k, 0)), total.value)
    return lane_sum(total.value)


@kernel(floats(2), floats(2), floats(2))
def combine_columns(table: Floats, weights: Floats, out: Floats) -> None:
    """out = table @ weights.T, on this thread alone: BLAS's would spin through the next pass. O(levels x weights)."""
    for level in range(len(table)):
        for k in range(len(weights)):
            out[level, k] = _dot(table, level, weights, k)


def _emit_subtraction(values: Array, first: Value, levels: Array, effects: Array, n_rows: int) -> None:
    """Several rows share each step of the loop over the results, which is too short to pay for itself."""
    rows = [first + k for k in range(n_rows)]
    roots = [values[0, i] for i in rows]
    own_levels = [larger(level_at(levels, i), 0) for i in rows]
    with loop(effects.shape[1]) as j:
        for i, root, level in zip(rows, roots, own_levels, strict=True):
            values[1 + j, i] = multiply_add(-root, effects[level, j], values[1 + j, i])


@routine()
def _subtract_from_eight(values: Array, first: Value, levels: Array, effects: Array) -> None:
    for k in range(8):
        coming = larger(level_at(levels, smaller(first + (k + _ROWS_AHEAD), levels.shape[0] - 1)), 0)
        prefetch(effects.at(coming, 0))
        prefetch(effects.at(coming, effects.shape[1] - 1))
    _emit_subtraction(values, first, levels, effects, 8)


@routine()
def _subtract_from_one(values: Array, i: Value, levels: Array, effects: Array) -> None:
    _emit_subtraction(values, i, levels, effects, 1)


@kernel(floats(2), codes(1), floats(2))
def subtract_effects(values: Floats, levels: Codes, effects: Floats) -> None:
    """values[1 : 1 + k] -= values[0] * effects[levels].T, for effects (levels, k). ABSENT is as 0. O(rows x k)."""
    n_in_eights = len(levels) // 8 * 8
    for first in range(0, n_in_eights, 8):
        _subtract_from_eight(values, first, levels, effects)
    for i in range(n_in_eights, len(levels)):
        _subtract_from_one(values, i, levels, effects)
