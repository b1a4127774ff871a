"""The factor of cholesky.py, a stretch of rows at a time. The earlier rows are taken out as products of matrices.

With S the rows of a stretch, and K some finished ones, the part on and above the diagonal loses U[K, S]' D[K] U[K],
and the part below it U[K, S]' W[K]. Cauchy and Schwarz bound each of those sums, so it can be a `BiasedSum`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .biased import BiasedSum
from .cholesky import copy_row, factor_rows, solve
from .codegen.memory import new_arena, release, zero_cube, zero_vector
from .codegen.simd import (
    CACHE_LINE,
    LANES,
    REGISTERS,
    Step,
    constant,
    lane_numbers,
    load,
    prefetch,
    store,
    vector_steps,
)
from .codegen.tracing import Array, Value, Variable, loop, multiply_add, routine, sqrt, when, where
from .doubled import add, get, multiply, negate, put
from .jit import INT, Floats, Ints, floats, helper, ints, kernel

STRETCH_ROWS = 16
_DEPTH = 64  # finished rows that are taken out together
_TILE_ROWS = REGISTERS // 4  # of the stretch, each with a sum in two registers


class _Earlier(NamedTuple):
    """Finished rows [first, first + count), as they are to be taken out of one part of a stretch."""

    first: Any
    count: Any
    times: Any  # (2, _DEPTH, STRETCH_ROWS): the multiple of each that each row of the stretch gains
    weights: Any  # (_DEPTH,): by which their entries' squares are summed, D or 1 / D
    norms: Any  # (STRETCH_ROWS,): the roots of the sums of U[k, j]² D[k]
    strip: Any  # (2, _DEPTH, LANES): work space for a vector of each


def _pack_strip(square: Array, earlier: _Earlier, column: Value, step: Step, is_below: bool) -> Value:
    """Copy one step's columns of U or W, whose rows are far apart. Returns their norms."""
    squares = Variable(constant(0.0))
    with loop(earlier.count) as n:
        k = earlier.first + n
        high = step.load(square.at(0, k, column))
        low = step.load(square.at(1, k, column))
        if is_below:
            columns = lane_numbers() + (column + step.index)
            high = where(columns < k, high, where(columns.equals(k), 1.0, 0.0))
            low = where(columns < k, low, 0.0)
        store(earlier.strip.at(0, n, 0), high)
        store(earlier.strip.at(1, n, 0), low)
        squares.value = multiply_add(high * earlier.weights[n], high, squares.value)
    return sqrt(squares.value)


def _part_routine(is_below: bool) -> Callable[..., Any]:
    @routine()
    def add_multiples(square: Array, earlier: _Earlier, rows: tuple[Value, Value], span: tuple[Value, Value]) -> None:
        """square[rows, span] += times.T @ (the earlier rows of W, or of U)[:, span], for two ranges."""
        start, stop = rows
        column, end = span
        for step in vector_steps(end - column):
            strip_norms = _pack_strip(square, earlier, column, step, is_below)
            with loop((stop - start + (_TILE_ROWS - 1)) // _TILE_ROWS) as tile:
                places = [tile * _TILE_ROWS + r for r in range(_TILE_ROWS)]
                sums = [BiasedSum(strip_norms * earlier.norms[place]) for place in places]
                coming = square.at(tile % 2, earlier.first, column) + 8 * step.index + CACHE_LINE  # the next strips
                with loop(earlier.count) as n:
                    prefetch(coming + n * square.strides[1])
                    entries = load(earlier.strip.at(0, n, 0)), load(earlier.strip.at(1, n, 0))
                    for place, total in zip(places, sums, strict=True):
                        total.add_doubled_product(get(earlier.times, n, place), entries)
                for place, total in zip(places, sums, strict=True):
                    with when(start + place < stop):
                        high_parts = square.at(0, start + place, column)
                        low_parts = square.at(1, start + place, column)
                        high, low = add((step.load(high_parts), step.load(low_parts)), total.value)
                        step.store(high_parts, high)
                        step.store(low_parts, low)

    return add_multiples


_add_below = _part_routine(is_below=True)
_add_above = _part_routine(is_below=False)


@helper
def _take_out(square: Floats, earlier: _Earlier, start: int, stop: int) -> None:
    """Take these earlier rows out of rows [start, stop)."""
    first, count, times, weights, norms, _ = earlier
    for place in range(stop - start):
        squares = 0.0
        for n in range(count):
            k = first + n
            put(times, n, place, negate(get(square, k, start + place)))
            squares += times[0, n, place] * square[0, k, k] * times[0, n, place]
        norms[place] = squares**0.5
    for n in range(count):
        pivot = square[0, first + n, first + n]
        weights[n] = 1 / pivot if pivot > 0 else 0.0
    _add_below(square, earlier, (start, stop), (0, first + count))

    for n in range(count):
        k = first + n
        weights[n] = square[0, k, k]
        for place in range(stop - start):
            put(times, n, place, multiply(get(times, n, place), get(square, k, k)))
    _add_above(square, earlier, (start, stop), (start, square.shape[1]))


@kernel(floats(3), ints(1), floats(3), floats(2), INT, INT)
def factor_stretch(
    gram: Floats, columns: Ints, square: Floats, facts: Floats, start: int, n_rows: int
) -> tuple[int, float]:
    """`factorize` for STRETCH_ROWS rows of a described factor, whose earlier ones are finished. O(p²) a row.

    Only the last stretch returns the rank and the error.
    """
    size = len(columns)
    stop = min(start + STRETCH_ROWS, size)
    for j in range(start, stop):
        copy_row(gram, columns, square, size, j)

    arena = new_arena()
    times = zero_cube(arena, 2, _DEPTH, STRETCH_ROWS)
    weights = zero_vector(arena, _DEPTH)
    norms = zero_vector(arena, STRETCH_ROWS)
    strip = zero_cube(arena, 2, _DEPTH, LANES)
    for first in range(0, start, _DEPTH):
        _take_out(square, _Earlier(first, min(_DEPTH, start - first), times, weights, norms, strip), start, stop)
    release(arena)
    for j in range(start, stop):
        for k in range(start, j):  # whole vectors reached below the diagonal
            put(square, j, k, (0.0, 0.0))

    factor_rows(square, facts, size, start, stop, start)
    if stop < size:
        return 0, 0.0
    return solve(square, facts, n_rows)
