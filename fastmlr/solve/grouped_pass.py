"""Passes in which each row belongs to a group. A group's rows are brought together, and given to the kernels as one."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, for_taking, take
from fastmlr.design.spec import Levels
from fastmlr.solve.group_cross import require_room_for
from fastmlr.solve.group_keys import KeyNumbers, keys_at
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.slices import count_slices
from fastmlr_kernels.blocks import END, ORIGIN, START
from fastmlr_kernels.identifiers import Codes
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.sorting import count_rows, deal_rows, move_items

_ASSIGNED_ROWS = 1 << 22  # how many are given their groups at once, as a rule
_ROWS_A_GROUP = 64
_MOST_SORTED = 1 << 24  # shares at once, which 32 bits must count
_SORTED_A_GROUP = 1024  # shares, beyond which a group's own work is no longer felt
_TAKEN_CELLS = 1 << 21  # how many values a thread copies at once


class Assignment(NamedTuple):
    """The groups of some consecutive rows. By default there is one share for each row, with all its copies."""

    codes: Ints  # for each share, the number of its key, or -1 for none
    keys: Sequence[Hashable]
    rows: Ints | None = None  # each share's row
    copies: Floats | None = None  # and how many of its copies
    declared: Levels = ()  # for each part of a key, its places in a declared order, if it has one

    def rows_of(self, shares: Codes) -> Codes:
        if self.rows is None:
            return shares
        return self.rows[shares].astype(np.int32)


class Grouping(Protocol):
    def assign(self, batch: Batch, start: int, stop: int, origin: int) -> Assignment:
        """The groups of rows [start, stop) of a batch whose row 0 is at position `origin`."""


class Census:
    """Numbers the groups as they appear, and counts their rows. A row's position is its group's count so far."""

    def __init__(self) -> None:
        self._numbers = KeyNumbers()
        self.sizes = np.zeros(0, np.int64)
        self.declared: Levels = ()

    @property
    def keys(self) -> Sequence[Hashable]:
        return self._numbers.keys

    def count(self, keys: Sequence[Hashable], sizes: Ints, declared: Levels = ()) -> tuple[Ints, Ints]:
        """Count more rows of these groups. Returns their numbers, and how many rows they had before."""
        numbers = self._numbers.add(keys)
        n_new = int(numbers.max(initial=-1)) + 1 - len(self.sizes)
        if n_new > 0:
            self.sizes = np.concatenate([self.sizes, np.zeros(n_new, np.int64)])
        before = self.sizes[numbers]
        self.sizes[numbers] += sizes
        if declared:
            earlier = self.declared or declared
            self.declared = tuple(new | old for new, old in zip(declared, earlier, strict=True))
        return numbers, before


class _Rows(NamedTuple):
    batch: Batch
    origin: int  # the position in the source of its row 0


class _Shuffle(NamedTuple):
    """Some rows in another order, which has rows[k] at places[k]."""

    rows: Codes  # they ascend, so that memory can stream them
    places: Codes

    def order(self) -> Ints:
        order = np.empty(len(self.rows), np.int64)
        order[self.places] = self.rows
        return order

    def of_array(self, values: NDArray[Any], room: Ints) -> NDArray[Any]:
        """`room` has a word for each row."""
        moved = room.view(values.dtype)[: len(self.rows)]
        move_items(values.ctypes.data, values.strides[0], values.itemsize, self.rows, self.places, moved.ctypes.data)
        return moved

    def of_batch(self, batch: Batch, names: Collection[str]) -> Batch:
        columns: dict[str, Column] = {}
        order = None
        rooms = np.empty((len(names), len(self.rows)), np.int64)  # as one array, it is large enough for huge pages
        for name, room in zip(names, rooms, strict=True):
            column = batch.column(name)
            if isinstance(column, np.ndarray):
                columns[name] = self.of_array(column, room)
                continue
            if order is None:
                order = self.order()
            columns[name] = take(column, order)
        return Batch(columns, len(self.rows))


class Run(NamedTuple):
    """Rows of some groups, as consecutive segments of one batch."""

    source: _Rows
    taken: _Shuffle | range  # its rows
    copies: Floats | None
    segments: Ints  # positions here count within the group
    groups: Ints  # each segment's, as the census numbers them
    codes: Ints  # and as its assignment did

    def rows(self, names: Collection[str]) -> Batch:
        """The batch that the segments are of, with at least these columns."""
        batch = self.source.batch
        taken = self.taken
        if isinstance(taken, _Shuffle):
            return taken.of_batch(batch, names)
        if len(taken) == batch.n_rows:
            return batch
        return Batch({name: batch.part_of_column(name, taken.start, taken.stop) for name in names}, len(taken))

    def source_positions(self, rows: list[int]) -> list[int]:
        """Of some of those rows."""
        order = self.taken.order() if isinstance(self.taken, _Shuffle) else self.taken
        return [self.source.origin + int(order[row]) for row in rows]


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
    length = _ASSIGNED_ROWS
    start = 0
    while start < batch.n_rows:
        stop = min(start + length, batch.n_rows)
        columns: dict[str, Column] = {name: for_taking(batch.part_of_column(name, start, stop)) for name in names}
        assignment = grouping.assign(batch, start, stop, origin)
        rows = _Rows(Batch(columns, stop - start), origin + start)
        yield from _runs_in_parts(rows, assignment, plans[0], census)
        length = rows_for_groups(len(assignment.keys), _ASSIGNED_ROWS)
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


def _runs_in_parts(rows: _Rows, assignment: Assignment, plan: ReadingPlan, census: Census) -> Iterator[Run]:
    """Each run reads all the rows that it was sorted with, so where the groups are few, few rows are sorted at once."""
    n_shares = len(assignment.codes)
    if n_shares == 0 or not assignment.keys:
        return
    for_memory = n_shares * len(plan.design.columns) / _TAKEN_CELLS
    n_runs = max(count_slices(plan, n_shares), 2 * round(for_memory / 2))  # an even number keeps two cores busy
    n_parts = min(n_runs, n_shares // (_SORTED_A_GROUP * len(assignment.keys)))
    n_parts = max(n_parts, math.ceil(n_shares / _MOST_SORTED))
    step = math.ceil(n_shares / n_parts)
    for start in range(0, n_shares, step):
        shares = range(start, min(start + step, n_shares))
        yield from _sorted_runs(rows, assignment, shares, math.ceil(n_runs / n_parts), plan, census)


def _sorted_runs(
    rows: _Rows, assignment: Assignment, shares: range, n_runs: int, plan: ReadingPlan, census: Census
) -> Iterator[Run]:
    codes = assignment.codes[shares.start : shares.stop]
    keys = assignment.keys
    sizes = np.zeros(len(keys), np.int64)
    is_in_place = count_rows(codes, sizes) and assignment.rows is None
    stops = sizes.cumsum()
    n_sorted = stops.item(-1)
    step = max(math.ceil(n_sorted / n_runs), 1)
    if not is_in_place:
        dealt, places = np.empty((2, n_sorted), np.int32)
        deal_rows(codes, stops - sizes, step, dealt, places)
        dealt += shares.start

    present = sizes.nonzero()[0]
    if len(present) < len(keys):
        keys = keys_at(keys, present)
        stops = stops[present]
        sizes = sizes[present]
    numbers, n_before = census.count(keys, sizes, assignment.declared)
    require_room_for(len(census.sizes), plan.design)

    for first in range(0, n_sorted, step):
        last = min(first + step, n_sorted)
        within = slice(stops.searchsorted(first, "right"), stops.searchsorted(last) + 1)
        starts = stops[within] - sizes[within] - first  # negative for a group that began in the run before
        segments = np.empty((len(starts), 3), np.int64)
        segments[:, ORIGIN] = n_before[within] - starts
        segments[:, START] = np.maximum(starts, 0)
        segments[:, END] = np.minimum(stops[within], last) - first

        copies = assignment.copies
        taken: _Shuffle | range
        if is_in_place:
            taken = shares[first:last]
            copies = None if copies is None else copies[taken.start : taken.stop]
        else:
            of_shares = _Shuffle(dealt[first:last], places[first:last])
            taken = of_shares._replace(rows=assignment.rows_of(of_shares.rows))
            copies = None if copies is None else of_shares.of_array(copies, np.empty(last - first, np.int64))
        yield Run(rows, taken, copies, segments, numbers[within], present[within])
