"""The studentized range: that of k standard normals, over an independent estimate s of their deviation.

SciPy has it too, but takes milliseconds for each value and loses a small p-value in 1 - cdf. Here the tail itself
is integrated, by the trapezium rule, which converges exponentially on these smooth and fast-decaying integrands.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from fastmlr_kernels.jit import Floats

_WIDEST = 20.0  # beyond this range, no two pairs exceed it together, to rounding
_DEGREE = 160
_NORMAL_STEP = 0.1
_DEVIATIONS = 9.0  # beyond which a normal density is rounding
_LOG_ROUNDING = 37.0
_VALUES_AT_ONCE = 1024


def _log_pair_tail(width: Floats) -> Floats:
    """log P(|Z1 - Z2| > width)."""
    return math.log(2) + special.log_ndtr(-width / math.sqrt(2))


def _range_tail(width: Floats, k: int) -> Floats:
    """P(range > width) = k ∫ φ(z) (Φ(z)^(k-1) - (Φ(z) - Φ(z - width))^(k-1)) dz, where z is the greatest."""
    z = width[:, None] / 2 + np.arange(-_DEVIATIONS, _DEVIATIONS, _NORMAL_STEP)
    below = special.ndtr(z)
    far_below = special.ndtr(z - width[:, None])
    with np.errstate(divide="ignore"):
        any_is_far = -np.expm1((k - 1) * np.log1p(-np.minimum(far_below / below, 1)))
    density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    return k * _NORMAL_STEP * np.sum(density * below ** (k - 1) * any_is_far, axis=1)


@functools.lru_cache(maxsize=64)
def _excess_series(k: int) -> Floats:
    """A Chebyshev series for the log of the range's tail over one pair's, which rises from 0 to log(k (k - 1) / 2)."""

    def excess(x: Any) -> Any:
        width = (x + 1) * (_WIDEST / 2)
        return np.log(_range_tail(width, k)) - _log_pair_tail(width)

    return np.asarray(chebyshev.chebinterpolate(excess, _DEGREE), float)


def _log_range_tail(width: Floats, k: int) -> Floats:
    x = np.minimum(width, _WIDEST) / (_WIDEST / 2) - 1
    return _log_pair_tail(width) + chebyshev.chebval(x, _excess_series(k))


def _log_density(u: Floats, df: float) -> Floats:
    """That of log s, but for a constant."""
    return df * (u - np.expm1(2 * u) / 2)


def _finite_tail(q: Floats, k: int, df: float) -> Floats:
    """∫ P(range > q s) over log s, on a grid about each integrand's own peak."""
    spread = 1 / math.sqrt(2 * df)
    step = min(spread / 2, 0.2 / math.log(2 * k))
    left = _DEVIATIONS * spread + _LOG_ROUNDING / df
    right = _DEVIATIONS * spread
    peak = -np.log1p(q**2 / (2 * df)) / 2  # for one pair; more pairs move it towards 0
    shift = min(-peak.min(), 2.0)
    u = peak[:, None] + np.arange(-left, shift + right, step)
    total = np.exp(_log_density(u, df) + _log_range_tail(q[:, None] * np.exp(u), k)).sum(axis=1)
    return total / np.exp(_log_density(np.arange(-left, right, step), df)).sum()


def tail(q: Floats, k: int, df: float) -> Floats:
    """P(studentized range > q)."""
    found = np.where(np.isposinf(q), 0.0, np.nan)
    if df > 0:
        finite = np.flatnonzero(np.isfinite(q))
        for start in range(0, len(finite), _VALUES_AT_ONCE):
            some = finite[start : start + _VALUES_AT_ONCE]
            found[some] = np.minimum(_finite_tail(np.minimum(q[some], 1e100), k, df), 1.0)
    return found


@functools.lru_cache(maxsize=256)
def quantile(level: float, k: int, df: float) -> float:
    """It lies between that of one pair and Bonferroni's. The tail's log is smooth there, so a series inverts it."""
    if not df > 0:
        return math.nan
    alpha = 1 - level
    least, most = -math.sqrt(2) * special.stdtrit(df, [alpha / 2, alpha / (k * (k - 1))])
    if k == 2 or alpha == 1:
        return float(least)

    def gap(log_q: Floats) -> Floats:
        return np.log(tail(np.exp(log_q), k, df) / alpha)

    series = chebyshev.Chebyshev.interpolate(gap, 48, np.log([least, most]))
    from scipy import optimize

    return math.exp(optimize.brentq(series, *series.domain, xtol=1e-14))
