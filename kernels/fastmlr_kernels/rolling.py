"""Least squares on a moving window, by rank-one updates of a doubled cross-product.

Rows are added and taken out as the window moves. The sum is rebuilt from the window's own rows whenever it
has had more taken out than it holds, so no error outlives the rows that caused it.
"""

import math

from .cholesky import EPSILON
from .codegen.memory import clear, new_arena, release, zero_cube, zero_matrix
from .codegen.simd import LANES, constant, load, store
from .codegen.tracing import Array, Value, Variable, absolute, loop, routine, sqrt, where
from .doubled import Pair, add, add_row, divide, get, multiply, negate
from .jit import INT, Floats, floats, helper, kernel

_TURNOVER = 4.0  # of a column's sum of squares, before it is rebuilt


@helper
def _add_outer(gram: Floats, rows: Floats, i: int, sign: float, row: Floats) -> None:
    """gram += sign * outer(rows[:, i], rows[:, i]). Its rows are padded, so that they are whole vectors."""
    for j in range(len(rows)):
        row[0, 0, j] = rows[j, i]
    for j in range(len(rows)):
        add_row(gram, j, (sign * rows[j, i], 0.0), row, 0, 0, (j // LANES + 1) * LANES)


@routine()
def _solve_lanes(lanes: Array, blur: Array, rounding: Array, size: Value, out: Array) -> None:
    """Solve a window in each lane: lanes[:, i * size + j] is entry (i, j). O(size³)."""

    def read(i: Value, j: Value) -> Pair:
        return load(lanes.at(0, i * size + j, 0)), load(lanes.at(1, i * size + j, 0))

    def write(i: Value, j: Value, number: Pair) -> None:
        for part in (0, 1):
            store(lanes.at(part, i * size + j, 0), number[part])

    last = size - 1
    with loop(last) as j:
        store(blur.at(j, 0), sqrt(absolute(read(j, j)[0])) * (rounding[j] + 16 * EPSILON))
    with loop(last) as k:  # the multiples go above the diagonal
        own = load(blur.at(k, 0))
        is_estimable = read(k, k)[0] > own * own
        inverse = tuple(where(is_estimable, part, 0.0) for part in divide((constant(1.0), constant(0.0)), read(k, k)))
        store(out.at(k, 0), where(is_estimable, constant(0.0), math.nan))
        with loop(last - k) as below:
            i = k + 1 + below
            multiple = multiply(read(i, k), inverse)
            write(k, i, multiple)
            store(blur.at(i, 0), load(blur.at(i, 0)) + absolute(multiple[0]) * own)
            with loop(below + 1) as across:
                j = k + 1 + across
                write(i, j, add(read(i, j), negate(multiply(multiple, read(j, k)))))
    with loop(last) as step:
        k = last - 1 - step
        high, low = map(Variable, read(k, last))
        with loop(step) as later:
            j = k + 1 + later
            high.value, low.value = add((high.value, low.value), negate(multiply(read(k, j), read(j, last))))
        write(k, last, (high.value, low.value))
        store(out.at(k, 0), load(out.at(k, 0)) + high.value)


@kernel(floats(2), floats(1), floats(1), INT, INT, INT, floats(3), floats(2))
def roll(
    rows: Floats, used: Floats, rounding: Floats, window: int, start: int, stop: int, gram: Floats, out: Floats
) -> None:
    """out[:, i] = the coefficients on rows (i - window, i], for i in [start, stop); NaN where aliased.

    rows (p + 1, n) is the weighted [X y], zero in a dropped row, and used[i] counts the others before
    row i. gram (2, p + 2, padded) is the window before `start`, or zero to have it built; its last row
    sums the squares taken out. O(p³ / LANES + p²) a row.
    """
    size, arena = len(rows), new_arena()
    row, lanes = zero_cube(arena, 2, 1, gram.shape[2]), zero_cube(arena, 2, size * size, LANES)
    blur, solved = zero_matrix(arena, size, LANES), zero_matrix(arena, size, LANES)
    is_stale = gram[0, 0, 0] == 0
    for first in range(start, stop, LANES):
        count = LANES if first + LANES < stop else stop - first
        for lane in range(count):
            i = first + lane
            _add_outer(gram, rows, i, 1.0, row)
            if i >= window:
                _add_outer(gram, rows, i - window, -1.0, row)
                for j in range(size):
                    gram[0, size, j] += rows[j, i - window] ** 2
                    is_stale = is_stale or gram[0, size, j] > _TURNOVER * gram[0, j, j]
            if is_stale:
                clear(gram)
                for earlier in range(i - window + 1 if i >= window else 0, i + 1):
                    _add_outer(gram, rows, earlier, 1.0, row)
                is_stale = False
            for a in range(size):
                for b in range(a + 1):
                    lanes[0, a * size + b, lane], lanes[1, a * size + b, lane] = get(gram, a, b)
        _solve_lanes(lanes, blur, rounding, size, solved)
        for lane in range(count):
            i = first + lane
            has_enough = used[i + 1] - (used[i + 1 - window] if i >= window else 0) >= size - 1
            for j in range(size - 1):
                out[j, i] = solved[j, lane] if has_enough else math.nan
    release(arena)
