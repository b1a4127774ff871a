"""The results for a stretch of consecutive windows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import Label
from fastmlr.design.coding import inputs_of
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Levels
from fastmlr.model.statistics import Statistics
from fastmlr.solve.faults import MOST_FREQUENCY
from fastmlr.solve.group_coding import Flags
from fastmlr.solve.group_rows import read_inputs
from fastmlr.solve.sample import Sample
from fastmlr_kernels import rolling as kernels
from fastmlr_kernels.codegen.simd import LANES, aligned_zeros
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.sorting import put_rows

STATISTICS = ("nobs", "sigma", "r2", "residual")
_WORK_A_CALL = 1 << 23  # windows x columns³: about a hundredth of a second
_LARGEST_VALUE = 1e120


class ReadRows(NamedTuple):
    values: Floats  # as `read_inputs` gives them; 0 in a row that is not used
    weights: Floats  # times the copies; 0 in such a row
    copies: Floats | None
    is_bad: Flags | None  # where `lm` would refuse the row. None if it would refuse none


def read_rows(rows: Evaluator, n_rows: int, design: Design, levels: Levels) -> ReadRows:
    values = read_inputs(rows, n_rows, design, levels).values
    rules = design.rules
    weights = np.ones(n_rows) if rules.weights is None else np.array(rows.columns(rules.weights)[0])
    copies = None if rules.frequencies is None else rows.columns(rules.frequencies)[0]
    if not rules.amounts and values.min() > -_LARGEST_VALUE and values.max() < _LARGEST_VALUE:
        return ReadRows(values, weights, copies, None)

    is_sound = (np.abs(values) < _LARGEST_VALUE).all(axis=0) & (weights >= 0) & (weights < _LARGEST_VALUE)
    may_miss = [each.column is not None for each in design.inputs]
    is_left_out = np.isnan(values[may_miss]).any(axis=0) | (weights == 0) | (np.isnan(weights) & may_miss[0])
    is_bad = ~is_sound & ~is_left_out
    if copies is not None:
        is_bad |= (copies < 0) | (copies > MOST_FREQUENCY) | (copies > np.floor(copies))
        weights *= copies
    is_unused = is_bad | is_left_out
    values[:, is_unused] = 0
    weights[is_unused] = 0
    return ReadRows(values, weights, copies, is_bad if is_bad.any() else None)


def _in_windows(values: Floats | Flags, firsts: Ints, stops: Ints) -> Ints:
    """The sum in each window, of whole numbers."""
    before = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, dtype=np.int64, out=before[1:])
    return before[stops] - before[firsts]


class Demands(NamedTuple):
    """What a window needs, to have results."""

    n_places: int
    n_used: int


class Roller:
    """Solves windows, in the columns of the model of all the rows.

    Attributes:
        names: Those of the results.
        windows_a_call: How many make a kernel's call of a fair length.
    """

    def __init__(self, sample: Sample, demands: Demands, with_statistics: bool) -> None:
        self.design = sample.design
        self.levels = sample.cross.levels
        self._sample = sample
        self._coding = sample.coding(sample.design.formula)
        self._inputs = inputs_of(self._coding.meanings, self.design)
        self._demands = demands
        self._with_statistics = with_statistics
        self.names = list(self._coding.names)
        if with_statistics:
            self.names += [*STATISTICS, *(f"se[{name}]" for name in self._coding.names)]
        self.windows_a_call = max(LANES, _WORK_A_CALL // len(self._inputs) ** 3)

    def _has_level(self, rows: ReadRows, variable: Node, level: Label) -> Flags:
        c = self.design.categoricals.index(variable)
        code = list(self.levels[c]).index(level)
        return (rows.values[c - len(self.levels)] == code) & (rows.weights > 0)

    def _columns(self, rows: ReadRows) -> Floats:
        """[X y], with a last axis for the rows."""
        if self._inputs == list(range(len(rows.values))):
            return rows.values
        columns = rows.values[self._inputs]
        for column, meaning in zip(columns, self._coding.meanings, strict=True):
            for variable, level in meaning.cell:
                column *= self._has_level(rows, variable, level)
        return columns

    def _bases_left_out(self, rows: ReadRows, firsts: Ints, stops: Ints) -> Floats:
        """(coefficients, windows). Where a window lacks the base level, the first that it has takes its place."""
        coding = self._coding
        is_left_out = np.zeros((len(coding.names) if coding.contrasted else 0, len(firsts)))
        for variable in {variable for _, variable in coding.contrasted}:
            spans = [coding.spans[term] for term, contrasted in coding.contrasted if contrasted == variable]
            lacks_earlier = np.ones(len(firsts), bool)
            for level in self._sample.levels[variable]:
                if not lacks_earlier.any():
                    break
                has_level = _in_windows(self._has_level(rows, variable, level), firsts, stops) > 0
                for j in (j for span in spans for j in span if (variable, level) in coding.meanings[j].cell):
                    is_left_out[j, has_level & lacks_earlier] = 1
                lacks_earlier &= ~has_level
        return is_left_out

    def results(self, rows: ReadRows, first_row: int, firsts: Ints, stops: Ints) -> Floats:
        """(results, rows), which are filled in for consecutive rows from `first_row`, whose windows these are."""
        n_rows = len(rows.weights)
        is_used = rows.weights > 0
        n_used = stops - firsts if is_used.all() else _in_windows(is_used, firsts, stops)
        is_wanted = (n_used >= self._demands.n_used) & (stops - firsts >= self._demands.n_places)
        if rows.is_bad is not None:
            is_wanted &= _in_windows(rows.is_bad, firsts, stops) == 0
        wanted = np.flatnonzero(is_wanted)
        size = len(self._coding.names)
        values = np.zeros((n_rows, math.ceil((size + 1) / LANES) * LANES))
        put_rows(self._columns(rows), 0, np.arange(n_rows), values)
        own_firsts = firsts.take(wanted)
        own_stops = stops.take(wanted)
        stretch = kernels.Stretch(
            values=values,
            weights=rows.weights,
            precision=self._coding.rounding,
            intercept=int(self.design.formula.intercept),
            rows=first_row + wanted,
            firsts=own_firsts,
            stops=own_stops,
            is_left_out=self._bases_left_out(rows, own_firsts, own_stops),
        )

        out = np.full((len(self.names), n_rows), np.nan)
        sums = np.full((kernels.VARIANCES + size if self._with_statistics else 0, n_rows), np.nan)
        gram = aligned_zeros(2, size + 2, values.shape[1])
        ends = np.zeros(2, np.int64)
        for start in range(0, len(wanted), self.windows_a_call):
            kernels.roll(stretch, start, min(start + self.windows_a_call, len(wanted)), gram, ends, out, sums)
        if self._with_statistics:
            own = slice(first_row, first_row + len(firsts))
            if rows.copies is not None:
                n_used = _in_windows(np.where(is_used, rows.copies, 0), firsts, stops)
            self._describe(sums[:, own], n_used, out[size:, own])
        return out

    def _describe(self, sums: Floats, n_observations: Ints, out: Floats) -> None:
        found = Statistics.of_sums(
            rss=sums[kernels.RSS],
            explained=sums[kernels.EXPLAINED],
            response_floor=sums[kernels.RESPONSE_FLOOR],
            n_observations=n_observations,
            rank=sums[kernels.RANK],
            intercept=self.design.formula.intercept,
            log_weights=0.0,
        )
        sigma = found.sigma
        out[: len(STATISTICS)] = n_observations, sigma, found.r2, sums[kernels.RESIDUAL]
        out[len(STATISTICS) :] = sigma * np.sqrt(sums[kernels.VARIANCES :])
