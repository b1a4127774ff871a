"""Treatment coding: which accumulated columns make up a model, and what they are called."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from fastmlr.data.columns import Label, label_text
from fastmlr.design.feed import Levels
from fastmlr.design.formula import Formula, Term
from fastmlr.design.functions import options, width
from fastmlr.design.spec import ONE, Design, Product, Slot, alone
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError, FormulaError, listing
from fastmlr_kernels.cells import FIRST_COLUMN, STRIDES
from fastmlr_kernels.jit import Floats, Ints

INTERCEPT = "Intercept"

# What a column is, whichever design holds it: a product of numbers, and a level of each categorical.
Meaning = tuple[Product, frozenset[tuple[Node, Label]]]


class Coding(NamedTuple):
    names: tuple[str, ...]
    meanings: tuple[Meaning, ...]  # these and the next two end with the response
    columns: Ints
    rounding: Floats
    spans: dict[Term, range]
    contrasted: frozenset[tuple[Term, Node]]  # where a categorical goes without its base level


class ColumnFinder:
    """Finds a column in a design's layout."""

    def __init__(self, design: Design, levels: Levels) -> None:
        self._dense, (table, self.width) = design.dense, design.layout([len(each) for each in levels])
        self._slots = dict(zip(design.slots, table.tolist(), strict=True))
        self._codes = {
            (variable, label): (STRIDES + c, code)
            for c, variable in enumerate(design.categoricals)
            for code, label in enumerate(levels[c])
        }

    def __call__(self, meaning: Meaning) -> int:
        product, cell = meaning
        if not cell:
            return self._dense[product]
        slot = self._slots[Slot(frozenset(variable for variable, _ in cell), product)]
        return slot[FIRST_COLUMN] + sum(slot[field] * code for field, code in map(self._codes.__getitem__, cell))


def order_levels(design: Design, variable: Node, used: dict[Label, int]) -> list[Label]:
    """A categorical's levels in their declared or natural order, with the base first."""
    inner = variable.args[0] if variable.calls("factor") else variable
    declared = inner.op == "column" and design.kinds[inner.value] == "ordered"
    levels = sorted(used, key=lambda label: (used[label] if declared else 0, isinstance(label, str), label))
    if variable.calls("factor") and (base := options(variable)["base"]) is not None:
        matches = [label for label in levels if label == base or label_text(label) == label_text(base)]
        if not matches:
            raise DataError(f"The base of {variable.text} is not among its levels, {listing(map(label_text, levels))}.")
        levels.sort(key=lambda label: label != matches[0])
    return levels


def _contrasted(formula: Formula, design: Design) -> frozenset[tuple[Term, Node]]:
    """R's rule: a categorical loses its base level where an earlier term holds the rest of its term."""
    found, needs_constant = set(), not formula.intercept
    for place, term in enumerate(formula.terms):
        for variable in filter(design.is_categorical, formula.variables(term)):
            rest = term - {variable}
            if not needs_constant and (not rest or any(rest <= earlier for earlier in formula.terms[:place])):
                found.add((term, variable))
            needs_constant = False
    return frozenset(found)


def code(formula: Formula, design: Design, levels: dict[Node, list[Label]], find: ColumnFinder) -> Coding:
    """The columns of `formula`, whose terms are among the design's."""
    names, contrasted, spans = [INTERCEPT] * formula.intercept, _contrasted(formula, design), {}
    meanings: list[Meaning] = [(ONE, frozenset())] * formula.intercept
    for term in formula.terms:
        variables, start = formula.variables(term), len(names)
        choices = [
            [(v, level, f"{v.label}[{label_text(level)}]") for level in levels[v][(term, v) in contrasted :]]
            if v in levels
            else [(v, k, f"{v.label}[{k + 1}]" if v.calls("poly", "bs") else v.label) for k in range(width(v))]
            for v in variables
        ]
        for choice in itertools.product(*reversed(choices)):  # the first variable varies fastest, as in R
            names.append(":".join(name for _, _, name in reversed(choice)))
            product = frozenset((v, int(k)) for v, k, _ in choice if v not in levels)
            meanings.append((product, frozenset((v, level) for v, level, _ in choice if v in levels)))
        spans[term] = range(start, len(names))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FormulaError(f"Two coefficients would both be called {listing(repeated)}. Rename a column or level.")
    meanings.append((alone(design.target), frozenset()))
    columns = np.array([find(meaning) for meaning in meanings], np.int64)
    rounding = np.array([design.rounding(product) for product, _ in meanings])
    return Coding(tuple(names), tuple(meanings), columns, rounding, spans, contrasted)
