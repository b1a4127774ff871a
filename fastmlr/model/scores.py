"""The passes behind robust errors, which sum the rows' scores.

A row z is whitened as u = A z, where A'A = inv(X'X), so that no conditioning enters. Its leverage is u'u, and its
score is u times its weighted residual. The *meat* is the covariance of the scores' total.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastmlr.model.isolated import NEARLY_FULL_LEVERAGE, full_leverage
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.products import products

_COPIES_AT_ONCE = 1 << 16


class Scores:
    """A model's scores. A row of leverage 1 has none. It holds no rows, so that it can be sent to a worker."""

    def __init__(self, factor: Factor) -> None:
        self._factor = factor

    @cached_property
    def _full_leverage(self) -> float:
        return full_leverage(self._factor)

    def rows(self, sample: Sample, *, ordered: bool, also: tuple[str, ...] = ()) -> OwnRows:
        wanted = Wanted(linear={"whitened": self._factor.inverse_root()})
        return OwnRows(sample, sample.design.formula, self._factor, wanted, also=also, ordered=ordered)

    def _doubtful_rows(self, used: UsedRows) -> Ints:
        """Those whose leverage could be 1, which leaves next to no residual, and that bear on the coefficients."""
        factor = self._factor
        largest = math.sqrt((1 - self._full_leverage) * factor.rss) + math.sqrt(factor.floors[-1])
        rows = np.flatnonzero(np.abs(used.weighted_residuals) <= largest)
        whitened = used["whitened"][:, rows]
        least = max(1 - NEARLY_FULL_LEVERAGE, used.absorbed.least_room)
        return rows[np.einsum("ji,ji->i", whitened, whitened) > least]

    def errors_of(self, used: UsedRows, leverage_power: float = 0) -> tuple[Floats, dict[int, Floats]]:
        """e / (1 - leverage) ** leverage_power, which times used["whitened"] gives the scores.

        Also, by position, the direction of each row of leverage 1 that bears on the coefficients.
        """
        errors = used.weighted_residuals
        rows: Ints | slice = slice(None)
        if used.absorbed_levels and not leverage_power:  # the effects' leverage is slow to find
            rows = self._doubtful_rows(used)
            if not len(rows):
                return errors, {}
        whitened = used["whitened"][:, rows]
        leverage = own = np.einsum("ji,ji->i", whitened, whitened)
        if used.absorbed_levels:
            leverage = own + used.effect_leverage(rows)
        if leverage_power:
            errors /= (1 - leverage) ** leverage_power
        if leverage.max(initial=0.0) <= NEARLY_FULL_LEVERAGE:
            return errors, {}

        is_isolated = leverage > self._full_leverage
        places = np.arange(len(used))[rows]
        errors[places[is_isolated]] = 0
        is_isolated &= own > 1 - NEARLY_FULL_LEVERAGE  # a singleton's leverage is all its effect's
        directions = whitened.T[is_isolated] / np.sqrt(own[is_isolated, None])
        return errors, dict(zip(used.positions[places[is_isolated]].tolist(), directions, strict=True))

    def of(
        self, used: UsedRows, times: Floats | None = None, leverage_power: float = 0
    ) -> tuple[Floats, dict[int, Floats]]:
        """The scores (rank, rows), multiplied by `times`, and the isolated rows."""
        errors, isolated = self.errors_of(used, leverage_power)
        scores = used["whitened"]
        scores *= errors if times is None else errors * times  # in place: it is the largest array of the pass
        return scores, isolated

    def independent_meat(self, sample: Sample, leverage_power: float) -> tuple[Floats, dict[int, Floats]]:
        """The sum of s s' over the observations, and the isolated rows."""

        def of_slice(used: UsedRows) -> tuple[Floats, dict[int, Floats]]:
            root_copies = None if used.copies is None else np.sqrt(used.copies)
            scores, isolated = self.of(used, root_copies, leverage_power)
            return products(scores), isolated

        meat = np.zeros((self._factor.rank, self._factor.rank))
        all_isolated: dict[int, Floats] = {}
        for part, isolated in self.rows(sample, ordered=False).map(of_slice):
            meat += part
            all_isolated |= isolated
        return meat, all_isolated

    def autocorrelated_meat(self, sample: Sample, lags: int) -> tuple[Floats, dict[int, Floats]]:
        """With Bartlett's weights, which give the cross-product of moving sums of lags + 1 scores, over lags + 1."""
        window = lags + 1
        moving = _MovingSums(self._factor.rank, window)
        all_isolated: dict[int, Floats] = {}
        for (scores, isolated), copies in self.rows(sample, ordered=True).map(
            lambda used: (self.of(used), used.copies)
        ):
            all_isolated |= isolated
            if copies is None:
                moving.add(scores)
            else:
                moving.add_copies(scores, copies)
        moving.add(np.zeros((self._factor.rank, lags)))  # the windows that run off the end
        return moving.cross_product / window, all_isolated


class _MovingSums:
    """The cross-product of the sums over every window of consecutive scores, as the scores arrive."""

    def __init__(self, rank: int, window: int) -> None:
        self.cross_product = np.zeros((rank, rank))
        self._window = window
        self._latest = np.zeros((rank, window))

    def add(self, scores: Floats) -> None:
        window = self._window
        joined = np.concatenate([self._latest, scores], axis=1)
        running = joined.cumsum(axis=1)
        self.cross_product += products(running[:, window:] - running[:, :-window])
        self._latest = joined[:, -window:]

    def add_copies(self, scores: Floats, copies: Floats) -> None:
        """As if each row were repeated. Once a row fills the window, each further copy gives the same sum."""
        written_out = np.minimum(copies, self._window).astype(np.int64)
        self.cross_product += products(self._window * scores * np.sqrt(copies - written_out))
        for rows in _runs(written_out):
            self.add(np.repeat(scores[:, rows], written_out[rows], axis=1))


def _runs(copies: Ints) -> Iterator[slice]:
    """Consecutive rows, with few enough copies between them to be written out."""
    run_numbers = copies.cumsum() // _COPIES_AT_ONCE
    starts = np.flatnonzero(np.diff(run_numbers, prepend=-1)).tolist()
    for start, stop in itertools.pairwise([*starts, len(copies)]):
        yield slice(start, stop)
