"""The frozen plan of which columns a pass accumulates.

Numeric terms are *dense* columns. A term with categorical variables is one or more *slots*: an indicator
for every combination of levels, perhaps times a number. No coding is applied until afterwards.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from fastmlr.data.columns import CATEGORICAL, Kind
from fastmlr.data.labels import Label
from fastmlr.design.evaluate import State
from fastmlr.design.formula import Formula, Term
from fastmlr.design.functions import columns_of, label_columns, needed_where_missing, operands, width
from fastmlr.design.level_rules import LevelHandling, handling_in
from fastmlr.design.nodes import Node, column_node
from fastmlr.design.rules import RowRules
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Ints

MAX_WIDTH = 10_000

# A product of numeric variables, each with the number of one of its columns. The empty one is 1.
Product = frozenset[tuple[Node, int]]
ONE: Product = frozenset()

# For each categorical: its levels, in the order of their codes, each with its place in a declared order.
Levels = tuple[dict[Label, int], ...]


def alone(variable: Node) -> Product:
    return frozenset([(variable, 0)])


class Slot(NamedTuple):
    categoricals: frozenset[Node]
    times: Product


class Input(NamedTuple):
    """Values that a pass reads for each row: a product of numbers, or else the codes of a categorical."""

    values: Product | Node
    column: str | None  # the column that it simply is, if any: only there does NaN mean missing
    weighted: bool = False

    @property
    def variables(self) -> list[Node]:
        if isinstance(self.values, Node):
            return [self.values]
        return [variable for variable, _ in self.values]

    @property
    def label(self) -> str:
        if isinstance(self.values, Node):
            return self.values.label
        parts = [node.label if width(node) == 1 else f"{node.label}[{k + 1}]" for node, k in self.values]
        return ":".join(sorted(parts))


class Layout(NamedTuple):
    """Where each slot's indicators are among all the columns, for some numbers of levels."""

    firsts: tuple[int, ...]  # each slot's first column
    strides: tuple[dict[int, int], ...]  # for each slot, the step of each of its categoricals, by their number
    width: int

    def cells(self, slot: int, codes: Sequence[Sequence[int]]) -> Ints:
        """The columns of a slot for these codes of each categorical, the first varying fastest."""
        places = np.array([self.firsts[slot]])
        for categorical, stride in self.strides[slot].items():
            places = np.add.outer(np.array(codes[categorical], np.int64) * stride, places).ravel()
        return places


def _plain_column(node: Node) -> str | None:
    return node.value if node.op == "column" else None


def _own_column(variable: Node) -> str | None:
    """The column that a variable simply is, as numbers or as categories."""
    return _plain_column(variable.args[0] if variable.calls("factor") else variable)


def _valued_columns(node: Node) -> Iterator[str]:
    """Those whose values it uses, rather than only asking whether they are missing."""
    if node.op == "column":
        yield node.value
    elif not node.calls("is.na"):
        for operand in operands(node):
            yield from _valued_columns(operand)


def _numeric_input(product: Product, weighted: bool = False) -> Input:
    if len(product) != 1:
        return Input(product, None, weighted)
    ((variable, _),) = product
    return Input(product, _plain_column(variable), weighted)


def _required_columns(node: Node) -> Iterator[str]:
    """Those without which a row is incomplete."""
    if node.op == "column":
        yield node.value
    elif node.calls("ifelse"):  # a branch is needed only in the rows that take it
        yield from _required_columns(node.args[0])
    elif not node.calls("is.na"):
        for operand in operands(node):
            yield from _required_columns(operand)


def _require_narrow(count: int, cause: str) -> None:
    if count > MAX_WIDTH:
        raise DataError(f"The model has over {MAX_WIDTH:,} columns, which is the limit, because of {cause}.")


class Design:
    """The columns to accumulate for a formula, on data of the given kinds.

    `with_response=False` is for new rows. `more_responses` are accumulated beside the formula's own.

    Attributes:
        target: What is fitted: the response less the offsets.
        dense: The place of each dense column.
        columns: The names of the source's columns that are read.
        labels: Those of them that are wanted only as categories.
    """

    def __init__(
        self,
        formula: Formula,
        rules: RowRules,
        kinds: Mapping[str, Kind],
        state: State,
        with_response: bool = True,
        more_responses: tuple[Node, ...] = (),
    ) -> None:
        self.formula = formula
        self.rules = rules
        self.kinds = kinds
        self.state = state
        self.responses = (formula.response, *more_responses) if with_response else ()
        roles = {"response": formula.response, "weights": rules.weights, "frequencies": rules.frequencies}
        for role, node in roles.items():
            if node is not None and self.is_categorical(node):
                raise DataError(f"Column {node.label!r} holds categories, so it cannot be the {role}.")

        self.target = formula.response
        for offset in formula.offsets:
            self.target = Node("-", None, (self.target, offset), f"{self.target.text} - {offset.text}")

        self.categoricals = tuple(filter(self.is_categorical, formula.predictors))
        if formula.level_rules.missing_is_level:  # a missing number drops its row, so not the bands of a number
            plain = [node for node in self.categoricals if _own_column(node) is not None]
            self.state = {**dict.fromkeys(plain, LevelHandling(missing_is_level=True)), **state}
        dense = {ONE: None}
        slots = dict.fromkeys(Slot(frozenset([node]), ONE) for node in self.categoricals)
        for term in formula.terms:
            categoricals = term.intersection(self.categoricals)
            for product in self.products(term):
                if categoricals:
                    slots[Slot(categoricals, product)] = None
                else:
                    dense[product] = None
            _require_narrow(len(dense) + len(slots), formula.label(term))
        dense.update(dict.fromkeys(map(alone, formula.offsets)))
        if with_response:  # the response itself tells fits apart, whatever their offsets
            dense.update(dict.fromkeys(map(alone, (formula.response, self.target, *more_responses))))
        self.dense = {product: place for place, product in enumerate(dense)}
        self.slots = tuple(slots)

        expressions = (*formula.predictors, *formula.absorbed_as_factors, *self.responses, *rules.expressions)
        self.columns = columns_of(*expressions)
        self.labels = label_columns(expressions)
        # In other data, a column that was text here is text even if it has only numbers.
        self.labels_elsewhere = self.labels | {name for name in self.columns if kinds[name] in CATEGORICAL}

    def is_categorical(self, variable: Node) -> bool:
        if variable.op == "column":
            return self.kinds[variable.value] in CATEGORICAL
        return variable.calls("factor")

    def handling(self, variable: Node) -> LevelHandling:
        """Where a categorical's rare and missing levels go."""
        return handling_in(self.state, variable)

    def has_missing_level(self, absorbed: Node) -> bool:
        """Whether an absorbed variable's gaps are a level. Those in an expression are missing numbers."""
        return self.formula.level_rules.missing_is_level and _own_column(absorbed) is not None

    def is_true_or_false(self, variable: Node) -> bool:
        if variable.op == "column":
            return self.kinds[variable.value] == "boolean"
        if variable.calls("I"):
            return variable.args[0].is_condition
        return variable.is_condition

    def products(self, term: Term) -> list[Product]:
        numeric = [variable for variable in self.formula.variables(term) if not self.is_categorical(variable)]
        _require_narrow(math.prod(map(width, numeric)), self.formula.label(term))
        choices = [[(variable, k) for k in range(width(variable))] for variable in numeric]
        return [frozenset(choice) for choice in itertools.product(*choices)]

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The weights, the other dense columns, the slots' multipliers, values that are only checked, and the codes."""
        weights = ONE if self.rules.weights is None else alone(self.rules.weights)
        multipliers = dict.fromkeys(slot.times for slot in self.slots if slot.times)
        numbers = [_numeric_input(weights)]
        for product in (*list(self.dense)[1:], *multipliers):
            numbers.append(_numeric_input(product, weighted=True))

        codes = [Input(node, _own_column(node)) for node in self.categoricals]

        # Every column is read as itself somewhere, for its gaps and its summary. The weights give no summary.
        as_numbers = {each.column for each in numbers[1:]}
        as_codes = {each.column for each in codes}
        checks = []
        for name in self._required_columns():
            node = column_node(name)
            if name in as_numbers or (name in as_codes and name in self.labels_elsewhere):
                continue
            checks.append(Input(node if self.is_categorical(node) else alone(node), name))
        absorbed = [node for node in self.formula.absorbed_as_factors if not self.has_missing_level(node)]
        for name in dict.fromkeys(name for node in absorbed for name in _required_columns(node)):
            if name not in as_numbers:
                checks.append(Input(column_node(name), name))
        for amount in self.rules.amounts:
            if amount.op != "column":
                checks.append(_numeric_input(alone(amount)))
        return (*numbers, *checks, *self._conditional_checks(), *codes)

    def _conditional_checks(self) -> Iterator[Input]:
        """For a column whose gaps drop only some rows: one in a branch of ifelse, or whose own gaps are a level."""
        always_checked = set(self._required_columns())
        for node in self.categoricals:
            if self.handling(node).missing_is_level:
                always_checked.discard(str(_own_column(node)))
        for expression in (*self.formula.predictors, *self.responses, *self.rules.amounts):
            if _own_column(expression) is not None:
                continue
            for name in dict.fromkeys(_valued_columns(expression)):
                if name not in always_checked:
                    yield Input(needed_where_missing(name, expression), name)

    def _required_columns(self) -> list[str]:
        """The columns of the model and its amounts, but for a bare column of weights, which is an input already."""
        amounts = [node for node in self.rules.amounts if node is not self.rules.weights or node.op != "column"]
        expressions = (*self.formula.predictors, *self.responses, *amounts)
        return list(dict.fromkeys(name for node in expressions for name in _required_columns(node)))

    @cached_property
    def input_of_product(self) -> dict[Product, int]:
        """Where each dense column and multiplier is among the inputs. One that is both is its multiplier, unshifted."""
        places = {ONE: 0}
        for place, each in enumerate(self.inputs):
            if each.weighted and not isinstance(each.values, Node):
                places[each.values] = place
        return places

    @cached_property
    def input_of_column(self) -> dict[str, int]:
        """Where each column that is read as a number is among the inputs."""
        places: dict[str, int] = {}
        for place, each in enumerate(self.inputs):
            if place > 0 and each.column is not None and not isinstance(each.values, Node):
                places.setdefault(each.column, place)
        return places

    def layout(self, levels: Levels) -> Layout:
        firsts = []
        strides = []
        total = len(self.dense)
        for slot in self.slots:
            steps = {}
            n_cells = 1
            for c, variable in enumerate(self.categoricals):
                if variable in slot.categoricals:
                    steps[c] = n_cells
                    n_cells *= len(levels[c])
            if total + n_cells > MAX_WIDTH:
                self._refuse_levels(slot, levels)
            firsts.append(total)
            strides.append(steps)
            total += n_cells
        return Layout(tuple(firsts), tuple(strides), total)

    def _refuse_levels(self, slot: Slot, levels: Levels) -> NoReturn:
        sizes = dict(zip(self.categoricals, map(len, levels), strict=True))
        widest = max(sizes, key=sizes.__getitem__)
        names = ":".join(node.label for node in self.formula.variables(slot.categoricals))
        raise DataError(
            f"The model has over {MAX_WIDTH:,} columns, which is the limit, because of {names}: {widest.label!r} has "
            f"{sizes[widest]:,} levels or more. If it only names the rows, leave it out, as in "
            f"{self.formula.response.text} ~ . - {widest.text}. To give each level an effect of its own without "
            f"a coefficient, absorb it, as in {self.formula.response.text} ~ x | {_own_column(widest) or widest.text}"
        )
