"""Each group's levels: their order, its base, and which of them are rare there."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.labels import Label
from fastmlr.design.bands import bands_in
from fastmlr.design.coding import names_of, natural_order, order_levels
from fastmlr.design.evaluate import State
from fastmlr.design.functions import options
from fastmlr.design.level_rules import OTHER
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design
from fastmlr.errors import DataError
from fastmlr.solve.group_cross import Addend, GroupedCross, merged, places_within
from fastmlr_kernels.jit import Ints

_NOT_CHOSEN = -1


def _level_numbers(cross: GroupedCross, groups: Ints, categoricals: Ints, codes: Ints) -> Ints:
    """One number for each level of each group."""
    return (groups * len(cross.levels) + categoricals) * max([1, *map(len, cross.levels)]) + codes


def _codes_of_other(cross: GroupedCross) -> Ints:
    """For each categorical; -1 where it has no such level."""
    return np.array([labels.index(OTHER) if OTHER in labels else -1 for labels in cross.labels], np.int64)


def _observations(cross: GroupedCross, groups: Ints) -> NDArray[np.float64]:
    """Of each of the `level_codes`, whose groups these are."""
    return cross.cell_counts[cross.column_starts[groups] + cross.level_columns() - (groups + 1) * cross.n_dense]


class SettledLevels(NamedTuple):
    """What min_count= and base="largest" made of each group's levels when it was first fitted."""

    rare: Ints  # (3, levels): the group, the categorical and the code of each that has joined Other. Groups ascend
    largest: Ints  # (groups, categoricals): the code of the base, or -1

    def state_of_group(self, group: int, design: Design, cross: GroupedCross) -> State:
        """As a fit of that group alone would have it."""
        if not design.formula.level_rules.learns:
            return {}
        _, categoricals, codes = self.rare[:, slice(*self.rare[0].searchsorted([group, group + 1]))]
        state = {}
        for c, (variable, own) in enumerate(zip(design.categoricals, cross.of_set(group).levels, strict=True)):
            labels = cross.labels[c]
            state[variable] = design.handling(variable)._replace(
                rare=tuple(labels[code] for code in codes[categoricals == c]),
                common=tuple(own),
                largest=None if self.largest[group, c] == _NOT_CHOSEN else labels[self.largest[group, c]],
            )
        return state

    def send_to_other(
        self, codes: Ints, groups: Ints, is_lacking: NDArray[np.bool_], design: Design, cross: GroupedCross, every: bool
    ) -> None:
        """Change those of some rows' codes (categoricals, rows) that their groups lack, if they are rare there.

        With `every`, all that they lack are changed, but for a value outside the breaks of a cut.
        """
        categoricals, rows = np.nonzero(is_lacking)
        lacking = codes[categoricals, rows]
        if every:
            is_sent = np.array([bands_in(variable) is None for variable in design.categoricals])[categoricals]
            is_sent |= lacking >= 0
        else:
            numbers = _level_numbers(cross, groups[rows], categoricals, lacking)
            is_sent = np.isin(numbers, _level_numbers(cross, *self.rare)) & (lacking >= 0)
        codes[categoricals[is_sent], rows[is_sent]] = _codes_of_other(cross)[categoricals[is_sent]]


def _nothing_settled(cross: GroupedCross) -> SettledLevels:
    return SettledLevels(np.zeros((3, 0), np.int64), np.full(cross.level_counts.shape, _NOT_CHOSEN))


def settle_levels(
    design: Design, cross: GroupedCross, before: tuple[GroupedCross, SettledLevels] | None = None
) -> tuple[GroupedCross, SettledLevels]:
    """Join each group's rare levels, and find its largest. What was settled `before` rows were added stays."""
    rules = design.formula.level_rules
    settled = _nothing_settled(cross)
    if not rules.learns or not design.categoricals:
        return cross, settled
    if before is not None:
        settled.largest[: len(before[0])] = before[1].largest
        settled = settled._replace(rare=before[1].rare)
    if rules.min_count is not None:
        cross, rare = _with_rare_joined(
            design, cross, rules.min_count, settled.rare, None if before is None else before[0]
        )
        settled = settled._replace(rare=rare)
    if rules.base_is_largest:
        groups, categoricals = cross.level_owners()
        places, _ = _natural_places(design, cross, settled)
        by_size = np.lexsort((places, -_observations(cross, groups), categoricals, groups))
        is_open = (settled.largest == _NOT_CHOSEN) & (cross.level_counts > 0)
        settled.largest[is_open] = cross.level_codes[by_size[cross.level_starts[is_open]]]
    return cross, settled


def _with_rare_joined(
    design: Design, cross: GroupedCross, min_count: int, known_rare: Ints, before: GroupedCross | None
) -> tuple[GroupedCross, Ints]:
    cross = replace(cross, levels=tuple(own | {OTHER: own.get(OTHER, len(own))} for own in cross.levels))
    groups, categoricals = cross.level_owners()
    other = _codes_of_other(cross)[categoricals]
    numbers = _level_numbers(cross, groups, categoricals, cross.level_codes)
    is_rare = (_observations(cross, groups) < min_count) & (cross.level_codes != other)
    if before is not None:
        is_rare &= ~np.isin(numbers, _level_numbers(cross, *before.level_owners(), before.level_codes))
        is_rare |= np.isin(numbers, _level_numbers(cross, *known_rare))
    rare = np.unique(np.hstack([known_rare, np.array([groups, categoricals, cross.level_codes])[:, is_rare]]), axis=1)
    renamed = replace(cross, level_codes=np.where(is_rare, other, cross.level_codes))
    return merged([Addend(renamed, np.arange(len(cross)))], len(cross), design), rare


class LevelOrder(NamedTuple):
    """Each group's levels with its base first. The arrays lie as `level_codes` does."""

    own_codes: Ints
    codes: Ints  # among the levels of all the groups
    is_refused: NDArray[np.bool_]  # for each group: whether it lacks the base that is named, or has a level it may not


def _allowed_in_order(design: Design, variable: Node, levels: dict[Label, int]) -> list[Label]:
    """Without any that the variable refuses, such as a value outside the breaks of a cut."""
    try:
        return natural_order(design, variable, levels)
    except DataError:
        if len(levels) == 1:
            return []
    allowed = {label: place for label, place in levels.items() if _allowed_in_order(design, variable, {label: place})}
    return natural_order(design, variable, allowed)


def _natural_places(design: Design, cross: GroupedCross, settled: SettledLevels) -> tuple[Ints, list[list[Label]]]:
    """For each of the `level_codes`, its place in the natural order, or -1 if it is refused; and those orders."""
    groups, categoricals = cross.level_owners()
    places = np.zeros(len(groups), np.int64)
    orders = []
    for c, (variable, levels) in enumerate(zip(design.categoricals, cross.levels, strict=True)):
        ordered = _allowed_in_order(design, variable, levels)
        place_of = {label: 2 * place for place, label in enumerate(ordered)}
        is_own = categoricals == c
        places[is_own] = np.array([place_of.get(label, -1) for label in levels], np.int64)[cross.level_codes[is_own]]
        orders.append(ordered)
        groups_with_rare = settled.rare[0, settled.rare[1] == c]
        if len(groups_with_rare):  # Other then comes last, or just before Missing
            in_order = design.handling(variable)._replace(rare=(OTHER,)).in_order(dict.fromkeys([*ordered, OTHER]))
            is_made = is_own & (cross.level_codes == _codes_of_other(cross)[c]) & np.isin(groups, groups_with_rare)
            places[is_made] = place_of.get(in_order[-1], 0) - 1 if in_order[-1] != OTHER else 2 * len(ordered)
    return places, orders


def _named_base(design: Design, variable: Node, levels: list[Label]) -> Label | None:
    """The base that the formula or base= names, if any. Raises DataError if it is not among the levels."""
    is_named = variable.calls("factor") and options(variable)["base"] is not None
    is_named |= any(name in names_of(variable) for name, _ in design.formula.level_rules.bases)
    if not is_named or not levels:
        return None
    return order_levels(design, variable, dict.fromkeys(levels, 0))[0]


def order_each_groups_levels(design: Design, cross: GroupedCross, settled: SettledLevels) -> LevelOrder:
    is_refused = np.zeros(len(cross), bool)
    if not design.categoricals:
        return LevelOrder(cross.level_codes, cross.level_codes, is_refused)
    groups, categoricals = cross.level_owners()
    within = places_within(cross.level_counts.ravel())
    places, orders = _natural_places(design, cross, settled)
    is_refused[groups[places < 0]] = True
    natural = np.lexsort((places, categoricals, groups))
    codes = cross.level_codes[natural]

    is_base = codes == settled.largest[groups, categoricals]
    for c, variable in enumerate(design.categoricals):
        is_own = categoricals == c
        reference = options(variable)["ref"] if variable.calls("factor") else None
        if reference is not None:
            is_base[is_own] = within[is_own] == reference - 1
        else:
            try:
                named = _named_base(design, variable, orders[c])
            except DataError:
                is_refused[:] = True
                continue
            if named is None:
                continue
            is_base[is_own] = codes[is_own] == cross.labels[c].index(named)
        is_refused |= np.bincount(groups[is_own & is_base], minlength=len(cross)) == 0

    order = natural[np.lexsort((~is_base, categoricals, groups))] if is_base.any() else natural
    return LevelOrder(within[order], cross.level_codes[order], is_refused)
