"""Races for a fit with its table of estimates, standard errors and p-values. Answers are the slopes."""

import compileall
import functools
import os
import subprocess
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pytest import importorskip

import fastmlr as fm
import fastmlr_kernels
from benchmarks.races import Race

SEED = int(os.environ.get("BENCH_SEED", "0"))
EXAMPLE = Path(__file__).parents[1] / "examples" / "motor.csv"


@dataclass
class Problem:
    X: np.ndarray  # column-major
    y: np.ndarray
    codes: dict = field(default_factory=dict)

    @property
    def names(self):
        return [f"x{j}" for j in range(self.X.shape[1])]

    def columns(self):
        return {"y": self.y, **dict(zip(self.names, self.X.T, strict=True))}

    def pandas(self):
        factors = {name: pd.Categorical(codes).rename_categories("L{:04}".format) for name, codes in self.codes.items()}
        return pd.DataFrame(self.columns() | factors)

    def arrow(self):
        return pa.Table.from_pandas(self.pandas()) if self.codes else pa.table(self.columns())


def normal(n, p, collinear=False, levels=()):
    rng = np.random.default_rng(SEED)
    X = rng.standard_normal((p, n)).T
    if collinear:
        X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    codes = {f"g{k}": rng.integers(count, size=n) for k, count in enumerate(levels)}
    effects = sum(rng.standard_normal(count)[codes[f"g{k}"]] for k, count in enumerate(levels))
    return Problem(X, X @ rng.standard_normal(p) + effects + rng.standard_normal(n), codes)


def slopes(fit, problem):
    return fit.tidy()["estimate"][1 : 1 + problem.X.shape[1]]


def ours(convert=Problem.arrow, **options):
    def prepare(problem):
        data = convert(problem)
        return lambda: slopes(fm.lm("y ~ .", data, **options), problem)

    return prepare


def ours_on_arrays(problem):
    X = np.ascontiguousarray(problem.X)
    return lambda: slopes(fm.lm_fit(X, problem.y), problem)


def our_plain_case(problem):
    call = ours()(problem)
    return lambda: call().any() and None


def _statsmodels_table(result, problem):
    estimates, _, _ = result.params, result.bse, result.pvalues
    return np.asarray(estimates)[-problem.X.shape[1] :]


def statsmodels(problem, method="pinv"):
    api = importorskip("statsmodels.api")
    X = api.add_constant(problem.X)
    return lambda: _statsmodels_table(api.OLS(problem.y, X).fit(method=method), problem)


def statsmodels_formula(problem):
    api, frame = importorskip("statsmodels.formula.api"), problem.pandas()
    formula = "y ~ " + " + ".join([*problem.codes, *problem.names])
    return lambda: _statsmodels_table(api.ols(formula, frame).fit(), problem)


def polars_ds_report(problem):
    pds, frame = importorskip("polars_ds"), pl.DataFrame(problem.columns())
    return lambda: frame.select(pds.lin_reg_report(*problem.names, target="y", add_bias=True).alias("r")).unnest("r")[
        "beta"
    ][:-1]


def polars_ds_coefficients(problem):
    pds, frame = importorskip("polars_ds"), pl.DataFrame(problem.columns())
    return lambda: frame.select(pds.lin_reg(*problem.names, target="y", add_bias=True)).item()[:-1]


def bare_product(problem):
    Z = np.column_stack([np.ones(len(problem.y)), problem.X, problem.y])
    layouts = np.asfortranarray(Z), np.ascontiguousarray(Z)
    Z = min(layouts, key=lambda Z: min(timeit.repeat(lambda: Z.T @ Z, number=1, repeat=3)))
    return lambda: (Z.T @ Z).any() and None


def two_thread_read(problem):
    halves = list(
        zip(*(np.array_split(column.view(np.int64), 2) for column in problem.columns().values()), strict=True)
    )
    pool = ThreadPoolExecutor(2)
    return lambda: list(pool.map(lambda half: [column.max() for column in half], halves)) and None


def glum(problem):
    estimator, frame = importorskip("glum").GeneralizedLinearRegressor, problem.pandas().drop(columns="y")

    def fit():
        model = estimator(family="normal", alpha=0, drop_first=True).fit(frame, problem.y)
        return model.coef_table(X=frame, y=problem.y, robust=False)["coef"].to_numpy()[1 : 1 + problem.X.shape[1]]

    return fit


def glum_bare_fit(problem):
    """Without its standard errors."""
    estimator = importorskip("glum").GeneralizedLinearRegressor
    frame = problem.pandas().drop(columns="y")
    n_slopes = problem.X.shape[1]
    return lambda: estimator(family="normal", alpha=0, drop_first=True).fit(frame, problem.y).coef_[:n_slopes]


def tabmat_product(problem):
    matrix = importorskip("tabmat").from_pandas(problem.pandas(), drop_first=True)
    ones = np.ones(len(problem.y))
    return lambda: matrix.sandwich(ones).any() and None


def with_nulls(problem):
    """One null, in some column, in 1% of the rows."""
    rng, columns = np.random.default_rng(SEED), problem.columns()
    gap = np.where(rng.random(len(problem.y)) < 0.01, rng.integers(len(columns), size=len(problem.y)), -1)
    return pa.table({name: pa.array(values, mask=gap == k) for k, (name, values) in enumerate(columns.items())})


def with_weights(problem):
    return pa.table(problem.columns() | {"w": np.random.default_rng(SEED).uniform(0.1, 2, len(problem.y))})


def stored_as(dtype, scale=1):
    return lambda problem: pa.table(
        {name: (values * scale).astype(dtype) for name, values in problem.columns().items()}
    )


def in_chunks(problem):
    step, columns = len(problem.y) // 1000, problem.columns().items()
    return pa.table(
        {name: pa.chunked_array([v[k : k + step].copy() for k in range(0, len(v), step)]) for name, v in columns}
    )


def compile_bytecode():
    """As an installer does for the peers. An editable install has none, where Python is told not to write it."""
    for package in fm, fastmlr_kernels:
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def process(script):
    def prepare(_):
        compile_bytecode()
        return lambda: subprocess.run([sys.executable, "-c", script, EXAMPLE], check=True, capture_output=True) and None

    return prepare


SCRIPT_FORMULA = "claim_cost ~ driver_age + power + region"
OUR_SCRIPT = f"import sys, fastmlr; print(fastmlr.lm('{SCRIPT_FORMULA}', sys.argv[1]).summary())"
COLD = "import os, tempfile; cache = tempfile.TemporaryDirectory(); os.environ['NUMBA_CACHE_DIR'] = cache.name; "


def statsmodels_script(workload):
    importorskip("statsmodels")
    imports = "import sys, pandas, statsmodels.formula.api as smf"
    return process(f"{imports}; print(smf.ols('{SCRIPT_FORMULA}', pandas.read_csv(sys.argv[1])).fit().summary())")(
        workload
    )


def sized(*arguments, **options):
    return functools.partial(normal, *arguments, **options)


VARIANTS = {
    "nulls in 1% of rows": ours(with_nulls),
    "weights": ours(with_weights, weights="w"),
    "float32": ours(stored_as(np.float32)),
    "int32": ours(stored_as(np.int32, 1000)),
    "int64": ours(stored_as(np.int64, 1000)),
    "1,000 chunks": ours(in_chunks),
    "pandas": ours(Problem.pandas),
    "polars": ours(lambda problem: pl.DataFrame(problem.columns())),
    "C-order NumPy": ours_on_arrays,
}
TALL = {"5M x 10": sized(5_000_000, 10), "1M x 50": sized(1_000_000, 50)}
HEADLINE = {
    "statsmodels": (statsmodels, 100),
    "polars-ds report": (polars_ds_report, 10),
    "polars-ds coefficients": (polars_ds_coefficients, None),
}
NEAR_THE_HEADLINE = {"statsmodels": (statsmodels, None), "polars-ds report": (polars_ds_report, 2)}

RACES = [
    Race("fit 5M x 10", TALL["5M x 10"], ours(), HEADLINE | {"two-thread read": (two_thread_read, 1 / 1.5)}),
    Race("fit 1M x 50", TALL["1M x 50"], ours(), HEADLINE | {"NumPy Z.T @ Z": (bare_product, 2)}),
    Race(
        "fit 200k x 300",
        sized(200_000, 300),
        ours(),
        {
            "statsmodels": (statsmodels, 40),
            "polars-ds report": (polars_ds_report, None),
            "NumPy Z.T @ Z": (bare_product, 1),
        },
    ),
    Race(
        "fit 1M x 50, ill-conditioned",
        sized(1_000_000, 50, collinear=True),
        ours(),
        {"statsmodels QR": (functools.partial(statsmodels, method="qr"), 15)},
        tolerance=1e-6,
    ),
    *(
        Race(f"fit near the headline, {n:,} x {p}", sized(n, p), ours(), NEAR_THE_HEADLINE)
        for n, p in [(2_300_000, 7), (3_700_000, 13), (1_400_000, 29), (600_000, 63)]
    ),
    Race("fit 500 x 8, arrays", sized(500, 8), ours_on_arrays, {"statsmodels": (statsmodels, 2)}),
    Race(
        "fit 500 x 8, pandas", sized(500, 8), ours(Problem.pandas), {"statsmodels formula": (statsmodels_formula, 20)}
    ),
    Race(
        "fit 1M rows, 6 numbers, 6 factors",
        sized(1_000_000, 6, levels=(5, 10, 20, 30, 50, 80)),
        ours(),
        {
            "glum": (glum, 10),
            "tabmat cross-product": (tabmat_product, None),
            "statsmodels formula": (statsmodels_formula, None),
        },
    ),
    Race(
        "fit 900,000 rows, 5 numbers, 6 pandas categoricals",
        sized(900_000, 5, levels=(5, 10, 20, 30, 50, 80)),
        ours(Problem.pandas),
        {"glum's bare fit": (glum_bare_fit, 15)},
    ),
    *(
        Race(f"fit {size}, {variant}", workload, contestant, {"our plain case": (our_plain_case, 1 / 1.5)})
        for size, workload in TALL.items()
        for variant, contestant in VARIANTS.items()
    ),
    Race("whole process, small CSV", tuple, process(OUR_SCRIPT), {"pandas and statsmodels": (statsmodels_script, 1)}),
    Race("first run ever", tuple, process(COLD + OUR_SCRIPT), {"our warm run": (process(OUR_SCRIPT), 1 / 10)}),
]
