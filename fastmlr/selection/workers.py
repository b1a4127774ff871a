"""Run an exact search on several threads, which share subtrees and the best models so far."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr_kernels.codegen.simd import aligned_zeros
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.search import bounds, nodes
from fastmlr_kernels.search.results import LEAST_CUT, Results, merge_results
from fastmlr_kernels.search.scope import FREE, IN, OUT, Scope, new_bench
from fastmlr_kernels.search.traversal import search

MAX_STACK_BYTES = 1 << 31
SLICE = 40_000_000  # of the kernel's budget: about ten milliseconds
_ALONE = 1_500_000  # a search this short is over before another thread could help


class Subtree(NamedTuple):
    status: Ints
    lowest: int
    highest: int
    low: float = 0.0  # no model in it has a smaller RSS


def own_copy(results: Results) -> Results:
    return results._replace(
        **{name: getattr(results, name).copy() for name in ("models", "rss", "limits", "candidate")}
    )


class Worker:
    """One depth-first stack."""

    def __init__(self, scope: Scope, results: Results, highest: int) -> None:
        self.scope, self.results, self.top, self.visited = scope, own_copy(results), -1, 0
        self.highest, self._bench = highest, new_bench(scope)
        m, n_terms = int(scope.widths.sum()), len(scope.widths)
        stride = 8 * (((m + 16) // 8) | 1)  # an odd number of cache lines, with a vector to spare
        levels = 2 + (n_terms if len(scope.margins) else min(n_terms, highest + 1))
        if 16 * levels * (m + 3) * stride > MAX_STACK_BYTES:
            raise FastmlrError(f"An exact search over {m:,} columns is too large. Set max_size, or use stepwise.")
        self._stack = nodes.Stack(
            inverse=aligned_zeros(levels, nodes.MATRIX + m + 8, stride),
            cross=aligned_zeros(levels, nodes.MATRIX + m + 8, stride),
            state=np.zeros((levels, len(nodes.STATE_FIELDS)), np.int64),
            values=np.zeros((levels, len(nodes.VALUE_FIELDS))),
            fixed=np.zeros(n_terms, np.int64),
            work=aligned_zeros(bounds.BLOCK + int(scope.widths.max(initial=0)), stride),
        )

    def take(self, subtree: Subtree) -> None:
        scope, stack = self.scope, self._stack
        fixed, free = np.flatnonzero(subtree.status == IN), scope.by_width[subtree.status[scope.by_width] == FREE]
        owners = np.repeat(free, scope.widths[free])
        stack.fixed[: len(fixed)], stack.inverse[0, nodes.EXTRA, : len(owners)] = fixed, owners
        fields = [nodes.MOVE, nodes.N_FREE, nodes.N_FIXED, nodes.LOWEST, nodes.HIGHEST, nodes.KIND]
        stack.state[0, fields] = nodes.AFRESH, len(owners), len(fixed), subtree.lowest, subtree.highest, nodes.REGULAR
        stack.values[0, nodes.LOW], self.top = subtree.low, 0

    def begin(self, subtree: Subtree, results: Results) -> None:
        """Take a subtree, and do as much of it as is not worth sharing."""
        self.learn(results)
        self.take(subtree)
        self.run(_ALONE, np.zeros(1, np.int64))

    def run(self, budget: int, attention: Ints) -> int:
        """Returns how much of the budget it spent."""
        self.top, visited = search(self.scope, self._stack, self.results, self._bench, self.top, budget, attention)
        self.visited += visited
        return int(self._bench.effort[0])

    def _split_off(self, level: int) -> Subtree:
        stack, node = self._stack, self._stack.state[level].tolist()
        owners = stack.inverse[level if node[nodes.MOVE] == nodes.AFRESH else node[nodes.SOURCE], nodes.EXTRA]
        status = np.zeros(len(stack.fixed), np.int64)
        status[owners[: node[nodes.N_FREE]].astype(np.int64)], status[stack.fixed[: node[nodes.N_FIXED]]] = FREE, IN
        if node[nodes.MOVE] != nodes.AFRESH:
            status[int(owners[node[nodes.COLUMN]])] = IN if node[nodes.MOVE] == nodes.FIX else OUT
        stack.state[level, nodes.HIGHEST] = -1
        return Subtree(status, node[nodes.LOWEST], node[nodes.HIGHEST], stack.values[level, nodes.LOW])

    def _open_sizes(self, levels: int) -> Ints:
        return self._stack.state[:levels, nodes.HIGHEST] - self._stack.state[:levels, nodes.LOWEST] + 1

    def give(self) -> Subtree | None:
        """Split off a large waiting branch: one near the root, but not one with few open sizes."""
        spans = self._open_sizes(max(self.top, 0))
        return self._split_off(int((2 * spans > spans.max()).argmax())) if spans.max(initial=0) else None

    def give_all(self) -> list[Subtree]:
        levels, self.top = np.flatnonzero(self._open_sizes(self.top + 1) > 0), -1
        return [self._split_off(level) for level in levels.tolist()]

    def learn(self, other: Results) -> None:
        if not np.array_equal(other.models, self.results.models) or not np.array_equal(other.rss, self.results.rss):
            merge_results(self.results, other.models, other.rss)

    def abandon(self, subtrees: Sequence[Subtree]) -> None:
        """Cut off everything that is still open, recording its bounds."""
        self.results, idle = self.results._replace(shrink=0.0), np.zeros(1, np.int64)
        merge_results(self.results, self.results.models[:0], self.results.rss[:0])
        for subtree in (None, *subtrees):
            if subtree is not None:
                self.take(subtree)
            while self.top >= 0:
                self.run(SLICE, idle)


def absorb(total: Results, part: Results) -> None:
    merge_results(total, part.models, part.rss)
    np.minimum(total.limits[LEAST_CUT], part.limits[LEAST_CUT], out=total.limits[LEAST_CUT])


class _Team:
    def __init__(self, results: Results, size: int) -> None:
        self.results, self.size, self.waiting = results, size, list[Subtree]()
        self.changed, self.attention = threading.Condition(), np.zeros(1, np.int64)
        self.n_idle, self.is_over = 0, False
        self.failure: BaseException | None = None

    def stop(self) -> None:
        with self.changed:
            self.is_over, self.attention[0] = True, 1
            self.changed.notify_all()

    def _next_subtree(self) -> Subtree | None:
        self.n_idle += 1
        while not (self.waiting or self.is_over):
            if self.n_idle == self.size:
                self.stop()
            else:
                self.attention[0] = 1
                self.changed.wait()
        self.n_idle -= 1
        return None if self.is_over else self.waiting.pop()

    def work(self, worker: Worker, keep_watch: Callable[[], None]) -> None:
        try:
            while True:
                with self.changed:
                    absorb(self.results, worker.results)
                    while self.n_idle > len(self.waiting) and (subtree := worker.give()):
                        self.waiting.append(subtree)
                        self.changed.notify()
                    self.attention[0] = self.is_over or self.n_idle > len(self.waiting)
                    if worker.top < 0 and (subtree := self._next_subtree()):
                        worker.take(subtree)
                    if self.is_over:
                        return
                    worker.learn(self.results)
                worker.run(SLICE, self.attention)
                keep_watch()
        except BaseException as error:
            self.failure = self.failure or error
            self.stop()


def search_on_threads(
    first: Worker, results: Results, threads: int, deadline: float, report: Callable[[int], None]
) -> None:
    """Finish what the first worker has begun, into the results; or at the deadline, record the bounds."""
    threads, workers = threads if first.top >= 0 else 1, [first]
    team = _Team(results, threads)

    def keep_watch() -> None:
        with team.changed:
            report(sum(worker.visited for worker in workers))
        if time.monotonic() > deadline:
            team.stop()

    workers += [Worker(first.scope, results, first.highest) for _ in range(threads - 1)]
    helpers = [threading.Thread(target=team.work, args=(worker, keep_watch), daemon=True) for worker in workers[1:]]
    try:
        for helper in helpers:
            helper.start()
        team.work(first, keep_watch)
    finally:
        team.stop()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if team.failure is not None:
        raise team.failure
    for worker in workers:
        if worker.top >= 0 or team.waiting:
            worker.abandon(team.waiting)
            team.waiting = []
        absorb(results, worker.results)
