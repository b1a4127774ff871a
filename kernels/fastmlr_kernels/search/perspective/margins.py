"""Take each interaction's margins out of its columns.

No model has an interaction without its margins, so no model's span changes. But a raw product is nearly a combination
of its margins, which would leave them and it almost nothing of their own for the diagonal.
"""

from collections import defaultdict

import numpy as np

from ...doubled import add, get_symmetric, multiply, put
from ...jit import INT, Floats, Ints, floats, ints, kernel
from ..projection import own_gram
from ..scope import Scope

_LEAST_LEFT = 1e-12  # of a column's squares; with less, even doubled precision would leave too few digits


@kernel(floats(3), INT, ints(1), floats(1))
def add_columns(gram: Floats, j: int, others: Ints, times: Floats) -> None:
    """Update a doubled lower triangle of cross-products, for others @ times added to column j. O(others x p)."""
    for place in range(len(others)):
        k = others[place]
        multiple = (times[place], 0.0)
        before = get_symmetric(gram, j, k)
        for i in range(gram.shape[1]):
            if i != j:
                entry = add(get_symmetric(gram, i, j), multiply(multiple, get_symmetric(gram, i, k)))
                put(gram, max(i, j), min(i, j), entry)
        both = add(before, get_symmetric(gram, j, k))
        put(gram, j, j, add(get_symmetric(gram, j, j), multiply(multiple, both)))


def _columns_of_margins(scope: Scope) -> dict[int, list[int]]:
    """For each interaction, those that the scope has."""
    found: dict[int, list[int]] = defaultdict(list)
    for interaction, margin in scope.margins.tolist():
        found[interaction] += np.flatnonzero(scope.owners == margin).tolist()
    return {interaction: columns for interaction, columns in found.items() if columns}


def _block(lower: Floats, rows: Ints, columns: Ints) -> Floats:
    return lower[np.maximum.outer(rows, columns), np.minimum.outer(rows, columns)]


def take_out_margins(scope: Scope, noise_norms: Floats) -> None:
    """Change a projected scope's `gram`, and the norm that rounding could leave of each column, in place."""
    lower = own_gram(scope)[0]
    for interaction, columns in _columns_of_margins(scope).items():
        margins = np.array(columns)
        margins = margins[lower[margins, margins] > noise_norms[margins] ** 2]
        own = np.flatnonzero(scope.owners == interaction)
        scales = lower[margins, margins][:, None] ** -0.5
        products = _block(lower, margins, own)
        correlations = _block(lower, margins, margins) * scales * scales.T
        slopes = scales * np.linalg.lstsq(correlations, scales * products, rcond=_LEAST_LEFT)[0]
        left = lower[own, own] - (slopes * products).sum(axis=0)
        for j, own_slopes, squares in zip(own.tolist(), slopes.T, left, strict=True):
            if squares > _LEAST_LEFT * lower[j, j]:
                add_columns(scope.gram, scope.columns[j], scope.columns[margins], -own_slopes.copy())
                noise_norms[j] += np.abs(own_slopes) @ noise_norms[margins]
