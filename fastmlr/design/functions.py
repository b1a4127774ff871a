"""The closed list of functions that a formula may call, and their arguments."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmlr.design.syntax import TRUTH_VALUES, Node
from fastmlr.errors import FormulaError

MAX_DEGREE = 30
MAX_SPLINE_DF = 1000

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
}
# The options that follow the first argument, in order, with their defaults.
_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {} for name in POINTWISE},
    "is.na": {},
    "center": {},
    "scale": {},
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "lower_bound": None, "upper_bound": None},
    "factor": {"base": None},
}
WHOLE_TERMS = ("poly", "bs", "factor", "offset")  # their results cannot be computed with
LEARNING = ("center", "scale", "poly", "bs")  # their value in one row depends on the other rows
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
    if name == "raw":
        require(isinstance(value, bool), "True or False")
    elif name == "base":
        require(not isinstance(value, list), "one level")
    else:
        require(_is_number(value), "a number")
    return value


def _mismatch(call: Node) -> FormulaError:
    parameters = ["x"] + [f"{name}=" for name in _OPTIONS[call.value]]
    return FormulaError(f"{call.text} does not match {call.value}({', '.join(parameters)}).")


def _given_options(call: Node) -> dict[str, Any]:
    defaults = _OPTIONS[call.value]
    if not call.args or call.args[0].op == "keyword" or len(call.args) > 1 + len(defaults):
        raise _mismatch(call)
    given = {}
    for name, argument in zip(defaults, call.args[1:], strict=False):
        if argument.op == "keyword":
            name = argument.value
            argument = argument.args[0]
        if name not in defaults or name in given:
            raise _mismatch(call)
        given[name] = _checked(call, name, _literal(argument))
    return given


def _width_from_knots(chosen: dict[str, Any]) -> int:
    """The number of columns of a polynomial, or of a spline with just the inner knots that are listed."""
    if chosen.get("knots") is None:
        return chosen["degree"]
    return chosen["degree"] + len(chosen["knots"])


@functools.lru_cache(maxsize=1024)
def options(call: Node) -> dict[str, Any]:
    """A call's options by name, with the defaults filled in."""
    if call.value not in _OPTIONS:
        raise FormulaError(f"{call.value}() in {call.text} is not one of the functions {', '.join(_OPTIONS)}.")
    given = _given_options(call)
    chosen = _OPTIONS[call.value] | given
    if call.value == "bs" and "df" in given:
        implied = _width_from_knots(chosen)
        if chosen["df"] < implied or ("knots" in given and chosen["df"] != implied):
            raise FormulaError(f"In {call.text}, df must be the degree plus the number of inner knots.")
    return chosen


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments that are computed from the data."""
    if node.op in ("call", "%in%"):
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


def label_columns(variables: Sequence[Node]) -> frozenset[str]:
    """The columns that these expressions use only as categories. To ask whether one is missing is not to use it."""
    as_categories = set()
    otherwise = {variable.value for variable in variables if variable.op == "column"}
    for variable in variables:
        for part in walk(variable):
            columns = [operand.value for operand in operands(part) if operand.op == "column"]
            if _takes_categories(part):
                as_categories.update(columns)
            elif not part.calls("is.na"):
                otherwise.update(columns)
    return frozenset(as_categories - otherwise)


def width(variable: Node) -> int:
    """The number of columns of a numeric variable."""
    if not variable.calls("poly", "bs"):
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
