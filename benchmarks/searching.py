"""Races for selection, the fit included. An answer is each size's least RSS, or the best model's RSS.

The prototypes and the real data sets are in ../shared; lmSubsets is used where R already has it.
"""

import dataclasses
import functools
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np
import pytest

import fastmlr as fm
from benchmarks.fitting import SEED, Problem
from benchmarks.races import Race, Timed
from benchmarks.tools import in_r

SHARED = Path(__file__).parents[2] / "shared"
_CACHE = tempfile.TemporaryDirectory()
KINDS = "sparse", "noise", "ar", "equi"


def _correlation(kind, p):
    lags = abs(np.subtract.outer(np.arange(p), np.arange(p)))
    if kind == "ar":
        return 0.8**lags
    if kind == "equi":
        return np.where(lags > 0, 0.7, 1)
    return np.eye(p)


def _slopes(kind, p, rng):
    if kind == "equi":
        return rng.standard_normal(p)
    n_real = {"sparse": p // 2, "ar": p // 4, "noise": 0}[kind]
    return rng.permutation(p) < n_real


def _with_factors(X, y, columns):
    """The problem with these columns cut into five equal levels."""
    codes = {f"g{j}": X[:, j].argsort().argsort() * 5 // len(X) for j in columns}
    return Problem(np.asfortranarray(np.delete(X, list(columns), axis=1)), y, codes)


def design(kind, p, seed, n=1000, factors=0):
    """One of KINDS. The last `factors` columns are factors."""
    rng = np.random.default_rng([SEED, seed])
    X = rng.standard_normal((n, p)) @ np.linalg.cholesky(_correlation(kind, p)).T
    signal = X @ _slopes(kind, p, rng)
    sigma = signal.std() if kind in ("ar", "equi") else 1
    y = signal + rng.standard_normal(n) * sigma
    return _with_factors(X, y, range(p - factors, p))


def wide_design(n, p, k, rho):
    """Correlations of rho^|i - j|, k evenly spaced coefficients of 1, and as much noise as signal."""
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.standard_normal((n, p)))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    signal = X[:, np.linspace(0, p - 1, k).astype(int)].sum(axis=1)
    return Problem(X, signal + signal.std() * rng.standard_normal(n))


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def real(name):
    values = np.loadtxt(shared(f"data/{name}.csv"), delimiter=",", skiprows=1)
    return Problem(np.asfortranarray(values[:, 1:]), values[:, 0].copy())


def ours(criterion, **options):
    def prepare(problem):
        table = problem.arrow()

        def call():
            found = fm.best_subsets(fm.lm("y ~ .", table), criterion=criterion, **options)
            assert found.proved
            return found.table["rss"]

        return call

    return prepare


def without_answer(contestant, change):
    """A contestant that does another job: its own, on the changed problem."""

    def prepare(problem):
        call = contestant(change(problem))

        def timed():
            call()

        return timed

    return prepare


@functools.cache
def _prototype(name):
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location(name, shared(f"prototypes/{name}.py"))
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    with pytest.MonkeyPatch.context() as patch:  # so that Numba writes no cache beside it
        patch.setattr(numba.config, "CACHE_DIR", _CACHE.name)
        spec.loader.exec_module(module)
    return module


def dropping_prototype(criterion):
    def prepare(problem):
        search = _prototype("subset_search").search
        warm = design("noise", 5, 0)
        search(warm.X, warm.y)
        if criterion is None:
            return lambda: search(problem.X, problem.y, "all")[0][1:]
        size = fm.best_subsets(fm.lm_fit(problem.X, problem.y), criterion=criterion).table["size"]
        return lambda: search(problem.X, problem.y, criterion)[0][size]

    return prepare


def perspective_prototype(criterion):
    def prepare(problem):
        best_subset = _prototype("perspective_search").best_subset
        warm = wide_design(100, 9, 3, 0.5)
        best_subset(warm.X, warm.y, 4.0)
        n, p = problem.X.shape
        penalty = np.log(n)
        if criterion == "ebic":
            penalty += 2 * np.log(p)

        def call():
            chosen, _ = best_subset(problem.X, problem.y, penalty)
            return np.linalg.lstsq(np.column_stack([np.ones(n), problem.X[:, chosen]]), problem.y)[1]

        return call

    return prepare


def lm_subsets(criterion):
    if criterion is None:
        return in_r("na.omit(lmSubsets(y ~ ., d)$submodel$RSS)", package="lmSubsets")
    return in_r(f'deviance(lmSelect(y ~ ., d, penalty = "{criterion.upper()}"))', package="lmSubsets")


def our_stepwise(problem):
    table = problem.arrow()
    return lambda: [fm.stepwise(fm.lm("y ~ .", table)).best.rss]


def search(name, workload, criterion=None, target=1, with_r=False):
    peers = {"prototype": (dropping_prototype(criterion), target)}
    if with_r:
        peers["lmSubsets"] = (lm_subsets(criterion), None)
    goal = "all sizes" if criterion is None else criterion
    return Race(f"search {name}, {goal}", workload, ours(criterion), peers)


def _simulated_races():
    searches = [(kind, 60, None) for kind in KINDS] + [("ar", 60, "bic"), ("noise", 60, "aic"), ("sparse", 100, "aic")]
    for kind, p, criterion in searches:
        for seed in range(4):
            workload = functools.partial(design, kind, p, seed)
            yield search(f"{kind} {p}, seed {seed}", workload, criterion, with_r=seed < 3)


def _factor_races():
    for kind in KINDS:
        plain = without_answer(ours(None), lambda _, kind=kind: design(kind, 60, 0))
        yield Race(
            f"search {kind}, 25 numbers and 15 factors",
            functools.partial(design, kind, 40, 0, factors=15),
            ours(None),
            {"our 60 plain columns": (plain, 1)},
        )


WIDE = {
    "bic": [
        (1000, 200, 10, 0.5),
        (5000, 200, 20, 0.8),
        (5000, 300, 20, 0.5),
        (20_000, 500, 20, 0.5),
        (100_000, 400, 40, 0.7),
    ],
    "ebic": [(2000, 500, 10, 0.7), (5000, 1000, 20, 0.35), (20_000, 1000, 30, 0.8), (50_000, 2000, 50, 0.5)],
}


def _a_tenth_as_factors(problem):
    return _with_factors(problem.X, problem.y, range(5, problem.X.shape[1], 10))


def _with_a_duplicate(problem):
    return dataclasses.replace(problem, X=np.asfortranarray(np.column_stack([problem.X, problem.X[:, 0]])))


def _wide_races():
    """The awkward versions of a design may take five times as long as it does."""
    for criterion, shapes in WIDE.items():
        for n, p, k, rho in shapes:
            name = f"wide search {n:,} x {p:,}, {criterion}"
            workload = functools.partial(wide_design, n, p, k, rho)
            yield Race(
                name, workload, ours(criterion), {"perspective prototype": (perspective_prototype(criterion), 2)}
            )
            plain = without_answer(ours(criterion), lambda _, workload=workload: workload())
            for label, change in ("a tenth as factors", _a_tenth_as_factors), ("a duplicate", _with_a_duplicate):
                awkward = functools.partial(lambda change, workload: change(workload()), change, workload)
                yield Race(f"{name}, {label}", awkward, ours(criterion), {"our plain design": (plain, 0.2)})


def _rss(problem, columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(problem.y)), problem.X[:, columns]]), problem.y)[1]


def _timed_apart(choose, judge):
    """A call that times the choice of columns, but not the judging of it."""

    def call():
        seconds = []
        while len(seconds) < 7 and sum(seconds) < 1:
            start = time.perf_counter()
            columns = choose()
            seconds.append(time.perf_counter() - start)
        return Timed(np.median(seconds), judge(columns))

    return call


def okridge(size):
    def prepare(problem):
        tree = pytest.importorskip("okridge.tree").BNBTree

        def choose():
            X = problem.X - problem.X.mean(axis=0)
            _, coefficients, *_ = tree(X, problem.y - problem.y.mean(), lambda2=1e-6).solve(size, verbose=False)
            return np.flatnonzero(coefficients)

        return _timed_apart(choose, functools.partial(_rss, problem))

    return prepare


def _one_size_races():
    for n, p, k, rho, size in (20_000, 500, 20, 0.5, 21), (20_000, 1000, 30, 0.8, 30):
        yield Race(
            f"one size, {size} of {n:,} x {p:,}",
            functools.partial(wide_design, n, p, k, rho),
            ours(None, min_size=size, max_size=size),
            {"OKRidge": (okridge(size), 50)},
            ours_may_be_lower=True,
        )


def _ebic(problem, rss, size):
    n, p = problem.X.shape
    return n * np.log(rss) + size * (np.log(n) + 2 * np.log(p))


def our_local_search(problem):
    def call():
        table = fm.best_subsets(fm.scope(problem.X, problem.y), criterion="ebic", exact=False).table
        return _ebic(problem, table["rss"], table["size"])

    return call


def abess(largest):
    def prepare(problem):
        estimator = pytest.importorskip("abess").LinearRegression

        def choose():
            model = estimator(support_size=range(1, largest + 1), ic_type="ebic", thread=0)
            return np.flatnonzero(model.fit(problem.X, problem.y).coef_)

        return _timed_apart(choose, lambda columns: _ebic(problem, _rss(problem, columns), len(columns)))

    return prepare


def _local_races():
    for n, p, k, rho in (500, 2000, 10, 0.5), (1000, 8000, 10, 0.5), (1000, 50_000, 10, 0.5), (20_000, 1000, 30, 0.8):
        workload = functools.partial(wide_design, n, p, k, rho)
        peers = {"abess": (abess(k + 10), 2)}
        yield Race(f"local search {n:,} x {p:,}", workload, our_local_search, peers, ours_may_be_lower=True)


RACES = [
    *_simulated_races(),
    search("ozone44", functools.partial(real, "ozone44"), with_r=True),
    search("diabetes64", functools.partial(real, "diabetes64"), "bic", with_r=True),
    search("(long) diabetes64", functools.partial(real, "diabetes64"), target=4),
    search("(long) crime99", functools.partial(real, "crime99"), "bic", target=100),
    *_factor_races(),
    *_wide_races(),
    *_one_size_races(),
    *_local_races(),
    Race(
        "stepwise 20,000 x 50",
        functools.partial(design, "sparse", 50, 0, n=20_000),
        our_stepwise,
        {"R step": (in_r("deviance(step(lm(y ~ ., d), direction = 'both', trace = 0))"), 2000)},
    ),
]
