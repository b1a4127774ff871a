"""Models that are fitted one by one, because each group has its own centres and knots."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind, for_taking
from fastmlr.data.sources import Source
from fastmlr.data.views import HeldRows, taken
from fastmlr.design.formula import Formula
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Levels
from fastmlr.errors import FastmlrError, RowsUnavailableError
from fastmlr.many.keys import ByColumns, in_order
from fastmlr.many.solved import Solved
from fastmlr.model.model import Model
from fastmlr.model.statistics import Statistics
from fastmlr.solve import faults
from fastmlr.solve.forms import Wanted
from fastmlr.solve.grouped_pass import Census
from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr.solve.rows import NO_ROWS, Rows
from fastmlr.solve.sample import Sample, Settings
from fastmlr.solve.sampling import take_sample
from fastmlr.solve.verification import DATA_CHANGED
from fastmlr_kernels.jit import Floats, Ints


class _Group(NamedTuple):
    batches: list[Batch]
    positions: list[Ints]  # in the source


class _Split(NamedTuple):
    groups: dict[Hashable, _Group]
    declared: Levels
    n_rows: int


def _split(source: Source, kinds: Mapping[str, Kind], labels: frozenset[str], by: ByColumns | None) -> _Split:
    """Every group's rows, in memory."""
    groups: dict[Hashable, _Group] = {}
    census = Census()
    n_rows = 0
    for batch in source.scan(tuple(kinds), labels)[1]:
        origin = n_rows
        n_rows += batch.n_rows
        if by is None:
            group = groups.setdefault((), _Group([], []))
            group.batches.append(batch)
            group.positions.append(np.arange(origin, n_rows))
            continue
        assignment = by.assign(batch, 0, batch.n_rows)
        census.count([], np.zeros(0, np.int64), assignment.declared)
        ready = Batch({name: for_taking(batch.column(name)) for name in kinds}, batch.n_rows)
        sizes = np.bincount(assignment.codes + 1, minlength=len(assignment.keys) + 1)
        _, *members = np.split(assignment.codes.argsort(kind="stable"), sizes.cumsum()[:-1])
        for key, rows in zip(assignment.keys, members, strict=True):
            if len(rows):
                group = groups.setdefault(key, _Group([], []))
                group.batches.append(taken(ready, kinds, rows))
                group.positions.append(origin + rows)
    return _Split(groups, census.declared, n_rows)


def _on_rows(model: Model, rows: Rows) -> Model:
    sample = model.sample
    return Model(Sample(sample.plan, sample.cross, rows, sample.settings), model.formula, model.factor)


def _described(number: int, model: Model) -> Solved:
    factor = model.factor
    sums = {name: np.array([value]) for name, value in model.statistics._asdict().items() if name != "intercept"}
    return Solved(
        models=np.array([number]),
        names=model.names,
        coefficients=factor.coefficients[None],
        variances=factor.variances[None],
        is_identified=factor.is_identified[None],
        floor=factor.floors[-1:],
        statistics=Statistics(intercept=model.formula.intercept, **sums),
    )


class SeparateModels:
    """The `Models` of formulas that learn from the rows, which are held in memory while they are fitted.

    Attributes:
        keys: Those of the groups, in order.
        declared: The declared order of each part of a key that has one.
    """

    def __init__(
        self,
        formulas: list[Formula],
        rules: RowRules,
        source: Source,
        kinds: Mapping[str, Kind],
        labels: frozenset[str],
        by: ByColumns | None,
        settings: Settings,
    ) -> None:
        self._source: Source | None = source
        self._kinds = kinds
        self._labels = labels
        self._by = by
        self._n_responses = len(formulas)
        groups, self.declared, self._n_rows = _split(source, kinds, labels, by)
        if not groups:
            raise faults.no_rows(rules, self._n_rows)
        keys = list(groups)
        self.keys = [keys[k] for k in in_order(keys, self.declared)]

        self.failures: dict[int, str] = {}
        self.solved: list[Solved] = []
        self._without_rows: dict[int, Model] = {}
        for place, key in enumerate(self.keys):
            held = Rows((HeldRows(source, kinds, groups[key].batches),))
            for number, formula in enumerate(formulas, start=place * len(formulas)):
                try:
                    sample = take_sample(formula, rules, held, settings)
                except FastmlrError as error:
                    self.failures[number] = str(error)
                    continue
                self._without_rows[number] = _on_rows(Model.of(sample), NO_ROWS)
                self.solved.append(_described(number, self._without_rows[number]))

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the rows."""
        return self.__dict__ | {"_source": None}

    def model(self, number: int) -> Model:
        source = self._source
        if source is None:
            return self._without_rows[number]
        if self._by is not None:
            source = self._by.source_of(self.keys[number // self._n_responses], source)
        return _on_rows(self._without_rows[number], Rows((source,)))

    def of_each_row(self, as_fitted: bool) -> Floats:
        rows = NO_ROWS if self._source is None else Rows((self._source,))
        rows.require_readable()
        groups, _, n_rows = _split(rows.sources[0], self._kinds, self._labels, self._by)
        if n_rows != self._n_rows or groups.keys() != set(self.keys):
            raise RowsUnavailableError(DATA_CHANGED)

        def fill(used: UsedRows, out: Floats) -> None:
            out[0] = used.fitted if as_fitted else used.weighted_residuals / used.root_weights

        results = np.full((self._n_responses, n_rows), np.nan)
        for number, fitted in self._without_rows.items():
            place, response = divmod(number, self._n_responses)
            group = groups[self.keys[place]]
            model = _on_rows(fitted, Rows((HeldRows(rows.sources[0], self._kinds, group.batches),)))
            own_rows = OwnRows(model.sample, model.formula, model.factor, Wanted(fitted=True))
            results[response, np.concatenate(group.positions)] = own_rows.gather(1, fill, align=True)[0]
        return results
