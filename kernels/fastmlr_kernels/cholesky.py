"""Factor a cross-product in doubled precision, deciding the rank on the way.

The factor of Z = [X y] is Z'Z = U'DU, so that sqrt(D) U is the R of Z = QR. One doubled `square` holds
D on its diagonal, U above it, and W = inv(U)' below it; U and W have unit diagonals. Row j of W is
minus the coefficients of column j on the earlier columns, and D[j] is that regression's RSS. An
aliased column has D[j] = 0 and a zero row of U, and keeps its row of W.
"""

import math

from .doubled import add, add_row, divide, get, increase, multiply, negate, put
from .jit import INT, Floats, Ints, floats, helper, ints, kernel

PANEL_ROWS = 8  # rows that share each reading of an earlier row
EPSILON = 2.0**-52

# Rows of `notes`, which has a column for each column of the factor.
NOTE_FIELDS = SHIFT, STORAGE, NOISE, NORM, FLOOR, ERROR, COEFFICIENT, VARIANCE, INTERCEPT_WEIGHT = range(9)


@helper
def _eliminate(square: Floats, size: int, j: int, k: int) -> None:
    """Take the finished row k out of the later row j."""
    if square[0, k, j] != 0:
        times = negate(get(square, k, j))
        add_row(square, j, times, square, k, 0, k)
        increase(square, j, k, times)
        add_row(square, j, multiply(times, get(square, k, k)), square, k, j, size)


@helper
def decide_rank(square: Floats, notes: Floats, size: int, j: int) -> bool:
    """Whether column j is independent: its residual exceeds the rounding of all the columns involved.

    Sets notes[FLOOR, j] to that rounding, and notes[ERROR, j] to the relative error of the decision or
    of D[j]. For the response, coarse storage of the predictors does not count: it could hide real residuals.
    """
    last = j == size - 1
    stored, arithmetic = notes[STORAGE, j] * notes[NORM, j], notes[NOISE, j]
    for k in range(j):
        storage = EPSILON if last and notes[STORAGE, k] > EPSILON else notes[STORAGE, k]
        stored += abs(square[0, j, k]) * notes[NORM, k] * storage
        arithmetic += square[0, j, k] * notes[NOISE, k] * square[0, j, k]
    floor = notes[FLOOR, j] = stored * stored + 4 * arithmetic
    independent = square[0, j, j] > floor
    against = square[0, j, j] if independent else 1e10 * stored * stored
    notes[ERROR, j] = arithmetic / against if arithmetic else 0.0
    return independent


@helper
def factor_rows(square: Floats, notes: Floats, size: int, start: int, stop: int) -> None:
    """Finish rows [start, stop), which hold the cross-product on and above the diagonal. O(p²) a row."""
    for panel in range(start, stop, PANEL_ROWS):
        end = panel + PANEL_ROWS if panel + PANEL_ROWS < stop else stop
        for k in range(end):
            if k >= panel:
                if decide_rank(square, notes, size, k):
                    scale = divide((1.0, 0.0), get(square, k, k))
                else:
                    scale = (0.0, 0.0)
                    put(square, k, k, scale)
                for i in range(k + 1, size):
                    put(square, k, i, multiply(scale, get(square, k, i)))
            for j in range(panel if panel > k else k + 1, end):
                _eliminate(square, size, j, k)


@helper
def copy_row(gram: Floats, columns: Ints, square: Floats, size: int, j: int) -> None:
    """square[j, j:size] = gram[columns[j], columns[j:size]]."""
    for i in range(j, size):
        a, b = columns[j], columns[i]
        put(square, j, i, get(gram, a, b) if a > b else get(gram, b, a))


@helper
def describe_columns(gram: Floats, shift: Floats, noise: Floats, columns: Ints, notes: Floats) -> None:
    """Note each chosen column's shift, noise and uncentred norm."""
    for j in range(len(columns)):
        k = columns[j]
        centre = notes[SHIFT, j] = shift[k] if k < len(shift) else 0.0
        squares = gram[0, k, k] + centre * (2 * gram[0, k, 0] + centre * gram[0, 0, 0])
        notes[NOISE, j], notes[NORM, j] = noise[k], math.sqrt(abs(squares))


@helper
def solve(square: Floats, notes: Floats, n_rows: int) -> tuple[int, float]:
    """Note each column's unshifted coefficient, and its variance over sigma². O(p²).

    A shift moves only the intercept, which is column 0 wherever there are shifts; INTERCEPT_WEIGHT is
    column 0 of the unshifted W. Returns the rank of X, and an estimate of the largest relative error in
    the RSS, the standard errors and the coefficients. A coefficient that is smaller than its standard
    error is measured against that.
    """
    last = square.shape[1] - 1
    rank, total, worst = 0, 0.0, 0.0
    for j in range(last + 1):
        weight = add(get(square, j, 0), (-notes[SHIFT, j], 0.0)) if j else (1.0, 0.0)
        for k in range(1, j):
            if notes[SHIFT, k] != 0:
                weight = add(weight, multiply(get(square, j, k), (-notes[SHIFT, k], 0.0)))
        notes[INTERCEPT_WEIGHT, j] = weight[0]
        total += notes[ERROR, j]
        if j < last and square[0, j, j] > 0:
            rank += 1
            worst = notes[ERROR, j] if notes[ERROR, j] > worst else worst
            inverse = notes[VARIANCE, j] = 1 / square[0, j, j]
            for k in range(j):
                entry = square[0, j, k] if k else weight[0]
                notes[VARIANCE, k] += entry * inverse * entry

    rss, error = square[0, last, last], total
    for j in range(last):
        notes[COEFFICIENT, j] = 0.0 - (square[0, last, j] if j else notes[INTERCEPT_WEIGHT, last])
        if square[0, j, j] == 0:
            notes[COEFFICIENT, j] = notes[VARIANCE, j] = math.nan
        elif rss > 0:
            explained = notes[COEFFICIENT, j] / notes[VARIANCE, j] * notes[COEFFICIENT, j]
            own = math.sqrt(worst * notes[ERROR, last] / (explained / rss + 1 / n_rows))
            error = own if own > error else error
    return rank, error


def _factorize(
    gram: Floats, shift: Floats, noise: Floats, columns: Ints, n_rows: int, square: Floats, notes: Floats
) -> tuple[int, float]:
    """Factor gram[ix_(columns, columns)], whose last column is the response, and solve.

    square (2, p, p) and notes (fields, p) start at zero, but for notes[STORAGE]. Returns what `solve`
    does. p³ / 3 doubled multiply-adds.
    """
    describe_columns(gram, shift, noise, columns, notes)
    for j in range(len(columns)):
        copy_row(gram, columns, square, len(columns), j)
    factor_rows(square, notes, len(columns), 0, len(columns))
    return solve(square, notes, n_rows)


factorize = kernel(floats(3), floats(1), floats(1), ints(1), INT, floats(3), floats(2))(_factorize)
factor_columns = helper(_factorize)
