"""Each slope in a plain sentence, with what limits that reading."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from fastmlr.data.levels import Label, label_text
from fastmlr.design.formula import Term
from fastmlr.design.functions import columns_of
from fastmlr.design.syntax import Node
from fastmlr.model import combinations, doubts
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.table import format_number

_UNITS = {"date": "day", "timestamp": "second", "duration": "second"}
_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_LARGEST_EXPONENT = 50


class Sentence(NamedTuple):
    """`caution` is where the plain reading of a slope would be wrong, and `doubt` is how little data is behind it."""

    name: str
    reading: str
    caution: str = ""
    doubt: str = ""


class _Slope(NamedTuple):
    """`lower` and `upper` are NaN where it has no interval to trust."""

    estimate: float
    lower: float
    upper: float

    def times(self, step: float) -> _Slope:
        return _Slope(step * self.estimate, step * self.lower, step * self.upper)


class _Reading(NamedTuple):
    text: str
    caution: str = ""


def _digits(slope: _Slope) -> int:
    """Enough to tell the estimate from the ends of its interval."""
    width = slope.upper - slope.lower
    if not width > 0:
        return 3
    return min(max(3, 2 + int(math.log10(1 + abs(slope.estimate) / width))), 8)


def _change(model: Model, slope: _Slope) -> str:
    """What happens to the response, with its interval."""
    response = model.formula.response
    direction = "higher"
    size, low, high = slope
    if slope.estimate < 0:
        direction = "lower"
        size, low, high = -slope.estimate, -slope.upper, -slope.lower
    digits = _digits(slope)
    text = f"{response.label} is {format_number(size, digits)} {direction}"
    if not math.isnan(low):
        text += f" (95% interval {format_number(low, digits)} to {format_number(high, digits)})"
    if response.calls(*_LOG_BASES) and size < _LARGEST_EXPONENT:
        percent = 100 * abs(_LOG_BASES[response.value] ** slope.estimate - 1)
        text += f", so {response.args[0].label} is about {format_number(percent, 3)}% {direction}"
    return text


def _of_number(model: Model, variable: Node, slope: _Slope) -> _Reading:
    design = model.sample.design
    if design.is_true_or_false(variable):
        return _Reading(f"Where {variable.label} is true rather than false, {_change(model, slope)}")
    if variable.op == "column":
        unit = _UNITS.get(design.kinds[variable.value], "unit")
        return _Reading(f"For each {unit} more of {variable.label}, {_change(model, slope)}")
    if variable.calls("center"):
        return _Reading(f"For each unit more of {variable.label}, {_change(model, slope)}")

    caution = f"This is not a change for each unit of {' or '.join(columns_of(variable))}, because of the transform."
    if variable.calls("scale"):
        step = f"standard deviation more of {variable.args[0].label}"
    elif variable.calls(*_LOG_BASES):
        step = f"doubling of {variable.args[0].label}"
        slope = slope.times(math.log(2, _LOG_BASES[variable.value]))
    else:
        step = f"unit more of {variable.label}"
    return _Reading(f"For each {step}, {_change(model, slope)}", caution)


def _of_level(model: Model, variable: Node, level: Label, slope: _Slope) -> _Reading:
    base = model.sample.levels[variable][0]
    place = f"{variable.label} is {label_text(level)} rather than {label_text(base)}"
    return _Reading(f"Where {place}, {_change(model, slope)}")


def _why_no_reading(model: Model, term: Term) -> str | None:
    """For a term whose coefficients are not slopes with all else held fixed."""
    formula = model.formula
    variable, *others = formula.variables(term)
    if others:
        dependence = f"The effect of {variable.label} depends on {' and '.join(other.label for other in others)}."
        return f"An interaction, so not a slope with the others held fixed. {dependence}"
    if variable.calls("poly", "bs"):
        return f"One part of a curve in {variable.args[0].label}, with no reading of its own."

    columns = set(columns_of(variable))
    sharing = [other for other in formula.predictors if other != variable and columns & set(columns_of(other))]
    if not sharing:
        return None
    names = " and ".join(other.label for other in sharing)
    if len(columns_of(variable, *sharing)) == 1:
        return (
            f"Not a slope with the others held fixed: it cannot change while {names} stays fixed. Read them together."
        )
    return f"It shares a column with {names}, so a change in that column moves both. Read them together."


def _interaction_caution(model: Model, term: Term) -> str:
    formula = model.formula
    partners = [variable for other in formula.containing(term) for variable in formula.variables(other - term)]
    if not partners:
        return ""
    places = []
    for variable in dict.fromkeys(partners):
        base = label_text(model.sample.levels[variable][0]) if variable in model.sample.levels else "0"
        places.append(f"{variable.label} is {base}")
    return f"Because of an interaction, this holds only where {' and '.join(places)}."


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._table = combinations.tidy_columns(model)
        self._rare_levels = doubts.rare_levels(model)
        self._is_understated = doubts.has_understated_error(model)

    def _slope(self, j: int) -> _Slope:
        estimate = self._table["estimate"][j]
        if self._is_understated[j] or self._model.is_perfect:
            return _Slope(estimate, math.nan, math.nan)
        return _Slope(estimate, self._table["lower"][j], self._table["upper"][j])

    def _doubt(self, slope: _Slope, variable: Node, levels: list[Label]) -> str:
        """`levels` are those that the slope compares."""
        parts = []
        rare = [each for each in self._rare_levels if each.variable == variable and each.level in levels]
        if rare:
            parts.append(f"This rests on very few rows: {first_few(rare)}.")
        if math.isnan(slope.lower) and not self._model.is_perfect:
            parts.append("Its error cannot be measured.")
        elif slope.lower < 0 < slope.upper:
            parts.append("The interval includes 0, so the direction is not settled.")
        return " ".join(parts)

    def sentence(self, term: Term, j: int) -> Sentence:
        model = self._model
        name = model.names[j]
        if not model.factor.estimable[j]:
            return Sentence(name, "", "Aliased: the data cannot tell this column from the earlier ones.")
        if not self._table["estimable"][j]:
            return Sentence(name, "", "Not estimable: its value depends on which column was aliased.")
        reason = _why_no_reading(model, term)
        if reason is not None:
            return Sentence(name, "", reason)

        (variable,) = term
        slope = self._slope(j)
        if variable in model.sample.levels:
            _, cell = model.factor.coding.meanings[j]
            level = dict(cell)[variable]
            if (term, variable) not in model.factor.coding.contrasted:
                value = format_number(slope.estimate, 3)
                text = f"The intercept where {variable.label} is {label_text(level)} is {value}."
                return Sentence(name, text, doubt=self._doubt(slope, variable, [level]))
            reading = _of_level(model, variable, level, slope)
            compared = [level, model.sample.levels[variable][0]]
        else:
            reading = _of_number(model, variable, slope)
            compared = [False, True]

        text = reading.text
        if len(model.formula.terms) > 1:
            text += ", with the other predictors held fixed"
        caution = f"{_interaction_caution(model, term)} {reading.caution}".strip()
        return Sentence(name, f"{text}.", caution, self._doubt(slope, variable, compared))


def sentences(model: Model) -> Iterator[Sentence]:
    writer = _Writer(model)
    for term, span in model.factor.coding.spans.items():
        for j in span:
            yield writer.sentence(term, j)
