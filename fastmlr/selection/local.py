"""Run the local search: for a first model, beside a long exact search, or alone."""

from __future__ import annotations

import sys

import numpy as np

from fastmlr.selection.watch import Watch
from fastmlr.selection.workers import SLICE
from fastmlr_kernels.search.exact import new_fit_space
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.local_search import aim, improve, new_climb
from fastmlr_kernels.search.results import Results
from fastmlr_kernels.search.scope import Scope
from fastmlr_kernels.search.swapping import new_walker

# It ends after so many fruitless restarts in a row, or after so many slices of effort.
_PATIENCE_AT_FIRST, _SLICES_AT_FIRST = 8, 1
_PATIENCE_ALONE, _SLICES_ALONE = 400, 50
_PATIENCE_SCREENING = 40  # it is run again whenever the working set grows


class LocalSearch:
    """Looks for good models among the sizes of a subtree whose terms are all free."""

    def __init__(self, scope: Scope, root: Subtree, watch: Watch) -> None:
        watch.load(improve)
        self._scope = scope
        self._root = root
        self._watch = watch
        self._walker = new_walker(scope, watch.hurry)
        self._space = new_fit_space(scope, watch.halt)
        self._climb = new_climb(scope)
        aim(self._climb, root.lowest, root.highest)

    def _improve(self, results: Results, patience: int, budget: int) -> None:
        spent = 0
        while True:
            self._space.effort[0] = 0
            improve(self._scope, self._walker, results, self._space, self._climb, patience, min(budget - spent, SLICE))
            spent += int(self._space.effort[0])
            self._watch.tick()
            if self._climb.n_fruitless[0] >= patience or spent >= budget or self._watch.hurry[0]:
                return

    def find_first_models(self, results: Results) -> None:
        self._improve_lists(results, _PATIENCE_AT_FIRST, _SLICES_AT_FIRST * SLICE * len(results.rss))

    def go_on(self, results: Results) -> None:
        """For one more slice."""
        self._improve(results, sys.maxsize, SLICE)

    def go_on_at(self, results: Results, size: int) -> None:
        """For one more slice, at just this size."""
        aim(self._climb, size, size)
        self.go_on(results)

    def run_alone(self, results: Results, is_brief: bool) -> None:
        self._improve_lists(results, _PATIENCE_SCREENING if is_brief else _PATIENCE_ALONE, _SLICES_ALONE * SLICE)

    def _improve_lists(self, results: Results, patience: int, budget: int) -> None:
        """Where each size has a list, the sizes share the effort, and each starts from the one before."""
        if len(results.rss) == 1:
            self._improve(results, patience, budget)
            return
        sizes = np.flatnonzero(np.isfinite(results.times)).tolist()
        for size in sizes:
            if self._watch.hurry[0]:
                return
            aim(self._climb, size, size)
            self._improve(results, max(patience // len(sizes), _PATIENCE_AT_FIRST), budget // len(sizes))
