"""Tokens, and the arithmetic and conditions inside a term. Nothing here is ever run as Python."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, NoReturn

from fastmlr.design.dialects import CONSTANTS, call_node
from fastmlr.design.nodes import COMPARISONS, PLAIN_NAME, Node, column_node
from fastmlr.errors import FormulaError

MAX_LENGTH = 200_000
MAX_NESTING = 100

_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)
    |(?P<name>(?:(?:base|stats|splines)::)?{PLAIN_NAME.pattern})
    |`(?P<quoted>(?:[^`]|``)*)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>\*\*|[<>=!]=|%in%|%%|%/%|//|&&|\|\||[-+*/^:~.,=<>()\[\]&|!%])
    |(?P<space>\s+)
    |(?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
TRUTH_VALUES = {"TRUE": True, "True": True, "FALSE": False, "False": False}

# How tightly each operator binds, from the loosest, as in R.
OR, AND, NOT, COMPARISON, SUM, PRODUCT, MEMBERSHIP, SIGN, POWER = range(1, 10)
_BINDING = {
    "|": OR,
    "&": AND,
    **dict.fromkeys(COMPARISONS, COMPARISON),
    "+": SUM,
    "-": SUM,
    "*": PRODUCT,
    "/": PRODUCT,
    "%": PRODUCT,
    "//": PRODUCT,
    "%in%": MEMBERSHIP,
    "%%": MEMBERSHIP,
    "%/%": MEMBERSHIP,
    "^": POWER,
}

_AS_IN_R = {"%": "%%", "//": "%/%"}  # Python's spellings, which keep Python's binding

# What to say on meeting something from another language, by its spelling in lower case.
_HINTS = {
    "|": "Random effects are not supported. To absorb fixed effects, write 'y ~ x | firm + year'.",
    "&&": "For 'and', write &.",
    "and": "For 'and', write &.",
    "||": "For 'or', write |.",
    "or": "For 'or', write |.",
    "in": "For 'is one of', write x %in% c(1, 2).",
    "not": "For 'is none of', write !(x %in% c(1, 2)).",
    "is": "For 'is missing', write is.na(x).",
    "=": "For 'equals', write ==.",
}


def _constant(node: Node) -> Node:
    """An item on the right of %in%, with any minus sign taken into its value."""
    if node.op in ("number", "text"):
        return node
    if node.op == "negate" and isinstance(node.args[0].value, float):
        number = node.args[0]
        return Node("number", -number.value, (), f"-{number.text}")
    raise FormulaError(
        f"The right side of %in% must list constants, as in c('Coast', 'Hills') or c(1, 2), but it has {node.text}."
    )


def _constant_list(node: Node) -> Node:
    items = node.args if node.op == "list" else (node,)
    return Node("list", None, tuple(map(_constant, items)), node.text)


class Token(NamedTuple):
    kind: str
    value: str
    start: int
    stop: int


def _tokens(text: str) -> list[Token]:
    """The text's tokens, then two that mark its end, so that a parser can always look one ahead."""
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        if kind != "space":
            value = "^" if match[0] == "**" else match[kind]
            tokens.append(Token(kind, value, match.start(), match.end()))
    end = Token("end", "", len(text), len(text))
    return [*tokens, end, end]


def _require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormulaError(f"The formula nests more than {MAX_NESTING} levels deep, which is the limit.")


class Parser:
    """A cursor over tokens that can read an expression. TRUE, pi and Inf are columns only if `names` has them."""

    def __init__(self, text: str, names: Container[str] = ()) -> None:
        if len(text) > MAX_LENGTH:
            raise FormulaError(f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
        self.text = text
        self._names = names
        self._tokens = _tokens(text)
        self._place = 0
        self._nesting = 0

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[self._place + ahead]

    def take(self) -> Token:
        self._place += 1
        return self._tokens[self._place - 1]

    def sees(self, *symbols: str, ahead: int = 0) -> bool:
        token = self.peek(ahead)
        return token.kind == "symbol" and token.value in symbols

    def accept(self, *symbols: str) -> str | None:
        """Take the next token if it is one of these symbols."""
        if self.sees(*symbols):
            return self.take().value
        return None

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.fail(repr(symbol))

    def skip_past(self, symbol: str) -> bool:
        """Move past the next such symbol that is outside any brackets, if there is one."""
        depth = 0
        while self.peek().kind != "end":
            depth += self.sees("(", "[") - self.sees(")", "]")
            if depth == 0 and self.accept(symbol):
                return True
            self.take()
        return False

    def expect_end(self) -> None:
        if self.peek().kind != "end":
            self.fail("an operator")

    def fail(self, expected: str) -> NoReturn:
        token = self.peek()
        typed = self.text[token.start : token.stop]
        before = self.text[max(0, token.start - 40) : token.start].strip()
        place = f"after {before!r}" if before else "at the start"
        found = "it ends" if token.kind == "end" else f"found {typed!r}"
        raise FormulaError(f"Expected {expected} {place}, but {found}. {self._hint(typed)}".rstrip())

    def _hint(self, typed: str) -> str:
        previous = self._tokens[self._place - 1]
        if previous.kind == "name" and previous.value.lower() == "not":
            return "For 'not', write !."
        return _HINTS.get(typed.lower(), "")

    def since(self, start: int) -> str:
        """The text from `start` to the end of the last token taken."""
        return self.text[start : self._tokens[self._place - 1].stop]

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        self._nesting += 1
        _require_shallow(self._nesting)
        yield
        self._nesting -= 1

    def _node(self, op: str, value: Any, args: tuple[Node, ...], start: int) -> Node:
        node = Node(op, value, args, self.since(start))
        _require_shallow(node.depth)
        return node

    def expression(self, tighter_than: int = 0) -> Node:
        """Read up to the first operator that binds no more tightly than this."""
        start = self.peek().start
        with self.nested():
            left = self._prefixed_operand()
            previous = None
            while self.sees(*_BINDING) and _BINDING[self.peek().value] > tighter_than:
                op = self.take().value
                if op in COMPARISONS and previous in COMPARISONS:
                    raise FormulaError(f"Comparisons cannot be chained: write {left.text} & ... for 'and'.")
                left = self._node(_AS_IN_R.get(op, op), None, (left, self._right_side(op)), start)
                previous = op
        return left

    def _right_side(self, op: str) -> Node:
        if op == "^":
            return self.expression(SIGN)  # so that a^b^c is a^(b^c)
        right = self.expression(_BINDING[op])
        if op == "%in%":
            return _constant_list(right)
        return right

    def _prefixed_operand(self) -> Node:
        start = self.peek().start
        prefix = self.accept("+", "-", "!")
        if prefix == "+":
            return self.expression(SIGN)
        if prefix == "-":
            return self._node("negate", None, (self.expression(SIGN),), start)
        if prefix == "!":
            return self._node("!", None, (self.expression(NOT),), start)
        return self.operand()

    def operand(self) -> Node:
        """Read a constant, a column, a call, a list, or an expression in parentheses."""
        token = self.peek()
        if self.accept("("):
            inner = self.expression()
            self.expect(")")
            if inner.is_condition:  # it can be a term, whose name then needs the parentheses
                return self._node(inner.op, inner.value, inner.args, token.start)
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
        if token.kind == "quoted":
            return column_node(token.value.replace("``", "`"))
        if self.accept("("):
            return self._call(token)
        if token.value in CONSTANTS and token.value not in self._names:
            return self._node("number", CONSTANTS[token.value], (), token.start)
        return column_node(token.value)

    def _call(self, name: Token) -> Node:
        arguments = self._arguments(")")
        node = call_node(name.value, arguments, self.since(name.start))
        _require_shallow(node.depth)
        return node

    def sees_condition_in_parentheses(self) -> bool:
        """Whether the next token opens parentheses that hold a comparison, rather than a sum of terms."""
        depth = 0
        for place in range(self._place, len(self._tokens)):
            token = self._tokens[place]
            if token.kind == "symbol" and token.value in ("(", "["):
                depth += 1
            elif token.kind == "symbol" and token.value in (")", "]"):
                depth -= 1
            if depth == 0:
                return False
            if depth == 1 and token.kind == "symbol" and token.value in (*COMPARISONS, "%in%", "&", "!"):
                return True
        return False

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
