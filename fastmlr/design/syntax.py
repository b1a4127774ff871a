"""Tokens, and the arithmetic inside a term. Nothing here is ever run as Python."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from fastmlr.errors import FormulaError

MAX_LENGTH, MAX_NESTING = 200_000, 100

PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|(?P<name>{PLAIN_NAME.pattern})
    |`(?P<quoted>(?:[^`]|``)*)`|(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|[<>=!]=|[-+*/^:~.,=<>()\[\]])|(?P<space>\s+)|(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_BINDING = {**dict.fromkeys(COMPARISONS, 1), "+": 2, "-": 2, "*": 3, "/": 3, "^": 5}
_UNARY_BINDING = 4


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if PLAIN_NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


class Node:
    """An expression. Two are equal when they mean the same, however they were typed."""

    __slots__ = ("args", "depth", "key", "op", "text", "value")

    def __init__(self, op: str, value: Any, args: tuple[Node, ...], text: str) -> None:
        self.op = op  # column, number, text, list, call, keyword, negate, or a binary operator
        self.value, self.args, self.text = value, args, text
        self.key: str = f"{op} {value!r}({','.join(arg.key for arg in args)})"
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

    def calls(self, *functions: str) -> bool:
        return self.op == "call" and self.value in functions


def column_node(name: str) -> Node:
    return Node("column", name, (), quoted(name))


class Token(NamedTuple):
    kind: str
    value: str
    start: int
    stop: int


class Parser:
    """A cursor over tokens that can read an arithmetic expression."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        self.text, self._place, self._nesting = text, 0, 0
        self._tokens = [
            Token(kind, "^" if match[0] == "**" else match[kind], *match.span())
            for match in _TOKEN.finditer(text)
            if (kind := str(match.lastgroup)) != "space"
        ] + [Token("end", "", len(text), len(text))] * 2

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[self._place + ahead]

    def take(self) -> Token:
        self._place += 1
        return self._tokens[self._place - 1]

    def sees(self, *symbols: str, ahead: int = 0) -> bool:
        return self.peek(ahead).kind == "symbol" and self.peek(ahead).value in symbols

    def accept(self, *symbols: str) -> str | None:
        return self.take().value if self.sees(*symbols) else None

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.fail(repr(symbol))

    def expect_end(self) -> None:
        if self.peek().kind != "end":
            self.fail("an operator")

    def fail(self, expected: str) -> NoReturn:
        token = self.peek()
        found = "it ends" if token.kind == "end" else f"found {self.text[token.start : token.stop]!r}"
        before = self.text[max(0, token.start - 40) : token.start].strip()
        place = f"after {before!r}" if before else "at the start"
        hint = " Random effects and multi-part formulas are not supported." if token.value == "|" else ""
        raise FormulaError(f"Expected {expected} {place}, but {found}.{hint}")

    def since(self, start: int) -> str:
        return self.text[start : self._tokens[self._place - 1].stop]

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self._nesting += 1
        self._require_shallow(self._nesting)
        yield
        self._nesting -= 1

    @staticmethod
    def _require_shallow(depth: int) -> None:
        if depth > MAX_NESTING:
            raise FormulaError(f"The formula nests more than {MAX_NESTING} levels deep, which is the limit.")

    def _node(self, op: str, value: Any, args: tuple[Node, ...], start: int) -> Node:
        node = Node(op, value, args, self.since(start))
        self._require_shallow(node.depth)
        return node

    def expression(self, tighter_than: int = 0) -> Node:
        start = self.peek().start
        with self.nested():
            if sign := self.accept("-", "+"):
                left = self.expression(_UNARY_BINDING)
                left = self._node("negate", None, (left,), start) if sign == "-" else left
            else:
                left = self.operand()
            while self.sees(*_BINDING) and _BINDING[self.peek().value] > tighter_than:
                op = self.take().value
                if op in COMPARISONS and left.op in COMPARISONS and left.text == self.text[start:][: len(left.text)]:
                    raise FormulaError(f"Comparisons cannot be chained: write ({left.text}) * (...) for 'and'.")
                right = self.expression(_UNARY_BINDING if op == "^" else _BINDING[op])
                left = self._node(op, None, (left, right), start)
        return left

    def operand(self) -> Node:
        token = self.peek()
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if self.accept("["):
            return self._node("list", None, self._arguments("]"), token.start)
        if token.kind not in ("number", "text", "name", "quoted"):
            self.fail("a column or a number")
        self.take()
        if token.kind == "number":
            return self._node("number", float(token.value), (), token.start)
        if token.kind == "text":
            return self._node("text", token.value[1:-1], (), token.start)
        if token.kind == "name" and self.accept("("):
            arguments = self._arguments(")")
            if token.value == "c":
                return self._node("list", None, arguments, token.start)
            return self._node("call", "factor" if token.value == "C" else token.value, arguments, token.start)
        return column_node(token.value.replace("``", "`"))

    def _arguments(self, closing: str) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while not self.accept(closing):
            if arguments and not self.accept(","):
                self.fail(repr(closing))
            token = self.peek()
            if token.kind == "name" and self.sees("=", ahead=1):
                self._place += 2
                arguments.append(self._node("keyword", token.value, (self.expression(),), token.start))
            else:
                arguments.append(self.expression())
        return tuple(arguments)
