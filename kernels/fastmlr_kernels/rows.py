"""The one per-row pass: linear and quadratic forms of each row of the design."""

from numba import types

from .blocks import BLOCK_STRIDE, READER_ARGUMENTS, SPARE_ROWS, Reader, load_block, look_ahead, sum_by_position
from .cells import STRIDES, VALUE_ROW, find_cells
from .columns import BLOCK_ROWS
from .jit import INT, Floats, Ints, floats, ints, kernel
from .memory import clear, new_arena, peek_float, release, row_address, zero_ints, zero_matrix, zero_table, zero_vector
from .simd import LANES, VECTOR_BYTES, constant, lane_sums, load, prefetch, store, sweep
from .tracing import Array, Value, Variable, loop, multiply_add, routine, when

TILE_ROWS = max(LANES, 4)
RUN = 8  # vectors of rows that a linear form keeps in registers


@routine()
def _combine(
    target: Value, weights: Value, reach: Value, block: Array, count: Value, ahead: Array, fetch: Value
) -> None:
    """target[:count] = weights[:reach] @ block[:reach, :count]. If `fetch`, also prefetch the next block."""
    with loop((count + (RUN * LANES - 1)) // (RUN * LANES)) as run:
        sums, offset = [Variable(constant(0.0)) for _ in range(RUN)], run * (RUN * VECTOR_BYTES)
        with loop(reach) as j:
            weight, row = peek_float(weights + 8 * j), block.at(j, 0) + offset
            with when(fetch):
                for k in range(0, RUN, 8 // LANES):
                    prefetch(ahead[j, 0] + ahead[j, 1] * (run * RUN + k))
            for k, total in enumerate(sums):
                total.value = multiply_add(weight, load(row + k * VECTOR_BYTES), total.value)
        for k, total in enumerate(sums):
            store(target + offset + k * VECTOR_BYTES, total.value)


@routine()
def _copy(source: Value, target: Value, count: Value) -> None:
    for step in sweep(count):
        step.store(target, step.load(source))


@routine()
def _add_squared_forms(
    target: Value, forms: Array, form: Value, reach: Value, block: Array, i: Value, sparse: tuple[Array, Array, Value]
) -> None:
    """target[i : i + TILE_ROWS] += the squares of LANES forms of those rows."""
    slots, cells, n_slots = sparse
    sums = [Variable(constant(0.0)) for _ in range(TILE_ROWS)]
    with loop(reach) as j:
        weights, values = load(forms.at(j, form)), block.at(j, i)
        for r, total in enumerate(sums):
            total.value = multiply_add(weights, peek_float(values + 8 * r), total.value)
    with loop(n_slots) as s:
        for r, total in enumerate(sums):
            weights = load(forms.at(cells[s, i + r], form))
            total.value = multiply_add(weights, block[slots[s, VALUE_ROW], i + r], total.value)
    squares = lane_sums([total.value * total.value for total in sums])
    store(target + 8 * i, load(target + 8 * i, lanes=TILE_ROWS) + squares)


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
    cells, result = (zero_table(arena, len(slots), BLOCK_STRIDE), zero_matrix(arena, 1, BLOCK_STRIDE))
    ahead, reaches = zero_table(arena, n_inputs, 2), zero_ints(arena, len(linear))
    for k in range(len(linear)):
        for j in range(size):
            reaches[k] = j + 1 if linear[k, j] != 0 or k == 0 else reaches[k]
    kept = 0
    for row in range(start, stop, BLOCK_ROWS):
        count = BLOCK_ROWS if row + BLOCK_ROWS < stop else stop - row
        kept = load_block(reader, shift, row, count, tally)
        if kept < 0:
            break
        sums[size] += sum_by_position(block, size - 1, shift[size - 1], origin + row, count)
        for j in range(size):
            sums[j] += squares[j]
        look_ahead(reader, row + count, stop, ahead)
        n_slots, at = len(slots) if kept else 0, 8 * (row - start)
        find_cells(block, n_inputs - (slots.shape[1] - STRIDES), slots, count, cells)
        _copy(row_address(block, 0), row_address(out, 0) + at, count)
        for k in range(len(linear)):
            _combine(row_address(result, 0), row_address(linear, k), reaches[k], block, count, ahead, k == 0)
            for s in range(n_slots):
                value = slots[s, VALUE_ROW]
                for i in range(count):
                    result[0, i] += linear[k, cells[s, i]] * block[value, i]
            _copy(row_address(result, 0), row_address(out, 1 + k) + at, count)
        for k in range(1 + len(linear), len(out)):
            clear(result)
            for g in range(len(groups)):
                for i in range(0, count if groups[g, 0] == k - 1 - len(linear) else 0, TILE_ROWS):
                    _add_squared_forms(
                        row_address(result, 0), forms, g * LANES, groups[g, 1], block, i, (slots, cells, n_slots)
                    )
            _copy(row_address(result, 0), row_address(out, k) + at, count)
    release(arena)
    return kept >= 0
