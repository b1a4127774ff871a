"""Fit the same model to many cross-products."""

from typing import NamedTuple

from .cholesky import (
    COEFFICIENT,
    FLOOR,
    IDENTIFIED,
    N_FACTS,
    OWN_FLOOR,
    STORAGE,
    VARIANCE,
    factor_columns,
)
from .codegen.memory import clear, new_arena, release, zero_cube, zero_matrix
from .jit import Floats, Floats1, Floats2, Ints, Ints1, Ints2, floats, ints, kernel, record
from .tally import OBSERVATIONS, Products


class Solutions(NamedTuple):
    """Each has a first axis for the fits."""

    coefficients: Floats2
    variances: Floats2  # over sigma²
    is_identified: Ints2  # 0 where the coefficient is aliased, or one that an aliased column depends on
    residualisers: Floats2  # the weights that combine the shifted columns, with the response, into the residual
    rank: Ints1
    rss: Floats1
    explained: Floats1  # beyond the intercept
    error: Floats1  # as `solve` estimates it
    floor: Floats1  # the RSS that rounding alone could leave
    response_floor: Floats1  # that of the response's own rounding


@kernel(record(Products), ints(1), ints(1), floats(2), record(Solutions))
def solve_each(products: Products, chosen: Ints, columns: Ints, rounding: Floats, out: Solutions) -> None:
    """`factorize` the same columns of each chosen cross-product, given the rounding (chosen, p) of each. O(p³) each."""
    size = len(columns)
    last = size - 1
    arena = new_arena()
    square = zero_cube(arena, 2, size, size)
    facts = zero_matrix(arena, N_FACTS, size)
    for k in range(len(chosen)):
        g = chosen[k]
        clear(square)
        clear(facts)
        for j in range(size):
            facts[STORAGE, j] = rounding[k, j]
        n_rows = products.tallies.counts[g, OBSERVATIONS]
        rank, error = factor_columns(
            products.gram[g], products.shift[g], products.noise[g], columns, n_rows, square, facts
        )

        explained = 0.0
        for j in range(last):
            out.coefficients[k, j] = facts[COEFFICIENT, j]
            out.variances[k, j] = facts[VARIANCE, j]
            out.is_identified[k, j] = facts[IDENTIFIED, j] > 0
            out.residualisers[k, j] = square[0, last, j]
            if columns[j] != 0:
                explained += square[0, j, last] * square[0, j, j] * square[0, j, last]
        out.residualisers[k, last] = 1.0
        out.rank[k] = rank
        out.error[k] = error
        out.rss[k] = square[0, last, last]
        out.explained[k] = explained
        out.floor[k] = facts[FLOOR, last]
        out.response_floor[k] = facts[OWN_FLOOR, last]
    release(arena)
