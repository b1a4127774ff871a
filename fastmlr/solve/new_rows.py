"""A pass over rows that a model has not seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind
from fastmlr.data.sources import Source
from fastmlr.design.coding import ColumnFinder
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import Formula
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design
from fastmlr.solve.effects.within_rows import WithinForms
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import (
    FITTED,
    ROOT_WEIGHTS,
    Evaluated,
    Forms,
    Wanted,
    evaluate,
    mean_form,
    spread_each,
)
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rare_levels import state_with_unseen_as_other
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut, only_slice
from fastmlr.threads import ordered_map
from fastmlr_kernels.identifiers import Codes
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.means import sum_columns, sum_rows


class NewValues:
    """The results for one slice of new rows, which may be overwritten. They mean nothing in an incomplete row.

    `values[name]` is a result that was asked for by that name, with a last axis for the rows.

    Attributes:
        absorbed_levels: For each absorbed factor, each row's level.
    """

    __slots__ = ("_forms", "_kinds", "_plan", "_rows", "_tally", "_values", "absorbed_levels")

    def __init__(
        self,
        evaluated: Evaluated,
        forms: Forms,
        rows: Slice,
        kinds: Mapping[str, Kind],
        absorbed_levels: Sequence[Codes],
    ) -> None:
        self.absorbed_levels = absorbed_levels
        self._values = evaluated.values
        self._tally = evaluated.tally
        self._plan = rows.reader.plan
        self._forms = forms
        self._rows = rows
        self._kinds = kinds

    def __getitem__(self, name: str) -> Floats:
        return self._values[self._forms.places[name]]

    @property
    def fitted(self) -> Floats:
        return self[FITTED]

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        return self[ROOT_WEIGHTS] > 0

    @property
    def first_position(self) -> int:
        return self._rows.first_position

    def extremes(self, name: str) -> tuple[float, float]:
        """Bounds on a column that the model uses as a number, in the complete rows."""
        place = self._plan.design.input_of_column.get(name)
        if not place:
            return -math.inf, math.inf
        return self._tally.extremes(place)

    def evaluator(self) -> Evaluator:
        """For expressions over the model's columns and the others that were asked for."""
        rows = self._rows
        return Evaluator(rows.reader.batch, rows.start, rows.stop, self._kinds, self._plan.design.state)


class NewRows:
    """A model's fitted mean and `wanted` results, on a layout of just its own columns. It can be used many times.

    A level that the model has not seen is an error, or else makes its row incomplete.
    """

    def __init__(
        self,
        sample: Sample,
        formula: Formula,
        factor: Factor,
        wanted: Wanted,
        refuse_unseen: bool,
        unseen_as_other: bool = False,
    ) -> None:
        scope = sample.design
        state = state_with_unseen_as_other(sample) if unseen_as_other else scope.state
        design = Design(formula, RowRules(), scope.kinds, state, with_response=False)
        levels = tuple(dict.fromkeys(sample.levels[variable], 0) for variable in design.categoricals)
        find = ColumnFinder(design, levels)
        columns = np.array([find(meaning) for meaning in factor.coding.meanings[:-1]], np.int64)
        shift = factor.cross.shift[[scope.dense[product] for product in design.dense]]
        linear = spread_each(wanted.linear, columns, find.width)
        linear[FITTED] = mean_form(formula, factor, design, columns, shift, find.width)
        quadratic = spread_each(wanted.quadratic, columns, find.width)
        self._forms = Forms(shift, linear, quadratic)
        self._shift = shift
        self._mean_form = linear[FITTED]
        self._within = None
        if sample.absorbed is not None:
            on_model = {**wanted.linear, **wanted.quadratic}
            self._within = WithinForms(sample.absorbed, design, factor, linear, quadratic, on_model, refuse_unseen)
        self._plan = ReadingPlan(design, drop_missing=True).knowing(levels, math.inf if refuse_unseen else math.nan)
        self._threads = sample.settings.threads

    @property
    def is_a_sum_of_columns(self) -> bool:
        """Whether a mean needs only the columns as they are stored, so that `means` can be used."""
        plan = self._plan
        return self._within is None and not plan.computed and len(plan.table) == len(plan.design.dense)

    @property
    def columns_in_order(self) -> tuple[str | None, ...]:
        """Those that a sum of columns adds up."""
        return tuple(each.column for each in self._plan.design.inputs[1:])

    def means_of_matrix(self, matrix: Floats) -> Floats | None:
        """`means` of a small matrix of the `columns_in_order`; or None if it has any gap or fault."""
        out = np.empty(len(matrix))
        return out if sum_rows(matrix, self._shift, self._mean_form, out) else None

    def means(self, source: Source, finish: Callable[[Floats], Floats] | None) -> Floats:
        """finish(the fitted means), which are NaN where a row is incomplete. It tallies nothing, unlike `gather`."""
        design = self._plan.design
        _, batches = source.scan(design.columns, design.labels_elsewhere, self._threads)

        def write(rows: Slice, out: Floats) -> None:
            given = rows.reader.kernel_input(rows.start, rows.stop)
            if not sum_columns(given.rows, self._shift, self._mean_form, out[0]):
                evaluate(rows, self._forms)  # which explains the infinity, unless its row is incomplete anyway
            if finish is not None:
                out[0] = finish(out[0])

        return self._written(batches, 1, write, n_outputs=0)[0]

    def gather(
        self,
        source: Source,
        count: int,
        fill: Callable[[NewValues, Floats], object],
        also: tuple[str, ...] = (),
        labels: frozenset[str] = frozenset(),
    ) -> Floats:
        """(count, rows), where fill(values, out) writes a slice's part.

        The columns in `also` are read too, and those of them in `labels` as categories.
        """
        design = self._plan.design
        names = tuple(dict.fromkeys(design.columns + also))
        found, batches = source.scan(names, design.labels_elsewhere | labels.difference(design.columns), self._threads)
        kinds = {**dict(zip(names, found, strict=True)), **design.kinds}

        def write(rows: Slice, out: Floats) -> None:
            within = self._within
            evaluated, levels = (evaluate(rows, self._forms), ()) if within is None else within.evaluate(rows)
            fill(NewValues(evaluated, self._forms, rows, kinds, levels), out)

        return self._written(batches, count, write, (self._within or self._forms).n_results)

    def _written(
        self, batches: Iterable[Batch], count: int, write: Callable[[Slice, Floats], None], n_outputs: int
    ) -> Floats:
        """(count, rows), where write(rows, out) fills a slice's part."""
        only = only_slice(self._plan, batches, n_outputs=n_outputs)
        if only is not None:
            out = np.empty((count, only.n_rows))
            write(only, out)
            return out

        outputs: list[Floats] = []

        def tasks() -> Iterator[tuple[Slice, Floats]]:
            for rows in cut(self._plan, batches, n_outputs=n_outputs):
                if rows.start == 0:
                    outputs.append(np.empty((count, rows.reader.batch.n_rows)))
                yield rows, outputs[-1][:, rows.start : rows.stop]

        list(ordered_map(lambda task: write(*task), tasks(), self._threads))
        if len(outputs) == 1:
            return outputs[0]
        return np.concatenate([np.empty((count, 0)), *outputs], axis=1)
