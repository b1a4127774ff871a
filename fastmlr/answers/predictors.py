"""What a model's predictions depend on, as a user would name it: columns, and not the terms made from them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.columns import CATEGORICAL, TIME_UNITS, Column, as_column, numbers
from fastmlr.data.conversions import SECONDS_PER_DAY
from fastmlr.data.labels import Label, as_label, label_text
from fastmlr.data.matching import matched
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import Node, column_node
from fastmlr.design.syntax import Parser
from fastmlr.errors import DataError, FastmlrError, FormulaError, closest, listing
from fastmlr.model.model import Model
from fastmlr.model.new_data import is_scalar

_TRUTH_VALUES: tuple[Label, ...] = (False, True)


class Predictor(NamedTuple):
    """Something that can be set to a value while the others stay as they are.

    Attributes:
        node: A column; or else a variable that is set directly, such as the bands of `cut(age, ...)`.
        kind: "levels" for categories and truth values, or "number". "text" is a column of categories whose levels
            the model does not know, since it only compares them.
        levels: With the base first.
        variable: The model's own variable whose value this is, if there is one.
    """

    node: Node
    kind: Literal["levels", "number", "text"]
    levels: tuple[Label, ...] = ()
    variable: Node | None = None

    @property
    def name(self) -> str:
        return self.node.label

    def __hash__(self) -> int:
        return hash(self.node)


class Predictors:
    """Those of one model.

    Attributes:
        all: In the formula's order. Any that only an offset uses come last.
    """

    def __init__(self, model: Model) -> None:
        self._sample = model.sample
        self._variables = model.formula.predictors
        self._of_column: dict[str, Predictor] = {}
        self._direct: dict[Node, Predictor] = {}
        for variable in self._variables:
            if variable in self._sample.levels and _bare(variable).op == "column":
                levels = tuple(self._sample.levels[variable])
                self._direct[variable] = Predictor(_bare(variable), "levels", levels, variable)
                self._of_column[_bare(variable).value] = self._direct[variable]
        for name in columns_of(*self._variables):
            if name not in self._of_column:
                self._of_column[name] = self._column_predictor(name)
        for variable in self._variables:
            if variable not in self._direct and self._stands_alone(variable):
                levels = tuple(self._sample.levels.get(variable, _TRUTH_VALUES))
                self._direct[variable] = Predictor(variable, "levels", levels, variable)
        self.all = list(dict.fromkeys(each for variable in self._variables for each in self.behind(variable)))

    def _column_predictor(self, name: str) -> Predictor:
        node = column_node(name)
        kind = self._sample.design.kinds[name]
        if kind == "boolean":
            return Predictor(node, "levels", _TRUTH_VALUES)
        return Predictor(node, "text" if kind in CATEGORICAL else "number")

    def _stands_alone(self, variable: Node) -> bool:
        """Whether it has levels of its own, and no other variable must move when it does."""
        design = self._sample.design
        if variable.op == "column" or not (variable in self._sample.levels or design.is_true_or_false(variable)):
            return False
        others = [other for other in self._variables if other != variable]
        return set(columns_of(variable)).isdisjoint(columns_of(*others))

    def behind(self, variable: Node, given: Any = ()) -> list[Predictor]:
        """Those that decide a variable. One that is set directly follows its columns instead, if any is `given`."""
        columns = [self._of_column[name] for name in columns_of(variable)]
        if variable in self._direct and not any(each in given for each in columns):
            return [self._direct[variable]]
        return columns

    def named(self, name: str) -> Predictor:
        """By its column, or as the formula writes its variable."""
        if not isinstance(name, str):
            raise FastmlrError(f"A predictor is named by a string, not by {name!r}.")
        if name in self._of_column:
            return self._of_column[name]
        for variable in self._variables:
            if _spells(name, variable) and len(self.behind(variable)) == 1:
                return self.behind(variable)[0]
        known = [each.name for each in self.all]
        meant = closest(name, known)
        hint = f"Did you mean {meant!r}?" if meant else f"It has {listing(known) or 'none'}."
        raise FormulaError(f"The model has no predictor {name!r}. {hint}")

    def _is_one(self, name: str) -> bool:
        return name in self._of_column or any(_spells(name, variable) for variable in self._variables)

    def each_named(self, names: Any) -> list[Predictor]:
        """From None, a name, a list of names, or an interaction such as "a:b"."""
        if names is None:
            return []
        if isinstance(names, str) and ":" in names and not self._is_one(names):
            names = [part.strip() for part in names.split(":")]
        return [self.named(name) for name in (names if isinstance(names, list | tuple) else [names])]

    def bands_of(self, predictor: Predictor) -> Predictor:
        """For a column that the model sees only through one variable with levels, that variable; or else itself."""
        for direct in self._direct.values():
            if columns_of(direct.node) == (predictor.name,):
                return direct
        return predictor

    def values(self, predictor: Predictor, given: Any) -> list[Any]:
        """A user's values, as the model's levels or as floats."""
        items = [given] if is_scalar(given) else list(given)
        labels: list[Any] = [as_label(item) if is_scalar(item) else None for item in items]
        if not labels or None in labels:
            raise DataError(f"at= needs one or more values for {predictor.name!r}, with none missing.")
        if predictor.kind == "text":
            return labels
        if predictor.kind == "number":
            kind = self._sample.design.kinds[predictor.name]
            if kind in TIME_UNITS:
                labels = [_as_time(predictor, label) for label in labels]
            floats = numbers(predictor.name, as_column(predictor.name, labels), kind)
            if not np.isfinite(floats).all():
                raise DataError(f"at= needs finite values for {predictor.name!r}.")
            return floats.tolist()
        found = matched(labels, predictor.levels)
        for label in found:
            if label not in predictor.levels:
                known = listing(map(label_text, predictor.levels))
                raise DataError(f"{predictor.name} has no level {label_text(label)!r}. It has {known}.")
        return found

    def has_usual_values(self, predictor: Predictor) -> bool:
        if predictor.kind == "number":
            return predictor.name in self._sample.design.input_of_column
        return predictor.kind == "levels"

    def usual_values(self, predictor: Predictor) -> list[Any]:
        """Every level, or a number's mean."""
        if predictor.kind == "levels":
            return list(predictor.levels)
        if not self.has_usual_values(predictor):
            name = repr(predictor.name)
            raise DataError(f"The model holds no typical value of {name}. Give one, as in at={{{name}: ...}}.")
        return [self._sample.column_summary(predictor.name).mean]

    def as_column(self, predictor: Predictor, values: Sequence[Any]) -> Column:
        """Values as the data would hold them. A number that counts time is a time again."""
        kind = self._sample.design.kinds.get(predictor.name)
        if predictor.kind != "number":
            return as_column(predictor.name, list(values))
        floats = np.asarray(values, float)
        if kind not in TIME_UNITS:
            return floats
        if kind == "date" and (floats % 1 == 0).all():
            return pa.chunked_array([floats.astype("M8[D]")])
        microseconds = np.round(floats * (1e6 * SECONDS_PER_DAY if kind == "date" else 1e6))
        return pa.chunked_array([microseconds.astype("m8[us]" if kind == "duration" else "M8[us]")])


def _as_time(predictor: Predictor, label: Any) -> Any:
    if not isinstance(label, str):
        return label
    try:
        return np.datetime64(label, "us").item()
    except ValueError:
        raise DataError(f"{label!r} is not a date such as '2024-01-31', which {predictor.name!r} needs.") from None


def _bare(variable: Node) -> Node:
    return variable.args[0] if variable.calls("factor") else variable


def _spells(text: str, variable: Node) -> bool:
    if text == variable.text:
        return True
    try:
        parser = Parser(text)
        node = parser.expression()
        parser.expect_end()
    except FormulaError:
        return False
    return node == variable


_PREDICTORS: weakref.WeakKeyDictionary[Model, Predictors] = weakref.WeakKeyDictionary()


def predictors_of(model: Model) -> Predictors:
    if model not in _PREDICTORS:
        _PREDICTORS[model] = Predictors(model)
    return _PREDICTORS[model]
