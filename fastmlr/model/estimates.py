"""The part of a `Fit` that gives its numbers, each computed on demand."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from fastmlr.model import combinations, doubts, effects, hypothesis
from fastmlr.model.model import Model
from fastmlr.model.summary import Summary, summarise
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats


class Estimates:
    """The part of a `Fit` that needs no other model."""

    _model: Model

    def __init__(self, model: Model) -> None:
        object.__setattr__(self, "_model", model)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name!r} cannot be set.")

    @property
    def formula(self) -> str:
        """The formula, with `.` and every operator written out."""
        return self._model.formula.text

    @property
    def terms(self) -> tuple[str, ...]:
        """The terms, without the intercept."""
        return self._model.formula.labels

    @property
    def aliased(self) -> tuple[str, ...]:
        """The coefficients whose columns depend on earlier ones."""
        model = self._model
        return tuple(model.names[j] for j in np.flatnonzero(~model.factor.estimable))

    @property
    def coef(self) -> dict[str, float]:
        """The coefficients by name; NaN where aliased."""
        model = self._model
        return dict(zip(model.names, model.factor.coefficients.tolist(), strict=True))

    @property
    def se(self) -> dict[str, float]:
        """The standard errors by name; NaN where aliased, or where robust errors cannot measure them."""
        model = self._model
        return dict(zip(model.names, combinations.coefficients(model).se.tolist(), strict=True))

    @property
    def method(self) -> str:
        """The route taken: "cholesky" in plain precision, or "qr" in doubled."""
        return "qr" if self._model.sample.cross.doubled else "cholesky"

    @property
    def nobs(self) -> int:
        """The number of observations: the rows used, each counted as often as its frequency says."""
        return self._model.sample.cross.n_observations

    @property
    def n_dropped(self) -> int:
        """Observations left out for a missing value or a zero weight, but not by `where` or `drop_rows`."""
        return self._model.sample.cross.n_dropped

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased, with any absorbed effects that are free."""
        return self._model.rank

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return self._model.df_resid

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares."""
        return self._model.factor.rss

    @property
    def perfect(self) -> bool:
        """Whether the residuals are no larger than rounding. The RSS is then 0."""
        return self._model.is_perfect

    @property
    def sigma(self) -> float:
        """The residual standard error."""
        return self._model.sigma

    @property
    def r2(self) -> float:
        """The share of the variation explained; uncentred without an intercept."""
        return float(self._model.statistics.r2)

    @property
    def within_r2(self) -> float:
        """The share that the terms explain of what the absorbed effects leave. Without any, it is `r2`."""
        return float(self._model.statistics.within_r2)

    @property
    def adj_r2(self) -> float:
        """R², adjusted for the degrees of freedom."""
        return float(self._model.statistics.adj_r2)

    @property
    def f_statistic(self) -> float:
        """F for all the terms together, beside any absorbed effects."""
        return float(combinations.overall_test(self._model).f)

    @property
    def f_pvalue(self) -> float:
        """The p-value of `f_statistic`."""
        return float(combinations.overall_test(self._model).p)

    @property
    def loglik(self) -> float:
        """The maximised normal log-likelihood."""
        return float(self._model.statistics.loglik)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting sigma, as R's `AIC`."""
        return float(self._model.statistics.aic)

    @property
    def aicc(self) -> float:
        """AIC with the small-sample correction."""
        return float(self._model.statistics.aicc)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting sigma, as R's `BIC`."""
        return float(self._model.statistics.bic)

    def summary(self) -> Summary:
        """Describe the fit: its rows, coefficients and overall statistics, and whatever rests on too little.

        Returns:
            Text. It has the residuals' quartiles, and names the rows of leverage 1, if the rows are quick to read.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power + cover", "examples/motor.csv")
            >>> print(fit.summary().splitlines()[-1])
            Base levels: cover = Comprehensive
        """
        return summarise(self._model)

    def tidy(self, level: float = 0.95) -> Table:
        """Tabulate the coefficients.

        Args:
            level: The confidence of the intervals.

        Returns:
            `name estimate se t p lower upper estimable`. `estimable` is false for an aliased coefficient, and for
            any whose value depends on which column was aliased. The table's `notes` say why an error is NaN.

        Raises:
            FastmlrError: If `level` is not between 0 and 1.

        Example:
            >>> import fastmlr as fm
            >>> table = fm.lm("log(claim_cost) ~ power", "examples/motor.csv").tidy()
            >>> table["name"].tolist(), table["t"].round(1).tolist()
            (['Intercept', 'power'], [158.0, 17.5])
        """
        columns = combinations.tidy_columns(self._model, level)
        return Table(columns, doubts.coefficient_notes(self._model))

    def confint(self, level: float = 0.95) -> Table:
        """Give each coefficient's confidence interval.

        Args:
            level: Their confidence.

        Returns:
            `name lower upper estimable`, as in `tidy`.

        Raises:
            FastmlrError: If `level` is not between 0 and 1.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").confint(0.9)["lower"].round(4).tolist()
            [5.5396, 0.0061]
        """
        tidy = combinations.tidy_columns(self._model, level)
        columns = {name: tidy[name] for name in ("name", "lower", "upper", "estimable")}
        return Table(columns, doubts.coefficient_notes(self._model))

    def absorbed(self, name: str | None = None) -> Table:
        """Give the effect of each level of an absorbed factor.

        The first factor's effects include the constant. Each later factor has 0 for its first level, and for the first
        of each set of its levels that the first factor does not connect to the rest.

        Args:
            name: The factor, as it stands after the | of the formula. If there is only one, it need not be named.

        Returns:
            `level estimate nobs`, in the order of the levels.

        Raises:
            FormulaError: If the model has no such absorbed factor.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("y ~ x | g", {"y": [1, 3, 6, 8], "x": [0, 1, 0, 1], "g": ["a", "a", "b", "b"]})
            >>> fit.absorbed("g")["estimate"].round(6).tolist()
            [1.0, 6.0]
        """
        return effects.effects_table(self._model, name)

    def vcov(self) -> Floats:
        """Give the covariance matrix of the coefficients.

        Returns:
            A square array, with NaN in the row and column of each coefficient whose `se` is NaN.

        Example:
            >>> import fastmlr as fm
            >>> fm.lm("log(claim_cost) ~ power", "examples/motor.csv").vcov().shape
            (2, 2)
        """
        return combinations.covariance(self._model)

    def estimate(self, *expressions: str, level: float = 0.95) -> Table:
        """Estimate linear combinations of the coefficients, each alone.

        Args:
            expressions: Such as "a - b" or "Intercept + 90 * power". A base level may be named, and counts as 0.
            level: The confidence of the intervals.

        Returns:
            `name estimate se t p lower upper`, with a row for each. It is NaN where it is not estimable.

        Raises:
            FormulaError: If one is not linear, or names no coefficient.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv")
            >>> fit.estimate("region[Coast] - region[Hills]", "10 * power")["estimate"].round(3).tolist()
            [0.193, 0.065]
        """
        return hypothesis.estimate(self._model, expressions, level)

    def test(self, hypothesis_text: str, /) -> Table:
        """Test linear equations in the coefficients, all together.

        Args:
            hypothesis_text: Such as "a = b, c = 0". A base level may be named, and counts as 0.

        Returns:
            `df f p`, in one row. Equations that follow from the others do not count in `df`.

        Raises:
            FormulaError: If an equation is not linear, names no coefficient, or is not estimable.

        Example:
            >>> import fastmlr as fm
            >>> fit = fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv")
            >>> fit.test("region[Capital] = region[Coast] = region[Hills]")["df"].tolist()
            [2]
        """
        return hypothesis.test(self._model, hypothesis_text)
