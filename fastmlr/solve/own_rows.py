"""Passes over a fit's own rows, which check that the rows are still those that were fitted."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column
from fastmlr.data.identifiers import EVERY_ROW
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import Formula
from fastmlr.design.spec import ONE
from fastmlr.errors import RowsUnavailableError
from fastmlr.solve.effects.absorbed import Absorbed
from fastmlr.solve.effects.within_rows import WithinForms
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import (
    CELL_SHARES,
    FITTED,
    RESIDUALS,
    ROOT_WEIGHTS,
    Forms,
    Wanted,
    evaluate,
    mean_form,
    spread_each,
)
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import CountedBatches
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut, pick
from fastmlr.solve.tally import Tally
from fastmlr.solve.verification import DATA_CHANGED, Seen, as_changed_data, require_same_rows
from fastmlr.threads import ordered_map
from fastmlr_kernels.identifiers import Codes, Flags
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.products import sum_of_squares

Result = TypeVar("Result")
_NOTHING_MORE = Wanted()


class UsedRows:
    """The rows of one slice that a fit used. Each result is for one copy of the row, and may be overwritten.

    `used[name]` is a result that was asked for by that name, with a last axis for the rows.

    Attributes:
        kept: Where these rows are in the slice.
        copies: Each row's frequency, or None if every row counts once.
        absorbed_levels: For each absorbed factor, the level of each row of the whole slice.
    """

    __slots__ = ("_forms", "_rows", "_values", "_within", "absorbed_levels", "copies", "kept")

    def __init__(
        self,
        values: Floats,
        forms: Forms,
        rows: Slice,
        kept: Ints | slice,
        copies: Floats | None,
        within: WithinForms | None,
        absorbed_levels: Sequence[Codes],
    ) -> None:
        self._within = within
        self.absorbed_levels = absorbed_levels
        self._values = values
        self._forms = forms
        self._rows = rows
        self.kept = kept
        self.copies = copies

    def __len__(self) -> int:
        return self._values.shape[1]

    def __getitem__(self, name: str) -> Floats:
        return self._values[self._forms.places[name]]

    @property
    def root_weights(self) -> Floats:
        return self[ROOT_WEIGHTS]

    @property
    def weighted_residuals(self) -> Floats:
        return self[RESIDUALS]

    @property
    def fitted(self) -> Floats:
        return self[FITTED] / self.root_weights

    @property
    def weighted_fitted(self) -> Floats:
        return self[FITTED]

    @property
    def cell_shares(self) -> Floats:
        """For each categorical term, each row's share of its cell's weight."""
        return self[CELL_SHARES] * self.root_weights

    @property
    def absorbed(self) -> Absorbed:
        """The model must have absorbed effects."""
        assert self._within is not None
        return self._within.absorbed

    def effect_leverage(self, places: Ints | slice = slice(None)) -> Floats:
        """The absorbed effects' part of the leverage of these rows."""
        levels = [codes[self.kept][places] for codes in self.absorbed_levels]
        return self.absorbed.unit_variances(levels) * self.root_weights[places] ** 2

    @property
    def leverage(self) -> Floats:
        """The result of that name, which is the coefficients' part, with that of any absorbed effects."""
        if self._within is None:
            return self["leverage"]
        return self["leverage"] + self.effect_leverage()

    @property
    def is_used(self) -> Flags:
        """For each row of the whole slice; or empty if all are."""
        if isinstance(self.kept, slice):
            return EVERY_ROW
        is_used = np.zeros(self._rows.n_rows, bool)
        is_used[self.kept] = True
        return is_used

    @property
    def first_position(self) -> int:
        """That of the slice's first row, whether it was used or not."""
        return self._rows.first_position

    @property
    def positions(self) -> Ints:
        return np.arange(self.first_position, self.first_position + self._rows.n_rows)[self.kept]

    def column(self, name: str) -> Column:
        """A column of the whole slice. Index what is made of it by `kept`."""
        return self._rows.reader.batch.part_of_column(name, self._rows.start, self._rows.stop)

    def evaluator(self) -> Evaluator:
        """For expressions over the whole slice. Index its results by `kept`."""
        return self._rows.evaluator()


class PartResult(NamedTuple, Generic[Result]):
    origin: int  # to be added to the positions that the part saw
    result: Result


def _cell_share_forms(sample: Sample, formula: Formula) -> Floats:
    cross = sample.cross
    if not cross.levels:
        return np.zeros((0, cross.width))
    every_code = [range(len(levels)) for levels in cross.levels]
    forms = []
    for number, slot in enumerate(sample.design.slots):
        if slot.times == ONE and slot.categoricals in formula.terms:
            cells = sample.finder.layout.cells(number, every_code)
            weights = cross.sums_of_squares[cells]
            form = np.zeros(cross.width)
            form[cells] = 1 / np.where(weights > 0, weights, np.inf)
            forms.append(form)
    return np.reshape(forms, (len(forms), cross.width))


class _Visited(NamedTuple, Generic[Result]):
    seen: Seen
    result: Result


def _used_rows(rows: Slice, forms: Forms, within: WithinForms | None) -> tuple[UsedRows, Seen]:
    levels: Sequence[Codes] = ()
    if within is None:
        values, copies, tally = evaluate(rows, forms)
    else:
        (values, copies, tally), levels = within.evaluate(rows)
    kept: Ints | slice = slice(None)
    if tally.n_used < rows.n_rows:
        kept = np.flatnonzero(values[forms.places[ROOT_WEIGHTS]])
        values = values.take(kept, axis=1)
    residuals = values[forms.places[RESIDUALS]]
    seen = Seen(tally, sum_of_squares(residuals))
    if copies is None or rows.reader.plan.design.rules.frequencies is None:
        return UsedRows(values, forms, rows, kept, None, within, levels), seen
    forms.make_per_copy(values, copies[kept])
    return UsedRows(values, forms, rows, kept, copies[kept], within, levels), seen


class _Visit(NamedTuple):
    """A pass's work on some batches. It holds no rows, so it can be sent to a worker."""

    plan: ReadingPlan
    forms: Forms
    within: WithinForms | None
    removed: Ints

    def each_slice(
        self, function: Callable[[UsedRows], Result], batches: Iterable[Batch], threads: int | None
    ) -> Iterator[_Visited[Result]]:
        def visit(rows: Slice) -> _Visited[Result]:
            used, seen = _used_rows(rows, self.forms, self.within)
            with np.errstate(all="ignore"):
                return _Visited(seen, function(used))

        n_results = (self.within or self.forms).n_results
        return ordered_map(visit, cut(self.plan, batches, self.removed, n_results), threads)

    def combined(
        self,
        function: Callable[[UsedRows], Result],
        combine: Callable[[Result, Result], Result],
        batches: Iterable[Batch],
        threads: int | None,
    ) -> _Visited[Result] | None:
        total = None
        for part in self.each_slice(function, batches, threads):
            if total is None:
                total = part
            else:
                total = _Visited(total.seen.plus(part.seen), combine(total.result, part.result))
        return total


class OwnRows:
    """A pass over the rows of a model. It raises RowsUnavailableError, at the latest at its end, if they have changed.

    Args:
        wanted: Results beyond the weights and residuals.
        also: More columns to read, as categories.
        ordered: Whether the rows must come in the order in which they were fitted.
    """

    def __init__(
        self,
        sample: Sample,
        formula: Formula,
        factor: Factor,
        wanted: Wanted = _NOTHING_MORE,
        *,
        also: tuple[str, ...] = (),
        ordered: bool = True,
    ) -> None:
        self._sample = sample
        self._factor = factor
        self._also = also
        self._ordered = ordered
        cross = factor.cross
        columns = factor.coding.columns
        linear = spread_each({RESIDUALS: factor.residual_weights, **wanted.linear}, columns, cross.width)
        linear.update(wanted.on_layout)
        if wanted.fitted:
            linear[FITTED] = mean_form(formula, factor, sample.design, columns, cross.shift, cross.width)
        if wanted.cell_shares:
            linear[CELL_SHARES] = _cell_share_forms(sample, formula)
        quadratic = spread_each(wanted.quadratic, columns, cross.width)
        self._forms = Forms(cross.shift, linear, quadratic)
        within = None
        if sample.absorbed is not None:
            on_model = {RESIDUALS: factor.residual_weights, **wanted.linear, **wanted.quadratic}
            on_model = {name: form for name, form in on_model.items() if name not in wanted.with_effects}
            within = WithinForms(sample.absorbed, sample.design, factor, linear, quadratic, on_model)
        self._visit = _Visit(sample.plan.knowing(cross.levels), self._forms, within, sample.rows.removed)

    def map(self, function: Callable[[UsedRows], Result]) -> Iterator[Result]:
        """function(used) for each slice, in order, on this machine's threads."""
        sample = self._sample
        sample.rows.require_readable()
        threads = sample.settings.threads
        batches = CountedBatches(sample.rows.batches(sample.design, threads, self._also))
        total = None
        with as_changed_data():
            for seen, result in self._visit.each_slice(function, batches, threads):
                total = seen if total is None else total.plus(seen)
                yield result
        require_same_rows(total, batches.n_rows, sample, self._factor, self._ordered)

    def _each_part(
        self, function: Callable[[UsedRows], Result], combine: Callable[[Result, Result], Result]
    ) -> Iterator[_Visited[PartResult[Result]]]:
        """Each part's result, with all that has been seen so far."""
        sample = self._sample
        sample.rows.require_readable()
        task = functools.partial(self._visit.combined, function, combine)
        total = None
        n_rows = 0
        with as_changed_data():
            for part in sample.rows.map_parts(sample.design, task, sample.settings.threads, self._also):
                n_rows += part.n_rows
                if part.result is not None:
                    seen = part.result.seen.moved(part.origin)
                    total = seen if total is None else total.plus(seen)
                    yield _Visited(total, PartResult(part.origin, part.result.result))
        require_same_rows(total, n_rows, sample, self._factor, self._ordered)

    def hand_over(
        self, function: Callable[[UsedRows], Result], combine: Callable[[Result, Result], Result]
    ) -> Iterator[PartResult[Result]]:
        """As `map`, but combined within each part of the source, wherever that is."""
        for visited in self._each_part(function, combine):
            yield visited.result

    def reduce(
        self, function: Callable[[UsedRows], Result], combine: Callable[[Result, Result], Result]
    ) -> list[PartResult[Result]]:
        """All of `hand_over`, once the rows have been checked."""
        return list(self.hand_over(function, combine))

    def check(self) -> Tally:
        """Only check the rows. Returns their tally."""
        parts = list(self._each_part(lambda used: None, lambda first, second: None))
        return parts[-1].seen.tally

    def gather(self, count: int, fill: Callable[[UsedRows, Floats], object], align: bool = False) -> Floats:
        """(count, rows used), where fill(used, out) writes a slice's part. Aligned, unused rows are there as NaN."""
        cross = self._factor.cross
        if cross.n_used == cross.n_rows:
            return self._gather_in_place(np.empty((count, cross.n_rows)), fill)
        if align:
            return self._gather_in_place(np.full((count, cross.n_rows), np.nan), fill)

        def filled(used: UsedRows) -> Floats:
            part = np.empty((count, len(used)))
            fill(used, part)
            return part

        out = np.empty((count, cross.n_used))
        end = 0
        for part in self.map(filled):
            start = end
            end += part.shape[1]
            if end > cross.n_used:
                raise RowsUnavailableError(DATA_CHANGED)
            out[:, start:end] = part
        return out

    def _gather_in_place(self, out: Floats, fill: Callable[[UsedRows, Floats], object]) -> Floats:
        """Each row's results go to its own position, so each thread can write them."""

        def place(used: UsedRows) -> None:
            rest = out[:, used.first_position :]
            if isinstance(used.kept, slice):
                if len(used) > rest.shape[1]:
                    raise RowsUnavailableError(DATA_CHANGED)
                fill(used, rest[:, : len(used)])
                return
            if used.kept.max(initial=-1) >= rest.shape[1]:
                raise RowsUnavailableError(DATA_CHANGED)
            part = np.empty((len(out), len(used)))
            fill(used, part)
            rest[:, used.kept] = part

        list(self.map(place))
        return out

    def at(self, position: int) -> UsedRows:
        """The one row at this position, even if `drop_rows` has taken it out. Nothing is checked."""
        sample = self._sample
        found = pick(self._visit.plan, sample.rows.batches(sample.design), np.array([position]))
        if not found:
            raise RowsUnavailableError(DATA_CHANGED)
        used, _ = _used_rows(found[0], self._forms, self._visit.within)
        return used


def require_unchanged(sample: Sample, ordered: bool) -> Tally:
    """Read the sample's rows again, only to check them. Returns their tally."""
    return OwnRows(sample, sample.design.formula, sample.factor, ordered=ordered).check()
