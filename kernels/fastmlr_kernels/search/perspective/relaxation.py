"""A subtree as the perspective bound sees it: the free columns' cross-product A, and a diagonal D below it.

Split A = Q + D, with Q positive semidefinite. For any vector g, and r = a - Q g, a model with free terms S has

    RSS >= y'y - g'Q g - the sum over T in S of |r_T|² / d_T.

Each term's columns are first changed to a basis in which one number d_T suits all of them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...cholesky import EPSILON, NOISE, NORM, STORAGE
from ...jit import Float, Floats, Floats1, Floats2, Int, Ints, Ints1
from ...plain.inverting import factored, inverse_of
from ...plain.triangles import mirrored
from ..projection import own_gram
from ..scope import Scope
from .margins import take_out_margins

# A column with less than this share of its own would have too small a d to be of use, and is branched on instead.
_LEAST_OWN_SHARE = 1e-7
_LANCZOS_STEPS = 20
_SHARES_TO_TRY = (0.99, 0.9, 0.7, 0.3)  # of the largest D that the eigenvalue suggests, which errs upward


class Relaxation(NamedTuple):
    """Terms are numbered here by their place in `terms`. Every column's squared norm is at most 1."""

    cross: Floats2  # A, whole; at a subtree's root, the response follows the columns
    products: Floats1  # a
    diagonal: Floats1  # each term's d
    curvatures: Floats1  # for each term, no less than the largest eigenvalue of its block of Q
    terms: Ints1  # their numbers in the scope
    starts: Ints1  # each term's first column, and then the number of columns
    squares: Float  # y'y, the RSS of the fixed model
    size: Int  # of the fixed model
    rounding: Float  # a bound is lowered by this times (|y| + the sum of |g|)²


class Relaxed(NamedTuple):
    relaxation: Relaxation
    least_rss: float  # of any model in the subtree


class Dependent(NamedTuple):
    """Why a subtree has no relaxation: a term that the others nearly or wholly span."""

    term: int


class Residuals(NamedTuple):
    """The free columns of a subtree and the response, with the fixed columns projected out, in plain precision."""

    cross: Floats  # whole and symmetric, with the response last
    noise_norms: Floats  # for each column, the norm that rounding alone could leave of it
    terms: Ints
    starts: Ints
    size: int


def residuals_of(scope: Scope, size: int) -> Residuals:
    """From a projected scope with only free terms left in it, whose fixed model had this size. It uses that up."""
    noise_norms = scope.facts[STORAGE] * scope.facts[NORM] + 2 * np.sqrt(scope.facts[NOISE])
    take_out_margins(scope, noise_norms)
    cross = mirrored(own_gram(scope)[0])
    terms, starts = np.unique(scope.owners, return_index=True)
    return Residuals(cross, noise_norms[:-1], terms, np.append(starts, len(scope.owners)), size)


def spanned_terms(residuals: Residuals) -> Ints:
    """Those that add no rank to the fixed model."""
    has_rank = residuals.cross.diagonal()[:-1] > residuals.noise_norms**2
    owners = np.repeat(residuals.terms, np.diff(residuals.starts))
    return np.setdiff1d(residuals.terms, owners[has_rank])


def _times(matrix: Floats, vector: Floats) -> Floats:
    """matrix @ vector, without waking the threads of NumPy's BLAS."""
    return np.einsum("ij,j->i", matrix, vector)


def _change_bases(cross: Floats, inverse: Floats, noise_norms: Floats, starts: Ints) -> Floats:
    """Make each wide term's block of inv(A) a multiple of the identity, and its block of A diagonal and at most 1.

    That is done to both in place. Returns what it multiplies each column's errors by.
    """
    growth = np.ones(len(noise_norms))
    for term in np.flatnonzero(np.diff(starts) > 1):
        own = slice(starts[term], starts[term + 1])
        change = np.linalg.cholesky(inverse[own, own])
        squares, rotation = np.linalg.eigh(change.T @ cross[own, own] @ change)
        change = change @ rotation / math.sqrt(squares[-1])
        cross[:, own] = cross[:, own] @ change
        cross[own] = change.T @ cross[own]
        undoing = np.linalg.inv(change)
        inverse[:, own] = inverse[:, own] @ undoing.T
        inverse[own] = undoing @ inverse[own]
        noise_norms[own] = noise_norms[own] @ np.abs(change)
        growth[own] = np.abs(change).sum(axis=0)
    return growth


def _allow_for_rounding(cross: Floats, growth: Floats, starts: Ints) -> float:
    """Lower the diagonal by more than all rounding, before and after, can raise any RSS. Returns that of one entry.

    If entry (i, k) is off by e |x_i| |x_k|, a quadratic form in m columns and the response is off by at most 2 m e
    times the columns' diagonal and 2 e times the response's. The change of basis rounds (width + 2) x growth² times.
    After it an entry passes through at most one Cholesky factor and one product with g, each of which rounds m + 2
    times by half an EPSILON; twice their sum is allowed.
    """
    m = len(growth)
    widths = np.diff(starts)
    later = 2 * (m + 2) * EPSILON
    errors = later + (np.repeat(widths, widths) + 2) * growth**2 * EPSILON
    columns = np.arange(m)
    cross[columns, columns] -= 2 * m * errors
    cross[m, m] *= 1 - 2 * errors.max(initial=later)
    return later


def _largest_eigenvalue(matrix: Floats, scales: Floats) -> float:
    """That of the matrix with its rows and columns scaled, from below, by a few steps of Lanczos's method."""
    n_steps = min(_LANCZOS_STEPS, len(matrix))
    tridiagonal = np.zeros((n_steps + 1, n_steps + 1))
    vector = np.cos(np.arange(len(matrix)) ** 2.0)  # any vector that no design is orthogonal to
    vector /= math.sqrt(vector @ vector)
    before = np.zeros(len(matrix))
    for k in range(n_steps):
        image = scales * _times(matrix, scales * vector) - before
        tridiagonal[k, k] = image @ vector
        image -= tridiagonal[k, k] * vector
        length = math.sqrt(image @ image)
        if length < math.sqrt(EPSILON) * tridiagonal[k, k]:  # the span has stopped growing
            break
        tridiagonal[k + 1, k] = length
        before = length * vector
        vector = image / length
    return float(np.linalg.eigvalsh(tridiagonal[:n_steps, :n_steps])[-1])


def _diagonal_below(cross: Floats, inverse: Floats, starts: Ints, check_time: Callable[[], None]) -> Floats | None:
    """The largest multiple that fits of what each term has that the others lack."""
    own_shares = 1 / inverse.diagonal()
    largest = own_shares[starts[:-1]] / _largest_eigenvalue(inverse, np.sqrt(own_shares))
    for share in _SHARES_TO_TRY:
        check_time()
        remainder = factored(cross, lowered_by=share * np.repeat(largest, np.diff(starts)))
        if remainder.failed_at is None:  # the proof that Q is positive semidefinite
            return share * largest
    return None


def _bound_on_every_size(relaxation: Relaxation, g: Floats) -> float:
    """With every term's gain counted. At the largest model's coefficients, that is its RSS."""
    d = np.repeat(relaxation.diagonal, np.diff(relaxation.starts))
    pulled = _times(relaxation.cross[:-1, :-1], g) - d * g
    r = relaxation.products[:-1] - pulled
    allowance = relaxation.rounding * (math.sqrt(relaxation.squares) + np.abs(g).sum()) ** 2
    return max(float(relaxation.squares - g @ pulled - (r * r / d).sum() - allowance), 0.0)


def relax(residuals: Residuals, check_time: Callable[[], None]) -> Relaxed | Dependent:
    """The relaxation of a subtree. It uses up `residuals`, and calls `check_time` between its long steps. O(m³)."""
    cross, noise_norms, terms, starts, size = residuals
    if len(terms) == 0:
        return Relaxed(Relaxation(cross, np.zeros(1), np.zeros(0), np.zeros(0), terms, starts, 0.0, size, 0.0), 0.0)

    def dependent(column: int | np.intp) -> Dependent:
        return Dependent(int(terms[np.searchsorted(starts, column, side="right") - 1]))

    has_rank = cross.diagonal()[:-1] > noise_norms**2
    if not has_rank.all():
        return dependent(has_rank.argmin())
    scales = np.append(cross.diagonal()[:-1] ** -0.5, 1.0)
    cross *= scales
    cross *= scales[:, None]
    noise_norms *= scales[:-1]

    check_time()
    found = factored(cross[:-1, :-1])
    if found.failed_at is not None:
        return dependent(found.failed_at)
    check_time()
    inverse = inverse_of(found)
    del found
    inflations = inverse.diagonal().copy()
    if not inflations.max() * _LEAST_OWN_SHARE < 1:
        return dependent(inflations.argmax())

    check_time()
    growth = _change_bases(cross, inverse, noise_norms, starts)
    rounding = _allow_for_rounding(cross, growth, starts)
    coefficients = _times(inverse, cross[-1, :-1])
    diagonal = _diagonal_below(cross[:-1, :-1], inverse, starts, check_time)
    if diagonal is None:
        return dependent(inflations.argmax())

    # A combination b of the columns has a norm of at least sqrt(sum of d b²), and rounding of at most the sum of
    # |b| noise_norms. So by Cauchy's inequality no fit finds these columns dependent, and a term's rank is its width.
    doubts = noise_norms**2 / np.repeat(diagonal, np.diff(starts))
    if not doubts.sum() < 0.25:
        return dependent(doubts.argmax())
    relaxation = Relaxation(
        cross, cross[-1].copy(), diagonal, 1 - diagonal, terms, starts, cross[-1, -1], size, rounding
    )
    return Relaxed(relaxation, _bound_on_every_size(relaxation, coefficients))
