"""Shapes and interfaces that the other races leave out. The aim is twice the fastest peer in each."""

import subprocess
import sys

import numpy as np
from pyarrow import csv, parquet
from pytest import importorskip
from scipy import linalg, special

import fastmlr as fm
from benchmarks import fitting, per_row, scaling
from benchmarks.fitting import SEED, Problem, normal, sized
from benchmarks.races import Race
from benchmarks.tools import scratch

AIM = 2


def race(name, workload, ours, tolerance=1e-6, **peers):
    return Race(
        f"wide: {name}",
        workload,
        ours,
        {peer.replace("_", " "): (call, AIM) for peer, call in peers.items()},
        tolerance,
    )


def normal_equations(problem):
    """The least that NumPy and SciPy can do for the same table, with no checks and no safety."""

    def fit():
        X, y, (n, p) = problem.X, problem.y, problem.X.shape
        gram, right = np.empty((p + 1, p + 1)), np.append(y.sum(), y @ X)
        gram[0, 0], gram[0, 1:], gram[1:, 1:] = n, X.sum(axis=0), X.T @ X
        root = linalg.lapack.dtrtri(linalg.lapack.dpotrf(gram)[0])[0]
        coef = root @ (right @ root)
        se = np.sqrt((root * root).sum(axis=1) * (y @ y - coef @ right) / (n - p - 1))
        return special.stdtr(n - p - 1, -abs(coef / se)).any() and coef[1:]

    return fit


def formula_race(name, formula, frame, theirs=None, weights=None, with_glum=True):
    """From a pandas frame. The answer is the slope of x0."""

    def ours(data):
        return lambda: (fit := fm.lm(formula, data, weights=weights)).tidy() and [fit.coef["x0"]]

    def statsmodels(data):
        api = importorskip("statsmodels.formula.api")

        def fit():
            result = api.wls(theirs or formula, data, weights=data[weights] if weights else 1.0).fit()
            return result.pvalues is not None and [result.params["x0"]]

        return fit

    def glum(data):
        estimator = importorskip("glum").GeneralizedLinearRegressor

        def fit():
            rows = data.dropna()
            w = rows[weights] if weights else None
            model = estimator(family="normal", formula=formula, drop_first=True).fit(rows, sample_weight=w)
            return [model.coef_table(X=rows, y=rows["y"], sample_weight=w, robust=False)["coef"]["x0"]]

        return fit

    return race(name, frame, ours, **({"glum": glum} if with_glum else {"statsmodels": statsmodels}))


def frame(n, p, levels=(), text=False, gaps=0.0):
    def make():
        data, rng = normal(n, p, levels=levels).pandas(), np.random.default_rng(SEED)
        data["x0"], data["w"] = data["x0"].mask(rng.random(n) < gaps), rng.uniform(0.1, 2, n)
        return data.astype({f"g{k}": "str" for k in range(len(levels) * text)})

    return make


def nearly_exact():
    problem = normal(700_000, 13)
    return Problem(problem.X, problem.X.sum(axis=1) + 1e-7 * problem.y[::-1])


def unequal_groups():
    shares = np.arange(1, 3001) ** -1.1
    return normal(1_500_000, 5).columns() | {
        "key": np.random.default_rng(SEED).choice(3000, 1_500_000, p=shares / shares.sum())
    }


def estimator(make):
    def prepare(problem):
        X = np.ascontiguousarray(problem.X)
        return lambda: make().fit(X, problem.y).coef_

    return prepare


def ours_in_sklearn():
    return fm.sklearn.OLS()


def linear_regression():
    return importorskip("sklearn.linear_model").LinearRegression()


def on_disk(suffix, n, p):
    def make():
        (parquet.write_table if suffix == "parquet" else csv.write_csv)(
            normal(n, p).arrow(), path := scratch(f"wide.{suffix}")
        )
        return path

    return make


def polars_from_file(path):
    pds, pl = importorskip("polars_ds"), importorskip("polars")

    def fit():
        data = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)
        report = pds.lin_reg_report(*data.columns[1:], target="y", add_bias=True).alias("r")
        return np.roll(data.select(report).unnest("r")["beta"], 1)

    return fit


def command(*arguments):
    def prepare(path):
        fitting.compile_bytecode()
        words = [sys.executable, *(str(path) if word == "FILE" else word for word in arguments)]

        def call():
            subprocess.run(words, check=True, capture_output=True)

        return call

    return prepare


def from_fit(name, ours, theirs, n=300_000, p=11):
    return race(f"{name}, {n:,} x {p}", sized(n, p), per_row.ours(ours), statsmodels=per_row.statsmodels(theirs))


def their_checks(result, X, api):
    stats, e = api.stats, result.resid
    reset = api.OLS(e, np.column_stack([X, result.fittedvalues**2, result.fittedvalues**3])).fit().fvalue
    return reset and [stats.het_breuschpagan(e, X)[0], stats.durbin_watson(e), stats.jarque_bera(e)[0]]


def their_errors(kind, **options):
    return lambda result, *_: result.get_robustcov_results(kind, **options).bse


def their_vif(result, X, api):
    return np.linalg.inv(np.corrcoef(X[:, 1:].T)).diagonal()


def their_folds(problem):
    score = importorskip("sklearn.model_selection").cross_val_score
    return lambda: score(linear_regression(), problem.X, problem.y, cv=10).any() and None


def their_anova(data):
    api, result = (
        importorskip("statsmodels.api"),
        importorskip("statsmodels.formula.api").ols("y ~ x0 + g0 * g1", data).fit(),
    )
    return lambda: api.stats.anova_lm(result, typ=2)["sum_sq"].sort_values()


def our_anova(data):
    fit = fm.lm("y ~ x0 + g0 * g1", data)
    return lambda: np.sort(fit.anova(type=2)["sum_sq"])


def one_row(call):
    def prepare(data):
        predict, row = call(data), data[:1]
        return lambda: predict(row)

    return prepare


ARRAY_PEERS = dict(polars_ds_report=fitting.polars_ds_report, normal_equations=normal_equations)
THEIR_SCRIPT = """import sys, pandas as pd, statsmodels.api as sm
d = pd.read_csv(sys.argv[1])
print(sm.OLS(d.pop('y'), sm.add_constant(d)).fit().summary())"""
RACES = [
    *(
        race(
            f"{n:,} x {p:,}",
            sized(n, p),
            fitting.ours(),
            **(
                ARRAY_PEERS
                if n > 10_000
                else dict(statsmodels=fitting.statsmodels, polars_ds_report=fitting.polars_ds_report)
            ),
        )
        for n, p in [(30, 1), (3_000_000, 1), (7_000, 3), (60_000, 17), (400_000, 97), (30_000, 511), (20_000, 1999)]
    ),
    race("900,000 x 7, C order", sized(900_000, 7), fitting.ours_on_arrays, **ARRAY_PEERS),
    race(
        "near-collinear, 600,000 x 23",
        sized(600_000, 23, collinear=True),
        fitting.ours(),
        statsmodels=fitting.statsmodels,
    ),
    race("R² near 1, 700,000 x 13", nearly_exact, fitting.ours(), polars_ds_report=fitting.polars_ds_report),
    formula_race("text factors", "y ~ x0 + x1 + g0 + g1 + g2", frame(800_000, 2, (4, 30, 200), text=True)),
    formula_race("a factor of 2,000 levels", "y ~ x0 + x1 + g0", frame(500_000, 2, (2000,))),
    formula_race("factor by factor", "y ~ x0 + g0 * g1", frame(600_000, 1, (12, 25))),
    formula_race("factor by number, weighted", "y ~ x0 + (x1 + x2) * g0", frame(600_000, 3, (40,)), weights="w"),
    formula_race("splines", "y ~ x0 + bs(x1, df=7) + bs(x2, df=5)", frame(500_000, 3)),
    formula_race("transforms", "y ~ x0 + log(w) + I(x1**2) + x1:x2", frame(900_000, 3)),
    formula_race("a fifth of the rows missing", "y ~ x0 + x1 + x2 + g0", frame(900_000, 3, (9,), gaps=0.2)),
    formula_race("tiny, with factors", "y ~ x0 * g0 + g1", frame(60, 1, (3, 4), text=True), with_glum=False),
    race("groups of very unequal size", unequal_groups, scaling.our_groups, polars_ds_report=scaling.POLARS_REPORT),
    *(
        race(
            f"scikit-learn, {n:,} x {p}",
            sized(n, p),
            estimator(ours_in_sklearn),
            LinearRegression=estimator(linear_regression),
        )
        for n, p in [(150, 4), (250_000, 37)]
    ),
    *(
        race(f"{suffix}, {n:,} x {p}", on_disk(suffix, n, p), scaling.from_file(), polars_ds_report=polars_from_file)
        for suffix in ("csv", "parquet")
        for n, p in [(300, 5), (700_000, 9)]
    ),
    race(
        "command line, 700,000 x 9",
        on_disk("csv", 700_000, 9),
        command("-m", "fastmlr", "fit", "FILE", "y ~ ."),
        statsmodels=command("-c", THEIR_SCRIPT, "FILE"),
    ),
    from_fit("check", lambda fit, _: fm.check(fit)["statistic"][:3], their_checks),
    from_fit("vif", lambda fit, _: fm.vif(fit)["gvif"], their_vif),
    from_fit("Newey-West", lambda fit, _: fm.robust(fit, lags=6).tidy()["se"], their_errors("HAC", maxlags=6)),
    from_fit("press", lambda fit, _: fm.press(fit).press, lambda result, *_: result.get_influence().ess_press),
    from_fit("predict", lambda fit, table: fit.predict(table), lambda result, X, _: result.predict(X)),
    from_fit(
        "influence",
        lambda fit, _: fm.influence(fit)["cooks_d"],
        lambda result, *_: result.get_influence().cooks_distance[0],
        200,
        3,
    ),
    race(
        "cross-validation, 300,000 x 11",
        sized(300_000, 11),
        per_row.ours(lambda fit, _: fm.cross_validate(fit).mse),
        scikit_learn=their_folds,
    ),
    race("type 2 ANOVA", frame(5000, 1, (6, 7)), our_anova, statsmodels=their_anova),
    race(
        "predict one row",
        frame(5000, 3, (6,)),
        one_row(lambda data: fm.lm("y ~ x0 + x1 * g0", data).predict),
        statsmodels=one_row(
            lambda data: importorskip("statsmodels.formula.api").ols("y ~ x0 + x1 * g0", data).fit().predict
        ),
    ),
]
