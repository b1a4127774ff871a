"""The first run: the command that compiles every kernel, and the use of spare cores by the others."""

import contextlib
from typing import Annotated, Literal

import typer

from fastmlr.cli.output import print_text
from fastmlr.errors import FastmlrError

Work = Literal["fit", "steps", "exact search", "local search"]


def _cores(threads: int | None) -> int:
    from fastmlr.threads import usable_cores

    if threads is None:
        return usable_cores()
    return min(threads, usable_cores())


def compiling_for(work: Work, threads: int | None) -> contextlib.AbstractContextManager[None]:
    """While this process compiles the kernels that read the rows, others compile those that the work needs next."""
    from fastmlr_kernels import ahead

    jobs = {
        "fit": [ahead.SOLVING + ahead.RESIDUALS],
        "steps": [ahead.SOLVING + ahead.STEPPING, ahead.RESIDUALS],
        "exact search": [ahead.EXACT_SEARCH, ahead.SOLVING, ahead.RESIDUALS],
        "local search": [ahead.LOCAL_SEARCH, ahead.SOLVING, ahead.RESIDUALS],
    }
    return ahead.compiling_ahead(jobs[work], _cores(threads))


def compile_kernels(
    threads: Annotated[int | None, typer.Option(help="How many at once: by default, one for each core.")] = None,
) -> None:
    """Compile every kernel now, so that no later run waits.

    Run it when building an image. The result serves this model of CPU, and may then be read-only.

    \b
    Example:
      fastmlr compile
    """
    from fastmlr_kernels.ahead import compile_all
    from fastmlr_kernels.cache import announce_compiling
    from fastmlr_kernels.compilers import all_kernels, kernel_named, uncached
    from fastmlr_kernels.internals import target

    if threads is not None and threads < 1:
        raise FastmlrError(f"--threads must be at least 1, not {threads}.")
    names = all_kernels()
    lacking = uncached(names)
    if any(kernel_named(name).code_file().folder is None for name in lacking):
        raise FastmlrError("There is nowhere to keep compiled kernels. Set NUMBA_CACHE_DIR to a writable folder.")
    if lacking:
        announce_compiling()
        compile_all(lacking, _cores(threads))
    for name in uncached(lacking):
        folder = kernel_named(name).code_file().folder
        raise FastmlrError(f"The compiled kernels could not be written in {folder}. Is its disk full?")
    _, cpu, _ = target()
    print_text(f"All {len(names)} kernels are ready for this CPU ({cpu}); {len(lacking)} had to be compiled.")
