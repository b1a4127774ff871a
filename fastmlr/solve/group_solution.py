"""Each group's model, solved."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastmlr.design.spec import alone
from fastmlr.solve.group_coding import Flags, GroupCoding
from fastmlr.solve.group_cross import GroupedCross, places_within, running_starts
from fastmlr.solve.plan import ReadingPlan
from fastmlr.threads import ordered_map
from fastmlr_kernels.codegen.simd import LANES
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.many_fits import EXTRA_FORMS, Solutions, Wanted, Whitening, solve_each

_WORK_A_CALL = 1 << 22  # as `cut_by_work` counts it for a factor: a few milliseconds
_NO_WHITENING = Whitening(np.zeros(0), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def cut_by_work(work: Ints, most: float) -> list[range]:
    """Consecutive groups, in ranges of about this much work."""
    ends = work.cumsum(dtype=np.float64)
    if ends[-1] <= most:
        return [range(len(work))]
    cuts = np.flatnonzero(np.diff(ends // most)) + 1
    return list(map(range, [0, *cuts.tolist()], [*cuts.tolist(), len(work)]))


class GroupSolution:
    """The numbers of each group's `Factor`. It is never modified.

    Attributes:
        found: By entry of the coding, and by group. They are 0 for a group that is not fitted.
        target: The column of the response less the offsets.
        rounding: (groups, inputs): their relative errors.
    """

    def __init__(
        self, plan: ReadingPlan, cross: GroupedCross, coding: GroupCoding, is_fitted: Flags, threads: int | None
    ) -> None:
        self.cross = cross
        self.coding = coding
        self.is_fitted = is_fitted
        self.target = plan.design.dense[alone(plan.design.target)]
        self.rounding = np.ascontiguousarray(plan.input_rounding(cross.tally))
        self.most_coefficients = int(coding.sizes.max())
        self._threads = threads
        self.found = self._solved(_NO_WHITENING)

    def _solved(self, whitening: Whitening) -> Solutions:
        coding = self.coding
        n_entries = len(coding.columns)
        n_groups = len(self.cross)
        sizes = coding.sizes
        is_fitted = self.is_fitted.astype(np.int64)
        wanted = Wanted(
            is_fitted, coding.starts, coding.columns, coding.inputs, self.target, self.rounding, self.most_coefficients
        )
        found = Solutions(
            coefficients=np.empty(n_entries),
            variances=np.empty(n_entries),
            is_identified=np.empty(n_entries, np.int64),
            weights=np.zeros(len(self.cross.noise)),
            rank=np.zeros(n_groups, np.int64),
            rss=np.zeros(n_groups),
            explained=np.zeros(n_groups),
            error=np.zeros(n_groups),
            floor=np.zeros(n_groups),
            response_floor=np.zeros(n_groups),
            spread=np.zeros(n_groups),
        )
        ragged = self.cross.for_kernels()

        def solve(groups: range) -> None:
            solve_each(ragged, wanted, groups.start, groups.stop, found, whitening)

        list(ordered_map(solve, cut_by_work((sizes + 8) ** 3, _WORK_A_CALL), self._threads))
        return found

    @cached_property
    def whitening(self) -> Whitening:
        """It takes as much memory as the cross-products, so it is made only for what needs it."""
        sizes = self.coding.sizes
        starts = running_starts((sizes + EXTRA_FORMS) * sizes)
        whitening = Whitening(np.zeros(starts[-1] + LANES), starts, np.zeros(len(sizes)), np.zeros(len(sizes)))
        self._solved(whitening)
        return whitening

    def whitened_responses(self, groups: Ints, rank: int) -> Floats:
        """(groups, rank), for some groups of that rank."""
        firsts = self.whitening.starts[groups + 1] - self.coding.sizes[groups]
        return self.whitening.forms[firsts[:, None] + np.arange(rank)]

    @cached_property
    def entry_of_column(self) -> Ints:
        """For each column of each group's layout, its place in the group's model, or -1."""
        sizes = self.coding.sizes
        entries = np.full(len(self.cross.noise), -1)
        entries[np.repeat(self.cross.column_starts[:-1], sizes) + self.coding.columns] = places_within(sizes)
        return entries

    @cached_property
    def ranges(self) -> tuple[Floats, Floats]:
        """(groups, inputs): the least and the greatest values."""
        shown = self.cross.tally.shown
        return shown.least, shown.most

    @cached_property
    def shapes(self) -> Ints:
        """(groups, 2): each one's rank and number of coefficients."""
        return np.column_stack([self.found.rank, self.coding.sizes])
