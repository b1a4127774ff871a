"""Time limits, tolerances, Ctrl-C and limits on size. How soon a search stops is timed in benchmarks/."""

import re
import threading
import tracemalloc

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.selection import strategy, watch, workers
from tests.selection.scopes import noise


def search_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("fastmlr-search")]


def assert_honest(early, exact):
    least = dict(zip(exact.table["size"], exact.table["rss"], strict=True))
    assert not early.proved
    for size, rss in zip(early.table["size"], early.table["rss"], strict=True):
        assert rss <= least[size] * (1 + early.gap)


@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"tolerance": 0.02}])
@pytest.mark.parametrize("seed", range(3))
def test_the_gap_is_honest(limit, seed):
    fit = fm.lm_fit(*noise(50, n=100, seed=seed))
    early = fm.best_subsets(fit, **limit)
    assert 0 < early.gap <= limit.get("tolerance", 1) * (1 + 1e-9)
    assert_honest(early, fm.best_subsets(fit))


@pytest.mark.parametrize("n_ticks", [1, 2, 5])
def test_a_halted_search_claims_no_proof(n_ticks, monkeypatch):
    fit = fm.lm_fit(*noise(40, n=100))
    exact = fm.best_subsets(fit)
    ticks = iter(range(1, 10**6))

    def halt_in_the_end(self):
        if next(ticks) >= n_ticks:
            self.hurry[0] = 1
            self.halt[0] = 1

    monkeypatch.setattr(workers, "ALONE", 1)
    monkeypatch.setattr(workers, "SLICE", 20_000)
    monkeypatch.setattr(watch.Watch, "tick", halt_in_the_end)
    assert_honest(fm.best_subsets(fit, threads=2), exact)


@pytest.mark.parametrize("p", [120, 150])
def test_an_interrupt_stops_every_thread(p, interrupt):
    fit = fm.lm_fit(*noise(p))
    fm.best_subsets(fit, time_limit=0)
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.3)
        fm.best_subsets(fit, threads=3, time_limit=30)
    assert not search_threads()


def test_an_error_on_one_thread_stops_the_others(monkeypatch):
    run = workers.Worker.run

    def fail_elsewhere(self, *arguments):
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError
        return run(self, *arguments)

    monkeypatch.setattr(workers.Worker, "run", fail_elsewhere)
    with pytest.raises(MemoryError):
        fm.best_subsets(fm.lm_fit(*noise(120)), threads=2)
    assert not search_threads()


def test_a_long_search_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("fastmlr.progress.PATIENCE", 0)
    fm.best_subsets(fm.lm_fit(*noise(150)), time_limit=0.2)
    assert re.search(r"Searching: .*; bic [\d.]+ is at most [\d.]+ above the optimum", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("p", "options", "message"),
    [(600, {}, "600 columns is too large"), (100, {"n_best": 10_000}, "Lower n_best")],
)
def test_a_limit_refuses_before_allocating(p, options, message, monkeypatch):
    fit = fm.lm_fit(*noise(p, n=700))
    fm.stepwise(fm.lm_fit(*noise(2)))
    monkeypatch.setattr(strategy, "MAX_BYTES", 30_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(fm.FastmlrError, match=message):
            fm.best_subsets(fit, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2_000_000


def test_far_more_threads_than_cores():
    fit = fm.lm_fit(*noise(40))
    np.testing.assert_array_equal(fm.best_subsets(fit, threads=10**9).table["rss"], fm.best_subsets(fit).table["rss"])
