"""The equations S a = r for the other factors' effects, once the main factor is eliminated, and two ways to solve them.

S = E'WME is the Schur complement, where E has the other factors' indicators and M takes out the main levels' means.
An error d in the effects adds d'Sd to the RSS of a column. That is its *energy*.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from fastmlr.errors import DataError
from fastmlr.solve.effects.links import EACH_ONE, Numbering, components
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.effects import elimination
from fastmlr_kernels.effects.links import Links
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.plain.inverting import Factored, factored, inverse_of, solved
from fastmlr_kernels.plain.triangles import mirrored

Result = TypeVar("Result")

TEN_DIGITS = 1e-10**2  # as an energy, relative to a column's sum of squares
MOST_DIRECT_LEVELS = 3000
MOST_ITERATIONS = 10_000
_WORK_A_CHUNK = 1 << 22  # links or levels, times columns
_ATTAINABLE = 1e-22  # of the energy that a solve starts with: rounding hides the rest
_QUICK_RATE = 0.25  # of the energy left by each iteration, above which a factorisation is worth trying
_TRIAL_ITERATIONS = 4
_FEW_LEVELS = 32  # which iteration settles quickly, however they are connected
_RIDGE = 1e-8  # of each level's weight: it keeps a preconditioner definite, and is below the least curvature of a ring
_QUICK_PRODUCTS = 2e8  # multiply-adds that take a fraction of a second
_PRODUCTS_A_LINK = 200  # what a dozen iterations cost
_SMALL_BAND = 1 << 22  # entries, which any machine has room for
_MOST_BAND_PRODUCTS = 1e10  # to factorise one: a second or so, which Ctrl-C must wait for
_DEPENDENT_PIVOT = 1e-10  # as a share of a level's links
_PLAIN_PIVOT = 1e-4  # the same, where the levels are taken in their own order


class Complement:
    """S, as the links give it.

    Attributes:
        shares: 1 / the weight of each main level.
        weights: The weight of each other level.
    """

    def __init__(self, links: Links, numbering: Numbering, shares: Floats, weights: Floats, threads: int | None):
        self.links = links
        self.numbering = numbering
        self.shares = shares
        self.weights = weights
        self.threads = threads

    def map_chunks(self, task: Callable[[int, int], Result], n_columns: int) -> Iterator[Result]:
        """task(first, stop) for runs of main levels. Each makes a table of the other levels, so must be worth that."""
        n_levels = len(self.shares)
        n_links = len(self.links.others)
        work = (n_links + n_levels * n_columns // 2) * n_columns
        wanted = max(work // _WORK_A_CHUNK, 1)
        if n_links:
            affordable = max(n_links // (4 * len(self.weights)), 1)  # four links for each row of a chunk's table
            cuts = self.links.starts.searchsorted(np.linspace(0, n_links, min(wanted, affordable) + 1))
        else:
            cuts = np.linspace(0, n_levels, min(wanted, n_levels) + 1).astype(int)
        return ordered_map(lambda run: task(*run), itertools.pairwise(cuts.tolist()), self.threads)

    def times_with_means(self, vectors: Floats) -> tuple[Floats, Floats]:
        """S @ vectors, and each main level's mean of E @ vectors."""
        means = np.empty((len(self.shares) + 1, vectors.shape[1]))  # the kernel takes a single row for work space
        return self.times(vectors, means), means[:-1]

    def times(self, vectors: Floats, means: Floats | None = None) -> Floats:
        """S @ vectors."""

        def of_chunk(first: int, stop: int) -> Floats:
            out = aligned_zeros(*vectors.shape)
            kept = np.empty((1, vectors.shape[1])) if means is None else means
            elimination.multiply_by_complement(self.links, self.shares, first, stop, vectors, out, kept)
            return out

        return _total(self.map_chunks(of_chunk, vectors.shape[1]))

    def _formed(self, n_rows: int) -> Floats:
        """Half of S if the result is square, or with one row its diagonal."""

        def of_chunk(first: int, stop: int) -> Floats:
            out = np.zeros((n_rows, len(self.weights)))
            elimination.form_complement(self.links, self.shares, first, stop, out)
            return out

        if n_rows * len(self.weights) > len(self.links.others):
            return of_chunk(0, len(self.shares))
        return _total(self.map_chunks(of_chunk, 8))

    def diagonal(self) -> Floats:
        return self._formed(1)[0]

    def matrix(self) -> Floats:
        return mirrored(self._formed(len(self.weights)))

    def unweighted(self) -> Complement:
        """With the same null space."""
        if not len(self.links.weights):
            return self
        counts = np.bincount(self.links.others.ravel()).astype(float)
        shares = 1 / np.diff(self.links.starts)
        return Complement(self.links._replace(weights=EACH_ONE), self.numbering, shares, counts, self.threads)

    def is_cheap_to_form(self, n_factors: int, most_levels: int) -> bool:
        """Whether the products of the levels that each main level meets take no longer than some iterations."""
        n_met = np.minimum(np.diff(self.links.starts) * n_factors, most_levels).astype(float)
        return bool(n_met @ n_met < max(_QUICK_PRODUCTS, _PRODUCTS_A_LINK * len(self.links.others)))


def _total(parts: Iterator[Floats]) -> Floats:
    total = next(parts)
    for part in parts:
        total += part
    return total


def _products(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)


class Step(NamedTuple):
    change: Floats  # to the effects
    energy: Floats  # that it takes out of each column


class DirectSolver:
    """By a Cholesky factorisation of S, less the levels that depend on the rest.

    Attributes:
        rank: That of S.
    """

    def __init__(self, complement: Complement) -> None:
        matrix = complement.matrix()
        self._size = len(matrix)
        self._kept = _levels_but_for_bases(complement)
        self._factored = _factored_part(matrix, self._kept)
        if len(complement.numbering.others) > 1 and not _is_plainly_definite(complement, self._factored, self._kept):
            self._kept = _independent_levels(complement, matrix, self._kept)
            self._factored = _factored_part(matrix, self._kept)
        if self._factored.failed_at is not None:
            raise not_converged()
        self.rank = len(self._kept)

    def solve(self, residuals: Floats, allowed: Callable[[Floats], Floats]) -> Step:
        change = np.zeros_like(residuals)
        if self.rank:
            change[self._kept] = solved(self._factored, residuals[self._kept])
        return Step(change, _products(change, residuals))

    def inverse(self) -> Floats:
        """A generalised inverse of S."""
        inverse = np.zeros((self._size, self._size))
        if self.rank:
            inverse[np.ix_(self._kept, self._kept)] = inverse_of(self._factored, keep_factor=True)
        return inverse


def _levels_but_for_bases(complement: Complement) -> Ints:
    """Each factor loses a level in each of its components with the main one."""
    numbering = complement.numbering
    is_kept = np.empty(len(complement.weights), bool)
    for factor in numbering.others:
        roots = components(complement.links, numbering, numbering.main, factor).roots
        span = numbering.span(factor)
        is_kept[span] = (roots != np.arange(len(roots)))[span]
    return np.flatnonzero(is_kept)


def _factored_part(matrix: Floats, kept: Ints) -> Factored:
    return factored(matrix.take(kept, axis=0).take(kept, axis=1))


def _is_plainly_definite(complement: Complement, found: Factored, kept: Ints) -> bool:
    """Whether every pivot is far above rounding. Unequal weights could make that as large as a light level's pivot."""
    if found.failed_at is not None or len(complement.links.weights):
        return False
    return bool((found.upper.diagonal()[: found.n] ** 2 > _PLAIN_PIVOT * complement.weights[kept]).all())


def _independent_levels(complement: Complement, matrix: Floats, kept: Ints) -> Ints:
    """With three factors or more, some of the levels that are `kept` may still depend on the rest."""
    from scipy.linalg import lapack

    if not len(kept):
        return kept
    plain = complement.unweighted()  # so that a tiny weight is not taken for rounding
    if plain is not complement:
        matrix = plain.matrix()
    scale = 1 / np.sqrt(plain.weights[kept])
    scaled = matrix[np.ix_(kept, kept)] * scale * scale[:, None]
    if not scaled.diagonal().max() > _DEPENDENT_PIVOT:
        return kept[:0]
    _, pivots, rank, _ = lapack.dpstrf(scaled, tol=_DEPENDENT_PIVOT, overwrite_a=True)
    return np.sort(kept[pivots[:rank] - 1])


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

    def solve(self, residuals: Floats, allowed: Callable[[Floats], Floats]) -> Step:
        """`allowed` gives the energy that may be left in each column, from that taken out so far."""
        residuals = residuals.copy()
        change = np.zeros_like(residuals)
        direction = aligned_zeros(*residuals.shape)
        last_size = np.full(residuals.shape[1], np.inf)
        is_open = np.ones(residuals.shape[1], bool)
        energy = np.zeros(residuals.shape[1])
        gains: list[Floats] = []
        while len(gains) < MOST_ITERATIONS:
            preconditioned = self._preconditioned(residuals)
            size = _products(residuals, preconditioned)
            is_open &= size > _ATTAINABLE / 100 * energy  # less is rounding, which may lie in the null space
            direction *= np.divide(size, last_size, out=np.zeros_like(size), where=is_open)
            direction += preconditioned
            last_size = size

            pushed = self._complement.times(direction)
            curvature = _products(direction, pushed)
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
        raise not_converged()


def not_converged() -> DataError:
    return DataError(
        "The absorbed effects cannot be found to ten digits: their levels are too weakly connected, or their weights "
        "too unequal. Absorb fewer factors, or leave out the rows that barely connect them."
    )


def solver_for(complement: Complement) -> DirectSolver | IterativeSolver:
    """This decides more than speed: only a direct solve gives leverages, and the exact rank of three factors."""
    n_levels = len(complement.weights)
    if n_levels <= MOST_DIRECT_LEVELS and complement.is_cheap_to_form(len(complement.numbering.others), n_levels):
        return DirectSolver(complement)
    return IterativeSolver(complement)
