"""scikit-learn estimators. The two searches are feature selectors too."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastmlr.errors import DataError, import_extra
from fastmlr.model.fit import Fit
from fastmlr.model.fitting import lm_fit
from fastmlr.selection.selection import Selection
from fastmlr.selection.stepwise import stepwise
from fastmlr.selection.subsets import best_subsets
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample
from fastmlr_kernels.blocks import USED
from fastmlr_kernels.jit import Floats

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data  # noqa: E402

__all__ = ["OLS", "BestSubset", "Stepwise"]
_FLOATS = [np.float64, np.float32]


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    threads: int | None

    def _choose(self, scope: Fit, weights: Floats | None) -> Fit:
        return scope

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit; `fit_` is then the fastmlr Fit.

        `sample_weight` holds precision weights. A search counts whole-number ones as repeated rows, as
        scikit-learn requires.
        """
        # The kernel finds any value that is not finite, so scikit-learn need not read X first.
        X, y = validate_data(self, X, y, dtype=_FLOATS, y_numeric=True, ensure_all_finite=False)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X, dtype=np.float64)
        names = [str(name) for name in getattr(self, "feature_names_in_", [f"x{k}" for k in range(X.shape[1])])]
        names = [f"`{name}`" if name == "Intercept" else name for name in names]
        try:
            scope = lm_fit(
                X, y, names=names, intercept=self.fit_intercept, weights=weights, missing="raise", threads=self.threads
            )
        except DataError as error:
            message = str(error).partition(" Use missing=")[0]
            raise DataError(message.replace("is missing", "is NaN").replace("is infinite", "is infinity")) from None
        self.fit_ = self._choose(scope, weights)
        coef = self.fit_.coef
        self.coef_ = np.nan_to_num([coef.get(name, 0.0) for name in names])
        self.intercept_ = coef["Intercept"] if self.fit_intercept else 0.0
        self.rank_, self._support = self.fit_.rank, np.array([name in coef for name in names])
        return self

    def predict(self, X: Any) -> Floats:
        """X @ coef_ + intercept_. An aliased column's coefficient counts as 0."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=_FLOATS, reset=False) @ self.coef_ + self.intercept_


class OLS(_Regressor):
    """Ordinary least squares."""

    def __init__(self, *, fit_intercept: bool = True, threads: int | None = None) -> None:
        self.fit_intercept, self.threads = fit_intercept, threads


def _with_count(fit: Fit, n_rows: int) -> Fit:
    """The fit to that many unweighted rows with the same cross-product."""
    sample = fit._sample
    cross = dataclasses.replace(
        sample.cross, n_rows=n_rows, tally=np.zeros_like(sample.cross.tally), sums=0 * sample.cross.sums
    )
    cross.tally[USED] = n_rows
    repeated = Sample(sample.wiring, cross, Rows(()), sample.settings)
    return Fit(repeated, fit._formula, repeated.factor)


def _is_saturated(scope: Fit) -> bool:
    return scope.df_resid == 0 or (scope.perfect and 2 * len(scope.aliased) > scope.rank)


class _Search(SelectorMixin, _Regressor):  # type: ignore[misc]
    selection_: Selection | None

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self._support

    def _search(self, scope: Fit) -> Selection:
        raise NotImplementedError

    def _choose(self, scope: Fit, weights: Floats | None) -> Fit:
        if weights is not None and (weights % 1 == 0).all() and weights.sum() < 2**53:
            scope = _with_count(scope, int(weights.sum()))
        if scope.nobs <= self.fit_intercept + 2:
            raise DataError(f"A search needs more than n_samples={scope.nobs} rows.")
        self.selection_ = self._search(scope)
        return self.selection_.best


class Stepwise(_Search):
    """Least squares on the features that `fastmlr.stepwise` chooses. `selection_` has its steps.

    With as many features as rows, "both" starts from no features rather than from all.
    """

    def __init__(
        self,
        *,
        direction: str = "both",
        criterion: str = "aic",
        enter: float | None = None,
        remove: float | None = None,
        keep: Iterable[str] = (),
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.direction, self.criterion, self.enter, self.remove, self.keep = direction, criterion, enter, remove, keep
        self.fit_intercept, self.threads = fit_intercept, threads

    def _search(self, scope: Fit) -> Selection:
        start = () if _is_saturated(scope) and self.direction == "both" else None
        return stepwise(
            scope,
            direction=self.direction,
            criterion=self.criterion,
            enter=self.enter,
            remove=self.remove,
            keep=self.keep,
            start=start,
        )


class BestSubset(_Search):
    """Least squares on the features that `fastmlr.best_subsets` chooses. `selection_` has its proof or gap."""

    def __init__(
        self,
        *,
        criterion: str = "bic",
        keep: Iterable[str] = (),
        min_size: int | None = None,
        max_size: int | None = None,
        time_limit: float | None = None,
        tolerance: float = 0,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.criterion, self.keep, self.min_size, self.max_size = criterion, keep, min_size, max_size
        self.time_limit, self.tolerance, self.fit_intercept, self.threads = (
            time_limit,
            tolerance,
            fit_intercept,
            threads,
        )

    def _search(self, scope: Fit) -> Selection:
        limits = {name: getattr(self, name) for name in ("min_size", "max_size", "time_limit", "tolerance")}
        if self.max_size is None and _is_saturated(scope):
            limits["max_size"] = size = max(3, self.min_size or 0, len(list(self.keep)))
            warnings.warn(f"There are as many features as rows, so max_size is {size}. Set it.", stacklevel=4)
        return best_subsets(scope, criterion=self.criterion, keep=self.keep, **limits)
