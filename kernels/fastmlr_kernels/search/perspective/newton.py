"""Improve a node's diagonal and point together, by Newton's method.

With M = inv(A - D) and g = M (a - r), the bound for a price on each column is

    y'y - (a - r)'M (a - r) - the sum over terms of max(0, |r_T|² / d_T - price x width),

which is concave in (r, d). Barriers of weight mu keep A - D and D positive definite, and smooth each max. Any
feasible (r, d) gives a valid bound, so convergence decides only the speed of the search.

A step's unknowns are the change in d, and u: the change in r, less g times the change in d. In those, the
first part's second derivative is just -2M, on u.
"""

import math
from typing import NamedTuple

import numpy as np

from ...jit import Floats, Floats1, Floats2, Ints, helper, inlined
from ...plain.dense import factor, invert_negated, new_square, solve
from ...vectors import dot
from ..scope import is_raised
from .nodes import squared_norm, width_of
from .relaxation import Relaxation

_SUFFICIENT_GAIN = 0.05  # the share of its promise that a step must keep
_MOST_HALVINGS = 12


class NewtonSpace(NamedTuple):
    """A node's (r, d), with work space. The matrices are as in `dense`."""

    residual: Floats1  # r; d is the relaxation's diagonal
    point: Floats1  # g
    upper: Floats2  # the factor of A - D, and while a step is found, of the system for u
    lower: Floats2
    for_d: Floats2  # -M, and then the system for d
    inverse_for_u: Floats2  # negated
    gradient_u: Floats1
    mixed: Floats1  # minus the second derivative by a column's u and its term's d
    step_r: Floats1
    gradient_d: Floats1
    stiffness_d: Floats1  # minus the second derivative by d, but for the barrier on A - D
    step_d: Floats1


def new_newton_space(m: int) -> NewtonSpace:
    return NewtonSpace(
        residual=np.zeros(m),
        point=np.zeros(m),
        upper=new_square(m + 1),
        lower=new_square(m),
        for_d=new_square(m),
        inverse_for_u=new_square(m),
        gradient_u=np.zeros(m),
        mixed=np.zeros(m),
        step_r=np.zeros(m),
        gradient_d=np.zeros(m),
        stiffness_d=np.zeros(m),
        step_d=np.zeros(m),
    )


@inlined
def _slacks(excess: float, mu: float) -> tuple[float, float]:
    """max(0, excess) and max(0, -excess), each as its barrier smooths it."""
    larger = (math.sqrt(excess * excess + 4 * mu * mu) + abs(excess)) / 2
    smaller = mu * mu / larger
    if excess > 0:
        return larger + mu, smaller + mu
    return smaller + mu, larger + mu


@helper
def _evaluate(relaxation: Relaxation, space: NewtonSpace, price: float, mu: float) -> float:
    """The objective, or minus infinity outside its domain. Leaves the factor of A - D, and g. m³ / 6."""
    starts = relaxation.starts
    m = starts[-1]
    upper = space.upper
    value = 0.0
    for t in range(len(relaxation.terms)):
        d = relaxation.diagonal[t]
        if not d > 0:
            return -math.inf
        excess = squared_norm(space.residual, starts, t) / d - price * width_of(relaxation, t)
        above, below = _slacks(excess, mu)
        value += mu * math.log(above / mu * below / mu * d) - above
        for i in range(starts[t], starts[t + 1]):
            row = upper[i, i:m]
            source = relaxation.cross[i, i:m]
            for k in range(m - i):
                row[k] = source[k]
            row[0] -= d
            space.point[i] = relaxation.products[i] - space.residual[i]

    if not factor(upper, m, m):
        return -math.inf
    solve(upper, m, space.point)
    for i in range(m):
        value += 2 * mu * math.log(upper[i, i]) - (relaxation.products[i] - space.residual[i]) * space.point[i]
    return value if abs(value) < math.inf else -math.inf


@inlined
def _differentiate(relaxation: Relaxation, space: NewtonSpace, t: int, price: float, mu: float) -> None:
    """Fill one term's gradients and second derivatives, and its rows of the system for u."""
    first = relaxation.starts[t]
    stop = relaxation.starts[t + 1]
    m = relaxation.starts[-1]
    d = relaxation.diagonal[t]
    r = space.residual
    g = space.point
    gain = squared_norm(r, relaxation.starts, t) / d
    above, below = _slacks(gain - price * (stop - first), mu)
    slope = mu / below  # the first and second derivatives of the smoothed max, by the gain
    bend = slope * (1 - slope) / (above + below - 2 * mu)
    stiffness = 2 * slope / d

    lean = -gain / d  # the derivative of the gain, by d
    for i in range(first, stop):
        lean += 2 * r[i] / d * g[i]
    gradient_d = mu / d - slope * lean
    stiffness_d = mu / (d * d) + bend * lean * lean
    for i in range(first, stop):
        q = r[i] / d
        space.gradient_u[i] = 2 * (g[i] - slope * q)
        space.mixed[i] = stiffness * (g[i] - q) + 2 * bend * q * lean
        gradient_d += g[i] * g[i] + mu * space.for_d[i, i]
        stiffness_d += stiffness * (g[i] - q) ** 2

        row = space.upper[i, i:m]
        negated = space.for_d[i, i:m]
        for k in range(m - i):
            row[k] = -2 * negated[k]
        row[0] += stiffness
        for k in range(i, stop):
            space.upper[i, k] += 4 * bend * q * r[k] / d
    space.gradient_d[t] = gradient_d
    space.stiffness_d[t] = stiffness_d


@helper
def _sum_by_terms(matrix: Floats, starts: Ints) -> None:
    """Replace a symmetric matrix over columns with the sums of its blocks, in place."""
    n_terms = len(starts) - 1
    for t in range(n_terms):
        for other in range(t, n_terms):
            total = 0.0
            for i in range(starts[t], starts[t + 1]):
                for k in range(max(i, starts[other]), starts[other + 1]):
                    total += 2 * matrix[i, k] if other == t and k > i else matrix[i, k]
            matrix[t, other] = total


@helper
def _find_step(relaxation: Relaxation, space: NewtonSpace, price: float, mu: float) -> float:
    """Fill `step_r` and `step_d`, by eliminating u. Returns the gain that the step promises, or 0. About m³."""
    starts = relaxation.starts
    n_terms = len(relaxation.terms)
    m = starts[-1]
    invert_negated(space.upper, m, space.lower, space.for_d)
    for t in range(n_terms):
        _differentiate(relaxation, space, t, price, mu)
    if not factor(space.upper, m, m):
        return 0.0
    invert_negated(space.upper, m, space.lower, space.inverse_for_u)

    step_u = space.step_r
    for i in range(m):
        row = space.for_d[i, i:m]
        inverse = space.inverse_for_u[i, i:m]
        mixed = space.mixed[i:m]
        own_mixed = mixed[0]
        for k in range(m - i):
            row[k] = mu * row[k] * row[k] + own_mixed * inverse[k] * mixed[k]
        step_u[i] = space.gradient_u[i]
    if n_terms < m:
        _sum_by_terms(space.for_d, starts)
    solve(space.upper, m, step_u)
    for t in range(n_terms):
        space.for_d[t, t] += space.stiffness_d[t]
        space.step_d[t] = space.gradient_d[t] - dot(space.mixed, step_u, starts[t], starts[t + 1])
    if not factor(space.for_d, n_terms, n_terms):
        return 0.0
    solve(space.for_d, n_terms, space.step_d)

    for t in range(n_terms):
        for i in range(starts[t], starts[t + 1]):
            step_u[i] = space.gradient_u[i] - space.mixed[i] * space.step_d[t]
    solve(space.upper, m, step_u)
    promise = dot(space.gradient_u, step_u, 0, m) + dot(space.gradient_d, space.step_d, 0, n_terms)
    for t in range(n_terms):
        for i in range(starts[t], starts[t + 1]):
            space.step_r[i] = step_u[i] + space.point[i] * space.step_d[t]
    return promise


@helper
def _advance(relaxation: Relaxation, space: NewtonSpace, length: float) -> None:
    for i in range(relaxation.starts[-1]):
        space.residual[i] += length * space.step_r[i]
    for t in range(len(relaxation.terms)):
        relaxation.diagonal[t] += length * space.step_d[t]


@helper
def _evaluate_inside(relaxation: Relaxation, space: NewtonSpace, price: float, mu: float) -> float:
    """`_evaluate`, after shrinking D if rounding has left it just outside the domain."""
    value = _evaluate(relaxation, space, price, mu)
    for _ in range(_MOST_HALVINGS):
        if value > -math.inf:
            break
        for t in range(len(relaxation.terms)):
            relaxation.diagonal[t] /= 2
        value = _evaluate(relaxation, space, price, mu)
    return value


@helper
def tune(
    relaxation: Relaxation, space: NewtonSpace, price: float, mu: float, most_steps: int, enough: float, halt: Ints
) -> int:
    """Take steps until one promises less than `enough`. Returns their number, or 0 if no diagonal was found.

    Otherwise `point` is g, and a Cholesky factor has just proved that A - D is positive definite.
    """
    value = _evaluate_inside(relaxation, space, price, mu)
    n_steps = 0
    while value > -math.inf and n_steps < most_steps and not is_raised(halt):
        n_steps += 1
        promise = _find_step(relaxation, space, price, mu)
        if not 0 < promise < math.inf:
            value = _evaluate_inside(relaxation, space, price, mu)
            break
        length = 1.0
        for t in range(len(relaxation.terms)):
            if length * space.step_d[t] < -0.9 * relaxation.diagonal[t]:
                length = -0.9 * relaxation.diagonal[t] / space.step_d[t]

        before = value
        _advance(relaxation, space, length)
        value = _evaluate(relaxation, space, price, mu)
        n_halvings = 0
        while not value >= before + _SUFFICIENT_GAIN * length * promise and n_halvings < _MOST_HALVINGS:
            n_halvings += 1
            length /= 2
            _advance(relaxation, space, -length)
            value = _evaluate(relaxation, space, price, mu)
        if n_halvings == _MOST_HALVINGS:
            value = _evaluate_inside(relaxation, space, price, mu)
            break
        if promise < enough:
            break
    return n_steps if value > -math.inf else 0
