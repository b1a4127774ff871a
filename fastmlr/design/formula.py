"""Wilkinson formulas: from text to a response and a list of terms."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fastmlr.design.expansion import MAX_TERMS, TermParser, Terms
from fastmlr.design.expansion import Term as Term
from fastmlr.design.functions import LEARNING, WHOLE_TERMS, columns_of, validate, walk
from fastmlr.design.level_rules import NO_LEVEL_RULES, LevelRules
from fastmlr.design.nodes import PLAIN_NAME, Node, column_node, quoted
from fastmlr.design.syntax import OR, Parser
from fastmlr.errors import FormulaError, closest, listing

MAX_SCOPE_TERMS = 1_000_000  # of candidates that are never fitted together
_NAMES_FOR_MISSING = ("NA", "NaN", "nan", "None", "NULL", "null")


@dataclass(frozen=True, eq=False)
class Formula:
    """Terms in written order within each interaction degree."""

    response: Node
    terms: tuple[Term, ...]
    order: tuple[Node, ...]  # the variables, as first written
    offsets: tuple[Node, ...] = ()
    intercept: bool = True
    dotted: frozenset[Node] = frozenset()  # the variables that only `.` names
    level_rules: LevelRules = NO_LEVEL_RULES
    absorbed: tuple[tuple[Node, ...], ...] = ()  # the variables of each factor after the |, which leaves no intercept

    @property
    def has_constant(self) -> bool:
        """Whether the constant is fitted before any term is."""
        return self.intercept or bool(self.absorbed)

    @cached_property
    def absorbed_labels(self) -> tuple[str, ...]:
        return tuple(":".join(variable.label for variable in variables) for variables in self.absorbed)

    @cached_property
    def absorbed_as_factors(self) -> tuple[Node, ...]:
        """The absorbed variables, as the categoricals that they are read as."""
        variables = dict.fromkeys(variable for variables in self.absorbed for variable in variables)
        return tuple(as_factor(each) if each.op == "column" else each for each in variables)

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
        in_terms = [variable for variable in self.order if variable in used]
        return (*in_terms, *self.offsets)

    @cached_property
    def text(self) -> str:
        parts = []
        if not self.has_constant:
            parts.append("0")
        for term in self.terms:
            parts.append(":".join(variable.text for variable in self.variables(term)))
        for offset in self.offsets:
            parts.append(offset.text)
        if not parts:
            parts.append("1")
        text = f"{self.response.text} ~ {' + '.join(parts)}"
        if self.absorbed:
            text += " | " + " + ".join(":".join(each.text for each in variables) for variables in self.absorbed)
        return text

    def with_terms(self, terms: Iterable[Term], order: Iterable[Node] = ()) -> Formula:
        """The formula with other terms. `order` lists any variables that are new."""
        by_degree = sorted(dict.fromkeys(terms), key=len)
        variables = dict.fromkeys((*self.order, *order))
        return replace(self, terms=tuple(by_degree), order=tuple(variables))

    def narrowed(self, terms: Iterable[Term]) -> Formula:
        """The formula of some of its terms, which keeps nothing of the others."""
        terms = tuple(terms)
        used = frozenset(self.offsets).union(*terms)
        return replace(self, terms=terms, order=tuple(self.variables(used)), dotted=self.dotted & used)

    def without(self, *terms: Term) -> Formula:
        return self.with_terms(term for term in self.terms if term not in terms)

    def containing(self, term: Term) -> list[Term]:
        """The interactions of which this term is a margin."""
        return [other for other in self._interactions if term < other]

    @cached_property
    def _interactions(self) -> list[Term]:
        return [term for term in self.terms if len(term) > 1]


@contextlib.contextmanager
def _hinting_at_backticks(text: str, names: tuple[str, ...]) -> Iterator[None]:
    """If the text cannot be read, and has a column's name that needs backticks without them, say so."""
    try:
        yield
    except FormulaError as error:
        bare = re.sub(r"`[^`]*`", "", text)
        awkward = [name for name in names if name.strip() and not PLAIN_NAME.fullmatch(name) and name in bare]
        if not awkward:
            raise
        raise FormulaError(f"{error} Write the column with backticks: {quoted(max(awkward, key=len))}") from None


def _no_such_column(name: str, names: tuple[str, ...], is_compared: bool = False) -> FormulaError:
    meant = closest(name, names)
    if is_compared and name in _NAMES_FOR_MISSING:
        hint = "For 'is missing', write is.na(x)."
    elif meant is not None:
        hint = f"Did you mean {quoted(meant)}?"
    elif is_compared:
        hint = f"For text, write {name!r} in quotes. Its columns are {listing(names)}."
    else:
        hint = f"It has {listing(names)}."
    return FormulaError(f"The data has no column {name!r}. {hint}")


def _is_compared(name: str, variables: list[Node]) -> bool:
    """Whether the name stands on the right of == or !=, where it may have been meant as text."""
    for variable in variables:
        for part in walk(variable):
            if part.op in ("==", "!=") and part.args[1] == column_node(name):
                return True
    return False


def require_columns(variables: list[Node], names: tuple[str, ...]) -> None:
    known = set(names)
    for name in columns_of(*variables):
        if name not in known:
            raise _no_such_column(name, names, _is_compared(name, variables))


def _responses(left_side: Node) -> tuple[Node, ...]:
    if left_side.calls("cbind"):
        return left_side.args
    return (left_side,)


def _read_left_side(parser: Parser, many: bool) -> Node:
    if parser.sees("~") or "~" not in parser.text:
        raise FormulaError(f"The formula {parser.text!r} needs a response and a '~', as in 'y ~ x'.")
    left_side = parser.expression(tighter_than=OR)  # a bare | would divide the formula into parts
    if left_side.calls("cbind") and not (many and left_side.args):
        raise FormulaError("cbind() lists the responses for lm_many, as in 'cbind(y1, y2) ~ x'.")
    for response in _responses(left_side):
        validate(response, is_response=True)
    parser.expect("~")
    return left_side


def as_factor(variable: Node) -> Node:
    return Parser(f"factor({variable.text})", columns_of(variable)).expression()


def _read_absorbed(right_side: Parser, names: tuple[str, ...]) -> tuple[tuple[Node, ...], ...]:
    """The factors after a |. They are read ahead of the terms, because `.` leaves them out."""
    parser = TermParser(right_side.text, names)
    parser.expression(tighter_than=OR)
    if not parser.skip_past("|"):
        return ()
    terms = parser.sum()
    if parser.sees("|", "~"):
        raise FormulaError("A formula has at most one |, before the absorbed factors. Instruments are not supported.")
    parser.expect_end()
    variables = {each: _without_factor(each) for each in parser.order}
    for variable in variables.values():
        if any(part.calls(*LEARNING, "offset") for part in walk(variable)):
            raise FormulaError(f"{variable.text} cannot be absorbed. After the | come only factors, such as firm.")
    if not terms or parser.intercept is not None:
        raise FormulaError("After the | come the factors to absorb, as in 'y ~ x | firm + year'.")
    factors = [tuple(dict.fromkeys(variables[each] for each in parser.order if each in term)) for term in terms]
    return tuple(dict.fromkeys(factors))


def _without_factor(variable: Node) -> Node:
    """Whatever is absorbed is a factor already."""
    if variable.calls("factor") and variable.args[0].op == "column":
        return variable.args[0]
    return variable


def _terms_and_offsets(found: Terms) -> tuple[list[Term], list[Node]]:
    terms = []
    offsets = []
    for term in found:
        own_offsets = [variable for variable in term if variable.calls("offset")]
        if own_offsets and len(term) > 1:
            raise FormulaError(f"An offset cannot be part of an interaction: {listing(map(str, own_offsets))}.")
        if own_offsets:
            offsets += own_offsets
        elif term:  # the empty term is the constant
            terms.append(term)
    return terms, offsets


def _parse_formula(
    text: str,
    names: tuple[str, ...],
    reserved: tuple[str | None, ...] = (),
    many: bool = False,
    most_terms: int = MAX_TERMS,
) -> Formula:
    """Read a formula over the columns `names`. `.` leaves out the response's and the `reserved` ones."""
    with _hinting_at_backticks(text, names):
        parser = TermParser(text, names, most_terms)
        left_side = _read_left_side(parser, many)
        responses = _responses(left_side)
        absorbed = _read_absorbed(parser, names)
        absorbed_variables = list(itertools.chain(*absorbed))
        left_out = {*columns_of(*responses, *absorbed_variables), *reserved}
        parser.dot_columns = tuple(name for name in names if name not in left_out)
        found = parser.sum()
        if not parser.sees("|"):
            parser.expect_end()
        require_columns([*responses, *parser.order, *absorbed_variables], names)
    terms, offsets = _terms_and_offsets(found)
    formula = Formula(
        response=left_side,
        terms=(),
        order=tuple(parser.order),
        offsets=tuple(offsets),
        intercept=parser.intercept is not False and not absorbed,
        dotted=frozenset(parser.order) - parser.named,
        absorbed=absorbed,
    )
    return require_response_apart(formula.with_terms(terms))


parse_formula = functools.lru_cache(maxsize=256)(_parse_formula)
parse_scope = functools.partial(_parse_formula, most_terms=MAX_SCOPE_TERMS)  # too large to be worth keeping


@functools.lru_cache(maxsize=64)
def with_level_rules(formula: Formula, level_rules: LevelRules) -> Formula:
    """The same object each time, since what is made from a formula is cached by its identity."""
    return replace(formula, level_rules=level_rules)


def require_response_apart(formula: Formula) -> Formula:
    for response in _responses(formula.response):
        if frozenset([response]) in formula.terms:
            raise FormulaError(f"The response {response.label!r} is also a term.")
        if (response,) in formula.absorbed:
            raise FormulaError(f"The response {response.label!r} is also an absorbed factor.")
    return formula


def parse_expression(text: str, names: tuple[str, ...], role: str) -> Node:
    """Read what gives each row one value from that row alone, such as a weight or a condition.

    A text that is exactly a column's name is that column. `role` is the argument's name, for messages.
    """
    if not isinstance(text, str):
        raise FormulaError(f"{role} must be a column's name or an expression in a string, not a {type(text).__name__}.")
    if text in names:
        return column_node(text)
    try:
        with _hinting_at_backticks(text, names):
            return _row_expression(text, names)
    except FormulaError as error:
        raise FormulaError(f"In {role}: {error}") from None


@functools.lru_cache(maxsize=256)
def _row_expression(text: str, names: tuple[str, ...]) -> Node:
    parser = Parser(text, names)
    try:
        node = parser.expression()
        parser.expect_end()
    except FormulaError:
        meant = closest(text, names)
        if meant is not None and meant not in text:  # a misspelt name, such as "Policy Years"
            raise _no_such_column(text, names) from None
        raise
    for part in walk(node):
        if part.calls(*LEARNING):
            raise FormulaError(f"{part.text} cannot be used, because its value depends on the other rows.")
        if part.calls(*WHOLE_TERMS):
            raise FormulaError(f"{part.text} can only be a term of the formula.")
    validate(node)
    require_columns([node], names)
    return node


def parse_terms(texts: Iterable[str], formula: Formula, names: tuple[str, ...] = ()) -> Formula:
    """A formula of just the terms named, each by its label in `formula` or in formula syntax."""
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    by_label = dict(zip(formula.labels, formula.terms, strict=True))
    terms: list[Term] = []
    order: list[Node] = []
    for text in texts:
        if not isinstance(text, str):
            raise FormulaError(f"Terms are named by strings, as in fit.terms, not by {text!r}.")
        if text in by_label:
            terms.append(by_label[text])
            continue
        with _hinting_at_backticks(text, names):
            spelled = quoted(text) if text in names else text
            parser = TermParser(spelled, (*names, *columns_of(*formula.order)))
            found = parser.sum()
            parser.expect_end()
        has_offset = any(variable.calls("offset") for variable in parser.order)
        if not found or parser.intercept is not None or has_offset:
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
            raise _no_such_term(label, formula)
    return named.terms


def _no_such_term(label: str, formula: Formula) -> FormulaError:
    meant = closest(label, formula.labels)
    if meant is not None:
        hint = f"Did you mean {meant!r}?"
    elif formula.labels:
        hint = f"Its terms are {listing(formula.labels)}."
    else:
        hint = "It has no terms."
    return FormulaError(f"The model has no term {label!r}. {hint}")


@functools.lru_cache(maxsize=64)
def additive_formula(response: str, names: tuple[str, ...], intercept: bool) -> Formula:
    order = tuple(map(column_node, names))
    terms = tuple(frozenset([variable]) for variable in order)
    return Formula(column_node(response), terms, order, intercept=intercept)
