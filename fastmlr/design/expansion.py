"""The right side of a formula: expand the operators between terms, as in (a + b)^2 - a:b."""

from __future__ import annotations

from collections.abc import Container
from typing import NoReturn

from fastmlr.design.functions import validate
from fastmlr.design.nodes import Node, column_node
from fastmlr.design.syntax import SIGN, Parser
from fastmlr.errors import FormulaError

MAX_TERMS = 10_000
_MAX_PAIRS = 100 * MAX_TERMS  # crossing more would be slow, even if most of them gave the same terms

Term = frozenset[Node]
Terms = dict[Term, None]  # an ordered set
_CONSTANT: Term = frozenset()


def _too_many_terms(what: str, limit: int = MAX_TERMS) -> FormulaError:
    return FormulaError(f"{what[:80]} expands to more than {limit:,} terms, which is the limit.")


class TermParser(Parser):
    """Expands terms as it reads them. From the loosest, the operators are + and -, * and /, :, and ^."""

    def __init__(self, text: str, names: Container[str] = (), most_terms: int = MAX_TERMS) -> None:
        super().__init__(text, names)
        self._most_terms = most_terms
        self.dot_columns: tuple[str, ...] = ()  # what `.` stands for
        self.intercept: bool | None = None  # None unless a 0 or 1 was written
        self.order: dict[Node, None] = {}  # the variables, as first met
        self.named: set[Node] = set()  # those that were written out

    def sum(self) -> Terms:
        terms: Terms = {}
        with self.nested():
            self._add_or_remove(terms)
            while self.sees("+", "-"):
                self._add_or_remove(terms)
        return terms

    def _add_or_remove(self, terms: Terms) -> None:
        """Read one part of a sum, with its signs."""
        is_added = True
        while self.sees("+", "-"):
            if self.take().value == "-":
                is_added = not is_added
        if self._sees_intercept():
            is_one = self.take().value == "1"
            self.intercept = is_one == is_added  # as in R, - 0 means + 1
            if self.intercept:
                terms[_CONSTANT] = None
        elif is_added:
            terms.update(self._product())
        else:
            for term in self._product():
                terms.pop(term, None)
        if len(terms) > self._most_terms:
            raise _too_many_terms("The formula", self._most_terms)

    def _sees_intercept(self) -> bool:
        token = self.peek()
        return token.kind == "number" and token.value in ("0", "1") and not self.sees("*", "/", ":", "^", ahead=1)

    def _product(self) -> Terms:
        start = self.peek().start
        terms = self._interaction()
        while self.sees("*", "/"):
            op = self.take().value
            right = self._interaction()
            if op == "*":
                terms = terms | right | self._crossed(terms, right, start)
            else:
                all_on_the_left = _CONSTANT.union(*terms)
                terms = terms | self._crossed({all_on_the_left: None}, right, start)
        return terms

    def _interaction(self) -> Terms:
        start = self.peek().start
        terms = self._power()
        while self.accept(":"):
            terms = self._crossed(terms, self._power(), start)
        return terms

    def _power(self) -> Terms:
        start = self.peek().start
        is_dot = self.sees(".")
        base = self._atom()
        if not self.accept("^"):
            return base
        exponent = self.expression(tighter_than=SIGN)
        if len(base) == 1 and not is_dot:
            self._fail_as_arithmetic(start)
        if exponent.op != "number" or exponent.value < 1 or exponent.value % 1 != 0:
            raise FormulaError(f"The power in {self.since(start)} must be a positive whole number.")
        degree = int(min(exponent.value, len(base)))  # a higher power adds no term
        terms = base
        for _ in range(degree - 1):
            terms = self._crossed(base, terms, start)
        return terms

    def _atom(self) -> Terms:
        is_condition = self.sees("(") and self.sees_condition_in_parentheses()
        if not is_condition and self.accept("("):
            terms = self.sum()
            self.expect(")")
            return terms
        if self.accept("."):
            variables = list(map(column_node, self.dot_columns))
        elif is_condition or self.peek().kind in ("name", "quoted"):
            variable = self.operand()
            validate(variable)
            self.named.add(variable)
            variables = [variable]
        elif self.peek().kind == "number":
            raise FormulaError(f"{self.peek().value} is not a term. Put arithmetic inside I(), as in I(2 * x).")
        else:
            self.fail("a term")
        self.order.update(dict.fromkeys(variables))
        return {frozenset([variable]): None for variable in variables}

    def _crossed(self, left: Terms, right: Terms, start: int) -> Terms:
        """The interaction of each term on the left with each on the right."""
        typed = self.since(start)
        if left == right and len(left) == 1 and "." not in typed.split("*"):
            self._fail_as_arithmetic(start)
        if len(left) * len(right) > _MAX_PAIRS:
            raise _too_many_terms(typed)
        crossed: Terms = {}
        for term in left:
            crossed.update(dict.fromkeys(term | other for other in right))
            if len(crossed) > MAX_TERMS:
                raise _too_many_terms(typed)
        return crossed

    def _fail_as_arithmetic(self, start: int) -> NoReturn:
        typed = self.since(start)
        raise FormulaError(f"{typed} crosses a term with itself. For arithmetic, write I({typed.replace(':', '*')}).")
