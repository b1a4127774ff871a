"""Add or drop a row or a column of a full-rank factor in O(p²).

cholesky.py gives the layout of `square` and `facts`, and the meaning of D, U and W.
"""

from .cholesky import NORM, copy_row, decide_rank, describe_columns, factor_rows, solve
from .doubled import add, add_row, divide, get, get_symmetric, increase, multiply, negate, put
from .jit import FLOAT, INT, Floats, Ints, floats, helper, ints, kernel

Pair = tuple[float, float]
_ZERO = (0.0, 0.0)
_ONE = (1.0, 0.0)

# Rows of the doubled `work`: a vector v; the combination of the columns that v stands for, which is zero for a row of
# data; and for such a row, its weight in column 0.
VECTOR, COMBINATION, WEIGHT = range(3)


@helper
def add_rank_one(square: Floats, work: Floats, weight: Pair, start: int, stop: int) -> None:
    """U'DU += weight v v' over rows [start, stop), keeping W = inv(U)'. O(p) a row.

    This uses up `work`. An aliased row is passed over.
    """
    size = square.shape[1]
    for k in range(start, stop):
        along = get(work, VECTOR, k)
        pivot = get(square, k, k)
        if along[0] == 0 or pivot[0] == 0:
            continue
        weighted = multiply(weight, along)
        new_pivot = add(pivot, multiply(weighted, along))
        put(square, k, k, new_pivot)
        gain = divide(weighted, new_pivot)
        weight = multiply(weight, divide(pivot, new_pivot))

        # Row k of W, and the combination.
        add_row(square, k, along, work, COMBINATION, 0, k)
        add_row(work, COMBINATION, negate(gain), square, k, 0, k)
        increase(work, COMBINATION, k, negate(gain))

        # What is left of v, and row k of U.
        add_row(work, VECTOR, negate(along), square, k, k + 1, size)
        add_row(square, k, gain, work, VECTOR, k + 1, size)


@helper
def _move_column(square: Floats, work: Floats, j: int, sign: float, size: int) -> None:
    """Return column j's share to the later columns (sign 1), or take it from them (sign -1). O(size²)."""
    for k in range(size):
        entry = _ONE if k == j else get(square, j, k)
        put(work, VECTOR, k, entry)
        if k <= j:
            put(work, COMBINATION, k, (sign * entry[0], sign * entry[1]))
        else:
            put(work, COMBINATION, k, _ZERO)
    pivot = get(square, j, j)
    add_rank_one(square, work, (sign * pivot[0], sign * pivot[1]), j + 1, size)


@kernel(floats(3), floats(3), FLOAT)
def update_row(square: Floats, work: Floats, sign: float) -> None:
    """U'DU += sign w z z': add (sign 1) or drop (sign -1) one row z of weight w. O(p²).

    work (2, 3, p) holds w z as its VECTOR, zeros as its COMBINATION, and the WEIGHT w.
    """
    weight = divide((sign, 0.0), get(work, WEIGHT, 0))
    add_rank_one(square, work, weight, 0, square.shape[1])


@kernel(floats(3), floats(3), ints(1))
def drop_columns(square: Floats, work: Floats, dropped: Ints) -> None:
    """Project the sorted `dropped` columns out of the factor, for the caller to delete.

    work is (2, 2, p). O(p²) each.
    """
    size = square.shape[1]
    for n in range(len(dropped) - 1, -1, -1):
        j = dropped[n]
        _move_column(square, work, j, 1.0, size)
        for k in range(j):
            put(square, k, j, _ZERO)


@helper
def _fill_column(square: Floats, gram: Floats, columns: Ints, j: int) -> None:
    """U[k, j] = W[k] @ G[:, j] / D[k] for each k < j, where G = gram[ix_(columns, columns)]. O(j²)."""
    for k in range(j):
        total = _ZERO
        for i in range(k):
            total = add(total, multiply(get(square, k, i), get_symmetric(gram, columns[i], columns[j])))
        total = add(total, get_symmetric(gram, columns[k], columns[j]))  # W[k, k] is 1
        put(square, k, j, divide(total, get(square, k, k)))


@kernel(floats(3), floats(3), floats(2), floats(3), ints(1), ints(1))
def add_columns(square: Floats, work: Floats, facts: Floats, gram: Floats, columns: Ints, added: Ints) -> None:
    """Fill the zero rows and columns `added`, which are sorted, of the factor of gram[ix_(columns, columns)].

    work is (2, 2, p). O(p²) each.
    """
    size = square.shape[1]
    for n in range(len(added)):
        j = added[n]
        _fill_column(square, gram, columns, j)
        copy_row(gram, columns, square, size, j)
        factor_rows(square, facts, size, j, j + 1, 0)
        for later in range(n + 1, len(added)):
            put(square, j, added[later], _ZERO)
        _move_column(square, work, j, -1.0, size)


@kernel(floats(3), floats(1), floats(1), ints(1), floats(2))
def describe(gram: Floats, shift: Floats, noise: Floats, columns: Ints, facts: Floats) -> None:
    """`describe_columns`, for Python to call. O(p)."""
    describe_columns(gram, shift, noise, columns, facts)


@kernel(floats(3), floats(2), INT)
def conclude(square: Floats, facts: Floats, n_rows: int) -> tuple[int, float]:
    """`solve` an updated factor. The rank is -1 if a column that is not all zero is now dependent. O(p²)."""
    size = square.shape[1]
    for j in range(size):
        is_independent = decide_rank(square[0, j], facts, size, j)
        is_all_zero = facts[NORM, j] == 0 and square[0, j, j] == 0
        if not is_independent and not is_all_zero:
            return -1, 0.0
    return solve(square, facts, n_rows)
