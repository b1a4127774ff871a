"""Linear combinations of a model's coefficients: their estimates, errors, estimability and joint tests.

Errors are worked out in whitened coordinates: the combination m'b has the direction a = A m, where A'A = inv(X'X).
Its classical variance is sigma² a'a, and its robust one is |B a|² for the sandwich's root B.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.model import statistics
from fastmlr.model.model import Model
from fastmlr.model.sandwich import Sandwich, is_partly_unseen, is_zero
from fastmlr.model.statistics import FTest
from fastmlr.solve.factor import Factor
from fastmlr_kernels.jit import Floats

_NO_TEST = FTest(math.nan, math.nan)
_CANCELLED = 1e-6  # of a sum's terms, below which the sum is 0; dependencies may be only as exact as float32
_SINGULAR = 1e-7  # the least ratio of a robust covariance's smallest root to its largest


class Bounds(NamedTuple):
    lower: Floats
    upper: Floats


class Combinations(NamedTuple):
    """Some linear combinations of the coefficients.

    Attributes:
        estimate: With each aliased coefficient taken as 0.
        se: NaN where robust errors cannot measure it.
        estimable: False where the estimate depends on which of some dependent columns was aliased.
        noise: In a perfect fit, the square of the estimate that rounding alone could give.
    """

    estimate: Floats
    se: Floats
    estimable: NDArray[np.bool_]
    noise: Floats | None

    @classmethod
    def joined(cls, parts: Sequence[Combinations]) -> Combinations:
        noises = [part.noise for part in parts if part.noise is not None]
        return cls(
            np.concatenate([part.estimate for part in parts]),
            np.concatenate([part.se for part in parts]),
            np.concatenate([part.estimable for part in parts]),
            np.concatenate(noises) if noises else None,
        )

    def bounds(self, model: Model, level: float) -> Bounds:
        margin = statistics.t_multiplier(level, model.df_tests) * self.se
        return Bounds(self.estimate - margin, self.estimate + margin)

    def where_estimable(self) -> Combinations:
        """With NaN for the others."""
        if self.estimable.all():
            return self
        estimate = np.where(self.estimable, self.estimate, np.nan)
        return self._replace(estimate=estimate, se=np.where(self.estimable, self.se, np.nan))

    def inference(self, model: Model, level: float) -> dict[str, Any]:
        """`estimate se t p lower upper`, for a table."""
        df = model.df_tests
        multiplier = statistics.t_multiplier(level, df)
        return statistics.tidy(self.estimate, self.se, df, multiplier, self.noise)


def combine(model: Model, multiples: Floats, constants: Floats | float = 0.0) -> Combinations:
    """`multiples @ coefficients + constants`, with a row of multiples for each combination."""
    factor = model.factor
    directions = whitened(factor, multiples)
    noise = _noise(model, _squared_lengths(directions)) if model.is_perfect else None
    estimable = np.logical_not(broken_dependencies(factor, multiples).any(axis=1))
    return Combinations(values_of(factor, multiples) + constants, _standard_errors(model, directions), estimable, noise)


def values_of(factor: Factor, multiples: Floats) -> Floats:
    """With each aliased coefficient taken as 0."""
    if factor.rank == len(factor.estimable):
        return multiples @ factor.coefficients
    return multiples @ np.where(factor.estimable, factor.coefficients, 0.0)


def coefficients(model: Model) -> Combinations:
    """Each coefficient alone; NaN where it is aliased. Classical errors cost only O(p) this way."""
    factor = model.factor
    if model.robust is None:
        se = model.sigma * np.sqrt(factor.variances)
    else:
        se = _standard_errors(model, factor.inverse_root(shifted=False))
        se[~factor.estimable] = np.nan
    return Combinations(factor.coefficients.copy(), se, factor.is_identified, _noise(model, factor.variances))


def tidy_columns(model: Model, level: float = 0.95) -> dict[str, Any]:
    """`name estimate se t p lower upper estimable` for the coefficients."""
    found = coefficients(model)
    return {"name": model.names, **found.inference(model, level), "estimable": found.estimable}


def covariance(model: Model) -> Floats:
    """Of the coefficients; NaN in the row and column of each that has no standard error."""
    directions = model.factor.inverse_root(shifted=False)
    if model.robust is None:
        found = model.sigma**2 * (directions.T @ directions)
    else:
        found = model.robust.covariance(directions)
    has_error = ~np.isnan(coefficients(model).se)
    return np.where(np.outer(has_error, has_error), found, np.nan)


def covariance_root(model: Model, shifted: bool) -> Floats:
    """C, where C'C is the covariance of the coefficients of the shifted columns, or of the user's.

    It leaves out any negative part that multi-way clusters have.
    """
    inverse_root = model.factor.inverse_root(shifted)
    if model.robust is None:
        return model.sigma * inverse_root
    return model.robust.root @ inverse_root


def whitened(factor: Factor, multiples: Floats) -> Floats:
    """(rank, combinations): their directions."""
    return factor.inverse_root(shifted=False) @ multiples.T


def broken_dependencies(factor: Factor, multiples: Floats) -> NDArray[np.bool_]:
    """(combinations, aliased columns): whether the combination changes when that column's dependency is added."""
    if factor.rank == len(factor.estimable):
        return np.zeros((len(multiples), 0), bool)
    dependencies = np.zeros((len(factor.estimable) - factor.rank, len(factor.estimable)))
    with_rounding = factor.dependencies(shifted=False)
    for k, (aliased, partners) in enumerate(factor.partners().items()):
        involved = [*partners, aliased]
        dependencies[k, involved] = with_rounding[k, involved]
    return np.abs(multiples @ dependencies.T) > _CANCELLED * (np.abs(multiples) @ np.abs(dependencies.T))


class Blindness(NamedTuple):
    """For each of some directions, the reasons for which robust errors cannot measure it."""

    isolated: NDArray[np.bool_]  # a row of leverage 1 decides it
    zero: NDArray[np.bool_]  # otherwise, its robust variance is 0, or with multi-way clusters below 0
    understated: NDArray[np.bool_]  # otherwise, no residual shows some of its variance

    @property
    def for_any_reason(self) -> NDArray[np.bool_]:
        return self.isolated | self.zero | self.understated


def _cancelling_columns(model: Model, robust: Sandwich) -> Floats:
    """Orthonormal directions that span the columns whose product with the residuals is 0 within every cluster."""
    factor = model.factor
    columns = factor.root()[:, :-1].copy()
    sizes = _squared_lengths(columns)
    if model.formula.intercept:
        sizes[1:] = _squared_lengths(columns[1:, 1:])  # about their means
        means = factor.cross.means()[factor.coding.columns[:-1]]
        columns[0] = math.sqrt(factor.cross.total_weight) * means  # without their shifts
    cancels = is_zero(_squared_lengths(robust.root @ columns), model.sigma**2 * sizes)
    return np.linalg.qr(columns[:, cancels & factor.estimable]).Q.T


def silent_directions(model: Model) -> Floats:
    """(k, rank): those in which the model forces the scores to be 0, as it does for a cluster's own dummy.

    The robust error of an estimate that lies partly along one has only what it inherits from the other directions.
    """
    robust = model.robust
    assert robust is not None
    null_directions = robust.null_directions(model.sigma)
    if len(null_directions) <= robust.n_isolated:
        return null_directions[:0]
    if robust.choice.cluster is not None and robust.df < model.factor.rank:
        return _cancelling_columns(model, robust)  # with so few clusters, a null direction proves nothing
    return null_directions


def blindness(model: Model, directions: Floats) -> Blindness:
    assert model.robust is not None
    unit_variance = _squared_lengths(directions)
    unseen_variance = _squared_lengths(model.robust.unseen_directions() @ directions)
    robust_variance = model.robust.variances(directions)
    isolated = is_partly_unseen(unseen_variance, unit_variance)
    zero = is_zero(robust_variance, model.sigma**2 * unit_variance)
    understated = is_partly_unseen(_squared_lengths(silent_directions(model) @ directions), unit_variance)
    return Blindness(isolated, zero & ~isolated, understated & ~zero & ~isolated)


def _squared_lengths(directions: Floats) -> Floats:
    return np.einsum("ji,ji->i", directions, directions)


def _standard_errors(model: Model, directions: Floats) -> Floats:
    if model.robust is None:
        return model.sigma * np.sqrt(_squared_lengths(directions))
    se = np.sqrt(np.maximum(model.robust.variances(directions), 0.0))
    if model.robust.may_be_blind(model.sigma):
        se[blindness(model, directions).for_any_reason] = np.nan
    return se


def _noise(model: Model, unit_variances: Floats) -> Floats | None:
    if not model.is_perfect:
        return None
    return unit_variances * model.factor.floors[-1]


def wald_test(model: Model, multiples: Floats, constants: Floats) -> FTest:
    """Wald's test of the independent equations `multiples @ coefficients + constants = 0`."""
    gaps = combine(model, multiples, constants).estimate
    basis, triangle = np.linalg.qr(whitened(model.factor, multiples))
    return _wald_test_of_effects(model, basis, np.linalg.solve(triangle.T, gaps))


def wald_test_along(model: Model, basis: Floats) -> FTest:
    """Wald's test that the fit has nothing along these orthonormal directions, which are columns."""
    return _wald_test_of_effects(model, basis, basis.T @ whitened_response(model.factor))


def whitened_response(factor: Factor) -> Floats:
    return factor.root()[:, -1]


def _wald_test_of_effects(model: Model, basis: Floats, effects: Floats) -> FTest:
    """`effects` are estimates along the basis. Their classical covariance is sigma² I, so no scale matters."""
    df = len(effects)
    if df == 0 or not model.sigma > 0:
        return _NO_TEST
    if model.robust is None:
        standardized = effects / model.sigma
    else:
        _, sizes, axes = np.linalg.svd(model.robust.root_along(basis), full_matrices=False)
        blind = blindness(model, basis @ axes.T)
        is_singular = not sizes[-1] > _SINGULAR * sizes[0]  # too few clusters, say, for so many equations
        if is_singular or blind.for_any_reason.any():
            return _NO_TEST
        standardized = axes @ effects / sizes
    f, p = statistics.f_test(standardized @ standardized, df, 1.0, model.df_tests)
    return FTest(float(f), float(p))


def overall_test(model: Model) -> FTest:
    """All the terms together."""
    if model.robust is None:
        return model.statistics.overall_test
    beyond_intercept = np.eye(model.factor.rank)[:, model.formula.intercept :]
    return wald_test_along(model, beyond_intercept)
