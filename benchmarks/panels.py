"""Races for absorbed effects, with errors clustered by worker. Answers are the slopes, then their errors."""

import functools
import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pytest import importorskip

import fastmlr as fm
from benchmarks.fitting import SEED
from benchmarks.races import Race
from benchmarks.tools import in_r

SLOPES = "y ~ x0 + x1 + x2 + x3 + x4"
YEARS = 10
ROWS_A_FIRM = 230


@dataclass
class Panel:
    columns: dict
    effects: str
    slopes: str = SLOPES
    weights: str | None = None

    @property
    def formula(self):
        return f"{self.slopes} | {self.effects}"

    def arrow(self):
        return pa.table(self.columns)


def panel(n, effects, ring=False, shuffled=False, text=False):
    """Each worker has ten rows, one a year. Firms are drawn at random, or else follow each other round a ring."""
    rng = np.random.default_rng(SEED)
    row = np.arange(n)
    n_firms = max(n // ROWS_A_FIRM, 2)
    levels = {"worker": row // YEARS, "year": row % YEARS}
    levels["firm"] = row % n_firms if ring else rng.integers(n_firms, size=n)
    effect = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in levels.values())
    columns = {f"x{j}": rng.standard_normal(n) + effect / (j + 2) for j in range(5)}
    columns["y"] = sum(columns.values()) + effect + rng.standard_normal(n)
    columns |= levels
    if text:
        columns["worker"] = np.char.mod("W%08d", levels["worker"]).astype(object)
    if shuffled:
        order = rng.permutation(n)
        columns = {name: values[order] for name, values in columns.items()}
    return Panel(columns, effects)


def unbalanced_panel(n):
    """Careers and firms of very unequal sizes. Workers seldom move, hours are weights, and some pay is missing."""
    rng = np.random.default_rng(SEED)
    worker = np.cumsum(rng.random(n) < 1 / 7)
    job = np.cumsum((np.diff(worker, prepend=-1) > 0) | (rng.random(n) < 0.15))
    n_firms = n // 100
    firm = (n_firms * rng.random(job[-1] + 1) ** 3).astype(int)[job]
    effect = rng.standard_normal(worker[-1] + 1)[worker] + rng.standard_normal(n_firms)[firm]
    columns = {"worker": worker, "firm": firm, "year": rng.integers(2000, 2025, n), "hours": rng.uniform(5, 40, n)}
    columns["tenure"] = rng.exponential(5, n) + abs(effect)
    columns["x0"] = rng.standard_normal(n) + effect / 2
    columns["pay"] = np.exp(0.3 * effect + 0.1 * np.log(columns["tenure"]) + 0.2 * rng.standard_normal(n))
    columns["pay"][rng.random(n) < 0.02] = np.nan
    return Panel(columns, "worker + firm + year", "log(pay) ~ x0 + log(tenure)", "hours")


def ours(problem):
    table = problem.arrow()

    def call():
        tidy = fm.robust(fm.lm(problem.formula, table, weights=problem.weights), cluster="worker").tidy()
        return np.append(tidy["estimate"], tidy["se"])

    return call


def pyfixest(problem, hard=False):
    peer = importorskip("pyfixest")
    frame = pd.DataFrame(problem.columns)
    options = {"demeaner": peer.LsmrDemeaner()} if hard else {}

    def call():
        fit = peer.feols(
            problem.formula, frame, weights=problem.weights, vcov={"CRV1": "worker"}, fixef_rm="none", **options
        )
        return np.append(fit.coef(), fit.se())

    return call


def fixest(problem):
    weights = "NULL" if problem.weights is None else f"~{problem.weights}"
    call = f'feols({problem.formula}, d, weights = {weights}, cluster = ~worker, fixef.rm = "none")'
    warm_up = f"setFixest_nthreads({os.cpu_count()}); invisible(feols(mpg ~ wt | cyl + gear, mtcars, cluster = ~cyl))"
    return in_r(f"c(coeftable({call})[, 1:2])", warm_up, "fixest", numeric=False)(problem)


def race(name, target, n, effects, **shape):
    hard = shape.get("ring", False)
    peers = {
        "fixest": (fixest, target),
        "pyfixest": (functools.partial(pyfixest, hard=hard), target),
    }
    workload = functools.partial(panel, n, effects, **shape)
    stops_short = {"fixest": 1e-4} if hard else {}
    return Race(f"absorbed: {name}", workload, ours, peers, tolerance=1e-5, looser=stops_short)


RACES = [
    race("2M rows, worker", 10, 2_000_000, "worker"),
    race("2M rows, worker + year", 8, 2_000_000, "worker + year"),
    race("2M rows, worker + firm + year", 4, 2_000_000, "worker + firm + year"),
    race("2M rows, worker + firm + year, a ring", 8, 2_000_000, "worker + firm + year", ring=True),
    race("2M shuffled rows, worker + year", 2, 2_000_000, "worker + year", shuffled=True),
    race("2M shuffled rows, text worker + firm", 2, 2_000_000, "worker + firm", shuffled=True, text=True),
    race("100,000 rows, worker + firm + year", 2, 100_000, "worker + firm + year"),
    race("1,000 rows, worker + year", 2, 1000, "worker + year"),
    Race(
        "absorbed: 1M rows, unbalanced and weighted, with logs and gaps",
        functools.partial(unbalanced_panel, 1_000_000),
        ours,
        {"fixest": (fixest, None), "pyfixest": (pyfixest, None)},
        tolerance=1e-4,
    ),
]
