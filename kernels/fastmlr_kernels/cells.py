"""Indicator columns, held as one cell number and one value per row.

A slot is a set of columns of which each row touches one: a categorical term, perhaps times a number.
Row s of the `slots` table is (first column, block row of the value, then the stride of each code).
"""

from .codegen.memory import row_address
from .codegen.simd import padded_steps
from .codegen.tracing import Array, Value, routine
from .columns import gather
from .doubled import add, exact_product, increase
from .jit import Floats, Ints, helper

FIRST_COLUMN, VALUE_ROW, STRIDES = range(3)


@helper
def find_cells(block: Floats, first_code: int, slots: Ints, count: int, cells: Ints) -> None:
    """cells[s, i] = the column that row i touches in slot s, from codes in block[first_code:]."""
    for s in range(len(slots)):
        first = slots[s, FIRST_COLUMN]
        for i in range(count):
            cells[s, i] = first
        for c in range(slots.shape[1] - STRIDES):
            stride = float(slots[s, STRIDES + c])
            for i in range(count if stride else 0):
                cells[s, i] += int(stride * block[first_code + c, i])


@routine()
def _add_scaled_row(by_cell: Array, cell: Value, value: Value, row: Value, size: Value) -> None:
    parts = by_cell.at(2 * cell, 0), by_cell.at(2 * cell + 1, 0)
    for step in padded_steps(size):
        total = add(tuple(map(step.load, parts)), exact_product(value, step.load(row)))
        for address, part in zip(parts, total, strict=True):
            step.store(address, part)


@helper
def add_cell_products(
    gram: Floats, block: Floats, slots: Ints, cells: Ints, count: int, counting: bool, dense: tuple[int, Floats, Floats]
) -> None:
    """Add each row's products of slots with slots to `gram`, and with dense columns to `by_cell`.

    `dense` is (their number, scratch for the transposed block, by_cell). Rows 2k and 2k + 1 of by_cell
    are the doubled sums for the k-th indicator column. `counting` says that the constant is 1, so that
    products of indicators are exact. O(count x slots x (slots + dense)), always in doubled precision.
    """
    size, rows, by_cell = dense
    for i in range(count):
        gather(row_address(block, 0) + 8 * i, block.strides[0], 8, size, row_address(rows, i))
    for i in range(count):
        if block[0, i] == 0:
            continue
        for s in range(len(slots)):
            cell, value = cells[s, i], block[slots[s, VALUE_ROW], i]
            _add_scaled_row(by_cell, cell - size, value, row_address(rows, i), size)
            for t in range(s + 1):
                if counting and slots[s, VALUE_ROW] == slots[t, VALUE_ROW] == 0:
                    gram[0, cell, cells[t, i]] += 1.0
                else:
                    increase(gram, cell, cells[t, i], exact_product(value, block[slots[t, VALUE_ROW], i]))
