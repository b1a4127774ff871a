"""Indicator columns, held as one cell number and one value per row.

A slot is a set of columns of which each row touches one: a categorical term, perhaps times a number.
Row s of the `slots` table is (first column, block row of the value, then the stride of each code).
"""

from typing import NamedTuple

from .codegen.memory import row_address
from .codegen.simd import padded_steps
from .codegen.tracing import Array, Value, routine
from .columns import gather
from .doubled import add, exact_product, increase
from .jit import Floats, Ints, helper

FIRST_COLUMN, VALUE_ROW, STRIDES = range(3)


class CellSpace(NamedTuple):
    """Work space for the products of indicators."""

    cells: Ints  # (slots, rows): the column that each row touches
    transposed: Floats  # (rows, padded dense)
    by_cell: Floats  # rows 2k and 2k + 1 are the doubled products of indicator k with the dense columns


@helper
def find_cells(block: Floats, n_inputs: int, slots: Ints, count: int, cells: Ints) -> None:
    """cells[s, i] = the column that row i touches in slot s, from the codes, which are the last inputs."""
    n_codes = slots.shape[1] - STRIDES
    for s in range(len(slots)):
        first = slots[s, FIRST_COLUMN]
        for i in range(count):
            cells[s, i] = first
        for c in range(n_codes):
            stride = float(slots[s, STRIDES + c])
            if stride:
                for i in range(count):
                    cells[s, i] += int(stride * block[n_inputs - n_codes + c, i])


@routine()
def _add_scaled_row(by_cell: Array, cell: Value, value: Value, row: Value, size: Value) -> None:
    high = by_cell.at(2 * cell, 0)
    low = by_cell.at(2 * cell + 1, 0)
    for step in padded_steps(size):
        total = add((step.load(high), step.load(low)), exact_product(value, step.load(row)))
        step.store(high, total[0])
        step.store(low, total[1])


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
