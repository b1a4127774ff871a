"""The statistics of a least-squares fit, each as its formula. All take numbers, or arrays for many models at once."""

from __future__ import annotations

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastmlr.errors import require_probability

TIDY_COLUMNS = ("estimate", "se", "t", "p", "lower", "upper")


def ratio(top: Any, bottom: Any) -> Any:
    """top / bottom, which is infinite or NaN, without a warning, where the bottom is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def positive(count: Any) -> Any:
    """The count where it is above 0, and NaN elsewhere, so that whatever is divided by it is undefined there."""
    if isinstance(count, int):  # np.where would add a twentieth to the time of a small fit
        return count if count > 0 else math.nan
    return np.where(np.greater(count, 0), count, np.nan)


def mean_square(sum_sq: Any, df: Any) -> Any:
    return sum_sq / positive(df)


def t_pvalue(t: Any, df: Any) -> Any:
    return 2 * special.stdtr(df, -abs(t))


def t_multiplier(level: float, df: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    require_probability("level", level)
    return _t_quantile(float(level), df)


@functools.lru_cache(maxsize=256)  # it takes a tenth of the time of a small fit's table
def _t_quantile(level: float, df: float) -> float:
    return -float(special.stdtrit(df, (1 - level) / 2))


def tidy(estimate: Any, se: Any, df: Any, multiplier: Any, noise: Any = None) -> dict[str, Any]:
    """TIDY_COLUMNS. Where an error may be 0, give `noise`: an estimate whose square is below it counts as 0 too."""
    if noise is None:
        t = estimate / se
    else:
        beyond_rounding = np.where(estimate**2 < noise, 0.0, estimate)
        t = ratio(beyond_rounding, se)
    margin = multiplier * se
    return {
        "estimate": estimate,
        "se": se,
        "t": t,
        "p": t_pvalue(t, df),
        "lower": estimate - margin,
        "upper": estimate + margin,
    }


class FTest(NamedTuple):
    f: Any
    p: Any


def f_test(sum_sq: Any, df: Any, variance: Any, df_resid: Any) -> FTest:
    """A sum of squares against a residual variance."""
    f = ratio(mean_square(sum_sq, df), variance)
    return FTest(f, special.fdtrc(df, df_resid, f))


def log_likelihood(rss: Any, n: Any, log_weights: Any) -> Any:
    return (log_weights - n * (np.log(2 * math.pi / n * rss) + 1)) / 2


def penalty(criterion: str, rank: Any, n: Any) -> Any:
    """What AIC, AICc or BIC adds to -2 log L. Sigma counts as a parameter, as in R."""
    k = rank + 1
    if criterion == "aic":
        return 2 * k
    if criterion == "aicc":
        return 2 * k + 2 * k * (k + 1) / positive(n - k - 1)
    return k * np.log(positive(n))


class Statistics(NamedTuple):
    """The sums that describe a fit, and what follows from them. A statistic that is not defined is NaN.

    Attributes:
        rss: The weighted residual sum of squares; 0 for a perfect fit.
        explained: The sum of squares beyond the intercept; NaN where the response has none to explain.
        n_observations: Rows, each counted as often as its frequency says.
        rank: The number of coefficients that are not aliased, the intercept included.
        intercept: Whether there is one.
        least_rss: What a likelihood takes as the RSS of a perfect fit, so that it is finite and such fits tie.
        log_weights: The sum of the logarithms of the observations' weights.
        absorbed_rank: That of any absorbed effects, which `rank` and `explained` leave out.
        absorbed_squares: What they explain, beyond the mean.
    """

    rss: Any
    explained: Any
    n_observations: Any
    rank: Any
    intercept: bool
    least_rss: Any
    log_weights: Any
    absorbed_rank: Any = 0
    absorbed_squares: Any = 0.0

    @classmethod
    def of_sums(
        cls,
        rss: Any,
        explained: Any,
        response_floor: Any,
        n_observations: Any,
        rank: Any,
        intercept: bool,
        log_weights: Any,
    ) -> Statistics:
        """`response_floor` is the sum of squares of the response's own rounding, which is nothing to explain."""
        explained = np.where(explained + rss > response_floor, explained, np.nan)[()]
        least_rss = np.maximum(response_floor, sys.float_info.min * n_observations)
        return cls(rss, explained, n_observations, rank, intercept, least_rss, log_weights)

    def of_submodels(self, rss: Any, rank: Any) -> Statistics:
        """Those of other models of the same response and rows. An RSS within rounding of 0 becomes 0."""
        rss = np.where(np.greater(rss, self.least_rss), rss, 0.0)
        explained = np.maximum(self.total - rss, 0.0)
        return self._replace(rss=rss, explained=explained, rank=np.asarray(rank))

    @property
    def df_resid(self) -> Any:
        return self.n_observations - self.rank - self.absorbed_rank

    @property
    def df_model(self) -> Any:
        return self.rank - self.intercept

    @property
    def total(self) -> Any:
        """The sum of squares about the mean or the absorbed effects, or with neither about 0."""
        return self.explained + self.rss

    @property
    def variance(self) -> Any:
        return mean_square(self.rss, self.df_resid)

    @property
    def sigma(self) -> Any:
        return np.sqrt(self.variance)

    @property
    def within_r2(self) -> Any:
        """The share that the terms explain of what any absorbed effects leave."""
        return self.explained / self.total

    @property
    def grand_total(self) -> Any:
        """With the absorbed effects' part. They may leave nothing to explain."""
        if np.any(self.absorbed_squares):
            return np.nan_to_num(self.total) + self.absorbed_squares
        return self.total

    @property
    def r2(self) -> Any:
        if np.any(self.absorbed_squares):
            return (np.nan_to_num(self.explained) + self.absorbed_squares) / self.grand_total
        return self.within_r2

    @property
    def adj_r2(self) -> Any:
        df_total = self.n_observations - np.logical_or(self.intercept, self.absorbed_rank)
        return 1 - self.variance / mean_square(self.grand_total, df_total)

    @property
    def overall_test(self) -> FTest:
        """All the terms together."""
        return f_test(self.explained, self.df_model, self.variance, self.df_resid)

    @property
    def loglik(self) -> Any:
        rss = np.maximum(self.rss, self.least_rss)
        n = np.where(self.df_resid > 0, self.n_observations, np.nan)
        return log_likelihood(rss, n, self.log_weights)

    def criterion(self, name: str) -> Any:
        """AIC, AICc or BIC, by its name in lower case."""
        return -2 * self.loglik + penalty(name, self.rank + self.absorbed_rank, self.n_observations)

    @property
    def aic(self) -> Any:
        return self.criterion("aic")

    @property
    def aicc(self) -> Any:
        return self.criterion("aicc")

    @property
    def bic(self) -> Any:
        return self.criterion("bic")

    def cp(self, scope_variance: Any) -> Any:
        """Mallows' Cp, given the residual variance of the model with every term."""
        return np.maximum(self.rss, self.least_rss) / scope_variance + self.n_observations - 2 * self.df_resid
