"""The columns of bs() and ns(), as R's splines package defines them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlr_kernels.jit import Floats

NATURAL_DEGREE = 3


def _knot_vector(knots: tuple[float, ...], degree: int) -> Floats:
    """The bounds, repeated, around the inner knots. One that tied values have put on a bound adds nothing."""
    lower = knots[0]
    upper = knots[-1]
    inner = [knot for knot in knots if lower < knot < upper]
    return np.array([lower] * (degree + 1) + inner + [upper] * (degree + 1))


def _b_splines(x: Floats, knot_vector: Floats, degree: int) -> Floats:
    """(rows, splines), which continue as polynomials beyond the bounds."""
    from scipy.interpolate import BSpline

    finite = np.isfinite(x)
    basis = BSpline.design_matrix(np.where(finite, x, knot_vector[0]), knot_vector, degree, extrapolate=True)
    columns = basis.toarray(order="F")
    columns[~finite] = np.nan
    return columns


def _padded(columns: Floats, width: int) -> list[Floats]:
    """Each knot on a bound leaves a column of zeros, which the fit reports as aliased."""
    zeros = columns[:, 0] * 0
    return [*np.ascontiguousarray(columns.T), *[zeros] * (width - columns.shape[1])]


def b_spline_basis(x: Floats, knots: tuple[float, ...], degree: int) -> list[Floats]:
    """`knots` begin and end with the bounds. The first spline is left out, since the intercept stands for it."""
    columns = _b_splines(x, _knot_vector(knots, degree), degree)
    return _padded(columns[:, 1:], len(knots) - 2 + degree)


def natural_basis(x: Floats, knots: tuple[float, ...]) -> list[Floats]:
    """The cubic B-splines' combinations that have no curvature at the bounds, and are straight beyond them."""
    from scipy.interpolate import BSpline

    knot_vector = _knot_vector(knots, NATURAL_DEGREE)
    bounds = np.array([knots[0], knots[-1]])
    each_spline: Any = BSpline(knot_vector, np.eye(len(knot_vector) - NATURAL_DEGREE - 1), NATURAL_DEGREE)
    curvatures = each_spline(bounds, nu=2)[:, 1:]
    without_curvature = np.linalg.qr(curvatures.T, mode="complete")[0][:, 2:]

    within = np.clip(x, *bounds)
    columns = _b_splines(within, knot_vector, NATURAL_DEGREE)[:, 1:] @ without_curvature
    slopes = each_spline(bounds, nu=1)[:, 1:] @ without_curvature
    for slope, is_beyond in zip(slopes, (x < within, x > within), strict=True):
        columns[is_beyond] += np.outer((x - within)[is_beyond], slope)
    return _padded(columns, len(knots) - 1)
