"""A cross-product for each group of rows, from the same map-and-merge."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.design.spec import Design, Levels
from fastmlr.solve import faults
from fastmlr.solve.accumulation import of_segments
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.grouped_pass import Census, Grouping, Run, runs_of
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.rows import Rows
from fastmlr.solve.running_total import RunningTotal
from fastmlr.threads import ordered_map
from fastmlr_kernels.jit import Ints

_POSITION = "{position}"


class GroupFault(NamedTuple):
    """The first bad value in a group. A part of the source does not know its own origin, so the position is apart."""

    template: str
    position: int

    @property
    def message(self) -> str:
        return self.template.replace(_POSITION, str(self.position), 1)


class Stack(NamedTuple):
    """One design's cross-products, with a set for each group."""

    cross: CrossProduct
    faults: dict[int, GroupFault]


class GroupProducts(NamedTuple):
    keys: list[Hashable]  # in the order in which they appeared
    declared: Levels  # for each part of a key, its places in a declared order
    stacks: list[Stack]  # one for each design, or none if there were no groups
    n_rows: int = 0  # of the source, once all of it has been read


class _Totals:
    def __init__(self, plans: Sequence[ReadingPlan]) -> None:
        self.census = Census()
        self._sums = [RunningTotal(plan.design) for plan in plans]
        self._faults: list[dict[int, GroupFault]] = [{} for _ in plans]
        self._is_empty = True

    def add(self, stacks: Sequence[Stack], groups: Ints, origin: int = 0) -> None:
        self._is_empty = False
        for stack, total, known in zip(stacks, self._sums, self._faults, strict=True):
            total.add_stack(stack.cross, groups)
            for k, fault in stack.faults.items():
                known.setdefault(int(groups[k]), fault._replace(position=origin + fault.position))

    def add_part(self, part: GroupProducts, origin: int) -> None:
        """Add the groups of later rows, whose positions in each group were counted from 0."""
        groups, n_before = self.census.count(part.keys, part.stacks[0].cross.n_rows, part.declared)
        moved = []
        for cross, found in part.stacks:
            moved.append(Stack(cross._replace(tally=cross.tally.moved(n_before)), found))
        self.add(moved, groups, origin)

    def frozen(self) -> GroupProducts:
        stacks = []
        if not self._is_empty:
            for total, found in zip(self._sums, self._faults, strict=True):
                stacks.append(Stack(total.frozen_stack()._replace(n_rows=self.census.sizes), found))
        return GroupProducts(list(self.census.numbers), self.census.declared, stacks)


def _of_run(plans: Sequence[ReadingPlan], doubled: bool, run: Run) -> tuple[list[Stack], Ints]:
    stacks = []
    for reader in run.readers(plans):
        cross = of_segments(reader, run.segments, doubled)
        found = {}
        for k in cross.tally.faulty_sets:
            fault = cross.tally.of_set(k).fault
            assert fault is not None
            template = str(faults.explain(reader, fault, _POSITION))
            found[k] = GroupFault(template, run.source_positions(fault.row).item())
        stacks.append(Stack(cross, found))
    return stacks, run.groups


def of_batches(
    plans: Sequence[ReadingPlan],
    grouping: Grouping | None,
    doubled: bool,
    batches: Iterable[Batch],
    threads: int | None,
) -> GroupProducts:
    """One pass for all the designs."""
    totals = _Totals(plans)
    runs = runs_of(batches, grouping, plans, totals.census)
    for stacks, groups in ordered_map(functools.partial(_of_run, plans, doubled), runs, threads):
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
) -> GroupProducts:
    """As `of_batches`, with each part of the rows read where it lies: the columns of `read`, and the `keys`."""
    task = functools.partial(of_batches, plans, grouping, doubled)
    first = None
    totals = None
    n_rows = 0
    for part in rows.map_parts(read, task, threads, keys):
        n_rows += part.n_rows
        if part.origin == 0 and part.result.stacks:
            first = part.result  # it is often the only one, and then needs no copy
            continue
        if totals is None:
            totals = _Totals(plans)
            if first is not None:
                totals.add_part(first, 0)
                first = None
        if part.result.stacks:
            totals.add_part(part.result, part.origin)
        elif grouping is None:
            totals.census.count([()], np.array([part.n_rows]))
    found = first if totals is None else totals.frozen()
    if found is None or not found.stacks:
        raise faults.no_rows(read.rules, n_rows)
    return found._replace(n_rows=n_rows)
