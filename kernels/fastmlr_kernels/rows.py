"""The one per-row pass: linear and quadratic forms of each row of the design."""

from typing import NamedTuple

from .blocks import BLOCK_STRIDE, END, ORIGIN, START, Rows, conclude, load_block, look_ahead, new_reader, restart
from .cells import VALUE_ROW, find_cells
from .codegen.memory import clear, new_arena, peek_float, release, row_address, zero_ints, zero_matrix, zero_table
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
from .jit import Floats, Floats2, Floats3, Ints, Ints1, floats, ints, kernel, record
from .tally import Tallies, TallyArrays

TILE_ROWS = max(LANES, 4)
RUN = 8  # vectors of rows that a linear form keeps in registers


class FormArrays(NamedTuple):
    """Forms of a row z of Z = sqrt(w) [1, dense - shift, indicators], which has p columns, for each of some sets."""

    shift: Floats2  # (sets, dense)
    linear: Floats3  # (sets, k, p)
    quadratic: Floats3  # (sets, p, LANES x bundles): the squares of z @ quadratic are summed
    sum_of_bundle: Ints1  # which sum each bundle of LANES columns adds to


@routine()
def _combine(
    target: Value, form: tuple[Value, Value, Value], block: Array, first: Value, count: Value, squared: Value
) -> None:
    """target[first:] = weights @ block[:, first:] for a run of rows below `count`; or if `squared`, += its square.

    form = (the weights' address, the bytes between them, how many there are).
    """
    weights, gap, reach = form
    sums = [Variable(constant(0.0)) for _ in range(RUN)]
    with loop(reach) as j:
        weight = peek_float(weights + gap * j)
        row = block.at(j, first)
        for k, total in enumerate(sums):
            total.value = multiply_add(weight, load(row + k * VECTOR_BYTES), total.value)
    for is_whole in True, False:
        with when((first + RUN * LANES <= count).equals(is_whole)):
            for k, total in enumerate(sums):
                index = first + k * LANES
                step = Step(index, None if is_whole else first_lanes(count - index))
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
        weights = load(forms.at(j, form))
        values = block.at(j, i)
        for r, total in enumerate(sums):
            total.value = multiply_add(weights, peek_float(values + 8 * r), total.value)
    with loop(n_slots) as s:
        for r, total in enumerate(sums):
            weights = load(forms.at(cells[s, i + r], form))
            total.value = multiply_add(weights, block[slots[s, VALUE_ROW], i + r], total.value)
    squares = lane_sums([total.value * total.value for total in sums])
    store(target + 8 * i, load(target + 8 * i, lanes=TILE_ROWS) + squares)


@kernel(record(Rows), ints(2), ints(1), record(FormArrays), floats(2), record(Tallies))
def evaluate_rows(rows: Rows, segments: Ints, sets: Ints, forms: FormArrays, out: Floats, tallies: Tallies) -> None:
    """For each row z of the consecutive segments, fill one column of out. Segment s has the forms of sets[s].

    out[0] = sqrt(w), or 0 for a row that is left out, whose other results then mean nothing. The next rows are
    linear @ z, and the rest the sums of squares. Each segment has its own tally. O(rows x (dense + slots) x forms).
    """
    slots = rows.slots
    sum_of_bundle = forms.sum_of_bundle
    first_row = segments[0, START]
    n_inputs = len(rows.inputs)
    n_dense = forms.shift.shape[1]
    n_linear = forms.linear.shape[1]
    n_forms = n_linear + forms.quadratic.shape[2]
    # With indicators, the quadratic forms go through the rows a tile at a time instead.
    n_combined = n_linear if len(slots) else n_forms

    arena = new_arena()
    reader = new_reader(arena, rows)
    block = reader.block.values
    cells = zero_table(arena, len(slots), BLOCK_STRIDE)
    sums_of_squares = zero_matrix(arena, len(out) - 1 - n_linear, BLOCK_STRIDE)
    ahead = zero_table(arena, n_inputs, 2)
    reaches = zero_ints(arena, n_forms)  # the dense columns after a form's last weight need not be read

    for segment in range(len(segments)):
        start = segments[segment, START]
        stop = segments[segment, END]
        shift = forms.shift[sets[segment]]
        linear = forms.linear[sets[segment]]
        quadratic = forms.quadratic[sets[segment]]
        tally = TallyArrays(tallies.counts[segment], tallies.sums[segment], tallies.peaks[segment])
        clear(reaches)
        for k in range(n_forms):
            for j in range(n_dense):
                weight = linear[k, j] if k < n_linear else quadratic[j, k - n_linear]
                if weight != 0:
                    reaches[k] = j + 1

        restart(reader, segments[segment, ORIGIN] + start, tally)
        for row in range(start, stop, BLOCK_ROWS):
            count = min(BLOCK_ROWS, stop - row)
            n_kept = load_block(reader, shift, row, count, tally)
            if n_kept < 0:
                break
            offset = 8 * (row - first_row)
            _copy(row_address(block, 0), row_address(out, 0) + offset, count)
            look_ahead(reader, row + count, stop, ahead)
            clear(sums_of_squares)

            for first in range(0, count, RUN * LANES):
                n_fetched = 0
                for k in range(n_combined):
                    while n_fetched * n_combined < (k + 1) * n_inputs:  # prefetches are spread over the forms
                        _prefetch_run(ahead, n_fetched, first)
                        n_fetched += 1
                    q = k - n_linear
                    if q < 0:
                        target = row_address(out, 1 + k) + offset
                        form = row_address(linear, k), 8, reaches[k]
                    else:
                        target = row_address(sums_of_squares, sum_of_bundle[q // LANES])
                        form = row_address(quadratic, 0) + 8 * q, quadratic.strides[0], reaches[k]
                    if q < 0 or reaches[k]:
                        _combine(target, form, block, first, count, q >= 0)

            if len(slots) and n_kept:
                find_cells(block, n_inputs, slots, count, cells)
                for k in range(n_linear):
                    results = out[1 + k, row - first_row :]
                    for s in range(len(slots)):
                        values = block[slots[s, VALUE_ROW]]
                        for i in range(count):
                            results[i] += linear[k, cells[s, i]] * values[i]
                for bundle in range(len(sum_of_bundle)):
                    target = row_address(sums_of_squares, sum_of_bundle[bundle])
                    for i in range(0, count, TILE_ROWS):
                        _add_squared_forms(
                            target, quadratic, bundle * LANES, n_dense, block, i, (slots, cells, len(slots))
                        )

            for k in range(len(sums_of_squares)):
                _copy(row_address(sums_of_squares, k), row_address(out, 1 + n_linear + k) + offset, count)
        conclude(reader, shift, tally)
    release(arena)
