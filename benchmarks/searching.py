"""Races for selection, the fit included. An answer is each size's least RSS, or the best model's RSS.

The yardstick and the real data sets are in ../shared; lmSubsets is used where R already has it.
"""

import functools
import importlib.util
import sys
from pathlib import Path

import numpy as np
import pytest

import fastmlr as fm
from benchmarks.fitting import SEED, Problem
from benchmarks.races import Race
from benchmarks.tools import in_r

SHARED = Path(__file__).parents[2] / "shared"


def design(kind, p, seed, n=1000, factors=0):
    """sparse, noise, ar or equi. The last `factors` columns are cut into five levels."""
    rng, lags = np.random.default_rng([SEED, seed]), abs(np.subtract.outer(np.arange(p), np.arange(p)))
    correlation = {"ar": 0.8**lags, "equi": np.where(lags, 0.7, 1)}.get(kind, np.eye(p))
    X = rng.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T
    slopes = (
        rng.standard_normal(p) if kind == "equi" else rng.permutation(p) < p // {"sparse": 2, "ar": 4}.get(kind, 2 * p)
    )
    y = X @ slopes + rng.standard_normal(n) * ((X @ slopes).std() if kind in ("ar", "equi") else 1)
    codes = {f"g{j}": X[:, j].argsort().argsort() * 5 // n for j in range(p - factors, p)}
    return Problem(np.asfortranarray(X[:, : p - factors]), y, codes)


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def real(name):
    values = np.loadtxt(shared(f"data/{name}.csv"), delimiter=",", skiprows=1)
    return Problem(np.asfortranarray(values[:, 1:]), values[:, 0].copy())


def ours(criterion):
    def prepare(problem):
        table = problem.arrow()

        def call():
            found = fm.best_subsets(fm.lm("y ~ .", table), criterion=criterion)
            assert found.proved
            return found.table["rss"]

        return call

    return prepare


@functools.cache
def _yardstick():
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("yardstick", shared("prototypes/subset_search.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    warm = design("noise", 5, 0)
    module.search(warm.X, warm.y)
    return module.search


def prototype(criterion):
    def prepare(problem):
        search = _yardstick()
        size = (
            fm.best_subsets(fm.lm_fit(problem.X, problem.y), criterion=criterion).table["size"]
            if criterion
            else slice(1, None)
        )
        return lambda: search(problem.X, problem.y, criterion or "all")[0][size]

    return prepare


def lm_subsets(criterion):
    if criterion:
        return in_r(f'deviance(lmSelect(y ~ ., d, penalty = "{criterion.upper()}"))', package="lmSubsets")
    return in_r("na.omit(lmSubsets(y ~ ., d)$submodel$RSS)", package="lmSubsets")


def search(name, workload, criterion=None, target=1, with_r=False):
    peers = {"prototype": (prototype(criterion), target)} | (
        {"lmSubsets": (lm_subsets(criterion), None)} if with_r else {}
    )
    return Race(f"search {name}, {criterion or 'all sizes'}", workload, ours(criterion), peers)


def our_stepwise(problem):
    table = problem.arrow()
    return lambda: [fm.stepwise(fm.lm("y ~ .", table)).best.rss]


def our_plain_search(kind):
    def prepare(_):
        call = ours(None)(design(kind, 60, 0))
        return lambda: call().any() and None

    return prepare


KINDS = "sparse", "noise", "ar", "equi"
SEARCHES = [(kind, 60, None) for kind in KINDS] + [("ar", 60, "bic"), ("noise", 60, "aic"), ("sparse", 100, "aic")]
RACES = [
    *(
        search(f"{kind} {p}, seed {seed}", functools.partial(design, kind, p, seed), criterion, with_r=seed == 0)
        for kind, p, criterion in SEARCHES
        for seed in range(4)
    ),
    search("ozone44", functools.partial(real, "ozone44"), with_r=True),
    search("diabetes64", functools.partial(real, "diabetes64"), "bic", with_r=True),
    search("(long) diabetes64", functools.partial(real, "diabetes64"), target=4),
    search("(long) crime99", functools.partial(real, "crime99"), "bic", target=4),
    *(
        Race(
            f"search {kind}, 25 numbers and 15 factors",
            functools.partial(design, kind, 40, 0, factors=15),
            ours(None),
            {"our 60 plain columns": (our_plain_search(kind), 1)},
        )
        for kind in KINDS
    ),
    Race(
        "stepwise 20,000 x 50",
        functools.partial(design, "sparse", 50, 0, n=20_000),
        our_stepwise,
        {"R step": (in_r("deviance(step(lm(y ~ ., d), direction = 'both', trace = 0))"), 2000)},
    ),
]
