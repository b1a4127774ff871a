"""Factor a positive definite matrix, and solve with it or invert it.

LAPACK is quicker only beyond the cache. Below that it costs an import, and its idle threads spin for a tenth of a
second on the cores that a search or a pass is about to need.
"""

from typing import NamedTuple

import numpy as np

from ..jit import INT, Floats, floats, kernel
from .dense import factor, invert_negated, new_square, solve
from .triangles import mirrored

MOST_IN_CACHE = 700  # rows


class Factored(NamedTuple):
    upper: Floats  # Cholesky's triangle, perhaps with padding
    n: int
    failed_at: int | None  # the first column that has no pivot


@kernel(floats(2), INT)
def factor_square(matrix: Floats, n: int) -> bool:
    """`dense.factor`. n³ / 6."""
    return factor(matrix, n, n)


@kernel(floats(2), INT, floats(2), floats(2))
def invert_square(upper: Floats, n: int, lower: Floats, out: Floats) -> None:
    """`dense.invert_negated`. n³ / 3."""
    invert_negated(upper, n, lower, out)


@kernel(floats(2), INT, floats(2))
def solve_rows(upper: Floats, n: int, vectors: Floats) -> None:
    """`dense.solve` for each row of `vectors`. n² each."""
    for k in range(len(vectors)):
        solve(upper, n, vectors[k])


def factored(matrix: Floats, lowered_by: Floats | float = 0.0, may_overwrite: bool = False) -> Factored:
    """That of a symmetric matrix, with its diagonal lowered. Only its upper triangle is read."""
    n = len(matrix)
    is_small = n <= MOST_IN_CACHE
    if is_small:
        square = new_square(n)
        square[:n, :n] = matrix
    else:
        square = matrix if may_overwrite else matrix.copy()
    square[range(n), range(n)] -= lowered_by
    if is_small:
        is_definite = factor_square(square, n)
        return Factored(square, n, None if is_definite else int(np.argmin(square.diagonal() > 0)))

    from scipy.linalg import lapack

    lower, failed_at = lapack.dpotrf(square.T, lower=True, overwrite_a=True)
    return Factored(lower.T, n, failed_at - 1 if failed_at else None)


def solved(found: Factored, right: Floats) -> Floats:
    """inv(the matrix) @ right, for columns `right`."""
    if found.n <= MOST_IN_CACHE:
        vectors = right.T.copy()
        solve_rows(found.upper, found.n, vectors)
        return vectors.T

    from scipy.linalg import lapack

    return lapack.dpotrs(found.upper.T, right, lower=True)[0]


def inverse_of(found: Factored, keep_factor: bool = False) -> Floats:
    """Whole and symmetric."""
    n = found.n
    if n <= MOST_IN_CACHE:
        negated = new_square(n)
        invert_square(found.upper, n, new_square(n), negated)
        upper = -np.triu(negated[:n, :n])
    else:
        from scipy.linalg import lapack

        upper = lapack.dpotri(found.upper.T, lower=True, overwrite_c=not keep_factor)[0].T
    return mirrored(upper)
