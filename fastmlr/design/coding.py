"""Treatment coding: which accumulated columns make up a model, and what they are called."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import MISSING, Label, label_text, level_names, sort_key
from fastmlr.data.matching import matched
from fastmlr.design.bands import bands_in
from fastmlr.design.formula import Formula, Term
from fastmlr.design.functions import BASES, columns_of, options, width
from fastmlr.design.level_rules import OTHER, handling_in
from fastmlr.design.nodes import Node
from fastmlr.design.spec import ONE, Design, Levels, Product, Slot, alone
from fastmlr.errors import DataError, FormulaError, listing
from fastmlr_kernels.jit import Floats, Ints

INTERCEPT = "Intercept"


class Meaning(NamedTuple):
    """What a column is, whichever design holds it: a product of numbers, times the indicator of some levels."""

    product: Product
    cell: frozenset[tuple[Node, Label]] = frozenset()


def level_meaning(variable: Node, level: Label) -> Meaning:
    return Meaning(ONE, frozenset([(variable, level)]))


class Coding(NamedTuple):
    names: tuple[str, ...]
    meanings: tuple[Meaning, ...]  # these and the next two end with the response
    columns: Ints
    rounding: Floats  # the relative error of each column's values
    spans: dict[Term, range]
    contrasted: frozenset[tuple[Term, Node]]  # where a categorical goes without its base level


class ColumnFinder:
    """Finds a column in a design's layout."""

    def __init__(self, design: Design, levels: Levels) -> None:
        self.layout = design.layout(levels)
        self.width = self.layout.width
        self._dense = design.dense
        self._slot_numbers = {slot: number for number, slot in enumerate(design.slots)}
        self._variable_numbers = {variable: number for number, variable in enumerate(design.categoricals)}
        self._codes = [{label: code for code, label in enumerate(each)} for each in levels]

    def __call__(self, meaning: Meaning) -> int:
        product, cell = meaning
        if not cell:
            return self._dense[product]
        slot = self._slot_numbers[Slot(frozenset(variable for variable, _ in cell), product)]
        column = self.layout.firsts[slot]
        for variable, label in cell:
            number = self._variable_numbers[variable]
            column += self.layout.strides[slot][number] * self._codes[number][label]
        return column


def natural_order(design: Design, variable: Node, used: dict[Label, int]) -> list[Label]:
    """A categorical's levels in their declared or natural order."""
    inner = variable.args[0] if variable.calls("factor") else variable
    levels = sorted(used, key=sort_key)
    if inner.op == "column" and design.kinds[inner.value] == "ordered":
        levels.sort(key=used.__getitem__)
    bands = bands_in(variable)
    if bands is not None:
        for outside in bands.outside:
            if outside in used:
                raise DataError(f"{variable.text} has a value {outside}. Widen them, perhaps to -Inf or Inf.")
        levels = _in_listed_order(variable, levels, [*bands.within, OTHER])
    if variable.calls("factor") and options(variable)["levels"] is not None:
        levels = _in_listed_order(variable, levels, [*options(variable)["levels"], OTHER, MISSING])
    return handling_in(design.state, variable).in_order(levels)


def _in_listed_order(variable: Node, levels: list[Label], listed: list[Label]) -> list[Label]:
    places = {level: place for place, level in enumerate(dict.fromkeys(matched(listed, levels)))}
    unlisted = [label_text(level) for level in levels if level not in places]
    if unlisted:
        raise DataError(f"{variable.text} does not list {listing(unlisted)}. To leave out such rows, use where=.")
    return sorted(levels, key=places.__getitem__)


def names_of(variable: Node) -> tuple[str, ...]:
    """What base= may call a categorical: its label, or the one column that it is made from."""
    columns = columns_of(variable)
    return (variable.label, *columns) if len(columns) == 1 else (variable.label,)


def _base(design: Design, variable: Node, levels: list[Label]) -> Label:
    """The formula's own choice comes first, then that of base=."""
    chosen = options(variable) if variable.calls("factor") else {}
    if chosen.get("ref") is not None:
        if chosen["ref"] > len(levels):
            raise DataError(f"{variable.text} has only {len(levels)} levels. To name one, put it in quotes.")
        return levels[chosen["ref"] - 1]
    named = chosen.get("base")
    for name, level in design.formula.level_rules.bases:
        if named is None and name in names_of(variable):
            named = level
    handling = handling_in(design.state, variable)
    if named is None:
        return handling.largest if handling.largest in levels else levels[0]
    (base,) = matched([named], [*levels, *handling.rare])
    if base in handling.rare:
        raise DataError(f"The base of {variable.text}, {label_text(base)!r}, has too few rows for min_count.")
    if base not in levels:
        raise DataError(f"The base of {variable.text} is not among its levels, {listing(map(label_text, levels))}.")
    return base


def order_levels(design: Design, variable: Node, used: dict[Label, int]) -> list[Label]:
    """A categorical's levels in their declared or natural order, with the base first."""
    levels = natural_order(design, variable, used)
    if not levels:
        return levels
    base = _base(design, variable, levels)
    levels.remove(base)
    return [base, *levels]


def require_known_bases(design: Design) -> None:
    known = [name for variable in design.categoricals for name in names_of(variable)]
    for name, _ in design.formula.level_rules.bases:
        if name not in known:
            has = f"It has {listing(dict.fromkeys(known))}." if known else "Write factor() around a column of numbers."
            raise FormulaError(f"base= names {name!r}, which is not a categorical of the formula. {has}")


def contrasted_in(formula: Formula, design: Design) -> frozenset[tuple[Term, Node]]:
    """R's rule: a categorical loses its base level where an earlier term holds the rest of its term."""
    found = set()
    has_constant = formula.has_constant
    for place, term in enumerate(formula.terms):
        for variable in filter(design.is_categorical, formula.variables(term)):
            rest = term - {variable}
            has_margin = not rest or any(rest <= earlier for earlier in formula.terms[:place])
            if has_constant and has_margin:
                found.add((term, variable))
            has_constant = True  # the first categorical supplies it
    return frozenset(found)


class _Part(NamedTuple):
    """One variable's share of a column: a number or a level."""

    name: str
    number: tuple[Node, int] | None = None
    level: tuple[Node, Label] | None = None


def parts_of(variable: Node, levels: list[Label] | None, is_contrasted: bool) -> list[_Part]:
    if levels is not None:
        names = level_names(levels)
        kept = levels[1:] if is_contrasted else levels
        return [_Part(f"{variable.label}[{names[level]}]", level=(variable, level)) for level in kept]
    if variable.calls(*BASES):
        return [_Part(f"{variable.label}[{k + 1}]", (variable, k)) for k in range(width(variable))]
    return [_Part(variable.label, (variable, 0))]


def code(
    formula: Formula, design: Design, levels: dict[Node, list[Label]], find: ColumnFinder, input_rounding: Floats
) -> Coding:
    """The columns of `formula`, whose terms are among the design's."""
    names = []
    meanings = []
    if formula.intercept:
        names.append(INTERCEPT)
        meanings.append(Meaning(ONE))

    contrasted = contrasted_in(formula, design)
    spans = {}
    for term in formula.terms:
        start = len(names)
        choices = [parts_of(v, levels.get(v), (term, v) in contrasted) for v in formula.variables(term)]
        for backwards in itertools.product(*reversed(choices)):  # the first variable varies fastest, as in R
            names.append(":".join([part.name for part in reversed(backwards)]))
            product = frozenset([part.number for part in backwards if part.number])
            cell = frozenset([part.level for part in backwards if part.level])
            meanings.append(Meaning(product, cell))
        spans[term] = range(start, len(names))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise FormulaError(f"Two coefficients would both be called {listing(repeated)}. Rename a column or level.")

    meanings.append(Meaning(alone(design.target)))
    columns = np.array([find(meaning) for meaning in meanings], np.int64)
    return Coding(
        tuple(names), tuple(meanings), columns, input_rounding[inputs_of(meanings, design)], spans, contrasted
    )


def inputs_of(meanings: Iterable[Meaning], design: Design) -> list[int]:
    """For each column, the input that holds its number."""
    return [design.input_of_product[meaning.product] for meaning in meanings]
