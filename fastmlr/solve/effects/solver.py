"""The choice between the two ways to solve the complement's equations."""

from __future__ import annotations

import numpy as np

from fastmlr.solve.effects.complement import EVEN_ENOUGH, Complement, Step, not_converged
from fastmlr.solve.effects.direct import DirectSolver
from fastmlr.solve.effects.iterative import Allowed, IterativeSolver
from fastmlr.solve.lazy import lazy
from fastmlr_kernels.effects.tables import GROUP
from fastmlr_kernels.jit import Floats

MOST_DIRECT_LEVELS = 3000
MOST_ITERATIONS = 10_000
_FEW_ITERATIONS = 15  # which settle levels that are well connected
_PRODUCTS_A_LINK = 15  # of a factorisation, with the forming of S, that take as long as an iteration does for each link
_NULL_ENERGY = 1e-24
_PROBE_ENERGY = 1e-14
_PROBE_SPREAD = 1e-4  # a further dependency would spread each probe by about 1 / sqrt(the levels), or more


class Solver:
    """Where a factorisation would be slow it iterates first, but for no longer than that would take.

    Attributes:
        can_be_direct: This decides more than speed: only then are there leverages, and an exact `rank`.
        is_direct: Whether it has given up iterating.
    """

    def __init__(self, complement: Complement) -> None:
        self._complement = complement
        n_levels = len(complement.weights)
        n_factors = len(complement.numbering.others)
        self.can_be_direct = n_levels <= MOST_DIRECT_LEVELS and complement.is_cheap_to_form(n_factors, n_levels)
        self._most_iterations: float = MOST_ITERATIONS
        if self.can_be_direct:
            self._most_iterations = n_levels**3 / 6 / (_PRODUCTS_A_LINK * len(complement.links.others))
        self.is_direct = self.can_be_direct and not self._is_worth_iterating()

    def _is_worth_iterating(self) -> bool:
        complement = self._complement
        n_factors = len(complement.numbering.others)
        if self._most_iterations < _FEW_ITERATIONS * n_factors or complement.evenness < EVEN_ENOUGH:
            return False
        return n_factors == 1 or self._loses_only_bases()

    def _loses_only_bases(self) -> bool:
        """If so, every null vector has one value for the levels of each base. One that is unsettled seems not to."""
        vectors, pushed, negligible = _probes(self._complement, _PROBE_ENERGY)
        step = self._iterative.solve(pushed, negligible, self._most_iterations)
        if step is None:
            return False
        vectors -= step.change
        return bool(np.abs(vectors - vectors[self._complement.bases]).max() < _PROBE_SPREAD)

    @lazy
    def direct(self) -> DirectSolver:
        return DirectSolver(self._complement)

    @lazy
    def _iterative(self) -> IterativeSolver:
        return IterativeSolver(self._complement)

    @property
    def rank(self) -> int:
        """That of S, where it can be direct."""
        if self.is_direct:
            return self.direct.rank
        return int(np.count_nonzero(~self._complement.is_base))

    def solve(self, residuals: Floats, allowed: Allowed) -> Step:
        """Where it can be direct, each base's change is 0, so that the effects do not depend on the way."""
        step = None if self.is_direct else self._iterative.solve(residuals, allowed, self._most_iterations)
        if not self.can_be_direct:
            if step is None:
                raise not_converged()
            return step
        if step is None:
            self.is_direct = True
            return self.direct.solve(residuals)
        return step._replace(change=step.change - step.change[self._complement.bases])

    def null_vectors(self) -> Floats:
        """Some random ones of S. Weights do not change them, but would hide a light level from an iteration."""
        complement = self._complement
        if self.is_direct:
            vectors, pushed, _ = _probes(complement, _NULL_ENERGY)
            return vectors - self.direct.solve(pushed).change
        plain = complement.unweighted()
        vectors, pushed, negligible = _probes(plain, _NULL_ENERGY)
        iterative = self._iterative if plain is complement else IterativeSolver(plain)
        step = iterative.solve(pushed, negligible, MOST_ITERATIONS)
        if step is None:
            raise not_converged()
        return vectors - step.change


def _probes(complement: Complement, energy: float) -> tuple[Floats, Floats, Allowed]:
    """Random effects, their product with S, and a tolerance of this much energy for each unit of weight."""
    vectors = np.random.default_rng(0).standard_normal((len(complement.weights), GROUP))
    negligible = np.full(GROUP, energy * complement.weights.sum() / len(complement.numbering.others))
    return vectors, complement.times(vectors), lambda gained: negligible
