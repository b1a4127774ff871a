"""Make a node from its parent, by fixing or dropping one term. `stack` explains the matrices."""

import math
from collections.abc import Callable

from ...codegen.memory import peek_float, peek_word, row_address
from ...codegen.simd import LANES, Step, constant, first_lanes, lane_max, lane_numbers, load, lower_blocks, padded_steps
from ...codegen.tracing import (
    DOUBLE,
    INT64,
    Array,
    Value,
    Variable,
    absolute,
    larger,
    loop,
    multiply_add,
    routine,
    when,
    where,
)
from ...jit import FLOAT, Ints, inlined
from ..scope import is_raised
from .stack import DIAGONAL, DROP, FIX, MATRIX, SCRATCH, SPARE, VECTOR, Stack

# A pivot or a gain that may be off by more than this share is computed afresh. Any small value is right; with
# this one the errors' squares, which the analysis leaves out, are below 1e-10, and a fresh start is still rare.
WIDEST_DOUBT = 1e-5

# A cut (j, width, m, by_swap) takes `width` columns out at j, leaving m. Where every term has one
# column, the last column fills the gap. Otherwise the later ones close up, which keeps their order.
Cut = tuple[Value, Value, Value, Value]


def _after_cut(row: Value, index: Value, cut: Cut, is_whole: bool = False) -> Value:
    """A vector's worth of a row of floats or whole numbers, from `index`, as it is after the cut."""
    j, width, m, by_swap = cut
    element = INT64 if is_whole else DOUBLE
    last = peek_word(row + 8 * m) if is_whole else peek_float(row + 8 * m)
    moved = where(by_swap, last, load(row + 8 * (index + width), element=element))
    places = lane_numbers() + index
    stays = (places < j) | ((places > j) & by_swap)
    return where(stays, load(row + 8 * index, element=element), moved)


@routine()
def _cut_owners(source: Value, target: Value, cut: Cut) -> None:
    """target = source after the cut."""
    _, _, m, _ = cut
    for step in padded_steps(m):
        step.store(target, _after_cut(source, step.index, cut, is_whole=True))


@routine()
def _cut_errors(source: Value, target: Value, cut: Cut, growth: Value, multiples: Value) -> None:
    """target = source after the cut, plus growth * |multiples|."""
    _, _, m, _ = cut
    for step in padded_steps(m):
        step.store(target, multiply_add(absolute(step.load(multiples)), growth, _after_cut(source, step.index, cut)))


class _Elimination:
    """Emits the parts of `_eliminate`, which share these addresses."""

    def __init__(self, side: Array, levels: tuple[Value, Value], cut: Cut, updates: Value, work: Array) -> None:
        self.side = side
        self.source, self.target = levels
        self.cut = cut
        self.j, self.width, self.m, self.by_swap = cut
        self.updates = updates
        self.work = work
        self.stride = side.at(0, 1, 0) - side.at(0, 0, 0)
        self.old = side.at(self.source, 0, 0)
        self.new = side.at(self.target, 0, 0)
        self.multiples = work.at(SCRATCH, 0)
        self.scale = where(updates, 1.0 / side[self.source, DIAGONAL, self.j], 0.0)
        self.along = side[self.source, VECTOR, self.j]

    def _row(self, matrix: Value, i: Value) -> Value:
        return matrix + self.stride * (i + MATRIX)

    def gather_multiples(self) -> None:
        """work[SCRATCH] = column j after the cut, or zeros where there is no update."""
        j = self.j
        for step in padded_steps(self.m):
            is_before = first_lanes(where(self.updates, j, 0) - step.index)
            step.store(self.multiples, where(is_before, step.load(self._row(self.old, j)), 0.0))
        with when(self.updates), loop(self.m - j) as i:
            swapped_row = where(i > 0, j + i, self.m)
            row = where(self.by_swap, swapped_row, j + i + 1)
            self.work[SCRATCH, j + i] = self.side[self.source, MATRIX + row, j]

    def _update_triangle(self, read: Callable[[Value, int, Step], Value]) -> None:
        """new = old - scale * outer(multiples, multiples), where `read` gives row first + r of the old."""
        for first, blocks in lower_blocks(self.m):
            pivots = [peek_float(self.multiples + 8 * (first + r)).broadcast(LANES) for r in range(LANES)]
            for step, _ in blocks:
                scaled = step.load(self.multiples) * -self.scale
                # All the loads come first, as the new matrix may be the old one.
                entries = [multiply_add(scaled, pivots[r], read(first, r, step)) for r in range(LANES)]
                for r, entry in enumerate(entries):
                    step.store(self._row(self.new, first) + self.stride * r, entry)

    def close_up(self) -> None:
        def read(first: Value, r: int, step: Step) -> Value:
            band = where(first + r < self.j, first, first + self.width)
            row = self._row(self.old, band) + self.stride * r
            return where(first_lanes(self.j - step.index), step.load(row), step.load(row + 8 * self.width))

        self._update_triangle(read)

    def swap(self) -> None:
        def read(first: Value, r: int, step: Step) -> Value:
            return step.load(self._row(self.old, first) + self.stride * r)

        j = self.j
        last = self.work.at(SPARE, 0)
        for step in padded_steps(self.m):
            times = -self.scale * peek_float(self.multiples + 8 * j)
            step.store(last, multiply_add(step.load(self.multiples), times, step.load(self._row(self.old, self.m))))
        with when(self.updates | (self.source < self.target)):
            self._update_triangle(read)
        for step in padded_steps(j):
            step.store(self._row(self.new, j), step.load(last))
        with loop(self.m - j - 1) as i:
            self.side[self.target, MATRIX + j + i + 1, j] = self.work[SPARE, j + i + 1]

    def update_vectors(self) -> None:
        for step in padded_steps(self.m):
            column = step.load(self.multiples)
            for number, times in (VECTOR, self.along), (DIAGONAL, column):
                before = _after_cut(self.old + self.stride * number, step.index, self.cut)
                step.store(self.new + self.stride * number, before - column * self.scale * times)


@routine()
def _eliminate(side: Array, levels: tuple[Value, Value], cut: Cut, updates: Value, work: Array) -> None:
    """side[target] = side[source] after the cut; if it `updates`, the Schur complement of that one column.

    Leaves that column in work[SCRATCH]. O(m²), or O(m) for a swap in place with no update.
    """
    elimination = _Elimination(side, levels, cut, updates, work)
    elimination.gather_multiples()
    with when(elimination.by_swap.equals(0)):
        elimination.close_up()
    with when(elimination.by_swap):
        elimination.swap()
    elimination.update_vectors()


@inlined
def move_owners(stack: Stack, level: int, widths: Ints) -> None:
    """Begin a node's move: take the term out of the free ones. O(m)."""
    node = stack.nodes[level]
    owners = stack.owners
    node.by_swap = widths[owners[node.source, node.n_free - 1]] == 1
    node.n_free -= node.width
    if node.move == FIX:
        stack.fixed[node.n_fixed] = owners[node.source, node.column]
        node.n_fixed += 1
        node.size += node.width
    cut = (node.column, node.width, node.n_free, node.by_swap)
    _cut_owners(row_address(owners, node.source), row_address(owners, level), cut)


@inlined
def move_inverse(stack: Stack, level: int, halt: Ints) -> None:
    """Bring H and b up to date. A dropped term goes a column at a time, and a fixed one at once. O(m²) a step."""
    node = stack.nodes[level]
    inverse = stack.inverse
    source = node.source
    j = node.column
    is_dropping = node.move == DROP
    step = 1 if is_dropping else node.width
    n_left = node.width
    while n_left > 0 and not is_raised(halt):
        n_left -= step
        if is_dropping:
            node.least_rss += node.trust * inverse[source, VECTOR, j] ** 2 / inverse[source, DIAGONAL, j]
        cut = (j, step, node.n_free + n_left, node.by_swap)
        _eliminate(inverse, (source, level), cut, is_dropping, stack.work)
        source = level


@inlined
def move_cross(stack: Stack, level: int, halt: Ints) -> bool:
    """Bring A, a and their errors up to date. Returns False if a pivot was too doubtful to use. O(m²) a step."""
    node = stack.nodes[level]
    cross = stack.cross
    errors = stack.errors
    source = node.source
    j = node.column
    is_fixing = node.move == FIX
    step = 1 if is_fixing else node.width
    n_left = node.width
    while n_left > 0:
        n_left -= step
        growth = 0.0
        if is_fixing:
            pivot = cross[source, DIAGONAL, j]
            along = cross[source, VECTOR, j]
            error = errors[source, j]
            if is_raised(halt) or not node.rounding * error * error < WIDEST_DOUBT * pivot:
                return False
            growth = error / pivot
            node.fixed_rss -= along / pivot * along
            node.response_error += abs(along) * growth
        cut = (j, step, node.n_free + n_left, node.by_swap)
        _eliminate(cross, (source, level), cut, is_fixing, stack.work)
        multiples = row_address(stack.work, SCRATCH)
        _cut_errors(row_address(errors, source), row_address(errors, level), cut, growth, multiples)
        source = level
    return True


@routine(FLOAT)
def worst_growth(cross: Array, errors: Value, m: Value) -> Value:
    """The largest errors[i]² / A[i, i], which is infinite where A[i, i] is not positive."""
    worst = Variable(constant(1.0))
    for step in padded_steps(m):
        error = step.load(errors)
        diagonal = step.load(cross.at(DIAGONAL, 0))
        growth = where(diagonal > 0.0, error * error / diagonal, math.inf)
        worst.value = larger(where(first_lanes(m - step.index), growth, 1.0), worst.value)
    return lane_max(worst.value)
