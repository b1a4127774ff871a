"""Treatment coding for every group at once: what `coding.code` gives for each, on its own levels and terms."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.design.coding import INTERCEPT, ColumnFinder, code, contrasted_in, inputs_of, parts_of
from fastmlr.design.formula import Formula, Term
from fastmlr.design.functions import width
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Product, Slot
from fastmlr.solve.group_cross import GroupedCross, places_within, running_starts
from fastmlr.solve.group_levels import LevelOrder
from fastmlr_kernels.jit import Ints

Flags = NDArray[np.bool_]
# For each categorical of each term: whether it goes without its base level, in every group or in each.
Contrasts = Mapping[tuple[Term, Node], bool | Flags]
NO_TERM = -1  # that of the intercept


class GroupCoding(NamedTuple):
    """An *entry* is one coefficient of one group. They lie by group, and then in the order of its model."""

    starts: Ints  # (groups + 1,): where each group's begin
    columns: Ints  # each entry's, in its group's layout
    inputs: Ints  # the input that holds its number
    terms: Ints  # the number of its term in the design's formula
    name_codes: Ints
    names: tuple[str, ...]

    @property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]


def distinct_rows(has_term: Flags) -> tuple[Flags, Ints]:
    """The distinct rows, and the number of each row among them."""
    packed = np.packbits(np.column_stack([has_term, np.ones(len(has_term), bool)]), axis=1)
    as_items = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, firsts, numbers = np.unique(as_items, return_index=True, return_inverse=True)
    return has_term[firsts], numbers


def with_chosen_terms(formula: Formula, has_term: Flags) -> Formula:
    return formula.with_terms(itertools.compress(formula.terms, has_term))


def contrasts_for(design: Design, has_term: Flags | None) -> Contrasts:
    """Those of each group's own formula. `has_term` is (groups, terms), or None if each has them all."""
    if not design.categoricals:
        return {}
    if has_term is None:
        return dict.fromkeys(contrasted_in(design.formula, design), True)
    models, model_of_group = distinct_rows(has_term)
    by_model: dict[tuple[Term, Node], Flags] = {}
    for number, model in enumerate(models):
        for pair in contrasted_in(with_chosen_terms(design.formula, model), design):
            by_model.setdefault(pair, np.zeros(len(models), bool))[number] = True
    return {pair: flags[model_of_group] for pair, flags in by_model.items()}


def code_groups(
    design: Design,
    cross: GroupedCross,
    order: LevelOrder,
    is_fitted: Flags,
    has_term: Flags | None,
    contrasts: Contrasts,
) -> GroupCoding:
    """A group that is not fitted has no entries."""
    if not design.categoricals:
        return _code_numbers(design, is_fitted, has_term)
    formula = design.formula
    pieces = []
    for number, term in enumerate(formula.terms):
        is_present = is_fitted if has_term is None else is_fitted & has_term[:, number]
        pieces.append(_TermCoder(design, cross, order, term, contrasts).entries(is_present, number))
    if formula.intercept:
        zeros = np.zeros(np.count_nonzero(is_fitted), np.int64)
        pieces.insert(
            0,
            GroupCoding(running_starts(is_fitted.astype(np.int64)), zeros, zeros, zeros + NO_TERM, zeros, (INTERCEPT,)),
        )
    return _interleaved(pieces)


@functools.lru_cache(maxsize=64)
def _one_numeric_model(design: Design) -> GroupCoding:
    formula = design.formula
    coding = code(formula, design, {}, ColumnFinder(design, ()), np.zeros(len(design.inputs)))
    size = len(coding.names)
    terms = np.full(size, NO_TERM)
    for number, term in enumerate(formula.terms):
        terms[coding.spans[term]] = number
    inputs = np.array(inputs_of(coding.meanings[:-1], design), np.int64)
    return GroupCoding(np.array([0, size]), coding.columns[:-1], inputs, terms, np.arange(size), coding.names)


def _code_numbers(design: Design, is_fitted: Flags, has_term: Flags | None) -> GroupCoding:
    whole = _one_numeric_model(design)
    if has_term is None:
        sizes = is_fitted * len(whole.names)
        chosen = np.tile(whole.name_codes, np.count_nonzero(is_fitted))
    else:
        has_entry = np.column_stack([has_term, is_fitted])[:, whole.terms] & is_fitted[:, None]
        sizes = has_entry.sum(axis=1)
        chosen = np.nonzero(has_entry)[1].copy()
    return GroupCoding(
        running_starts(sizes), whole.columns[chosen], whole.inputs[chosen], whole.terms[chosen], chosen, whole.names
    )


def _interleaved(pieces: list[GroupCoding]) -> GroupCoding:
    """Each group's entries of the first piece, then of the second, and so on."""
    starts = np.sum([piece.starts for piece in pieces], axis=0)
    columns, inputs, terms, name_codes = np.empty((4, starts[-1]), np.int64)
    names: list[str] = []
    next_free = starts[:-1].copy()
    for piece in pieces:
        sizes = piece.sizes
        places = np.repeat(next_free, sizes) + places_within(sizes)
        columns[places] = piece.columns
        inputs[places] = piece.inputs
        terms[places] = piece.terms
        name_codes[places] = len(names) + piece.name_codes
        names += piece.names
        next_free += sizes
    return GroupCoding(starts, columns, inputs, terms, name_codes, tuple(names))


class _TermCoder:
    """One term's columns. Each is a choice of a level or a column from each variable, the first varying fastest."""

    def __init__(self, design: Design, cross: GroupedCross, order: LevelOrder, term: Term, contrasts: Contrasts):
        self._design = design
        self._cross = cross
        self._order = order
        self._variables = design.formula.variables(term)
        self._numbers = {variable: c for c, variable in enumerate(design.categoricals) if variable in term}
        self._n_skipped = {
            variable: np.zeros(len(cross), np.int64) + contrasts.get((term, variable), False)
            for variable in self._numbers
        }
        self._products: list[Product] = design.products(term)

    def _n_choices(self, variable: Node) -> Ints:
        if variable not in self._numbers:
            return np.full(len(self._cross), width(variable))
        return self._cross.level_counts[:, self._numbers[variable]] - self._n_skipped[variable]

    def entries(self, is_present: Flags, number: int) -> GroupCoding:
        cross = self._cross
        n_choices = {variable: self._n_choices(variable) for variable in self._variables}
        sizes = is_present * np.prod(list(n_choices.values()), axis=0)
        groups = np.repeat(np.arange(len(sizes)), sizes)
        rest = places_within(sizes)
        choices = {}
        for variable, counts in n_choices.items():
            rest, choices[variable] = np.divmod(rest, counts[groups])

        products = np.zeros(len(groups), np.int64)
        for variable in self._variables:
            if variable not in self._numbers:
                products = products * width(variable) + choices[variable]

        cells = np.zeros(len(groups), np.int64)
        for variable, c in reversed(self._numbers.items()):
            places = cross.level_starts[groups, c] + self._n_skipped[variable][groups] + choices[variable]
            cells = cells * cross.level_counts[groups, c] + self._order.own_codes[places]
            choices[variable] = self._order.codes[places]

        columns = self._first_columns(groups, products) + cells
        inputs = np.array([self._design.input_of_product[product] for product in self._products])[products]
        name_codes, names = self._names(list(choices.values()))
        return GroupCoding(running_starts(sizes), columns, inputs, np.full(len(groups), number), name_codes, names)

    def _first_columns(self, groups: Ints, products: Ints) -> Ints:
        design = self._design
        if not self._numbers:
            return np.array([design.dense[product] for product in self._products])[products]
        slots = [design.slots.index(Slot(frozenset(self._numbers), product)) for product in self._products]
        return self._cross.slot_starts[groups, np.array(slots)[products]]

    def _names(self, choices: list[Ints]) -> tuple[Ints, tuple[str, ...]]:
        """The distinct names, and the number of each entry's. A level is chosen by its code among all the groups'."""
        parts = []
        for variable in self._variables:
            levels = self._cross.labels[self._numbers[variable]] if variable in self._numbers else None
            parts.append([part.name for part in parts_of(variable, levels, False)])
        shape = tuple(map(len, parts))
        if math.prod(shape) == 0:
            return choices[0], ()
        distinct, name_codes = np.unique(np.ravel_multi_index(tuple(choices), shape), return_inverse=True)
        chosen = np.column_stack(np.unravel_index(distinct, shape)).tolist()
        return name_codes, tuple(":".join(own[k] for own, k in zip(parts, each, strict=True)) for each in chosen)
