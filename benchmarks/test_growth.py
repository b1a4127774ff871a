"""Ten times the rows should cost about ten times the time, and the memory of the results alone."""

import functools
import time
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from benchmarks.fitting import normal

CALLS = {
    "lm": lambda fit, table: fm.lm("y ~ x0 * g0 + log(abs(x1))", table),
    "influence": lambda fit, table: fm.influence(fit),
    "influence, top 10": lambda fit, table: fm.influence(fit, top=10),
    "check": lambda fit, table: fm.check(fit),
    "clustered errors": lambda fit, table: fm.robust(fit, cluster="key"),
    "cross_validate": lambda fit, table: fm.cross_validate(fit),
    "predict_interval": lambda fit, table: fit.predict_interval(table),
    "lm_many": lambda fit, table: fm.lm_many("y ~ x0 + x1", table, by="key").tidy(),
    "rolling": lambda fit, table: fm.rolling("y ~ x0 + x1", table, window=100),
    "stepwise": lambda fit, table: fm.stepwise(fit),
    "where": lambda fit, table: fm.lm("y ~ x0 + g0", table, where="x1 > 0 & key != 7"),
    "frequencies": lambda fit, table: fm.lm("y ~ x0 + g0", table, frequencies="key"),
    "absorbed, one factor": lambda fit, table: fm.lm("y ~ x0 + x1 | worker", table),
    "absorbed, two factors, clustered": lambda fit, table: fm.robust(
        fm.lm("y ~ x0 + x1 | worker + key", table), cluster="worker"
    ),
    "groups' predict": lambda fit, table: fm.lm_many("y ~ x0 + x1", table, by="firm").predict(table),
    "rolling by group": lambda fit, table: fm.rolling("y ~ x0 + x1", table, window=20, by="firm", order="worker"),
    "boxcox": lambda fit, table: fm.boxcox(fm.lm("exp(y / 9) ~ x0 + x1 + g0", table)),
    "evaluate": lambda fit, table: fm.evaluate(fit, table, by="key"),
    "scope": lambda fit, table: fm.best_subsets(fm.scope("y ~ (x0 + x1 + x2 + g0)^2", table)),
}


def with_keys(n):
    """`key` has as many values at any size. Workers and firms grow in number with the rows."""
    row = np.arange(n)
    table = normal(n, 6, levels=(7,)).arrow()
    for name, values in ("key", row % 999), ("worker", row // 10), ("firm", row % (n // 100)):
        table = table.append_column(name, pa.array(values))
    return table


@pytest.fixture(scope="module")
def sizes():
    return [(fm.lm("y ~ . - key - worker - firm", table), table) for table in map(with_keys, (10**6, 10**7))]


def cost(call):
    """(seconds, peak bytes of NumPy and Python objects)."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def require_in_step(name, smaller, larger, note):
    seconds, peak = cost(smaller)
    more_seconds, more_peak = cost(larger)
    note(f"{name}: {more_seconds / seconds:.1f}x the time; {peak >> 20} MB, then {more_peak >> 20} MB")
    assert more_seconds < 15 * seconds
    spare_room = 3 if name.startswith("absorbed") else 1  # a table of levels triples, but its spare rows stay unwritten
    assert more_peak < 11 * spare_room * peak + 2**20


@pytest.mark.parametrize("name", CALLS)
def test_from_one_million_rows_to_ten(name, sizes, note):
    smaller, larger = (functools.partial(CALLS[name], *size) for size in sizes)
    require_in_step(f"{name}, 1M to 10M rows", smaller, larger, note)


def means_of(n_values):
    fit = fm.lm("y ~ .", normal(10_000, 6, levels=(7,)).arrow())
    at = {"x0": np.linspace(-1, 1, n_values).tolist()}
    return lambda: fm.means(fit, "x0", by="g0", at=at)


def importance_of(n_orders):
    fit = fm.lm("y ~ .", normal(10_000, 40).arrow())
    return lambda: fm.importance(fit, orders=n_orders)


def scope_of(n_columns):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, n_columns))
    y = X[:, :3].sum(axis=1) + rng.standard_normal(500)
    return lambda: fm.stepwise(fm.scope(X, y), direction="forward", max_size=3)


# These read no rows, or few, so something else grows. Each has its smaller size.
BY_OTHER_SIZES = {
    "means, by their number": (means_of, 1000),
    "importance, by its orders": (importance_of, 2000),
    "scope, by its columns": (scope_of, 5000),
}


@pytest.mark.parametrize("name", BY_OTHER_SIZES)
def test_ten_times_the_question(name, note):
    prepare, size = BY_OTHER_SIZES[name]
    require_in_step(f"{name}, {size:,} to {10 * size:,}", prepare(size), prepare(10 * size), note)
