"""A node of the search: all models with its fixed terms, some of its free terms, and an open size.

Each level of the stack keeps the lower triangles of two matrices over the m free columns, narrowest terms first:

- `inverse`: H, their block of inv(X'X) for fixed plus free columns, with the coefficients b.
- `cross`: A, their cross-product after projecting out the fixed columns, with a = X'y.

Dropping a column is a rank-one update of H and fixing one is a rank-one update of A; the other matrix
only loses a row and a column. Where that would lose digits, the node is computed afresh instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..cholesky import EPSILON, FLOOR, NORM, STORAGE
from ..codegen.memory import peek_float, row_address
from ..codegen.simd import (
    LANES,
    Step,
    constant,
    first_lanes,
    lane_max,
    lane_numbers,
    load,
    lower_blocks,
    padded_steps,
    vector_steps,
)
from ..codegen.tracing import Array, Value, Variable, absolute, larger, loop, multiply_add, routine, when, where
from ..jit import FLOAT, Floats2, Floats3, Ints, Ints1, Ints2, helper, inlined
from .scope import FREE, IN, OUT, Bench, Scope, factor_picks, has_idle_term, pick_included

# Rows of a level of `inverse` or `cross`. EXTRA is each column's term in `inverse`; in `cross` it is e,
# where entry (i, k) is off by at most ROUNDING * e[i] * e[k].
VECTOR, DIAGONAL, EXTRA, MATRIX = range(4)

# Columns of `state`. Every level is a move that is yet to be made: on the WIDTH columns from COLUMN of
# the matrices at level SOURCE. Sizes from LOWEST to HIGHEST are open. SIZE is that of the fixed model.
STATE_FIELDS = MOVE, SOURCE, COLUMN, WIDTH, N_FREE, N_FIXED, SIZE, LOWEST, HIGHEST, KIND = range(10)
AFRESH, FIX, DROP = range(3)
# A FRAGILE node's H is right but must not be updated. A SINGULAR node has no H. A BLIND one has more
# columns than there are rows, so it is not worth looking for one.
REGULAR, FRAGILE, SINGULAR, BLIND = range(4)

# Columns of `values`. No model has an RSS below LOW; HIGH is that of the fixed model. Costs are
# multiplied by TRUST. RESPONSE_ERROR is e for y.
VALUE_FIELDS = LOW, HIGH, TRUST, ROUNDING, RESPONSE_ERROR = range(5)

SCRATCH, SPARE = range(2)  # the rows of `work` that a move may overwrite
LEAST_MARGIN, WIDEST_MARGIN, WIDEST_DOUBT = 1e-8, 1e-3, 1e-5
_FEW_DEPENDENCIES = 6  # up to this many near dependencies are worth branching on first


class Stack(NamedTuple):
    inverse: Floats3
    cross: Floats3
    state: Ints2
    values: Floats2
    fixed: Ints1  # the fixed terms, in the order that they were fixed
    work: Floats2  # scratch rows, as long as those of the matrices


# A cut (j, width, m, by_swap) takes `width` columns out at j, leaving m. Where every term has one
# column, the last column fills the gap. Otherwise the later ones close up, which keeps their order.
Cut = tuple[Value, Value, Value, Value]


def _after_cut(row: Value, index: Value, cut: Cut) -> Value:
    j, width, m, by_swap = cut
    moved = where(by_swap, peek_float(row + 8 * m), load(row + 8 * (index + width)))
    stays = (lane_numbers() + index < j) | ((lane_numbers() + index > j) & by_swap)
    return where(stays, load(row + 8 * index), moved)


@routine()
def _cut_vector(source: Value, target: Value, cut: Cut, times: Value, multiples: Value) -> None:
    """target = source after the cut, plus times * |multiples|."""
    for step in padded_steps(cut[2]):
        step.store(target, multiply_add(absolute(step.load(multiples)), times, _after_cut(source, step.index, cut)))


@routine()
def _eliminate(side: Array, levels: tuple[Value, Value], cut: Cut, update: Value, work: Array) -> None:
    """side[target] = side[source] after the cut; if `update`, the Schur complement of that one column.

    Leaves that column in work[0]. O(m²), or O(m) for a swap in place with no update.
    """
    (source, target), (j, width, m, by_swap) = levels, cut
    stride = side.at(0, 1, 0) - side.at(0, 0, 0)
    old, new, multiples = side.at(source, 0, 0), side.at(target, 0, 0), work.at(0, 0)
    scale, along = where(update, 1.0 / side[source, DIAGONAL, j], 0.0), side[source, VECTOR, j]

    for step in padded_steps(m):
        before = first_lanes(where(update, j, 0) - step.index)
        step.store(multiples, where(before, step.load(old + stride * (j + MATRIX)), 0.0))
    with when(update), loop(m - j) as i:
        row = where(by_swap, where(i > 0, j + i, m), j + i + 1)
        work[0, j + i] = side[source, MATRIX + row, j]

    def update_triangle(read: Callable[[Value, int, Step], Value]) -> None:
        for first, blocks in lower_blocks(m):
            pivots = [peek_float(multiples + 8 * (first + r)).broadcast(LANES) for r in range(LANES)]
            for step, _ in blocks:
                scaled = step.load(multiples) * -scale
                entries = [multiply_add(scaled, pivots[r], read(first, r, step)) for r in range(LANES)]
                for r, entry in enumerate(entries):
                    step.store(new + stride * (first + MATRIX) + stride * r, entry)

    def closed_up(first: Value, r: int, step: Step) -> Value:
        row = old + stride * (where(first + r < j, first, first + width) + MATRIX) + stride * r
        return where(first_lanes(j - step.index), step.load(row), step.load(row + 8 * width))

    with when(by_swap.equals(0)):
        update_triangle(closed_up)
    with when(by_swap):
        last = work.at(SPARE, 0)
        for step in padded_steps(m):
            times = -scale * peek_float(multiples + 8 * j)
            step.store(last, multiply_add(step.load(multiples), times, step.load(old + stride * (m + MATRIX))))
        with when(update | (source < target)):
            update_triangle(lambda first, r, step: step.load(old + stride * (first + MATRIX) + stride * r))
        for step in padded_steps(j):
            step.store(new + stride * (j + MATRIX), step.load(last))
        with loop(m - j - 1) as i:
            side[target, MATRIX + j + i + 1, j] = work[SPARE, j + i + 1]

    for step in padded_steps(m):
        column = step.load(multiples)
        for number, times in (VECTOR, along), (DIAGONAL, column):
            after = _after_cut(old + stride * number, step.index, cut)
            step.store(new + stride * number, after - column * scale * times)


@inlined
def move_owners(stack: Stack, level: int, widths: Ints) -> bool:
    """Begin a level's move: take the term out of the free ones. Returns whether that was by a swap."""
    node, inverse = stack.state[level], stack.inverse
    source, j, width = node[SOURCE], node[COLUMN], node[WIDTH]
    by_swap = widths[int(inverse[source, EXTRA, node[N_FREE] - 1])] == 1
    node[N_FREE] -= width
    if node[MOVE] == FIX:
        stack.fixed[node[N_FIXED]] = int(inverse[source, EXTRA, j])
        node[N_FIXED], node[SIZE] = node[N_FIXED] + 1, node[SIZE] + width
    owners = row_address(inverse[source], EXTRA)
    _cut_vector(owners, row_address(inverse[level], EXTRA), (j, width, node[N_FREE], by_swap), 0.0, owners)
    return by_swap


@inlined
def move_inverse(stack: Stack, level: int, by_swap: bool) -> None:
    node, values, inverse = stack.state[level], stack.values[level], stack.inverse
    source, j, width, dropping = node[SOURCE], node[COLUMN], node[WIDTH], node[MOVE] == DROP
    for left in range(width - 1 if dropping else 0, -1, -1):
        if dropping:
            values[LOW] += values[TRUST] * inverse[source, VECTOR, j] ** 2 / inverse[source, DIAGONAL, j]
        cut = j, 1 if dropping else width, node[N_FREE] + left, by_swap
        _eliminate(inverse, (source, level), cut, dropping, stack.work)
        source = level


@inlined
def move_cross(stack: Stack, level: int, by_swap: bool) -> bool:
    """Returns False if a pivot was too doubtful to use."""
    node, values, cross = stack.state[level], stack.values[level], stack.cross
    source, j, width, fixing = node[SOURCE], node[COLUMN], node[WIDTH], node[MOVE] == FIX
    for left in range(width - 1 if fixing else 0, -1, -1):
        cut, growth = (j, 1 if fixing else width, node[N_FREE] + left, by_swap), 0.0
        if fixing:
            pivot, along, error = cross[source, DIAGONAL, j], cross[source, VECTOR, j], cross[source, EXTRA, j]
            if not values[ROUNDING] * error * error < WIDEST_DOUBT * pivot:
                return False
            growth = error / pivot
            values[HIGH] -= along / pivot * along
            values[RESPONSE_ERROR] += abs(along) * growth
        _eliminate(cross, (source, level), cut, fixing, stack.work)
        errors = row_address(cross[source], EXTRA), row_address(cross[level], EXTRA)
        _cut_vector(errors[0], errors[1], cut, growth, row_address(stack.work, 0))
        source = level
    return True


@routine(FLOAT)
def worst_growth(cross: Array, m: Value) -> Value:
    """The largest e[i]² / A[i, i], which is infinite where A[i, i] is not positive."""
    worst = Variable(constant(1.0))
    for step in padded_steps(m):
        error, diagonal = step.load(cross.at(EXTRA, 0)), step.load(cross.at(DIAGONAL, 0))
        growth = where(diagonal > 0.0, error * error / diagonal, math.inf)
        worst.value = larger(where(first_lanes(m - step.index), growth, 1.0), worst.value)
    return lane_max(worst.value)


@helper
def read_status(stack: Stack, level: int, free_as: int, status: Ints) -> None:
    """Each term's status at this level, with `free_as` for the free ones."""
    for term in range(len(status)):
        status[term] = OUT
    for k in range(stack.state[level, N_FIXED]):
        status[stack.fixed[k]] = IN
    for j in range(stack.state[level, N_FREE]):
        status[int(stack.inverse[level, EXTRA, j])] = free_as


@routine()
def _add_outer(matrix: Array, row: Value, weight: Value, first: Value, stop: Value) -> None:
    """matrix[first:stop, first:stop] += weight * outer(row[first:stop], row[first:stop]), up to the diagonal."""
    with loop(stop - first) as i:
        times, target = weight * peek_float(row + 8 * (first + i)), matrix.at(MATRIX + first + i, 0) + 8 * first
        for step in vector_steps(i + 1):
            step.store(target, multiply_add(times, step.load(row + 8 * first), step.load(target)))


@helper
def compute_afresh(scope: Scope, stack: Stack, bench: Bench, level: int) -> int:
    """Build a node from the cross-product, through its exact factor. O(p³).

    Returns a free column to branch on first, because it spoils the conditioning, or -1.
    """
    node, values, inverse, cross = stack.state[level], stack.values[level], stack.inverse[level], stack.cross[level]
    read_status(stack, level, FREE, bench.status)
    start, m = pick_included(scope, bench.status, bench.picks), node[N_FREE]
    for j in range(m):
        term = int(inverse[EXTRA, j])
        follows = j > 0 and inverse[EXTRA, j - 1] == term
        bench.picks[start + j] = bench.picks[start + j - 1] + 1 if follows else scope.firsts[term]
        cross[VECTOR, j] = 0.0
        for k in range(j + 1):
            inverse[MATRIX + j, k] = cross[MATRIX + j, k] = 0.0
    rank, last = factor_picks(scope, bench, start + m), start + m
    square, row = bench.square[0], stack.work[0]
    low = high = square[last, last]
    n_independent, blur, suspect = 0, 0.0, -1
    for j in range(m):
        pivot = square[start + j, start + j]
        inverse[VECTOR, j] = -square[last, start + j]
        if pivot == 0:
            suspect = j if suspect < 0 else suspect
            continue
        n_independent += 1
        high += square[start + j, last] * pivot * square[start + j, last]
        blur = max(blur, bench.notes[STORAGE, start + j] * bench.notes[NORM, start + j] / math.sqrt(pivot))
        for k in range(m):
            row[k] = square[start + j, start + k] if k != j else 1.0
            if k >= j:
                cross[VECTOR, k] += row[k] * pivot * square[start + j, last]
        _add_outer(cross, row_address(stack.work, 0), pivot, j, m)
        _add_outer(inverse, row_address(stack.work, 0), 1 / pivot, 0, j + 1)

    inflation, worst, worst_inflation, n_weak = 0.0, -1, 0.0, 0
    for j in range(m):
        inverse[DIAGONAL, j], cross[DIAGONAL, j] = inverse[MATRIX + j, j], cross[MATRIX + j, j]
        floor = bench.notes[FLOOR, start + j] if square[start + j, start + j] == 0 else 0.0
        cross[EXTRA, j] = math.sqrt(cross[DIAGONAL, j] + floor / EPSILON)
        if cross[DIAGONAL, j] <= floor:  # it depends on the fixed columns alone
            cross[DIAGONAL, j] = 0.0
        own = inverse[DIAGONAL, j] * cross[DIAGONAL, j]
        inflation, n_weak = inflation + own, n_weak + (square[start + j, start + j] < 1e-7 * cross[DIAGONAL, j])
        if own > worst_inflation:
            worst, worst_inflation = j, own
    node[SIZE], node[HIGHEST] = rank - n_independent - scope.intercept, min(node[HIGHEST], rank - scope.intercept)
    if rank - n_independent < start and has_idle_term(scope, bench, rank - n_independent):
        node[HIGHEST] = -1  # so has every model here
    values[HIGH], values[RESPONSE_ERROR], values[ROUNDING] = high, math.sqrt(high), 8 * EPSILON * (m + 1)
    if n_independent < m:
        # Columns depend on each other only up to rounding, so two bases of one span differ by about that.
        node[KIND] = BLIND if start + m > scope.n_rows else SINGULAR
        values[ROUNDING] += 10 * blur
        values[LOW] = max(values[LOW], max(math.sqrt(low) - 100 * blur * math.sqrt(high), 0.0) ** 2)
        return suspect if node[KIND] == SINGULAR else -1
    margin = values[ROUNDING] * inflation
    node[KIND] = REGULAR if margin < WIDEST_MARGIN else FRAGILE
    values[LOW], values[TRUST] = low, 1 - LEAST_MARGIN - (margin if margin < WIDEST_MARGIN else 0.0)
    return worst if node[KIND] == FRAGILE and n_weak <= _FEW_DEPENDENCIES else -1
