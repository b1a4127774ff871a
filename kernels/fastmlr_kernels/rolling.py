"""Least squares on a moving window, by rank-one updates of a doubled cross-product.

Rows are added and taken out as the window moves. The sum is rebuilt from the window's own rows whenever it
has had more taken out than it holds, so no error outlives the rows that caused it. Windows are then solved
LANES at a time, one in each lane of a vector.
"""

import math
from typing import NamedTuple

from .cholesky import EPSILON, VISIBLE_SHARE
from .codegen.memory import clear, new_arena, release, zero_cube
from .codegen.simd import LANES, constant, load, padded_steps, store
from .codegen.tracing import Array, Value, Variable, absolute, fma, loop, routine, sqrt, when, where
from .doubled import Pair, divide, exact_product, exact_sum, get, multiply, negate, subtract
from .jit import INT, Floats, Floats1, Floats2, Int, Ints, Ints1, floats, helper, inlined, ints, kernel, record

_TURNOVER = 4.0  # times a column's sum of squares may be taken out before the sum is rebuilt
_ARITHMETIC_ERROR = 16 * EPSILON  # of a column, relative to its norm: what the moving sums lose, with a margin

# Layers of `found`, which has a vector for each column.
#   NORM, ROUNDING   the column's norm, and that of the residual that rounding alone could leave in it
#   INVERSE          1 over its pivot, or 0 where it is aliased
#   COEFFICIENT      NaN where it is aliased
#   EXPLAINED        what it explains of the response, beyond the columns before it
#   VARIANCE         that of its coefficient, over sigma²
_NORM, _ROUNDING, _INVERSE, _COEFFICIENT, _EXPLAINED, _VARIANCE = range(6)

# Rows of `roll`'s statistics. The variance of each coefficient follows.
RSS, EXPLAINED, RESPONSE_FLOOR, RANK, RESIDUAL, VARIANCES = range(6)


class Stretch(NamedTuple):
    """Rows in their order, and some windows on them, whose ends never move back."""

    values: Floats2  # (rows, p + 1 padded to whole vectors): [X y], without weights, and zero in a row that is not used
    weights: Floats1  # 0 in such a row
    precision: Floats1  # the relative error of each column's values
    intercept: Int  # 1 if column 0 is one
    rows: Ints1  # for each window, the row that it belongs to, which is where its results go
    firsts: Ints1
    stops: Ints1
    is_left_out: Floats2  # (p, windows): 1 where the column is a base level's there. It may be empty


class _Windows:
    """A doubled (size, size) matrix for each lane, in an array (2, size², LANES)."""

    def __init__(self, entries: Array, size: Value) -> None:
        self._entries = entries
        self._size = size
        self.response = size - 1  # the last column, and so the number of coefficients

    def _addresses(self, i: Value, j: Value) -> tuple[Value, Value]:
        place = i * self._size + j
        return self._entries.at(0, place, 0), self._entries.at(1, place, 0)

    def __getitem__(self, indices: tuple[Value, Value]) -> Pair:
        high, low = self._addresses(*indices)
        return load(high), load(low)

    def __setitem__(self, indices: tuple[Value, Value], number: Pair) -> None:
        high, low = self._addresses(*indices)
        store(high, number[0])
        store(low, number[1])


def _eliminate(windows: _Windows, precision: Array, found: Array) -> None:
    """Factor the lower triangles as U'DU, with U above the diagonal and D on it."""
    with loop(windows.response + 1) as j:
        norm = sqrt(absolute(windows[j, j][0]))
        store(found.at(_NORM, j, 0), norm)
        store(found.at(_ROUNDING, j, 0), norm * (precision[j] + _ARITHMETIC_ERROR))
    with loop(windows.response) as k:
        pivot = windows[k, k]
        own_rounding = load(found.at(_ROUNDING, k, 0))
        is_independent = pivot[0] > own_rounding * own_rounding
        high, low = divide((constant(1.0), constant(0.0)), pivot)
        inverse = where(is_independent, high, 0.0), where(is_independent, low, 0.0)
        store(found.at(_INVERSE, k, 0), inverse[0])
        store(found.at(_COEFFICIENT, k, 0), where(is_independent, 0.0, math.nan))
        with loop(windows.response - k) as below:
            i = k + 1 + below
            multiple = multiply(windows[i, k], inverse)
            windows[k, i] = multiple
            rounding = found.at(_ROUNDING, i, 0)
            store(rounding, load(rounding) + absolute(multiple[0]) * own_rounding)
            with loop(below + 1) as across:
                j = k + 1 + across
                windows[i, j] = subtract(windows[i, j], multiply(multiple, windows[j, k]))
        slope = windows[k, windows.response][0]
        store(found.at(_EXPLAINED, k, 0), slope * pivot[0] * slope)


def _back_substitute(windows: _Windows, found: Array) -> None:
    """b[k] = U[k, response] - sum over j > k of U[k, j] b[j]. It takes the place of the first of those."""
    response = windows.response
    with loop(response) as n_later:
        k = response - 1 - n_later
        high, low = map(Variable, windows[k, response])
        with loop(n_later) as later:
            j = k + 1 + later
            high.value, low.value = subtract((high.value, low.value), multiply(windows[k, j], windows[j, response]))
        windows[k, response] = high.value, low.value
        store(found.at(_COEFFICIENT, k, 0), load(found.at(_COEFFICIENT, k, 0)) + high.value)


def _find_variances(windows: _Windows, found: Array) -> None:
    """The diagonal of V inv(D) V', for V = inv(U). V[k, j] is put below the diagonal, at (j, k)."""
    with loop(windows.response) as j:
        inverse = load(found.at(_INVERSE, j, 0))
        store(found.at(_VARIANCE, j, 0), inverse)
        with loop(j) as n_between:
            k = j - 1 - n_between
            high, low = map(Variable, negate(windows[k, j]))
            with loop(n_between) as between:
                m = k + 1 + between
                high.value, low.value = subtract((high.value, low.value), multiply(windows[k, m], windows[j, m]))
            windows[j, k] = high.value, low.value
            variance = found.at(_VARIANCE, k, 0)
            store(variance, load(variance) + high.value * inverse * high.value)


@routine()
def _solve_windows(entries: Array, size: Value, precision: Array, found: Array, with_variances: Value) -> None:
    """Fill `found` from the cross-product in each lane. O(size³)."""
    windows = _Windows(entries, size)
    _eliminate(windows, precision, found)
    _back_substitute(windows, found)
    with when(with_variances):
        _find_variances(windows, found)


def _add_outers(gram: Array, rows: Array, weighted: list[tuple[Value, Value]]) -> None:
    """gram += weight * outer(rows[i], rows[i]) for each (i, weight), to the diagonal and on to the end of a vector."""
    with loop(gram.shape[1] - 1) as j:
        multiples = [(rows.at(i, 0), exact_product(weight, rows[i, j])) for i, weight in weighted]
        for step in padded_steps(j + 1):
            high = step.load(gram.at(0, j, 0))
            low = step.load(gram.at(1, j, 0))
            for row, multiple in multiples:
                value = step.load(row)
                product, error = exact_product(multiple[0], value)
                high, lost = exact_sum(high, product)
                low = low + (lost + fma(multiple[1], value, error))
            total = high + low
            step.store(gram.at(0, j, 0), total)
            step.store(gram.at(1, j, 0), low - (total - high))


@routine()
def _add_row(gram: Array, rows: Array, i: Value, weight: Value) -> None:
    _add_outers(gram, rows, [(i, weight)])


@routine()
def _swap_rows(gram: Array, rows: Array, coming: Value, going: Value, weights: Array) -> None:
    """The usual move, which reads and writes `gram` only once."""
    _add_outers(gram, rows, [(coming, weights[coming]), (going, -weights[going])])


@routine(INT)
def _note_taken_out(gram: Array, rows: Array, i: Value, weight: Value, size: Value) -> Value:
    """Returns the number of columns that have now had too much taken out."""
    n_stale = Variable(0)
    with loop(size) as j:
        taken_out = gram[0, size, j] + weight * rows[i, j] * rows[i, j]
        gram[0, size, j] = taken_out
        n_stale.value += where(taken_out > _TURNOVER * gram[0, j, j], 1, 0)
    return n_stale.value


@inlined
def _move_window(rows: Floats, weights: Floats, gram: Floats, ends: Ints, first: int, stop: int) -> None:
    """Make `gram` the cross-product of rows [first, stop), from that of the rows between the two `ends`."""
    size = gram.shape[1] - 1  # the last row of `gram` sums the squares taken out
    is_stale = first - ends[0] > ends[1] - first  # more would go than stay
    if not is_stale:
        n_swapped = min(stop - ends[1], first - ends[0])
        for k in range(n_swapped):
            _swap_rows(gram, rows, ends[1] + k, ends[0] + k, weights)
        for i in range(ends[1] + n_swapped, stop):
            _add_row(gram, rows, i, weights[i])
        for i in range(ends[0] + n_swapped, first):
            _add_row(gram, rows, i, -weights[i])
        for i in range(ends[0], first):
            is_stale |= _note_taken_out(gram, rows, i, weights[i], size) > 0
    if is_stale:
        clear(gram)
        for i in range(first, stop):
            _add_row(gram, rows, i, weights[i])
    ends[0] = first
    ends[1] = stop


@helper
def _leave_out_bases(is_left_out: Floats, window: int, entries: Floats, lane: int) -> None:
    """A column whose sum of squares is 0 is aliased."""
    size = len(is_left_out) + 1
    for j in range(size - 1):
        if is_left_out[j, window]:
            entries[0, j * size + j, lane] = 0.0
            entries[1, j * size + j, lane] = 0.0


@inlined
def _record_statistics(stretch: Stretch, entries: Floats, found: Floats, lane: int, i: int, out: Floats) -> None:
    """As in `cholesky`, a fit is perfect if rounding alone could leave its RSS, unless that is visible."""
    size = len(stretch.precision)
    last = size - 1
    norm = found[_NORM, last, lane]
    own_rounding = norm * stretch.precision[last]
    rounding = own_rounding + norm * _ARITHMETIC_ERROR
    residual = (stretch.values[i, last], 0.0)
    explained = 0.0
    rank = 0
    for j in range(last):
        coefficient = get(entries, j * size + last, lane)
        residual = subtract(residual, multiply(coefficient, (stretch.values[i, j], 0.0)))
        rounding += abs(coefficient[0]) * found[_NORM, j, lane] * _ARITHMETIC_ERROR
        if found[_INVERSE, j, lane] > 0:
            rank += 1
            out[VARIANCES + j, i] = found[_VARIANCE, j, lane]
        if j >= stretch.intercept:
            explained += found[_EXPLAINED, j, lane]

    rss = entries[0, last * size + last, lane]
    visible = VISIBLE_SHARE * abs(explained + rss) + (norm * _ARITHMETIC_ERROR) * (norm * _ARITHMETIC_ERROR)
    out[RSS, i] = rss if rss > min(rounding * rounding, visible) else 0.0
    out[EXPLAINED, i] = explained
    out[RESPONSE_FLOOR, i] = min(own_rounding * own_rounding, visible)
    out[RANK, i] = rank
    if stretch.weights[i] > 0:
        out[RESIDUAL, i] = residual[0]


@kernel(record(Stretch), INT, INT, floats(3), ints(1), floats(2), floats(2))
def roll(stretch: Stretch, start: int, stop: int, gram: Floats, ends: Ints, out: Floats, statistics: Floats) -> None:
    """out[:, row] = the coefficients on each of the windows [start, stop); NaN where aliased.

    gram (2, p + 2, padded) is the cross-product of the rows between the two `ends`, and all start at zero.
    `statistics` is empty if it is not wanted, and otherwise starts as NaN. O(p³ / LANES + p²) a row.
    """
    size = len(stretch.precision)
    arena = new_arena()
    entries = zero_cube(arena, 2, size * size, LANES)
    found = zero_cube(arena, _VARIANCE + 1, size, LANES)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        for lane in range(count):
            window = first + lane
            _move_window(stretch.values, stretch.weights, gram, ends, stretch.firsts[window], stretch.stops[window])
            for a in range(size):
                for b in range(a + 1):
                    entries[0, a * size + b, lane] = gram[0, a, b]
                    entries[1, a * size + b, lane] = gram[1, a, b]
            if len(stretch.is_left_out):
                _leave_out_bases(stretch.is_left_out, first + lane, entries, lane)
        _solve_windows(entries, size, stretch.precision, found, len(statistics) > 0)
        for lane in range(count):
            i = stretch.rows[first + lane]
            for j in range(size - 1):
                out[j, i] = found[_COEFFICIENT, j, lane]
            if len(statistics):
                _record_statistics(stretch, entries, found, lane, i, statistics)
    release(arena)


@kernel(ints(1), ints(1), ints(1), ints(1), ints(1))
def bound_by_time(group_stops: Ints, times: Ints, horizons: Ints, firsts: Ints, stops: Ints) -> None:
    """[firsts[i], stops[i]) = the rows of row i's group whose times are in (horizons[i], times[i]]. O(rows).

    The groups lie end to end, and each is in the order of its times.
    """
    start = 0
    for group_stop in group_stops:
        first = start
        stop = start
        for i in range(start, group_stop):
            while first < i and times[first] <= horizons[i]:
                first += 1
            while stop < group_stop and times[stop] <= times[i]:
                stop += 1
            firsts[i] = first
            stops[i] = stop
        start = group_stop
