"""Which kernels to compile on which core: those that a command is about to need, or all of them."""

import contextlib
import itertools
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import jit
from .compilers import Compiler, kernel_named, uncached

# What a command needs once its rows are read. The kernels of one job share helpers, which a process compiles once.
Job = Sequence[str]
SOLVING = ["cholesky:factorize"]
RESIDUALS = ["rows:evaluate_rows", "products:sum_of_squares"]
STEPPING = ["search.tableau:step", "search.stepping:best_move"]
EXACT_SEARCH = ["search.greedy:greedy_start", "search.dropping.traversal:explore", "search.results:merge_results"]
LOCAL_SEARCH = ["search.local_search:improve"]


class _Ahead:
    """Does nothing until some kernel has to be compiled, so a warm run pays nothing for it."""

    def __init__(self, jobs: Sequence[Job], n_cores: int) -> None:
        self._jobs = jobs
        self._n_spare_cores = n_cores - 1
        self._has_begun = False
        self._given: dict[Compiler, list[Any]] = {}
        self._own: list[Any] = []

    def prepare(self, kernel: Any) -> None:
        if not self._has_begun:
            self._has_begun = True
            if kernel.code_file().folder is not None:  # or no child could hand anything back
                self._share_out(kernel)
        for compiler, kernels in self._given.items():
            if kernel in kernels:
                kernels.clear()  # so that it is waited for once
                while self._own:  # rather than be idle
                    jit.load(self._own.pop())
                compiler.wait()

    def _share_out(self, needed_now: Any) -> None:
        for job in self._jobs:
            names = uncached(job)
            kernels = [kernel_named(name) for name in names]
            if not kernels or needed_now in kernels:
                continue
            if len(self._given) >= self._n_spare_cores:
                self._own += kernels
                continue
            with contextlib.suppress(OSError):  # where no process can be started, this one does it all
                compiler = Compiler()
                self._given[compiler] = kernels
                compiler.begin(names)

    def stop(self) -> None:
        for compiler in self._given:
            compiler.stop()


@contextlib.contextmanager
def compiling_ahead(jobs: Sequence[Job], n_cores: int) -> Iterator[None]:
    """If the block has to compile, each spare core takes one of these jobs, first come first. No child outlives it."""
    ahead = _Ahead(jobs, n_cores)
    jit.BEFORE_COMPILING.append(ahead.prepare)
    try:
        yield
    finally:
        jit.BEFORE_COMPILING.remove(ahead.prepare)
        ahead.stop()


def _module_of(name: str) -> str:
    return name.partition(":")[0]


def compile_all(names: Sequence[str], n_cores: int) -> None:
    """Put these kernels in the cache, a module at a time on each core."""
    jobs = [list(job) for _, job in itertools.groupby(names, _module_of)]
    jobs.sort(key=lambda job: not job[0].startswith("search."))  # the longest go first, so that all end together
    n_children = min(n_cores, len(jobs))
    if n_children > 1:
        _compile_in_children(jobs, n_children)
    jit.load(*map(kernel_named, uncached(names)))


def _compile_in_children(jobs: Sequence[Job], n_children: int) -> None:
    idle: queue.SimpleQueue[Compiler] = queue.SimpleQueue()

    def do(job: Job) -> None:
        compiler = idle.get()
        try:
            compiler.begin(job)
            compiler.wait()
        finally:
            idle.put(compiler)

    # On Ctrl-C the children are stopped first, which ends the threads' waiting.
    with ThreadPoolExecutor(n_children) as pool, contextlib.ExitStack() as children:
        for _ in range(n_children):
            with contextlib.suppress(OSError):  # where no process can be started, this one does it all
                compiler = Compiler()
                children.callback(compiler.stop)
                idle.put(compiler)
        if not idle.empty():
            list(pool.map(do, jobs))
