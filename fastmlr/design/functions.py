"""The closed list of functions that a formula may call, and their arguments."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmlr.design.syntax import Node
from fastmlr.errors import FormulaError

MAX_DEGREE, MAX_SPLINE_DF = 30, 1000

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
    **{name: {} for name in (*POINTWISE, "center", "scale")},
    "poly": {"degree": 1, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3, "lower_bound": None, "upper_bound": None},
    "factor": {"base": None},
}
_WHOLE_TERMS = ("poly", "bs", "factor", "offset")
_TRUTHS = {"True": True, "TRUE": True, "T": True, "False": False, "FALSE": False, "F": False}


def _literal(node: Node) -> Any:
    if node.op in ("number", "text"):
        return node.value
    if node.op == "list":
        return [_literal(item) for item in node.args]
    if node.op == "negate" and node.args[0].op == "number":
        return -node.args[0].value
    if node.op == "column" and node.value in _TRUTHS:
        return _TRUTHS[node.value]
    hint = f" For text, write {node.value!r} in quotes." if node.op == "column" else ""
    raise FormulaError(f"The option {node.text} must be a constant.{hint}")


def _is_number(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _checked(call: Node, name: str, value: Any) -> Any:
    if name in ("degree", "df"):
        most = MAX_DEGREE if name == "degree" else MAX_SPLINE_DF
        valid, wanted = _is_number(value) and value in range(1, most + 1), f"a whole number from 1 to {most}"
        value = int(value) if valid else value
    elif name == "knots":
        value = value if isinstance(value, list) else [value]
        valid, wanted = all(map(_is_number, value)), "a list of numbers"
    elif name == "raw":
        valid, wanted = isinstance(value, bool), "True or False"
    elif name == "base":
        valid, wanted = not isinstance(value, list), "one level"
    else:
        valid, wanted = _is_number(value), "a number"
    if not valid:
        raise FormulaError(f"In {call.text}, {name} must be {wanted}.")
    return value


@functools.lru_cache(maxsize=1024)
def options(call: Node) -> dict[str, Any]:
    """A call's options by name, with the defaults filled in."""
    if call.value not in _OPTIONS:
        raise FormulaError(f"{call.value}() in {call.text} is not one of the functions {', '.join(_OPTIONS)}.")
    defaults, given = _OPTIONS[call.value], {}
    usage = f"{call.value}({', '.join(['x', *(f'{name}=' for name in defaults)])})"
    if not call.args or call.args[0].op == "keyword" or len(call.args) > 1 + len(defaults):
        raise FormulaError(f"{call.text} does not match {usage}.")
    for name, argument in zip(defaults, call.args[1:], strict=False):
        name, argument = (argument.value, argument.args[0]) if argument.op == "keyword" else (name, argument)
        if name not in defaults or name in given:
            raise FormulaError(f"{call.text} does not match {usage}.")
        given[name] = _checked(call, name, _literal(argument))
    chosen = defaults | given
    if call.value == "bs" and "df" in given:
        implied = chosen["degree"] + len(chosen["knots"] or ())
        if chosen["df"] < implied or ("knots" in given and chosen["df"] != implied):
            raise FormulaError(f"In {call.text}, df must be the degree plus the number of inner knots.")
    return chosen


def operands(node: Node) -> tuple[Node, ...]:
    """The arguments that are computed from the data."""
    return node.args[:1] if node.op == "call" else node.args


def walk(node: Node) -> Iterator[Node]:
    """Every computed part of an expression, inner parts first."""
    for operand in operands(node):
        yield from walk(operand)
    yield node


def columns_of(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(part.value for node in nodes for part in walk(node) if part.op == "column"))


def label_columns(variables: Sequence[Node]) -> frozenset[str]:
    """The columns that these variables use only as categories."""
    direct = {node: node.args[0].value for node in variables if node.calls("factor") and node.args[0].op == "column"}
    return frozenset(direct.values()) - set(columns_of(*(node for node in variables if node not in direct)))


def width(variable: Node) -> int:
    """The number of columns of a numeric variable."""
    if not variable.calls("poly", "bs"):
        return 1
    chosen = options(variable)
    return chosen.get("df") or chosen["degree"] + len(chosen.get("knots") or ())


def validate(variable: Node, is_response: bool = False) -> None:
    for part in walk(variable):
        if part.op == "call":
            options(part)
        if part.op in ("list", "keyword"):
            raise FormulaError(f"{part.text} cannot stand in {variable.text}.")
        if part.calls(*_WHOLE_TERMS) and (is_response or part is not variable):
            place = "the response" if is_response else f"part of {variable.text}"
            raise FormulaError(f"{part.text} cannot be {place}.")
    if not columns_of(variable):
        raise FormulaError(f"{variable.text} uses no column of the data.")
