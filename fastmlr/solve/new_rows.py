"""A pass over rows that a model has not seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.columns import Kind
from fastmlr.data.sources import Source
from fastmlr.design.coding import ColumnFinder
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.feed import Wiring
from fastmlr.design.formula import Formula
from fastmlr.design.spec import Design
from fastmlr.solve import per_row
from fastmlr.solve.factor import Factor
from fastmlr.solve.forms import FITTED, ROOT_WEIGHTS, Forms, Wanted, mean_form, spread_each
from fastmlr.solve.sample import Sample
from fastmlr.solve.slices import Slice, cut
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Floats


class NewValues:
    """The results for one slice of new rows, which may be overwritten. They mean nothing in an incomplete row.

    `values[name]` is a result that was asked for by that name, with a last axis for the rows.
    """

    __slots__ = ("_forms", "_kinds", "_rows", "_values")

    def __init__(self, values: Floats, forms: Forms, rows: Slice, kinds: Mapping[str, Kind]) -> None:
        self._values = values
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
        return self._rows.feed.origin + self._rows.start

    def evaluator(self) -> Evaluator:
        """For expressions over the model's columns and the others that were asked for."""
        return Evaluator(self._rows.feed.batch, self._rows.start, self._rows.stop, self._kinds, {})


class NewRows:
    """A model's fitted mean and `wanted` results, on a layout of just its own columns. It can be used many times.

    A level that the model has not seen is an error, or else makes its row incomplete.
    """

    def __init__(self, sample: Sample, formula: Formula, factor: Factor, wanted: Wanted, refuse_unseen: bool) -> None:
        scope = sample.design
        design = Design(formula, None, scope.kinds, scope.state, with_response=False)
        levels = tuple(dict.fromkeys(sample.levels[variable], 0) for variable in design.categoricals)
        find = ColumnFinder(design, levels)
        columns = np.array([find(meaning) for meaning in factor.coding.meanings[:-1]], np.int64)
        shift = factor.cross.shift[[scope.dense[product] for product in design.dense]]
        linear = spread_each(wanted.linear, columns, find.width)
        linear[FITTED] = mean_form(formula, factor, design, columns, shift, find.width)
        quadratic = spread_each(wanted.quadratic, columns, find.width)
        self._forms = Forms(shift, linear, quadratic)
        self._old = per_row.Forms(shift, levels, self._forms.linear, list(quadratic.values()))  # SHIM
        self._wiring = Wiring(design, drop_missing=True)
        self._threads = sample.settings.threads
        self._unseen = math.inf if refuse_unseen else math.nan

    def gather(
        self, source: Source, count: int, fill: Callable[[NewValues, Floats], object], also: tuple[str, ...] = ()
    ) -> Floats:
        """(count, rows), where fill(values, out) writes a slice's part. The columns in `also` are read too."""
        design, outputs = self._wiring.design, list[Floats]()
        names = tuple(dict.fromkeys(design.columns + also))
        found, batches = source.scan(names, design.labels_elsewhere, self._threads)
        kinds = {**dict(zip(names, found, strict=True)), **design.kinds}

        def tasks() -> Iterator[tuple[Slice, Floats]]:
            origin = 0
            for batch in batches:
                outputs.append(out := np.empty((count, batch.n_rows)))
                for rows in cut(self._wiring, [batch], origin, outputs=self._forms.n_results):
                    yield rows, out[:, rows.start : rows.stop]
                origin += batch.n_rows

        def run(task: tuple[Slice, Floats]) -> None:
            rows, out = task
            fill(NewValues(per_row.evaluate(rows, self._old, self._unseen)[0], self._forms, rows, kinds), out)

        list(ordered_map(run, tasks(), self._threads))
        return outputs[0] if len(outputs) == 1 else np.concatenate([np.empty((count, 0)), *outputs], axis=1)
