"""Search far more columns than rows through a working set, so that their cross-product is never made.

The search runs on an ordinary fit of the working columns. One pass over all the columns then finds those that would
gain most beside each model that it met. They join the set, and the search runs again, until none is new. Its
result is then the one that the whole scope allows: no outside column offers a better addition or swap.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmlr.model.fit import Fit
from fastmlr_kernels.jit import Floats, Ints

_BLOCK = 1 << 22  # numbers converted at once
_FIRST_COLUMNS = 64
_MUST_HAVE = 2  # of a model's best outside columns; if one of these is new, the search is run again
_MAY_JOIN = 16  # and then this many join, which saves passes
_LEAST_OWN_SHARE = 1e-12  # a column with less of its own adds no rank


class WideColumns:
    """Plain numeric candidates, none of which has a missing value.

    Attributes:
        names: Those of the columns.
        fit_of: Gives the fit of the columns with these numbers.
    """

    def __init__(
        self,
        matrix: Any,
        names: tuple[str, ...],
        fit_of: Callable[[Sequence[int]], Fit],
        weights: Floats,
        intercept: bool,
    ) -> None:
        self.names = names
        self.fit_of = fit_of
        self._matrix = matrix
        self._intercept = intercept
        one_column = fit_of([0])
        response = one_column.drop(*one_column.terms).residuals(align=True)
        is_used = ~np.isnan(response)
        self._roots = np.sqrt(np.where(is_used, weights, 0.0))
        self._response = np.where(is_used, response, 0.0) * self._roots
        self._constant = self._roots / np.linalg.norm(self._roots)

    def _blocks(self) -> list[slice]:
        n_rows, n_columns = self._matrix.shape
        width = max(_BLOCK // n_rows, 1)
        return [slice(start, start + width) for start in range(0, n_columns, width)]

    def _weighted(self, columns: slice | Sequence[int]) -> Floats:
        """With the intercept projected out."""
        block = self._matrix[:, columns] * self._roots[:, None]
        if self._intercept:
            block -= self._constant[:, None] * (self._constant @ block)
        return block

    @cached_property
    def _squares(self) -> Floats:
        blocks = map(self._weighted, self._blocks())
        return np.concatenate([np.einsum("ij,ij->j", block, block) for block in blocks])

    def gains(self, models: Sequence[Sequence[int]], with_swaps: bool) -> list[Floats]:
        """For each model, the fall in RSS from adding each column; and then, if asked, from its best swap."""
        used = sorted(set().union(*models))
        basis, triangle = np.linalg.qr(np.column_stack([self._weighted(used), self._response]))
        if self._intercept:  # where the columns are dependent, the basis is arbitrary
            basis -= self._constant[:, None] * (self._constant @ basis)
        weighted = (basis * self._roots[:, None]).T
        products = np.hstack([weighted @ self._matrix[:, block] for block in self._blocks()])
        found = []
        for model in models:
            coordinates = triangle[:, np.searchsorted(used, model).astype(np.int64)]
            for gains in self._gains_beside(coordinates, triangle[:, -1], products, with_swaps):
                gains[list(model)] = -np.inf
                found.append(gains)
        return found

    def _gains_beside(self, model: Floats, response: Floats, products: Floats, with_swaps: bool) -> list[Floats]:
        """All are given by their coordinates in one orthonormal basis, which spans the model and the response."""
        scaled = model / np.maximum(np.linalg.norm(model, axis=0), np.finfo(float).tiny)
        span, sizes, axes = np.linalg.svd(scaled, full_matrices=False)
        is_real = sizes**2 > _LEAST_OWN_SHARE
        span = span[:, is_real]
        inside = span.T @ products
        along = (response - span @ (span.T @ response)) @ products
        own = self._squares - np.einsum("ij,ij->j", inside, inside)
        floor = _LEAST_OWN_SHARE * self._squares + np.finfo(float).tiny
        additions = np.where(own > floor, along**2 / np.maximum(own, floor), 0.0)
        if not with_swaps or not is_real.any():
            return [additions]

        swaps = np.full(len(own), -np.inf)
        for direction in (axes[is_real] / sizes[is_real, None]).T:  # what one column has that the others lack
            direction = direction / max(np.linalg.norm(direction), np.finfo(float).tiny)
            shared = direction @ inside
            lost = direction @ (span.T @ response)
            np.maximum(swaps, (along + lost * shared) ** 2 / np.maximum(own + shared**2, floor) - lost**2, out=swaps)
        return [additions, swaps]


class Round(NamedTuple):
    """A search of the working set."""

    result: Any
    models: list[list[int]]  # those to check, by their places in the working set
    is_last: bool = False


def _best(gains: Floats) -> Ints:
    """Best first, and of those that tie the earliest."""
    count = min(_MAY_JOIN, len(gains))
    near = np.flatnonzero(gains >= np.partition(gains, -count)[-count])
    return near[np.argsort(-gains[near], kind="stable")][:count]


def screen(
    wide: WideColumns, first: Sequence[int], search: Callable[[Fit, int], Round], with_swaps: bool, n_first: int = 0
) -> Any:
    """The result of `search`, which is given the fit of the working set and the number of columns outside it.

    The set starts with the columns `first`, and at least `n_first` more.
    """
    (gains,) = wide.gains([first], with_swaps=False)
    working = sorted({*first, *np.argsort(-gains, kind="stable")[: _FIRST_COLUMNS + n_first].tolist()})
    while True:
        outcome = search(wide.fit_of(working), len(wide.names) - len(working))
        if outcome.is_last:
            return outcome.result
        models = [[working[place] for place in model] for model in outcome.models]
        needed: set[int] = set()
        joining: set[int] = set()
        for gains in wide.gains(models, with_swaps):
            best = _best(gains).tolist()
            needed.update(best[:_MUST_HAVE])
            joining.update(best)
        if needed.issubset(working):
            return outcome.result
        working = sorted(joining.union(working))
