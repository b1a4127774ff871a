"""Least squares on a moving window, by rank-one updates of a doubled cross-product.

Rows are added and taken out as the window moves. The sum is rebuilt from the window's own rows whenever it
has had more taken out than it holds, so no error outlives the rows that caused it. Windows are then solved
LANES at a time, one in each lane of a vector.
"""

import math

from .cholesky import EPSILON
from .codegen.memory import clear, new_arena, release, zero_cube, zero_matrix
from .codegen.simd import LANES, constant, load, store
from .codegen.tracing import Array, Value, Variable, absolute, loop, routine, sqrt, where
from .doubled import Pair, add_row, divide, multiply, subtract
from .jit import INT, Floats, floats, helper, inlined, kernel

_TURNOVER = 4.0  # times a column's sum of squares may be taken out before the sum is rebuilt
_ARITHMETIC_ERROR = 16 * EPSILON  # of a column, relative to its norm: for weighting its values, with a margin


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


def _eliminate(windows: _Windows, precision: Array, rounding: Array, solved: Array) -> None:
    """Factor the lower triangles as U'DU, with U above the diagonal. solved[k] is NaN where k is aliased, or else 0.

    rounding[k] is the norm of the residual that rounding alone could leave in column k.
    """
    with loop(windows.response) as j:
        norm = sqrt(absolute(windows[j, j][0]))
        store(rounding.at(j, 0), norm * (precision[j] + _ARITHMETIC_ERROR))
    with loop(windows.response) as k:
        pivot = windows[k, k]
        own_rounding = load(rounding.at(k, 0))
        is_independent = pivot[0] > own_rounding * own_rounding
        high, low = divide((constant(1.0), constant(0.0)), pivot)
        inverse = where(is_independent, high, 0.0), where(is_independent, low, 0.0)
        store(solved.at(k, 0), where(is_independent, 0.0, math.nan))
        with loop(windows.response - k) as below:
            i = k + 1 + below
            multiple = multiply(windows[i, k], inverse)
            windows[k, i] = multiple
            store(rounding.at(i, 0), load(rounding.at(i, 0)) + absolute(multiple[0]) * own_rounding)
            with loop(below + 1) as across:
                j = k + 1 + across
                windows[i, j] = subtract(windows[i, j], multiply(multiple, windows[j, k]))


def _back_substitute(windows: _Windows, solved: Array) -> None:
    """solved[k] += b[k], where b[k] = U[k, response] - sum over j > k of U[k, j] b[j]."""
    response = windows.response
    with loop(response) as n_later:
        k = response - 1 - n_later
        high, low = map(Variable, windows[k, response])
        with loop(n_later) as later:
            j = k + 1 + later
            high.value, low.value = subtract((high.value, low.value), multiply(windows[k, j], windows[j, response]))
        windows[k, response] = high.value, low.value
        store(solved.at(k, 0), load(solved.at(k, 0)) + high.value)


@routine()
def _solve_windows(entries: Array, size: Value, precision: Array, rounding: Array, solved: Array) -> None:
    """solved[:size - 1, lane] = the coefficients of that lane's cross-product, or NaN where aliased. O(size³)."""
    windows = _Windows(entries, size)
    _eliminate(windows, precision, rounding, solved)
    _back_substitute(windows, solved)


@helper
def _add_outer(gram: Floats, rows: Floats, i: int, sign: float, scratch: Floats) -> None:
    """gram += sign * outer(rows[:, i], rows[:, i]), up to the diagonal and on to the end of a vector. O(size²)."""
    for j in range(len(rows)):
        scratch[0, 0, j] = rows[j, i]
    for j in range(len(rows)):
        whole_vectors = j // LANES + 1
        add_row(gram, j, (sign * rows[j, i], 0.0), scratch, 0, 0, whole_vectors * LANES)


@inlined
def _move_window(gram: Floats, rows: Floats, i: int, window: int, is_stale: bool, scratch: Floats) -> None:
    """Make `gram` the cross-product of rows (i - window, i], from that of the window before unless it `is_stale`."""
    taken_out = len(rows)  # the row of `gram` that sums the squares taken out
    _add_outer(gram, rows, i, 1.0, scratch)
    if i >= window:
        _add_outer(gram, rows, i - window, -1.0, scratch)
        for j in range(len(rows)):
            gram[0, taken_out, j] += rows[j, i - window] ** 2
            if gram[0, taken_out, j] > _TURNOVER * gram[0, j, j]:
                is_stale = True
    if is_stale:
        clear(gram)
        for earlier in range(max(i - window + 1, 0), i + 1):
            _add_outer(gram, rows, earlier, 1.0, scratch)


@kernel(floats(2), floats(1), floats(1), INT, INT, INT, floats(3), floats(2))
def roll(
    rows: Floats, used: Floats, precision: Floats, window: int, start: int, stop: int, gram: Floats, out: Floats
) -> None:
    """out[:, i] = the coefficients on rows (i - window, i], for i in [start, stop); NaN where aliased.

    rows (p + 1, n) is the weighted [X y], zero in a dropped row, and used[i] counts the others before
    row i. precision is the relative error of each column's values. gram (2, p + 2, padded) is the window before
    `start`, or zero to have it built. O(p³ / LANES + p²) a row.
    """
    size = len(rows)
    n_coefficients = size - 1
    arena = new_arena()
    scratch = zero_cube(arena, 2, 1, gram.shape[2])
    entries = zero_cube(arena, 2, size * size, LANES)
    rounding = zero_matrix(arena, size, LANES)
    solved = zero_matrix(arena, size, LANES)
    is_stale = gram[0, 0, 0] == 0
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        for lane in range(count):
            _move_window(gram, rows, first + lane, window, is_stale, scratch)
            is_stale = False
            for a in range(size):
                for b in range(a + 1):
                    entries[0, a * size + b, lane] = gram[0, a, b]
                    entries[1, a * size + b, lane] = gram[1, a, b]
        _solve_windows(entries, size, precision, rounding, solved)
        for lane in range(count):
            i = first + lane
            n_used = used[i + 1]
            if i >= window:
                n_used -= used[i + 1 - window]
            for j in range(n_coefficients):
                out[j, i] = solved[j, lane] if n_used >= n_coefficients else math.nan
    release(arena)
