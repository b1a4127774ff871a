"""Project the columns that every model has out of the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..cholesky import EPSILON, NOISE, NORM, STORAGE, copy_row, factor_rows
from ..doubled import add_row, get, get_symmetric, increase, multiply, negate, put
from ..jit import INT, Floats, Floats2, Floats3, Int, Ints, Ints1, floats, kernel, record
from .scope import Scope

_LEAST_ROWS = 8  # that are done at once
_ENTRIES_AT_ONCE = 1 << 20


class Projection(NamedTuple):
    """The kept columns' rows of a factor, in the layout of `cholesky`.

    Each later row has its part of W, and then its residual's products with the others' as far as the diagonal.
    """

    places: Ints1  # where each column is in the scope's `gram`, the kept ones first
    square: Floats3
    facts: Floats2
    n_kept: Int


@kernel(floats(3), record(Projection), INT, INT)
def project_rows(gram: Floats, projection: Projection, start: int, stop: int) -> None:
    """Do rows [start, stop), in order. O(p²) a row, but zeros are skipped, so a leading factor costs O(p)."""
    places, square, facts, n_kept = projection
    size = len(places)
    for j in range(start, min(stop, n_kept)):
        copy_row(gram, places, square, size, j)
    factor_rows(square, facts, size, start, min(stop, n_kept), 0)

    later = range(max(start, n_kept), stop)
    for j in later:
        for i in range(n_kept, j + 1):
            put(square, j, i, get_symmetric(gram, places[j], places[i]))
    for k in range(n_kept):
        for j in later:
            if square[0, k, j] != 0:
                times = negate(get(square, k, j))
                add_row(square, j, times, square, k, 0, k)
                increase(square, j, k, times)
                add_row(square, j, multiply(times, get(square, k, k)), square, k, n_kept, j + 1)


def projected(scope: Scope, kept: Ints, others: Ints, check_time: Callable[[], None]) -> tuple[Scope, int]:
    """The scope of the `others` columns' residuals on the `kept` ones, and the rank of those.

    The kept columns are taken out in the order given. `check_time` is called often, and may raise.
    """
    order = np.concatenate([kept, others, [len(scope.owners)]])
    square = np.zeros((2, len(order), len(order)))
    n_kept = len(kept)
    projection = Projection(scope.columns[order], square, scope.facts.take(order, axis=1), n_kept)
    step = max(_ENTRIES_AT_ONCE // (len(order) * (n_kept + 1)), _LEAST_ROWS)
    for start in range(0, len(order), step):
        check_time()
        project_rows(scope.gram, projection, start, min(start + step, len(order)))

    rank = int(np.count_nonzero(square[0].diagonal()[:n_kept]))
    owners = scope.owners[others]
    smaller = scope._replace(
        gram=square,
        columns=np.arange(n_kept, len(order)),
        facts=_facts_of_residuals(projection),
        owners=owners,
        firsts=np.searchsorted(owners, np.arange(len(scope.widths))),
        most_rank=scope.most_rank - rank,
    )
    return smaller, rank


def own_gram(scope: Scope) -> Floats:
    """A view of a projected scope's cross-product, without the kept columns that come before its own."""
    first = scope.columns[0]
    return scope.gram[:, first:, first:]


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
