"""The one per-row pass: linear and quadratic forms of each row of the design."""

from typing import NamedTuple

from .blocks import BLOCK_STRIDE, END, ORIGIN, START, Rows, conclude, load_block, new_reader, restart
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
    store,
    vector_steps,
)
from .codegen.tracing import Array, Value, Variable, loop, multiply_add, routine, when
from .columns import BLOCK_ROWS
from .jit import Floats, Floats2, Floats3, Ints, Ints1, floats, ints, kernel, record
from .prefetching import AHEAD_FIELDS, look_ahead, prefetch_share
from .tally import Tallies, TallyArrays

TILE_ROWS = max(LANES, 4)
RUN = 8  # vectors of rows that a linear form keeps in registers
_BUNDLE_VECTORS = 4 if LANES == 2 else 2  # and that a bundle of LANES forms does


class FormArrays(NamedTuple):
    """Forms of a row z of Z = sqrt(w) [1, dense - shift, indicators], which has p columns, for each of some sets."""

    shift: Floats2  # (sets, dense)
    linear: Floats3  # (sets, k, p)
    quadratic: Floats3  # (sets, p, LANES x bundles): the squares of z @ quadratic are summed
    sum_of_bundle: Ints1  # which sum each bundle of LANES columns adds to


@routine()
def _combine(target: Value, weights: Value, reach: Value, block: Array, first: Value, count: Value) -> None:
    """target[first:] = weights[:reach] @ block[:reach, first:], for a run of rows below `count`."""
    sums = [Variable(constant(0.0)) for _ in range(RUN)]
    with loop(reach) as j:
        weight = peek_float(weights + 8 * j)
        row = block.at(j, first)
        with when(weight.differs(0.0)):
            for k, total in enumerate(sums):
                total.value = multiply_add(weight, load(row + k * VECTOR_BYTES), total.value)
    for is_whole in True, False:
        with when((first + RUN * LANES <= count).equals(is_whole)):
            for k, total in enumerate(sums):
                index = first + k * LANES
                Step(index, None if is_whole else first_lanes(count - index)).store(target, total.value)


@routine()
def _add_squared_bundle(target: Value, forms: Array, form: Value, reach: Value, block: Array, first: Value) -> None:
    """target[first:] += the squares of forms[:reach, form : form + LANES].T @ block[:reach, first:], for a run."""
    with loop(RUN // _BUNDLE_VECTORS) as part:
        i = first + part * (_BUNDLE_VECTORS * LANES)
        sums = [[Variable(constant(0.0)) for _ in range(LANES)] for _ in range(_BUNDLE_VECTORS)]
        with loop(reach) as j:
            values = [load(block.at(j, i) + k * VECTOR_BYTES) for k in range(_BUNDLE_VECTORS)]
            for q in range(LANES):
                weight = peek_float(forms.at(j, form) + 8 * q)
                for value, totals in zip(values, sums, strict=True):
                    totals[q].value = multiply_add(weight, value, totals[q].value)
        for k, totals in enumerate(sums):
            address = target + 8 * i + k * VECTOR_BYTES
            squares = load(address)
            for total in totals:
                squares = multiply_add(total.value, total.value, squares)
            store(address, squares)


@routine()
def _prefetch_run(ahead: Array, j: Value, first: Value) -> None:
    prefetch_share(ahead, j, first, RUN)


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
    n_forms = n_linear + len(sum_of_bundle)  # a bundle counts as one
    # With indicators, the quadratic forms go through the rows a tile at a time instead.
    n_combined = n_linear if len(slots) else n_forms

    arena = new_arena()
    reader = new_reader(arena, rows)
    block = reader.block.values
    cells = zero_table(arena, len(slots), BLOCK_STRIDE)
    sums_of_squares = zero_matrix(arena, len(out) - 1 - n_linear, BLOCK_STRIDE)
    ahead = zero_table(arena, n_inputs, AHEAD_FIELDS)
    reaches = zero_ints(arena, n_forms)  # the dense columns after a form's last weight need not be read

    for segment in range(len(segments)):
        start = segments[segment, START]
        stop = segments[segment, END]
        shift = forms.shift[sets[segment]]
        linear = forms.linear[sets[segment]]
        quadratic = forms.quadratic[sets[segment]]
        tally = TallyArrays(tallies.counts[segment], tallies.sums[segment], tallies.peaks[segment])
        clear(reaches)
        for j in range(n_dense):
            for k in range(n_linear):
                if linear[k, j] != 0:
                    reaches[k] = j + 1
            for q in range(quadratic.shape[1]):
                if quadratic[j, q] != 0:
                    reaches[n_linear + q // LANES] = j + 1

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
                    if k < n_linear:
                        target = row_address(out, 1 + k) + offset
                        _combine(target, row_address(linear, k), reaches[k], block, first, count)
                    else:
                        bundle = k - n_linear
                        target = row_address(sums_of_squares, sum_of_bundle[bundle])
                        _add_squared_bundle(target, quadratic, bundle * LANES, reaches[k], block, first)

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
