"""Read groups whose formula learns centres or knots. The columns are held in memory meanwhile."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.views import HeldRows
from fastmlr.design.group_state import NO_STATE, GroupState, Learnt, learn_by_group
from fastmlr.design.nodes import Node
from fastmlr.design.spec import Design, Levels
from fastmlr.solve.group_keys import keys_at
from fastmlr.solve.grouped_pass import Assignment, Census
from fastmlr.solve.own_group_rows import GroupedSource
from fastmlr.solve.rows import Rows
from fastmlr.solve.slices import placed
from fastmlr_kernels.jit import Ints


class _Numbered(NamedTuple):
    """A grouping of rows whose groups are already known. Its keys are their numbers."""

    by_origin: dict[int, Ints]
    n_groups: int

    def assign(self, batch: Batch, start: int, stop: int, origin: int) -> Assignment:
        return Assignment(self.by_origin[origin][start:stop], range(self.n_groups))


class HeldGroups:
    """A source's rows in memory, each with the number of its group.

    Attributes:
        keys: Those of the groups, by their numbers.
        source: The same rows, grouped by those numbers.
    """

    def __init__(self, source: GroupedSource, design: Design) -> None:
        self._design = design
        read = source.design_to_read(design)
        batches = list(source.rows.batches(read, None, source.key_columns))
        census = Census()
        self._grouped: list[tuple[Batch, Ints]] = []
        by_origin = {}
        for origin, batch in placed(batches):
            by_origin[origin] = _groups_of(source, batch, census)
            self._grouped.append((batch, by_origin[origin]))
        self.keys = census.keys
        self.declared: Levels = census.declared
        held = Rows((HeldRows(source.rows.sources[0], design.kinds, batches),))
        grouping = None if source.grouping is None else _Numbered(by_origin, len(self.keys))
        self.source = GroupedSource(held, grouping, (), frozenset(), source.is_first)

    def learn(self, calls: Sequence[Node]) -> Learnt:
        if not self.keys:
            return Learnt(NO_STATE, {})
        return learn_by_group(calls, self._grouped, len(self.keys), self._design)


def _groups_of(source: GroupedSource, batch: Batch, census: Census) -> Ints:
    if source.grouping is None:
        census.count([()], np.array([batch.n_rows]))
        return np.zeros(batch.n_rows, np.int64)
    assignment = source.grouping.assign(batch, 0, batch.n_rows, 0)
    sizes = np.bincount(assignment.codes + 1, minlength=len(assignment.keys) + 1)[1:]
    present = np.flatnonzero(sizes)
    numbers = np.full(len(sizes) + 1, -1)
    numbers[present], _ = census.count(keys_at(assignment.keys, present), sizes[present], assignment.declared)
    return numbers[assignment.codes]


def with_earlier(learnt: Learnt, earlier: GroupState, numbers: Ints) -> Learnt:
    """What some groups have learnt, but for those that had learnt before: `numbers` has theirs then, or else -1."""
    is_known = numbers >= 0
    parts = {}
    for call, own in learnt.state.parts.items():
        kept = (part[numbers] for part in earlier.parts[call])
        parts[call] = tuple(np.where(is_known[:, None], old, new) for old, new in zip(kept, own, strict=True))
    failures = {call: {k: why for k, why in own.items() if not is_known[k]} for call, own in learnt.failures.items()}
    return Learnt(GroupState(parts), failures)
