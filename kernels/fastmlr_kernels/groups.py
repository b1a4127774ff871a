"""Sort rows by group, and fit the same model to many groups."""

from .cholesky import COEFFICIENT, FLOOR, NORM, NOTE_FIELDS, STORAGE, VARIANCE, factor_columns
from .codegen.memory import clear, new_arena, peek_word, release, zero_cube, zero_matrix
from .codegen.simd import prefetch
from .jit import INT, Floats, Ints, floats, ints, kernel

RESULT_FIELDS = RANK, RSS, EXPLAINED, WORST_ERROR, RESPONSE_NORM, RESPONSE_FLOOR = range(6)
_LEAD = 48
_N_NOTES = len(NOTE_FIELDS)


@kernel(ints(1), ints(1), ints(1))
def sort_rows(codes: Ints, stops: Ints, order: Ints) -> None:
    """order = argsort(codes, stable) without the negative codes; stops = cumsum(bincount(codes)). O(rows)."""
    for i in range(len(codes)):
        if codes[i] >= 0:
            stops[codes[i]] += 1
    start = 0
    for group in range(len(stops)):
        stops[group], start = start, start + stops[group]
    for i in range(len(codes)):
        if codes[i] >= 0:
            order[stops[codes[i]]] = i
            stops[codes[i]] += 1


@kernel(INT, ints(1), ints(1))
def take_words(source: int, rows: Ints, out: Ints) -> None:
    """out = words[rows], for the 8-byte words at `source`. Unlike np.take, it asks for them ahead of time."""
    for i in range(len(rows)):
        if i + _LEAD < len(rows):
            prefetch(source + 8 * rows[i + _LEAD])
        out[i] = peek_word(source + 8 * rows[i])


@kernel(floats(4), floats(2), floats(2), ints(1), ints(1), ints(1), floats(1), floats(3), floats(2))
def solve_groups(
    grams: Floats,
    shifts: Floats,
    noises: Floats,
    n_rows: Ints,
    groups: Ints,
    columns: Ints,
    rounding: Floats,
    estimates: Floats,
    results: Floats,
) -> None:
    """`factorize` for each of the groups, with the same columns. O(p³) each.

    estimates (2, groups, p - 1) gets the coefficients and their variances over sigma², and results
    (fields, groups) the rest. EXPLAINED leaves out column 0 if that is the intercept.
    """
    size, last, arena = len(columns), len(columns) - 1, new_arena()
    square, notes = zero_cube(arena, 2, size, size), zero_matrix(arena, _N_NOTES, size)
    for k in range(len(groups)):
        clear(square)
        clear(notes)
        for j in range(size):
            notes[STORAGE, j] = rounding[j]
        g = groups[k]
        results[RANK, k], results[WORST_ERROR, k] = factor_columns(
            grams[g], shifts[g], noises[g], columns, n_rows[g], square, notes
        )
        explained = 0.0
        for j in range(last):
            estimates[0, k, j], estimates[1, k, j] = notes[COEFFICIENT, j], notes[VARIANCE, j]
            explained += square[0, j, last] * square[0, j, j] * square[0, j, last] if columns[j] else 0.0
        results[RSS, k], results[EXPLAINED, k] = square[0, last, last], explained
        results[RESPONSE_NORM, k], results[RESPONSE_FLOOR, k] = notes[NORM, last], notes[FLOOR, last]
    release(arena)
