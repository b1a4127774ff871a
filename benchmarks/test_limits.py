"""Input at each documented limit works, and input past it is refused quickly. Both have a cap on their memory."""

import functools
import multiprocessing
import time

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from benchmarks.tools import scratch
from fastmlr_kernels import jit
from fastmlr_kernels.compilers import all_kernels, kernel_named

resource = pytest.importorskip("resource")

QUICK_SECONDS = 10
GIGABYTES_TO_REFUSE = 4
GIGABYTES_TO_WORK = 12


def numbers(n_rows, n_columns=1, **more):
    rng = np.random.default_rng(0)
    names = ["y", *(f"x{j}" for j in range(n_columns))]
    return {name: rng.standard_normal(n_rows) for name in names} | more


def levels(n_rows, n_levels):
    return np.arange(n_rows) % n_levels


def absorbing(n_levels):
    n_rows = n_levels + 1000
    return fm.lm("y ~ x0 | g", numbers(n_rows, g=levels(n_rows, n_levels)))


def beside_a_factor(n_absorbed, n_levels):
    n_rows = 2 * n_absorbed
    return fm.lm("y ~ factor(h) | g", numbers(n_rows, g=np.arange(n_rows) // 2, h=levels(n_rows, n_levels)))


def with_levels(n_levels, n_rows=30_000):
    return fm.lm("y ~ factor(g)", numbers(n_rows, g=levels(n_rows, n_levels)))


def wide_groups(n_groups, n_columns):
    return fm.lm_many("y ~ .", numbers(n_groups, n_columns, k=np.arange(n_groups)), by="k")


def clustered(n_ways):
    ways = {f"c{k}": levels(10_000, k + 20) for k in range(n_ways)}
    return fm.robust(fm.lm("y ~ x0", numbers(10_000, **ways)), cluster=list(ways))


def with_a_long_row(megabytes):
    path = scratch("long.csv")
    path.write_text("y,x0,note\n1,2,a\n2,3," + "b" * int(megabytes * 2**20) + "\n4,4,c\n")
    return fm.lm("y ~ x0", path)


def nested(depth):
    return fm.lm("y ~ x0", numbers(100), where="(" * depth + "x0 > 0" + ")" * depth)


def with_frequency(count):
    return fm.lm("y ~ x0 | g", numbers(100, g=levels(100, 5)), frequencies=np.full(100, count))


def among_text(n_levels):
    names = pa.array([f"{k:07}" for k in range(n_levels)] * 2)
    return fm.lm("y ~ x0 | g", numbers(2 * n_levels, g=names)).add_rows(numbers(9, g=np.arange(9)))


def pairs_of(n_levels):
    return fm.means(with_levels(n_levels), "g").pairs(adjust="none")


def means_on_a_grid(n_values):
    at = {name: list(range(n_values)) for name in ("x0", "x1", "x2")}
    return fm.means(fm.lm("y ~ .", numbers(50, 3)), "x0", by=["x1", "x2"], at=at)


def with_breaks(count):
    breaks = ", ".join(map(str, np.linspace(-9, 9, count).tolist()))
    return fm.lm(f"y ~ cut(x0, c({breaks}))", numbers(9000))


def searched(**options):
    return fm.best_subsets(fm.lm("y ~ .", numbers(200, 15)), **options)


AT_THE_LIMIT = {
    "absorbed levels": functools.partial(absorbing, 20_000_000),
    "absorbed levels x columns": functools.partial(beside_a_factor, 1_000_000, 265),
    "columns": functools.partial(with_levels, 9998),
    "ways of clustering": functools.partial(clustered, 6),
    "a row of text": functools.partial(with_a_long_row, 63),
    "nesting": functools.partial(nested, 98),
    "a frequency": functools.partial(with_frequency, 2**40),
    "text against numbers": functools.partial(among_text, 100_000),
    "pairs of means": functools.partial(pairs_of, 560),
    "breaks": functools.partial(with_breaks, 1000),
    "n_best": functools.partial(searched, n_best=10_000, criterion="aic"),
}

PAST_THE_LIMIT = {
    "absorbed levels": functools.partial(absorbing, 20_000_001),
    "absorbed levels x columns": functools.partial(beside_a_factor, 1_000_000, 300),
    "absorbed levels x many columns": functools.partial(beside_a_factor, 1_000_000, 9000),
    "columns": functools.partial(with_levels, 10_001),
    "a level for each row": functools.partial(with_levels, 3_000_000, 3_000_000),
    "groups x columns": functools.partial(wide_groups, 30_000, 100),
    "a group's levels": lambda: fm.lm_many(
        "y ~ factor(g)", numbers(10**6, g=np.arange(10**6), k=levels(10**6, 200)), by="k"
    ),
    "a window's levels": lambda: fm.rolling("y ~ factor(g)", numbers(10**6, g=levels(10**6, 5000)), window=100),
    "ways of clustering": functools.partial(clustered, 7),
    "a row of text": functools.partial(with_a_long_row, 200),
    "nesting": functools.partial(nested, 50_000),
    "a condition's length": lambda: fm.lm("y ~ x0", numbers(9), where="x0 > 0 & " * 30_000 + "x0 > 0"),
    "terms of a scope": lambda: fm.scope("y ~ .^9", numbers(50, 200)),
    "a frequency": functools.partial(with_frequency, 2**40 + 1),
    "text against numbers": functools.partial(among_text, 100_001),
    "pairs of means": functools.partial(pairs_of, 570),
    "a grid of means": functools.partial(means_on_a_grid, 2000),
    "breaks": functools.partial(with_breaks, 1002),
    "n_best": functools.partial(searched, n_best=10_001),
    "folds of a search": functools.partial(searched, criterion="cv", folds=1001),
}


def _capped(call, gigabytes, connection):
    resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30, gigabytes << 30))
    began = time.perf_counter()
    outcome = "worked"
    try:
        call()
    except fm.FastmlrError as error:
        outcome = f"refused: {error}"
    except Exception as error:
        outcome = repr(error)
    connection.send((outcome, time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10))


@pytest.fixture(scope="module")
def in_a_child():
    """in_a_child(call, gigabytes) gives what happened, the seconds, and the peak in MB."""
    jit.load(*map(kernel_named, all_kernels()))

    def run(call, gigabytes):
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        child = context.Process(target=_capped, args=(call, gigabytes, theirs))
        child.start()
        theirs.close()
        try:
            assert ours.poll(10 * QUICK_SECONDS), "It is still running."
            return ours.recv()
        finally:
            child.kill()
            child.join()

    return run


@pytest.mark.parametrize("name", AT_THE_LIMIT)
def test_at_the_limit(name, in_a_child, note):
    outcome, seconds, megabytes = in_a_child(AT_THE_LIMIT[name], GIGABYTES_TO_WORK)
    note(f"{name}, at the limit: {seconds:.1f} s and {megabytes:,} MB")
    assert outcome == "worked"


@pytest.mark.parametrize("name", PAST_THE_LIMIT)
def test_past_the_limit(name, in_a_child, note):
    outcome, seconds, megabytes = in_a_child(PAST_THE_LIMIT[name], GIGABYTES_TO_REFUSE)
    note(f"{name}, past the limit: {seconds:.1f} s and {megabytes:,} MB, {outcome[:100]}")
    assert outcome.startswith("refused")
    assert seconds < QUICK_SECONDS
