"""Project the columns that every model has out of the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..cholesky import EPSILON, NOISE, NORM, STORAGE, copy_row, eliminate_row, factor_rows
from ..jit import INT, Floats, Floats2, Floats3, Int, Ints, Ints1, floats, kernel, record
from .scope import Scope

_ROWS_AT_ONCE = 8


class Projection(NamedTuple):
    """A factor, in the layout of `cholesky`, of which only the kept columns' rows are ever finished."""

    places: Ints1  # where each column is in the scope's `gram`, the kept ones first
    square: Floats3
    facts: Floats2
    n_kept: Int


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


def projected(scope: Scope, kept: Ints, others: Ints, check_time: Callable[[], None]) -> tuple[Scope, int]:
    """The scope of the `others` columns' residuals on the `kept` ones, and the rank of those.

    The kept columns are taken out in the order given. `check_time` is called often, and may raise.
    """
    order = np.concatenate([kept, others, [len(scope.owners)]])
    square = np.zeros((2, len(order), len(order)))
    n_kept = len(kept)
    projection = Projection(scope.columns[order], square, scope.facts.take(order, axis=1), n_kept)
    for start in range(0, len(order), _ROWS_AT_ONCE):
        check_time()
        project_rows(scope.gram, projection, start, min(start + _ROWS_AT_ONCE, len(order)))

    rank = int(np.count_nonzero(square[0].diagonal()[:n_kept]))
    owners = scope.owners[others]
    smaller = scope._replace(
        gram=square[:, n_kept:, n_kept:].transpose(0, 2, 1).copy(),
        columns=np.arange(len(others) + 1),
        facts=_facts_of_residuals(projection),
        owners=owners,
        firsts=np.searchsorted(owners, np.arange(len(scope.widths))),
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
