"""An expression, as a tree."""

from __future__ import annotations

import re
from typing import Any

PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGICAL_OPERATORS = ("&", "|", "!", "%in%")
_SURE_DIGITS = 15  # different numbers of this many digits are different floats


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    if PLAIN_NAME.fullmatch(name):
        return name
    return "`" + name.replace("`", "``") + "`"


class Node:
    """An expression. Two are equal when they mean the same, however they were typed.

    op        value                  args
    column    its name
    number    a float, or a bool for TRUE and FALSE
    text      a str
    list                             the items
    call      the function's name    its arguments
    keyword   the option's name      its value
    negate !                         the operand
    %in%                             the operand, and a list whose items are all `number` or `text`
    any other operator               its two operands
    """

    __slots__ = ("args", "depth", "key", "op", "text", "value")

    def __init__(self, op: str, value: Any, args: tuple[Node, ...], text: str) -> None:
        self.op = op
        self.value = value
        self.args = args
        self.text = text
        self.key: str = f"{op} {value!r}({','.join(arg.key for arg in args)})"
        if op == "number" and len(text) > _SURE_DIGITS:
            self.key += text  # 9007199254740993 and 9007199254740992 are the same float
        self.depth: int = 1 + max((arg.depth for arg in args), default=0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.text

    @property
    def label(self) -> str:
        """The name in results: as typed, but a column goes without its backticks."""
        return self.value if self.op == "column" else self.text

    @property
    def is_condition(self) -> bool:
        """Whether each of its values is true, false or missing."""
        return self.op in COMPARISONS or self.op in LOGICAL_OPERATORS or self.calls("is.na")

    def calls(self, *functions: str) -> bool:
        return self.op == "call" and self.value in functions


def column_node(name: str) -> Node:
    return Node("column", name, (), quoted(name))
