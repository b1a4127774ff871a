"""Tests of the errors' constant variance, independence and normality, and of the model's form."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmlr.errors import DataError
from fastmlr.model import statistics
from fastmlr.model.fit import Fit, require_fit
from fastmlr.model.prediction import fitted_forms
from fastmlr.solve.per_row import Used, map_own_rows
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import products

TESTS = ("Breusch-Pagan", "Durbin-Watson", "Jarque-Bera", "RESET")
_EXACT_ROWS = 100  # below this, as in R's lmtest, Durbin-Watson's p-value is exact


class _Sums(NamedTuple):
    """Cross-products. U is the whitened design, and e the weighted residual over sigma."""

    variance: Floats  # of 1, U without its weights, and e²
    form: Floats  # of U, the fitted value squared and cubed, and e
    moments: Floats  # the sums of e to the powers 0 to 4
    steps: Floats  # of the differences of [U, e] from row to row
    bends: float  # the sum of the squared second differences of U
    ends: Floats  # [U, e] in the first and last two rows, or in all of them if they are few


def _of_slice(used: Used, sigma: float, centre: float, spread: float, keep_all: bool) -> _Sums:
    root, whitened, e = used.values[0], used.values[3:], used.values[1] / sigma
    fitted, series = (used.values[2] / root - centre) / spread, np.vstack([whitened, e])
    steps, squares = np.diff(series), e * e
    bends = np.diff(steps[:-1])
    return _Sums(
        variance=products(np.vstack([np.ones_like(e), whitened / root, squares])),
        form=products(np.vstack([whitened, root * fitted * fitted, root * fitted * fitted * fitted, e])),
        moments=np.array([len(e), e.sum(), squares.sum(), (squares * e).sum(), (squares * squares).sum()]),
        steps=products(steps),
        bends=float(np.einsum("ji,ji", bends, bends)),
        ends=series if keep_all else _ends(series),
    )


def _ends(series: Floats) -> Floats:
    return series if series.shape[1] <= 4 else series[:, [0, 1, -2, -1]]


def _joined(a: _Sums, b: _Sums, keep_all: bool) -> _Sums:
    if not (a.moments[0] and b.moments[0]):
        return a if a.moments[0] else b
    step, seam = b.ends[:, 0] - a.ends[:, -1], np.hstack([a.ends[:-1, -2:], b.ends[:-1, :2]])
    steps, bends = a.steps + b.steps + np.outer(step, step), a.bends + b.bends + (np.diff(seam, 2) ** 2).sum()
    series = np.hstack([a.ends, b.ends])
    return _Sums(
        a.variance + b.variance,
        a.form + b.form,
        a.moments + b.moments,
        steps,
        bends,
        series if keep_all else _ends(series),
    )


def _gain(gram: Floats, given: int, tolerance: float) -> tuple[int, float, float]:
    """Regress the last variable on the others. (rank, sum of squares) beyond the first `given`, and the RSS."""
    gram, sizes, rank, explained = gram.copy(), gram.diagonal().copy(), 0, 0.0
    for k in range(len(gram) - 1):
        if gram[k, k] > tolerance * sizes[k]:
            if k >= given:
                rank, explained = rank + 1, explained + gram[k, -1] ** 2 / gram[k, k]
            gram[k + 1 :, k + 1 :] -= np.outer(gram[k, k + 1 :], gram[k, k + 1 :] / gram[k, k])
    return rank, explained, gram[-1, -1]


def _breusch_pagan(sums: _Sums) -> tuple[float, float]:
    df, explained, rest = _gain(sums.variance, 1, 1e-11)
    statistic = sums.moments[0] * explained / (explained + rest) if df else math.nan
    return statistic, special.chdtrc(df, statistic)


def _durbin_watson(sums: _Sums, n: int, rank: int) -> tuple[float, float]:
    """The p-value is for positive autocorrelation."""
    statistic, df = sums.steps[-1, -1] / sums.moments[2], n - rank
    if n < _EXACT_ROWS:
        differences = np.diff(np.linalg.svd(sums.ends[:-1])[2][rank:] if rank else np.eye(n))
        return statistic, _chance_negative(np.linalg.eigvalsh(differences @ differences.T) - statistic)
    steps, first, last = sums.steps[:-1, :-1], np.diff(sums.ends[:-1, :2]), np.diff(sums.ends[:-1, -2:])
    mean = (2 * (n - 1) - steps.trace()) / df
    squares = 2 * (3 * n - 4) - 2 * (sums.bends + (first**2).sum() + (last**2).sum()) + (steps**2).sum()
    return statistic, special.ndtr((statistic - mean) / math.sqrt(2 * (squares - df * mean**2) / (df * (df + 2))))


def _chance_negative(weights: Floats) -> float:
    """P(sum of weights x chi-squared(1) < 0), by Imhof's integral on a logarithmic scale."""
    if len(weights) < 2:
        return math.nan
    step = 0.02
    scaled = np.exp(np.arange(-45, 45, step))[:, None] * weights
    heights = np.sin(np.arctan(scaled).sum(axis=1) / 2) * np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    return float(np.clip(0.5 - step * heights.sum() / math.pi, 0, 1))


def _jarque_bera(sums: _Sums) -> tuple[float, float]:
    n, (_, mean, second, third, fourth) = sums.moments[0], sums.moments / sums.moments[0]
    variance = second - mean**2
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    statistic = n * (skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)
    return statistic, special.chdtrc(2, statistic)


def check(fit: Fit) -> Table:
    """`test statistic p` for Breusch-Pagan (studentized), Durbin-Watson, Jarque-Bera and RESET.

    A weighted fit is judged by its weighted residuals. Durbin-Watson takes the rows in their order.
    """
    require_fit(fit, "check")
    if fit.perfect:
        raise DataError("The fit is perfect, so there are no errors to check.")
    factor, total, keep_all = fit._factor, None, fit.nobs < _EXACT_ROWS
    weight, y = factor.cross.gram[0, 0, 0], factor.coding.columns[-1]
    # Centring keeps the powers apart, and changes nothing where the model spans 1 and the fitted value.
    is_centred = fit._formula.intercept and not fit._formula.offsets
    centre = factor.cross.shift[y] + factor.cross.gram[0, y, 0] / weight if is_centred else 0.0
    spread = math.sqrt((fit._explained + fit.rss) / weight)
    forms = fitted_forms(fit, [factor.inverse_root()])
    for part in map_own_rows(
        fit._sample, factor, forms, lambda used: _of_slice(used, fit.sigma, centre, spread, keep_all)
    ):
        total = part if total is None else _joined(total, part, keep_all)
    assert total is not None
    with np.errstate(all="ignore"):
        df, explained, rest = _gain(total.form, fit.rank, 1e-12)
        reset = statistics.f_test(explained, df, statistics.mean_square(rest, fit.df_resid - df), fit.df_resid - df)
        results = _breusch_pagan(total), _durbin_watson(total, fit.nobs, fit.rank), _jarque_bera(total), reset
    statistic, p = np.array(results, float).T
    return Table({"test": TESTS, "statistic": statistic, "p": p})
