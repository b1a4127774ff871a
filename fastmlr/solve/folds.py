"""Deal a sample's observations into folds, and keep a cross-product for each in one pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.errors import DataError, RowsUnavailableError
from fastmlr.solve.cross_product import CrossProduct, require_room
from fastmlr.solve.groups import of_groups
from fastmlr.solve.own_rows import OwnRows
from fastmlr.solve.per_row import DATA_CHANGED
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample
from fastmlr_kernels.jit import Floats, Ints

_SHUFFLED_AT_ONCE = 1 << 16


class Dealt(NamedTuple):
    """Shares of some rows. A row with several copies may have a share in each fold."""

    rows: Ints
    folds: Ints
    copies: Floats | None  # None where every share is one copy


class Dealer:
    """Deals observations into folds of equal size, shuffled in runs so that memory stays bounded."""

    def __init__(self, n_observations: int, n_folds: int, seed: int) -> None:
        self.n_folds = n_folds
        self._n_observations = n_observations
        self._seed = seed
        self._run_length = n_folds * -(-_SHUFFLED_AT_ONCE // n_folds)

    def _run(self, number: int) -> Ints:
        left = max(self._n_observations - number * self._run_length, 0)
        rng = np.random.default_rng([self._seed, number])
        return rng.permutation(min(self._run_length, left)) % self.n_folds

    def deal(self, first: int, n_rows: int, copies: Floats | None) -> Dealt:
        """The folds of some consecutive used rows, which have `first` observations before them."""
        if copies is not None:
            return self._deal_copies(first, copies.astype(np.int64))
        if first + n_rows > self._n_observations:
            raise RowsUnavailableError(DATA_CHANGED)
        numbers = range(first // self._run_length, (first + n_rows) // self._run_length + 1)
        runs = np.concatenate([self._run(number) for number in numbers])
        return Dealt(np.arange(n_rows), runs[first % self._run_length :][:n_rows], None)

    def _deal_copies(self, first: int, copies: Ints) -> Dealt:
        """As the repeated rows would be dealt. A run within one row is even, so it need not be shuffled."""
        length = self._run_length
        bounds = first + np.append(0, copies.cumsum())
        if bounds[-1] > self._n_observations:
            raise RowsUnavailableError(DATA_CHANGED)
        keys = []
        counts = []

        whole_runs = np.maximum(bounds[1:] // length - -(-bounds[:-1] // length), 0)
        for row in np.flatnonzero(whole_runs):
            keys.append(row * self.n_folds + np.arange(self.n_folds))
            counts.append(np.full(self.n_folds, whole_runs[row] * (length // self.n_folds)))

        for number in np.unique(bounds[bounds % length > 0] // length).tolist():
            start = max(number * length, first)
            stop = min((number + 1) * length, int(bounds[-1]))
            rows = bounds.searchsorted(np.arange(start, stop), "right") - 1
            folds = self._run(number)[start - number * length : stop - number * length]
            own_keys, own_counts = np.unique(rows * self.n_folds + folds, return_counts=True)
            keys.append(own_keys)
            counts.append(own_counts)

        nothing = np.empty(0, np.int64)
        distinct, which = np.unique(np.concatenate([nothing, *keys]), return_inverse=True)
        totals = np.bincount(which, np.concatenate([nothing, *counts]), len(distinct))
        return Dealt(distinct // self.n_folds, distinct % self.n_folds, totals.astype(np.float64))


class Fold(NamedTuple):
    held_out: CrossProduct  # in the shift and layout of `training.framed`
    training: Sample


def each_fold(sample: Sample, dealer: Dealer) -> Iterator[Fold]:
    """Each fold, with the sample of all the others. The rows are read once."""
    held_out = _fold_products(sample, dealer)
    for fold, others in zip(held_out, _all_but_each(held_out, held_out[0].emptied(), sample), strict=True):
        yield Fold(fold, Sample(sample.wiring, others, Rows(()), sample.settings))


def _fold_products(sample: Sample, dealer: Dealer) -> list[CrossProduct]:
    whole, threads, count = sample.framed, sample.settings.threads, dealer.n_folds
    sample.rows.require_readable()
    require_room(count, len(whole.noise))
    used = np.concatenate(list(OwnRows(sample, sample.design.formula, sample.factor).map(lambda u: u.positions)))

    def grouping(batch: Batch, start: int, stop: int, origin: int) -> tuple[Ints, Sequence[int]]:
        low, high = used.searchsorted([origin, origin + stop - start]).tolist()
        codes = np.full(stop - start, -1)
        codes[used[low:high] - origin] = dealer.deal(low, high - low, None).folds
        return codes, range(count)

    try:
        groups = of_groups([sample.wiring], sample.rows.batches(sample.design, threads), grouping, True, threads)
    except DataError as error:
        raise RowsUnavailableError(f"The data is gone or has changed since the fit. {error}") from None
    folds, products = [whole.emptied() for _ in range(count)], groups.products[0]
    for key, number in groups.numbers.items() if products and not products.faults else ():
        folds[int(key)].absorb(products.cross(number, int(groups.sizes[number]), True), sample.design)  # type: ignore[call-overload, union-attr]
    return folds


def _all_but_each(folds: list[CrossProduct], outside: CrossProduct, sample: Sample) -> Iterator[CrossProduct]:
    """`outside` plus all the folds but one, for each in turn. Nothing is subtracted, so nothing cancels."""
    if len(folds) == 1:
        yield outside
        return
    halves = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    for own, other in halves, halves[::-1]:
        total = outside.copy()
        for fold in other:
            total.absorb(fold, sample.design)
        yield from _all_but_each(own, total, sample)
