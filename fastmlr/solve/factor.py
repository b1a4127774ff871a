"""The triangular factor of [X y] for one model, and its updates."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.coding import Coding
from fastmlr.solve.cross_product import CrossProduct
from fastmlr_kernels import cholesky, updates
from fastmlr_kernels.jit import Floats

TRUSTED_ERROR = 1e-10
_WIDE = 700  # columns, beyond which LAPACK is worth trying
_STRETCH_ROWS = 16
_KEPT_SHARE = 1e-3  # a downdate that leaves less of a pivot than this has cancelled


def _blank_facts(coding: Coding) -> Floats:
    facts = np.zeros((cholesky.N_FACTS, len(coding.columns)))
    facts[cholesky.STORAGE] = coding.rounding
    return facts


class Factor:
    """[X y]'[X y] = U'DU with inv(U), in the layout of fastmlr_kernels.cholesky. Never modified."""

    def __init__(self, cross: CrossProduct, coding: Coding, square: Floats, facts: Floats, solved: tuple[int, float]):
        self.cross, self.coding, self.square, self.facts = cross, coding, square, facts
        self.rank, self.error = solved

    @classmethod
    def of(cls, cross: CrossProduct, coding: Coding) -> Factor:
        """Factor afresh. Where the model has no intercept, `cross` must be unshifted."""
        if len(coding.columns) > _WIDE:
            return _in_plain_precision(cross, coding) or _in_stretches(cross, coding)
        size, facts = len(coding.columns), _blank_facts(coding)
        square = np.zeros((2, size, size))
        solved = cholesky.factorize(cross.gram, cross.shift, cross.noise, coding.columns, cross.n_used, square, facts)
        return cls(cross, coding, square, facts, solved)

    @property
    def rss(self) -> float:
        return float(self.square[0, -1, -1])

    def rss_above(self, larger: Factor) -> float:
        """How much more is left unexplained than by a model that contains this one."""
        return max(0.0, float((self.square[:, -1, -1] - larger.square[:, -1, -1]).sum()))

    @property
    def coefficients(self) -> Floats:
        return self.facts[cholesky.COEFFICIENT, :-1]

    @property
    def variances(self) -> Floats:
        """The diagonal of inv(X'X)."""
        return self.facts[cholesky.VARIANCE, :-1]

    @property
    def floors(self) -> Floats:
        """For each column of [X y], the RSS on the earlier ones that rounding alone could leave."""
        return self.facts[cholesky.FLOOR]

    @property
    def errors(self) -> Floats:
        """The relative error of each pivot."""
        return self.facts[cholesky.ERROR]

    @property
    def norms(self) -> Floats:
        return self.facts[cholesky.NORM]

    @property
    def response_floor(self) -> float:
        """The sum of squares of the response's own rounding, which is the same for every submodel."""
        return float(min((self.facts[cholesky.STORAGE, -1] * self.norms[-1]) ** 2, self.facts[cholesky.VISIBLE, -1]))

    @property
    def pivots(self) -> Floats:
        return self.square[0].diagonal()

    @cached_property
    def estimable(self) -> NDArray[np.bool_]:
        return self.pivots[:-1] > 0

    @cached_property
    def sequential_squares(self) -> Floats:
        """What each column explains of the response, beyond the columns before it."""
        return (np.sqrt(self.pivots[:-1]) * self.square[0, :-1, -1]) ** 2

    def residualisers(self, shifted: bool = True) -> Floats:
        """W: row j combines the columns of [X y] into column j's residual on the earlier ones."""
        weights = self._residualisers
        return weights if shifted else np.column_stack([self.facts[cholesky.INTERCEPT_WEIGHT], weights[:, 1:]])

    @cached_property
    def _residualisers(self) -> Floats:
        weights = np.tril(self.square[0])
        np.fill_diagonal(weights, 1.0)
        return weights

    def root(self) -> Floats:
        """R (rank, p + 1): the estimable rows of the triangle in QR = the shifted [X y]."""
        kept = np.flatnonzero(self.estimable)
        return (np.triu(self.square[0], 1) + np.eye(len(self.pivots)))[kept] * np.sqrt(self.pivots[kept, None])

    def inverse_root(self, shifted: bool = True) -> Floats:
        """A (rank, p), with A'A = inv(X'X) on the estimable columns."""
        kept = np.flatnonzero(self.estimable)
        return self.residualisers(shifted)[kept, :-1] / np.sqrt(self.pivots[kept, None])

    def dependencies(self, shifted: bool = True) -> Floats:
        """For each aliased column, the combination of X's columns that is zero."""
        return self.residualisers(shifted)[np.flatnonzero(~self.estimable), :-1]

    def partners(self) -> dict[int, list[int]]:
        """For each aliased column, the earlier ones that it depends on."""
        found = zip(np.flatnonzero(~self.estimable).tolist(), self.dependencies(shifted=False), strict=True)
        return {
            j: np.flatnonzero(np.abs(row[:j]) * self.norms[:j] > 100 * np.sqrt(self.floors[j])).tolist()
            for j, row in found
        }

    @cached_property
    def is_identified(self) -> NDArray[np.bool_]:
        """For each coefficient, whether its value is the same whichever columns are aliased."""
        return self.facts[cholesky.IDENTIFIED, :-1] > 0

    def _can_update(self, changes: int) -> bool:
        """Updates need full rank, and cost more than a new factor once there are many."""
        size = len(self.pivots)
        return self.rank == size - 1 and self.rss > 0 and changes <= max(4, size // 4)

    def _concluded(self, cross: CrossProduct, coding: Coding, square: Floats, facts: Floats) -> Factor:
        rank, error = updates.conclude(square, facts, cross.n_used)
        return Factor(cross, coding, square, facts, (rank, error)) if rank >= 0 else Factor.of(cross, coding)

    def with_columns(self, coding: Coding) -> Factor:
        """The factor of other columns of the same cross-product."""
        cross, old, new = self.cross, self.coding.columns, coding.columns
        stays, was_there = np.isin(old, new), np.isin(new, old)
        dropped, added = np.flatnonzero(~stays), np.flatnonzero(~was_there)
        if not (self._can_update(len(dropped) + len(added)) and np.array_equal(old[stays], new[was_there])):
            return Factor.of(cross, coding)
        square, facts = self.square.copy(), described(cross, coding)
        updates.drop_columns(square, np.zeros((2, 2, len(old))), dropped)
        moved = np.zeros((2, len(new), len(new)))
        moved[:, np.outer(was_there, was_there)] = square[:, np.outer(stays, stays)]
        updates.add_columns(moved, np.zeros((2, 2, len(new))), facts, cross.gram, new, added)
        return self._concluded(cross, coding, moved, facts)

    def with_rows(self, cross: CrossProduct, coding: Coding, rows: Iterable[CrossProduct], sign: int) -> Factor:
        """The factor of `cross`, which is this one's with the single `rows` added or dropped."""
        same_columns = coding.meanings == self.coding.meanings and cross.gram.shape == self.cross.gram.shape
        if not (same_columns and self._can_update(1)):
            return Factor.of(cross, coding)
        square, size = self.square.copy(), len(coding.columns)
        for row in rows:
            if row.n_used:
                work = np.zeros((2, 3, size))
                work[:, 0], work[:, 2, 0] = row.gram[:, coding.columns, 0], row.gram[:, 0, 0]
                updates.update_row(square, work, float(sign))
        return self._concluded(cross, coding, square, described(cross, coding))

    def survived_downdate(self, before: Factor) -> bool:
        """Whether dropping rows kept the digits: nothing cancelled, and no level or rank went."""
        if self.coding.meanings != before.coding.meanings or self.error > max(TRUSTED_ERROR, 10 * before.error):
            return False
        diagonal, earlier = self.cross.gram[0].diagonal(), before.cross.gram[0].diagonal()
        kept = (self.pivots >= _KEPT_SHARE * before.pivots).all() and (diagonal >= _KEPT_SHARE * earlier).all()
        return bool(kept) and self.rank == before.rank


def described(cross: CrossProduct, coding: Coding) -> Floats:
    facts = _blank_facts(coding)
    updates.describe(cross.gram, cross.shift, cross.noise, coding.columns, facts)
    return facts


def _in_plain_precision(cross: CrossProduct, coding: Coding) -> Factor | None:
    """The factor by LAPACK, which is ten times as fast, where it can be trusted."""
    from scipy.linalg import lapack

    columns, facts = coding.columns, described(cross, coding)
    gram = cross.gram[0]
    if (np.diff(columns) < 0).any():
        gram = gram + gram.T
        gram[np.diag_indices_from(gram)] /= 2
    chosen, empty = gram.take(columns, axis=0).take(columns, axis=1), np.flatnonzero(facts[cholesky.NORM] == 0)
    chosen[empty, empty] = 1  # an empty cell is aliased whatever the rounding
    upper, failed = lapack.dpotrf(chosen.T, overwrite_a=True)
    if failed:
        return None
    square, roots = np.zeros((2, *upper.shape)), upper.diagonal().copy()
    upper /= roots[:, None]
    roots[empty] = 0
    np.add(upper, lapack.dtrtri(upper, unitdiag=True)[0].T, square[0])
    square[0][np.diag_indices_from(upper)] = roots**2
    facts[cholesky.NOISE] += cholesky.EPSILON * cross.gram[0].diagonal()[columns]
    rank, error = updates.conclude(square, facts, cross.n_used)
    return Factor(cross, coding, square, facts, (rank, error)) if rank >= 0 and error <= TRUSTED_ERROR else None


def _in_stretches(cross: CrossProduct, coding: Coding) -> Factor:
    size, facts = len(coding.columns), described(cross, coding)
    square = np.zeros((2, size, size))
    for start in range(0, size, _STRETCH_ROWS):
        stop = min(start + _STRETCH_ROWS, size)
        solved = updates.factor_stretch(cross.gram, coding.columns, square, facts, start, stop, cross.n_used)
    return Factor(cross, coding, square, facts, solved)
