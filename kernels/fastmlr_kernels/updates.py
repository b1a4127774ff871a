"""Add or drop a row or a column of a full-rank factor in O(p²). See cholesky.py for the layout."""

from .cholesky import NORM, copy_row, decide_rank, describe_columns, factor_rows, solve
from .doubled import add, add_row, divide, get, increase, multiply, negate, put
from .jit import FLOAT, INT, Floats, Ints, floats, helper, ints, kernel

Pair = tuple[float, float]


@helper
def _rank_one(square: Floats, work: Floats, weight: Pair, start: int, size: int) -> None:
    """U'DU += weight v v' over rows [start, size), for v = work[:, 0], keeping W = inv(U)'.

    work[:, 1] is the combination of the columns that v stands for: zero for a row of data.
    """
    for k in range(start, size):
        along = get(work, 0, k)
        if along[0] == 0:
            continue
        before, push = get(square, k, k), multiply(weight, along)
        after = add(before, multiply(push, along))
        put(square, k, k, after)
        gain, weight = divide(push, after), multiply(weight, divide(before, after))
        add_row(square, k, along, work, 1, 0, k)
        add_row(work, 1, negate(gain), square, k, 0, k)
        increase(work, 1, k, negate(gain))
        add_row(work, 0, negate(along), square, k, k + 1, size)
        add_row(square, k, gain, work, 0, k + 1, size)


@helper
def _move_column(square: Floats, work: Floats, j: int, sign: float, size: int) -> None:
    """Return column j's share to the later columns (sign 1), or take it from them (sign -1)."""
    for k in range(size):
        entry = get(square, j, k) if k != j else (1.0, 0.0)
        put(work, 0, k, entry)
        put(work, 1, k, (sign * entry[0], sign * entry[1]) if k <= j else (0.0, 0.0))
    _rank_one(square, work, (sign * square[0, j, j], sign * square[1, j, j]), j + 1, size)


@kernel(floats(3), floats(3), FLOAT)
def update_row(square: Floats, work: Floats, sign: float) -> None:
    """Add (sign 1) or drop (sign -1) one row z of weight w. O(p²).

    work (2, 3, p) holds w z in row 0, zeros in row 1, and w at [:, 2, 0].
    """
    _rank_one(square, work, divide((sign, 0.0), get(work, 2, 0)), 0, square.shape[1])


@kernel(floats(3), floats(3), ints(1))
def drop_columns(square: Floats, work: Floats, dropped: Ints) -> None:
    """Project the `dropped` columns, latest first, out of the factor; the caller deletes them. O(p²) each."""
    size = square.shape[1]
    for n in range(len(dropped)):
        j = dropped[len(dropped) - 1 - n]
        _move_column(square, work, j, 1.0, size)
        for k in range(j):
            put(square, k, j, (0.0, 0.0))


@kernel(floats(3), floats(3), floats(2), floats(3), ints(1), ints(1))
def add_columns(square: Floats, work: Floats, notes: Floats, gram: Floats, columns: Ints, added: Ints) -> None:
    """Fill the zero rows and columns `added` of the factor of gram[ix_(columns, columns)]. O(p²) each."""
    size = square.shape[1]
    for n in range(len(added)):
        j = added[n]
        for k in range(j):  # U[k, j] = W[k] . gram[:, j] / D[k]
            total = (0.0, 0.0)
            for i in range(k + 1):
                a, b = columns[i], columns[j]
                product = get(gram, a, b) if a > b else get(gram, b, a)
                total = add(total, multiply(get(square, k, i), product) if i < k else product)
            put(square, k, j, divide(total, get(square, k, k)))
        copy_row(gram, columns, square, size, j)
        factor_rows(square, notes, size, j, j + 1)
        for later in range(n + 1, len(added)):
            put(square, j, added[later], (0.0, 0.0))
        _move_column(square, work, j, -1.0, size)


@kernel(floats(3), floats(1), floats(1), ints(1), floats(2))
def describe(gram: Floats, shift: Floats, noise: Floats, columns: Ints, notes: Floats) -> None:
    describe_columns(gram, shift, noise, columns, notes)


@kernel(floats(3), ints(1), floats(3), floats(2), INT, INT, INT)
def factor_stretch(
    gram: Floats, columns: Ints, square: Floats, notes: Floats, start: int, stop: int, n_rows: int
) -> tuple[int, float]:
    """`factorize` for rows [start, stop) of a described factor, so that a wide one can be interrupted."""
    for j in range(start, stop):
        copy_row(gram, columns, square, len(columns), j)
    factor_rows(square, notes, len(columns), start, stop)
    return solve(square, notes, n_rows) if stop == len(columns) else (0, 0.0)


@kernel(floats(3), floats(2), INT)
def conclude(square: Floats, notes: Floats, n_rows: int) -> tuple[int, float]:
    """`solve` an updated factor. The rank is -1 if a column that is not all zero is now dependent. O(p²)."""
    for j in range(square.shape[1]):
        if not decide_rank(square, notes, square.shape[1], j) and (notes[NORM, j] or square[0, j, j]):
            return -1, 0.0
    return solve(square, notes, n_rows)
