"""Cholesky factors and inverses of matrices with tens to hundreds of rows, in plain precision.

LAPACK would start threads of its own under each of a search's, and its calls would cost as much as the work.
A symmetric matrix is held as its upper triangle, and is padded with the identity to a whole number of tiles.
"""

import math

from ..codegen.simd import aligned_zeros, load, store
from ..codegen.tracing import Array, Value, Variable, loop, multiply_add, routine
from ..jit import Floats, helper, inlined
from ..vectors import add_multiple, dot

BAND, TILE = 4, 8  # the rows and columns that are summed in registers


@routine()
def _subtract_tile(target: Array, i: Value, j: Value, left: Array, right: Array, first: Value, stop: Value) -> None:
    """target[i : i + BAND, j : j + TILE] -= left[first:stop, i : i + BAND].T @ right[first:stop, j : j + TILE]."""
    sums = [Variable(load(target.at(i + r, j), lanes=TILE)) for r in range(BAND)]
    with loop(stop - first) as k:
        across = -load(right.at(first + k, j), lanes=TILE)
        for r, total in enumerate(sums):
            total.value = multiply_add(across, left[first + k, i + r], total.value)
    for r, total in enumerate(sums):
        store(target.at(i + r, j), total.value)


@routine()
def _scale(row: Array, times: Value, start: Value, stop: Value) -> None:
    """row[start:stop] *= times, for whole tiles."""
    with loop((stop - start) // TILE) as tile:
        address = row.at(start + tile * TILE)
        store(address, load(address, lanes=TILE) * times)


def padded_length(n: int) -> int:
    return (n + TILE - 1) // TILE * TILE


padded = inlined(padded_length)  # for kernels


def new_square(n: int) -> Floats:
    """Rows are an odd number of cache lines long, so that they do not evict each other."""
    return aligned_zeros(padded_length(n), TILE * (padded_length(n) // TILE | 1))


@helper
def _pad(matrix: Floats, n: int) -> None:
    """Surround the first n rows and columns with the identity."""
    for i in range(padded(n)):
        first = n if i < n else i // TILE * TILE
        for j in range(first, padded(n)):
            matrix[i, j] = 1.0 if i == j else 0.0


@helper
def factor(matrix: Floats, n: int, n_pivots: int) -> bool:
    """Make the first `n_pivots` rows those of R in R'R = matrix, and the rest their Schur complement. n³ / 6.

    Returns False if the matrix is not positive definite.
    """
    _pad(matrix, n)
    end = padded(n)
    for band in range(0, n, BAND):
        left_edge = band // TILE * TILE
        for i in range(band, band + BAND):
            for j in range(left_edge, i):
                matrix[i, j] = 0.0
        for j in range(left_edge, end, TILE):
            _subtract_tile(matrix, band, j, matrix, matrix, 0, min(band, n_pivots))
        for i in range(band, min(band + BAND, n)):
            row = matrix[i]
            for k in range(band, min(i, n_pivots)):
                add_multiple(row, -matrix[k, i], matrix[k], left_edge, end)
            if i < n_pivots:
                if not row[i] > 0:
                    return False
                _scale(row, 1 / math.sqrt(row[i]), left_edge, end)
    return True


@helper
def solve(upper: Floats, n: int, vector: Floats) -> None:
    """vector = inv(R'R) @ vector. n²."""
    for i in range(n):
        vector[i] /= upper[i, i]
        add_multiple(vector, -vector[i], upper[i], i + 1, n)
    for i in range(n - 1, -1, -1):
        vector[i] = (vector[i] - dot(upper[i], vector, i + 1, n)) / upper[i, i]


@helper
def invert_negated(upper: Floats, n: int, lower: Floats, out: Floats) -> None:
    """out = -inv(R'R), through lower = inv(R'). n³ / 3."""
    end = padded(n)
    for band in range(0, n, BAND):
        right_edge = padded(band + BAND)
        for i in range(band, band + BAND):
            for j in range(right_edge):
                lower[i, j] = 0.0
        for j in range(0, band, TILE):
            _subtract_tile(lower, band, j, upper, lower, j, band)
        for i in range(band, min(band + BAND, n)):
            row = lower[i]
            row[i] = 1.0
            for k in range(band, i):
                add_multiple(row, -upper[k, i], lower[k], 0, right_edge)
            _scale(row, 1 / upper[i, i], 0, right_edge)

    for band in range(0, n, BAND):
        left_edge = band // TILE * TILE
        for i in range(band, band + BAND):
            for j in range(left_edge, end):
                out[i, j] = 0.0
        for j in range(left_edge, end, TILE):
            _subtract_tile(out, band, j, lower, lower, max(band, j), n)
