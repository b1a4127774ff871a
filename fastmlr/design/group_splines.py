"""The columns of bs() and ns() where each row's group has its own knots. They are those of `splines`."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastmlr.design.splines import NATURAL_DEGREE
from fastmlr_kernels.group_rows import evaluate_splines
from fastmlr_kernels.jit import Floats, Ints


class GroupSplines:
    """`knots` is (groups, knots), beginning and ending with the bounds.

    An inner knot on a bound adds nothing. It goes after the others, where it leaves a last column of zeros.
    """

    def __init__(self, knots: Floats, degree: int) -> None:
        self._degree = degree
        self._bounds = knots[:, [0, -1]]
        lower, upper = self._bounds.T[:, :, None]
        inner = np.sort(np.where(knots[:, 1:-1] > lower, knots[:, 1:-1], upper), axis=1)
        self._n_splines = (inner < upper).sum(axis=1) + degree + 1
        self._knot_vectors = np.hstack([lower.repeat(degree + 1, axis=1), inner, upper.repeat(degree + 1, axis=1)])

    def b_splines(self, x: Floats, groups: Ints) -> Floats:
        """(columns, rows), without the first spline."""
        basis = np.zeros((self._knot_vectors.shape[1] - self._degree - 1, len(x)))
        evaluate_splines(np.array(x, np.float64), groups, self._knot_vectors, self._degree, basis)
        return basis[1:]

    @cached_property
    def _derivatives(self) -> Floats:
        """(first and second, groups, bounds, splines but the first), of cubics. Only three at each end have any."""
        knots = self._knot_vectors
        groups = np.arange(len(knots))
        last = self._n_splines - 1
        slopes, curvatures = derivatives = np.zeros((2, len(knots), 2, knots.shape[1] - NATURAL_DEGREE - 1))
        for bound, (spline, knot, inwards) in enumerate([(0, NATURAL_DEGREE + 1, 1), (last, last, -1)]):
            near = knots[groups, knot] - self._bounds[:, bound]
            far = knots[groups, knot + inwards] - self._bounds[:, bound]
            slopes[groups, bound, spline] = -3 / near
            slopes[groups, bound, spline + inwards] = 3 / near
            curvatures[groups, bound, spline] = 6 / near / near
            curvatures[groups, bound, spline + inwards] = -6 / near / near - 6 / near / far
            curvatures[groups, bound, spline + 2 * inwards] = 6 / near / far
        return np.nan_to_num(derivatives[..., 1:])

    @cached_property
    def _without_curvature(self) -> Floats:
        """(groups, splines but the first, columns)."""
        return np.linalg.qr(self._derivatives[1].transpose(0, 2, 1), mode="complete")[0][:, :, 2:]

    def natural_splines(self, x: Floats, groups: Ints) -> Floats:
        """(columns, rows)."""
        within = np.clip(x, *self._bounds[groups].T)
        splines = self.b_splines(within, groups)
        beyond = np.flatnonzero(x != within)
        bounds = (x[beyond] > within[beyond]).astype(np.int64)
        splines[:, beyond] += (x - within)[beyond] * self._derivatives[0][groups[beyond], bounds].T
        columns = np.zeros((self._without_curvature.shape[2], len(x)))
        for k, spline in enumerate(splines):
            columns += spline * self._without_curvature[groups, k].T
        return columns
