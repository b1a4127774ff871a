"""Each slope in a plain sentence."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastmlr.data.columns import label_text
from fastmlr.design.formula import Term
from fastmlr.design.functions import columns_of
from fastmlr.design.syntax import Node
from fastmlr.model.fit import Fit
from fastmlr.table import format_number

_UNITS = {"date": "day", "timestamp": "second", "duration": "second"}
_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}


class Sentence(NamedTuple):
    name: str
    reading: str
    caution: str = ""


def _number(value: float) -> str:
    return format_number(value, 3)


def _change(fit: Fit, row: dict[str, Any], times: float = 1.0) -> str:
    """What happens to the response, with its interval."""
    response, (estimate, lower, upper) = fit._formula.response, (row[k] * times for k in ("estimate", "lower", "upper"))
    direction, (lower, upper) = ("higher", (lower, upper)) if estimate >= 0 else ("lower", (-upper, -lower))
    digits = min(max(3, 2 + int(math.log10(1 + abs(estimate) / (upper - lower)))), 8) if upper > lower else 3
    size, low, high = (format_number(value, digits) for value in (abs(estimate), lower, upper))
    text = f"{response.label} is {size} {direction} (95% interval {low} to {high})"
    if response.calls(*_LOG_BASES) and abs(estimate) < 50:
        percent = 100 * abs(_LOG_BASES[response.value] ** estimate - 1)
        text += f", so {response.args[0].label} is about {_number(percent)}% {direction}"
    return text


def _of_number(fit: Fit, variable: Node, row: dict[str, Any]) -> tuple[str, str]:
    kind = fit._sample.design.kinds[variable.value] if variable.op == "column" else ""
    if fit._sample.design.is_true_or_false(variable):
        return f"Where {variable.label} is true rather than false, {_change(fit, row)}", ""
    if variable.op == "column" or variable.calls("center"):
        return f"For each {_UNITS.get(kind, 'unit')} more of {variable.label}, {_change(fit, row)}", ""
    inner = variable.args[0].label
    caution = f"This is not a change for each unit of {' or '.join(columns_of(variable))}, because of the transform."
    if variable.calls("scale"):
        return f"For each standard deviation more of {inner}, {_change(fit, row)}", caution
    if variable.calls(*_LOG_BASES):
        return f"For each doubling of {inner}, {_change(fit, row, math.log(2, _LOG_BASES[variable.value]))}", caution
    return f"For each unit more of {variable.label}, {_change(fit, row)}", caution


def _sentence(fit: Fit, term: Term, j: int, row: dict[str, Any]) -> Sentence:
    formula, name, variables = fit._formula, row["name"], fit._formula.variables(term)
    if math.isnan(row["estimate"]):
        return Sentence(name, "", "Aliased: the data cannot tell this column from the earlier ones.")
    if len(variables) > 1:
        caution = f"The effect of {variables[0].label} depends on {' and '.join(v.label for v in variables[1:])}."
        return Sentence(name, "", f"An interaction, so not a slope with the others held fixed. {caution}")
    (variable,) = variables
    sharing = [
        other.label
        for other in formula.predictors
        if other != variable and set(columns_of(other)) & set(columns_of(variable))
    ]
    if variable.calls("poly", "bs"):
        return Sentence(name, "", f"One part of a curve in {variable.args[0].label}, with no reading of its own.")
    if sharing:
        reason = f"it cannot change while {' and '.join(sharing)} stays fixed"
        return Sentence(name, "", f"Not a slope with the others held fixed: {reason}. Read them together.")
    if variable in fit._sample.levels:
        ((_, level),), base = fit._factor.coding.meanings[j][1], fit._sample.levels[variable][0]
        if (term, variable) not in fit._factor.coding.contrasted:
            return Sentence(
                name, f"The intercept where {variable.label} is {label_text(level)} is {_number(row['estimate'])}."
            )
        reading, caution = (
            f"Where {variable.label} is {label_text(level)} rather than {label_text(base)}, {_change(fit, row)}",
            "",
        )
    else:
        reading, caution = _of_number(fit, variable, row)
    if partners := dict.fromkeys(v for other in formula.containing(term) for v in formula.variables(other - term)):
        levels = fit._sample.levels
        places = " and ".join(f"{v.label} is {label_text(levels[v][0]) if v in levels else 0}" for v in partners)
        caution = f"Because of an interaction, this holds only where {places}. {caution}".strip()
    return Sentence(name, f"{reading}{', with the other predictors held fixed' * (len(formula.terms) > 1)}.", caution)


def sentences(fit: Fit) -> Iterator[Sentence]:
    rows = fit.tidy().to_dicts()
    for term, span in fit._factor.coding.spans.items():
        yield from (_sentence(fit, term, j, rows[j]) for j in span)
