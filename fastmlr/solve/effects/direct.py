"""Solve the complement's equations by a factorisation, which also gives leverages and the exact rank."""

from __future__ import annotations

import numpy as np

from fastmlr.solve.effects.complement import Complement, Step, column_products, not_converged
from fastmlr_kernels.identifiers import Flags
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.plain.inverting import Factored, factored, inverse_of, solved

_DEPENDENT_PIVOT = 1e-10  # as a share of a level's links
_PLAIN_PIVOT = 1e-4  # the same, where the levels are taken in their own order


class DirectSolver:
    """By a Cholesky factorisation of S, less the levels that depend on the rest.

    Attributes:
        rank: That of S.
    """

    def __init__(self, complement: Complement) -> None:
        self._is_kept = ~complement.is_base
        self._factored = _factored_part(complement, self._is_kept)
        if len(complement.numbering.others) > 1 and not _is_plainly_definite(complement, self._factored, self._is_kept):
            is_independent = _independent_levels(complement, self._is_kept)
            if (is_independent != self._is_kept).any():
                self._is_kept = is_independent
                self._factored = _factored_part(complement, is_independent)
        if self._factored.failed_at is not None:
            raise not_converged()
        self.rank = int(self._is_kept.sum())

    def solve(self, residuals: Floats) -> Step:
        change = np.ascontiguousarray(solved(self._factored, residuals * self._is_kept[:, None]))
        return Step(change, column_products(change, residuals))

    def inverse(self) -> Floats:
        """A generalised inverse of S."""
        inverse = inverse_of(self._factored, keep_factor=True)
        left_out = np.flatnonzero(~self._is_kept)
        inverse[left_out, left_out] = 0
        return np.ascontiguousarray(inverse)


def _factored_part(complement: Complement, is_kept: Flags) -> Factored:
    """Levels that are not kept get the identity's rows and columns, since a copy without them would be slow."""
    upper = complement.upper_triangle()
    left_out = np.flatnonzero(~is_kept)
    upper[left_out] = 0
    upper[:, left_out] = 0
    upper[left_out, left_out] = 1
    return factored(upper, may_overwrite=True)


def _is_plainly_definite(complement: Complement, found: Factored, is_kept: Flags) -> bool:
    """Whether every pivot is far above rounding. Unequal weights could make that as large as a light level's pivot."""
    if found.failed_at is not None or len(complement.links.weights):
        return False
    pivots = found.upper.diagonal()[: found.n] ** 2
    return bool((pivots > _PLAIN_PIVOT * complement.weights)[is_kept].all())


def _independent_levels(complement: Complement, is_kept: Flags) -> Flags:
    """With three factors or more, some of the levels that are kept so far may still depend on the rest."""
    from scipy.linalg import lapack

    plain = complement.unweighted()  # so that a tiny weight is not taken for rounding
    scale = is_kept / np.sqrt(plain.weights)
    scaled = plain.upper_triangle()
    scaled *= scale
    scaled *= scale[:, None]
    is_independent = np.zeros(len(is_kept), bool)
    if scaled.diagonal().max() > _DEPENDENT_PIVOT:
        _, pivots, rank, _ = lapack.dpstrf(scaled.T, tol=_DEPENDENT_PIVOT, lower=True, overwrite_a=True)
        is_independent[pivots[:rank] - 1] = True
    return is_independent
