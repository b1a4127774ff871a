"""Search each size by itself, in turns, so that one which is out of reach does not hold up the others."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from fastmlr.selection.workers import SLICE, Team
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import Results

TURN = 8 * SLICE
_ROUNDS_TO_A_CHORE = 6  # so that it has about the share of the effort that a Team gives its own


class TeamBySize(Team):
    """Each of its subtrees has one size.

    Attributes:
        rival: A search of all the sizes at once by another bound. It has as much effort as this, and may end first.
        chore_by_size: Work on the results of one size. Every few rounds, it is done for each that is still open.
    """

    rival: Team | None = None
    chore_by_size: Callable[[Results, int], None] | None = None

    def run(self, budget: float = math.inf) -> None:
        """As for a Team, but the budget is looked at only once every size has had its turn."""
        self.empty_stacks()
        n_rounds = 0
        while self.waiting and budget > 0 and not self.is_late:
            effort = self._take_turns()
            budget -= effort
            n_rounds += 1
            if n_rounds % _ROUNDS_TO_A_CHORE == 0:
                self._do_chores()
            if self.rival is not None and self.waiting:
                self.rival.run(effort)
                if self.rival.is_finished:
                    self.waiting = []

    def _do_chores(self) -> None:
        for size in sorted({subtree.lowest for subtree in self.waiting}):
            if self.chore_by_size is not None and not self.is_late:
                self._watch.run(partial(self.chore_by_size, self.results, size))

    def _take_turns(self) -> int:
        """Returns about how much effort that took."""
        by_size: dict[int, list[Subtree]] = defaultdict(list)
        for subtree in self.waiting:
            by_size[subtree.lowest].append(subtree)
        left = []
        effort = TURN
        for subtrees in by_size.values():
            self.waiting = subtrees
            super().run(TURN)
            self.empty_stacks()
            left += self.waiting
            if self.waiting:
                effort += TURN
        self.waiting = left
        return effort
