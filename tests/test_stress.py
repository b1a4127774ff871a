"""Threads, processes, caches and interrupts: no crash, hang or wrong number."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from tests.support import ROOT, mixed_data

pytestmark = pytest.mark.process

N_ROWS = 60_000  # enough for several slices
DATA = mixed_data(0, N_ROWS, gaps=0.01)
DATA["worker"] = np.arange(N_ROWS) // 6
DATA["firm"] = np.random.default_rng(0).integers(50, size=N_ROWS)
WIDE = np.random.default_rng(0).normal(size=(60, 150))


def panel():
    return fm.lm("y ~ a + log(w) | worker + firm", DATA, weights="w")


def groups():
    return fm.lm_many("y ~ a + g", DATA, by="firm")


def positive():
    return fm.lm("w ~ a + b + g", DATA)


CALLS = {
    "lm": lambda: fm.lm("y ~ a * g + log(w)", DATA).tidy()["se"],
    "where": lambda: fm.lm("y ~ a", DATA, where="g != 'q'", frequencies="firm").tidy()["se"],
    "influence": lambda: fm.influence(fm.lm("y ~ a + b", DATA), top=3)["cooks_d"],
    "robust": lambda: fm.robust(fm.lm("y ~ a + b", DATA), lags=2).tidy()["se"],
    "cross_validate": lambda: fm.cross_validate(fm.lm("y ~ a + b", DATA))["mse"],
    "best_subsets": lambda: fm.best_subsets(fm.lm("y ~ (a + b + c + g + h)^2", DATA)).table["rss"],
    "stepwise": lambda: fm.stepwise(fm.lm("y ~ (a + b + c + g + h)^2", DATA)).table["rss"],
    "scope": lambda: fm.best_subsets(fm.scope(WIDE[:, 1:], WIDE[:, :3].sum(axis=1) * 9), max_size=2).table["rss"],
    "absorbed": lambda: fm.robust(panel(), cluster=["worker", "firm"]).tidy()["se"],
    "groups": lambda: fm.robust(groups()).predict_interval(DATA)["se"],
    "saved groups": lambda: pickle.loads(pickle.dumps(groups())).add_rows(DATA).tidy()["se"],
    "searched groups": lambda: fm.best_subsets(groups()).tidy()["se"],
    "rolling": lambda: fm.rolling("y ~ a", DATA, window=9, by="firm", order="worker")["a"],
    "predict": lambda: fm.lm("y ~ b + g", DATA).predict_interval(DATA)["se"],
    "means": lambda: fm.means(positive(), "g").pairs()["se"],
    "importance": lambda: fm.importance(positive())["r2"],
    "boxcox": lambda: fm.boxcox(positive())["loglik"],
    "evaluate": lambda: fm.evaluate(positive(), DATA, by="h")["rmse"],
}


@pytest.fixture(scope="module")
def is_as_usual():
    """is_as_usual(name) makes that call, and says whether its result has every bit of one that was made alone."""
    expected = {name: call() for name, call in CALLS.items()}
    return lambda name: np.array_equal(CALLS[name](), expected[name], equal_nan=True)


def test_calls_from_many_threads(is_as_usual):
    names = list(CALLS) * 2
    with ThreadPoolExecutor(12) as pool:
        outcomes = zip(names, pool.map(is_as_usual, names), strict=True)
    assert [name for name, is_same in outcomes if not is_same] == []


@pytest.mark.parametrize("fitted", [panel, groups])
def test_threads_that_share_a_fresh_model(fitted):
    uses = [lambda fit: fit.predict(DATA), lambda fit: fit.residuals(), lambda fit: fm.robust(fit).tidy()["se"]]
    expected = [use(fitted()) for use in uses]
    shared = fitted()
    with ThreadPoolExecutor(9) as pool:
        found = list(pool.map(lambda use: use(shared), uses * 3))
    np.testing.assert_equal(found, expected * 3)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_can_be_interrupted_and_made_again(name, is_as_usual, interrupt):
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.013)
        for _ in range(1000):
            CALLS[name]()
    assert is_as_usual(name)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_every_call_after_a_fork(is_as_usual):
    def check_all():
        assert [name for name in CALLS if not is_as_usual(name)] == []

    child = multiprocessing.get_context("fork").Process(target=check_all)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_a_long_stream_can_be_interrupted(interrupt):
    (batch,) = pa.table(DATA).to_batches()
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.1)
        fm.lm("y ~ a + g", pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch, 15_000)))


FIT = """
import numpy as np, fastmlr as fm
def slope(_=None):
    x = np.arange(600_000.0)
    return round(fm.lm_fit(x, 3 * x + np.cos(x), threads=2).coef["x0"], 6)
"""


# Every kernel is kept in the same way, so these compile only two small ones.
NUMBERING = """
import numpy as np
from fastmlr.data.identifiers import Identifiers, Keys
print(*Identifiers().add(Keys(np.array([7, 3, 7]))))
"""


def start(script, folder, **variables):
    path = folder / "script.py"
    if not path.exists():
        path.write_text(script)
    options = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=folder)
    return subprocess.Popen([sys.executable, path], env=os.environ | variables, **options)


@pytest.mark.parametrize("method", ["spawn", *["fork"] * hasattr(os, "fork")])
def test_child_processes(method, tmp_path):
    script = f"""{FIT}
if __name__ == "__main__":
    import multiprocessing
    before = slope()
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(before, *pool.map(slope, range(3)), slope())"""
    assert start(script, tmp_path).communicate(timeout=200)[0].split() == ["3.0"] * 5


def test_processes_that_compile_at_once(tmp_path):
    def launch():
        return start(NUMBERING, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    assert [process.communicate(timeout=300)[0] for process in [launch(), launch(), launch()]] == ["0 1 0\n"] * 3
    assert launch().communicate(timeout=100) == ("0 1 0\n", "")


@pytest.mark.skipif(sys.platform == "win32", reason="no variable moves the user's cache folder there")
def test_an_install_with_nowhere_to_write(tmp_path):
    """A file in each folder's place stops even the superuser."""
    kernels = tmp_path / "fastmlr_kernels"
    shutil.copytree(ROOT / "kernels" / kernels.name, kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (blocked := kernels / "__pycache__").touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    out, err = start(NUMBERING, tmp_path, **variables).communicate(timeout=200)
    assert out == "0 1 0\n"
    assert "compiling" in err
    assert not list(tmp_path.rglob("*.nbc"))
