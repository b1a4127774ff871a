"""A cross-product for each group of rows, from the same map-and-merge."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.design.group_state import NO_STATE, GroupState
from fastmlr.design.spec import Design, Levels
from fastmlr.solve.group_cross import Addend, merged
from fastmlr.solve.group_reader import GroupFault, RunReader, Stack
from fastmlr.solve.grouped_pass import Census, Grouping, Run, runs_of
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import Rows
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Ints

_HELD_NUMBERS = 1 << 22  # parts are held until they have this many, and as many as the total that they would rebuild
_HELD_PARTS = 256


class GroupProducts(NamedTuple):
    keys: Sequence[Hashable]  # in the order in which they appeared
    declared: Levels  # for each part of a key, its places in a declared order
    stacks: list[Stack]  # one for each design, or none if there were no groups
    n_rows: int = 0  # of the source, once all of it has been read


class _Total:
    """One design's sums. A new group or level moves all the others, so parts are added several at a time."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._addends: list[Addend] = []
        self._has_total = False  # whether the first of those is the total so far
        self._n_held = 0
        self._n_groups = 0
        self._faults: dict[int, GroupFault] = {}

    def add(self, stack: Stack, groups: Ints, origin: int) -> None:
        self._addends.append(Addend(stack.cross, groups))
        self._n_held += len(stack.cross.gram)
        self._n_groups = max(self._n_groups, int(groups.max()) + 1)
        for k, fault in stack.faults.items():
            self._faults.setdefault(int(groups[k]), fault._replace(position=origin + fault.position))
        is_large = self._n_held > max(_HELD_NUMBERS, len(self._addends[0].cross.gram))
        if is_large or len(self._addends) > _HELD_PARTS:
            self._add_held()

    def _add_held(self) -> None:
        total = merged(self._addends, self._n_groups, self._design, reuse_first=self._has_total)
        self._addends = [Addend(total, np.arange(self._n_groups))]
        self._has_total = True
        self._n_held = 0

    def frozen(self, n_rows: Ints) -> Stack:
        is_whole = len(self._addends) == 1 and np.array_equal(self._addends[0].targets, np.arange(self._n_groups))
        if self._design.categoricals or not is_whole:  # merging also leaves out the levels that have no rows
            self._add_held()
        return Stack(replace(self._addends[0].cross, n_rows=n_rows), self._faults)


class _Totals:
    def __init__(self, plans: Sequence[ReadingPlan]) -> None:
        self.census = Census()
        self._totals = [_Total(plan.design) for plan in plans]
        self._is_empty = True

    def add(self, stacks: Sequence[Stack], groups: Ints, origin: int = 0) -> None:
        self._is_empty = False
        for stack, total in zip(stacks, self._totals, strict=True):
            total.add(stack, groups, origin)

    def add_part(self, part: GroupProducts, origin: int) -> None:
        """Add the groups of later rows, whose positions in each group were counted from 0."""
        groups, n_before = self.census.count(part.keys, part.stacks[0].cross.n_rows, part.declared)
        moved = []
        for cross, found in part.stacks:
            moved.append(Stack(replace(cross, tally=cross.tally.moved(n_before)), found))
        self.add(moved, groups, origin)

    def frozen(self) -> GroupProducts:
        stacks = [] if self._is_empty else [total.frozen(self.census.sizes) for total in self._totals]
        return GroupProducts(self.census.keys, self.census.declared, stacks)


def _of_run(plans: Sequence[ReadingPlan], doubled: bool, state: GroupState, run: Run) -> tuple[list[Stack], Ints]:
    batch = run.rows({name for plan in plans for name in plan.design.columns})
    return [RunReader(plan, batch, run, state).accumulate(doubled) for plan in plans], run.groups


def of_batches(
    plans: Sequence[ReadingPlan],
    grouping: Grouping | None,
    doubled: bool,
    batches: Iterable[Batch],
    threads: int | None,
    state: GroupState = NO_STATE,
) -> GroupProducts:
    """One pass for all the designs. Any `state` has a row for each of the grouping's codes."""
    totals = _Totals(plans)
    runs = runs_of(batches, grouping, plans, totals.census)
    for stacks, groups in ordered_map(functools.partial(_of_run, plans, doubled, state), runs, threads):
        totals.add(stacks, groups)
    return totals.frozen()


def of_rows(
    plans: Sequence[ReadingPlan],
    rows: Rows,
    read: Design,
    grouping: Grouping | None,
    keys: tuple[str, ...],
    doubled: bool,
    threads: int | None,
    state: GroupState = NO_STATE,
) -> GroupProducts:
    """As `of_batches`, with each part of the rows read where it lies: the columns of `read`, and the `keys`."""
    task = functools.partial(of_batches, plans, grouping, doubled, state=state)
    first = None
    totals = _Totals(plans)
    n_rows = 0
    for part in rows.map_parts(read, task, threads, keys):
        n_rows += part.n_rows
        if part.origin == 0 and part.result.stacks:
            first = part.result  # it is often the only one, and then needs no copy
            continue
        if first is not None:
            totals.add_part(first, 0)
            first = None
        if part.result.stacks:
            totals.add_part(part.result, part.origin)
        elif grouping is None:
            totals.census.count([()], np.array([part.n_rows]))
    return (first or totals.frozen())._replace(n_rows=n_rows)
