"""Durbin and Watson's test, from sums over consecutive rows. U is the whitened design, and e the scaled residual."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import products

_EXACT_ROWS = 100  # below this, as in R's lmtest, the p-value is exact


class Run(NamedTuple):
    """The sums of some consecutive observations."""

    steps: Floats  # the cross-product of the differences of [U, e] from one to the next
    bends: float  # the sum of the squared second differences of U
    ends: Floats  # [U, e] for the first two and the last two, or for all where the test is exact


class DurbinWatson:
    """The test for a model of `n` observations. Its p-value is for positive autocorrelation."""

    def __init__(self, n: int, rank: int) -> None:
        self._n = n
        self._rank = rank
        self._is_exact = n < _EXACT_ROWS

    def _ends(self, series: Floats) -> Floats:
        if self._is_exact or series.shape[1] <= 4:
            return series
        return series[:, [0, 1, -2, -1]]

    def run(self, whitened: Floats, errors: Floats, copies: Floats | None) -> Run:
        series = np.vstack([whitened, errors])
        if copies is not None:
            if not self._is_exact:
                copies = np.minimum(copies, 2)  # a third copy adds no first or second difference
            series = np.repeat(series, copies.astype(np.int64), axis=1)
        steps = np.diff(series)
        bends = np.diff(steps[:-1])
        return Run(products(steps), float(np.einsum("ji,ji", bends, bends)), self._ends(series))

    def joined(self, a: Run, b: Run) -> Run:
        if a.ends.shape[1] == 0:
            return b
        if b.ends.shape[1] == 0:
            return a
        step = b.ends[:, 0] - a.ends[:, -1]
        seam = np.hstack([a.ends[:-1, -2:], b.ends[:-1, :2]])
        return Run(
            steps=a.steps + b.steps + np.outer(step, step),
            bends=a.bends + b.bends + np.sum(np.diff(seam, 2) ** 2),
            ends=self._ends(np.hstack([a.ends, b.ends])),
        )

    def test(self, whole: Run, sum_of_squares: float) -> tuple[float, float]:
        """The statistic and its p-value, given the sum of e²."""
        statistic = whole.steps[-1, -1] / sum_of_squares
        if self._is_exact:
            return statistic, self._exact_p(whole, statistic)
        return statistic, self._normal_p(whole, statistic)

    def _exact_p(self, whole: Run, statistic: float) -> float:
        if self._rank:
            residual_space = np.linalg.svd(whole.ends[:-1]).Vh[self._rank :]
        else:
            residual_space = np.eye(self._n)
        differences = np.diff(residual_space)
        return _chance_negative(np.linalg.eigvalsh(differences @ differences.T) - statistic)

    def _normal_p(self, whole: Run, statistic: float) -> float:
        """With the exact mean and variance. M makes residuals, and e'De is the sum of their squared differences."""
        n = self._n
        df = n - self._rank
        design_steps = whole.steps[:-1, :-1]  # U'DU
        first_step = np.diff(whole.ends[:-1, :2])
        last_step = np.diff(whole.ends[:-1, -2:])
        design_bends = whole.bends + np.sum(first_step**2) + np.sum(last_step**2)  # trace(U'D²U)

        trace = 2 * (n - 1) - design_steps.trace()  # of MD
        trace_of_square = 2 * (3 * n - 4) - 2 * design_bends + np.sum(design_steps**2)
        mean = trace / df
        variance = 2 * (trace_of_square - df * mean**2) / (df * (df + 2))
        return special.ndtr((statistic - mean) / np.sqrt(variance))


def _chance_negative(weights: Floats) -> float:
    """P(sum of weights x chi-squared(1) < 0), by Imhof's integral on a logarithmic scale."""
    if len(weights) < 2:
        return math.nan
    step = 0.02
    scaled = np.exp(np.arange(-45, 45, step))[:, None] * weights
    angles = np.arctan(scaled).sum(axis=1) / 2
    damping = np.exp(-np.log1p(scaled**2).sum(axis=1) / 4)
    integral = step * np.sum(np.sin(angles) * damping)
    return float(np.clip(0.5 - integral / math.pi, 0, 1))
