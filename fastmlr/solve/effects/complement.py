"""The equations S a = r for the other factors' effects, once the main factor is eliminated.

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
from fastmlr.solve.lazy import lazy
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.effects import elimination
from fastmlr_kernels.effects.links import Links
from fastmlr_kernels.identifiers import Flags
from fastmlr_kernels.jit import Floats, Ints

Result = TypeVar("Result")

EVEN_ENOUGH = 1e-3  # below this, what only a light link decides may escape an iteration
_VISIBLE_SHARE = 1e-10  # of all the weight: a hundred times what an iteration can miss
_WORK_A_CHUNK = 1 << 22  # links or levels, times columns
_QUICK_PRODUCTS = 2e8  # multiply-adds that take a fraction of a second
_PRODUCTS_A_LINK = 200  # what a dozen iterations cost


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
        """The upper triangle of S if the result is square, or with one row its diagonal."""

        def of_chunk(first: int, stop: int) -> Floats:
            out = np.zeros((n_rows, len(self.weights)))
            elimination.form_complement(self.links, self.shares, first, stop, out)
            return out

        if n_rows * len(self.weights) > len(self.links.others):
            return of_chunk(0, len(self.shares))
        return _total(self.map_chunks(of_chunk, 8))

    def diagonal(self) -> Floats:
        return self._formed(1)[0]

    def upper_triangle(self) -> Floats:
        return self._formed(len(self.weights))

    @lazy
    def bases(self) -> Ints:
        """For each level, the first of its factor that the main one connects it to. Those add nothing to the rank."""
        numbering = self.numbering
        bases = np.empty(len(self.weights), np.int64)
        for factor in numbering.others:
            span = numbering.span(factor)
            bases[span] = components(self.links, numbering, numbering.main, factor).roots[span]
        return bases

    @property
    def is_base(self) -> Flags:
        return self.bases == np.arange(len(self.bases))

    @lazy
    def evenness(self) -> float:
        """The weight of the lightest link, over that of the heaviest."""
        weights = self.links.weights[:, 0]
        return float(weights.min() / weights.max()) if len(weights) else 1.0

    @property
    def may_hide_a_link(self) -> bool:
        """Whether the lightest could be lost in the rounding of the rest."""
        weights = self.links.weights[:, 0]
        return self.evenness < EVEN_ENOUGH and weights.min() < _VISIBLE_SHARE * weights.sum()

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
        n_products = np.square(n_met).sum()  # as a dot product it would set BLAS's threads spinning
        return bool(n_products < max(_QUICK_PRODUCTS, _PRODUCTS_A_LINK * len(self.links.others)))


def _total(parts: Iterator[Floats]) -> Floats:
    total = next(parts)
    for part in parts:
        total += part
    return total


def column_products(first: Floats, second: Floats) -> Floats:
    return np.einsum("ij,ij->j", first, second)


class Step(NamedTuple):
    """What a solve gives."""

    change: Floats  # to the effects
    energy: Floats  # that it takes out of each column


def not_converged() -> DataError:
    return DataError(
        "The absorbed effects cannot be found to ten digits: their levels are too weakly connected, or their weights "
        "too unequal. Absorb fewer factors, or leave out the lightest rows, or those that barely connect the levels."
    )
