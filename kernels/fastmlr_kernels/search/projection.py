"""Project the columns that every model has out of the others."""

from typing import NamedTuple

import numpy as np

from ..cholesky import EPSILON, NOISE, NORM, STORAGE, copy_row, eliminate_row, factor_rows
from ..jit import INT, Floats, Floats2, Floats3, Int, Ints, Ints1, floats, kernel, record
from .scope import EVERY_MODEL, Scope


class Projection(NamedTuple):
    """A factor, in the layout of `cholesky`, of which only the kept columns' rows are ever finished."""

    places: Ints1  # where each column is in the scope's `gram`, the kept ones first
    square: Floats3
    facts: Floats2
    n_kept: Int


def new_projection(scope: Scope, kept: Ints) -> Projection:
    """`kept` lists the columns of every model, in the order in which to take them out."""
    others = np.flatnonzero(scope.owners != EVERY_MODEL)
    order = np.concatenate([kept, others, [len(scope.owners)]])
    square = np.zeros((2, len(order), len(order)))
    return Projection(scope.columns[order], square, scope.facts.take(order, axis=1), len(kept))


@kernel(floats(3), record(Projection), INT, INT)
def project_rows(gram: Floats, projection: Projection, start: int, stop: int) -> None:
    """Do rows [start, stop), in order. O(p²) a row, but zeros are skipped, so a leading factor costs O(p)."""
    places, square, facts, n_kept = projection
    size = len(places)
    for j in range(start, stop):
        copy_row(gram, places, square, size, j)
    factor_rows(square, facts, size, start, min(stop, n_kept))
    for k in range(n_kept):
        for j in range(max(start, n_kept), stop):
            eliminate_row(square, size, j, k)


def projected_scope(scope: Scope, projection: Projection) -> tuple[Scope, int]:
    """The scope of the other columns' residuals, and the rank of the kept ones."""
    n_kept = projection.n_kept
    rank = int(np.count_nonzero(projection.square[0].diagonal()[:n_kept]))
    upper = projection.square[:, n_kept:, n_kept:]
    n_before = np.cumsum(scope.widths) - scope.widths
    smaller = scope._replace(
        gram=upper.transpose(0, 2, 1).copy(),
        columns=np.arange(upper.shape[1]),
        facts=_facts_of_residuals(projection),
        owners=scope.owners[scope.owners != EVERY_MODEL],
        firsts=n_before,
        most_rank=scope.most_rank - rank,
    )
    return smaller, rank


def _facts_of_residuals(projection: Projection) -> Floats:
    """A residual has its column's rounding and that of the kept ones, summed as `cholesky.decide_rank` sums it."""
    n_kept = projection.n_kept
    kept = projection.facts[:, :n_kept]
    facts = projection.facts[:, n_kept:].copy()
    coefficients = np.abs(projection.square[0, n_kept:, :n_kept])

    inherited = coefficients @ (kept[STORAGE] * kept[NORM])
    inherited[-1] = coefficients[-1] @ (np.minimum(kept[STORAGE], EPSILON) * kept[NORM])
    has_values = facts[NORM] > 0
    facts[STORAGE, has_values] += inherited[has_values] / facts[NORM, has_values]
    facts[NOISE] += coefficients**2 @ kept[NOISE]
    return facts
