"""Robust covariances, and where they are blind. They are kept in the whitened coordinates of `scores`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmlr.errors import DataError
from fastmlr.model.isolated import IsolatedRows
from fastmlr.model.limits import require_room_for
from fastmlr.model.scores import Scores
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats

_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
KINDS = tuple(_LEVERAGE_POWERS)

# Both are shares of a classical variance, and well above what rounding leaves of a share that is truly 0.
_UNSEEN_SHARE = 1e-8
_ZERO_SHARE = 1e-12


class Choice(NamedTuple):
    """One of these is given."""

    kind: str | None
    cluster: str | None
    lags: int | None


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A robust covariance.

    Attributes:
        root: B, where the coefficients' covariance is A'B'BA and A'A = inv(X'X).
        df: The degrees of freedom of its tests.
        n_isolated: How many rows have leverage 1.
        isolated_directions: Those rows, whitened; None if there are none, or if a saved model lacks them.
        isolated_rows: The positions of the first few, where known.
    """

    choice: Choice
    root: Floats
    df: int
    n_isolated: int = 0
    isolated_directions: Floats | None = None
    isolated_rows: tuple[int, ...] = ()

    @property
    def method(self) -> str:
        if self.choice.cluster is not None:
            return f"{self.df + 1:,} clusters of {self.choice.cluster}"
        if self.choice.lags is not None:
            return f"Newey-West, {self.choice.lags} lags"
        return str(self.choice.kind)

    @property
    def isolated(self) -> IsolatedRows:
        return IsolatedRows(self.n_isolated, self.isolated_rows)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """The variances along the covariance's principal directions, the largest first, and those directions."""
        _, sizes, directions = np.linalg.svd(self.root)
        return sizes**2, directions

    def null_directions(self, sigma: float) -> Floats:
        """(k, rank): orthonormal directions in which the robust variance is zero."""
        variances, directions = self._axes
        return directions[is_zero(variances, sigma**2)]

    def may_be_blind(self, sigma: float) -> bool:
        """Whether there is any direction that it cannot measure."""
        return self.n_isolated > 0 or len(self.null_directions(sigma)) > 0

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
    df_resid = n - factor.rank
    if df_resid == 0 or factor.rank == 0:
        raise DataError("Robust errors need at least one coefficient, and more rows than coefficients.")

    scores = Scores(sample, factor)
    df = df_resid
    if choice.cluster is not None:
        totals = scores.cluster_totals(choice.cluster)
        n_clusters = len(totals)
        if n_clusters < 2:
            raise DataError(f"Clustered errors need at least two clusters, but {choice.cluster!r} has one.")
        correction = n_clusters / (n_clusters - 1) * (n - 1) / df_resid
        root = _square_root_of_totals(totals) * math.sqrt(correction)
        df = n_clusters - 1
    elif choice.lags is not None:
        _require_few_lags(choice.lags, n, factor.rank)
        root = _square_root(scores.autocorrelated_meat(choice.lags))
    else:
        meat = scores.independent_meat(_LEVERAGE_POWERS[str(choice.kind)])
        if choice.kind == "HC1":
            meat *= n / df_resid
        root = _square_root(meat)

    if factor.rss == 0:
        root = np.zeros_like(root)
    if not scores.isolated:
        return Sandwich(choice, root, df)
    isolated = IsolatedRows.at(scores.isolated, sample)
    directions = np.array([scores.isolated[position] for position in sorted(scores.isolated)])
    return Sandwich(choice, root, df, isolated.n_rows, directions, isolated.positions)


def _require_few_lags(lags: int, n: int, rank: int) -> None:
    if lags >= n:
        raise DataError(f"lags must be fewer than the {n:,} rows.")
    windows_held = 6  # the moving sums keep about this many arrays of a window's size at once
    require_room_for(windows_held * lags * rank, f"{lags:,} lags of {rank:,} coefficients", "Use fewer lags.")


def _square_root(meat: Floats) -> Floats:
    """B with B'B = meat. It is scaled first, so that a direction with small errors keeps its digits."""
    scale = np.sqrt(meat.diagonal()) + 1e-300
    sizes, directions = np.linalg.eigh(meat / scale / scale[:, None])
    sizes[sizes <= 1e-15 * sizes[-1]] = 0.0
    return (directions * np.sqrt(sizes)).T * scale


def _square_root_of_totals(totals: Floats) -> Floats:
    """B with B'B = totals' totals. Forming that product would leave too few digits to tell a variance from 0."""
    triangle = np.linalg.qr(totals, mode="r")
    root = np.zeros((totals.shape[1], totals.shape[1]))
    root[: len(triangle)] = triangle
    return root
