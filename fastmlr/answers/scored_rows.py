"""Other rows, each with its response beside a model's prediction of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.levels import Encoded
from fastmlr.design.formula import parse_expression
from fastmlr.design.functions import columns_of, label_columns
from fastmlr.design.nodes import Node, column_node
from fastmlr.design.rules import RowRules
from fastmlr.errors import DataError, require_probability
from fastmlr.model.model import Model
from fastmlr.model.new_data import NewWeights, new_source
from fastmlr.model.phrases import counted
from fastmlr.model.prediction import Intervals, has_intervals, predictor_of
from fastmlr.model.scales import scale_of
from fastmlr.solve.new_rows import NewValues
from fastmlr_kernels.jit import Floats

Result = TypeVar("Result")


class Scored(NamedTuple):
    """The rows of one slice that have a prediction, a response and some weight."""

    actual: Floats
    predicted: Floats
    lower: Floats
    upper: Floats
    weights: Floats  # times the copies
    copies: Floats
    keys: list[Encoded]  # of the whole slice, for each column of `by`
    kept: NDArray[np.int64] | slice  # where these rows are in the slice


class ScoredRows:
    """A pass over other rows, with the fit's own weights and frequencies.

    Attributes:
        target: What is predicted: the response, or on another scale what it transforms.
    """

    def __init__(
        self,
        model: Model,
        new: Any,
        scale: str | None,
        level: float = 0.95,
        by: tuple[str, ...] = (),
        where: str | None = None,
        weights: Any = None,
        unseen: str = "null",
    ) -> None:
        self._own_rules = model.sample.design.rules
        self._source = new_source(model, new)
        names = self._source.names
        units = scale_of(model, scale)
        self.target = units.transform.original
        self._units = units
        require_probability("level", level)
        self._intervals = Intervals(model, "prediction", level, units, unseen) if has_intervals(model) else None
        self._predictor = predictor_of(model, has_intervals(model), unseen)
        self._weights = NewWeights(model.sample.design.rules, weights, self._source)
        self._by = tuple(map(column_node, by))
        frequencies = self._own_rules.frequencies
        if frequencies is not None and not set(columns_of(frequencies)) <= set(names):
            frequencies = None
        condition = None if where is None else parse_expression(where, names, "where")
        self._rules = RowRules(None, frequencies, condition)
        self._n_unpredicted = 0
        self._n_unmeasured = 0

    def _copies(self, values: NewValues, n_rows: int) -> Floats:
        """0 outside the condition, and NaN where the frequency is missing."""
        rows = values.evaluator()
        copies = np.ones(n_rows)
        if self._rules.frequencies is not None:
            copies = rows.columns(self._rules.frequencies)[0].copy()
        chosen = self._rules.chosen(rows)
        if chosen is not None:
            copies[~chosen] = 0
        if self._rules.frequencies is not None:
            wrong = np.flatnonzero((copies < 0) | np.isinf(copies) | (copies > np.floor(copies)))
            if len(wrong):
                row = values.first_position + wrong[0]
                raise DataError(f"The frequency in row {row} (counting from 0) is not a whole number of at least 0.")
        return copies

    def _scored(self, values: NewValues, n_rows: int) -> tuple[Scored, int, int]:
        """Also counts the rows with no prediction, and the others with no response or weight."""
        rows = values.evaluator()
        weights = np.broadcast_to(self._weights.of(values, n_rows), n_rows)
        predicted, _, lower, upper = results = np.empty((4, n_rows))
        if self._intervals is None:
            results[:] = np.nan
            predicted[:] = self._units.at(weights).values(self._predictor.means(values))
        else:
            self._intervals.write(values, weights, results)
        (actual,) = rows.columns(self.target)
        copies = self._copies(values, n_rows)

        is_offered = (copies != 0) & (weights != 0)
        is_predicted = is_offered & np.isfinite(predicted)
        is_scored = is_predicted & np.isfinite(actual) & np.isfinite(weights) & (copies > 0)
        n_offered, n_predicted, n_scored = map(np.count_nonzero, (is_offered, is_predicted, is_scored))
        kept = slice(None) if n_scored == n_rows else np.flatnonzero(is_scored)
        copies = copies[kept]
        keys = [rows.own_levels(node) for node in self._by]
        scored = Scored(
            actual[kept], predicted[kept], lower[kept], upper[kept], weights[kept] * copies, copies, keys, kept
        )
        return scored, int(n_offered - n_predicted), int(n_predicted - n_scored)

    def map(self, function: Callable[[Scored], Result]) -> list[Result]:
        """function(scored) for each slice that has any, in order."""
        results: dict[int, Result] = {}
        unscored = []

        def fill(values: NewValues, out: Floats) -> None:
            scored, *counts = self._scored(values, out.shape[1])
            unscored.append(counts)
            if len(scored.actual):
                results[values.first_position] = function(scored)

        keys = [Node("call", "factor", (node,), node.text) for node in self._by]
        expressions = (self.target, *self._rules.expressions, *keys)
        labels = label_columns((*expressions, *map(column_node, self._weights.columns)))
        also = (*columns_of(*expressions), *self._weights.columns)
        n_rows = self._predictor.rows.gather(self._source, 0, fill, also, labels).shape[1]
        self._weights.require_length(n_rows)
        self._n_unpredicted = sum(count for count, _ in unscored)
        self._n_unmeasured = sum(count for _, count in unscored)
        if not results:
            raise DataError(" ".join(["None of the new rows can be scored.", *self.notes()]))
        return [results[position] for position in sorted(results)]

    def notes(self) -> list[str]:
        """After `map`: what was left out, and which of the fit's rules were not applied."""
        notes = []
        if self._n_unpredicted:
            notes.append(
                f"{counted(self._n_unpredicted, 'row')} had no prediction, for a missing input, a level that the fit "
                "has not seen, or a mean that is not estimable."
            )
        if self._n_unmeasured:
            notes.append(f"{counted(self._n_unmeasured, 'row')} had no finite {self.target.label}, or no weight.")
        own = self._own_rules
        if own.where is not None and self._rules.where is None:
            notes.append(f"The fit used only rows with {own.where.label}. These are not limited so, unless by where=.")
        if own.frequencies is not None and self._rules.frequencies is None:
            notes.append(f"Each row counts once, since these have no {own.frequencies.label}.")
        return notes
