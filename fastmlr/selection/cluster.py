"""Run an exact search on Dask workers.

Each task searches some subtrees for a short while, from the best models known when it was sent, and returns
what it found and what it left. A task changes nothing else, so a lost worker costs only its time.
"""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastmlr.errors import import_extra
from fastmlr.selection.watch import TICK, Watch
from fastmlr.selection.workers import SLICE, Bound, Team, Worker
from fastmlr_kernels.search.explorer import Subtree
from fastmlr_kernels.search.results import Results, absorb, own_copy
from fastmlr_kernels.search.scope import Scope

_LONG_TASK = 50 * SLICE  # about half a second
_SHORT_TASK = 3 * SLICE  # until there are enough subtrees to go round
_PLENTY = 8  # subtrees for each worker
_PATIENCE = 0.1  # seconds to wait for the last tasks


class _Outcome(NamedTuple):
    results: Results
    left: list[Subtree]
    n_visited: int


def _task(
    scope: Scope, bound: Bound, results: Results, subtrees: list[Subtree], budget: int, time_limit: float
) -> _Outcome:
    fields: list[Any] = [np.array(field) if isinstance(field, np.ndarray) else field for field in scope]
    watch = Watch(time_limit)
    worker = Worker(Scope(*fields), bound, results, watch)  # on copies, as arrays arrive read-only
    watch.load(worker.explorer.kernel)
    left = list(subtrees)

    def work() -> None:
        spent = 0
        while spent < budget and not watch.is_late and (left or not worker.is_idle):
            if worker.is_idle:
                worker.explorer.take(left.pop())
            spent += worker.run(SLICE)

    watch.run(work)
    return _Outcome(worker.results, left + worker.explorer.give_all(), worker.n_visited)


class _Dispatcher:
    """Deals a team's subtrees to tasks, and gathers what those return."""

    def __init__(self, team: Team, client: Any, watch: Watch) -> None:
        self._distributed = import_extra("distributed", "dask")
        self._team = team
        self._client = client
        self._watch = watch
        self._n_slots = max(sum(client.nthreads().values()), 1)
        self.running: dict[Any, list[Subtree]] = {}

    def send(self) -> None:
        """Keep every slot busy, with one task to spare."""
        team = self._team
        while team.waiting and len(self.running) <= self._n_slots:
            budget = _LONG_TASK if len(team.waiting) > _PLENTY * self._n_slots else _SHORT_TASK
            n_shares = max(2, self._n_slots + 1 - len(self.running))
            given = team.waiting[::n_shares]
            del team.waiting[::n_shares]
            task = partial(_task, team.scope, team.bound, own_copy(team.results), given, budget, self._watch.time_left)
            self.running[self._client.submit(task, pure=False)] = given

    def receive(self) -> None:
        """Wait a moment for some task to end."""
        with self._client.as_current(), contextlib.suppress(TimeoutError):
            self._distributed.wait(list(self.running), timeout=2 * TICK, return_when="FIRST_COMPLETED")
        for future in list(self.running):
            if future.done():
                outcome = future.result()
                del self.running[future]
                absorb(self._team.results, own_copy(outcome.results))
                self._team.waiting += outcome.left
                self._team.n_visited_elsewhere += outcome.n_visited


def run_on_cluster(team: Team, client: Any, watch: Watch) -> None:
    """As `Team.run` without a budget. A task that has not returned soon after the time is up is given up."""
    team.empty_stacks()
    dispatcher = _Dispatcher(team, client, watch)
    try:
        while (team.waiting or dispatcher.running) and not watch.is_late:
            dispatcher.send()
            dispatcher.receive()
            watch.tick()
        while dispatcher.running and watch.time_left > -_PATIENCE:
            dispatcher.receive()
    finally:
        client.cancel(list(dispatcher.running))
    for given in dispatcher.running.values():
        team.waiting += given
