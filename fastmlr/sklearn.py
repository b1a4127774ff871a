"""scikit-learn estimators. The two searches are feature selectors too."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastmlr.data.sparse import SparseSource
from fastmlr.errors import DataError, import_extra, warn
from fastmlr.model.fit import Fit
from fastmlr.model.fitting import lm, lm_fit
from fastmlr.model.model import Model
from fastmlr.model.problem import as_vector, unused_name
from fastmlr.selection.candidates import Scope, scope, whole_model
from fastmlr.selection.choices import is_saturated, n_distinct_rows
from fastmlr.selection.selection import Selection
from fastmlr.selection.stepwise import RowsUsedUp, stepwise
from fastmlr.selection.subsets import best_subsets
from fastmlr.solve.faults import MOST_FREQUENCY
from fastmlr_kernels.jit import Floats

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data  # noqa: E402

__all__ = ["OLS", "BestSubset", "Stepwise"]

_ACCEPTED = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}

Made = TypeVar("Made")


def _need_no_checks(X: Any, y: Any) -> bool:
    """Whether scikit-learn's would pass them as they are. Those take longer than a small fit."""
    if not all(type(each) is np.ndarray and each.dtype == np.float64 and each.size for each in (X, y)):
        return False
    return bool(X.ndim == 2 and y.ndim in (1, 2) and len(X) == len(y) and np.isfinite(y).all())


class _Regressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    threads: int | None

    def _names(self, n_features: int) -> list[str]:
        """The features' names as coefficients."""
        if not hasattr(self, "feature_names_in_"):
            return [f"x{k}" for k in range(n_features)]
        return ["`Intercept`" if name == "Intercept" else str(name) for name in self.feature_names_in_]

    def _of_all_features(
        self, of_matrix: Callable[..., Made], of_formula: Callable[..., Made], X: Any, y: Any, **rules: Floats | None
    ) -> Made:
        """A fit or a scope. Errors are in the words that scikit-learn's checks expect."""
        names = self._names(X.shape[1])
        options: dict[str, Any] = {"missing": "raise", "threads": self.threads, **rules}
        try:
            if not sparse.issparse(X):
                return of_matrix(X, y, names=names, intercept=self.fit_intercept, **options)
            response = unused_name("y", tuple(names))
            source = SparseSource(X, tuple(names), {response: as_vector("y", y)})
            return of_formula(f"{response} ~ . + {int(self.fit_intercept)}", source, **options)
        except DataError as error:
            message, _, _ = str(error).partition(" Use missing=")
            message = message.replace("is missing", "is NaN").replace("is infinite", "is infinity")
            raise DataError(message) from None

    def _fit_each(self, X: Any, responses: list[Floats], weights: Floats | None, is_one: bool) -> list[Fit]:
        return [self._of_all_features(lm_fit, lm, X, y, weights=weights) for y in responses]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `fit_` is then the fastmlr `Fit`, beside `coef_`, `intercept_` and `rank_`.

        Args:
            X: The features, a row for each sample. A sparse matrix is made dense a few rows at a time.
            y: The response; or a column for each of several, which are fitted separately. Each fitted attribute
                then has an entry for each.
            sample_weight: Precision weights. A search counts whole-number ones as repeated rows, as
                scikit-learn requires.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If a value is not finite, the shapes disagree, or a search has too few rows.

        Example:
            >>> from fastmlr.sklearn import OLS
            >>> OLS().fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
            array([2.])
        """
        if _need_no_checks(X, y):
            validate_data(self, X, y, skip_check_array=True)
        else:  # the kernel finds any value that is not finite, so scikit-learn need not read X first
            X, y = validate_data(self, X, y, **_ACCEPTED, y_numeric=True, multi_output=True, ensure_all_finite=False)
        if sparse.issparse(y):
            y = y.toarray()
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, X, dtype=np.float64)
        is_one = y.ndim == 1
        fits = self._fit_each(X, [y] if is_one else list(y.T), weights, is_one)

        names = self._names(X.shape[1])
        coefs = [fit.coef for fit in fits]
        slopes = np.nan_to_num([[coef.get(name, 0.0) for name in names] for coef in coefs])
        intercepts = [coef["Intercept"] if self.fit_intercept else 0.0 for coef in coefs]
        self.fit_: Any = fits[0] if is_one else fits
        self.coef_ = slopes[0] if is_one else slopes
        self.intercept_ = intercepts[0] if is_one else np.array(intercepts)
        self.rank_ = fits[0].rank if is_one else np.array([fit.rank for fit in fits])
        chosen = set().union(*coefs)  # a feature is selected if any response's model has it
        self._support = np.array([name in chosen for name in names])
        return self

    def predict(self, X: Any) -> Floats:
        """X @ coef_ + intercept_. An aliased column's coefficient counts as 0.

        Args:
            X: The same features as were fitted.

        Returns:
            A prediction for each row, with a column for each response if there are several.

        Raises:
            ValueError: If the estimator is not fitted, or X has other features or values that are not finite.

        Example:
            >>> from fastmlr.sklearn import OLS
            >>> OLS().fit([[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
            array([21.])
        """
        check_is_fitted(self)
        return validate_data(self, X, **_ACCEPTED, reset=False) @ self.coef_.T + self.intercept_


class OLS(_Regressor):
    """Ordinary least squares.

    Args:
        fit_intercept: Whether the model has a constant.
        threads: By default, one for each core.

    Example:
        >>> from fastmlr.sklearn import OLS
        >>> model = OLS().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
        >>> round(model.fit_.r2, 3)
        0.931
    """

    def __init__(self, *, fit_intercept: bool = True, threads: int | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.threads = threads


def _are_counts(weights: Floats) -> bool:
    return bool((weights % 1 == 0).all() and weights.max() <= MOST_FREQUENCY)


def _known_part(candidates: Scope) -> tuple[Model, int]:
    """The model of the features that have been fitted together, and the number of the others."""
    if candidates.pool is None:
        return whole_model(candidates), 0
    return candidates.pool.smallest, candidates.pool.n_outside_smallest


def _is_saturated(candidates: Scope) -> bool:
    return is_saturated(*_known_part(candidates))


def _half_the_rows(candidates: Scope, keep: Iterable[str]) -> int:
    model, n_outside = _known_part(candidates)
    n_rows = min(n_distinct_rows(model, n_outside), model.sample.cross.n_used)
    return max(n_rows // 2, len(list(keep)))


def _warn_of_ebic(criterion: str) -> None:
    warn(f"There are as many features as rows, so EBIC is used in place of {criterion}. Choose it, or set max_size.")


class _Search(SelectorMixin, _Regressor):  # type: ignore[misc]
    selection_: Any  # a Selection, or a list of them

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self._support

    @abstractmethod
    def _search(self, candidates: Scope) -> Selection: ...

    def _fit_each(self, X: Any, responses: list[Floats], weights: Floats | None, is_one: bool) -> list[Fit]:
        found = []
        for y in responses:
            found.append(self._search(self._scope(X, y, weights)))
        self.selection_ = found[0] if is_one else found
        return [each.best for each in found]

    def _scope(self, X: Any, y: Any, weights: Floats | None) -> Scope:
        role = "frequencies" if weights is not None and _are_counts(weights) else "weights"
        candidates = self._of_all_features(scope, scope, X, y, **{role: weights})
        model, _ = _known_part(candidates)
        nobs = model.statistics.n_observations
        if nobs <= self.fit_intercept + 2:
            raise DataError(f"A search needs more than n_samples={nobs} rows.")
        return candidates


class Stepwise(_Search):
    """Least squares on the features that `fastmlr.stepwise` chooses. `selection_` has its steps.

    Args:
        direction: "forward", "backward" or "both". With as many features as rows, "both" starts from no
            features rather than from all.
        criterion: "aic", "aicc", "bic", "ebic", "cp", "adj_r2", or "p" for F-tests. If it would use up the rows,
            EBIC takes over, with a warning.
        enter: For "p": a feature enters below this.
        remove: For "p": a feature leaves above this.
        keep: The names of features that stay. Those of an array are "x0", "x1" and so on.
        max_size: The most features.
        fit_intercept: Whether the model has a constant.
        threads: By default, one for each core.

    Example:
        >>> import numpy as np
        >>> from fastmlr.sklearn import Stepwise
        >>> X = np.random.default_rng(0).normal(size=(200, 4))
        >>> Stepwise(criterion="bic").fit(X[:, :3], 2 * X[:, 1] + X[:, 3]).get_support().tolist()
        [False, True, False]
    """

    def __init__(
        self,
        *,
        direction: str = "both",
        criterion: str = "aic",
        enter: float | None = None,
        remove: float | None = None,
        keep: Iterable[str] = (),
        max_size: int | None = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.direction = direction
        self.criterion = criterion
        self.enter = enter
        self.remove = remove
        self.keep = keep
        self.max_size = max_size
        self.fit_intercept = fit_intercept
        self.threads = threads

    def _search(self, candidates: Scope) -> Selection:
        starts_empty = self.direction == "both" and _is_saturated(candidates)
        start = () if starts_empty else None
        search = partial(stepwise, candidates, direction=self.direction, keep=self.keep, start=start)
        try:
            return search(criterion=self.criterion, enter=self.enter, remove=self.remove, max_size=self.max_size)
        except RowsUsedUp:
            _warn_of_ebic(self.criterion)
            return search(criterion="ebic", max_size=_half_the_rows(candidates, self.keep))


class BestSubset(_Search):
    """Least squares on the features that `fastmlr.best_subsets` chooses. `selection_` has its proof or gap.

    Args:
        criterion: "aic", "aicc", "bic", "ebic", "cp", "adj_r2" or "cv".
        keep: The names of features that stay. Those of an array are "x0", "x1" and so on.
        min_size: The fewest features.
        max_size: The most. Without it, and with as many features as rows, local search by EBIC is used.
        exact: If false, local search alone is used.
        folds: For "cv". By default 10.
        n_best: How many models `selection_` lists.
        within: List there the models within this many points of the best.
        time_limit: Seconds after which the best so far is taken.
        tolerance: Skip models that cannot improve the RSS by more than this share.
        fit_intercept: Whether the model has a constant.
        threads: By default, one for each core.

    Example:
        >>> import numpy as np
        >>> from fastmlr.sklearn import BestSubset
        >>> X = np.random.default_rng(0).normal(size=(200, 4))
        >>> model = BestSubset().fit(X[:, :3], 2 * X[:, 1] + X[:, 3])
        >>> model.get_support().tolist(), model.selection_.proved
        ([False, True, False], True)
    """

    def __init__(
        self,
        *,
        criterion: str = "bic",
        keep: Iterable[str] = (),
        min_size: int | None = None,
        max_size: int | None = None,
        exact: bool = True,
        folds: int | None = None,
        n_best: int | None = None,
        within: float | None = None,
        time_limit: float | None = None,
        tolerance: float = 0,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.keep = keep
        self.min_size = min_size
        self.max_size = max_size
        self.exact = exact
        self.folds = folds
        self.n_best = n_best
        self.within = within
        self.time_limit = time_limit
        self.tolerance = tolerance
        self.fit_intercept = fit_intercept
        self.threads = threads

    def _search(self, candidates: Scope) -> Selection:
        search = partial(
            best_subsets,
            candidates,
            keep=self.keep,
            min_size=self.min_size,
            n_best=self.n_best,
            within=self.within,
            time_limit=self.time_limit,
            tolerance=self.tolerance,
        )
        if self.max_size is not None or not _is_saturated(candidates):
            return search(criterion=self.criterion, max_size=self.max_size, exact=self.exact, folds=self.folds)

        if self.criterion != "ebic":
            _warn_of_ebic(self.criterion)
        max_size = _half_the_rows(candidates, self.keep)
        if self.min_size is not None:
            max_size = max(max_size, self.min_size)
        return search(criterion="ebic", max_size=max_size, exact=False)
