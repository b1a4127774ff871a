"""Read a run of groups into cross-products, each on its own levels and with its own centres and knots."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column
from fastmlr.data.levels import Encoded
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.group_state import GroupEvaluator, GroupState
from fastmlr.design.spec import Levels
from fastmlr.solve import faults
from fastmlr.solve.cross_product import CrossProduct
from fastmlr.solve.group_cross import Addend, GroupedCross, merged, places_within, running_starts, stand_in_levels
from fastmlr.solve.grouped_pass import Run
from fastmlr.solve.plan import ReadingPlan
from fastmlr.solve.reading import BatchReader, KernelInput
from fastmlr.solve.tally import Fault, Tally
from fastmlr_kernels import gram
from fastmlr_kernels.blocks import END, START
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.ragged import number_levels

_POSITION = "{position}"
_FEW_LEVELS = 8  # groups with up to this many share a layout, whatever it wastes


class GroupFault(NamedTuple):
    """The first bad value in a group. A part of the source does not know its own origin, so the position is apart."""

    template: str
    position: int

    @property
    def message(self) -> str:
        return self.template.replace(_POSITION, str(self.position), 1)


class Stack(NamedTuple):
    """One design's cross-products, with a set for each group."""

    cross: GroupedCross
    faults: dict[int, GroupFault]


class _OwnLevels(NamedTuple):
    """Those of one categorical in each segment."""

    counts: Ints
    codes: Ints  # among the run's levels, end to end

    def padded(self, segments: Ints, capacity: int) -> Ints:
        """(segments, capacity), filled up with 0."""
        counts = self.counts[segments]
        within = places_within(counts)
        table = np.zeros((len(segments), capacity), np.int64)
        rows = np.repeat(np.arange(len(segments)), counts)
        table[rows, within] = self.codes[running_starts(self.counts)[segments][rows] + within]
        return table


class RunReader(BatchReader):
    """`batch` has the rows of the run. Each segment's levels are numbered from 0."""

    def __init__(self, plan: ReadingPlan, batch: Batch, run: Run, state: GroupState) -> None:
        super().__init__(plan, batch, run.source.origin, copies=run.copies)
        self._run = run
        self._state = state
        self._levels: Levels = ()
        self._own_levels: list[_OwnLevels] = []

    def evaluator(self, start: int, stop: int) -> Evaluator:
        if not self._state:
            return super().evaluator(start, stop)
        segments = self._run.segments[:, END].searchsorted(np.arange(start, stop), "right")
        return GroupEvaluator(self.batch, start, stop, self.plan.design, self._state, self._run.codes[segments])

    def _computed(self, start: int, stop: int, copies: Floats | None) -> tuple[list[Column], Levels]:
        buffers, self._levels = super()._computed(start, stop, copies)
        segments = self._run.segments
        for k, levels in enumerate(self._levels, start=len(buffers) - len(self._levels)):
            with np.errstate(invalid="ignore"):
                codes = Encoded(buffers[k], levels).whole_codes(-1)
            own_codes = np.empty(len(codes))
            own = _OwnLevels(np.empty(len(segments), np.int64), np.empty(len(codes), np.int64))
            number_levels(codes, len(levels), segments, own_codes, own.counts, own.codes)
            buffers[k] = own_codes
            self._own_levels.append(own)
        return buffers, stand_in_levels([1] * len(self._levels))

    def accumulate(self, doubled: bool) -> Stack:
        design = self.plan.design
        segments = self._run.segments
        given = self.kernel_input(segments.item(0, START), segments.item(-1, END))
        if design.categoricals:
            addends = [Addend(self._of_segments(given, alike, doubled), alike) for alike in self._of_like_size()]
            cross = merged(addends, len(segments), design)
        else:
            cross = self._of_segments(given, np.arange(len(segments)), doubled)

        return Stack(cross, self._faults_of(cross.tally))

    def _faults_of(self, tally: Tally) -> dict[int, GroupFault]:
        faulty = tally.faulty_sets
        if not faulty:
            return {}
        found = [cast(Fault, tally.of_set(k).fault) for k in faulty]
        templates = [str(faults.explain(self, fault, _POSITION)) for fault in found]
        positions = self._run.source_positions([fault.row for fault in found])
        return dict(zip(faulty, map(GroupFault, templates, positions), strict=True))

    def _of_like_size(self) -> list[Ints]:
        """The segments, in classes whose numbers of levels are within a factor of two."""
        counts = np.column_stack([own.counts for own in self._own_levels])
        sizes = np.ceil(np.log2(np.maximum(counts, _FEW_LEVELS)))
        classes = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
        return np.split(classes.argsort(kind="stable"), np.bincount(classes).cumsum()[:-1])

    def _of_segments(self, given: KernelInput, chosen: Ints, doubled: bool) -> GroupedCross:
        """In one layout, which has room for the most levels that any of them has."""
        design = self.plan.design
        segments = self._run.segments[chosen]
        capacities = [int(own.counts[chosen].max(initial=1)) for own in self._own_levels]
        layout = design.layout(stand_in_levels(capacities))
        rows = given.rows._replace(slots=self.plan.slot_table(layout)) if capacities else given.rows
        tally = Tally.zeros(len(segments), len(design.inputs))
        n_rows = segments[:, END] - segments[:, START]
        stack = CrossProduct.zeros(tally, len(design.dense), layout.width, (), n_rows, doubled)
        gram.accumulate(rows, segments, doubled, stack.for_kernels())
        codes = [own.padded(chosen, capacity) for own, capacity in zip(self._own_levels, capacities, strict=True)]
        return GroupedCross.of_stack(stack, design, self._levels, codes)
