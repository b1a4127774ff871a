"""What turns a transformed response's median into its mean, and how that depends on a row's weight.

A row's *excess* is its response over its median for a logarithm, and less its median for a square root. Duan's
smearing is the mean excess. Where weights are precisions, a light row has wider errors, and so a greater excess. But
it has not where they are sampling weights, nor where a response is the average of so many others. So the dependence
on 1 / weight is estimated from the rows, and is used only where they show it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastmlr.model.statistics import ratio
from fastmlr_kernels.jit import Floats, Ints

_BAND_BITS = 16  # of a weight's exponent and leading digits, which give 32 bands for each doubling
_BAND_WIDTH = 1 << (63 - _BAND_BITS)
_LEAST_SCORE = 1.645  # the one-sided 5% point of the test that light rows have a greater excess
_MOST_LOG_RATIO = 50.0  # between the factors of the lightest and the heaviest rows
_HALVINGS = 60
_ROUNDING = 1e-12


class Smearing(NamedTuple):
    """Each field is a number, or has one for each group or row.

    Attributes:
        average: For a logarithm, the weighted mean of the residuals' antilogs. For a root, that of their squares.
        slope: How fast it rises with 1 / weight; for a logarithm, how fast its log does.
        pivot: The 1 / weight at which it is the average.
        least, most: The range of 1 / weight in the fit, beyond which it changes no further.
    """

    average: Any
    slope: Any = 0.0
    pivot: Any = 0.0
    least: Any = 0.0
    most: Any = 0.0

    def at(self, weights: Floats, is_log: bool) -> Smearing:
        """That of some rows. One whose weight is missing or 0 has the average."""
        inverses = np.clip(ratio(1.0, weights), self.least, self.most)
        rise = np.where(weights > 0, self.slope * (inverses - self.pivot), 0.0)
        if is_log:
            return Smearing(self.average * np.exp(rise))
        return Smearing(self.average + rise)


class Bands(NamedTuple):
    """Sums over the observations of each group that have nearly the same weight."""

    keys: Ints  # the group, and below it the leading bits of the weight
    counts: Floats
    weights: Floats
    excesses: Floats
    weighted_excesses: Floats
    squared_excesses: Floats

    @classmethod
    def of_rows(cls, groups: Ints | None, excesses: Floats, weights: Floats | None, copies: Floats | None) -> Bands:
        """Without groups, the rows are all in the first."""
        totals = excesses if copies is None else copies * excesses
        if weights is None:
            return cls._of_equal_weights(groups, totals, copies)
        keys = (weights.view(np.int64) + _BAND_WIDTH // 3) // _BAND_WIDTH  # so that no round weight is on an edge
        if groups is not None:
            keys |= groups.astype(np.int64) << _BAND_BITS
        if copies is None:
            copies = np.ones(len(weights))
        return cls(keys, copies, copies * weights, totals, totals * weights, totals * excesses).merged()

    @classmethod
    def _of_equal_weights(cls, groups: Ints | None, totals: Floats, copies: Floats | None) -> Bands:
        """Each group has one band, so there is nothing to test, and no squares are needed."""
        if groups is None:
            keys = np.zeros(min(len(totals), 1), np.int64)
            counts = np.full(len(keys), len(totals) if copies is None else copies.sum(), float)
            sums = np.full(len(keys), totals.sum())
        else:
            keys, codes = _numbered(groups.astype(np.int64))
            counts = np.bincount(codes, copies).astype(float)
            sums = np.bincount(codes, totals).astype(float)
        return cls(keys << _BAND_BITS, counts, counts, sums, sums, np.zeros(len(keys)))

    def joined(self, *others: Bands) -> Bands:
        if not others:
            return self
        return Bands._make(map(np.concatenate, zip(self, *others, strict=True))).merged()

    def merged(self) -> Bands:
        keys, codes = _numbered(self.keys)
        return Bands(keys, *(np.bincount(codes, sums, len(keys)).astype(float) for sums in self[1:]))


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, and each one's place among them."""
    if len(keys) == 0 or np.ptp(keys) > len(keys):
        return np.unique(keys, return_inverse=True)
    least = keys.min()
    is_present = np.bincount(keys - least) > 0  # counting is quicker than sorting
    return least + np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys - least]


class _Groups:
    """The bands of some groups. Each result has a value for each group."""

    def __init__(self, bands: Bands, n_groups: int) -> None:
        self._bands = bands
        self._n_groups = n_groups
        self._of_band = bands.keys >> _BAND_BITS
        self._inverses = bands.counts / bands.weights
        self._count = self._total(bands.counts)
        self._weight = self._total(bands.weights)
        self._average = ratio(self._total(bands.weighted_excesses), self._weight)
        self._surplus = self._total(bands.excesses) - self._count * self._average
        self._most = np.zeros(n_groups)
        np.maximum.at(self._most, self._of_band, self._inverses)
        self._least = self._most.copy()
        np.minimum.at(self._least, self._of_band, self._inverses)

    def _total(self, values: Floats) -> Floats:
        return np.bincount(self._of_band, values, self._n_groups).astype(float)

    def _is_rising(self) -> Any:
        """The score test. The surplus is the sum of (1 - weight / mean weight) (excess - average)."""
        has_several_weights = self._least < self._most
        if not has_several_weights.any():
            return has_several_weights
        bands = self._bands
        average = self._average[self._of_band]
        lightness = 1 - (self._count / self._weight)[self._of_band] / self._inverses
        squares = bands.squared_excesses - 2 * average * bands.excesses + bands.counts * average**2
        spread = np.sqrt(self._total(lightness**2 * squares))
        is_beyond_rounding = self._surplus > _ROUNDING * self._count * np.abs(self._average)
        return has_several_weights & is_beyond_rounding & (self._surplus > _LEAST_SCORE * spread)

    def _factors(self, slope: Floats) -> Floats:
        return np.exp(slope[self._of_band] * self._inverses)

    def _slope_of_logs(self) -> Floats:
        """By bisection: the factors' mean over their weighted mean is that of the excesses."""
        bands = self._bands
        wanted = self._total(bands.excesses) / self._total(bands.weighted_excesses)
        slope = np.zeros(self._n_groups)
        step = _MOST_LOG_RATIO / self._most
        for _ in range(_HALVINGS):
            step = step / 2
            factors = self._factors(slope + step)
            is_too_flat = self._total(bands.counts * factors) < wanted * self._total(bands.weights * factors)
            slope[is_too_flat] += step[is_too_flat]
        return slope

    def of_logarithm(self) -> Smearing:
        slope = np.zeros(self._n_groups)
        pivot = np.zeros(self._n_groups)
        is_rising = self._is_rising()
        if is_rising.any():
            slope[is_rising] = self._slope_of_logs()[is_rising]
            mean_factor = self._total(self._bands.weights * self._factors(slope)) / self._weight
            np.divide(np.log(mean_factor), slope, out=pivot, where=slope > 0)
        return Smearing(self._average, slope, pivot, self._least, self._most)

    def of_root(self, mean_squares: Floats) -> Smearing:
        pivot = self._count / self._weight
        spread = self._total(self._bands.counts * self._inverses) - self._count * pivot
        slope = np.where(self._is_rising(), self._surplus / spread, 0.0)
        return Smearing(mean_squares, slope, pivot, self._least, self._most)


def smearing_of(bands: Bands, mean_squares: Floats, is_log: bool) -> Smearing:
    """For each group, such that its rows' total excess is right both with their weights and without.

    Args:
        mean_squares: The weighted mean of each group's squared residuals.
    """
    with np.errstate(all="ignore"):  # a group may have no fit
        groups = _Groups(bands, len(mean_squares))
        return groups.of_logarithm() if is_log else groups.of_root(mean_squares)
