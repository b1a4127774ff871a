"""The sums that give the residual sum of squares of every power of a response, from one reading of the rows."""

from .jit import Floats, floats, inlined, kernel

BLOCK = 16  # rows whose powers are held at once


@inlined
def _fill_side(growth: Floats, roots: Floats, first: int, count: int, direction: int, powers: Floats) -> None:
    """(1 + growth)^k - 1 by e <- e + growth + e growth, which keeps its digits where the power is near 1."""
    middle = powers.shape[1] // 2
    for k in range(1, middle + 1):
        place = middle + direction * k
        for i in range(count):
            last = powers[i, place - direction] if k > 1 else 0.0
            powers[i, place] = last + growth[first + i] * (roots[first + i] + last)


@kernel(floats(1), floats(2), floats(1), floats(2), floats(2), floats(2))
def add_power_products(
    logs: Floats, growths: Floats, roots: Floats, whitened: Floats, powers: Floats, sums: Floats
) -> None:
    """sums[:-1] += whitened @ Z and sums[-1] += (Z ** 2).sum(axis=0), with a column of Z for each k from -K to K.

    That column is roots * expm1(k h logs), but for k = 0 it is roots * logs. growths (2, rows) is expm1(-h logs) and
    expm1(h logs); whitened is (rank, rows), sums (rank + 1, 2K + 1), and powers (BLOCK, 2K + 1) is scratch.
    O(rows x rank x K).
    """
    n_powers = powers.shape[1]
    squares = sums[len(whitened)]
    for first in range(0, len(logs), BLOCK):
        count = min(BLOCK, len(logs) - first)
        _fill_side(growths[0], roots, first, count, -1, powers)
        _fill_side(growths[1], roots, first, count, 1, powers)
        for i in range(count):
            a = powers[i]
            a[n_powers // 2] = roots[first + i] * logs[first + i]
            for k in range(n_powers):
                squares[k] += a[k] * a[k]

        for j in range(len(whitened)):
            total = sums[j]
            x = whitened[j, first:]
            i = 0
            while i + 4 <= count:  # four rows at a time, the totals are stored less often
                a, b, c, d = powers[i], powers[i + 1], powers[i + 2], powers[i + 3]
                of_a, of_b, of_c, of_d = x[i], x[i + 1], x[i + 2], x[i + 3]
                for k in range(n_powers):
                    total[k] += (of_a * a[k] + of_b * b[k]) + (of_c * c[k] + of_d * d[k])
                i += 4
            for rest in range(i, count):
                a = powers[rest]
                of_a = x[rest]
                for k in range(n_powers):
                    total[k] += of_a * a[k]
