"""The one per-row pass: linear and quadratic forms of each row of the design."""

from numba import types

from .blocks import BLOCK_STRIDE, READER_ARGUMENTS, SPARE_ROWS, Reader, load_block, look_ahead, sum_by_position
from .cells import STRIDES, VALUE_ROW, find_cells
from .codegen.memory import (
    clear,
    new_arena,
    peek_float,
    release,
    row_address,
    zero_ints,
    zero_matrix,
    zero_table,
    zero_vector,
)
from .codegen.simd import (
    LANES,
    VECTOR_BYTES,
    Step,
    constant,
    first_lanes,
    lane_sums,
    load,
    prefetch,
    store,
    vector_steps,
)
from .codegen.tracing import Array, Value, Variable, loop, multiply_add, routine, when, where
from .columns import BLOCK_ROWS
from .jit import INT, Floats, Ints, floats, ints, kernel

TILE_ROWS = max(LANES, 4)
RUN = 8  # vectors of rows that a linear form keeps in registers


@routine()
def _combine(
    target: Value, form: tuple[Value, Value, Value], block: Array, first: Value, count: Value, squared: Value
) -> None:
    """target[first:] = weights @ block[:, first:] for a run of rows below `count`; or if `squared`, += its square.

    form = (the weights' address, the bytes between them, how many there are).
    """
    (weights, gap, reach), sums = form, [Variable(constant(0.0)) for _ in range(RUN)]
    with loop(reach) as j:
        weight, row = peek_float(weights + gap * j), block.at(j, first)
        for k, total in enumerate(sums):
            total.value = multiply_add(weight, load(row + k * VECTOR_BYTES), total.value)
    for is_whole in True, False:
        with when((first + RUN * LANES <= count).equals(is_whole)):
            for k, total in enumerate(sums):
                step = Step(first + k * LANES, None if is_whole else first_lanes(count - first - k * LANES))
                square = multiply_add(total.value, total.value, step.load(target))
                step.store(target, where(squared, square, total.value))


@routine()
def _prefetch_run(ahead: Array, j: Value, first: Value) -> None:
    for k in range(0, RUN, 8 // LANES):
        prefetch(ahead[j, 0] + ahead[j, 1] * (first // LANES + k))


@routine()
def _copy(source: Value, target: Value, count: Value) -> None:
    for step in vector_steps(count):
        step.store(target, step.load(source))


@routine()
def _add_squared_forms(
    target: Value, forms: Array, form: Value, reach: Value, block: Array, i: Value, sparse: tuple[Array, Array, Value]
) -> None:
    """target[i : i + TILE_ROWS] += the squares of LANES forms of those rows, which have indicators."""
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
    *READER_ARGUMENTS, types.UniTuple(INT, 3), floats(1), floats(2), floats(2), ints(1), floats(2), floats(1), ints(1)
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
    groups[g]. sums gets each dense column's sum
    of squares, then `sum_by_position`. Returns False after a fault. O(rows x (dense + slots) x (k + forms)).
    """
    (origin, start, stop), arena = rows, new_arena()
    n_inputs, size = len(inputs), len(shift)
    block, squares = zero_matrix(arena, n_inputs + SPARE_ROWS, BLOCK_STRIDE), zero_vector(arena, n_inputs)
    reader = Reader(pieces, inputs, removed, origin, zero_ints(arena, n_inputs), block, squares)
    cells, sums_of_squares = (
        zero_table(arena, len(slots), BLOCK_STRIDE),
        zero_matrix(arena, len(out) - 1 - len(linear), BLOCK_STRIDE),
    )
    ahead, reaches = zero_table(arena, n_inputs, 2), zero_ints(arena, len(linear) + forms.shape[1])
    for k in range(len(reaches)):  # the dense columns after a form's last weight need not be read
        for j in range(size):
            reaches[k] = j + 1 if (linear[k, j] if k < len(linear) else forms[j, k - len(linear)]) else reaches[k]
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
        clear(sums_of_squares)
        for first in range(0, count, RUN * LANES):
            fetched = 0
            for k in range(len(linear) if len(slots) else len(reaches)):
                while fetched * len(reaches) < (k + 1) * n_inputs or (len(slots) and fetched < n_inputs):
                    _prefetch_run(ahead, fetched, first)
                    fetched += 1
                q = k - len(linear)
                if q < 0:
                    target, form = row_address(out, 1 + k) + at, (row_address(linear, k), 8, reaches[k])
                else:
                    target = row_address(sums_of_squares, groups[q // LANES])
                    form = row_address(forms, 0) + 8 * q, forms.strides[0], reaches[k]
                if q < 0 or reaches[k]:
                    _combine(target, form, block, first, count, q >= 0)
        for k in range(len(linear)):
            for s in range(n_slots):
                own, values = out[1 + k, row - start :], block[slots[s, VALUE_ROW]]
                for i in range(count):
                    own[i] += linear[k, cells[s, i]] * values[i]
        for g in range(len(groups) if n_slots else 0):
            for i in range(0, count, TILE_ROWS):
                target = row_address(sums_of_squares, groups[g])
                _add_squared_forms(target, forms, g * LANES, size, block, i, (slots, cells, n_slots))
        for k in range(len(sums_of_squares)):
            _copy(row_address(sums_of_squares, k), row_address(out, 1 + len(linear) + k) + at, count)
    release(arena)
    return kept >= 0
