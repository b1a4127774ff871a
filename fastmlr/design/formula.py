"""Wilkinson formulas: from text to a response and a list of terms."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fastmlr.design.functions import columns_of, validate
from fastmlr.design.syntax import PLAIN_NAME, Node, Parser, column_node, quoted
from fastmlr.errors import FormulaError, closest, listing

MAX_TERMS = 10_000

Term = frozenset[Node]
_Terms = dict[Term, None]  # an ordered set
_CONSTANT: Term = frozenset()


@dataclass(frozen=True, eq=False)
class Formula:
    """Terms in written order within each interaction degree."""

    response: Node
    terms: tuple[Term, ...]
    order: tuple[Node, ...]  # the variables, as first written
    offsets: tuple[Node, ...] = ()
    intercept: bool = True
    dotted: frozenset[Node] = frozenset()  # the variables that only `.` names

    @cached_property
    def _places(self) -> dict[Node, int]:
        return {variable: place for place, variable in enumerate(self.order)}

    def variables(self, term: Term) -> list[Node]:
        return sorted(term, key=self._places.__getitem__)

    def label(self, term: Term) -> str:
        return ":".join(variable.label for variable in self.variables(term))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(self.label, self.terms))

    @cached_property
    def predictors(self) -> tuple[Node, ...]:
        """The variables of the terms, then the offsets."""
        used = frozenset().union(*self.terms)
        return (*(variable for variable in self.order if variable in used), *self.offsets)

    @cached_property
    def text(self) -> str:
        terms = [":".join(variable.text for variable in self.variables(term)) for term in self.terms]
        parts = ["0"] * (not self.intercept) + terms + [offset.text for offset in self.offsets]
        return f"{self.response.text} ~ {' + '.join(parts) or '1'}"

    def with_terms(self, terms: Iterable[Term], order: Iterable[Node] = ()) -> Formula:
        """The formula with other terms. `order` lists any variables that are new."""
        ordered = tuple(sorted(dict.fromkeys(terms), key=len))
        return replace(self, terms=ordered, order=tuple(dict.fromkeys((*self.order, *order))))

    def without(self, *terms: Term) -> Formula:
        return self.with_terms(term for term in self.terms if term not in terms)

    def containing(self, term: Term) -> list[Term]:
        """The interactions of which this term is a margin."""
        return [other for other in self._interactions if term < other]

    @cached_property
    def _interactions(self) -> list[Term]:
        return [term for term in self.terms if len(term) > 1]


class _TermParser(Parser):
    """Expands the operators between terms as it reads them."""

    def __init__(self, text: str, unused: Iterable[str] = ()) -> None:
        super().__init__(text)
        self.unused = tuple(unused)
        self.intercept: bool | None = None
        self.order: dict[Node, None] = {}
        self.named: set[Node] = set()

    def sum(self) -> _Terms:
        terms: _Terms = {}
        with self.nested():
            sign = self.accept("+", "-") or "+"
            while sign:
                while another := self.accept("+", "-"):
                    sign = "+" if another == sign else "-"
                token = self.peek()
                if token.kind == "number" and token.value in ("0", "1") and not self.sees(*"*/:^", ahead=1):
                    self.intercept = (self.take().value == "1") == (sign == "+")
                    terms.update({_CONSTANT: None} if self.intercept else {})
                elif sign == "+":
                    terms.update(self._product())
                else:
                    for term in self._product():
                        terms.pop(term, None)
                self._require_few(len(terms))
                sign = self.accept("+", "-") or ""
        return terms

    def _product(self) -> _Terms:
        start, terms = self.peek().start, self._interaction()
        while op := self.accept("*", "/"):
            right = self._interaction()
            if op == "*":
                terms = terms | right | self._crossed(terms, right, start)
            else:
                terms = terms | self._crossed({_CONSTANT.union(*terms): None}, right, start)
        return terms

    def _interaction(self) -> _Terms:
        start, terms = self.peek().start, self._power()
        while self.accept(":"):
            terms = self._crossed(terms, self._power(), start)
        return terms

    def _power(self) -> _Terms:
        start, is_dot, base = self.peek().start, self.sees("."), self._atom()
        if not self.accept("^"):
            return base
        exponent = self.expression(tighter_than=4)
        if len(base) == 1 and not is_dot:
            self._fail_as_arithmetic(start)
        if exponent.op != "number" or exponent.value < 1 or exponent.value % 1 != 0:
            raise FormulaError(f"The power in {self.since(start)} must be a positive whole number.")
        terms = base
        for _ in range(int(min(exponent.value, len(base))) - 1):
            terms = self._crossed(base, terms, start)
        return terms

    def _atom(self) -> _Terms:
        if self.accept("("):
            terms = self.sum()
            self.expect(")")
            return terms
        if self.accept("."):
            variables = list(map(column_node, self.unused))
        elif self.peek().kind in ("name", "quoted"):
            variables = [self.operand()]
            validate(variables[0])
            self.named.add(variables[0])
        elif self.peek().kind == "number":
            raise FormulaError(f"{self.peek().value} is not a term. Put arithmetic inside I(), as in I(2 * x).")
        else:
            self.fail("a term")
        self.order.update(dict.fromkeys(variables))
        return {frozenset([variable]): None for variable in variables}

    def _crossed(self, left: _Terms, right: _Terms, start: int) -> _Terms:
        if left == right and len(left) == 1 and "." not in self.since(start).split("*"):
            self._fail_as_arithmetic(start)
        crossed: _Terms = {}
        self._require_few(len(left) * len(right) // 100, self.since(start))
        for term in left:
            crossed.update(dict.fromkeys(term | other for other in right))
            self._require_few(len(crossed), self.since(start))
        return crossed

    def _fail_as_arithmetic(self, start: int) -> None:
        typed = self.since(start)
        raise FormulaError(f"{typed} crosses a term with itself. For arithmetic, write I({typed.replace(':', '*')}).")

    @staticmethod
    def _require_few(count: int, what: str = "The formula") -> None:
        if count > MAX_TERMS:
            raise FormulaError(f"{what[:80]} expands to more than {MAX_TERMS:,} terms, which is the limit.")


@contextlib.contextmanager
def _hinting_at_backticks(text: str, names: tuple[str, ...]) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        bare = re.sub(r"`[^`]*`", "", text)
        awkward = [name for name in names if name.strip() and not PLAIN_NAME.fullmatch(name) and name in bare]
        if not awkward:
            raise
        raise FormulaError(f"{error} Write the column with backticks: {quoted(max(awkward, key=len))}") from None


def _require_columns(variables: Iterable[Node], names: tuple[str, ...]) -> None:
    known = set(names)
    for name in columns_of(*variables):
        if name not in known:
            meant = closest(name, names)
            hint = f"Did you mean {quoted(meant)}?" if meant else f"It has {listing(names)}."
            raise FormulaError(f"The data has no column {name!r}. {hint}")


@functools.lru_cache(maxsize=256)
def parse_formula(
    text: str, names: tuple[str, ...], reserved: tuple[str | None, ...] = (), many: bool = False
) -> Formula:
    """Read a formula over the columns `names`. `.` leaves out the response's and the `reserved` ones."""
    with _hinting_at_backticks(text, names):
        parser = _TermParser(text)
        if parser.sees("~") or "~" not in text:
            raise FormulaError(f"The formula {text!r} needs a response and a '~', as in 'y ~ x'.")
        response = parser.expression()
        if response.calls("cbind") and not (many and response.args):
            raise FormulaError("cbind() lists the responses for lm_many, as in 'cbind(y1, y2) ~ x'.")
        responses = response.args if response.calls("cbind") else (response,)
        for node in responses:
            validate(node, is_response=True)
        parser.expect("~")
        left_out = {*columns_of(*responses), *reserved}
        parser.unused = tuple(name for name in names if name not in left_out)
        found = parser.sum()
        parser.expect_end()
        _require_columns([*responses, *parser.order], names)
    offsets = [variable for term in found for variable in term if variable.calls("offset")]
    terms = [term for term in found if term and term.isdisjoint(offsets)]
    if not all(len(term) == 1 for term in found if not term.isdisjoint(offsets)):
        raise FormulaError(f"An offset cannot be part of an interaction: {listing(map(str, set(offsets)))}.")
    formula = Formula(
        response,
        (),
        tuple(parser.order),
        tuple(offsets),
        parser.intercept is not False,
        frozenset(parser.order) - parser.named,
    )
    return require_response_apart(formula.with_terms(terms))


def require_response_apart(formula: Formula) -> Formula:
    for node in formula.response.args if formula.response.calls("cbind") else (formula.response,):
        if frozenset([node]) in formula.terms:
            raise FormulaError(f"The response {node.label!r} is also a term.")
    return formula


def parse_terms(texts: Iterable[str], formula: Formula, names: tuple[str, ...] = ()) -> Formula:
    """A formula of just the terms named, each by its label in `formula` or in formula syntax."""
    by_label = dict(zip(formula.labels, formula.terms, strict=True))
    terms: list[Term] = []
    order: list[Node] = []
    for text in texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]:
        if not isinstance(text, str):
            raise FormulaError(f"Terms are named by strings, as in fit.terms, not by {text!r}.")
        if text in by_label:
            terms.append(by_label[text])
            continue
        with _hinting_at_backticks(text, names):
            parser = _TermParser(quoted(text) if text in names else text)
            found = parser.sum()
            parser.expect_end()
        if not found or parser.intercept is not None or any(node.calls("offset") for node in parser.order):
            raise FormulaError(
                f"{text!r} is not a term. For no terms, give an empty list; only lm sets the intercept and offsets."
            )
        terms += found
        order += parser.order
    return formula.with_terms(terms, order)


def find_terms(texts: Iterable[str], formula: Formula) -> tuple[Term, ...]:
    """The terms of `formula` that are named."""
    named = parse_terms(texts, formula)
    for term, label in zip(named.terms, named.labels, strict=True):
        if term not in formula.terms:
            meant = closest(label, formula.labels)
            hint = f"Did you mean {meant!r}?" if meant else f"Its terms are {listing(formula.labels) or 'none'}."
            raise FormulaError(f"The model has no term {label!r}. {hint}")
    return named.terms


@functools.lru_cache(maxsize=64)
def additive_formula(response: str, names: tuple[str, ...], intercept: bool) -> Formula:
    order = tuple(map(column_node, names))
    return Formula(column_node(response), tuple(frozenset([node]) for node in order), order, (), intercept)
