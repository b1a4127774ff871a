"""Indicator columns, held as one cell number and one value per row.

A slot is a set of columns of which each row touches one: a categorical term, perhaps times a number.
Row s of the `slots` table is (first column, block row of the value, then the stride of each code).
"""

from typing import NamedTuple

from .codegen.memory import leading_power_of_two, new_arena, release, row_address, zero_matrix
from .codegen.simd import LANES, VECTOR_BYTES, Step, constant, load, padded_steps, store, vector_steps
from .codegen.tracing import INT64, Array, Value, Variable, absolute, loop, multiply_add, routine, when
from .columns import gather
from .doubled import Pair, add, exact_product, increase
from .jit import Floats, Ints, helper, inlined

FIRST_COLUMN, VALUE_ROW, STRIDES = range(3)


class CellSpace(NamedTuple):
    """Work space for the products of indicators."""

    cells: Ints  # (slots, rows): the column that each row touches
    transposed: Floats  # (rows, padded dense)
    by_cell: Floats  # rows 2k and 2k + 1 are the doubled products of indicator k with the dense columns


@routine()
def _add_multiples(codes: Value, stride: Value, count: Value, cells: Value) -> None:
    """cells += stride * codes, from floats to integers. A whole number plus 2**52 is the low bits of that float."""
    for step in vector_steps(count):
        biased = multiply_add(step.load(codes), stride.to_float(), 2.0**52)
        step.store(cells, step.load(cells, INT64) + (biased.convert("bitcast", INT64) & (2**52 - 1)))


@helper
def find_cells(block: Floats, n_inputs: int, slots: Ints, count: int, cells: Ints) -> None:
    """cells[s, i] = the column that row i touches in slot s, from the codes, which are the last inputs."""
    n_codes = slots.shape[1] - STRIDES
    for s in range(len(slots)):
        first = slots[s, FIRST_COLUMN]
        for i in range(count):
            cells[s, i] = first
        for c in range(n_codes):
            stride = slots[s, STRIDES + c]
            if stride:
                _add_multiples(row_address(block, n_inputs - n_codes + c), stride, count, row_address(cells, s))


def _add_to_cell(by_cell: Array, k: Value, step: Step, amount: Pair) -> None:
    high = by_cell.at(2 * k, 0)
    low = by_cell.at(2 * k + 1, 0)
    total = add((step.load(high), step.load(low)), amount)
    step.store(high, total[0])
    step.store(low, total[1])


@routine()
def _add_scaled_row(by_cell: Array, k: Value, value: Value, row: Value, size: Value) -> None:
    for step in padded_steps(size):
        _add_to_cell(by_cell, k, step, exact_product(value, step.load(row)))


@routine()
def _sum_rows_by_cell(
    gram: Array, space: tuple[Array, Array, Array], partial: Array, count: Value, n_dense: Value
) -> None:
    """by_cell[cell] += the transposed rows in that cell, and gram[cell, cell] += their number.

    Each value is split once: into a part on a grid so coarse that sums of such parts are exact, and a remainder below
    2**-51 of the column's absolute sum. A cell then takes two plain additions a row, in place of a doubled one.
    They go to `partial` (cells, 2 x LANES), which starts and ends at zero.
    """
    cells, transposed, by_cell = space
    for step in padded_steps(n_dense):
        bound = Variable(constant(0.0))
        with loop(count) as i:
            bound.value += absolute(step.load(transposed.at(i, 0)))
        bias = 4.0 * leading_power_of_two(bound.value)

        with loop(count) as i:
            values = step.load(transposed.at(i, 0))
            on_grid = (values + bias) - bias
            remainders = values - on_grid
            with loop(cells.shape[0]) as s:
                sums = partial.at(0, 0) + (cells[s, i] - n_dense) * (2 * VECTOR_BYTES)
                store(sums, load(sums) + on_grid)
                store(sums + VECTOR_BYTES, load(sums + VECTOR_BYTES) + remainders)

        with loop(partial.shape[0]) as k:
            with when(step.index.equals(0)):  # the first dense column is the constant
                gram[0, n_dense + k, n_dense + k] += partial[k, 0]
            sums = partial.at(k, 0)
            _add_to_cell(by_cell, k, step, (load(sums), load(sums + VECTOR_BYTES)))
            store(sums, constant(0.0))
            store(sums + VECTOR_BYTES, constant(0.0))


@routine()
def _count_pairs(gram: Array, cells: Array, block: Array, count: Value) -> None:
    """gram[cells[s, i], cells[t, i]] += block[0, i], which is 1 or 0, for each row i and each t < s."""
    with loop(cells.shape[0]) as s, loop(s) as t, loop(count) as i:
        gram[0, cells[s, i], cells[t, i]] += block[0, i]


@inlined
def _are_indicators_alone(slots: Ints) -> bool:
    for s in range(len(slots)):  # noqa: SIM110 (Numba has no all())
        if slots[s, VALUE_ROW] != 0:
            return False
    return True


@helper
def add_cell_products(
    gram: Floats, block: Floats, slots: Ints, count: int, n_dense: int, is_counting: bool, space: CellSpace
) -> None:
    """Add each row's products of slots with slots to `gram`, and with the dense columns to space.by_cell.

    `is_counting` says that every weight is 1, so that products of indicators are exact.
    O(count x slots x (slots + dense)), always in doubled precision.
    """
    cells, transposed, by_cell = space
    for i in range(count):
        gather(row_address(block, 0) + 8 * i, block.strides[0], 8, n_dense, row_address(transposed, i))

    n_cells = len(by_cell) // 2
    has_few_cells = 2 * n_cells <= count * len(slots)  # so that a pass over all of them costs little
    if is_counting and has_few_cells and _are_indicators_alone(slots):
        arena = new_arena()
        _sum_rows_by_cell(gram, space, zero_matrix(arena, n_cells, 2 * LANES), count, n_dense)
        release(arena)
        _count_pairs(gram, cells, block, count)
        return

    for i in range(count):
        if block[0, i] == 0:
            continue
        for s in range(len(slots)):
            cell = cells[s, i]
            value = block[slots[s, VALUE_ROW], i]
            _add_scaled_row(by_cell, cell - n_dense, value, row_address(transposed, i), n_dense)
            for t in range(s + 1):
                if is_counting and slots[s, VALUE_ROW] == slots[t, VALUE_ROW] == 0:
                    gram[0, cell, cells[t, i]] += 1.0
                else:
                    increase(gram, cell, cells[t, i], exact_product(value, block[slots[t, VALUE_ROW], i]))


@helper
def count_cells(
    roots: Floats, copies: Floats, slots: Ints, cells: Ints, count: int, n_dense: int, counts: Floats
) -> None:
    """counts[cell - n_dense] += copies, for each kept row and each slot that no number multiplies."""
    for s in range(len(slots)):
        if slots[s, VALUE_ROW] == 0:
            for i in range(count):
                if roots[i] > 0:
                    counts[cells[s, i] - n_dense] += copies[i]
