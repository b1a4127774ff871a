"""An ordered map on a pool of Python threads. Numba's own pool is not safe under threads or fork."""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.lru_cache(maxsize=4)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="fastmlr")


def ordered_map(function: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None) -> Iterator[Result]:
    """map(function, tasks), with only a few tasks a thread under way at once."""
    tasks = iter(tasks)
    first_two = list(itertools.islice(tasks, 2))
    tasks = itertools.chain(first_two, tasks)
    count = 1 if len(first_two) < 2 else threads or usable_cores()
    yield from map(function, tasks) if count == 1 else _threaded_map(function, tasks, count)


def _threaded_map(function: Callable[[Task], Result], tasks: Iterator[Task], threads: int) -> Iterator[Result]:
    executor, pending = _pool(threads, os.getpid()), deque[Future[Result]]()
    try:
        for task in tasks:
            pending.append(executor.submit(function, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])
