"""Sums of rows by level, in doubled precision, and the reverse: each row's share of its levels' effects."""

from typing import Annotated, NamedTuple

import numpy as np

from ..blocks import Rows, load_block, new_reader, restart
from ..cells import VALUE_ROW, find_cells
from ..codegen.memory import address_of, new_arena, release, row_address, zero_matrix, zero_table, zero_vector
from ..codegen.simd import constant, padded_steps, prefetch
from ..codegen.tracing import Array, Value, routine
from ..columns import BLOCK_ROWS, COPIES
from ..doubled import add, exact_product, exact_sum, multiply
from ..identifiers import ABSENT, Codes, codes
from ..jit import Floats, Floats2, Floats3, Ints1, floats, inlined, kernel, record
from ..tally import TallyArrays

# Columns of a level's sums. Those of the layout start at WEIGHT, since its first is the constant.
OBSERVATIONS, WEIGHT = range(2)
_ROWS_AHEAD = 12  # a level's sums are fetched this long before they are needed


class LevelsOfRows(NamedTuple):
    """Which levels some rows have, and where their results go."""

    codes: Annotated[Codes, codes(2)]  # (factors, rows), and ABSENT in a row that is not used
    firsts: Ints1  # where each factor's levels begin in `sums`
    sums: Floats3  # (levels, 2, padded)
    weights: Floats2  # (rows, 2), doubled; or empty if they are not wanted


@routine()
def _fetch_level(sums: Array, level: Value) -> None:
    start = sums.at(level, 0, 0)
    for step in padded_steps(sums.shape[2]):
        prefetch(start + 16 * step.index)


@routine()
def _add_plain_row(sums: Array, level: Value, row: Value) -> None:
    """sums[level] += row. The low part is left to grow, which costs a few of its bits and halves the work."""
    high = sums.at(level, 0, 0)
    low = sums.at(level, 1, 0)
    for step in padded_steps(sums.shape[2]):
        total, lost = exact_sum(step.load(high), step.load(row))
        step.store(high, total)
        step.store(low, step.load(low) + lost)


@routine()
def _add_weighted_row(sums: Array, level: Value, row: Value, root: Value, shift: Value) -> None:
    """sums[level] += root * (row + root * shift)."""
    high = sums.at(level, 0, 0)
    low = sums.at(level, 1, 0)
    weight = exact_product(root, root)
    for step in padded_steps(sums.shape[2]):
        term = add(exact_product(root, step.load(row)), multiply(weight, (step.load(shift), constant(0.0))))
        total = add((step.load(high), step.load(low)), term)
        step.store(high, total[0])
        step.store(low, total[1])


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


@inlined
def _add_block(
    levels: Codes, first: int, roots: Floats, laid_out: Floats, shift: Floats, is_shifted: bool, sums: Floats
) -> None:
    for i in range(len(levels)):
        if i + _ROWS_AHEAD < len(levels) and levels[i + _ROWS_AHEAD] > 0:
            _fetch_level(sums, first + levels[i + _ROWS_AHEAD])
        if levels[i] == ABSENT:
            continue
        if roots[i] == 1 and not is_shifted:
            _add_plain_row(sums, first + levels[i], row_address(laid_out, i))
        else:
            _add_weighted_row(sums, first + levels[i], row_address(laid_out, i), roots[i], address_of(shift))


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
    is_shifted = False
    for j in range(len(shift)):
        padded_shift[WEIGHT + j] = shift[j]
        is_shifted |= shift[j] != 0

    restart(reader, 0, tally)
    for start in range(0, n_rows, BLOCK_ROWS):
        count = min(BLOCK_ROWS, n_rows - start)
        if load_block(reader, shift, rows.first + start, count, tally) <= 0:
            continue
        for j in range(len(shift)):
            for i in range(count):
                laid_out[i, WEIGHT + j] = block[j, i]
        for i in range(count):
            laid_out[i, OBSERVATIONS] = copies[i] / roots[i] if 0 < roots[i] != 1 else copies[i]
        if len(out.weights):
            for i in range(count):
                out.weights[start + i, 0], out.weights[start + i, 1] = exact_product(roots[i], roots[i])

        find_cells(block, len(rows.inputs), slots, count, cells)
        for s in range(len(slots)):
            for i in range(count):
                laid_out[i, WEIGHT + cells[s, i]] = block[slots[s, VALUE_ROW], i]
        for f in range(len(out.codes)):
            levels = out.codes[f, start : start + count]
            _add_block(levels, out.firsts[f], roots, laid_out, padded_shift, is_shifted, out.sums)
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


@kernel(floats(2), codes(1), floats(2))
def subtract_effects(values: Floats, levels: Codes, effects: Floats) -> None:
    """values[1 : 1 + k] -= values[0] * effects[levels].T where the level is not ABSENT, for effects (levels, k).

    O(rows x k).
    """
    for start in range(0, len(levels), BLOCK_ROWS):
        stop = min(start + BLOCK_ROWS, len(levels))
        roots = values[0, start:stop]
        own_levels = levels[start:stop]
        for j in range(effects.shape[1]):
            results = values[1 + j, start:stop]
            for i in range(len(results)):
                results[i] -= roots[i] * effects[max(own_levels[i], 0), j]
