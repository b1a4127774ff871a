"""Passes over a fit's own rows, which check that the rows are still those that were fitted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fastmlr.data.columns import Column
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import Formula
from fastmlr.design.spec import ONE
from fastmlr.solve import per_row
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import CELL_SHARES, FITTED, RESIDUALS, ROOT_WEIGHTS, Forms, Wanted, mean_form, spread_each
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, pick
from fastmlr_kernels.jit import Floats, Ints

Result = TypeVar("Result")
_NOTHING_MORE = Wanted()


class UsedRows:
    """The rows of one slice that a fit used. Each result is for one copy of the row, and may be overwritten.

    `used[name]` is a result that was asked for by that name, with a last axis for the rows.

    Attributes:
        kept: Where these rows are in the slice.
        copies: Each row's frequency, or None if every row counts once.
    """

    __slots__ = ("_forms", "_rows", "_values", "copies", "kept")

    def __init__(self, values: Floats, forms: Forms, rows: Slice, kept: Ints | slice, copies: Floats | None) -> None:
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
    def first_position(self) -> int:
        """That of the slice's first row, whether it was used or not."""
        return self._rows.feed.origin + self._rows.start

    @property
    def positions(self) -> Ints:
        length = self._rows.stop - self._rows.start
        return np.arange(self.first_position, self.first_position + length)[self.kept]

    def column(self, name: str) -> Column:
        """A column of the whole slice. Index what is made of it by `kept`."""
        return self._rows.feed.batch.column(name)[self._rows.start : self._rows.stop]

    def evaluator(self) -> Evaluator:
        """For expressions over the whole slice. Index its results by `kept`."""
        return self._rows.feed.evaluator(self._rows.start, self._rows.stop)


class PartResult(NamedTuple, Generic[Result]):
    origin: int  # to be added to the positions that the part saw
    result: Result


def _cell_share_forms(sample: Sample, formula: Formula, factor: Factor) -> Floats:
    design, cross = sample.design, factor.cross
    slots = [s for s, slot in enumerate(design.slots) if slot.times == ONE and slot.categoricals in formula.terms]
    forms, weights = np.zeros((len(slots), len(cross.noise))), cross.gram[0].diagonal()
    for form, s in zip(forms, slots, strict=True):
        table = design.layout([len(each) for each in cross.levels])[0]
        cells = design.cells(table, s, [range(len(each)) for each in cross.levels])
        form[cells] = 1 / np.where(weights[cells] > 0, weights[cells], np.inf)
    return forms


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
        self._sample, self._factor, self._also = sample, factor, also
        cross, columns = factor.cross, factor.coding.columns
        width = len(cross.noise)
        linear = spread_each({RESIDUALS: factor.residualisers()[-1], **wanted.linear}, columns, width)
        if wanted.fitted:
            linear[FITTED] = mean_form(formula, factor, sample.design, columns, cross.shift, width)
        if wanted.cell_shares:
            linear[CELL_SHARES] = _cell_share_forms(sample, formula, factor)
        quadratic = spread_each(wanted.quadratic, columns, width)
        self._forms = Forms(cross.shift, linear, quadratic)
        self._old = per_row.Forms(cross.shift, cross.levels, self._forms.linear, list(quadratic.values()))  # SHIM

    def _named(self, function: Callable[[UsedRows], Result]) -> Callable[[per_row.Used], Result]:
        forms = self._forms
        return lambda used: function(UsedRows(used.values, forms, used.rows, used.offsets, None))

    def map(self, function: Callable[[UsedRows], Result]) -> Iterator[Result]:
        """function(used) for each slice, in order, on this machine's threads."""
        return per_row.map_own_rows(self._sample, self._factor, self._old, self._named(function), self._also)

    def reduce(
        self, function: Callable[[UsedRows], Result], combine: Callable[[Result, Result], Result]
    ) -> list[PartResult[Result]]:
        """As `map`, but combined within each part of the source, wherever that is."""
        parts = per_row.reduce_own_rows(self._sample, self._factor, self._old, self._named(function), combine)
        return [PartResult(*part) for part in parts]

    def gather(self, count: int, fill: Callable[[UsedRows, Floats], object], align: bool = False) -> Floats:
        """(count, rows used), where fill(used, out) writes a slice's part. Aligned, unused rows are there as NaN."""
        forms = self._forms

        def with_positions(used: per_row.Used, out: Floats) -> None:
            fill(UsedRows(used.values, forms, used.rows, used.offsets, None), out[:count])
            if align:
                out[-1] = used.positions

        out = per_row.gather_own_rows(self._sample, self._factor, self._old, count + align, with_positions)
        if not align:
            return out
        aligned = np.full((count, self._factor.cross.n_rows), np.nan)
        aligned[:, out[-1].astype(np.int64)] = out[:-1]
        return aligned

    def at(self, position: int) -> UsedRows:
        """The one row at this position, even if `drop_rows` has taken it out. Nothing is checked."""
        sample = self._sample
        (row,) = pick(sample.wiring, sample.rows.batches(sample.design), np.array([position]))
        return UsedRows(per_row.evaluate(row, self._old)[0], self._forms, row, slice(None), None)
