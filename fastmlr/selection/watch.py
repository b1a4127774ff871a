"""Make a search heed its time limit and Ctrl-C.

Python notices neither while a kernel runs, and one step on a wide scope can take many seconds. So such work runs on
other threads, while the caller's thread keeps the time and raises flags that the kernels' loops read.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from fastmlr_kernels import jit

Task = Callable[[], None]

TICK = 0.02  # seconds between looks at the clock
_LEAST_TIME = 0.1  # allowed for finding first models, whatever the limit
_GRACE = 0.2  # allowed after that, for fitting those models and bounding what is left


class Watch:
    """The clock of one search, which starts when it is made.

    Attributes:
        hurry: A flag for the kernels: the time is up, so list what has been found.
        halt: Another: give up at once.
        is_quick: Whether every kernel call is short. The caller's thread then works too, and ticks between calls.
        report: Called at each tick, to show progress.
    """

    def __init__(self, time_limit: float = math.inf) -> None:
        self._start = time.monotonic()
        self._time_limit = time_limit
        self._caller = threading.get_ident()
        self.hurry = np.zeros(1, np.int64)
        self.halt = np.zeros(1, np.int64)
        self.is_quick = False
        self.report: Task | None = None

    @property
    def time_left(self) -> float:
        return self._start + self._time_limit - time.monotonic()

    @property
    def is_late(self) -> bool:
        """Whether to start no more work."""
        return bool(self.hurry[0]) or self.time_left <= 0

    @property
    def is_halted(self) -> bool:
        return bool(self.halt[0])

    def load(self, *kernels: Callable[..., Any]) -> None:
        """Compile kernels on this thread, where Ctrl-C can stop that, and off the clock."""
        began = time.monotonic()
        getattr(jit, "load", lambda *_: None)(*kernels)  # SHIM
        self._start += time.monotonic() - began

    def tick(self) -> None:
        """Raise the flags that are due; and on the caller's thread, report."""
        overrun = time.monotonic() - self._start - max(self._time_limit, _LEAST_TIME)
        if overrun > 0:
            self.hurry[0] = 1
        if overrun > _GRACE:
            self.halt[0] = 1
        if self.report is not None and threading.get_ident() == self._caller:
            self.report()

    def _halting_on_error(self, work: Callable[..., None], *arguments: Any) -> None:
        try:
            work(*arguments)
        except BaseException:
            self.hurry[0] = 1
            self.halt[0] = 1
            raise

    def run(self, *tasks: Task) -> None:
        """Run the tasks at once. An error in one, or Ctrl-C, halts them all and is then raised."""
        if self.is_quick and len(tasks) == 1:
            tasks[0]()
            return
        with ThreadPoolExecutor(len(tasks), thread_name_prefix="fastmlr-search") as pool:
            self._halting_on_error(self._oversee, pool, tasks)

    def _oversee(self, pool: ThreadPoolExecutor, tasks: Sequence[Task]) -> None:
        elsewhere = tasks[1:] if self.is_quick else tasks
        futures = [pool.submit(self._halting_on_error, task) for task in elsewhere]
        if self.is_quick:
            tasks[0]()
        while wait(futures, TICK).not_done:
            self.tick()
        for future in futures:
            future.result()
