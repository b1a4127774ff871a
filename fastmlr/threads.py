"""An ordered map on a pool of Python threads. Numba's own pool is not safe under threads or fork."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, TypeVar

from fastmlr.cpu_quota import quota_in_cores

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_A_THREAD = 2  # under way at once: enough to keep it busy, and few enough to bound memory
_PATIENCE = 0.25  # seconds for which a caller waits for the pool to begin a task, before it does the task itself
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
    """map(function, tasks), on this many threads or else one for each core.

    A single task runs on the caller's thread. So does a map within another's task, since the pool is busy with that.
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


class _Pending(NamedTuple, Generic[Result]):
    call: Callable[[], Result]
    future: Future[Result]

    def result(self) -> Result:
        """The pool's threads may all be waiting for a lock that the caller holds, so the caller never relies on one."""
        try:
            self.future.exception(_PATIENCE)
        except TimeoutError:
            if self.future.cancel():
                return self.call()
        return self.future.result()


def _submitted(pool: ThreadPoolExecutor, call: Callable[[], Result]) -> _Pending[Result]:
    try:
        return _Pending(call, pool.submit(call))
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    # Python closes every pool when the main thread ends, though the user's other threads go on.
    done: Future[Result] = Future()
    done.set_result(call())
    return _Pending(call, done)


def _threaded_map(function: Callable[[Task], Result], tasks: Iterator[Task], threads: int) -> Iterator[Result]:
    pool = _pool(threads, os.getpid())
    pending: deque[_Pending[Result]] = deque()

    def oldest_result() -> Result:
        result = pending[0].result()  # it stays pending meanwhile, in case of Ctrl-C
        pending.popleft()
        return result

    try:
        for task in tasks:
            pending.append(_submitted(pool, functools.partial(function, task)))
            if len(pending) > _TASKS_A_THREAD * threads:
                yield oldest_result()
        while pending:
            yield oldest_result()
    finally:
        # A running task reads buffers that the caller may be about to free.
        running = [each.future for each in pending if not each.future.cancel()]
        wait(running)
