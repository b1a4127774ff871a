"""The residual sum of squares of every submodel, and each term's mean gain over the orders of entry.

Column 0 is the response, and term t has the columns [starts[t], starts[t + 1]). A set of terms is an integer with
bit t for term t. A triangle is packed by rows, so that row i begins at i (i + 1) / 2 and a leading block is a prefix.
"""

import math

from .jit import FLOAT, INT, Floats, Ints, floats, inlined, ints, kernel


@inlined
def _row_start(i: int) -> int:
    return i * (i + 1) >> 1


@inlined
def _rotate_in(space: Floats, triangle: int, spare: int, size: int) -> None:
    """Add the square of the row at `spare` to L'L, for the first `size` rows of L, by Givens rotations."""
    for j in range(size - 1, -1, -1):
        row = triangle + _row_start(j)
        b = space[spare + j]
        if b * b > 0:
            a = space[row + j]
            length = math.sqrt(a * a + b * b)
            space[row + j] = length
            if j > 0:
                inverse = 1 / length
                cosine = a * inverse
                sine = b * inverse
                for m in range(j):
                    kept = space[row + m]
                    space[row + m] = cosine * kept + sine * space[spare + m]
                    space[spare + m] = cosine * space[spare + m] - sine * kept


@kernel(floats(1), ints(1), ints(1), FLOAT, INT, floats(1))
def subset_squares(space: Floats, homes: Ints, starts: Ints, tolerance: float, first: int, out: Floats) -> None:
    """out[s] = the RSS of the set first + s.

    space[homes[k]:] holds the lower triangle L with L'L = [y X]'[y X], for k terms. They are decided from the last.
    A term that enters just takes its rows and columns off L; one that does not has its rows rotated into the rest.
    space[homes[t]:] has room for the triangle with term t still in it. A pivot below `tolerance` is aliased.
    O(the term's columns x the earlier ones²) for each decision, and a set needs two on average.
    """
    n_terms = len(starts) - 1
    for s in range(len(out)):
        members = first + s
        n_changed = n_terms
        if s > 0:
            n_changed = 1
            while not members >> (n_changed - 1) & 1:
                n_changed += 1
        for t in range(n_changed - 1, -1, -1):
            home = homes[t]
            parent = homes[t + 1]
            for m in range(_row_start(starts[t + 1])):
                space[home + m] = space[parent + m]
            is_in = members >> t & 1
            for i in range(starts[t + 1] - 1, starts[t] - 1, -1):
                row = home + _row_start(i)
                if not is_in:
                    _rotate_in(space, home, row, starts[t])
                elif abs(space[row + i]) <= tolerance:
                    _rotate_in(space, home, row, i)
        out[s] = space[homes[0]] * space[homes[0]]


@kernel(ints(1), floats(1), floats(1))
def count_orders(margins: Ints, before: Floats, after: Floats) -> None:
    """For each set, the orders in which it can be built up, and then completed, with margins[t] always before t.

    Both are 0 for a set that lacks a margin. O(terms x 2^terms).
    """
    n_terms = len(margins)
    everything = len(before) - 1
    before[0] = 1.0
    for members in range(1, everything + 1):
        needed = 0
        total = 0.0
        for t in range(n_terms):
            if members >> t & 1:
                needed |= margins[t]
                total += before[members ^ 1 << t]
        before[members] = 0.0 if needed & ~members else total
    after[everything] = 1.0
    for members in range(everything - 1, -1, -1):
        total = 0.0
        if before[members] > 0:
            for t in range(n_terms):
                if not members >> t & 1:
                    total += after[members | 1 << t]
        after[members] = total


@kernel(floats(1), floats(1), floats(1), INT)
def total_gain(squares: Floats, before: Floats, after: Floats, term: int) -> float:
    """Sum over the sets S without the term of before[S] after[S + term] (squares[S] - squares[S + term]). O(sets)."""
    bit = 1 << term
    total = 0.0
    for start in range(0, len(squares), 2 * bit):
        for without in range(start, start + bit):
            total += before[without] * after[without + bit] * (squares[without] - squares[without + bit])
    return total


@kernel(floats(2), ints(1), ints(2), FLOAT, ints(1), floats(2), floats(2))
def gains_in_order(
    gram: Floats, starts: Ints, orders: Ints, tolerance: float, columns: Ints, work: Floats, gains: Floats
) -> None:
    """gains[r, t] = what term t takes off the RSS when the terms enter as orders[r] lists them.

    gram (p, p) is [y X]'[y X]; columns (p) and work (p, p) are scratch. A pivot below `tolerance` is aliased.
    It is Cholesky's method, at p³ / 6 for each order.
    """
    size = len(gram)
    for r in range(len(orders)):
        place = size
        for t in orders[r]:
            for j in range(starts[t], starts[t + 1]):
                place -= 1
                columns[place] = j
        columns[0] = 0

        place = size
        for t in orders[r]:
            gain = 0.0
            for _ in range(starts[t], starts[t + 1]):
                place -= 1
                row = work[place]
                source = gram[columns[place]]
                for m in range(place + 1):
                    row[m] = source[columns[m]]
                _subtract_later_rows(work, place)
                scale = 1 / math.sqrt(row[place]) if row[place] > tolerance else 0.0
                for m in range(place):
                    row[m] *= scale
                gain += row[0] * row[0]
            gains[r, t] = gain


@inlined
def _subtract_later_rows(work: Floats, i: int) -> None:
    """work[i, : i + 1] -= work[i + 1 :, i] @ work[i + 1 :, : i + 1]. Four at a time, the row is stored less often."""
    row = work[i]
    later = i + 1
    while later + 4 <= len(work):
        a, b, c, d = work[later], work[later + 1], work[later + 2], work[later + 3]
        of_a, of_b, of_c, of_d = a[i], b[i], c[i], d[i]
        for m in range(i + 1):
            row[m] -= (of_a * a[m] + of_b * b[m]) + (of_c * c[m] + of_d * d[m])
        later += 4
    for rest in range(later, len(work)):
        a = work[rest]
        of_a = a[i]
        for m in range(i + 1):
            row[m] -= of_a * a[m]
