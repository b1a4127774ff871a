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

from fastmlr.errors import FastmlrError
from fastmlr_kernels import jit

Task = Callable[[], object]

TICK = 0.02  # seconds between looks at the clock
_LEAST_TIME = 0.1  # allowed for finding first models, whatever the limit
_GRACE = 0.2  # allowed after that, for fitting those models and bounding what is left


class OutOfTime(FastmlrError):
    """The time limit has ended a step that cannot give a part of its result."""

    def __init__(self, message: str = "No model was found in the time allowed.") -> None:
        super().__init__(message)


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
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    @property
    def time_left(self) -> float:
        return self._time_limit - self.elapsed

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
        jit.load(*kernels)
        self._start += time.monotonic() - began

    def tick(self) -> None:
        """Raise the flags that are due; and on the caller's thread, report."""
        overrun = self.elapsed - max(self._time_limit, _LEAST_TIME)
        if overrun > 0:
            self.hurry[0] = 1
        if overrun > _GRACE:
            self.halt[0] = 1
        if self.report is not None and threading.get_ident() == self._caller:
            self.report()

    def require_grace(self) -> None:
        """For set-up, without which there is no model at all."""
        self.tick()
        if self.is_halted:
            raise OutOfTime

    def require_time(self) -> None:
        """For set-up that a search can end without."""
        self.tick()
        if self.hurry[0]:
            raise OutOfTime

    def _halting_on_error(self, work: Callable[..., object], *arguments: Any) -> None:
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
