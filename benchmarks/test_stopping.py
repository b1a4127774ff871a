"""`time_limit` and Ctrl-C must act within half a second, wherever in a search they fall. So must Ctrl-C in a fit."""

import _thread
import contextlib
import functools
import signal
import threading
import time

import numpy as np
import pytest

import fastmlr as fm
from benchmarks.panels import SLOPES, panel
from fastmlr_kernels import jit
from fastmlr_kernels.search.local_search import improve
from fastmlr_kernels.search.perspective.fixed import explore_fixed
from fastmlr_kernels.search.perspective.tuned import explore_tuned

PROMISE = 0.5


def beside_factors(*n_levels):
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=40_000) for name in ["y", *(f"x{j}" for j in range(8))]}
    for k, count in enumerate(n_levels):
        data[f"g{k}"] = rng.integers(count, size=40_000).astype(str)
    return fm.lm("y ~ .", data)


def correlated(n, p):
    rng = np.random.default_rng(0)
    return fm.lm_fit(rng.normal(size=(n, p)) + rng.normal(size=(n, 1)), rng.normal(size=n))


def sparse_interactions():
    rng = np.random.default_rng(0)
    data = {f"g{k}": rng.geometric(0.6, 1500).clip(max=4).astype(str) for k in range(9)}
    return fm.lm("y ~ .^2", data | {"y": rng.normal(size=1500)})


SEARCHES = {
    "a wide kept factor": (functools.partial(beside_factors, 2000), {"keep": ["g0"]}),
    "two wide kept factors": (functools.partial(beside_factors, 2000, 500), {"keep": ["g0", "g1"]}),
    "a wide free factor": (functools.partial(beside_factors, 2000), {"criterion": "bic"}),
    "450 columns": (functools.partial(correlated, 2000, 450), {}),
    "3,000 columns": (functools.partial(correlated, 4000, 3000), {"max_size": 8}),
    "2,000 columns by BIC": (functools.partial(correlated, 3000, 2000), {"criterion": "bic"}),
    "500 columns by AIC": (functools.partial(correlated, 1500, 500), {"criterion": "aic"}),
    "local search": (functools.partial(correlated, 3000, 2000), {"criterion": "aic", "exact": False}),
    "more columns than rows": (functools.partial(correlated, 200, 1000), {"max_size": 20}),
    "long lists": (functools.partial(correlated, 500, 90), {"n_best": 10_000}),
    "empty cells": (sparse_interactions, {}),
}


@functools.lru_cache(maxsize=1)
def scope_of(name):
    small = beside_factors(50)
    fm.stepwise(small)
    fm.best_subsets(small, keep=["g0"])
    scope = SEARCHES[name][0]()
    jit.load(improve, explore_fixed, explore_tuned)
    return scope


def seconds_after_ctrl_c(search, delay):
    """0 if the search was over by then."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(delay, _thread.interrupt_main)
    began = time.perf_counter()
    timer.start()
    with contextlib.suppress(KeyboardInterrupt):
        search()
    timer.cancel()
    signal.signal(signal.SIGINT, before)
    return max(time.perf_counter() - began - delay, 0)


@pytest.mark.parametrize("seconds", [0, 0.3, 1.5])
@pytest.mark.parametrize("name", SEARCHES)
def test_best_subsets(name, seconds, note):
    search = functools.partial(fm.best_subsets, scope_of(name), **SEARCHES[name][1])
    began = time.perf_counter()
    try:
        search(time_limit=seconds)
    except fm.FastmlrError as error:
        assert "in the time allowed" in str(error)
        note(f"{name}: no model in {seconds} s")
    overrun = max(time.perf_counter() - began - seconds, 0)
    delay = seconds_after_ctrl_c(search, seconds + 0.01)
    note(f"{name}, at {seconds} s: time_limit took {overrun:.2f} s more, and Ctrl-C {delay:.2f} s")
    assert overrun < PROMISE
    assert delay < PROMISE


@pytest.mark.parametrize("name", ["two wide kept factors", "a wide free factor", "3,000 columns"])
def test_stepwise(name, note):
    keep = SEARCHES[name][1].get("keep", ())
    delay = seconds_after_ctrl_c(functools.partial(fm.stepwise, scope_of(name), keep=keep), 0.3)
    note(f"stepwise, {name}: Ctrl-C took {delay:.2f} s")
    assert delay < PROMISE


@functools.cache
def long_table():
    return panel(8_000_000, "worker", shuffled=True).arrow()


LONG_CALLS = {
    "absorbed effects": lambda table: fm.robust(fm.lm(f"{SLOPES} | worker + firm + year", table), cluster="firm"),
    "groups": lambda table: fm.robust(fm.lm_many(SLOPES, table, by="firm")).predict(table),
    "rolling": lambda table: fm.rolling(SLOPES, table, window=50, by="firm", order="worker"),
    "boxcox": lambda table: fm.boxcox(fm.lm("exp(y / 9) ~ x0 + x1", table, where="x2 > -2", frequencies="year")),
    "evaluate": lambda table: fm.evaluate(fm.lm(SLOPES, table), table, by="firm"),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_in_a_long_call(name, note):
    call = functools.partial(LONG_CALLS[name], long_table())
    LONG_CALLS[name](long_table().slice(0, 500_000))  # so that nothing is left to compile
    began = time.perf_counter()
    call()
    seconds = time.perf_counter() - began
    worst = max(seconds_after_ctrl_c(call, share * seconds) for share in (0.1, 0.3, 0.5, 0.7))
    note(f"{name}, a call of {seconds:.1f} s: Ctrl-C took up to {worst:.2f} s")
    assert worst < PROMISE
