"""An ordered map on a pool of Python threads. Numba's own pool is not safe under threads or fork."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from fastmlr.cpu_quota import quota_in_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_A_THREAD = 2  # under way at once: enough to keep it busy, and few enough to bound memory
_THREAD_NAME = "fastmlr-pool"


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
    return ThreadPoolExecutor(threads, thread_name_prefix=_THREAD_NAME)


def _is_in_a_pool() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)


def ordered_map(function: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None) -> Iterator[Result]:
    """map(function, tasks), on this many threads or else one for each core. The caller's is one of them.

    A single task runs there alone. So does a map within a task of the pool, which is busy with the outer map.
    """
    tasks = iter(tasks)
    first_two = list(itertools.islice(tasks, 2))
    tasks = itertools.chain(first_two, tasks)
    if len(first_two) < 2 or _is_in_a_pool():
        threads = 1
    elif threads is None:
        threads = usable_cores()
    if threads == 1:
        yield from map(function, tasks)
    else:
        yield from _threaded_map(function, tasks, threads)


class _Job(Generic[Result]):
    """A call that the pool is offered. The caller may take it back, until some thread has begun it."""

    __slots__ = ("_calls", "_future")

    def __init__(self, pool: ThreadPoolExecutor, call: Callable[[], Result]) -> None:
        calls = self._calls = [call]  # the pool's queue keeps a job that was taken back, but must not keep its rows
        try:
            self._future = pool.submit(lambda: calls.pop()())
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            # Python closes every pool when the main thread ends, though the user's other threads go on.
            self._future = Future()

    @property
    def is_done(self) -> bool:
        return self._future.done()

    def do_unless_begun(self) -> None:
        """Any error is kept for the job's turn, so that the first in order is the one raised."""
        if not self._future.cancel():
            return
        self._future = Future()
        try:
            self._future.set_result(self._calls.pop()())
        except Exception as error:
            self._future.set_exception(error)

    def result(self) -> Result:
        return self._future.result()

    def give_up(self) -> None:
        """A running task reads buffers that the caller may be about to free, so it is waited for."""
        if not self._future.cancel():
            wait([self._future])


def _threaded_map(function: Callable[[Task], Result], tasks: Iterator[Task], threads: int) -> Iterator[Result]:
    pool = _pool(threads - 1, os.getpid())
    pending: deque[_Job[Result]] = deque()

    def oldest_result() -> Result:
        """Working meanwhile saves waking a thread, and the pool's may all be waiting for a lock that this one holds."""
        oldest = pending[0]  # it stays pending meanwhile, in case of Ctrl-C
        for job in pending:
            if oldest.is_done:
                break
            job.do_unless_begun()
        result = oldest.result()
        pending.popleft()
        return result

    try:
        for task in tasks:
            pending.append(_Job(pool, functools.partial(function, task)))
            if len(pending) > _TASKS_A_THREAD * threads:
                yield oldest_result()
        while pending:
            yield oldest_result()
    finally:
        for job in reversed(pending):  # the last are those that can still be cancelled
            job.give_up()
