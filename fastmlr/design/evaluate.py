"""The values of expressions over a slice of rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import CATEGORICAL, Column, Encoded, Kind, encode, label_text, numbers
from fastmlr.design.functions import POINTWISE, options
from fastmlr.design.syntax import COMPARISONS, Node
from fastmlr.errors import DataError, FormulaError
from fastmlr_kernels.jit import Floats

# What each center, scale, poly and bs learnt from the rows it was first fitted on.
State = Mapping[Node, tuple[tuple[float, ...], ...]]

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": np.divide,
    "^": operator.pow,
    "negate": operator.neg,
    **dict(
        zip(COMPARISONS, (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal), strict=True)
    ),
}


def orthogonal_polynomials(x: Floats, centres: tuple[float, ...], norms: tuple[float, ...]) -> list[Floats]:
    """Degrees 0 to len(centres), by the three-term recurrence. Those with a known norm are normalised."""
    columns = [np.full_like(x, 1 / norms[0] if norms else 1.0)]
    for k, centre in enumerate(centres):
        column = (x - centre) * columns[k] - (norms[k] * columns[k - 1] if k else 0.0)
        columns.append(column / norms[k + 1] if k + 1 < len(norms) else column)
    return columns


def _spline_basis(x: Floats, knots: tuple[float, ...], degree: int) -> list[Floats]:
    from scipy.interpolate import BSpline

    padded = [knots[0]] * degree + list(knots) + [knots[-1]] * degree
    finite = np.isfinite(x)
    basis = BSpline.design_matrix(np.where(finite, x, knots[0]), padded, degree, extrapolate=True)
    columns = basis.toarray(order="F")
    columns[~finite] = np.nan
    return list(columns.T[1:])


class Evaluator:
    """Rows [start, stop) of a batch. Missing inputs and values outside a domain both give NaN."""

    def __init__(self, batch: Batch, start: int, stop: int, kinds: Mapping[str, Kind], state: State) -> None:
        self._batch, self._rows, self._kinds, self._state = batch, slice(start, stop), kinds, state
        self._variables: dict[Node, list[Floats]] = {}

    def _column(self, name: str) -> Column:
        return self._batch.column(name)[self._rows]

    def _is_categorical(self, node: Node) -> bool:
        return node.op == "column" and self._kinds[node.value] in CATEGORICAL

    def columns(self, variable: Node) -> list[Floats]:
        """The columns of a numeric variable."""
        if variable not in self._variables:
            with np.errstate(all="ignore"):
                self._variables[variable] = self._basis(variable)
        return self._variables[variable]

    def _basis(self, variable: Node) -> list[Floats]:
        if not variable.calls("poly", "bs"):
            return [self._value(variable)]
        x, chosen = self._value(variable.args[0]), options(variable)
        if variable.calls("bs"):
            return _spline_basis(x, self._state[variable][0], chosen["degree"])
        if chosen["raw"]:
            return [x**power for power in range(1, chosen["degree"] + 1)]
        return orthogonal_polynomials(x, *self._state[variable])[1:]

    def levels(self, variable: Node) -> Encoded:
        """The codes of a categorical variable."""
        inner = variable.args[0] if variable.calls("factor") else variable
        if inner.op == "column":
            encoded = encode(self._column(inner.value))
            return encoded if self._kinds[inner.value] in ("text", "ordered") else encoded.as_codes()
        encoded = encode(self.columns(inner)[0])
        if inner.op in COMPARISONS:
            return Encoded(encoded.codes, {bool(label): place for label, place in encoded.levels.items()})
        return encoded

    def _value(self, node: Node) -> Any:
        if node.op == "number":
            return np.float64(node.value)
        if node.op == "text":
            raise FormulaError(f"The text {node.text} can only be compared with a text column, by == or !=.")
        if node.op == "column":
            if self._is_categorical(node):
                raise DataError(f"Column {node.value!r} holds categories, so it cannot be used as a number.")
            return numbers(node.value, self._column(node.value), self._kinds[node.value])
        if node.op in ("==", "!=") and any(map(self._is_categorical, node.args)):
            return self._text_comparison(node)
        if node.calls("center", "scale"):
            ((centre, spread),) = self._state[node]
            return (self._value(node.args[0]) - centre) / spread
        if node.op == "call":
            return POINTWISE[node.value](self._value(node.args[0]))
        values = [self._value(arg) for arg in node.args]
        result = _OPERATORS[node.op](*values)
        if node.op in COMPARISONS:
            return np.where(np.isnan(values[0]) | np.isnan(values[1]), np.nan, result)
        return result

    def _text_comparison(self, node: Node) -> Floats:
        numbering: dict[str, int] = {}
        sides = []
        for side in node.args:
            if side.op in ("text", "number"):
                sides.append(np.array(numbering.setdefault(label_text(side.value), len(numbering))))
            else:
                encoded = self.levels(side)
                texts = map(label_text, encoded.levels)
                sides.append(encoded.looked_up([numbering.setdefault(text, len(numbering)) for text in texts]))
        return np.where(np.isnan(sides[0] + sides[1]), np.nan, _OPERATORS[node.op](*sides))
