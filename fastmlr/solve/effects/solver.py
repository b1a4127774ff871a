"""The choice between the two ways to solve the complement's equations."""

from __future__ import annotations

from fastmlr.solve.effects.complement import Complement, Step, not_converged
from fastmlr.solve.effects.direct import DirectSolver
from fastmlr.solve.effects.iterative import Allowed, IterativeSolver
from fastmlr.solve.lazy import lazy
from fastmlr_kernels.jit import Floats

MOST_DIRECT_LEVELS = 3000
MOST_ITERATIONS = 10_000
_FEW_ITERATIONS = 15  # which settle levels that are well connected
_PRODUCTS_A_LINK = 50  # multiply-adds of a factorisation that take as long as an iteration does for each link


class Solver:
    """It iterates first, but for no longer than a factorisation would take.

    Attributes:
        can_be_direct: This decides more than speed: only `direct` gives leverages, and the exact rank of three factors.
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
        self.is_direct = self.can_be_direct and (n_factors > 1 or self._most_iterations < _FEW_ITERATIONS)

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
