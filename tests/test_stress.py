"""Threads, processes, caches and interrupts: no crash, hang or wrong number."""

import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from tests.support import ROOT, mixed_data

DATA = mixed_data(0, 150_000, gaps=0.01)
CALLS = {
    "lm": lambda: fm.lm("y ~ a * g + log(w)", DATA).tidy()["se"],
    "influence": lambda: fm.influence(fm.lm("y ~ a + b", DATA), top=3)["cooks_d"],
    "robust": lambda: fm.robust(fm.lm("y ~ a + b", DATA), lags=2).tidy()["se"],
    "cross_validate": lambda: fm.cross_validate(fm.lm("y ~ a + b", DATA))["mse"],
    "best_subsets": lambda: fm.best_subsets(fm.lm("y ~ (a + b + c + g + h)^2", DATA)).table["rss"],
    "stepwise": lambda: fm.stepwise(fm.lm("y ~ (a + b + c + g + h)^2", DATA)).table["rss"],
    "lm_many": lambda: fm.lm_many("y ~ a", DATA, by="h").tidy()["se"],
    "rolling": lambda: fm.rolling("y ~ a", DATA, window=9)["a"][-9:],
    "predict": lambda: fm.lm("y ~ b + g", DATA).predict_interval(DATA)["se"],
}


def test_calls_from_many_threads():
    expected = {name: call() for name, call in CALLS.items()}
    with ThreadPoolExecutor(12) as pool:
        for name, found in pool.map(lambda name: (name, CALLS[name]()), list(CALLS) * 3):
            assert np.array_equal(found, expected[name]), name


@pytest.mark.parametrize("name", CALLS)
def test_a_call_can_be_interrupted_and_made_again(name, interrupt):
    expected = CALLS[name]()
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.013)
        for _ in range(1000):
            CALLS[name]()
    assert np.array_equal(CALLS[name](), expected)


def test_a_long_stream_can_be_interrupted(interrupt):
    (batch,) = pa.table(DATA).to_batches()
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.1)
        fm.lm("y ~ a + g", pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch, 5000)))


FIT = """
import numpy as np, fastmlr as fm
def slope(_=None):
    x = np.arange(600_000.0)
    return round(fm.lm_fit(x, 3 * x + np.cos(x), threads=2).coef["x0"], 6)
"""


def start(script, folder, **variables):
    (path := folder / "script.py").exists() or path.write_text(FIT + script)
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=folder)
    return subprocess.Popen([sys.executable, path], env=os.environ | variables, **options)


@pytest.mark.process
@pytest.mark.parametrize("method", ["spawn", *["fork"] * hasattr(os, "fork")])
def test_child_processes(method, tmp_path):
    script = f"""
if __name__ == "__main__":
    import multiprocessing
    before = slope()
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(before, *pool.map(slope, range(3)), slope())"""
    assert start(script, tmp_path).communicate(timeout=200)[0].split() == ["3.0"] * 5


@pytest.mark.process
def test_processes_that_compile_at_once(tmp_path):
    def launch():
        return start("print(slope())", tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    assert [process.communicate(timeout=300)[0] for process in [launch(), launch(), launch()]] == ["3.0\n"] * 3
    assert launch().communicate(timeout=100) == ("3.0\n", "")


@pytest.mark.process
@pytest.mark.skipif(sys.platform == "win32", reason="no variable moves the user's cache folder there")
def test_an_install_with_nowhere_to_write(tmp_path):
    """A file in each folder's place stops even the superuser."""
    kernels = tmp_path / "fastmlr_kernels"
    shutil.copytree(ROOT / "kernels" / kernels.name, kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := kernels / "__pycache__").touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    out, err = start("print(slope())", tmp_path, **variables).communicate(timeout=200)
    assert out == "3.0\n"
    assert "compiling" in err
    assert not list(tmp_path.rglob("*.nbc"))
