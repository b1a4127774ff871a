"""Robust covariances, and where they are blind. They are kept in the whitened coordinates of `scores`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from fastmlr.errors import DataError
from fastmlr.model.clusters import Clustered, by_cluster
from fastmlr.model.isolated import IsolatedRows
from fastmlr.model.limits import require_room_for
from fastmlr.model.scores import Scores
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import products

LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
KINDS = tuple(LEVERAGE_POWERS)

# Both are shares of a classical variance, and well above what rounding leaves of a share that is truly 0.
_UNSEEN_SHARE = 1e-8
_ZERO_SHARE = 1e-12
_MANY_CLUSTERS = 1000


class Choice(NamedTuple):
    """One of these is given."""

    kind: str | None
    cluster: str | None  # such as "firm", "firm + year" or "state:year"
    lags: int | Literal["auto"] | None


def lags_for(choice: int | str, n: int) -> int:
    """Newey and West's rule, if it is "auto"."""
    if isinstance(choice, int):
        return choice
    return min(math.floor(4 * (n / 100) ** (2 / 9)), n - 1)


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A robust covariance.

    Attributes:
        root: B, where the coefficients' covariance is A'(B'B - N'N)A and A'A = inv(X'X).
        df: The degrees of freedom of its tests.
        n_isolated: How many rows have leverage 1.
        isolated_directions: Those rows, whitened; None if there are none, or if a saved model lacks them.
        isolated_rows: The positions of the first few, where known.
        negative_root: N, which only multi-way clusters can give, or None.
        was_repaired: Whether such a part was taken out of the covariance instead.
        n_lags: How many "auto" came to.
    """

    choice: Choice
    root: Floats
    df: int
    n_isolated: int = 0
    isolated_directions: Floats | None = None
    isolated_rows: tuple[int, ...] = ()
    negative_root: Floats | None = None
    was_repaired: bool = False
    n_lags: int | None = None

    @property
    def method(self) -> str:
        cluster = self.choice.cluster
        if cluster is not None and " + " in cluster:
            return f"clustered by {cluster}, the fewest being {self.df + 1:,} clusters"
        if cluster is not None:
            return f"{self.df + 1:,} clusters of {cluster}"
        if self.choice.lags is not None:
            return f"Newey-West, {self.choice.lags if self.n_lags is None else self.n_lags} lags"
        return str(self.choice.kind)

    @property
    def is_indefinite(self) -> bool:
        """Whether the estimate, before any repair, gave some combination a negative variance."""
        return self.was_repaired or self.negative_root is not None

    def covariance(self, directions: Floats) -> Floats:
        """Of the estimates along some whitened directions, which are columns."""
        spread = self.root @ directions
        covariance = spread.T @ spread
        if self.negative_root is not None:
            spread = self.negative_root @ directions
            covariance -= spread.T @ spread
        return covariance

    def variances(self, directions: Floats) -> Floats:
        """The diagonal of `covariance`, which may be negative."""
        variances = np.sum((self.root @ directions) ** 2, axis=0)
        if self.negative_root is not None:
            variances -= np.sum((self.negative_root @ directions) ** 2, axis=0)
        return variances

    def root_along(self, directions: Floats) -> Floats:
        """A root of `covariance`, less any negative part."""
        if self.negative_root is None:
            return self.root @ directions
        return _signed_roots(self.covariance(directions))[0]

    @property
    def isolated(self) -> IsolatedRows:
        return IsolatedRows(self.n_isolated, self.isolated_rows)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """The variances along the covariance's principal directions, the largest first, and those directions."""
        _, sizes, directions = np.linalg.svd(self.root)
        return sizes**2, directions

    @cached_property
    def _least_variance(self) -> float:
        """Without the directions, which would add a tenth to the time of a small robust fit."""
        return float(np.linalg.svd(self.root, compute_uv=False)[-1] ** 2)

    def null_directions(self, sigma: float) -> Floats:
        """(k, rank): orthonormal directions in which the robust variance is zero."""
        if self.is_indefinite:  # the root then has null directions that say nothing of the residuals
            return self.unseen_directions()
        variances, directions = self._axes
        return directions[is_zero(variances, sigma**2)]

    def may_be_blind(self, sigma: float) -> bool:
        """Whether there is any direction that it cannot measure."""
        return self.n_isolated > 0 or self.is_indefinite or is_zero(self._least_variance, sigma**2)

    def unseen_directions(self) -> Floats:
        """(n_isolated, rank): orthonormal directions that rows of leverage 1 decide alone."""
        if self.isolated_directions is not None:
            return self.isolated_directions
        if not self.n_isolated:
            return self.root[:0]
        # Format 1 saved only their number. They added nothing to the meat, so they are its null space.
        _, directions = self._axes
        return directions[-self.n_isolated :]


def is_partly_unseen(unseen_variance: Any, unit_variance: Any) -> Any:
    """Whether some of an estimate lies where no residual shows its error. Both variances are for a sigma of 1."""
    return unseen_variance > _UNSEEN_SHARE * unit_variance


def is_zero(robust_variance: Any, classical_variance: Any) -> Any:
    """Whether the scores cancel exactly, as they do within a cluster that has coefficients of its own."""
    return robust_variance < _ZERO_SHARE * classical_variance


def sandwich(sample: Sample, factor: Factor, choice: Choice) -> Sandwich:
    """Read the rows, and estimate the covariance that `choice` names."""
    sample.rows.require_readable()
    n = sample.cross.n_observations
    df_resid = n - factor.rank - sample.absorbed_rank
    if df_resid <= 0 or factor.rank == 0:
        raise DataError("Robust errors need at least one coefficient, and more rows than coefficients.")

    scores = Scores(factor)
    if choice.cluster is not None:
        clustered = by_cluster(sample, scores, choice.cluster)
        isolated = clustered.isolated
        found = _clustered(sample, factor, choice, clustered)
    elif choice.lags is not None:
        lags = lags_for(choice.lags, n)
        _require_few_lags(lags, n, factor.rank)
        meat, isolated = scores.autocorrelated_meat(sample, lags)
        found = Sandwich(choice, _signed_roots(meat)[0], df_resid, n_lags=lags if choice.lags == "auto" else None)
    else:
        power = LEVERAGE_POWERS[str(choice.kind)]
        if power:
            sample.require_leverage(str(choice.kind), "Use kind='HC1', or cluster=.")
        meat, isolated = scores.independent_meat(sample, power)
        if choice.kind == "HC1":
            meat *= n / df_resid
        found = Sandwich(choice, _signed_roots(meat)[0], df_resid)

    if factor.rss == 0:
        found = Sandwich(choice, np.zeros_like(found.root), found.df, n_lags=found.n_lags)
    if not isolated:
        return found
    rows = IsolatedRows.at(isolated, sample)
    directions = np.array([isolated[position] for position in sorted(isolated)])
    return replace(found, n_isolated=rows.n_rows, isolated_directions=directions, isolated_rows=rows.positions)


def _n_counted_effects(sample: Sample, nested_factors: set[int]) -> int:
    """The absorbed effects that the correction counts. Those nested in a cluster use up none of the clusters."""
    if sample.absorbed is None or not nested_factors:
        return sample.absorbed_rank
    sizes = [len(levels) for factor, levels in enumerate(sample.absorbed.groupings) if factor not in nested_factors]
    return min(sample.absorbed_rank, 1 + sum(sizes) - len(sizes))


def _clustered(sample: Sample, factor: Factor, choice: Choice, clustered: Clustered) -> Sandwich:
    """With absorbed effects, the conventions are fixest's. Otherwise they are those of sandwich's vcovCL."""
    counts = [len(totals) for totals in clustered.totals]
    fewest = min(counts)
    if fewest < 2:
        name = ":".join(clustered.intersections[counts.index(fewest)].columns)
        raise DataError(f"Clustered errors need at least two clusters, but {name!r} has one.")
    n = sample.cross.n_observations
    for_rank = (n - 1) / (n - factor.rank - _n_counted_effects(sample, clustered.nested_factors))
    if sample.absorbed is not None:
        counts = [fewest] * len(counts)
    corrections = [count / (count - 1) * for_rank for count in counts]
    if len(counts) == 1:
        return Sandwich(choice, _root_of_totals(clustered.totals[0]) * math.sqrt(corrections[0]), fewest - 1)

    meat = np.zeros((factor.rank, factor.rank))
    for intersection, totals, correction in zip(clustered.intersections, clustered.totals, corrections, strict=True):
        meat += intersection.sign * correction * products(totals.T)
    root, negative_root = _signed_roots(meat)
    if negative_root is not None and sample.absorbed is not None:
        return Sandwich(choice, _repaired_root(meat, factor), fewest - 1, was_repaired=True)
    return Sandwich(choice, root, fewest - 1, negative_root=negative_root)


def _repaired_root(meat: Floats, factor: Factor) -> Floats:
    """Cameron, Gelbach and Miller's repair: the negative eigenvalues of the coefficients' covariance become 0."""
    inverse_root = factor.inverse_root()[:, factor.estimable]
    sizes, directions = np.linalg.eigh(inverse_root.T @ meat @ inverse_root)
    root = (directions * np.sqrt(np.maximum(sizes, 0.0))).T
    return root @ factor.root()[:, :-1][:, factor.estimable].T


def _require_few_lags(lags: int, n: int, rank: int) -> None:
    if lags >= n:
        raise DataError(f"lags must be fewer than the {n:,} rows.")
    windows_held = 6  # the moving sums keep about this many arrays of a window's size at once
    require_room_for(windows_held * lags * rank, f"{lags:,} lags of {rank:,} coefficients", "Use fewer lags.")


def _signed_roots(meat: Floats) -> tuple[Floats, Floats | None]:
    """B and N with B'B - N'N = meat. It is scaled first, so that a direction with small errors keeps its digits."""
    scale = np.sqrt(np.abs(meat.diagonal()))
    scale = np.maximum(scale, 1e-8 * scale.max()) + 1e-300
    sizes, directions = np.linalg.eigh(meat / scale / scale[:, None])
    largest = max(sizes[-1], -sizes[0])
    root = (directions * np.sqrt(np.where(sizes > 1e-15 * largest, sizes, 0.0))).T * scale
    if sizes[0] >= -_ZERO_SHARE * largest:
        return root, None
    is_negative = sizes < -_ZERO_SHARE * largest
    return root, (directions[:, is_negative] * np.sqrt(-sizes[is_negative])).T * scale


def _root_of_totals(totals: Floats) -> Floats:
    """B with B'B = totals' totals. That product is quick, but may leave too few digits to tell a variance from 0."""
    n_clusters, rank = totals.shape
    if n_clusters > _MANY_CLUSTERS:
        sizes, directions = np.linalg.eigh(products(totals.T))
        if sizes[0] > 1e-4 * sizes[-1]:
            return (directions * np.sqrt(sizes)).T
    triangle = np.linalg.qr(totals, mode="r")
    root = np.zeros((rank, rank))
    root[: len(triangle)] = triangle
    return root
