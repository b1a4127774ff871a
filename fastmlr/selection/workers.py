"""Run an exact search on several threads, which share subtrees and the best models so far."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from fastmlr.selection.watch import TICK, Watch
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search.exact import FitSpace, new_fit_space
from fastmlr_kernels.search.explorer import Explorer, Subtree
from fastmlr_kernels.search.results import Results, absorb, merge_results, own_copy, skipping_everything
from fastmlr_kernels.search.scope import Scope

Bound = Callable[[Scope, FitSpace], Explorer]  # it makes each thread's explorer

SLICE = 40_000_000  # of effort: about ten milliseconds
ALONE = 1_500_000  # a search this short is over before another thread could help
_SLICES_TO_A_CHORE = 50
_NEVER_RAISED = np.zeros(1, np.int64)


def record_unexplored(results: Results, subtrees: list[Subtree]) -> None:
    """Note the bounds that these subtrees came with, as nothing in them will be looked at."""
    for subtree in subtrees:
        least_cut = results.least_cut[subtree.lowest : subtree.highest + 1]
        np.minimum(least_cut, subtree.least_rss, out=least_cut)


class Worker:
    """One thread's part of a search: its stack, and its own copy of the results."""

    def __init__(self, scope: Scope, bound: Bound, results: Results, watch: Watch) -> None:
        self.results = own_copy(results)
        self.space = new_fit_space(scope, watch.halt)
        self.explorer = bound(scope, self.space)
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
        record_unexplored(self.results, waiting + self.explorer.give_all())


class Team:
    """One bound's search of some subtrees. It can be paused, and taken up again.

    A worker with nothing to do raises `attention`, and another then gives it a subtree.

    Attributes:
        results: What has been found. Other teams may share it.
        waiting: The subtrees that are on no worker's stack.
        chore: Work on the first worker's results, to which it gives one slice in fifty.
    """

    def __init__(
        self, scope: Scope, bound: Bound, subtrees: list[Subtree], results: Results, threads: int, watch: Watch
    ) -> None:
        self.scope = scope
        self.bound = bound
        self.waiting = list(subtrees)
        self.results = results
        self.chore: Callable[[Results], None] | None = None
        self.n_visited_elsewhere = 0
        self._threads = threads
        self._watch = watch
        self._workers = [Worker(scope, bound, results, watch)]
        self._changed = threading.Condition()
        self._attention = np.zeros(1, np.int64)
        self._n_idle = 0
        self._budget = 0.0
        watch.load(self._workers[0].explorer.kernel, merge_results)

    @property
    def n_visited(self) -> int:
        return self.n_visited_elsewhere + sum(worker.n_visited for worker in self._workers)

    @property
    def is_finished(self) -> bool:
        return not self.waiting and all(worker.is_idle for worker in self._workers)

    @property
    def is_late(self) -> bool:
        return self._watch.is_late

    def begin(self) -> None:
        """Do as much as is not worth sharing, whatever the time."""
        first = self._workers[0]
        first.explorer.take(self.waiting.pop())
        self._watch.run(partial(first.run, ALONE))
        absorb(self.results, first.results)

    def run(self, budget: float = math.inf) -> None:
        """Work until the search is finished, the threads together have spent the budget, or the time is up."""
        if self.is_finished or self.is_late:
            return
        while len(self._workers) < self._threads:
            self._workers.append(Worker(self.scope, self.bound, self.results, self._watch))
        self._budget = budget
        self._n_idle = 0
        self._watch.run(*(partial(self._work, worker) for worker in self._workers))

    def abandon(self) -> None:
        """End the search, and record the bounds of what is left."""
        if self.is_finished:
            return
        count = len(self._workers)
        tasks = [partial(worker.abandon, self.waiting[k::count]) for k, worker in enumerate(self._workers)]
        self._watch.run(*tasks)
        self.waiting = []
        for worker in self._workers:
            absorb(self.results, worker.results)

    def empty_stacks(self) -> None:
        """Put all that is left among the waiting subtrees."""
        for worker in self._workers:
            self.waiting += worker.explorer.give_all()

    @property
    def _is_paused(self) -> bool:
        return self._budget <= 0 or self.is_late

    def _work(self, worker: Worker) -> None:
        spent = 0
        since_chore = 0
        while self._exchange(worker, spent):
            spent = worker.run(SLICE, self._attention)
            since_chore += spent
            if self.chore is not None and worker is self._workers[0] and since_chore > _SLICES_TO_A_CHORE * SLICE:
                self.chore(worker.results)
                since_chore = 0
        with self._changed:
            self._changed.notify_all()

    def _exchange(self, worker: Worker, spent: int) -> bool:
        """Swap models and subtrees with the others. Returns whether the worker is to go on."""
        with self._changed:
            self._budget -= spent
            absorb(self.results, worker.results)
            self._share_work(worker)
            if worker.is_idle:
                self._wait_for_work(worker)
            merge_results(worker.results, self.results.models, self.results.rss)
            return not (worker.is_idle or self._is_paused)

    def _share_work(self, worker: Worker) -> None:
        n_wanted = 0
        if self._n_idle > len(self.waiting):
            n_wanted = self._n_idle + worker.explorer.n_spare_subtrees
        while n_wanted > len(self.waiting) and not worker.is_idle:
            subtree = worker.explorer.give()
            if subtree is None:
                break
            self.waiting.append(subtree)
            self._changed.notify()
        self._attention[0] = self._n_idle > len(self.waiting)

    def _wait_for_work(self, worker: Worker) -> None:
        self._n_idle += 1
        while not (self.waiting or self._n_idle == len(self._workers) or self._is_paused):
            self._attention[0] = 1
            self._changed.wait(TICK)
            self._watch.tick()
        if self.waiting:
            self._n_idle -= 1
            worker.explorer.take(self.waiting.pop())
