"""Combine and recode doubled cross-products, which are stored on and below the diagonal."""

from .doubled import add, add_row, exact_sum, get, increase, multiply
from .jit import FLOAT, Floats, Ints, floats, ints, kernel


@kernel(floats(3), floats(3), ints(1), FLOAT)
def add_into(total: Floats, part: Floats, places: Ints, sign: float) -> None:
    """total[ix_(places, places)] += sign * part. O(len(places)²)."""
    in_place = True
    for i in range(len(places)):
        in_place = in_place and places[i] == i
        if in_place:
            add_row(total, i, (sign, 0.0), part, i, 0, i + 1)
            continue
        for j in range(i + 1):
            if part[0, i, j] != 0:
                row, column = (places[i], places[j]) if places[i] > places[j] else (places[j], places[i])
                increase(total, row, column, (sign * part[0, i, j], sign * part[1, i, j]))


@kernel(floats(3), floats(1), ints(1), ints(1), floats(1), floats(1))
def combine_columns(gram: Floats, noise: Floats, targets: Ints, sources: Ints, plus: Floats, minus: Floats) -> None:
    """The cross-product after Z[:, targets[k]] += (plus[k] - minus[k]) * Z[:, sources[k]], for each k.

    The difference is taken exactly, and `noise` follows the columns. O(p) for each k.
    """
    for k in range(len(targets)):
        target, source, times = targets[k], sources[k], exact_sum(plus[k], -minus[k])
        if times[0] == 0:
            continue
        between = get(gram, target, source) if target > source else get(gram, source, target)
        both = add(add(between, between), multiply(times, get(gram, source, source)))
        increase(gram, target, target, multiply(times, both))
        for j in range(gram.shape[1]):
            if j != target:
                amount = multiply(times, get(gram, j, source) if j > source else get(gram, source, j))
                row, column = (j, target) if j > target else (target, j)
                increase(gram, row, column, amount)
        noise[target] += times[0] * times[0] * noise[source]
