"""Linear hypotheses about coefficients, such as "a = b, c = 0"."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmlr.design.nodes import Node
from fastmlr.design.syntax import Parser
from fastmlr.errors import FormulaError, closest, listing
from fastmlr.model import combinations, doubts
from fastmlr.model.model import Model
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats

_TOLERANCE = 1e-9


class Equations(NamedTuple):
    """multiples @ coefficients + constants = 0."""

    multiples: Floats
    constants: Floats


def _base_names(model: Model) -> list[str]:
    """What the coefficients would be called that treatment coding fixes at 0, such as a base level's."""
    contrasted_terms = {term for term, _ in model.factor.coding.contrasted}
    names: list[str] = []
    for term in model.formula.terms:
        if term in contrasted_terms:
            with_every_level = replace(model.formula, terms=(term,), intercept=False, absorbed=())
            names += model.sample.coding(with_every_level).names
    present = set(model.names)
    return [name for name in names if name not in present]


def _backticked(text: str, names: Sequence[str]) -> str:
    """Quote each coefficient's name, whatever characters it has. A name that is a number stays one."""
    spelled = [name for name in names if name and name in text and not re.fullmatch(r"[\d.]+", name)]
    if not spelled:
        return text
    longest_first = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True)))

    def quote(match: re.Match[str]) -> str:
        if match["name"] is None:  # it is quoted already
            return match[0]
        return "`" + match["name"].replace("`", "``") + "`"

    return re.sub(rf"`[^`]*`|(?<![\w.])(?P<name>{longest_first})(?![\w.])", quote, text)


class _Reader:
    """Reads equations. An expression becomes a vector: the multiple of each coefficient, then the constant."""

    def __init__(self, text: str, names: Sequence[str], base_names: Sequence[str]) -> None:
        self._names = names
        self._base_names = base_names
        self._parser = Parser(_backticked(text, [*names, *base_names]))

    def equations(self) -> Equations:
        rows = self._chain()
        while self._parser.accept(","):
            rows += self._chain()
        self._parser.expect_end()
        stacked = np.array(rows)
        return Equations(stacked[:, :-1], stacked[:, -1])

    def combination(self) -> Floats:
        form = self._side()
        if self._parser.sees("=", ",", "==") or "==" in re.sub("`[^`]*`", "", self._parser.text):
            raise FormulaError("Give each combination alone and without '=', as in estimate('a - b', 'a + b').")
        self._parser.expect_end()
        return form

    def _chain(self) -> list[Floats]:
        """The equations of "a = b = c". An expression alone equals 0."""
        sides = [self._side()]
        while self._parser.accept("="):
            sides.append(self._side())
        if len(sides) == 1:
            return sides
        return [left - right for left, right in itertools.pairwise(sides)]

    def _side(self) -> Floats:
        parser = self._parser
        start = parser.peek().start
        node = parser.expression()
        if parser.sees("[", ":"):  # it looks like a coefficient's name, but no name matched
            typed = re.split("[=,]", parser.text[start:])[0]
            raise self._no_such_coefficient(typed.strip())
        return self._linear(node)

    def _no_such_coefficient(self, typed: str) -> FormulaError:
        name = typed.replace("`", "")
        meant = closest(name, [*self._names, *self._base_names])
        hint = f"Did you mean {meant!r}?" if meant else f"It has {listing(self._names)}."
        return FormulaError(f"The model has no coefficient {name!r}. {hint}")

    def _operand(self, node: Node) -> Floats:
        form = np.zeros(len(self._names) + 1)
        if node.op == "number":
            form[-1] = node.value
        elif node.label in self._names:
            form[self._names.index(node.label)] = 1
        elif node.label not in self._base_names:
            raise self._no_such_coefficient(node.label)
        return form

    def _linear(self, node: Node) -> Floats:
        if node.op in ("number", "column", "call"):
            return self._operand(node)
        if node.op == "negate":
            return -self._linear(node.args[0])
        if node.op in ("+", "-", "==", "*", "/"):
            left, right = map(self._linear, node.args)
            if node.op == "+":
                return left + right
            if node.op in ("-", "=="):
                return left - right
            if node.op == "*" and _is_constant(left):
                return left[-1] * right
            if node.op == "*" and _is_constant(right):
                return left * right[-1]
            if node.op == "/" and _is_constant(right) and right[-1] != 0:
                return left / right[-1]
        raise FormulaError(f"{node.text.replace('`', '')} is not linear in the coefficients.")


def _is_constant(form: Floats) -> bool:
    return not form[:-1].any()


def parse_hypothesis(text: str, model: Model) -> Equations:
    """A base level may be named, and counts as 0."""
    if not isinstance(text, str):
        raise FormulaError(f"A hypothesis is a string such as 'a = b, c = 0', not {text!r}.")
    return _Reader(text, model.names, _base_names(model)).equations()


def _require_estimable(model: Model, equations: Equations, text: str) -> None:
    is_broken = combinations.broken_dependencies(model.factor, equations.multiples).any(axis=0)
    if is_broken.any():
        columns = np.flatnonzero(~model.factor.estimable)[is_broken]
        aliased = listing(model.names[j] for j in columns)
        raise FormulaError(f"{text!r} cannot be tested: the data does not separate it from the aliased {aliased}.")


def _independent(equations: Equations, text: str) -> Equations:
    """Without those that follow from the ones before them."""
    whole = np.column_stack(equations)
    kept: list[int] = []
    for row in range(len(whole)):
        shares = np.linalg.lstsq(equations.multiples[kept].T, equations.multiples[row])[0]
        left_over = np.abs(whole[row] - shares @ whole[kept])
        sizes = np.abs(whole[kept]).max(axis=0, initial=0) * np.abs(shares).sum()
        is_beyond_rounding = left_over > _TOLERANCE * sizes
        if is_beyond_rounding[:-1].any():
            kept.append(row)
        elif is_beyond_rounding[-1]:
            raise FormulaError(f"The equations in {text!r} contradict each other, or that a base level counts as 0.")
    if not kept:
        raise FormulaError(f"{text!r} says nothing about the coefficients. A base level counts as 0.")
    return Equations(equations.multiples[kept], equations.constants[kept])


def estimate(model: Model, texts: Sequence[str], level: float) -> Table:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise FormulaError("estimate takes one or more strings, as in estimate('a - b', 'a + b').")
    base_names = _base_names(model)
    forms = np.array([_Reader(text, model.names, base_names).combination() for text in texts])
    multiples = forms[:, :-1]
    for text, row in zip(texts, multiples, strict=True):
        if not row.any():
            raise FormulaError(f"{text!r} says nothing about the coefficients. A base level counts as 0.")
    found = combinations.combine(model, multiples, forms[:, -1]).where_estimable()
    columns = {"name": list(texts), **found.inference(model, level)}
    return Table(columns, doubts.combination_notes(model, found))


def test(model: Model, text: str) -> Table:
    equations = parse_hypothesis(text, model)
    _require_estimable(model, equations, text)
    multiples, constants = _independent(equations, text)
    f, p = combinations.wald_test(model, multiples, constants)
    notes = doubts.missing_test_notes(model) if np.isnan(p) else []
    return Table({"df": np.array([len(multiples)]), "f": np.array([f]), "p": np.array([p])}, notes)
