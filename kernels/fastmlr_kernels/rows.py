"""The one per-row pass: linear and quadratic forms of each row of the design."""

from numba import types

from .blocks import BLOCK_STRIDE, READER_ARGUMENTS, SPARE_ROWS, Reader, load_block, sum_by_position
from .cells import STRIDES, VALUE_ROW, find_cells
from .columns import BLOCK_ROWS
from .jit import INT, Floats, Ints, floats, helper, ints, kernel
from .memory import new_arena, release, row_address, zero_ints, zero_matrix, zero_table, zero_vector
from .simd import LANES, constant, lane_sums, load, padded_sweep, store
from .tracing import Array, Value, Variable, loop, multiply_add, routine

TILE_ROWS = max(LANES, 4)


@routine()
def _add_multiple(target: Value, times: Value, source: Value, count: Value) -> None:
    for step in padded_sweep(count):
        step.store(target, multiply_add(times, step.load(source), step.load(target)))


@routine()
def _add_squared_forms(
    target: Value, forms: Array, form: Value, reach: Value, block: Array, i: Value, sparse: tuple[Array, Array, Value]
) -> None:
    """target[i : i + TILE_ROWS] += the squares of LANES forms of those rows."""
    slots, cells, n_slots = sparse
    sums = [Variable(constant(0.0)) for _ in range(TILE_ROWS)]
    with loop(reach) as j:
        weights = load(forms.at(j, form))
        for r, total in enumerate(sums):
            total.value = multiply_add(weights, block[j, i + r], total.value)
    with loop(n_slots) as s:
        for r, total in enumerate(sums):
            weights = load(forms.at(cells[s, i + r], form))
            total.value = multiply_add(weights, block[slots[s, VALUE_ROW], i + r], total.value)
    squares = lane_sums([total.value * total.value for total in sums])
    store(target + 8 * i, load(target + 8 * i, lanes=TILE_ROWS) + squares)


@helper
def _evaluate(
    block: Floats,
    slots: Ints,
    cells: Ints,
    size: int,
    linear: Floats,
    forms: Floats,
    groups: Ints,
    count: int,
    results: Floats,
) -> None:
    for k in range(len(results)):
        for i in range(count):
            results[k, i] = 0.0
    for k in range(len(linear)):
        for j in range(size):
            if linear[k, j] != 0:
                _add_multiple(row_address(results, k), linear[k, j], row_address(block, j), count)
        for s in range(len(slots)):
            value = slots[s, VALUE_ROW]
            for i in range(count):
                results[k, i] += linear[k, cells[s, i]] * block[value, i]
    for g in range(len(groups)):
        target = row_address(results, len(linear) + groups[g, 0])
        for i in range(0, count, TILE_ROWS):
            _add_squared_forms(target, forms, g * LANES, groups[g, 1], block, i, (slots, cells, len(slots)))


@kernel(
    *READER_ARGUMENTS, types.UniTuple(INT, 3), floats(1), floats(2), floats(2), ints(2), floats(2), floats(1), ints(1)
)
def evaluate_rows(
    pieces: Ints,
    inputs: Ints,
    removed: Ints,
    slots: Ints,
    rows: tuple[int, int, int],
    shift: Floats,
    linear: Floats,
    forms: Floats,
    groups: Ints,
    out: Floats,
    sums: Floats,
    tally: Ints,
) -> bool:
    """For each row z of Z = sqrt(w) [1, dense - shift, indicators], fill one column of out.

    out[0] = sqrt(w), or 0 for a dropped row. The next rows are linear @ z, for linear (k, p). The rest
    are sums of squares of z @ forms, for forms (p, LANES x groups): group g adds to the sum numbered
    groups[g, 0], and uses only the first groups[g, 1] dense columns. sums gets each dense column's sum
    of squares, then `sum_by_position`. Returns False after a fault. O(rows x (dense + slots) x (k + forms)).
    """
    (origin, start, stop), arena = rows, new_arena()
    n_inputs, size = len(inputs), len(shift)
    block, squares = zero_matrix(arena, n_inputs + SPARE_ROWS, BLOCK_STRIDE), zero_vector(arena, n_inputs)
    reader = Reader(pieces, inputs, removed, origin, zero_ints(arena, n_inputs), block, squares)
    cells, results = (zero_table(arena, len(slots), BLOCK_STRIDE), zero_matrix(arena, len(out) - 1, BLOCK_STRIDE))
    kept = 0
    for row in range(start, stop, BLOCK_ROWS):
        count = BLOCK_ROWS if row + BLOCK_ROWS < stop else stop - row
        kept = load_block(reader, shift, row, count, tally)
        if kept < 0:
            break
        sums[size] += sum_by_position(block, size - 1, shift[size - 1], origin + row, count)
        for j in range(size):
            sums[j] += squares[j]
        if kept:
            find_cells(block, n_inputs - (slots.shape[1] - STRIDES), slots, count, cells)
            _evaluate(block, slots, cells, size, linear, forms, groups, count, results)
        at = row - start
        for k in range(len(out)):
            source, target = results[k - 1] if k else block[0], out[k, at : at + count]
            for i in range(count):
                target[i] = source[i]
    release(arena)
    return kept >= 0
