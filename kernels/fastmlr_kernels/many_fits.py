"""Fit a model to each of many cross-products."""

import math
from typing import NamedTuple

from .cholesky import (
    COEFFICIENT,
    ERROR,
    FLOOR,
    IDENTIFIED,
    INTERCEPT_WEIGHT,
    N_FACTS,
    OWN_FLOOR,
    STORAGE,
    VARIANCE,
    factor_columns,
)
from .codegen.memory import clear, new_arena, release, zero_ints, zero_vector
from .jit import INT, Floats, Floats1, Floats2, Int, Ints, Ints1, helper, inlined, kernel, record
from .ragged import Ragged, products_of
from .tally import OBSERVATIONS
from .views import matrix_at, square_at

LEAST_FLOOR = 1e-280  # for a column of zeros, which has no rounding
EXTRA_FORMS = 2  # rows of a group's whitening beyond one for each coefficient


class Wanted(NamedTuple):
    """Each group's model. An *entry* is one coefficient of one group."""

    is_fitted: Ints1
    starts: Ints1  # (groups + 1,): where each group's entries begin
    columns: Ints1  # each entry's, in its group's layout
    inputs: Ints1  # the input that holds its number
    target: Int  # the column, and the input, of the response
    rounding: Floats2  # (groups, inputs): their relative errors
    most: Int  # entries in a group


class Solutions(NamedTuple):
    """By entry, and from `rank` on by group."""

    coefficients: Floats1
    variances: Floats1  # over sigma²
    is_identified: Ints1  # 0 where the coefficient is aliased, or one that an aliased column depends on
    weights: Floats1  # by column of the layouts: those that combine the shifted columns into the shifted fit
    rank: Ints1
    rss: Floats1
    explained: Floats1  # beyond the intercept
    error: Floats1  # as `solve` estimates it
    floor: Floats1  # the RSS that rounding alone could leave
    response_floor: Floats1  # that of the response's own rounding
    spread: Floats1  # the sum of the norms of the residual's parts


class Whitening(NamedTuple):
    """For each group of p coefficients, a matrix (p + EXTRA_FORMS, p). It is empty where it is not wanted.

    A shifted row z times the first p rows gives A z, where A'A = inv(X'X), and then how far z breaks the dependency
    of each aliased column, in units of the fit's rounding. Row p is what row 0 would be without the shifts, and
    row p + 1 is the whitened response.
    """

    forms: Floats1
    starts: Ints1
    pivot_error: Floats1  # the largest relative error of a pivot
    cancellation: Floats1  # the most by which a whitened value's parts exceed it


@helper
def _whiten(gram: Floats, columns: Ints, square: Floats, facts: Floats, rank: int, g: int, out: Whitening) -> None:
    last = len(columns) - 1
    forms = matrix_at(out.forms, out.starts[g], last + EXTRA_FORMS, last)
    n_estimable = 0
    for j in range(last):
        pivot = square[0, j, j]
        if pivot > 0:
            place = n_estimable
            n_estimable += 1
            scale = 1 / math.sqrt(pivot)
        else:
            place = rank + j - n_estimable
            scale = 1 / math.sqrt(max(facts[FLOOR, j], LEAST_FLOOR))
        cancellation = 0.0
        for k in range(j + 1):
            forms[k, place] = scale * square[0, j, k] if k < j else scale
            cancellation += abs(forms[k, place]) * math.sqrt(abs(gram[0, columns[k], columns[k]]))
        forms[last, place] = scale * facts[INTERCEPT_WEIGHT, j]
        forms[last + 1, place] = math.sqrt(pivot) * square[0, j, last]
        if pivot > 0:
            out.pivot_error[g] = max(out.pivot_error[g], facts[ERROR, j])
            out.cancellation[g] = max(out.cancellation[g], cancellation)


@inlined
def _record(
    gram: Floats, columns: Ints, square: Floats, facts: Floats, g: int, first: int, weights: Floats, out: Solutions
) -> None:
    last = len(columns) - 1
    explained = 0.0
    spread = math.sqrt(abs(gram[0, columns[last], columns[last]]))
    for j in range(last):
        column = columns[j]
        out.coefficients[first + j] = facts[COEFFICIENT, j]
        out.variances[first + j] = facts[VARIANCE, j]
        out.is_identified[first + j] = facts[IDENTIFIED, j] > 0
        weights[column] = -square[0, last, j]
        spread += abs(weights[column]) * math.sqrt(abs(gram[0, column, column]))
        if column != 0:
            explained += square[0, j, last] * square[0, j, j] * square[0, j, last]
    out.rss[g] = square[0, last, last]
    out.explained[g] = explained
    out.floor[g] = facts[FLOOR, last]
    out.response_floor[g] = facts[OWN_FLOOR, last]
    out.spread[g] = spread


@kernel(record(Ragged), record(Wanted), INT, INT, record(Solutions), record(Whitening))
def solve_each(ragged: Ragged, wanted: Wanted, start: int, stop: int, out: Solutions, whitening: Whitening) -> None:
    """`factorize` the model of each fitted group in [start, stop). The outputs start at zero. O(p³) each."""
    widest = wanted.most + 1
    arena = new_arena()
    room_for_square = zero_vector(arena, 2 * widest * widest)
    room_for_facts = zero_vector(arena, N_FACTS * widest)
    room_for_columns = zero_ints(arena, widest)
    for g in range(start, stop):
        if not wanted.is_fitted[g]:
            continue
        first = wanted.starts[g]
        last = wanted.starts[g + 1] - first
        size = last + 1
        square = square_at(room_for_square, 0, size)
        facts = matrix_at(room_for_facts, 0, N_FACTS, size)
        columns = room_for_columns[:size]
        clear(square)
        clear(facts)
        for j in range(last):
            columns[j] = wanted.columns[first + j]
            facts[STORAGE, j] = wanted.rounding[g, wanted.inputs[first + j]]
        columns[last] = wanted.target
        facts[STORAGE, last] = wanted.rounding[g, wanted.target]

        own = products_of(ragged, g)
        gram = own.gram[0]
        n_rows = ragged.tallies.counts[g, OBSERVATIONS]
        rank, error = factor_columns(gram, own.shift[0], own.noise[0], columns, n_rows, square, facts)
        out.rank[g] = rank
        out.error[g] = error
        _record(gram, columns, square, facts, g, first, out.weights[ragged.layouts.column_starts[g] :], out)
        if len(whitening.forms):
            _whiten(gram, columns, square, facts, rank, g, whitening)
    release(arena)
