"""The triangular factor of [X y] for one model, and its updates."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.coding import Coding
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.elimination import BlockElimination, diagonal_block
from fastmlr.solve.lazy import lazy
from fastmlr_kernels import cholesky, updates
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.plain.triangles import mirrored
from fastmlr_kernels.wide_cholesky import STRETCH_ROWS, factor_stretch

TRUSTED_ERROR = 1e-10
_NARROW = 80  # columns, up to which one simple kernel is about as fast, and is quicker to compile
_WIDE = 700  # columns, beyond which LAPACK is worth trying
_KEPT_SHARE = 1e-3  # a downdate that leaves less of a pivot than this has cancelled


def _blank_facts(coding: Coding) -> Floats:
    facts = np.zeros((cholesky.N_FACTS, len(coding.columns)))
    facts[cholesky.STORAGE] = coding.rounding
    return facts


def described(cross: CrossProduct, coding: Coding) -> Floats:
    """The kernels' facts about each column, as they are before factoring."""
    facts = _blank_facts(coding)
    updates.describe(cross.gram, cross.shift, cross.noise, coding.columns, facts)
    return facts


def _unit_lower_triangle(square: Floats) -> Floats:
    """np.tril(square, -1) + np.eye(p), in a third of the time where p is small."""
    places = np.arange(len(square))
    triangle = np.where(places < places[:, None], square, 0.0)
    triangle[places, places] = 1.0
    return triangle


class Factor:
    """[X y]'[X y] = U'DU with inv(U), in the layout of fastmlr_kernels.cholesky. It is never modified.

    Attributes:
        rank: That of X.
        error: An estimate of the largest relative error in the RSS, the standard errors and the coefficients.
    """

    def __init__(self, cross: CrossProduct, coding: Coding, square: Floats, facts: Floats, rank: int, error: float):
        self.cross = cross
        self.coding = coding
        self.rank = rank
        self.error = error
        self._square = square
        self._facts = facts

    @classmethod
    def of(cls, cross: CrossProduct, coding: Coding) -> Factor:
        """Factor afresh. Where the model has no intercept, `cross` must be unshifted."""
        block = diagonal_block(cross, coding.columns)
        if block is not None:
            return _WideFactor(cross, coding, block)
        size = len(coding.columns)
        if size > _WIDE:
            return _in_plain_precision(cross, coding) or _in_stretches(cross, coding)
        if size > _NARROW:
            return _in_stretches(cross, coding)
        square = np.zeros((2, size, size))
        facts = _blank_facts(coding)
        rank, error = cholesky.factorize(
            cross.gram, cross.shift, cross.noise, coding.columns, cross.n_observations, square, facts
        )
        return cls(cross, coding, square, facts, rank, error)

    @property
    def rss(self) -> float:
        return self._square.item(0, -1, -1)

    @property
    def doubled_rss(self) -> Floats:
        """Its high and low parts."""
        return self._square[:, -1, -1]

    def rss_above(self, larger: Factor) -> float:
        """How much more is left unexplained than by a model that contains this one."""
        high, low = self.doubled_rss - larger.doubled_rss
        return max(0.0, float(high + low))

    @property
    def coefficients(self) -> Floats:
        return self._facts[cholesky.COEFFICIENT, :-1]

    @property
    def variances(self) -> Floats:
        """The diagonal of inv(X'X)."""
        return self._facts[cholesky.VARIANCE, :-1]

    @property
    def floors(self) -> Floats:
        """For each column of [X y], the RSS on the earlier ones that rounding alone could leave."""
        return self._facts[cholesky.FLOOR]

    @property
    def errors(self) -> Floats:
        """The relative error of each pivot."""
        return self._facts[cholesky.ERROR]

    @property
    def norms(self) -> Floats:
        """Each column's root sum of squares, unshifted."""
        return self._facts[cholesky.NORM]

    @property
    def response_floor(self) -> float:
        """The sum of squares of the response's own rounding, which is the same for every submodel."""
        return self._facts.item(cholesky.OWN_FLOOR, -1)

    @property
    def pivots(self) -> Floats:
        """Each column's RSS on the earlier ones, or 0 where it is aliased."""
        return self._square[0].diagonal()

    @lazy
    def estimable(self) -> NDArray[np.bool_]:
        """For each coefficient, whether its column is independent of the earlier ones."""
        return self.pivots[:-1] > 0

    @property
    def is_identified(self) -> NDArray[np.bool_]:
        """For each coefficient, whether its value is the same whichever columns are aliased."""
        return self._facts[cholesky.IDENTIFIED, :-1] > 0

    @property
    def _last_column_of_u(self) -> Floats:
        return self._square[0, :-1, -1]

    @lazy
    def sequential_squares(self) -> Floats:
        """What each column explains of the response, beyond the columns before it."""
        return (np.sqrt(self.pivots[:-1]) * self._last_column_of_u) ** 2

    @property
    def residual_weights(self) -> Floats:
        """The last row of W: it combines the shifted columns of [X y] into the residual. It is a new array."""
        weights = self._square[0, -1].copy()
        weights[-1] = 1.0
        return weights

    @lazy
    def _w(self) -> Floats:
        return _unit_lower_triangle(self._square[0])

    def _rows_of_w(self, rows: Ints) -> Floats:
        return self._w.take(rows, axis=0)

    def _rows_of_u(self, rows: Ints) -> Floats:
        return _unit_lower_triangle(self._square[0].T).T.take(rows, axis=0)

    @lazy
    def _kept(self) -> Ints:
        return self.estimable.nonzero()[0]

    @lazy
    def _kept_roots(self) -> Floats:
        """Of their pivots, as a column."""
        return np.sqrt(self.pivots[self._kept])[:, None]

    def _residualisers(self, rows: Ints, shifted: bool) -> Floats:
        """Rows of W. Row j combines the columns of [X y] into column j's residual on the earlier ones."""
        weights = self._rows_of_w(rows)
        if not shifted:
            weights[:, 0] = self._facts[cholesky.INTERCEPT_WEIGHT].take(rows)
        return weights

    def root(self) -> Floats:
        """R (rank, p + 1): the estimable rows of the triangle in QR = the shifted [X y]."""
        root = self._rows_of_u(self._kept)
        root *= self._kept_roots
        return root

    def inverse_root(self, shifted: bool = True) -> Floats:
        """A (rank, p), with A'A = inv(X'X) on the estimable columns."""
        return self._residualisers(self._kept, shifted)[:, :-1] / self._kept_roots

    def dependencies(self, shifted: bool = True) -> Floats:
        """For each aliased column, the combination of X's columns that is zero."""
        return self._residualisers(np.flatnonzero(~self.estimable), shifted)[:, :-1]

    def partners(self) -> dict[int, list[int]]:
        """For each aliased column, the earlier ones that it depends on."""
        found = {}
        aliased = np.flatnonzero(~self.estimable).tolist()
        for j, weights in zip(aliased, self.dependencies(shifted=False), strict=True):
            shares = np.abs(weights[:j]) * self.norms[:j]
            found[j] = np.flatnonzero(shares > cholesky.PARTNER_MARGIN * np.sqrt(self.floors[j])).tolist()
        return found

    def _can_update(self, n_changes: int) -> bool:
        """Updates need full rank, and cost more than a new factor once there are many."""
        size = len(self.pivots)
        return self.rank == size - 1 and self.rss > 0 and n_changes <= max(4, size // 4)

    def with_columns(self, coding: Coding) -> Factor:
        """The factor of other columns of the same cross-product."""
        cross = self.cross
        old = self.coding.columns
        new = coding.columns
        stays = np.isin(old, new)
        was_there = np.isin(new, old)
        dropped = np.flatnonzero(~stays)
        added = np.flatnonzero(~was_there)
        is_in_same_order = np.array_equal(old[stays], new[was_there])
        if not (is_in_same_order and self._can_update(len(dropped) + len(added))):
            return Factor.of(cross, coding)

        without = self._square.copy()
        updates.drop_columns(without, np.zeros((2, 2, len(old))), dropped)
        square = np.zeros((2, len(new), len(new)))
        square[:, np.outer(was_there, was_there)] = without[:, np.outer(stays, stays)]
        facts = described(cross, coding)
        updates.add_columns(square, np.zeros((2, 2, len(new))), facts, cross.gram, new, added)
        return _concluded(cross, coding, square, facts) or Factor.of(cross, coding)

    def with_rows(self, cross: CrossProduct, coding: Coding, rows: Iterable[CrossProduct], sign: int) -> Factor:
        """The factor of `cross`, which is this one's with the single `rows` added or dropped."""
        has_same_columns = coding.meanings == self.coding.meanings and cross.width == self.cross.width
        if not (has_same_columns and self._can_update(1)):
            return Factor.of(cross, coding)
        square = self._square.copy()
        for row in rows:
            if row.n_used:
                work = np.zeros((2, 3, len(coding.columns)))
                work[:, updates.VECTOR] = row.gram[:, coding.columns, 0]
                work[:, updates.WEIGHT, 0] = row.gram[:, 0, 0]
                updates.update_row(square, work, float(sign))
        return _concluded(cross, coding, square, described(cross, coding)) or Factor.of(cross, coding)

    def survived_downdate(self, before: Factor) -> bool:
        """Whether dropping rows kept the digits: nothing cancelled, and no level or rank went."""
        if self.coding.meanings != before.coding.meanings or self.rank != before.rank:
            return False
        if self.error > max(TRUSTED_ERROR, 10 * before.error):
            return False
        kept_pivots = self.pivots >= _KEPT_SHARE * before.pivots
        kept_squares = self.cross.sums_of_squares >= _KEPT_SHARE * before.cross.sums_of_squares
        return bool(kept_pivots.all() and kept_squares.all())


class _WideFactor(Factor):
    """One with a wide diagonal block. It holds no square, and works out rows of U and W when they are asked for."""

    def __init__(self, cross: CrossProduct, coding: Coding, block: range) -> None:
        self.cross = cross
        self.coding = coding
        self._facts = described(cross, coding)
        self._elimination = BlockElimination(cross, coding.columns, block, self._facts)
        self.rank = self._elimination.rank
        self.error = self._elimination.error

    @property
    def rss(self) -> float:
        return self.doubled_rss.item(0)

    @property
    def doubled_rss(self) -> Floats:
        return self._elimination.pivots[:, -1]

    @property
    def pivots(self) -> Floats:
        return self._elimination.pivots[0]

    @property
    def _last_column_of_u(self) -> Floats:
        return self._elimination.last_column_of_u

    @property
    def residual_weights(self) -> Floats:
        return self._rows_of_w(np.array([len(self.pivots) - 1]))[0]

    def _rows_of_w(self, rows: Ints) -> Floats:
        return self._elimination.rows_of_w(rows)

    def _rows_of_u(self, rows: Ints) -> Floats:
        return self._elimination.rows_of_u(rows)

    def _can_update(self, n_changes: int) -> bool:
        return False


def _concluded(cross: CrossProduct, coding: Coding, square: Floats, facts: Floats) -> Factor | None:
    """The factor whose square was made as if it had full rank, or None if some column turns out to be dependent."""
    rank, error = updates.conclude(square, facts, cross.n_observations)
    if rank < 0:
        return None
    return Factor(cross, coding, square, facts, rank, error)


def _chosen_lower_triangle(lower: Floats, columns: Ints) -> Floats:
    """A new array, which on and below its diagonal is the symmetric matrix's [columns][:, columns]."""
    if np.array_equal(columns, np.arange(len(lower))):
        return lower.copy()
    if (np.diff(columns) < 0).any():
        return mirrored(lower).take(columns, axis=0).take(columns, axis=1)
    return lower.take(columns, axis=0).take(columns, axis=1)


def _in_plain_precision(cross: CrossProduct, coding: Coding) -> Factor | None:
    """The factor by LAPACK, which is several times as fast, where it can be trusted."""
    from scipy.linalg import lapack

    columns = coding.columns
    facts = described(cross, coding)
    chosen = _chosen_lower_triangle(cross.gram[0], columns)
    empty = np.flatnonzero(facts[cholesky.NORM] == 0)
    chosen[empty, empty] = 1  # an empty cell is aliased whatever the rounding
    upper, has_failed = lapack.dpotrf(chosen.T, overwrite_a=True)
    if has_failed:
        return None

    roots = upper.diagonal().copy()
    upper /= roots[:, None]
    roots[empty] = 0
    square = np.zeros((2, *upper.shape))
    square[0] = upper
    square[0] += lapack.dtrtri(upper, unitdiag=True, overwrite_c=True)[0].T
    np.fill_diagonal(square[0], roots**2)
    facts[cholesky.NOISE] += cholesky.EPSILON * cross.sums_of_squares[columns]
    factor = _concluded(cross, coding, square, facts)
    if factor is None or factor.error > TRUSTED_ERROR:
        return None
    return factor


def _in_stretches(cross: CrossProduct, coding: Coding) -> Factor:
    size = len(coding.columns)
    square = np.zeros((2, size, size))
    facts = described(cross, coding)
    for start in range(0, size, STRETCH_ROWS):
        rank, error = factor_stretch(cross.gram, coding.columns, square, facts, start, cross.n_observations)
    return Factor(cross, coding, square, facts, rank, error)
