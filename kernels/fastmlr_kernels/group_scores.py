"""The meat of each group's robust covariance, as a triangle that takes a row at a time.

A group of rank r keeps r² numbers: D on the diagonal and the unit triangle U above it, where U'DU is the sum of the
rows' outer products. Rotations keep the digits that tell a variance from zero, which that sum itself would lose.
"""

from typing import NamedTuple

from .codegen.memory import new_arena, release, zero_vector
from .codegen.tracing import Array, Value, loop, routine
from .group_rows import prefetch_group
from .jit import Floats, Floats1, Ints, Ints1, floats, helper, inlined, ints, kernel, record
from .many_fits import Whitening


class Triangles(NamedTuple):
    entries: Floats1
    starts: Ints1
    ranks: Ints1


class Windows(NamedTuple):
    """For each group, a row with the sum of its latest scores, and then a ring of those scores."""

    rows: Floats1
    starts: Ints1
    lengths: Ints1  # of each ring
    turns: Ints1  # the place in each ring of its oldest score


@routine()
def _rotate_rest(triangle_row: Array, work: Array, j: Value, rank: Value, kept: Value, taken: Value) -> None:
    """The entries after j. They are too few for the vector loop that LLVM would set up."""
    lead = work[j]
    with loop(rank - j - 1) as later:
        k = j + 1 + later
        value = work[k]
        entry = triangle_row[k]
        work[k] = value - lead * entry
        triangle_row[k] = kept * entry + taken * value


@inlined
def _rotate_in(triangles: Triangles, g: int, row: Floats, weight: float, work: Floats) -> None:
    """U'DU += weight * outer(row, row), by Givens rotations without square roots. O(r²)."""
    rank = triangles.ranks[g]
    for j in range(rank):
        work[j] = row[j]
    for j in range(rank):
        triangle_row = triangles.entries[triangles.starts[g] + j * rank :]
        pivot = triangle_row[j] + weight * work[j] * work[j]
        if pivot > 0:
            kept = triangle_row[j] / pivot
            taken = weight * work[j] / pivot
            triangle_row[j] = pivot
            weight *= kept
            _rotate_rest(triangle_row, work, j, rank, kept, taken)


@kernel(record(Triangles), ints(1), floats(2), floats(1))
def add_outer_products(triangles: Triangles, groups: Ints, rows: Floats, weights: Floats) -> None:
    """Add weights[i] * outer(rows[i], rows[i]) to the group of each row, unless that is -1. O(rows x r²)."""
    arena = new_arena()
    work = zero_vector(arena, rows.shape[1])
    for i in range(len(groups)):
        if len(triangles.entries):
            prefetch_group(groups, i, triangles.entries, triangles.starts)
        if groups[i] >= 0:
            _rotate_in(triangles, groups[i], rows[i], weights[i], work)
    release(arena)


@kernel(record(Triangles), record(Windows), ints(1), floats(2), floats(1), floats(1))
def add_moving_sums(
    triangles: Triangles, windows: Windows, groups: Ints, rows: Floats, errors: Floats, copies: Floats
) -> None:
    """Move each copy of the score rows[i] * errors[i] into its group's window, and add the window's outer product.

    Once a row fills the window, each further copy gives the same sum. O(r²) for each copy up to that.
    """
    arena = new_arena()
    work = zero_vector(arena, rows.shape[1])
    for i in range(len(groups)):
        g = groups[i]
        if g < 0:
            continue
        rank = triangles.ranks[g]
        total = windows.rows[windows.starts[g] :]
        n_moves = min(int(copies[i]), windows.lengths[g])
        for move in range(1, n_moves + 1):
            oldest = total[(1 + windows.turns[g]) * rank :]
            for j in range(rank):
                score = rows[i, j] * errors[i]
                total[j] += score - oldest[j]
                oldest[j] = score
            windows.turns[g] = (windows.turns[g] + 1) % windows.lengths[g]
            weight = 1.0 if move < n_moves else 1.0 + copies[i] - n_moves
            _rotate_in(triangles, g, total, weight, work)
    release(arena)


@helper
def _quadratic_form(triangles: Triangles, g: int, row: Floats) -> float:
    """row' U'DU row."""
    rank = triangles.ranks[g]
    total = 0.0
    for j in range(rank):
        triangle_row = triangles.entries[triangles.starts[g] + j * rank :]
        value = row[j]
        for k in range(j + 1, rank):
            value += triangle_row[k] * row[k]
        total += triangle_row[j] * value * value
    return total


@kernel(record(Triangles), ints(1), floats(2), floats(1))
def row_variances(triangles: Triangles, groups: Ints, rows: Floats, out: Floats) -> None:
    """out[i] = rows[i]' U'DU rows[i] in the group of each row, unless that is -1. O(rows x r²)."""
    for i in range(len(groups)):
        if groups[i] >= 0:
            out[i] = _quadratic_form(triangles, groups[i], rows[i])


@kernel(record(Triangles), record(Whitening), ints(1), floats(1))
def coefficient_variances(triangles: Triangles, whitening: Whitening, starts: Ints, out: Floats) -> None:
    """As `row_variances`, for the direction of each coefficient. Group g has out[starts[g] : starts[g + 1]]."""
    for g in range(len(triangles.ranks)):
        size = starts[g + 1] - starts[g]
        for k in range(size):
            form = k if k > 0 else size
            out[starts[g] + k] = _quadratic_form(triangles, g, whitening.forms[whitening.starts[g] + size * form :])
