"""Passes in which each row belongs to a group. A group's rows are brought together, and given to the kernels as one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, for_taking, take
from fastmlr.design.spec import Levels
from fastmlr.solve.group_cross import require_room_for
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.slices import count_slices
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.sorting import sort_rows

_SORTED_ROWS = 1 << 22  # how many are sorted at once, as a rule
_ROWS_A_GROUP = 64
_TAKEN_CELLS = 1 << 20  # how many values a thread copies at once


class Assignment(NamedTuple):
    """The groups of some consecutive rows. By default there is one share for each row, with all its copies."""

    codes: Ints  # for each share, the number of its key, or -1 for none
    keys: Sequence[Hashable]
    rows: Ints | None = None  # each share's row
    copies: Floats | None = None  # and how many of its copies
    declared: Levels = ()  # for each part of a key, its places in a declared order, if it has one


class Grouping(Protocol):
    def assign(self, batch: Batch, start: int, stop: int, origin: int) -> Assignment:
        """The groups of rows [start, stop) of a batch whose row 0 is at position `origin`."""


class Census:
    """Numbers the groups as they appear, and counts their rows. A row's position is its group's count so far."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.sizes = np.zeros(0, np.int64)
        self.declared: Levels = ()

    def count(self, keys: Sequence[Hashable], sizes: Ints, declared: Levels = ()) -> tuple[Ints, Ints]:
        """Count more rows of these groups. Returns their numbers, and how many rows they had before."""
        if self.numbers:
            numbers = np.fromiter(map(self.numbers.get, keys, itertools.repeat(-1)), np.int64, len(keys))
            for k in np.flatnonzero(numbers < 0).tolist():
                numbers[k] = self.numbers.setdefault(keys[k], len(self.numbers))
        else:  # this is often the only call, and a loop would be felt
            self.numbers = dict(zip(keys, range(len(keys)), strict=True))
            numbers = np.arange(len(keys))
        self.sizes = np.concatenate([self.sizes, np.zeros(len(self.numbers) - len(self.sizes), np.int64)])
        before = self.sizes[numbers]
        self.sizes[numbers] += sizes
        if declared:
            earlier = self.declared or declared
            self.declared = tuple(new | old for new, old in zip(declared, earlier, strict=True))
        return numbers, before


class _Rows(NamedTuple):
    batch: Batch
    origin: int  # the position in the source of its row 0


class Run(NamedTuple):
    """Rows of some groups, as consecutive segments of one batch."""

    source: _Rows
    order: Ints | range  # the rows to take from it
    copies: Floats | None
    segments: Ints  # positions here count within the group
    groups: Ints  # each segment's, as the census numbers them
    codes: Ints  # and as its assignment did

    def rows(self, names: Iterable[str]) -> Batch:
        """The batch that the segments are of, with at least these columns."""
        batch = self.source.batch
        order = self.order
        if not isinstance(order, range):
            return Batch({name: take(batch.column(name), order) for name in names}, len(order))
        if len(order) == batch.n_rows:
            return batch
        return Batch({name: batch.column(name)[order.start : order.stop] for name in names}, len(order))

    def source_position(self, row: int) -> int:
        """Of one of those rows."""
        return self.source.origin + int(self.order[row])


def runs_of(
    batches: Iterable[Batch], grouping: Grouping | None, plans: Sequence[ReadingPlan], census: Census
) -> Iterator[Run]:
    """Without a grouping there is one group, whose key is () and whose positions are the source's."""
    origin = 0
    for batch in batches:
        origin += batch.n_skipped
        if grouping is None:
            census.count([()], np.array([batch.n_skipped + batch.n_rows]))
            yield from _runs_as_they_lie(batch, origin, plans[0])
        else:
            yield from _runs_in_stretches(batch, origin, grouping, plans, census)
        origin += batch.n_rows


def _runs_in_stretches(
    batch: Batch, origin: int, grouping: Grouping, plans: Sequence[ReadingPlan], census: Census
) -> Iterator[Run]:
    """Each group in a stretch costs as much as many rows do, so where a stretch has many the next is longer."""
    names = {name for plan in plans for name in plan.design.columns}
    length = _SORTED_ROWS
    start = 0
    while start < batch.n_rows:
        stop = min(start + length, batch.n_rows)
        columns: dict[str, Column] = {name: for_taking(batch.column(name)[start:stop]) for name in names}
        assignment = grouping.assign(batch, start, stop, origin)
        rows = _Rows(Batch(columns, stop - start), origin + start)
        yield from _sorted_runs(rows, assignment, plans[0], census)
        length = rows_for_groups(len(assignment.keys), _SORTED_ROWS)
        start = stop


def rows_for_groups(n_groups: int, usual: int) -> int:
    """How many rows to take at once, so that the work done for each group is shared by enough of them."""
    return min(max(usual, _ROWS_A_GROUP * n_groups), 4 * usual)


def _runs_as_they_lie(batch: Batch, origin: int, plan: ReadingPlan) -> Iterator[Run]:
    step = max(math.ceil(batch.n_rows / count_slices(plan, batch.n_rows)), 1)
    for start in range(0, batch.n_rows, step):
        segments = np.array([[origin, start, min(start + step, batch.n_rows)]])
        yield Run(
            _Rows(batch, origin), range(batch.n_rows), None, segments, np.zeros(1, np.int64), np.zeros(1, np.int64)
        )


def _sorted_runs(rows: _Rows, assignment: Assignment, plan: ReadingPlan, census: Census) -> Iterator[Run]:
    keys = assignment.keys
    stops = np.zeros(len(keys), np.int64)
    shares = np.empty(len(assignment.codes), np.int64)
    is_in_place = sort_rows(assignment.codes, stops, shares) and assignment.rows is None
    sizes = stops.copy()
    sizes[1:] -= stops[:-1]
    present = np.flatnonzero(sizes)
    if len(present) < len(keys):
        keys = list(itertools.compress(keys, sizes.tolist()))
        stops = stops[present]
        sizes = sizes[present]
    numbers, n_before = census.count(keys, sizes, assignment.declared)
    require_room_for(len(census.sizes), plan.design)

    n_shares = int(sizes.sum())
    n_runs = max(count_slices(plan, n_shares), n_shares * len(plan.design.columns) / _TAKEN_CELLS)
    step = max(math.ceil(n_shares / n_runs), 1)
    for first in range(0, n_shares, step):
        last = min(first + step, n_shares)
        own = shares[first:last]
        within = slice(stops.searchsorted(first, "right"), stops.searchsorted(last) + 1)
        starts = stops[within] - sizes[within] - first  # negative for a group that began in the run before
        ends = np.minimum(stops[within], last) - first
        segments = np.column_stack([n_before[within] - starts, np.maximum(starts, 0), ends])
        order: Ints | range = own if assignment.rows is None else assignment.rows[own]
        if is_in_place:
            order = range(first, last)
        copies = None if assignment.copies is None else assignment.copies[own]
        yield Run(rows, order, copies, segments, numbers[within], present[within])
