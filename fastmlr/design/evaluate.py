"""The values of expressions over a slice of rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import CATEGORICAL, READ_IN_PLACE, Column, Kind, numbers
from fastmlr.data.labels import label_text, spelled_value
from fastmlr.data.levels import Encoded, encode
from fastmlr.design import quantities
from fastmlr.design.bands import banded
from fastmlr.design.categories import chosen_levels, constant_label, is_among, levels_as_quantity, number_spelled
from fastmlr.design.functions import BASES, POINTWISE, options
from fastmlr.design.nodes import COMPARISONS, Node
from fastmlr.design.quantities import Quantity
from fastmlr.design.splines import b_spline_basis, natural_basis
from fastmlr.errors import DataError, FormulaError
from fastmlr_kernels.jit import Floats

# What was learnt from the rows that were first fitted: tuples of numbers for each center, scale, poly, bs and ns,
# and a LevelHandling for a categorical.
State = Mapping[Node, Any]

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_PLAIN_OPERATORS: dict[str, Any] = {"^": operator.pow, "%%": np.mod, "%/%": np.floor_divide}
_CONSTANTS = ("text", "number")


def orthogonal_polynomials(x: Floats, centres: tuple[float, ...], norms: tuple[float, ...]) -> list[Floats]:
    """Degrees 0 to len(centres), by the three-term recurrence. Those with a known norm are normalised."""
    columns = [np.full_like(x, 1 / norms[0] if norms else 1.0)]
    for degree, centre in enumerate(centres):
        column = (x - centre) * columns[degree]
        if degree > 0:
            column -= norms[degree] * columns[degree - 1]
        if degree + 1 < len(norms):
            column /= norms[degree + 1]
        columns.append(column)
    return columns


def _unless_missing(truth: Any, *operands: Any) -> Floats:
    """1 or 0, but NaN where any operand is."""
    is_missing = np.isnan(operands[0])
    for operand in operands[1:]:
        is_missing = is_missing | np.isnan(operand)
    return np.where(is_missing, np.nan, truth)


def _both(left: Any, right: Any) -> Floats:
    """False if either is, whatever the other."""
    return np.where((left == 0) | (right == 0), 0.0, _unless_missing(1.0, left, right))


def _negation(truth: Any) -> Floats:
    return _unless_missing(truth == 0, truth)


class Evaluator:
    """Rows [start, stop) of a batch. Missing inputs and values outside a domain both give NaN.

    A condition is 1, 0, or NaN where it is unknown, by R's three-valued logic.
    """

    def __init__(self, batch: Batch, start: int, stop: int, kinds: Mapping[str, Kind], state: State) -> None:
        self._batch = batch
        self._rows = slice(start, stop)
        self._kinds = kinds
        self._state = state
        self._variables: dict[Node, list[Floats]] = {}

    def columns(self, variable: Node) -> list[Floats]:
        """The columns of a numeric variable."""
        if variable in self._variables:
            return self._variables[variable]
        if variable.op == "column" and self._kinds[variable.value] in READ_IN_PLACE:  # small calls feel the long way
            self._variables[variable] = [self._plain_numbers(variable.value)]
        else:
            with np.errstate(all="ignore"):
                self._variables[variable] = self._basis(variable)
        return self._variables[variable]

    def levels(self, variable: Node) -> Encoded:
        """The codes of a categorical variable, with its rare and missing levels where the model puts them."""
        encoded = self.own_levels(variable.args[0] if variable.calls("factor") else variable)
        handling = self._state.get(variable)
        return encoded if handling is None else handling.applied(encoded)

    def own_levels(self, node: Node) -> Encoded:
        """As the data has them, whatever the model does with rare and missing ones."""
        if node.op == "column":
            kind = self._kinds[node.value]
            # A model that was fitted on numbers or booleans may be given a file's text.
            is_text_or_dates = kind in ("text", "ordered", "date", "timestamp")
            return encode(self._column(node.value), kind if is_text_or_dates else "codes")
        if node.op in _CONSTANTS:
            return Encoded(np.zeros(self._n_rows), {node.value: 0})
        with np.errstate(all="ignore"):
            if node.calls("cut"):
                return banded(self._quantity(node.args[0]), node)
            if node.calls("ifelse"):
                test, yes, no = node.args
                return chosen_levels(self._values(test), self.own_levels(yes), self.own_levels(no))
        encoded = encode(self.columns(node)[0])
        if node.is_condition:
            return Encoded(encoded.codes, {bool(label): place for label, place in encoded.levels.items()})
        return encoded

    @property
    def _n_rows(self) -> int:
        return len(range(self._batch.n_rows)[self._rows])

    def comparison_sign(self, left: Node, right: Node) -> Floats:
        """-1, 0 or 1 as left is below, equal to or above right, and NaN where that is missing or not certain.

        This is for a column's least and greatest values, to tell whether a comparison can hold between them.
        """
        if self._is_categorical(right) and left.op in _CONSTANTS:
            return -self._level_signs(right, left)
        if self._is_categorical(left) and right.op in _CONSTANTS:
            return self._level_signs(left, right)
        if self._is_categorical(left) or self._is_categorical(right):
            return np.full(self._n_rows, np.nan)
        with np.errstate(all="ignore"):
            first, second = self._comparable(left, right, Node("==", None, (left, right), f"{left} and {right}"))
            return _unless_missing(np.greater(first, second) * 1.0 - np.less(first, second), first, second)

    def _level_signs(self, column: Node, constant: Node) -> Floats:
        """Bounds on text are in code-point order, which is not that of the numbers or dates that it may spell."""
        encoded = self.own_levels(column).only_used()
        label = constant_label(constant)
        if isinstance(label, str) and isinstance(spelled_value(label), str):
            names = map(label_text, encoded.levels)
            signs = encoded.looked_up([(name > label) - (name < label) for name in names])
            may_be_a_time = label[:1].isdigit() and any(mark in label for mark in "-/.: ")
            return signs * np.nan if may_be_a_time else signs
        is_equal = is_among(encoded, [constant])
        quantity = levels_as_quantity(encoded)
        if len(encoded.levels) != 1 or quantity is None or (constant.op == "text") != bool(quantity.clock):
            return is_equal * np.nan
        node = Node("==", None, (column, constant), f"{column} and {constant}")
        first, second = self._comparable(column, constant, node)
        signs = np.sign(first - second)
        return np.where((signs == 0) == is_equal, signs, np.nan)

    def _column(self, name: str) -> Column:
        return self._batch.part_of_column(name, self._rows.start, self._rows.stop)

    def _plain_numbers(self, name: str) -> Floats:
        return numbers(name, self._column(name), self._kinds[name])

    def _is_categorical(self, node: Node) -> bool:
        return node.op == "column" and self._kinds[node.value] in CATEGORICAL

    def _basis(self, variable: Node) -> list[Floats]:
        if not variable.calls(*BASES):
            return [self._values(variable)]
        x = self._values(variable.args[0])
        chosen = options(variable)
        if variable.calls("bs"):
            return b_spline_basis(x, self._state[variable][0], chosen["degree"])
        if variable.calls("ns"):
            return natural_basis(x, self._state[variable][0])
        if chosen["raw"]:
            return [x**power for power in range(1, chosen["degree"] + 1)]
        return orthogonal_polynomials(x, *self._state[variable])[1:]

    def _values(self, node: Node) -> Any:
        return self._quantity(node).values

    def _quantity(self, node: Node) -> Quantity:
        if node.op == "column":
            kind = self._kinds[node.value]
            if kind in CATEGORICAL:
                raise DataError(f"Column {node.value!r} holds categories, so it cannot be used as a number.")
            return quantities.column_quantity(node.value, self._column(node.value), kind)
        if node.op == "number":
            return quantities.number_quantity(node)
        if node.op == "text":
            raise FormulaError(f"The text {node.text} can only be compared with a column of text or of dates.")
        if node.is_condition:
            return Quantity(self._truth(node))
        if node.op == "call":
            return self._call(node)
        if node.op == "negate":
            return quantities.negated(self._quantity(node.args[0]))
        if node.op in ("+", "-"):
            return quantities.added(*self._pair(node.args[0], node.args[1], node), node)
        left = self._quantity(node.args[0])
        right = self._quantity(node.args[1])
        if node.op in _PLAIN_OPERATORS:
            return Quantity(_PLAIN_OPERATORS[node.op](left.values, right.values))
        return quantities.multiplied(left, right, node)

    def _call(self, node: Node) -> Quantity:
        if node.calls("ifelse"):
            test = self._values(node.args[0])
            yes, no = quantities.in_one_unit(*self._pair(node.args[1], node.args[2], node), node)
            return yes._replace(values=_unless_missing(np.where(test != 0, yes.values, no.values), test))
        if node.calls("pmin", "pmax"):
            return self._extreme(node)
        if node.calls("needed"):
            return Quantity(self._missing_where_needed(*node.args))
        argument = self._quantity(node.args[0])
        if node.calls("round"):
            return Quantity(quantities.rounded(argument.values, options(node)["digits"]))
        if node.calls("log") and len(node.args) > 1:
            return Quantity(np.log(argument.values) / math.log(options(node)["base"]))
        if node.calls("center", "scale"):
            ((centre, spread),) = self._state[node]
            return Quantity((argument.values - centre) / spread)
        if node.calls("I", "offset"):
            return argument
        values = POINTWISE[node.value](argument.values)
        if node.calls("abs"):
            return argument._replace(values=values, exact=None)
        return Quantity(values)

    def _extreme(self, node: Node) -> Quantity:
        choose = np.minimum if node.calls("pmin") else np.maximum
        first, *others = sorted(node.args, key=lambda argument: argument.op == "text")
        extreme = self._quantity(first)
        for argument in others:
            other = (
                quantities.quoted_time(argument, extreme, node) if argument.op == "text" else self._quantity(argument)
            )
            extreme, other = quantities.in_one_unit(extreme, other, node)
            extreme = extreme._replace(values=choose(extreme.values, other.values))
        return extreme

    def _missing_where_needed(self, column: Node, expression: Node) -> Floats:
        if expression.calls("factor"):
            has_no_value = self.own_levels(expression.args[0]).whole_codes(-1) < 0
        else:
            has_no_value = np.isnan(self.columns(expression)[0])
        return np.where(has_no_value & (self._is_missing(column) > 0), np.nan, 0.0)

    def _operand(self, node: Node, whole: Node) -> Quantity:
        if whole.op not in COMPARISONS or not self._is_categorical(node):
            return self._quantity(node)
        quantity = levels_as_quantity(self.own_levels(node))
        if quantity is None:
            raise DataError(f"Column {node.value!r} holds categories, so it can only be compared by ==, != or %in%.")
        return quantity

    def _pair(self, left: Node, right: Node, whole: Node) -> tuple[Quantity, Quantity]:
        """Two operands, of which one may be a quoted date."""
        if left.op == "text" and right.op != "text":
            second, first = self._pair(right, left, whole)
            return first, second
        first = self._operand(left, whole)
        if right.op != "text":
            return first, self._operand(right, whole)
        if first.clock is None and np.isnan(first.values).all():  # a column with no values has no type either
            return first, first
        if first.clock is None and self._is_categorical(left):
            return first, Quantity(np.float64(number_spelled(right)))
        return first, quantities.quoted_time(right, first, whole)

    def _comparable(self, left: Node, right: Node, whole: Node) -> tuple[Any, Any]:
        return quantities.comparable(*self._pair(left, right, whole), whole)

    def _truth(self, node: Node) -> Floats:
        if node.op in COMPARISONS:
            return self._comparison(node)
        if node.op == "%in%":
            return self._membership(node)
        if node.calls("is.na"):
            return self._is_missing(node.args[0])
        if node.op == "!":
            return _negation(self._values(node.args[0]))
        left = self._values(node.args[0])
        right = self._values(node.args[1])
        if node.op == "&":
            return _both(left, right)
        return _negation(_both(_negation(left), _negation(right)))

    def _comparison(self, node: Node) -> Floats:
        left, right = node.args
        if node.op in ("==", "!=") and (self._is_categorical(left) or self._is_categorical(right)):
            is_same = self._is_same_level(left, right)
            return is_same if node.op == "==" else 1 - is_same
        first, second = self._comparable(left, right, node)
        return _unless_missing(_COMPARISONS[node.op](first, second), first, second)

    def _is_same_level(self, left: Node, right: Node) -> Floats:
        if right.op == "negate" and right.args[0].op == "number":
            right = Node("number", -right.args[0].value, (), right.text)
        if right.op in _CONSTANTS:
            return is_among(self.own_levels(left), [right])
        if not self._is_categorical(left):
            return self._is_same_level(right, left)
        numbering: dict[str, int] = {}
        sides = []
        for encoded in self.own_levels(left), self.own_levels(right):
            names = map(label_text, encoded.levels)
            sides.append(encoded.looked_up([numbering.setdefault(name, len(numbering)) for name in names]))
        return _unless_missing(sides[0] == sides[1], *sides)

    def _membership(self, node: Node) -> Floats:
        """As in R, a missing value is in no list."""
        operand, items = node.args
        if self._is_categorical(operand):
            return np.nan_to_num(is_among(self.own_levels(operand), items.args))
        value = self._quantity(operand)
        is_member = np.zeros(np.shape(value.values), np.bool_)
        if np.isnan(value.values).all():
            return is_member.astype(np.float64)
        for item in items.args:
            wanted = quantities.quoted_time(item, value, node) if item.op == "text" else self._quantity(item)
            is_member |= np.equal(*quantities.comparable(value, wanted, node))
        return is_member.astype(np.float64)

    def _is_missing(self, node: Node) -> Floats:
        if self._is_categorical(node):
            return (self.own_levels(node).whole_codes(-1) < 0).astype(np.float64)
        return np.isnan(self._values(node)).astype(np.float64)
