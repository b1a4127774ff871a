"""Factor a model that is mostly one factor's levels, whose block of the cross-product is diagonal."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastmlr.solve.cross_product import CrossProduct
from fastmlr_kernels.elimination import Elimination, combine_rows, eliminate_stretch, longest_diagonal
from fastmlr_kernels.jit import Floats, Ints

FEWEST_LEVELS = 400  # below this the square takes milliseconds, and needs no more kernels compiled
LEVELS_PER_OTHER_COLUMN = 8  # with fewer, LAPACK on the square is as fast
_STRETCH_PRODUCTS = 2e7  # formed between two chances for Ctrl-C


def diagonal_block(cross: CrossProduct, columns: Ints) -> range | None:
    """Consecutive places among the columns of X whose products with each other are zero, if there are enough."""
    if len(columns) <= FEWEST_LEVELS:
        return None
    ascending = np.sort(columns[:-1])
    start, stop = longest_diagonal(cross.gram, ascending)

    # A neighbour in the layout may belong by chance, and stand elsewhere in the model.
    places = np.flatnonzero(np.isin(columns[:-1], ascending[start:stop]))
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    longest = max(runs, key=len)
    n_others = len(columns) - len(longest)
    if len(longest) < max(FEWEST_LEVELS, LEVELS_PER_OTHER_COLUMN * n_others):
        return None
    return range(longest[0], longest[-1] + 1)


class BlockElimination:
    """The factor U'DU of some columns, with W = inv(U)', as fastmlr_kernels.elimination holds it.

    Making it completes the described `facts`.

    Attributes:
        pivots: (2, p): D, in high and low parts.
        rank, error: As for a Factor.
    """

    def __init__(self, cross: CrossProduct, columns: Ints, block: range, facts: Floats) -> None:
        size = len(columns)
        self._block = block
        self._narrow = np.delete(np.arange(size), block)
        n_narrow = len(self._narrow)
        others = columns[self._narrow, None]
        products = np.ascontiguousarray(cross.gram[:, np.maximum(others, columns), np.minimum(others, columns)])
        self._state = Elimination(
            products=products,
            square=np.ascontiguousarray(np.triu(products[:, :, self._narrow])),
            pivots=np.ascontiguousarray(cross.gram[:, columns, columns]),
            negated_means=np.zeros((2, n_narrow, size)),
            narrow_w=np.zeros((2, size, n_narrow)),
            narrow_u=np.zeros((2, size, n_narrow)),
            row=np.zeros((2, 1, size)),
            work=np.zeros((2, 2, n_narrow)),
            first_level=block.start,
            stop_level=block.stop,
        )
        for part in self._stretches(size):
            self.rank, self.error = eliminate_stretch(self._state, facts, part.start, part.stop, cross.n_observations)
        self.pivots = self._state.pivots

    def _stretches(self, n_rows: int) -> Iterator[slice]:
        step = max(1, int(_STRETCH_PRODUCTS / self._state.products.size))
        for start in range(0, n_rows, step):
            yield slice(start, min(start + step, n_rows))

    @property
    def last_column_of_u(self) -> Floats:
        return self._state.narrow_u[0, :-1, -1]

    def rows_of_w(self, rows: Ints) -> Floats:
        first_level = np.full(len(rows), self._block.start)
        own_place = rows.clip(self._block.start, self._block.stop)
        weights = self._combined(rows, self._state.negated_means, first_level, own_place)
        weights[:, self._narrow] = self._state.narrow_w[0, rows]
        weights[np.arange(len(rows)), rows] = 1.0
        return weights

    def rows_of_u(self, rows: Ints) -> Floats:
        """For columns that are not aliased. U[j] = W[j] @ G / D[j], and a later level meets only narrow weights."""
        next_place = (rows + 1).clip(self._block.start, self._block.stop)
        stop_level = np.full(len(rows), self._block.stop)
        weights = self._combined(rows, self._state.products, next_place, stop_level)
        weights /= self.pivots[0, rows, None]
        weights[:, self._narrow] = self._state.narrow_u[0, rows]
        weights[np.arange(len(rows)), rows] = 1.0
        return weights

    def _combined(self, rows: Ints, panel: Floats, starts: Ints, stops: Ints) -> Floats:
        size = panel.shape[-1]
        out = np.zeros((len(rows), size))
        work = np.empty((2, 1, size))
        for part in self._stretches(len(rows)):
            combine_rows(self._state.narrow_w, rows[part], panel, starts[part], stops[part], work, out[part])
        return out
