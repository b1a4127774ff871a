"""Factor a cross-product in doubled precision, deciding the rank on the way.

The factor of Z = [X y] is Z'Z = U'DU, so that sqrt(D) U is the R of Z = QR. One doubled `square` holds
D on its diagonal, U above it, and W = inv(U)' below it; U and W have unit diagonals. Row j of W is
minus the coefficients of column j on the earlier columns, and D[j] is that regression's RSS. An
aliased column has D[j] = 0 and a zero row of U, and keeps its row of W.
"""

import math

from .doubled import add, add_row, divide, get, get_symmetric, increase, multiply, negate, put, subtract
from .jit import INT, Floats, Ints, floats, helper, inlined, ints, kernel

PANEL_ROWS = 8  # rows that share each reading of an earlier row
EPSILON = 2.0**-52
VISIBLE_SHARE = 1e-12  # of the response's variation: residuals of a millionth of its spread are not rounding
PARTNER_MARGIN = 100.0  # a column is part of a dependency if its share is this many times the rounding

# Rows of `facts`, which has a column for each column of the factor. The first six describe the column:
#   SHIFT     what was subtracted from it
#   STORAGE   the relative error of its values
#   NOISE     the error of its sum of squares, from arithmetic
#   NORM      its root sum of squares, unshifted
#   VISIBLE   as a response, the RSS above which its fit is not perfect, whatever the rounding
#   OWN_FLOOR the sum of squares of its own rounding, as far as that is not visible
# The others are found by factoring:
#   FLOOR     the RSS on the earlier columns that rounding alone could leave
#   ERROR     the relative error of its pivot, or of the decision to alias it
#   COEFFICIENT, VARIANCE    its coefficient, unshifted, and the variance of that over sigma²
#   INTERCEPT_WEIGHT         its entry in column 0 of the unshifted W
#   IDENTIFIED               1 if it is neither aliased nor a partner: one that an aliased column depends on
SHIFT, STORAGE, NOISE, NORM, VISIBLE, OWN_FLOOR = range(6)
FLOOR, ERROR, COEFFICIENT, VARIANCE, INTERCEPT_WEIGHT, IDENTIFIED = range(6, 12)
N_FACTS = IDENTIFIED + 1


@helper
def eliminate_row(square: Floats, size: int, j: int, k: int) -> None:
    """Take the finished row k out of the later row j."""
    if square[0, k, j] != 0:
        times = negate(get(square, k, j))
        add_row(square, j, times, square, k, 0, k)
        increase(square, j, k, times)
        add_row(square, j, multiply(times, get(square, k, k)), square, k, j, size)


@inlined
def stored_rounding(facts: Floats, k: int, for_response: bool) -> float:
    """The norm of the rounding in column k, as a predictor of another column.

    For the response, coarse storage of a predictor does not count: it could hide real residuals.
    """
    if for_response and facts[STORAGE, k] > EPSILON:
        return EPSILON * facts[NORM, k]
    return facts[STORAGE, k] * facts[NORM, k]


@inlined
def rounding_floor(facts: Floats, j: int, stored: float, arithmetic: float, is_response: bool) -> float:
    """The RSS of column j that rounding alone could leave, given its coefficients b on some columns k.

    stored = its own rounding + sum |b_k| stored_rounding(k), and arithmetic = its NOISE + sum b_k² NOISE[k].
    """
    floor = stored * stored + 4 * arithmetic
    if is_response:
        return min(floor, facts[VISIBLE, j])
    return floor


@helper
def decide_rank(row: Floats, facts: Floats, size: int, j: int) -> bool:
    """Whether column j is independent: its RSS on the earlier ones is above its FLOOR, which this sets. O(j).

    `row` has the high parts of row j of the square, as far as the diagonal.
    """
    is_response = j == size - 1
    stored = facts[STORAGE, j] * facts[NORM, j]
    arithmetic = facts[NOISE, j]
    for k in range(j):
        stored += abs(row[k]) * stored_rounding(facts, k, is_response)
        arithmetic += row[k] * facts[NOISE, k] * row[k]
    floor = rounding_floor(facts, j, stored, arithmetic, is_response)
    facts[FLOOR, j] = floor

    is_independent = row[j] > floor
    if arithmetic == 0:
        facts[ERROR, j] = 0.0
    elif is_independent:
        facts[ERROR, j] = arithmetic / row[j]
    else:
        rounding = max(stored, EPSILON * facts[NORM, j])  # whole numbers are stored exactly
        facts[ERROR, j] = arithmetic / (1e10 * rounding * rounding)
    return is_independent


@helper
def factor_rows(square: Floats, facts: Floats, size: int, start: int, stop: int, n_taken_out: int) -> None:
    """Finish rows [start, stop), which hold the cross-product on and above the diagonal. O(p²) a row.

    The first `n_taken_out` rows have already been taken out of them.
    """
    for panel in range(start, stop, PANEL_ROWS):
        end = min(panel + PANEL_ROWS, stop)
        for k in range(n_taken_out, end):
            first_unfinished = panel
            if k >= panel:
                first_unfinished = k + 1
                if decide_rank(square[0, k], facts, size, k):
                    scale = divide((1.0, 0.0), get(square, k, k))
                else:
                    scale = (0.0, 0.0)
                    put(square, k, k, scale)
                for i in range(k + 1, size):
                    put(square, k, i, multiply(scale, get(square, k, i)))
            for j in range(first_unfinished, end):
                eliminate_row(square, size, j, k)


@helper
def copy_row(gram: Floats, columns: Ints, square: Floats, size: int, j: int) -> None:
    """square[j, j:size] = gram[columns[j], columns[j:size]], where `gram` is a lower triangle."""
    for i in range(j, size):
        put(square, j, i, get_symmetric(gram, columns[j], columns[i]))


@helper
def describe_columns(gram: Floats, shift: Floats, noise: Floats, columns: Ints, facts: Floats) -> None:
    """Fill in each chosen column's SHIFT, NOISE, NORM, VISIBLE and OWN_FLOOR. O(p)."""
    for j in range(len(columns)):
        k = columns[j]
        centre = shift[k] if k < len(shift) else 0.0
        squares = abs(gram[0, k, k] + centre * (2 * gram[0, k, 0] + centre * gram[0, 0, 0]))
        mean = divide(get(gram, k, 0), get(gram, 0, 0))
        variation = subtract(get(gram, k, k), multiply(mean, get(gram, k, 0)))[0]
        facts[SHIFT, j] = centre
        facts[NOISE, j] = noise[k]
        facts[NORM, j] = math.sqrt(squares)
        facts[VISIBLE, j] = VISIBLE_SHARE * abs(variation) + (EPSILON / 2) ** 2 * squares + 4 * noise[k]
        facts[OWN_FLOOR, j] = min(facts[STORAGE, j] * facts[STORAGE, j] * squares, facts[VISIBLE, j])


@helper
def copy_description(source: Floats, j: int, target: Floats, k: int) -> None:
    """Give column k of one array of facts the description of column j of another."""
    for row in range(OWN_FLOOR + 1):
        target[row, k] = source[row, j]


@helper
def take_in_row(rows: Floats, i: int, facts: Floats, j: int) -> None:
    """Add what row j of a square says of INTERCEPT_WEIGHT, IDENTIFIED and VARIANCE. Take the rows in order. O(j).

    That row is rows[:, i], as far as the diagonal. A shift moves only the intercept, which is column 0 wherever
    there are shifts. COEFFICIENT is made NaN where the column is aliased.
    """
    weight = (1.0, 0.0)
    if j > 0:
        weight = add(get(rows, i, 0), (-facts[SHIFT, j], 0.0))
    for k in range(1, j):
        if facts[SHIFT, k] != 0:
            weight = add(weight, multiply(get(rows, i, k), (-facts[SHIFT, k], 0.0)))
    facts[INTERCEPT_WEIGHT, j] = weight[0]

    pivot = rows[0, i, j]
    facts[IDENTIFIED, j] = pivot > 0
    if j == facts.shape[1] - 1:
        return
    if pivot == 0:
        facts[COEFFICIENT, j] = math.nan
        facts[VARIANCE, j] = math.nan
        for k in range(j):
            entry = weight[0] if k == 0 else rows[0, i, k]
            if abs(entry) * facts[NORM, k] > PARTNER_MARGIN * math.sqrt(facts[FLOOR, j]):
                facts[IDENTIFIED, k] = 0.0
    else:
        inverse = 1 / pivot
        facts[COEFFICIENT, j] = 0.0
        facts[VARIANCE, j] = inverse
        for k in range(j):
            entry = weight[0] if k == 0 else rows[0, i, k]
            facts[VARIANCE, k] += entry * inverse * entry


@helper
def find_coefficients(last_row: Floats, facts: Floats, n_rows: int) -> tuple[int, float]:
    """Fill in COEFFICIENT from the high parts of the response's row, once every row is taken in. O(p).

    Returns the rank of X, and an estimate of the largest relative error in the RSS, the standard errors and the
    coefficients. A coefficient that is smaller than its standard error is measured against that.
    """
    last = len(last_row) - 1
    rank = 0
    error = 0.0
    worst_pivot_error = 0.0
    for j in range(last):
        error += facts[ERROR, j]
        if not math.isnan(facts[COEFFICIENT, j]):
            rank += 1
            if facts[ERROR, j] > worst_pivot_error:
                worst_pivot_error = facts[ERROR, j]
    error += facts[ERROR, last]

    rss = last_row[last]
    for j in range(last):
        if math.isnan(facts[COEFFICIENT, j]):
            continue
        negated = facts[INTERCEPT_WEIGHT, last] if j == 0 else last_row[j]
        facts[COEFFICIENT, j] = 0.0 - negated  # never -0.0
        if rss > 0:
            explained = facts[COEFFICIENT, j] / facts[VARIANCE, j] * facts[COEFFICIENT, j]
            own_error = math.sqrt(worst_pivot_error * facts[ERROR, last] / (explained / rss + 1 / n_rows))
            if own_error > error:
                error = own_error
    return rank, error


@helper
def solve(square: Floats, facts: Floats, n_rows: int) -> tuple[int, float]:
    """Fill in the facts that follow from a finished square. Returns what `find_coefficients` does. O(p²)."""
    size = square.shape[1]
    for j in range(size):
        take_in_row(square, j, facts, j)
    return find_coefficients(square[0, size - 1], facts, n_rows)


def _factorize(
    gram: Floats, shift: Floats, noise: Floats, columns: Ints, n_rows: int, square: Floats, facts: Floats
) -> tuple[int, float]:
    """Factor gram[ix_(columns, columns)], whose last column is the response, and solve.

    square (2, p, p) and facts (N_FACTS, p) start at zero, but for facts[STORAGE]. Returns what `solve`
    does. p³ / 3 doubled multiply-adds.
    """
    describe_columns(gram, shift, noise, columns, facts)
    for j in range(len(columns)):
        copy_row(gram, columns, square, len(columns), j)
    factor_rows(square, facts, len(columns), 0, len(columns), 0)
    return solve(square, facts, n_rows)


factorize = kernel(floats(3), floats(1), floats(1), ints(1), INT, floats(3), floats(2))(_factorize)
factor_columns = helper(_factorize)
