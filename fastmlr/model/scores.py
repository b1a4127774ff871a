"""The passes behind robust errors, which sum the rows' scores.

A row z is whitened as u = A z, where A'A = inv(X'X), so that no conditioning enters. Its leverage is u'u, and its
score is u times its weighted residual. The *meat* is the covariance of the scores' total.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import Kind
from fastmlr.data.levels import Encoded, Label, encode, matched
from fastmlr.data.sources import Source
from fastmlr.errors import DataError
from fastmlr.model.isolated import NEARLY_FULL_LEVERAGE, full_leverage
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.products import products, sum_by_code

_COPIES_AT_ONCE = 1 << 16


class Scores:
    """One pass over a model's scores. A row of leverage 1 has none, and is remembered instead.

    Attributes:
        isolated: The whitened rows of leverage 1 that the pass has met, by position.
    """

    def __init__(self, sample: Sample, factor: Factor) -> None:
        self._sample = sample
        self._factor = factor
        self.isolated: dict[int, Floats] = {}

    @cached_property
    def _full_leverage(self) -> float:
        return full_leverage(self._factor)

    def _rows(self, *, ordered: bool, also: tuple[str, ...] = ()) -> OwnRows:
        wanted = Wanted(linear={"whitened": self._factor.inverse_root()})
        return OwnRows(self._sample, self._sample.design.formula, self._factor, wanted, also=also, ordered=ordered)

    def _of(self, used: UsedRows, times: Floats | None = None, leverage_power: float = 0) -> Floats:
        """(rank, rows): u e / (1 - leverage) ** leverage_power, multiplied by `times`."""
        whitened = used["whitened"]
        leverage = np.einsum("ji,ji->i", whitened, whitened)
        errors = used.weighted_residuals.copy()
        if leverage_power:
            errors /= (1 - leverage) ** leverage_power
        if times is not None:
            errors *= times
        if (leverage > NEARLY_FULL_LEVERAGE).any():
            isolated = np.flatnonzero(leverage > self._full_leverage)
            errors[isolated] = 0
            self.isolated.update(zip(used.positions[isolated].tolist(), whitened.T[isolated], strict=True))
        whitened *= errors  # in place: it is the largest array of the pass
        return whitened

    def independent_meat(self, leverage_power: float) -> Floats:
        """The sum of s s' over the observations."""

        def of_slice(used: UsedRows) -> Floats:
            root_copies = None if used.copies is None else np.sqrt(used.copies)
            return products(self._of(used, root_copies, leverage_power))

        meat = np.zeros((self._factor.rank, self._factor.rank))
        for part in self._rows(ordered=False).map(of_slice):
            meat += part
        return meat

    def autocorrelated_meat(self, lags: int) -> Floats:
        """With Bartlett's weights, which give the cross-product of moving sums of lags + 1 scores, over lags + 1."""
        window = lags + 1
        moving = _MovingSums(self._factor.rank, window)
        for scores, copies in self._rows(ordered=True).map(lambda used: (self._of(used), used.copies)):
            if copies is None:
                moving.add(scores)
            else:
                moving.add_copies(scores, copies)
        moving.add(np.zeros((self._factor.rank, lags)))  # the windows that run off the end
        return moving.cross_product / window

    def cluster_totals(self, name: str) -> Floats:
        """(clusters, rank): the sum of the scores of the rows that share each value of a column."""
        sources = self._sample.rows.sources
        kinds = [source.scan((name,), frozenset([name]))[0][0] for source in sources]
        source_ends = list(itertools.accumulate(_length(source, name) for source in sources[:-1]))
        by_source = [_Totals(self._factor.rank) for _ in sources]
        for part in self._rows(ordered=False, also=(name,)).map(lambda used: self._by_cluster(used, name)):
            if part.gap is not None:
                raise DataError(
                    f"The cluster {name!r} is missing in row {part.gap} (counting from 0), which the fit uses."
                )
            by_source[bisect.bisect_right(source_ends, part.first_position)].add(part.labels, part.totals)
        if len(sources) == 1:
            return by_source[0].values()
        return _across_sources(by_source, kinds, self._factor.rank)

    def _by_cluster(self, used: UsedRows, name: str) -> _SliceTotals:
        encoded = encode(used.column(name))
        codes = encoded.whole_codes(-1)[used.kept]
        gaps = np.flatnonzero(codes < 0)
        if len(gaps):
            return _SliceTotals(used.first_position, [], np.empty(0), int(used.positions[gaps[0]]))
        totals = np.zeros((len(encoded.levels), self._factor.rank))
        sum_by_code(self._of(used, used.copies), codes, totals)
        labels = list(encoded.levels)
        present = np.flatnonzero(np.bincount(codes))
        if len(present) < len(labels):
            labels = [labels[code] for code in present]
        return _SliceTotals(used.first_position, labels, totals[present], None)


class _SliceTotals(NamedTuple):
    first_position: int
    labels: list[Label]
    totals: Floats
    gap: int | None  # the position of a row that has no cluster


class _Totals:
    """Running totals of scores, by label."""

    def __init__(self, rank: int) -> None:
        self.places: dict[Label, int] = {}
        self._totals = np.zeros((0, rank))

    def add(self, labels: Sequence[Label], totals: Floats) -> None:
        """The labels are distinct."""
        places = [self.places.setdefault(label, len(self.places)) for label in labels]
        if len(self.places) > len(self._totals):
            room = np.zeros((len(self.places), self._totals.shape[1]))
            self._totals = np.concatenate([self._totals, room])
        self._totals[places] += totals

    def values(self) -> Floats:
        return self._totals[: len(self.places)]


def _length(source: Source, name: str) -> int:
    if source.traits.n_rows is not None:
        return source.traits.n_rows
    _, batches = source.scan((name,), frozenset([name]))
    return sum(batch.n_rows for batch in batches)


def _across_sources(by_source: list[_Totals], kinds: list[Kind], rank: int) -> Floats:
    """After `add_rows`, one cluster may be 2 in a frame and "2" in a file."""
    whole = _Totals(rank)
    for own, kind in zip(by_source, kinds, strict=True):
        encoded = Encoded(np.arange(float(len(own.places))), own.places)
        if kind == "codes":
            encoded = encoded.as_codes()
        whole.add(matched(encoded.levels, whole.places), own.values())
    return whole.values()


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
