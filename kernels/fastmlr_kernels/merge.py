"""Combine and recode doubled cross-products, which are stored on and below the diagonal."""

from .doubled import add, add_row, exact_sum, get, increase, multiply
from .jit import FLAG, FLOAT, Floats, Ints, floats, helper, ints, kernel


@helper
def _add_column(gram: Floats, noise: Floats, target: int, source: int, times: tuple[float, float]) -> None:
    """The cross-product after Z[:, target] += times * Z[:, source]. O(p)."""
    between = get(gram, target, source) if target > source else get(gram, source, target)
    both = add(add(between, between), multiply(times, get(gram, source, source)))
    increase(gram, target, target, multiply(times, both))
    for j in range(gram.shape[1]):
        if j != target:
            amount = multiply(times, get(gram, j, source) if j > source else get(gram, source, j))
            row, column = (j, target) if j > target else (target, j)
            increase(gram, row, column, amount)
    noise[target] += times[0] * times[0] * noise[source]


@kernel(floats(3), floats(1), ints(2))
def subtract_columns(gram: Floats, noise: Floats, pairs: Ints) -> None:
    """The cross-product after Z[:, a] -= Z[:, b], for each pair (a, b) in turn. O(p) a pair."""
    for k in range(len(pairs)):
        _add_column(gram, noise, pairs[k, 0], pairs[k, 1], (-1.0, 0.0))


@kernel(floats(4), floats(2), floats(2), floats(4), floats(2), floats(2), ints(1), ints(1), FLOAT, FLAG)
def add_into(
    totals: Floats,
    shifts: Floats,
    noises: Floats,
    parts: Floats,
    part_shifts: Floats,
    part_noises: Floats,
    targets: Ints,
    places: Ints,
    sign: float,
    adopt: bool,
) -> None:
    """totals[targets[k]][ix_(places, places)] += sign * parts[k], for each k. O(p²) each.

    Each part is first changed to its total's shift. If `adopt`, a total without rows takes the part's.
    """
    for k in range(len(targets)):
        total, shift, part, part_shift = totals[targets[k]], shifts[targets[k]], parts[k], part_shifts[k]
        for j in range(len(shift) if part[0, 0, 0] else 0):
            if adopt and total[0, 0, 0] == 0:
                shift[j] = part_shift[j]
            elif shift[j] != part_shift[j]:
                _add_column(part, part_noises[k], j, 0, exact_sum(part_shift[j], -shift[j]))
                part_shift[j] = shift[j]
        in_place = True
        for i in range(len(places)):
            noises[targets[k], places[i]] += part_noises[k, i]
            in_place = in_place and places[i] == i
            if in_place:
                add_row(total, i, (sign, 0.0), part, i, 0, i + 1)
                continue
            for j in range(i + 1):
                if part[0, i, j] != 0:
                    row, column = (places[i], places[j]) if places[i] > places[j] else (places[j], places[i])
                    increase(total, row, column, (sign * part[0, i, j], sign * part[1, i, j]))
