"""Combine and recode doubled cross-products, which are stored on and below the diagonal."""

from .codegen.memory import new_arena, release, zero_cube
from .doubled import add, add_row, exact_sum, get, get_symmetric, increase, multiply, negate, put, subtract
from .jit import FLAG, INT, Floats, Ints, floats, inlined, ints, kernel, record
from .tally import Products, Tallies

_MOVES, _MOVED_CONSTANT, _ROW = range(3)  # rows of add_sets' work space


@inlined
def _increase_entry(gram: Floats, i: int, j: int, amount: tuple[float, float]) -> None:
    if i > j:
        increase(gram, i, j, amount)
    else:
        increase(gram, j, i, amount)


@kernel(floats(3), floats(1), ints(2))
def subtract_columns(gram: Floats, noise: Floats, pairs: Ints) -> None:
    """The cross-product after Z[:, a] -= Z[:, b], for each pair (a, b) in turn. O(p) a pair."""
    for k in range(len(pairs)):
        a = pairs[k, 0]
        b = pairs[k, 1]
        between = get_symmetric(gram, a, b)
        increase(gram, a, a, subtract(get(gram, b, b), add(between, between)))
        for j in range(gram.shape[1]):
            if j != a:
                _increase_entry(gram, a, j, negate(get_symmetric(gram, b, j)))
        noise[a] += noise[b]


@inlined
def _add_tally(totals: Tallies, t: int, parts: Tallies, k: int, sign: int) -> None:
    for field in range(totals.counts.shape[1]):
        totals.counts[t, field] += sign * parts.counts[k, field]
    for j in range(totals.sums.shape[2]):
        for field in range(totals.sums.shape[1]):
            totals.sums[t, field, j] += sign * parts.sums[k, field, j]
        for field in range(totals.peaks.shape[1]):
            peak = parts.peaks[k, field, j]
            if sign > 0 and (peak > totals.peaks[t, field, j] or peak != peak):  # NaN is unknown, and stays so
                totals.peaks[t, field, j] = peak


@kernel(record(Products), record(Products), ints(1), ints(1), ints(1), INT, FLAG)
def add_sets(
    totals: Products, parts: Products, targets: Ints, places: Ints, slot_starts: Ints, sign: int, adopts_shift: bool
) -> None:
    """totals[targets[k]][ix_(places, places)] += sign * parts[k], for each k, with the tallies. O(p²) each.

    Each part is added as it would be in its total's shift, and is left as it was. If `adopts_shift`, a total
    without rows first takes the part's. Peaks cannot be taken out again, so sign -1 leaves them.
    `slot_starts` has the first column of each of the parts' slots. Two cells of one slot have no row in common, so
    their product is neither read nor written.
    """
    n_dense = totals.shift.shape[1]
    width = len(places)
    times = (float(sign), 0.0)
    arena = new_arena()
    work = zero_cube(arena, 2, _ROW + 1, width)
    for k in range(len(targets)):
        t = targets[k]
        total = totals.gram[t]
        part = parts.gram[k]

        _add_tally(totals.tallies, t, parts.tallies, k, sign)
        if part[0, 0, 0] == 0:
            continue

        # Column j of the part needs moves[j] times the constant added to it.
        has_moves = False
        for j in range(n_dense):
            if adopts_shift and total[0, 0, 0] == 0:
                totals.shift[t, j] = parts.shift[k, j]
            move = exact_sum(parts.shift[k, j], -totals.shift[t, j])
            put(work, _MOVES, j, move)
            put(work, _MOVED_CONSTANT, j, add(get(part, j, 0), multiply(move, get(part, 0, 0))))
            totals.noise[t, j] += move[0] * move[0] * parts.noise[k, 0]
            if move[0] != 0:
                has_moves = True

        is_in_place = True
        n_begun = 0  # slots
        for i in range(width):
            totals.noise[t, places[i]] += parts.noise[k, i]
            if i >= n_dense:
                totals.cell_counts[t, places[i] - n_dense] += sign * parts.cell_counts[k, i - n_dense]
            if places[i] != i:
                is_in_place = False

            first_unmoved = 0
            if has_moves:
                first_unmoved = i + 1 if i < n_dense else n_dense
                for j in range(first_unmoved):
                    put(work, _ROW, j, get(part, i, j))
                add_row(work, _ROW, get(part, i, 0), work, _MOVES, 0, first_unmoved)
                if i < n_dense:
                    add_row(work, _ROW, get(work, _MOVES, i), work, _MOVED_CONSTANT, 0, first_unmoved)
                add_row(total, places[i], times, work, _ROW, 0, first_unmoved)  # dense columns never change places

            while n_begun < len(slot_starts) and slot_starts[n_begun] <= i:
                n_begun += 1
            stop = i + 1
            if n_begun > 0:
                stop = slot_starts[n_begun - 1]
                increase(total, places[i], places[i], (sign * part[0, i, i], sign * part[1, i, i]))
            if not is_in_place:
                for j in range(first_unmoved, stop):
                    if part[0, i, j] != 0:
                        _increase_entry(total, places[i], places[j], (sign * part[0, i, j], sign * part[1, i, j]))
            elif first_unmoved < stop:
                add_row(total, i, times, part, i, first_unmoved, stop)
    release(arena)
