"""Solve the complement's equations by iteration, which takes no more room than the links do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlr.solve.effects.complement import Complement, Step, column_products
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.jit import Floats, Ints

Allowed = Callable[[Floats], Floats]  # the energy that may be left in each column, from that taken out so far

_ATTAINABLE = 1e-22  # of the energy that a solve starts with: rounding hides the rest
_QUICK_RATE = 0.25  # of the energy left by each iteration, above which a factorisation is worth trying
_TRIAL_ITERATIONS = 4
_FEW_LEVELS = 32  # which iteration settles quickly, however they are connected
_RIDGE = 1e-8  # of each level's weight: it keeps a preconditioner definite, and is below the least curvature of a ring
_SMALL_BAND = 1 << 22  # entries, which any machine has room for
_MOST_BAND_PRODUCTS = 1e10  # to factorise one: a second or so, which Ctrl-C must wait for


class _Band(NamedTuple):
    """The Cholesky factor of one factor's block of S, with its levels in an order that makes the block a band."""

    levels: Ints
    triangle: Floats


def _band_of(complement: Complement, factor: int, diagonal: Floats) -> _Band | None:
    """None if the band is too wide to pay. Chains and rings of levels, which iteration finds hardest, are narrow."""
    from scipy import linalg, sparse
    from scipy.sparse import csgraph

    links = complement.links
    numbering = complement.numbering
    size = numbering.sizes[factor]
    span = numbering.span(factor)
    if size < _FEW_LEVELS or not complement.is_cheap_to_form(1, size):
        return None
    values = np.repeat(np.sqrt(complement.shares), np.diff(links.starts))
    if len(links.weights):
        values *= links.weights[:, 0]
    columns = links.others[:, numbering.others.index(factor)] - np.int32(span.start)
    meetings = sparse.csr_array((values, columns, links.starts), shape=(len(complement.shares), size))
    shared = (meetings.T.tocsr() @ meetings).tocsr()

    order = csgraph.reverse_cuthill_mckee(shared, symmetric_mode=True)
    place_of = np.argsort(order)
    entries = shared.tocoo()
    gaps = place_of[entries.row] - place_of[entries.col]
    n_bands = int(gaps.max()) + 1
    if size * n_bands > max(_SMALL_BAND, 4 * len(links.others)) or size * n_bands**2 > _MOST_BAND_PRODUCTS:
        return None
    bands = np.zeros((n_bands, size))
    is_below = gaps > 0
    bands[gaps[is_below], place_of[entries.col[is_below]]] = -entries.data[is_below]
    levels = span.start + order
    bands[0] = diagonal[levels] + _RIDGE * complement.weights[levels]
    return _Band(levels, linalg.cholesky_banded(bands, overwrite_ab=True, lower=True, check_finite=False))


def _energy_left(gains: list[Floats]) -> Floats:
    """It is about what the last iterations gained. The slower they are, the more of them must be counted."""
    if len(gains) < 3:
        return gains[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = np.maximum(gains[-1] / gains[-2], gains[-2] / gains[-3])
        if_quick = 2 * rate * gains[-1]  # twice the rest of a geometric series
    n_recent = 2 + len(gains) // 5
    return np.where(rate < 0.1, if_quick, np.sum(gains[-n_recent:], axis=0))


class IterativeSolver:
    """By conjugate gradients, for all the columns at once. S's diagonal preconditions them, or else its bands."""

    def __init__(self, complement: Complement) -> None:
        self._complement = complement
        self._diagonal = np.maximum(complement.diagonal(), 0.0)
        self._bands: list[_Band] | None = None

    def _preconditioned(self, residuals: Floats) -> Floats:
        result = residuals / (self._diagonal + _RIDGE * self._complement.weights)[:, None]
        for levels, triangle in self._bands or ():
            from scipy import linalg

            result[levels] = linalg.cho_solve_banded((triangle, True), residuals[levels], check_finite=False)
        return result

    def _has_found_bands(self) -> bool:
        """Look for them, once."""
        if self._bands is not None:
            return False
        found = (_band_of(self._complement, factor, self._diagonal) for factor in self._complement.numbering.others)
        self._bands = [band for band in found if band is not None]
        return bool(self._bands)

    def solve(self, residuals: Floats, allowed: Allowed, most_iterations: float) -> Step | None:
        """None if so many iterations are not enough."""
        residuals = residuals.copy()
        change = np.zeros_like(residuals)
        direction = aligned_zeros(*residuals.shape)
        last_size = np.full(residuals.shape[1], np.inf)
        is_open = np.ones(residuals.shape[1], bool)
        energy = np.zeros(residuals.shape[1])
        gains: list[Floats] = []
        while len(gains) < most_iterations:
            preconditioned = self._preconditioned(residuals)
            size = column_products(residuals, preconditioned)
            is_open &= size > _ATTAINABLE / 100 * energy  # less is rounding, which may lie in the null space
            direction *= np.divide(size, last_size, out=np.zeros_like(size), where=is_open)
            direction += preconditioned
            last_size = size

            pushed = self._complement.times(direction)
            curvature = column_products(direction, pushed)
            is_open &= curvature > 0
            length = np.divide(size, curvature, out=np.zeros_like(size), where=is_open)
            change += length * direction
            residuals -= length * pushed
            gains.append(length * size)
            energy += gains[-1]

            is_open &= _energy_left(gains) > np.maximum(allowed(energy), _ATTAINABLE * energy)
            if not is_open.any():
                return Step(change, energy)
            is_slow = len(gains) >= _TRIAL_ITERATIONS and (gains[-1] > _QUICK_RATE**2 * gains[-3])[is_open].any()
            if is_slow and self._has_found_bands():
                last_size = np.full_like(size, np.inf)  # which starts the directions afresh
        return None
