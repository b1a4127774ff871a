"""A cross-product for each group of rows, from the same map-and-merge."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, for_taking, take
from fastmlr.design.feed import Feed, Levels, Wiring
from fastmlr.design.spec import Design
from fastmlr.solve.cross_product import CrossProduct, joined_levels, of_segments, relocated, require_room
from fastmlr.solve.slices import count_slices
from fastmlr.threads import ordered_map
from fastmlr_kernels.blocks import ORDER, OUTCOME, move_fingerprint
from fastmlr_kernels.gram import FAULT
from fastmlr_kernels.groups import sort_rows
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.merge import add_into

# Given rows [start, stop) of a batch and the first one's position: a code for each, or -1, and the codes' keys.
Grouping = Callable[[Batch, int, int, int], tuple[Ints, Sequence[Hashable]]]
_SORTED_ROWS, _TAKEN_CELLS = 1 << 22, 1 << 20  # how many are sorted at once, and copied by a thread at once


@dataclass
class GroupProducts:
    """The fields of CrossProduct, with a first axis for the groups, in one layout."""

    gram: Floats
    shift: Floats
    noise: Floats
    levels: Levels
    tally: Ints
    sums: Floats
    faults: dict[int, str] = field(default_factory=dict)

    def cross(self, group: int, n_rows: int, doubled: bool) -> CrossProduct:
        gram, shift, noise = (array[group].copy() for array in (self.gram, self.shift, self.noise))
        return CrossProduct(gram, shift, noise, self.levels, n_rows, self.tally[group], self.sums[group], doubled)

    def _blank(self, count: int, width: int, levels: Levels) -> GroupProducts:
        require_room(count, width)
        shift, sums = (np.zeros((count, each.shape[1])) for each in (self.shift, self.sums))
        tally = np.zeros((count, self.tally.shape[1]), np.int64)
        return GroupProducts(np.zeros((count, 2, width, width)), shift, np.zeros((count, width)), levels, tally, sums)

    def _add(self, part: GroupProducts, targets: Ints, design: Design) -> None:
        places, is_shifted = relocated(design, part.levels, self.levels)[0], design.formula.intercept
        add_into(self.gram, self.shift, self.noise, part.gram, part.shift, part.noise, targets, places, 1.0, is_shifted)
        self.tally[targets] += part.tally[: len(targets)]
        self.sums[targets] += part.sums[: len(targets)]
        self.faults = {int(targets[k]): message for k, message in part.faults.items()} | self.faults

    def added_to(self, total: GroupProducts | None, targets: Ints, n_groups: int, design: Design) -> GroupProducts:
        """`total`, with these groups added to its `targets`, and with room for n_groups."""
        levels = self.levels if total is None else joined_levels(total.levels, self.levels)
        if total is None or levels is not total.levels or n_groups > len(total.gram):
            room = n_groups if total is None or n_groups <= len(total.gram) else n_groups + n_groups // 4
            before, total = (
                total,
                self._blank(
                    max(room, 0 if total is None else len(total.gram)), relocated(design, levels, levels)[1], levels
                ),
            )
            if before is not None:
                total._add(before, np.arange(len(before.gram)), design)
        total._add(self, targets, design)
        return total


class _Job(NamedTuple):
    batch: Batch
    columns: dict[str, Column]  # to take the rows from, if they are to be taken
    origin: int
    order: Ints | None  # those rows
    segments: Ints
    groups: Ints


def _run(job: _Job, wirings: Sequence[Wiring], doubled: bool) -> tuple[Ints, list[GroupProducts]]:
    batch, parts = job.batch, []
    if job.order is not None:
        batch = Batch({name: take(column, job.order) for name, column in job.columns.items()}, len(job.order))
    for wiring in wirings:
        feed = Feed(wiring, batch, job.origin)
        parts.append(part := GroupProducts(*of_segments(feed, job.segments, doubled)))
        for k in np.flatnonzero(part.tally[:, OUTCOME] == FAULT).tolist():
            part.faults[k] = str(
                feed.fault(part.tally[k], positions=None if job.order is None else job.origin + job.order)
            )
    return job.groups, parts


class Groups:
    """Each group's number of rows, and its cross-product for each of some designs."""

    def __init__(self, designs: Sequence[Design]) -> None:
        self.designs, self.n_rows, self.sizes = designs, 0, np.zeros(0, np.int64)
        self.numbers: dict[Hashable, int] = {}
        self.products: list[GroupProducts | None] = [None] * len(designs)

    def move_to(self, origin: int) -> None:
        """Positions count within each group, so they move when parts are merged."""

    def count(self, keys: Sequence[Hashable], sizes: Ints) -> tuple[Ints, Ints]:
        """Count more rows of these groups. Returns their numbers, and how many rows they had before."""
        if self.numbers:
            numbers = np.array([self.numbers.setdefault(key, len(self.numbers)) for key in keys], np.int64)
        else:
            self.numbers, numbers = dict(zip(keys, range(len(keys)), strict=True)), np.arange(len(keys))
        self.sizes = np.concatenate([self.sizes, np.zeros(len(self.numbers) - len(self.sizes), np.int64)])
        before = self.sizes[numbers]
        self.sizes[numbers] += sizes
        return numbers, before

    def add(self, targets: Ints, parts: Sequence[GroupProducts | None]) -> None:
        for k, (part, design) in enumerate(zip(parts, self.designs, strict=True)):
            if part is not None:
                self.products[k] = part.added_to(self.products[k], targets, len(self.numbers), design)

    def absorb(self, other: Groups) -> None:
        numbers, before = self.count(list(other.numbers), other.sizes)
        for part in filter(None, other.products):
            move_fingerprint(part.tally[: len(numbers)], before)
            last, own = part.shift.shape[1] - 1, slice(len(numbers))
            part.sums[own, ORDER] += before * (
                part.gram[own, 0, last, 0] + part.shift[own, last] * part.gram[own, 0, 0, 0]
            )
        self.add(numbers, other.products)
        self.n_rows += other.n_rows


def _sorted_jobs(total: Groups, batch: Batch, grouping: Grouping, wirings: Sequence[Wiring]) -> Iterator[_Job]:
    names = dict.fromkeys(name for wiring in wirings for name in wiring.design.columns)
    for start in range(0, batch.n_rows, _SORTED_ROWS):
        stop, origin = min(start + _SORTED_ROWS, batch.n_rows), total.n_rows + start
        codes, keys = grouping(batch, start, stop, origin)
        stops, order = np.zeros(len(keys), np.int64), np.empty(len(codes), np.int64)
        sort_rows(codes, stops, order)
        sizes = np.diff(stops, prepend=0)
        if len(present := np.flatnonzero(sizes)) < len(keys):
            keys, stops, sizes = [keys[k] for k in present.tolist()], stops[present], sizes[present]
        numbers, before = total.count(keys, sizes)
        columns = {name: for_taking(batch.column(name)[start:stop]) for name in names}
        n_sorted = int(sizes.sum())
        step = (
            math.ceil(n_sorted / max(count_slices(wirings[0], n_sorted, 0), n_sorted * len(names) / _TAKEN_CELLS)) or 1
        )
        for first in range(0, n_sorted, step):
            last = min(first + step, n_sorted)
            some = slice(stops.searchsorted(first, "right"), stops.searchsorted(last) + 1)
            starts = stops[some] - sizes[some] - first
            segments = np.column_stack(
                [before[some] - starts, np.maximum(starts, 0), np.minimum(stops[some], last) - first]
            )
            yield _Job(batch, columns, origin, order[first:last], segments, numbers[some])


def _whole_jobs(total: Groups, batch: Batch, wirings: Sequence[Wiring]) -> Iterator[_Job]:
    numbers, _ = total.count([()], np.array([batch.n_rows]))
    step = math.ceil(batch.n_rows / count_slices(wirings[0], batch.n_rows, 0))
    for start in range(0, batch.n_rows, step):
        segments = np.array([[total.n_rows, start, min(start + step, batch.n_rows)]])
        yield _Job(batch, {}, total.n_rows, None, segments, numbers)


def of_groups(
    wirings: Sequence[Wiring], batches: Iterable[Batch], grouping: Grouping | None, doubled: bool, threads: int | None
) -> Groups:
    """One pass for all the designs. Without a grouping there is one group, whose key is ()."""
    total = Groups([wiring.design for wiring in wirings])

    def jobs() -> Iterator[_Job]:
        for batch in batches:
            if batch.n_rows:
                yield from (
                    _whole_jobs(total, batch, wirings)
                    if grouping is None
                    else _sorted_jobs(total, batch, grouping, wirings)
                )
            total.n_rows += batch.n_rows

    for targets, parts in ordered_map(lambda job: _run(job, wirings, doubled), jobs(), threads):
        total.add(targets, parts)
    return total
