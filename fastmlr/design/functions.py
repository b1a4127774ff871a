"""The closed list of functions that a formula may call, and their arguments."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmlr.data.labels import label_text
from fastmlr.design.nodes import COMPARISONS, Node, column_node
from fastmlr.design.syntax import TRUTH_VALUES
from fastmlr.errors import FormulaError

MAX_DEGREE = 30
MAX_SPLINE_DF = 1000
MAX_BREAKS = 1000

POINTWISE: dict[str, Callable[..., Any]] = {
    "I": np.positive,
    "offset": np.positive,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "expm1": np.expm1,
    "floor": np.floor,
    "ceiling": np.ceil,
    "trunc": np.trunc,
    "sign": np.sign,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asinh": np.arcsinh,
}
# Those whose arguments are all computed from the data, with the fewest and most that they take.
_OF_SEVERAL = {"ifelse": (3, 3), "pmin": (2, math.inf), "pmax": (2, math.inf)}
_BOUNDS: dict[str, Any] = {"lower_bound": None, "upper_bound": None, "Boundary.knots": None}
# The options that follow the first argument, in order, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in POINTWISE},
    **{name: {} for name in _OF_SEVERAL},
    "log": {"base": None},
    "round": {"digits": 0},
    "is.na": {},
    "center": {},
    "scale": {},
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, **_BOUNDS},
    "ns": {"df": None, "knots": None, **_BOUNDS},
    "cut": {"breaks": None, "labels": None, "include.lowest": False, "right": True},
    "factor": {"base": None, "levels": None, "ref": None},
}
BASES = ("poly", "bs", "ns")  # each gives several columns
WHOLE_TERMS = (*BASES, "factor", "offset")  # their results cannot be computed with
LEARNING = ("center", "scale", *BASES)  # their value in one row depends on the other rows
_DATE_OR_TIME = re.compile(r"\s*(\d+[-/.]\d+[-/.]\d|\d+:\d\d)")
_OPTION_TRUTHS = TRUTH_VALUES | {"T": True, "F": False}


def _literal(node: Node) -> Any:
    """The value of an option."""
    if node.op in ("number", "text"):
        return node.value
    if node.op == "list":
        return [_literal(item) for item in node.args]
    if node.op == "negate" and node.args[0].op == "number":
        return -node.args[0].value
    if node.op != "column":
        raise FormulaError(f"The option {node.text} must be a constant.")
    if node.value not in _OPTION_TRUTHS:
        raise FormulaError(f"The option {node.text} must be a constant. For text, write {node.value!r} in quotes.")
    return _OPTION_TRUTHS[node.value]


def _is_number(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _checked(call: Node, name: str, value: Any) -> Any:
    """An option's value in the type that the function takes."""

    def require(is_valid: bool, wanted: str) -> None:
        if not is_valid:
            raise FormulaError(f"In {call.text}, {name} must be {wanted}.")

    if name in ("degree", "df"):
        most = MAX_DEGREE if name == "degree" else MAX_SPLINE_DF
        require(_is_number(value) and value in range(1, most + 1), f"a whole number from 1 to {most}")
        return int(value)
    if name == "knots":
        knots = value if isinstance(value, list) else [value]
        require(all(map(_is_number, knots)), "a list of numbers")
        return knots
    if name == "breaks":
        is_list = isinstance(value, list) and all(isinstance(each, float) for each in value)
        require(is_list and 2 <= len(set(value)) == len(value) <= MAX_BREAKS, f"2 to {MAX_BREAKS:,} different numbers")
        return sorted(value)
    if name in ("digits", "ref"):
        least, most = (-300, 300) if name == "digits" else (1, MAX_BREAKS)
        require(_is_number(value) and value in range(least, most + 1), f"a whole number from {least} to {most}")
        return int(value)
    if name in ("raw", "right", "include.lowest"):
        require(isinstance(value, bool), "True or False")
    elif name in ("labels", "levels"):
        is_flat = isinstance(value, list) and not any(isinstance(each, list) for each in value)
        require(is_flat and 0 < len(set(map(label_text, value))) == len(value), "a list of different names")
    elif name == "Boundary.knots":
        require(isinstance(value, list) and len(value) == 2 and all(map(_is_number, value)), "two numbers")
    elif name == "base" and call.value == "log":
        require(_is_number(value) and value > 0 and value != 1, "a positive number other than 1")
    elif name == "base":
        require(not isinstance(value, list), "one level")
    else:
        require(_is_number(value), "a number")
    return value


def _mismatch(call: Node) -> FormulaError:
    if call.value in _OF_SEVERAL:
        usage = "test, yes, no" if call.value == "ifelse" else "x, y, ..."
        return FormulaError(f"{call.text} does not match {call.value}({usage}).")
    parameters = ["x"] + [f"{name}=" for name in _OPTIONS[call.value]]
    return FormulaError(f"{call.text} does not match {call.value}({', '.join(parameters)}).")


def _given_options(call: Node) -> dict[str, Any]:
    defaults = _OPTIONS[call.value]
    if call.value in _OF_SEVERAL:
        fewest, most = _OF_SEVERAL[call.value]
        if not fewest <= len(call.args) <= most or any(argument.op == "keyword" for argument in call.args):
            raise _mismatch(call)
        return {}
    if not call.args or call.args[0].op == "keyword" or len(call.args) > 1 + len(defaults):
        raise _mismatch(call)
    given = {}
    for name, argument in zip(defaults, call.args[1:], strict=False):
        if argument.op == "keyword":
            name = argument.value
            argument = argument.args[0]
        elif call.value == "factor" and argument.op == "list":  # as in R's factor(x, c("b", "a"))
            name = "levels"
        if name not in defaults or name in given:
            raise _mismatch(call)
        given[name] = _checked(call, name, _literal(argument))
    return given


def _width_from_knots(chosen: dict[str, Any]) -> int:
    """The number of columns of a polynomial, or of a spline with just the inner knots that are listed."""
    without_knots = chosen.get("degree", 1)  # a natural spline is then a line
    if chosen.get("knots") is None:
        return without_knots
    return without_knots + len(chosen["knots"])


@functools.lru_cache(maxsize=1024)
def options(call: Node) -> dict[str, Any]:
    """A call's options by name, with the defaults filled in."""
    if call.value not in _OPTIONS:
        raise FormulaError(f"{call.value}() in {call.text} is not one of the functions {', '.join(_OPTIONS)}.")
    given = _given_options(call)
    chosen = _OPTIONS[call.value] | given
    if "Boundary.knots" in given:
        chosen["lower_bound"], chosen["upper_bound"] = sorted(given["Boundary.knots"])
    if call.value == "cut" and chosen["breaks"] is None:
        raise _mismatch(call)
    if "labels" in given and len(given["labels"]) != len(chosen["breaks"]) - 1:
        raise FormulaError(f"In {call.text}, there must be one label fewer than there are breaks.")
    if "df" in given:
        implied = _width_from_knots(chosen)
        if chosen["df"] < implied or ("knots" in given and chosen["df"] != implied):
            fewest = "the degree" if call.value == "bs" else "1"
            raise FormulaError(f"In {call.text}, df must be {fewest} plus the number of inner knots.")
    return chosen


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments that are computed from the data."""
    if node.op in ("call", "%in%") and node.value not in _OF_SEVERAL:
        return node.args[:1]
    return node.args


def walk(node: Node) -> Iterator[Node]:
    """Every computed part of an expression, inner parts first."""
    for operand in operands(node):
        yield from walk(operand)
    yield node


def columns_of(*nodes: Node) -> tuple[str, ...]:
    """The columns that these expressions read, in order of first use."""
    names: dict[str, None] = {}
    for node in nodes:
        for part in walk(node):
            if part.op == "column":
                names[part.value] = None
    return tuple(names)


def _names_a_level(node: Node) -> bool:
    """A quoted date or time does not: the column must be read as dates, since a file may spell them in another way."""
    return node.op == "text" and not _DATE_OR_TIME.match(node.value)


def _takes_categories(node: Node) -> bool:
    """Whether this is a factor, or a test against quoted levels."""
    if node.op in ("==", "!="):
        return any(map(_names_a_level, node.args))
    if node.op == "%in%":
        items = node.args[1].args
        return len(items) > 0 and all(map(_names_a_level, items))
    return node.calls("factor")


def _is_tested_against_numbers(node: Node) -> bool:
    """Categories that spell numbers can be too, so this does not make a factor's codes be read as numbers."""
    if node.op == "%in%":
        return all(item.op == "number" for item in node.args[1].args)
    if node.op not in COMPARISONS:
        return False
    constants = [side.args[0] if side.op == "negate" else side for side in node.args]
    return any(side.op == "number" for side in constants)


def label_columns(variables: Sequence[Node]) -> frozenset[str]:
    """The columns that these expressions use only as categories. To ask whether one is missing is not to use it."""
    as_categories = set()
    otherwise = {variable.value for variable in variables if variable.op == "column"}
    for variable in variables:
        for part in walk(variable):
            columns = [operand.value for operand in operands(part) if operand.op == "column"]
            if _takes_categories(part):
                as_categories.update(columns)
            elif not part.calls("is.na") and not _is_tested_against_numbers(part):
                otherwise.update(columns)
    return frozenset(as_categories - otherwise)


def needed_where_missing(column: str, expression: Node) -> Node:
    """An internal expression, which is missing where the column is and that leaves the other without a value."""
    return Node("call", "needed", (column_node(column), expression), expression.text)


def width(variable: Node) -> int:
    """The number of columns of a numeric variable."""
    if not variable.calls(*BASES):
        return 1
    chosen = options(variable)
    if chosen.get("df") is not None:
        return chosen["df"]
    return _width_from_knots(chosen)


def validate(variable: Node, is_response: bool = False) -> None:
    """Refuse an expression that no data could make sense of."""
    for part in walk(variable):
        if part.op == "call":
            options(part)
        if part.op == "list":
            raise FormulaError(f"{part.text} cannot stand in {variable.text}. For 'is one of', write %in%.")
        if part.op == "keyword":
            raise FormulaError(f"{part.text} cannot stand in {variable.text}. For 'equals', write ==.")
        if part.calls(*WHOLE_TERMS) and is_response:
            raise FormulaError(f"{part.text} cannot be the response.")
        if part.calls(*WHOLE_TERMS) and part is not variable:
            raise FormulaError(f"{part.text} cannot be part of {variable.text}.")
    if not columns_of(variable):
        raise FormulaError(f"{variable.text} uses no column of the data.")
