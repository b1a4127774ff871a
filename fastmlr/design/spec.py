"""The frozen plan of which columns a pass accumulates.

Numeric terms are *dense* columns. A term with categorical variables is one or more *slots*: an indicator
for every combination of levels, perhaps times a number. No coding is applied until afterwards.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import CATEGORICAL, READ_IN_PLACE, Kind
from fastmlr.design.evaluate import State
from fastmlr.design.formula import Formula, Term
from fastmlr.design.functions import columns_of, label_columns, width
from fastmlr.design.syntax import COMPARISONS, Node, column_node
from fastmlr.errors import DataError
from fastmlr_kernels.cells import FIRST_COLUMN, STRIDES, VALUE_ROW
from fastmlr_kernels.cholesky import EPSILON
from fastmlr_kernels.jit import Ints

MAX_WIDTH = 10_000

# A product of numeric variables, each with the number of one of its columns. The empty one is 1.
Product = frozenset[tuple[Node, int]]
ONE: Product = frozenset()

# How far a stored value may be from the one meant. 16 epsilons cover a file of 15 significant digits.
_FLOAT64_ROUNDING = 16 * EPSILON
_ROUNDING = {"float32": 2.0**-23, "float16": 2.0**-10, "integer": EPSILON / 4, "boolean": 0.0}


def alone(variable: Node) -> Product:
    return frozenset([(variable, 0)])


class Slot(NamedTuple):
    categoricals: frozenset[Node]
    times: Product


class Input(NamedTuple):
    """A row of the kernels' block: a product of numbers, or else the codes of a categorical."""

    values: Product | Node
    column: str | None  # the column that it simply is, if any: only there does NaN mean missing
    weighted: bool = False


class RowRules(NamedTuple):
    """Which rows count, and for how much."""

    weights: Node | None = None
    frequencies: Node | None = None
    where: Node | None = None


class Design:
    """The columns to accumulate for a formula, on data of the given kinds.

    `with_response=False` is for new rows. `more_responses` are accumulated beside the formula's own.
    """

    def __init__(
        self,
        formula: Formula,
        weights: str | None,
        kinds: Mapping[str, Kind],
        state: State,
        with_response: bool = True,
        more_responses: tuple[Node, ...] = (),
    ) -> None:
        self.formula, self.weights, self.kinds, self.state = formula, weights, kinds, state
        self.rules = RowRules(None if weights is None else column_node(weights))
        for role, node in ("response", formula.response), ("weights", weights and column_node(weights)):
            if node and self.is_categorical(node):
                raise DataError(f"Column {node.label!r} holds categories, so it cannot be the {role}.")
        self.categoricals = tuple(filter(self.is_categorical, formula.predictors))
        dense, slots = {ONE: None}, dict.fromkeys(Slot(frozenset([node]), ONE) for node in self.categoricals)
        for term in formula.terms:
            categoricals = term.intersection(self.categoricals)
            for product in self.products(term):
                if categoricals:
                    slots[Slot(categoricals, product)] = None
                else:
                    dense[product] = None
            self._require_narrow(len(dense) + len(slots), formula.label(term))

        # The response less the offsets is what is fitted; the response itself tells fits apart.
        self.target = formula.response
        for offset in formula.offsets:
            self.target = Node("-", None, (self.target, offset), f"{self.target.text} - {offset.text}")
        extra = (formula.response, self.target, *more_responses) if with_response else ()
        dense.update(dict.fromkeys(map(alone, (*formula.offsets, *extra))))
        self.dense = {product: place for place, product in enumerate(dense)}
        self.slots = tuple(slots)
        used = columns_of(*formula.predictors, *extra)
        self.columns = tuple(dict.fromkeys((*used, *([] if weights is None else [weights]))))
        self.labels = label_columns((*formula.predictors, *extra))
        # In other data, a column that was text here is text even if it has only numbers.
        self.labels_elsewhere = self.labels | {name for name in self.columns if kinds[name] in CATEGORICAL}

    def is_categorical(self, variable: Node) -> bool:
        return variable.calls("factor") or (variable.op == "column" and self.kinds[variable.value] in CATEGORICAL)

    def is_true_or_false(self, variable: Node) -> bool:
        if variable.op == "column":
            return self.kinds[variable.value] == "boolean"
        return variable.calls("I") and variable.args[0].op in COMPARISONS

    def products(self, term: Term) -> list[Product]:
        numeric = [variable for variable in self.formula.variables(term) if not self.is_categorical(variable)]
        self._require_narrow(math.prod(map(width, numeric)), self.formula.label(term))
        choices = [[(variable, k) for k in range(width(variable))] for variable in numeric]
        return [frozenset(choice) for choice in itertools.product(*choices)]

    @staticmethod
    def _require_narrow(count: int, cause: str) -> None:
        if count > MAX_WIDTH:
            raise DataError(f"The model has over {MAX_WIDTH:,} columns, which is the limit, because of {cause}.")

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The weights, dense columns, slots' multipliers, columns only checked for gaps, and then codes."""

        def plain_column(node: Node) -> str | None:
            return node.value if node.op == "column" else None

        def numeric(product: Product, weighted: bool) -> Input:
            return Input(product, plain_column(next(iter(product))[0]) if len(product) == 1 else None, weighted)

        weights = ONE if self.weights is None else alone(column_node(self.weights))
        multipliers = dict.fromkeys(slot.times for slot in self.slots if slot.times)
        numbers = [numeric(weights, False)] + [numeric(p, True) for p in (*list(self.dense)[1:], *multipliers)]
        codes = [Input(node, plain_column(node.args[0] if node.args else node)) for node in self.categoricals]
        seen = {each.column for each in numbers + codes}
        unseen = [column_node(name) for name in self.columns if name not in seen]
        checks = [Input(node if self.is_categorical(node) else alone(node), node.value) for node in unseen]
        return (*numbers, *checks, *codes)

    def is_read_in_place(self, source: Input) -> bool:
        is_number = isinstance(source.values, frozenset)
        return is_number and source.column is not None and self.kinds[source.column] in READ_IN_PLACE

    @cached_property
    def _slot_template(self) -> Ints:
        table = np.zeros((len(self.slots), STRIDES + len(self.categoricals)), np.int64)
        rows = {source.values: row for row, source in enumerate(self.inputs) if source.weighted}
        table[:, VALUE_ROW] = [rows[slot.times] if slot.times else 0 for slot in self.slots]
        return table

    def layout(self, sizes: Sequence[int]) -> tuple[Ints, int]:
        """The kernels' table of slots, and the number of columns, given each categorical's levels."""
        table, total = self._slot_template.copy(), len(self.dense)
        for row, slot in zip(table, self.slots, strict=True):
            row[FIRST_COLUMN], cells = total, 1
            for c, variable in enumerate(self.categoricals):
                if variable in slot.categoricals:
                    row[STRIDES + c], cells = cells, cells * sizes[c]
                    if total + cells > MAX_WIDTH:
                        self._refuse_levels(total + cells, slot, sizes)
            total += cells
        return table, total

    def _refuse_levels(self, count: int, slot: Slot, sizes: Sequence[int]) -> None:
        size, variable = max(zip(sizes, self.categoricals, strict=True), key=lambda each: each[0])
        names = ":".join(node.label for node in self.formula.variables(slot.categoricals))
        advice = f"If it only names the rows, leave it out, as in {self.formula.response.text} ~ . - {variable.text}"
        self._require_narrow(count, f"{names}: {variable.label!r} has {size:,} levels or more. {advice}")

    def cells(self, table: Ints, s: int, codes: Sequence[Sequence[int]]) -> Ints:
        """The columns of slot s for these codes of each categorical, the first varying fastest."""
        places = table[s, FIRST_COLUMN : FIRST_COLUMN + 1]
        for c, variable in enumerate(self.categoricals):
            if variable in self.slots[s].categoricals:
                places = np.add.outer(np.array(codes[c], np.int64) * table[s, STRIDES + c], places).ravel()
        return places

    @cached_property
    def _transformed(self) -> frozenset[str]:
        return frozenset(columns_of(*(node for node in self.formula.predictors if node.op != "column")))

    def rounding(self, product: Product) -> float:
        """The relative error that a column has from being stored.

        A column that is also transformed counts as float64: its powers share its rounding exactly.
        """
        kinds = (
            self.kinds[node.value] if node.op == "column" and node.value not in self._transformed else ""
            for node, _ in product
        )
        return max((_ROUNDING.get(kind, _FLOAT64_ROUNDING) for kind in kinds), default=0.0)
