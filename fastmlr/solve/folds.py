"""Deal a sample's observations into folds, and keep a cross-product for each in one pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column
from fastmlr.data.labels import Label
from fastmlr.data.levels import encode
from fastmlr.errors import FastmlrError, RowsUnavailableError
from fastmlr.solve.accumulation import of_segments
from fastmlr.solve.cross_product import MAX_BYTES, CrossProduct, require_room
from fastmlr.solve.forms import ROOT_WEIGHTS, Forms, evaluate
from fastmlr.solve.grouped_pass import Assignment, Census, Run, runs_of
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import BatchReader
from fastmlr.solve.rows import NO_ROWS, CountedBatches
from fastmlr.solve.running_total import RunningTotal, all_but_each
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice
from fastmlr.solve.verification import DATA_CHANGED, as_changed_data
from fastmlr.threads import ordered_map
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


class FoldColumn:
    """A column whose values are the folds. They are numbered as they are met."""

    def __init__(self, sample: Sample, name: str, most_folds: int) -> None:
        sample.rows.require_readable()
        self.name = name
        self.numbers: dict[Label, int] = {}
        self._most_folds = most_folds
        self._width = sample.cross.width
        (kind,), _ = sample.rows.sources[0].scan((name,), frozenset([name]))
        self._kind = sample.design.kinds.get(name, kind)

    @property
    def n_folds(self) -> int:
        return len(self.numbers)

    def folds_of(self, column: Column, used: Ints | slice, first_position: int) -> Ints:
        """For the used rows of a slice. Its errors are not DataErrors, which a pass takes for a change in the rows."""
        encoded = encode(column, self._kind)
        codes = encoded.whole_codes(-1)[used]
        if (codes < 0).any():
            row = first_position + np.arange(len(column))[used][np.argmax(codes < 0)]
            raise FastmlrError(f"{self.name!r} is missing in row {row} (counting from 0), so that row has no fold.")
        labels = list(encoded.levels)
        numbers = np.zeros(len(labels), np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            numbers[code] = self.numbers.setdefault(labels[code], len(self.numbers))
        most = min(self._most_folds, MAX_BYTES // (16 * self._width**2))
        if len(self.numbers) > most:
            raise FastmlrError(f"{self.name!r} has over {most:,} values, which is the limit on this model's folds.")
        return numbers[codes]


class Fold(NamedTuple):
    held_out: CrossProduct  # in the shift and layout of `training.framed`
    training: Sample


def each_fold(sample: Sample, folding: Dealer | FoldColumn) -> Iterator[Fold]:
    """Each fold, with the sample of all the others. The rows are read once, in whatever order they come."""
    held_out = _fold_products(sample, folding)
    if folding.n_folds < 2:
        raise FastmlrError("The rows that the model uses are all in one fold. There must be at least two.")
    for number, others in enumerate(all_but_each(held_out, sample.design)):
        yield Fold(held_out.of_set(number), Sample(sample.plan, others, NO_ROWS, sample.settings))


class _FoldOfRow:
    """A grouping that deals the rows which the sample uses, as they come."""

    def __init__(self, sample: Sample, plan: ReadingPlan, folding: Dealer | FoldColumn) -> None:
        self._plan = plan
        self._sample = sample
        self._folding = folding
        self._n_dealt = 0
        cross = sample.cross
        self._only_weights = Forms(cross.shift, {"nothing": np.zeros((0, cross.width))}, {})

    def _used(self, rows: Slice) -> tuple[Ints, Floats | None]:
        """The rows of a slice that are used, and their copies."""
        cross = self._sample.cross
        if cross.n_used == cross.n_rows == cross.n_observations:
            return np.arange(rows.n_rows), None
        values, copies, _ = evaluate(rows, self._only_weights)
        used = np.flatnonzero(values[self._only_weights.places[ROOT_WEIGHTS]])
        if copies is None or self._sample.design.rules.frequencies is None:
            return used, None
        return used, copies[used]

    def assign(self, batch: Batch, start: int, stop: int, origin: int) -> Assignment:
        reader = BatchReader(self._plan, batch, origin, self._sample.rows.removed)
        used, copies = self._used(Slice(reader, start, stop))
        if isinstance(self._folding, FoldColumn):
            column = batch.part_of_column(self._folding.name, start, stop)
            folds = self._folding.folds_of(column, used, origin + start)
            return Assignment(folds, range(self._folding.n_folds), None if len(used) == stop - start else used)
        dealt = self._folding.deal(self._n_dealt, len(used), copies)
        self._n_dealt += len(used) if copies is None else int(copies.sum())
        is_every_row = copies is None and len(used) == stop - start
        rows = None if is_every_row else used[dealt.rows]
        return Assignment(dealt.folds, range(self._folding.n_folds), rows, dealt.copies)


def _fold_products(sample: Sample, folding: Dealer | FoldColumn) -> CrossProduct:
    """A stack of each fold's rows, in the shift and layout of the whole."""
    whole = sample.framed
    design = sample.design
    threads = sample.settings.threads
    sample.rows.require_readable()
    also: tuple[str, ...] = ()
    if isinstance(folding, FoldColumn):
        also = (folding.name,)
    else:
        require_room(folding.n_folds, whole.width)
    batches = CountedBatches(sample.rows.batches(design, threads, also))
    plan = sample.plan.knowing(whole.levels)

    def of_run(run: Run) -> tuple[CrossProduct, Ints]:
        reader = BatchReader(plan, run.rows(design.columns), run.source.origin, copies=run.copies)
        return of_segments(reader, run.segments, True), run.codes

    census = Census()
    total = RunningTotal(design, whole.shift, whole.levels)
    with as_changed_data():
        runs = runs_of(batches, _FoldOfRow(sample, plan, folding), [plan], census)
        for stack, numbers in ordered_map(of_run, runs, threads):
            if stack.tally.faulty_sets:
                raise RowsUnavailableError(DATA_CHANGED)
            total.add_stack(stack, numbers)
    if batches.n_rows != whole.n_rows or len(census.sizes) != folding.n_folds:
        raise RowsUnavailableError(DATA_CHANGED)

    folds = total.frozen_stack()
    folds.tally.peaks[:] = whole.tally.peaks  # so that the same columns are aliased

    sizes = np.sqrt(1e-12 * np.abs(whole.sums_of_squares) + 1e3 * whole.noise)
    if not (np.abs(folds.gram[:, 0].sum(axis=0) - whole.gram[0]) <= np.outer(sizes, sizes)).all():
        raise RowsUnavailableError(DATA_CHANGED)
    return folds
