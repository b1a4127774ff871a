"""Add cross-products up. This is the one place where one is modified."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from fastmlr.data.matching import matched
from fastmlr.design.spec import Design, Levels
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.tally import Tally
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import add_sets

_THE_ONLY_SET = np.zeros(1, np.int64)


def joined_levels(mine: Levels, theirs: Levels) -> Levels:
    """`mine` itself, unless they add some. A level keeps its first code and place."""
    if all(own.keys() >= other.keys() for own, other in zip(mine, theirs, strict=True)):
        return mine
    return tuple({**own, **other, **own} for own, other in zip(mine, theirs, strict=True))


def levels_called_as(known: Levels, others: Levels) -> Levels:
    """The levels of another source, each called what it is already known as."""
    levels = []
    for before, own in zip(known, others, strict=True):
        places = dict(zip(matched(own, before), own.values(), strict=True))
        is_same_order = all(before.get(label, place) == place for label, place in places.items())
        if not is_same_order or places.keys().isdisjoint(before):  # then new levels follow the declared ones
            after_the_last = max(before.values(), default=-1) + 1
            places = {label: after_the_last + place for label, place in places.items()}
        levels.append(places)
    return tuple(levels)


def in_levels_of(known: Levels, other: CrossProduct) -> CrossProduct:
    return other._replace(levels=levels_called_as(known, other.levels))


def places_among(design: Design, old: Levels, new: Levels) -> Ints:
    """Where each column of the layout for some levels stands in that for more."""
    places = [np.arange(len(design.dense))]
    if new:
        layout = design.layout(new)
        codes = []
        for own, every in zip(old, new, strict=True):
            code_of = {label: code for code, label in enumerate(every)}
            codes.append([code_of[label] for label in own])
        places += [layout.cells(slot, codes) for slot in range(len(design.slots))]
    return np.concatenate(places)


class RunningTotal:
    """A stack of cross-products that grows: in its sums, its levels and its number of sets. `frozen` ends it.

    Each set takes the shift of the first rows that it is given, unless one `shift` is fixed for all.
    """

    def __init__(self, design: Design, shift: Floats | None = None, levels: Levels | None = None) -> None:
        self._design = design
        self._fixed_shift = shift
        self._first_levels = levels
        self._stack: CrossProduct | None = None
        self._n_sets = 0

    @classmethod
    def like(cls, cross: CrossProduct, design: Design) -> RunningTotal:
        """One set with no rows yet, in the shift and layout of another."""
        total = cls(design, cross.shift, cross.levels)
        total._make_room(1, cross.levels)
        return total

    @classmethod
    def taking_over(cls, fresh: CrossProduct, design: Design) -> RunningTotal:
        """Begin with a cross-product that nothing else refers to, which saves copying a wide one."""
        total = cls(design)
        total._stack = fresh.of_set(None)
        total._n_sets = 1
        return total

    def add(self, part: CrossProduct, sign: int = 1) -> None:
        """Add one set of rows to the only set, or with sign -1 take them out. The part is left as it was."""
        self.add_stack(part.of_set(None), _THE_ONLY_SET, sign)

    def add_stack(self, parts: CrossProduct, targets: Ints, sign: int = 1) -> None:
        """Add each set of a stack to the set that `targets` names for it, in order."""
        stack = self._make_room(int(targets.max(initial=-1)) + 1, parts.levels)
        places = np.arange(parts.width)
        if list(map(list, parts.levels)) != list(map(list, stack.levels)):
            places = places_among(self._design, parts.levels, stack.levels)
        slot_starts = np.array(self._design.layout(parts.levels).firsts, np.int64)
        adopts_shift = self._fixed_shift is None
        add_sets(stack.for_kernels(), parts.for_kernels(), targets, places, slot_starts, sign, adopts_shift)
        np.add.at(stack.n_rows, targets, sign * parts.n_rows)
        if stack.doubled and not parts.doubled:
            self._stack = stack._replace(doubled=False)

    def _make_room(self, n_sets: int, levels: Levels) -> CrossProduct:
        old = self._stack
        n_old = self._n_sets
        self._n_sets = max(n_old, n_sets)
        capacity = self._n_sets
        if old is not None:
            levels = joined_levels(old.levels, levels)
            capacity = len(old.gram)
            if levels is old.levels and n_sets <= capacity:
                return old
            if n_sets > capacity:
                capacity = n_sets + n_sets // 4  # more groups are likely to follow
        elif self._first_levels is not None:
            levels = joined_levels(self._first_levels, levels)

        design = self._design
        tally = Tally.of_no_rows(capacity, len(design.inputs))
        width = design.layout(levels).width
        self._stack = CrossProduct.zeros(tally, len(design.dense), width, levels, np.zeros(capacity, np.int64), True)
        if self._fixed_shift is not None:
            self._stack.shift[:] = self._fixed_shift
        if old is not None:
            self.add_stack(old.of_set(slice(n_old)), np.arange(n_old))
        return self._stack

    def frozen_stack(self) -> CrossProduct:
        """The sums. Nothing more can be added."""
        stack = self._stack
        assert stack is not None
        del self._stack
        return stack.of_set(slice(self._n_sets))

    def frozen(self) -> CrossProduct:
        """The sum of the only set. Nothing more can be added."""
        return self.frozen_stack().of_set(0)


def merged(fresh_parts: Iterable[CrossProduct], design: Design) -> CrossProduct | None:
    """The sum, taken in order, of cross-products that nothing else refers to."""
    parts = iter(fresh_parts)
    first = next(parts, None)
    if first is None:
        return None
    part = next(parts, None)
    if part is None:
        return first
    total = RunningTotal.taking_over(first, design)
    del first  # so that it is freed if the layout grows
    while part is not None:
        total.add(part)
        del part  # before the next is made
        part = next(parts, None)
    return total.frozen()


def plus(first: CrossProduct, parts: Iterable[CrossProduct], design: Design, sign: int = 1) -> CrossProduct:
    """The first with the parts added, or with sign -1 taken out."""
    total = RunningTotal(design)
    total.add(first)
    for part in parts:
        total.add(part, sign)
    return total.frozen()


def in_frame_of(frame: CrossProduct, parts: Iterable[CrossProduct], design: Design) -> CrossProduct:
    """The sum of the parts, in the shift and layout of `frame`, or a wider layout if they have more levels."""
    total = RunningTotal.like(frame, design)
    for part in parts:
        total.add(part)
    return total.frozen()


def all_but_each(stack: CrossProduct, design: Design) -> Iterator[CrossProduct]:
    """For each set of a stack with one shift, the sum of the others. Nothing is subtracted, so nothing cancels."""
    places = np.arange(stack.width)
    slot_starts = np.array(design.layout(stack.levels).firsts, np.int64)
    targets = np.zeros(len(stack.gram), np.int64)
    n_rows = stack.n_rows.tolist()
    n_all = sum(n_rows)

    def with_sets(total: CrossProduct, start: int, stop: int) -> CrossProduct:
        parts = stack.of_set(slice(start, stop))
        add_sets(total.for_kernels(), parts.for_kernels(), targets[start:stop], places, slot_starts, 1, False)
        return total

    def leaving_out(start: int, stop: int, outside: CrossProduct) -> Iterator[CrossProduct]:
        """Each of the sets [start, stop) in turn. `outside` is the sum of the rest, and is used up."""
        if stop - start == 1:
            yield CrossProduct.of_only_set(outside.for_kernels(), stack.levels, n_all - n_rows[start], stack.doubled)
            return
        middle = (start + stop) // 2
        yield from leaving_out(start, middle, with_sets(outside.copy(), middle, stop))
        yield from leaving_out(middle, stop, with_sets(outside, start, middle))

    nothing = RunningTotal.like(stack.of_set(0), design).frozen_stack()
    return leaving_out(0, len(n_rows), nothing)


def unshifted(cross: CrossProduct, design: Design) -> CrossProduct:
    """The same rows, or stack, with a shift of 0."""
    total = RunningTotal(design, np.zeros(len(design.dense)))
    if cross.is_stack:
        total.add_stack(cross, np.arange(len(cross.gram)))
        return total.frozen_stack()
    total.add(cross)
    return total.frozen()
