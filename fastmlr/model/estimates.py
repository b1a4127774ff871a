"""The numbers of one fitted model, each computed on demand from its factor."""

from __future__ import annotations

import math
import sys
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fastmlr.design.formula import Formula
from fastmlr.model import statistics
from fastmlr.model.model import Model
from fastmlr.model.sandwich import Sandwich
from fastmlr.solve.factor import Factor
from fastmlr.solve.sample import Sample
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


class Estimates:
    """The part of a `Fit` that needs neither rows nor other models."""

    _model: Model

    def __init__(self, model: Model | Sample, *old: Any) -> None:
        if not isinstance(model, Model):  # SHIM
            model = Model(model, *old)
        object.__setattr__(self, "_model", model)

    @property
    def _sample(self) -> Sample:  # SHIM
        return self._model.sample

    @property
    def _formula(self) -> Formula:  # SHIM
        return self._model.formula

    @property
    def _factor(self) -> Factor:  # SHIM
        return self._model.factor

    @property
    def _robust(self) -> Sandwich | None:  # SHIM
        return self._model.robust

    @property
    def _is_selected(self) -> bool:  # SHIM
        return self._model.is_selected

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name!r} cannot be set.")

    @property
    def formula(self) -> str:
        """The formula, with `.` and every operator written out."""
        return self._formula.text

    @property
    def terms(self) -> tuple[str, ...]:
        """The terms, without the intercept."""
        return self._formula.labels

    @property
    def aliased(self) -> tuple[str, ...]:
        """The coefficients whose columns depend on earlier ones."""
        return tuple(self._factor.coding.names[j] for j in np.flatnonzero(~self._factor.estimable))

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients by name; NaN where aliased."""
        return dict(zip(self._factor.coding.names, self._factor.coefficients.tolist(), strict=True))

    @property
    def se(self) -> dict[str, float]:
        """The standard errors by name; NaN where aliased."""
        return dict(zip(self._factor.coding.names, self._standard_errors().tolist(), strict=True))

    @property
    def method(self) -> str:
        """The route taken: "cholesky" in plain precision, or "qr" in doubled."""
        return "qr" if self._sample.cross.doubled else "cholesky"

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.cross.n_used

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value or a zero weight. Those given to `drop_rows` do not count."""
        cross = self._sample.cross
        return cross.n_rows - cross.n_used - cross.n_removed

    @property
    def rank(self) -> int:
        """The number of estimable coefficients."""
        return self._factor.rank

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self._sample.cross.n_used - self._factor.rank

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares."""
        return self._factor.rss

    @property
    def perfect(self) -> bool:
        """Whether the residuals are no larger than rounding. The RSS is then 0."""
        return self._factor.rss == 0

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        df = self.df_resid
        return math.sqrt(self._factor.rss / df) if df > 0 else math.nan

    @property
    def _df_model(self) -> int:
        return self.rank - self._formula.intercept

    @cached_property
    def _explained(self) -> float:
        """The sum of squares beyond the intercept; NaN where the response has none to explain."""
        explained = float(self._factor.sequential_squares[self._formula.intercept :].sum())
        return explained if explained + self.rss > self._factor.response_floor else math.nan

    @property
    def r2(self) -> float:
        """The share of the variation explained; uncentred without an intercept."""
        return self._explained / (self._explained + self.rss)

    @property
    def adj_r2(self) -> float:
        """R², adjusted for the degrees of freedom."""
        total = self._explained + self.rss
        return 1 - self.rss / total * (self.nobs - self._formula.intercept) / (self.df_resid or math.nan)

    def _overall_test(self) -> tuple[Any, Any]:
        if self._robust is not None:
            return self._wald_of(range(self._formula.intercept, len(self._factor.estimable)))
        return statistics.f_test(self._explained, self._df_model, self.sigma**2, self.df_resid)

    @property
    def f_statistic(self) -> float:
        """F for all the terms together."""
        return float(self._overall_test()[0])

    @property
    def f_pvalue(self) -> float:
        """The p-value of `f_statistic`."""
        return float(self._overall_test()[1])

    @property
    def _least_rss(self) -> float:
        """The RSS of any perfect fit, for likelihoods: finite, and a tie between such fits."""
        return max(self._factor.response_floor, sys.float_info.min * self.nobs)

    @property
    def loglik(self) -> float:
        """The maximised normal log-likelihood."""
        rss, log_weights = max(self.rss, self._least_rss), self._sample.cross.log_weights
        return float(statistics.log_likelihood(rss, self.nobs, log_weights)) if self.df_resid > 0 else math.nan

    def _criterion(self, name: str) -> float:
        return float(statistics.penalty(name, self.rank, self.nobs)) - 2 * self.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting sigma, as R's `AIC`."""
        return self._criterion("aic")

    @property
    def aicc(self) -> float:
        """AIC with the small-sample correction."""
        return self._criterion("aicc")

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting sigma, as R's `BIC`."""
        return self._criterion("bic")

    @property
    def _df_tests(self) -> int:
        return self.df_resid if self._robust is None else self._robust.df

    def _standard_errors(self) -> Floats:
        if self._robust is None:
            return np.sqrt(self._factor.variances) * self.sigma
        return np.where(self._factor.estimable, np.linalg.norm(self._covariance_root(shifted=False), axis=0), np.nan)

    def _covariance_root(self, shifted: bool) -> Floats:
        """A, with A'A the covariance of the coefficients, in the shifted columns or the user's."""
        root = self._factor.inverse_root(shifted)
        return root * self.sigma if self._robust is None else self._robust.root @ root

    def _wald(self, multiples: Floats, constants: Floats | float = 0.0) -> tuple[float, float]:
        """(F, p) for the independent equations `multiples @ coefficients + constants = 0`."""
        gaps = multiples @ np.nan_to_num(self._factor.coefficients) + constants
        if not (len(gaps) and self.sigma > 0):
            return math.nan, math.nan
        # In coordinates where the classical covariance is the identity, so that no scale matters.
        basis, triangle = np.linalg.qr(self._factor.inverse_root(shifted=False) @ multiples.T)
        effects = np.linalg.solve(triangle.T, gaps)
        if self._robust is None:
            effects = effects / self.sigma
        else:
            _, sizes, directions = np.linalg.svd(self._robust.root @ basis, full_matrices=False)
            if not sizes[-1] > 1e-7 * sizes[0]:  # too few clusters, say, for so many equations
                return math.nan, math.nan
            effects = directions @ effects / sizes
        f, p = statistics.f_test(effects @ effects, len(gaps), 1.0, self._df_tests)
        return float(f), float(p)

    def _wald_of(self, columns: range) -> tuple[float, float]:
        """(F, p) for these coefficients all being zero."""
        return self._wald(np.eye(len(self._factor.estimable))[[j for j in columns if self._factor.estimable[j]]])

    def vcov(self) -> Floats:
        """The covariance matrix of the coefficients; NaN in the rows and columns of aliased ones."""
        root, estimable = self._covariance_root(shifted=False), self._factor.estimable
        return np.where(np.outer(estimable, estimable), root.T @ root, np.nan)

    def tidy(self, level: float = 0.95) -> Table:
        """`name estimate se t p lower upper` for each coefficient."""
        factor, df = self._factor, self._df_tests
        noise = factor.variances * factor.floors[-1] * self.perfect if self.perfect or self._robust else None
        columns = statistics.tidy(
            factor.coefficients.copy(), self._standard_errors(), df, statistics.t_multiplier(level, df), noise
        )
        return Table({"name": factor.coding.names, **columns})

    def confint(self, level: float = 0.95) -> Table:
        """`name lower upper` for each coefficient."""
        table = self.tidy(level=level)
        return Table({name: table[name] for name in ("name", "lower", "upper")})
