"""The factor of cholesky.py, without its square, where most columns are *levels*: no row of the data touches two.

The m levels are consecutive, and the q other columns are *narrow*. Those before the levels *lead*, and those after
them, which end with the response, *trail*. Columns are still taken in their order, so the pivots and the aliasing are
those of the square. Two things make that cheap:

- A column's residual is orthogonal to each earlier level. So in its row of W, the weight of such a level is minus
  the mean, within that level, of what the narrow weights combine. Only the narrow weights are kept.
- Projecting a level out of the narrow columns changes their cross-product by rank one. `square` follows it: its
  leading rows as a factor, and its trailing rows as they are until their turn comes.
"""

from typing import NamedTuple

from .cholesky import decide_rank, eliminate_row, find_coefficients, take_in_row
from .doubled import add_row, divide, get, multiply, negate, put, subtract
from .jit import INT, Floats, Floats2, Floats3, Int, Ints, floats, helper, ints, kernel, record
from .updates import COMBINATION, VECTOR, add_rank_one

_ZERO = (0.0, 0.0)
_ONE = (1.0, 0.0)


class Elimination(NamedTuple):
    """Doubled arrays, with a first axis for the high and low parts. All but the first three start at zero."""

    products: Floats3  # (2, q, p): the cross-product's rows for the narrow columns
    square: Floats3  # (2, q, q): starts as their own cross-product, on and above the diagonal
    pivots: Floats2  # (2, p): starts as the cross-product's diagonal
    negated_means: Floats3  # (2, q, p): of each narrow column within each level that is not aliased
    narrow_w: Floats3  # (2, p, q): the narrow columns of W
    narrow_u: Floats3  # (2, p, q): and of U, above its diagonal
    row: Floats3  # (2, 1, p): the latest row of the whole square, as far as the diagonal
    work: Floats3  # (2, 2, q)
    first_level: Int
    stop_level: Int


@helper
def _combine(narrow_w: Floats, j: int, panel: Floats, start: int, stop: int, row: Floats) -> None:
    """row[0, start:stop] = narrow_w[j] @ panel[:, start:stop], in doubled precision."""
    for k in range(start, stop):
        put(row, 0, k, _ZERO)
    for c in range(narrow_w.shape[2]):
        if narrow_w[0, j, c] != 0 and start < stop:
            add_row(row, 0, get(narrow_w, j, c), panel, c, start, stop)


@helper
def _settle(state: Elimination, facts: Floats, j: int, pivot: tuple[float, float]) -> bool:
    """Given column j's narrow weights and its pivot, spell out its row and record what follows. Is it independent?"""
    first = state.first_level
    n_levels = state.stop_level - first
    row = state.row
    _combine(state.narrow_w, j, state.negated_means, first, min(j, state.stop_level), row)
    for c in range(state.narrow_w.shape[2]):
        put(row, 0, c if c < first else c + n_levels, get(state.narrow_w, j, c))
    put(row, 0, j, pivot)

    is_independent = decide_rank(row[0, 0], facts, facts.shape[1], j)
    if not is_independent:
        put(row, 0, j, _ZERO)
    state.pivots[0, j] = row[0, 0, j]
    state.pivots[1, j] = row[1, 0, j]
    take_in_row(row, 0, facts, j)
    return is_independent


@helper
def _take_narrow(state: Elimination, facts: Floats, j: int, c: int) -> None:
    """Finish column j, which is narrow column c."""
    square = state.square
    n_narrow = square.shape[1]
    for k in range(c):
        eliminate_row(square, n_narrow, c, k)
    for k in range(c):
        put(state.narrow_w, j, k, get(square, c, k))
    put(state.narrow_w, j, c, _ONE)

    if _settle(state, facts, j, get(square, c, c)):
        scale = divide(_ONE, get(square, c, c))
    else:
        scale = _ZERO
        put(square, c, c, _ZERO)
    for k in range(c + 1, n_narrow):
        put(square, c, k, multiply(scale, get(square, c, k)))
        put(state.narrow_u, j, k, get(square, c, k))


@helper
def _take_level(state: Elimination, facts: Floats, j: int) -> None:
    """Finish column j, which is a level."""
    square = state.square
    work = state.work
    n_leading = state.first_level
    n_narrow = square.shape[1]
    size = (state.pivots[0, j], state.pivots[1, j])

    # Regress it on what the earlier levels have left of the leading columns.
    pivot = size
    for c in range(n_narrow):
        put(work, VECTOR, c, get(state.products, c, j))
    for c in range(n_leading):
        along = get(work, VECTOR, c)
        if square[0, c, c] != 0:
            slope = divide(along, get(square, c, c))
            pivot = subtract(pivot, multiply(slope, along))
            put(state.narrow_w, j, c, negate(slope))
            add_row(state.narrow_w, j, negate(slope), square, c, 0, c)
            add_row(work, VECTOR, negate(along), square, c, c + 1, n_narrow)
    if _settle(state, facts, j, pivot):
        for c in range(n_leading, n_narrow):
            put(state.narrow_u, j, c, divide(get(work, VECTOR, c), pivot))
        _project_out(state, j, size)


@helper
def _project_out(state: Elimination, j: int, size: tuple[float, float]) -> None:
    """square -= g g' / size, where g has level j's products with the narrow columns."""
    square = state.square
    work = state.work
    n_narrow = square.shape[1]
    weight = divide((-1.0, 0.0), size)
    for c in range(n_narrow):
        put(work, VECTOR, c, get(state.products, c, j))
        put(work, COMBINATION, c, _ZERO)
        put(state.negated_means, c, j, multiply(weight, get(state.products, c, j)))
    for c in range(state.first_level, n_narrow):
        if work[0, VECTOR, c] != 0:
            add_row(square, c, get(state.negated_means, c, j), work, VECTOR, c, n_narrow)
    add_rank_one(square, work, weight, 0, state.first_level)


@kernel(record(Elimination), floats(2), INT, INT, INT)
def eliminate_stretch(state: Elimination, facts: Floats, start: int, stop: int, n_rows: int) -> tuple[int, float]:
    """As `wide_cholesky.factor_stretch`, for columns [start, stop). O(q (q + m)) a column."""
    for j in range(start, stop):
        if state.first_level <= j < state.stop_level:
            _take_level(state, facts, j)
        else:
            n_earlier_levels = 0 if j < state.first_level else state.stop_level - state.first_level
            _take_narrow(state, facts, j, j - n_earlier_levels)
    if stop < facts.shape[1]:
        return 0, 0.0
    return find_coefficients(state.row[0, 0], facts, n_rows)


@kernel(floats(3), ints(1), floats(3), ints(1), ints(1), floats(3), floats(2))
def combine_rows(
    narrow_w: Floats, rows: Ints, panel: Floats, starts: Ints, stops: Ints, work: Floats, out: Floats
) -> None:
    """out[i, starts[i]:stops[i]] = narrow_w[rows[i]] @ panel[:, starts[i]:stops[i]], rounded at the end.

    work is (2, 1, p). O(q m) a row.
    """
    for i in range(len(rows)):
        _combine(narrow_w, rows[i], panel, starts[i], stops[i], work)
        for k in range(starts[i], stops[i]):
            out[i, k] = work[0, 0, k]


@kernel(floats(3), ints(1))
def longest_diagonal(gram: Floats, columns: Ints) -> tuple[int, int]:
    """The longest [start, stop) for which gram[ix_(columns, columns)][start:stop, start:stop] is diagonal.

    The columns ascend. O(p + m²).
    """
    best_start = 0
    best_stop = 0
    start = 0
    for j in range(len(columns)):
        for k in range(j - 1, start - 1, -1):
            if gram[0, columns[j], columns[k]] != 0:
                start = k + 1
                break
        if j + 1 - start > best_stop - best_start:
            best_start = start
            best_stop = j + 1
    return best_start, best_stop
