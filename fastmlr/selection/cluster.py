"""Run an exact search on Dask workers.

Each task searches one subtree for a short while, from the best models known when it was sent, and returns
what it found and what it left. A task is a pure function, so a lost worker costs only its time.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmlr.errors import import_extra
from fastmlr.selection.workers import SLICE, Subtree, Worker, absorb, own_copy
from fastmlr_kernels.search.results import Results
from fastmlr_kernels.search.scope import Scope

_SLICES_A_TASK = 50  # about half a second


def _search(scope: Scope, results: Results, subtrees: list[Subtree], slices: int) -> tuple[Results, list[Subtree], int]:
    scope = Scope(*(np.array(field) if isinstance(field, np.ndarray) else field for field in scope))  # type: ignore[arg-type]
    results = results._replace(times=np.array(results.times), plus=np.array(results.plus))  # they arrive read-only
    worker, left, budget = (
        Worker(scope, results, max(each.highest for each in subtrees)),
        list(subtrees),
        slices * SLICE,
    )
    while budget > 0 and (worker.top >= 0 or left):
        if worker.top < 0:
            worker.take(left.pop())
        budget -= worker.run(min(budget, SLICE), np.zeros(1, np.int64))
    return worker.results, left + worker.give_all(), worker.visited


def search_on_cluster(
    first: Worker, results: Results, client: Any, deadline: float, report: Callable[[int], None]
) -> None:
    """As `search_on_threads`."""
    absorb(results, first.results)
    waiting, running, visited = first.give_all(), set[Any](), first.visited
    distributed, slots = import_extra("distributed", "dask"), max(sum(client.nthreads().values()), 1)
    try:
        while running or (waiting and time.monotonic() < deadline):
            while waiting and len(running) <= slots and time.monotonic() < deadline:
                share = max(2, slots + 1 - len(running))
                # Short tasks at first, until there are enough subtrees to go round.
                slices, given = _SLICES_A_TASK if len(waiting) > 8 * slots else 3, waiting[::share]
                del waiting[::share]
                task = functools.partial(_search, first.scope, own_copy(results), given, slices)
                running.add(client.submit(task, pure=False))
            with client.as_current():
                done, running = distributed.wait(running, return_when="FIRST_COMPLETED") if running else ((), running)
            for future in done:
                found, left, count = future.result()
                absorb(results, own_copy(found))
                waiting, visited = waiting + left, visited + count
            report(visited)
    finally:
        client.cancel(list(running))
    if waiting:
        first.abandon(waiting)
        absorb(results, first.results)
