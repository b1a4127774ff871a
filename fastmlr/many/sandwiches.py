"""Each group's robust covariance, in the whitened coordinates of `model.scores`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fastmlr.model import statistics
from fastmlr.model.sandwich import Choice, Sandwich, is_partly_unseen, is_zero
from fastmlr.model.statistics import FTest
from fastmlr.solve.group_cross import places_within, running_starts
from fastmlr.solve.group_solution import GroupSolution
from fastmlr_kernels.group_scores import Triangles, add_outer_products, coefficient_variances, row_variances
from fastmlr_kernels.jit import Floats, Ints

_SINGULAR = 1e-7  # the least ratio of a robust covariance's smallest root to its largest


def zero_triangles(ranks: Ints) -> Triangles:
    starts = running_starts(ranks**2)
    return Triangles(np.zeros(starts[-1]), starts, ranks)


def diagonal_places(triangles: Triangles) -> Ints:
    ranks = triangles.ranks
    return np.repeat(triangles.starts[:-1], ranks) + places_within(ranks) * np.repeat(ranks + 1, ranks)


def _roots(triangles: Triangles, groups: Ints, rank: int) -> Floats:
    """(groups, rank, rank): each B, where B'B is the sum that it holds. They must all have that rank."""
    entries = triangles.entries[triangles.starts[groups, None] + np.arange(rank * rank)].reshape(-1, rank, rank)
    pivots = entries.diagonal(axis1=1, axis2=2)
    return np.sqrt(pivots)[:, :, None] * (np.triu(entries, 1) + np.eye(rank))


@dataclass(frozen=True, eq=False)
class Sandwiches:
    """What `Sandwich` is for one fit. Each array has an entry for each group.

    Attributes:
        choice: As it was asked for.
        meat: The covariance of the whitened coefficients.
        unseen: The sum of the outer products of the whitened rows of leverage 1, which is a projection.
        lags: For Newey-West errors, and otherwise 0.
        refusals: The groups that cannot have such errors, each with the reason.
    """

    choice: Choice
    meat: Triangles
    unseen: Triangles
    n_isolated: Ints
    df: Ints
    lags: Ints
    refusals: Mapping[int, str]

    def of_group(self, group: int) -> Sandwich:
        rank = self.meat.ranks.item(group)
        n_lags = self.lags.item(group) if self.choice.lags == "auto" else None
        (root,) = _roots(self.meat, np.array([group]), rank)
        n_isolated = self.n_isolated.item(group)
        directions = None
        if n_isolated:
            directions = np.linalg.svd(_roots(self.unseen, np.array([group]), rank)[0])[2][:n_isolated]
        return Sandwich(self.choice, root, self.df.item(group), n_isolated, directions, n_lags=n_lags)

    def doubtful_groups(self, error_variance: Floats) -> Ints:
        """Those whose variance is zero in more directions than their rows of leverage 1 explain."""
        ranks = self.meat.ranks
        groups = np.repeat(np.arange(len(ranks)), ranks)
        is_null = is_zero(self.meat.entries[diagonal_places(self.meat)], error_variance[groups])
        return np.flatnonzero(np.bincount(groups[is_null], minlength=len(ranks)) > self.n_isolated)

    def also_blind_along(self, directions: Mapping[int, Floats]) -> Sandwiches:
        """Only for measuring: `unseen` is then no longer that of the rows of leverage 1."""
        unseen = self.unseen._replace(entries=self.unseen.entries.copy())
        for group, own in directions.items():
            add_outer_products(unseen, np.full(len(own), group), np.ascontiguousarray(own), np.ones(len(own)))
        return replace(self, unseen=unseen)

    def _measurable(self, robust: Floats, unseen: Floats, unit: Floats, error_variance: Floats) -> Floats:
        is_blind = is_zero(robust, error_variance * unit) | is_partly_unseen(unseen, unit)
        return np.where(is_blind, np.nan, robust)

    def variances_of_coefficients(self, solution: GroupSolution, error_variance: Floats) -> Floats:
        """By entry, as `error_variance` is. NaN where it is aliased, or robust errors cannot measure it."""
        unit = solution.found.variances
        robust, unseen = np.zeros((2, len(unit)))
        coefficient_variances(self.meat, solution.whitening, solution.coding.starts, robust)
        coefficient_variances(self.unseen, solution.whitening, solution.coding.starts, unseen)
        robust[np.isnan(unit)] = np.nan
        return self._measurable(robust, unseen, unit, error_variance)

    def variances_of_rows(self, groups: Ints, whitened: Floats, leverage: Floats, error_variance: Floats) -> Floats:
        """Of their means. NaN where robust errors cannot measure it."""
        robust, unseen = np.zeros((2, len(groups)))
        row_variances(self.meat, groups, whitened, robust)
        if self.unseen.entries.any():
            row_variances(self.unseen, groups, whitened, unseen)
        return self._measurable(robust, unseen, leverage, error_variance)

    def overall_tests(self, solution: GroupSolution, intercept: bool, error_variance: Floats) -> FTest:
        """Wald's test of all the terms together, in each group."""
        ranks = solution.found.rank
        chi_squares = np.full(len(ranks), np.nan)
        is_testable = (ranks > intercept) & (error_variance > 0)
        for rank in np.unique(ranks[is_testable]).tolist():
            groups = np.flatnonzero(is_testable & (ranks == rank))
            _, sizes, axes = np.linalg.svd(_roots(self.meat, groups, rank)[:, :, intercept:], full_matrices=False)
            unseen = _roots(self.unseen, groups, rank)[:, :, intercept:] @ axes.transpose(0, 2, 1)
            variances = self._measurable(
                sizes**2, np.square(unseen).sum(axis=1), np.ones(1), error_variance[groups, None]
            )
            variances[~(sizes[:, -1] > _SINGULAR * sizes[:, 0])] = np.nan
            effects = np.einsum("gij,gj->gi", axes, solution.whitened_responses(groups, rank)[:, intercept:])
            chi_squares[groups] = (effects**2 / variances).sum(axis=1)
        return statistics.f_test(chi_squares, ranks - intercept, 1.0, self.df)
