"""An ordered map on a pool of Python threads. Numba's own pool is not safe under threads or fork."""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from fastmlr.cpu_quota import quota_in_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_A_THREAD = 2  # under way at once: enough to keep it busy, and few enough to bound memory


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if a container's quota would not keep them busy."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    quota = quota_in_cores()
    if quota is None:
        return cores
    return min(cores, quota)


@functools.lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="fastmlr")


def ordered_map(function: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None) -> Iterator[Result]:
    """map(function, tasks), on this many threads or else one for each core. A single task runs on the caller's."""
    tasks = iter(tasks)
    first_two = list(itertools.islice(tasks, 2))
    tasks = itertools.chain(first_two, tasks)
    if len(first_two) < 2:
        threads = 1
    elif threads is None:
        threads = usable_cores()
    if threads == 1:
        yield from map(function, tasks)
    else:
        yield from _threaded_map(function, tasks, threads)


def _threaded_map(function: Callable[[Task], Result], tasks: Iterator[Task], threads: int) -> Iterator[Result]:
    pool = _pool(threads, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > _TASKS_A_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # A running task reads buffers that the caller may be about to free.
        running = [future for future in pending if not future.cancel()]
        wait(running)
