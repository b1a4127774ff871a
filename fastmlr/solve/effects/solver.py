"""The choice between the two ways to solve the complement's equations."""

from __future__ import annotations

import numpy as np

from fastmlr.solve.effects.complement import Complement, Step, not_converged
from fastmlr.solve.effects.direct import DirectSolver
from fastmlr.solve.effects.iterative import Allowed, IterativeSolver
from fastmlr.solve.lazy import lazy
from fastmlr_kernels.effects.tables import GROUP
from fastmlr_kernels.jit import Floats

MOST_DIRECT_LEVELS = 3000
MOST_ITERATIONS = 10_000
_FEW_ITERATIONS = 15  # which settle levels that are well connected
_PRODUCTS_A_LINK = 50  # multiply-adds of a factorisation that take as long as an iteration does for each link
_PROBE_ENERGY = 1e-14
_PROBE_SPREAD = 1e-4  # a further dependency would spread each probe by about 1 / sqrt(the levels), or more


class Solver:
    """It iterates first, but for no longer than a factorisation would take.

    Attributes:
        can_be_direct: This decides more than speed: only then are there leverages, and an exact `rank`.
        is_direct: Whether the latest solve was.
    """

    def __init__(self, complement: Complement) -> None:
        self._complement = complement
        n_levels = len(complement.weights)
        n_factors = len(complement.numbering.others)
        self.can_be_direct = n_levels <= MOST_DIRECT_LEVELS and complement.is_cheap_to_form(n_factors, n_levels)
        self._most_iterations: float = MOST_ITERATIONS
        if self.can_be_direct:
            self._most_iterations = n_levels**3 / 6 / (_PRODUCTS_A_LINK * len(complement.links.others))
        self.is_direct = self.can_be_direct and self._most_iterations < _FEW_ITERATIONS * n_factors

    @lazy
    def direct(self) -> DirectSolver:
        return DirectSolver(self._complement)

    @lazy
    def _iterative(self) -> IterativeSolver:
        return IterativeSolver(self._complement)

    def solve(self, residuals: Floats, allowed: Allowed) -> Step:
        if not self.is_direct:
            step = self._iterative.solve(residuals, allowed, self._most_iterations)
            if step is not None:
                return step
        if not self.can_be_direct:
            raise not_converged()
        self.is_direct = True
        return self.direct.solve(residuals)

    def null_vectors(self, energy: float) -> Floats:
        """Some random effects of the other factors, less all but this much of the energy that they have for a row."""
        complement = self._complement
        vectors = np.random.default_rng(0).standard_normal((len(complement.weights), GROUP))
        negligible = np.full(GROUP, energy * complement.weights.sum() / len(complement.numbering.others))
        return vectors - self.solve(complement.times(vectors), lambda gained: negligible).change

    def rank(self) -> int:
        """That of S, where it can be direct.

        Each factor loses its bases. If no more is lost, every null vector has one value for the levels of each base.
        One that iteration has not settled only seems not to, which costs a factorisation.
        """
        if self.is_direct:
            return self.direct.rank
        bases = self._complement.bases()
        if len(self._complement.numbering.others) > 1:
            probes = self.null_vectors(_PROBE_ENERGY)
            if not np.abs(probes - probes[bases]).max() < _PROBE_SPREAD:
                return self.direct.rank
        return int(np.count_nonzero(bases != np.arange(len(bases))))
