"""Calls as R, NumPy and patsy spell them, in this library's own terms. Only the names are known: nothing is run."""

from __future__ import annotations

import math
import re

from fastmlr.design.nodes import Node, column_node
from fastmlr.errors import FormulaError

CONSTANTS: dict[str, float] = {
    **dict.fromkeys(("TRUE", "True"), True),
    **dict.fromkeys(("FALSE", "False"), False),
    **dict.fromkeys(("pi", "np.pi", "numpy.pi", "math.pi"), math.pi),
    **dict.fromkeys(("Inf", "np.inf", "numpy.inf", "math.inf"), math.inf),
}
_LIBRARY = re.compile(r"^(np\.|numpy\.|math\.|\w+::)")
_OTHER_NAMES = {
    "C": "factor",
    "as.factor": "factor",
    "as.numeric": "I",
    "absolute": "abs",
    "fabs": "abs",
    "arcsinh": "asinh",
    "ceil": "ceiling",
    "isnan": "is.na",
    "maximum": "pmax",
    "minimum": "pmin",
    "where": "ifelse",
}


def _keyword(name: str, value: Node) -> Node:
    return Node("keyword", name, (value,), value.text)


def _bare(argument: Node, *names: str) -> Node:
    """An argument without its name, if that is one of these."""
    if argument.op == "keyword" and argument.value in names:
        return argument.args[0]
    return argument


def _factor(inner: Node, options: tuple[Node, ...], text: str) -> Node:
    """A factor of a factor is one factor, with the options of both."""
    if inner.calls("factor") and inner.args:
        return Node("call", "factor", (*inner.args, *options), text)
    return Node("call", "factor", (inner, *options), text)


def _factor_options(options: tuple[Node, ...], text: str) -> tuple[Node, ...]:
    """patsy's Treatment("b") is base="b"."""
    translated = []
    for option in options:
        contrast = _bare(option, "contrast")
        if contrast.op not in ("call", "column") or contrast.value in ("T", "F"):
            translated.append(option)
        elif contrast.value in ("Treatment", "contr.treatment"):
            translated += [_keyword("base", _bare(each, "reference")) for each in contrast.args]
        elif contrast.op == "call" or contrast.value in ("Sum", "Helmert", "Poly", "Diff"):
            raise FormulaError(f"In {text}, only treatment coding is supported. Its base can be chosen with base=.")
        else:
            translated.append(option)
    return tuple(translated)


def _relevel(arguments: tuple[Node, ...], text: str) -> Node:
    """As in R, a number is the level's place, counting from 1."""
    if len(arguments) != 2:
        raise FormulaError(f"{text} does not match relevel(x, ref=).")
    reference = _bare(arguments[1], "ref")
    return _factor(arguments[0], (_keyword("ref" if reference.op == "number" else "base", reference),), text)


def _choice(arguments: tuple[Node, ...], text: str) -> Node:
    """An ifelse between texts, or between categories, is a factor."""
    branches = arguments[1:]
    if not any(branch.op == "text" or branch.calls("factor") for branch in branches):
        return Node("call", "ifelse", arguments, text)
    bare = [branch.args[0] if branch.calls("factor") and len(branch.args) == 1 else branch for branch in branches]
    return _factor(Node("call", "ifelse", (arguments[0], *bare), text), (), text)


def call_node(name: str, arguments: tuple[Node, ...], text: str) -> Node:
    """The expression that a call means. `text` is the whole call, as it was typed."""
    function = _LIBRARY.sub("", name)
    function = _OTHER_NAMES.get(function, function)
    if function == "c":
        return Node("list", None, arguments, text)
    if function == "Q" and len(arguments) == 1 and arguments[0].op == "text":
        return column_node(arguments[0].value)
    if function in ("power", "pow") and len(arguments) == 2:
        return Node("^", None, arguments, text)
    if function == "square" and len(arguments) == 1:
        return Node("^", None, (arguments[0], Node("number", 2.0, (), "2")), text)
    if function == "factor" and arguments:
        return _factor(arguments[0], _factor_options(arguments[1:], text), text)
    if function == "relevel":
        return _relevel(arguments, text)
    if function == "ifelse":
        return _choice(arguments, text)
    if function == "cut":
        return _factor(Node("call", "cut", arguments, text), (), text)
    return Node("call", function, arguments, text)
