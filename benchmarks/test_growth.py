"""Ten times the rows should cost about ten times the time, and the memory of the results alone."""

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
}


@pytest.fixture(scope="module")
def sizes():
    tables = [
        normal(n, 6, levels=(7,)).arrow().append_column("key", pa.array(np.arange(n) % 999)) for n in (10**6, 10**7)
    ]
    return [(fm.lm("y ~ . - key", table), table) for table in tables]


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


@pytest.mark.parametrize("name", CALLS)
def test_from_one_million_rows_to_ten(name, sizes, note):
    (seconds, peak), (more_seconds, more_peak) = (cost(lambda size=size: CALLS[name](*size)) for size in sizes)
    note(f"{name}, 1M to 10M rows: {more_seconds / seconds:.1f}x the time; {peak >> 20} MB, then {more_peak >> 20} MB")
    assert more_seconds < 15 * seconds and more_peak < 11 * peak + 2**20
