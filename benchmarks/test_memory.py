"""Peak memory, each in a process of its own. Linux only."""

import subprocess
import sys

import pytest
from pyarrow import parquet

from benchmarks import levels
from benchmarks.scaling import files
from benchmarks.tools import scratch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
PRELUDE = """
import re, sys, numpy as np, fastmlr as fm
def megabytes(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
"""


def measure(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script, *arguments], capture_output=True, text=True, check=True
    )
    return int(done.stdout)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_ten_times_the_rows(suffix, note):
    script = "fm.lm('y ~ .', sys.argv[1]).tidy(); print(megabytes('VmHWM'))"
    small, large = (measure(script, files(suffix, 10, count)) for count in (1, 10))
    note(f"{suffix}, 20 predictors: peak {small} MB at 10M rows, {large} MB at 100M")
    assert small < 600 and large < 1.15 * small


def test_a_report_on_ten_million_rows(note):
    script = "fm.report(fm.lm('y ~ .', sys.argv[1]), sys.argv[2]); print(megabytes('VmHWM'))"
    small, large = (measure(script, files("parquet", millions, 1), scratch("page.html")) for millions in (4, 10))
    note(f"report from Parquet: peak {small} MB at 4M rows, {large} MB at 10M")
    assert large < 1.25 * small


@pytest.mark.parametrize(
    "call", ["fm.lm_fit(X, y)", "fm.lm('y ~ a * b + log(abs(a))', dict(y=y, a=X[:, 0], b=X[:, 1]))"]
)
def test_a_fit_never_builds_the_design(call, note):
    script = f"""
for n in 99, 10_000_000:
    X, y = np.random.default_rng(0).normal(size=(n, 10)), np.random.default_rng(1).normal(size=n)
    before = megabytes('VmRSS')
    {call}
print(megabytes('VmHWM') - before)"""
    note(f"{call} on 10M rows: {(extra := measure(script))} MB more")
    assert extra < 50


def test_a_factor_of_thousands_of_levels(note):
    path = scratch("flights.parquet")
    parquet.write_table(levels.flights(), path)
    peak = measure("fm.lm(sys.argv[1], sys.argv[2]).tidy(); print(megabytes('VmHWM'))", levels.FORMULA, path)
    note(f"flights by aircraft, from Parquet: peak {peak} MB")
    assert peak < 500


def test_ten_thousand_fits(note):
    script = """
rng = np.random.default_rng(0)
for k in range(12_000):
    before = megabytes('VmRSS') if k == 2000 else k < 2000 or before
    data = {'y': rng.normal(size=300), f'x{k}': rng.normal(size=300), 'g': rng.choice(list('abc'), 300)}
    fm.lm(f'y ~ poly(x{k}, 2) + g', data).summary()
print(megabytes('VmRSS') - before)"""
    note(f"10,000 different fits: {(growth := measure(script))} MB more")
    assert growth < 5
