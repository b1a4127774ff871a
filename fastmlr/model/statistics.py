"""Formulas that every table shares. Each takes numbers or arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from fastmlr.errors import require_probability

TIDY_COLUMNS = ("estimate", "se", "t", "p", "lower", "upper")


def ratio(top: Any, bottom: Any) -> Any:
    """top / bottom, which is infinite or NaN, without a warning, where the bottom is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def mean_square(sum_sq: Any, df: Any) -> Any:
    return np.where(np.greater(df, 0), ratio(sum_sq, df), np.nan)


def t_pvalue(t: Any, df: Any) -> Any:
    return 2 * special.stdtr(df, -abs(t))


def t_multiplier(level: float, df: float) -> float:
    """The half-width of a two-sided interval, in standard errors."""
    require_probability("level", level)
    return -float(special.stdtrit(df, (1 - level) / 2))


def tidy(estimate: Any, se: Any, df: Any, multiplier: Any, noise: Any = None) -> dict[str, Any]:
    """TIDY_COLUMNS. In a perfect fit, a coefficient whose square is below `noise` is not infinitely significant."""
    t, margin = estimate / se if noise is None else ratio(estimate * (estimate**2 >= noise), se), se * multiplier
    return dict(
        zip(TIDY_COLUMNS, (estimate, se, t, t_pvalue(t, df), estimate - margin, estimate + margin), strict=True)
    )


def f_test(sum_sq: Any, df: Any, variance: Any, df_resid: Any) -> tuple[Any, Any]:
    """(F, p) for a sum of squares against a residual variance."""
    f = ratio(mean_square(sum_sq, df), variance)
    return f, special.fdtrc(df, df_resid, f)


def log_likelihood(rss: Any, n: Any, log_weights: Any) -> Any:
    return (log_weights - n * (np.log(2 * math.pi / n * rss) + 1)) / 2


def penalty(criterion: str, rank: Any, n: Any) -> Any:
    """What AIC, AICc or BIC adds to -2 log L. Sigma counts as a parameter, as in R."""
    count = rank + 1
    if criterion == "aicc":
        return np.where(n > count + 1, 2 * count + ratio(2 * count * (count + 1), n - count - 1), np.nan)
    return count * (np.log(n) if criterion == "bic" else 2)
