"""The cross-products of many groups. Each has its own levels, so their memory is the sum of each group's alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.labels import Label
from fastmlr.design.spec import MAX_WIDTH, Design, Levels
from fastmlr.errors import DataError
from fastmlr.solve.cross_product import MAX_BYTES, CrossProduct
from fastmlr.solve.tally import Tally
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import add_sets
from fastmlr_kernels.ragged import Layouts, Ragged, add_ragged, keep_columns
from fastmlr_kernels.tally import Products, Tallies


def running_starts(sizes: Ints) -> Ints:
    """Where each of some runs begins when they lie end to end, and where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


def places_within(sizes: Ints) -> Ints:
    """0, 1, ... for each of some runs that lie end to end."""
    starts = running_starts(sizes)
    return np.arange(starts[-1]) - starts[:-1].repeat(sizes)


def stand_in_levels(counts: Sequence[int]) -> Levels:
    """For a layout, which depends only on how many levels there are."""
    return tuple(dict.fromkeys(range(count), 0) for count in counts)


def slot_members(design: Design) -> Ints:
    """(slots, categoricals): 1 where the slot has that categorical."""
    members = [[variable in slot.categoricals for variable in design.categoricals] for slot in design.slots]
    return np.array(members, np.int64).reshape(len(design.slots), len(design.categoricals))


def count_cells(in_slot: Ints, level_counts: Ints) -> Floats:
    """(groups, slots). They are floats, so that absurd counts do not overflow before they are refused."""
    n_cells = np.empty((len(level_counts), len(in_slot)))
    for s, members in enumerate(in_slot):
        n_cells[:, s] = level_counts[:, members > 0].prod(axis=1, dtype=np.float64)
    return n_cells


def widths_for(design: Design, level_counts: Ints) -> Ints:
    """Those of groups with so many levels. It refuses any that are past the limits."""
    widths = np.full(len(level_counts), float(len(design.dense)))
    if design.slots:
        widths += count_cells(slot_members(design), level_counts).sum(axis=1)
    if widths.max() > MAX_WIDTH:
        design.layout(stand_in_levels(level_counts[widths.argmax()].tolist()))  # which names the cause
    if 16 * np.square(widths).sum() > MAX_BYTES:
        raise _too_large(len(widths), f"up to {int(widths.max()):,} columns")
    return widths.astype(np.int64)


def require_room_for(n_groups: int, design: Design) -> None:
    """As soon as the groups are counted, before any levels or products are."""
    if 16 * n_groups * len(design.dense) ** 2 > MAX_BYTES:
        raise _too_large(n_groups, f"{len(design.dense):,} columns or more")


def _too_large(n_groups: int, columns: str) -> DataError:
    return DataError(
        f"{n_groups:,} groups of {columns} would take over {MAX_BYTES >> 30} GB, which is the limit. "
        "Fit fewer groups at a time."
    )


@dataclass(frozen=True, eq=False)
class GroupedCross:
    """A `CrossProduct` for each group, with the arrays that depend on its width laid end to end.

    Attributes:
        levels: Those of all the groups together.
        level_counts: (groups, categoricals): how many of them each group has.
        level_codes: Their codes, by group and then by categorical. After `merged` they ascend, and all have rows.
        in_slot: As `slot_members`.
    """

    gram: Floats
    shift: Floats
    noise: Floats
    cell_counts: Floats
    tally: Tally
    n_rows: Ints
    doubled: bool
    widths: Ints
    levels: Levels
    level_counts: Ints
    level_codes: Ints
    in_slot: Ints

    @classmethod
    def of_stack(cls, stack: CrossProduct, design: Design, levels: Levels, codes: Sequence[Ints]) -> GroupedCross:
        """`codes` has for each categorical (sets, its levels in the stack): which of `levels` each is in each set."""
        n_sets = len(stack.gram)
        level_counts = np.full((n_sets, len(codes)), [each.shape[1] for each in codes], np.int64)
        level_codes = np.concatenate([np.empty((n_sets, 0), np.int64), *codes], axis=1).ravel()
        return cls(
            gram=stack.gram.ravel(),
            shift=stack.shift,
            noise=stack.noise.ravel(),
            cell_counts=stack.cell_counts.ravel(),
            tally=stack.tally,
            n_rows=stack.n_rows,
            doubled=stack.doubled,
            widths=np.full(n_sets, stack.width),
            levels=levels,
            level_counts=level_counts,
            level_codes=level_codes,
            in_slot=slot_members(design),
        )

    def __len__(self) -> int:
        return len(self.widths)

    @property
    def n_dense(self) -> int:
        return self.shift.shape[1]

    @cached_property
    def column_starts(self) -> Ints:
        return running_starts(self.widths)

    @cached_property
    def square_starts(self) -> Ints:
        return running_starts(2 * self.widths**2)

    @cached_property
    def level_starts(self) -> Ints:
        """(groups, categoricals): where each one's levels begin in `level_codes`."""
        return running_starts(self.level_counts.ravel())[:-1].reshape(self.level_counts.shape)

    @cached_property
    def slot_starts(self) -> Ints:
        """(groups, slots): each one's first column."""
        n_cells = count_cells(self.in_slot, self.level_counts).astype(np.int64)
        return self.n_dense + n_cells.cumsum(axis=1) - n_cells

    def level_owners(self) -> tuple[Ints, Ints]:
        """The group and the categorical of each of the `level_codes`."""
        owners = np.repeat(np.arange(self.level_counts.size), self.level_counts.ravel())
        return np.divmod(owners, max(len(self.levels), 1))

    def level_columns(self) -> Ints:
        """The column of each of the `level_codes`. Each categorical's own slot comes first, in their order."""
        return self.n_dense + places_within(self.level_counts.sum(axis=1))

    def sums_of_squares(self, groups: Ints, columns: Ints | int) -> Floats:
        return self.gram[self.square_starts[groups] + columns * (self.widths[groups] + 1)]

    def column_totals(self) -> Floats:
        """The weighted sum of each shifted column of each group, end to end."""
        return self.gram[
            np.repeat(self.square_starts[:-1], self.widths)
            + places_within(self.widths) * self.widths.repeat(self.widths)
        ]

    @property
    def total_weight(self) -> Floats:
        return self.gram[self.square_starts[:-1]]

    @cached_property
    def labels(self) -> list[list[Label]]:
        """Each categorical's levels, by their codes."""
        return [list(each) for each in self.levels]

    def layouts(self) -> Layouts:
        return Layouts(self.column_starts, self.level_counts, self.level_starts, self.level_codes, self.in_slot)

    def for_kernels(self) -> Ragged:
        tallies = Tallies(*self.tally)
        cell_counts = self.cell_counts if len(self.cell_counts) else np.zeros(1)
        return Ragged(self.gram, self.square_starts, self.shift, self.noise, cell_counts, tallies, self.layouts())

    def dense_products(self) -> Products:
        """For the kernels, where there are no indicators, and so every group has one width."""
        gram = self.gram.reshape(len(self), 2, self.n_dense, self.n_dense)
        noise = self.noise.reshape(self.shift.shape)
        return Products(gram, self.shift, noise, np.empty((len(self), 0)), Tallies(*self.tally))

    def of_set(self, group: int) -> CrossProduct:
        """One group's, with only its own levels, without a copy."""
        width = self.widths.item(group)
        levels = []
        for c, places in enumerate(self.levels):
            start = self.level_starts[group, c]
            codes = self.level_codes[start : start + self.level_counts[group, c]].tolist()
            levels.append({self.labels[c][code]: places[self.labels[c][code]] for code in codes})
        first_column = self.column_starts.item(group)
        first_cell = first_column - group * self.n_dense
        return CrossProduct(
            gram=self.gram[self.square_starts[group] : self.square_starts[group + 1]].reshape(2, width, width),
            shift=self.shift[group],
            noise=self.noise[first_column : first_column + width],
            cell_counts=self.cell_counts[first_cell : first_cell + width - self.n_dense],
            tally=self.tally.of_set(group),
            levels=tuple(levels),
            n_rows=self.n_rows.item(group),
            doubled=self.doubled,
        )

    def without_dense(self, places: list[int]) -> GroupedCross:
        """As if the design had not had these dense columns, each of which is an input with the same number."""
        is_kept = np.ones(max(self.widths.max(), self.tally.sums.shape[-1]), bool)
        is_kept[places] = False
        kept_dense = np.flatnonzero(is_kept[: self.n_dense])
        widths = self.widths - len(places)
        gram = np.empty(2 * widths @ widths)
        keep_columns(self.gram, self.widths, kept_dense, self.n_dense, gram)
        return replace(
            self,
            gram=gram,
            shift=self.shift.take(kept_dense, axis=1),
            noise=self.noise[is_kept[places_within(self.widths)]],
            tally=self.tally.of_inputs(np.flatnonzero(is_kept[: self.tally.sums.shape[-1]])),
            widths=widths,
        )


class Addend(NamedTuple):
    cross: GroupedCross
    targets: Ints  # the group of the total that each of its groups is added to. None comes twice


class _LevelsInTotal(NamedTuple):
    """The level of each of a part's `level_codes`, as one number that sorts by group, categorical and code."""

    numbers: Ints
    has_rows: NDArray[np.bool_]


def _all_levels(addends: Sequence[Addend]) -> Levels:
    """A level keeps its first code and place."""
    levels = addends[0].cross.levels
    for cross, _ in addends[1:]:
        if any(not own.keys() >= other.keys() for own, other in zip(levels, cross.levels, strict=True)):
            levels = tuple({**own, **other, **own} for own, other in zip(levels, cross.levels, strict=True))
    return levels


def _levels_in_total(addend: Addend, codes: list[dict[Label, int]], most_levels: int) -> _LevelsInTotal:
    cross = addend.cross
    groups, categoricals = cross.level_owners()
    new_codes = np.zeros((len(codes), most_levels), np.int64)
    for c, own in enumerate(cross.levels):
        new_codes[c, : len(own)] = [codes[c][label] for label in own]
    owners = addend.targets[groups] * len(codes) + categoricals
    numbers = owners * most_levels + new_codes[categoricals, cross.level_codes]
    return _LevelsInTotal(numbers, cross.sums_of_squares(groups, cross.level_columns()) != 0)


def _zeros(design: Design, levels: Levels, level_counts: Ints, level_codes: Ints, doubled: bool) -> GroupedCross:
    widths = widths_for(design, level_counts)
    n_dense = len(design.dense)
    return GroupedCross(
        gram=np.zeros(2 * widths @ widths),
        shift=np.zeros((len(widths), n_dense)),
        noise=np.zeros(widths.sum()),
        cell_counts=np.zeros((widths - n_dense).sum()),
        tally=Tally.of_no_rows(len(widths), len(design.inputs)),
        n_rows=np.zeros(len(widths), np.int64),
        doubled=doubled,
        widths=widths,
        levels=levels,
        level_counts=level_counts,
        level_codes=level_codes,
        in_slot=slot_members(design),
    )


def merged(
    addends: Sequence[Addend], n_groups: int, design: Design, *, unshift: bool = False, reuse_first: bool = False
) -> GroupedCross:
    """The sums, taken in order. Each group has the shift of its first rows, or with `unshift` none.

    `reuse_first` says that the first is an earlier result that nothing else refers to. If the others bring no new
    group or level, they are then added to it in place.
    """
    levels = _all_levels(addends)
    most_levels = max([1, *map(len, levels)])
    found = []
    distinct = np.zeros(0, np.int64)
    if levels:
        codes = [{label: code for code, label in enumerate(each)} for each in levels]
        found = [_levels_in_total(addend, codes, most_levels) for addend in addends]
        distinct = np.unique(np.concatenate([each.numbers[each.has_rows] for each in found]))
    owners, level_codes = np.divmod(distinct, most_levels)
    level_counts = np.bincount(owners, minlength=n_groups * len(levels)).reshape(n_groups, len(levels))

    first = addends[0].cross
    doubled = all(addend.cross.doubled for addend in addends)
    is_in_place = reuse_first and np.array_equal(first.level_counts, level_counts)
    if is_in_place:
        total = replace(first, levels=levels, doubled=doubled)
    else:
        total = _zeros(design, levels, level_counts, level_codes, doubled)

    for k in range(int(is_in_place), len(addends)):
        part, targets = addends[k]
        total.n_rows[targets] += part.n_rows
        if levels:
            numbers, has_rows = found[k]
            own_codes = distinct.searchsorted(numbers) - total.level_starts.ravel()[numbers // most_levels]
            own_codes[~has_rows] = 0
            add_ragged(total.for_kernels(), part.for_kernels(), targets, own_codes, part.widths.max(), not unshift)
        else:
            places = np.arange(total.n_dense)
            add_sets(total.dense_products(), part.dense_products(), targets, places, places[:0], 1, not unshift)
    return total
