"""Run an exact search on several threads, which share subtrees and the best models so far."""

from __future__ import annotations

import threading
from functools import partial

import numpy as np

from fastmlr.selection.watch import TICK, Watch
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search.dropping.traversal import DroppingExplorer
from fastmlr_kernels.search.exact import new_fit_space
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import Results, absorb, merge_results, own_copy, skipping_everything
from fastmlr_kernels.search.scope import Scope

SLICE = 40_000_000  # of effort: about ten milliseconds
_NEVER_RAISED = np.zeros(1, np.int64)


def _record_unexplored(results: Results, subtrees: list[Subtree]) -> None:
    """Note the bounds that these subtrees came with, as nothing in them will be looked at."""
    for subtree in subtrees:
        least_cut = results.least_cut[subtree.lowest : subtree.highest + 1]
        np.minimum(least_cut, subtree.least_rss, out=least_cut)


class Worker:
    """One thread's part of a search: its stack, and its own copy of the results."""

    def __init__(self, scope: Scope, results: Results, watch: Watch) -> None:
        self.scope = scope
        self.results = own_copy(results)
        self.space = new_fit_space(scope, watch.halt)
        self.explorer = DroppingExplorer(scope, self.space)
        self.n_visited = 0
        self._watch = watch

    @property
    def is_idle(self) -> bool:
        return self.explorer.top < 0

    def run(self, budget: int, attention: Ints = _NEVER_RAISED) -> int:
        """Returns how much effort it spent."""
        self.space.effort[0] = 0
        self.n_visited += self.explorer.run(self.results, budget, attention)
        self._watch.tick()
        return int(self.space.effort[0])

    def abandon(self, waiting: list[Subtree]) -> None:
        """Skip everything that is still open, here and waiting, but find its bounds while there is time."""
        self.results = skipping_everything(self.results)
        waiting = list(waiting)
        while not self._watch.is_halted and (waiting or not self.is_idle):
            if self.is_idle:
                self.explorer.take(waiting.pop())
            self.run(SLICE)
        _record_unexplored(self.results, waiting + self.explorer.give_all())


class _Team:
    """What the threads share. A worker with nothing to do raises `attention`, and another then gives it a subtree."""

    def __init__(self, results: Results, size: int, watch: Watch) -> None:
        self._results = results
        self._size = size
        self._watch = watch
        self._changed = threading.Condition()
        self._attention = np.zeros(1, np.int64)
        self._waiting: list[Subtree] = []
        self._n_idle = 0

    def work(self, worker: Worker) -> None:
        while self._exchange(worker):
            worker.run(SLICE, self._attention)
        with self._changed:
            left = self._waiting
            self._waiting = []
            self._changed.notify_all()
        if left or not worker.is_idle:
            worker.abandon(left)
            with self._changed:
                absorb(self._results, worker.results)

    def _exchange(self, worker: Worker) -> bool:
        """Swap models and subtrees with the others. Returns whether the worker is to go on."""
        with self._changed:
            absorb(self._results, worker.results)
            self._share_work(worker)
            if worker.is_idle:
                self._wait_for_work(worker)
            merge_results(worker.results, self._results.models, self._results.rss)
            return not (worker.is_idle or self._watch.is_late)

    def _share_work(self, worker: Worker) -> None:
        while self._n_idle > len(self._waiting) and not worker.is_idle:
            subtree = worker.explorer.give()
            if subtree is None:
                break
            self._waiting.append(subtree)
            self._changed.notify()
        self._attention[0] = self._n_idle > len(self._waiting)

    def _wait_for_work(self, worker: Worker) -> None:
        self._n_idle += 1
        while not (self._waiting or self._n_idle == self._size or self._watch.is_late):
            self._attention[0] = 1
            self._changed.wait(TICK)
            self._watch.tick()
        if self._waiting:
            self._n_idle -= 1
            worker.explorer.take(self._waiting.pop())


def search_on_threads(workers: list[Worker], watch: Watch) -> Results:
    """Finish what the first worker has begun; or once the time is up, record the bounds of what is left."""
    results = own_copy(workers[0].results)
    team = _Team(results, len(workers), watch)
    watch.run(*(partial(team.work, worker) for worker in workers))
    return results
