"""Races for the options on rows and levels, for groups, and for the other interfaces, each small and large."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pytest import importorskip
from scipy import sparse

import fastmlr as fm
from benchmarks.fitting import SEED, normal
from benchmarks.races import Race
from benchmarks.searching import wide_design
from benchmarks.tools import in_r, scratch
from benchmarks.wide import AIM, command

NAMES = [f"x{j}" for j in range(6)]
SLOPES = "y ~ " + " + ".join(NAMES)


def claims(n_rows):
    """Six numbers, counts, two kinds of cluster, and a text factor with gaps and many rare levels."""
    rng = np.random.default_rng(SEED)
    frame = normal(n_rows, len(NAMES)).pandas()
    frame["n"] = rng.integers(1, 5, n_rows)
    frame["firm"] = rng.integers(n_rows // 140 + 3, size=n_rows)
    frame["year"] = rng.integers(23, size=n_rows)
    make = pd.Series(np.char.mod("make %d", rng.geometric(0.15, n_rows)))
    frame["make"] = make.mask(rng.random(n_rows) < 0.03).astype("str")
    return frame


def slope(fit):
    return fit.tidy()["estimate"][1]


def our_fit(formula=SLOPES, **options):
    return lambda frame: lambda: slope(fm.lm(formula, frame, **options))


def from_arrow(contestant):
    """For a race whose peer does not start from pandas either."""
    return lambda frame: contestant(pa.Table.from_pandas(frame))


def polars_report():
    report = importorskip("polars_ds").lin_reg_report(*NAMES, target="y", add_bias=True)
    return report.alias("fit")


def first_beta(frame):
    return frame["fit"].struct.field("beta")[0]


def numbers_in_polars(frame):
    return pl.from_pandas(frame.drop(columns="make"))


def polars_where(frame):
    data = numbers_in_polars(frame)
    report = polars_report()
    return lambda: first_beta(data.filter((pl.col("x1") > -1) & (pl.col("year") != 3)).select(report))


def polars_weights(frame):
    importorskip("polars_ols")
    data = numbers_in_polars(frame).cast({"n": float})
    fit = pl.col("y").least_squares.wls(*NAMES, sample_weights=pl.col("n"), add_intercept=True, mode="coefficients")
    return lambda: data.select(fit).to_series().struct.field("x0")[0]


def on_disk(frame, suffix):
    path = scratch(f"claims.{suffix}")
    getattr(numbers_in_polars(frame), f"write_{suffix}")(path)
    return path


def our_lazy_frame(frame):
    rows = pl.scan_parquet(on_disk(frame, "parquet")).filter(pl.col("year") > 2)
    return lambda: slope(fm.lm(SLOPES, rows))


def polars_lazy_frame(frame):
    query = pl.scan_parquet(on_disk(frame, "parquet")).filter(pl.col("year") > 2).select(polars_report())
    return lambda: first_beta(query.collect())


def glum_after(prepare_frame):
    def prepare(frame):
        estimator = importorskip("glum").GeneralizedLinearRegressor

        def call():
            X = prepare_frame(frame)
            return estimator(family="normal", alpha=0, drop_first=True).fit(X, frame["y"]).coef_[0]

        return call

    return prepare


def pooled_by_hand(frame):
    make = frame["make"].fillna("Missing")
    is_rare = (make.map(make.value_counts()) < 20) & (make != "Missing")
    return frame[["x0"]].assign(make=make.mask(is_rare, "Other").astype("category"))


def banded_by_hand(frame):
    bands = pd.cut(frame["x1"], [-np.inf, -1, 0, 1, np.inf], labels=list("abcd"))
    return frame[["x0"]].assign(band=bands, capped=frame["x2"].clip(upper=1), part=frame["x3"].where(frame["n"] > 2, 0))


def our_two_way_errors(frame):
    return lambda: fm.robust(fm.lm(SLOPES, frame), cluster=["firm", "year"]).tidy()["estimate"][1]


def their_two_way_errors(frame):
    api = importorskip("statsmodels.api")
    X = api.add_constant(frame[NAMES].to_numpy())
    y = frame["y"].to_numpy()
    options = {"groups": frame[["firm", "year"]].to_numpy()}
    return lambda: api.OLS(y, X).fit(method="qr", cov_type="cluster", cov_kwds=options).params[1]


def our_robust_groups(frame):
    return lambda: fm.robust(fm.lm_many(SLOPES, frame, by="firm"), kind="HC1").tidy()["se"][1]


def polars_classical_groups(frame):
    """A lighter job: its robust errors fail in a group_by."""
    query = numbers_in_polars(frame).lazy().group_by("firm").agg(polars_report())

    def call():
        query.collect()

    return call


def our_group_predictions(frame):
    fits = fm.lm_many(SLOPES, frame, by="firm")
    return lambda: fits.predict(frame)


def polars_group_predictions(frame):
    estimates = fm.lm_many(SLOPES, frame, by="firm").tidy()["estimate"].reshape(-1, len(NAMES) + 1)
    coefficients = pl.DataFrame(estimates, schema=["b", *(f"b{name}" for name in NAMES)])
    coefficients = coefficients.with_columns(firm=np.unique(frame["firm"]))
    data = numbers_in_polars(frame)
    prediction = pl.col("b") + sum(pl.col(name) * pl.col(f"b{name}") for name in NAMES)
    return lambda: data.join(coefficients, on="firm", maintain_order="left").select(prediction).to_series()


def our_absorbed_residuals(frame):
    return lambda: fm.lm(f"{SLOPES} | firm + year", frame).residuals()[:5]


def their_absorbed_residuals(frame):
    feols = importorskip("pyfixest").feols
    return lambda: feols(f"{SLOPES} | firm + year", frame, fixef_rm="none", vcov="iid").resid()[:5]


def in_a_process(*arguments):
    return lambda frame: command(*arguments)(on_disk(frame, "csv"))


def our_evaluation(frame):
    model = scratch("claims.json")
    fm.lm(SLOPES, frame).save(model)
    return in_a_process("-m", "fastmlr", "evaluate", str(model), "FILE")(frame)


def their_evaluation(frame):
    model = scratch("claims.pickle")
    importorskip("statsmodels.formula.api").ols(SLOPES, frame[:200]).fit().save(model)
    script = f"""import sys, pandas, statsmodels.api as sm
d = pandas.read_csv(sys.argv[1])
print((sm.load({str(model)!r}).predict(d) - d.y).describe())"""
    return in_a_process("-c", script, "FILE")(frame)


THEIR_GROUPS = f"""import sys, pandas, statsmodels.api as sm
for key, d in pandas.read_csv(sys.argv[1]).groupby('year'):
    print(key, sm.OLS(d.y, sm.add_constant(d[{NAMES}])).fit().pvalues)"""

ON_CLAIMS = {
    "where": (from_arrow(our_fit(where="x1 > -1 & year != 3")), "polars-ds report", polars_where),
    "frequencies": (from_arrow(our_fit(frequencies="n")), "polars-ols, weighted", polars_weights),
    "a LazyFrame": (our_lazy_frame, "polars-ds report", polars_lazy_frame),
    "rare and missing levels": (
        our_fit("y ~ x0 + make", min_count=20, missing="level"),
        "pandas and glum",
        glum_after(pooled_by_hand),
    ),
    "cut, pmin and ifelse": (
        our_fit("y ~ x0 + cut(x1, [-Inf, -1, 0, 1, Inf]) + pmin(x2, 1) + ifelse(n > 2, x3, 0)"),
        "pandas and glum",
        glum_after(banded_by_hand),
    ),
    "two-way clusters": (from_arrow(our_two_way_errors), "statsmodels", their_two_way_errors),
    "robust errors by group": (from_arrow(our_robust_groups), "polars-ds report, classical", polars_classical_groups),
    "predictions by group": (from_arrow(our_group_predictions), "a polars join", polars_group_predictions),
    "absorbed residuals": (our_absorbed_residuals, "pyfixest", their_absorbed_residuals),
    "fastmlr evaluate": (our_evaluation, "a statsmodels script", their_evaluation),
    "fastmlr fit --by": (
        in_a_process("-m", "fastmlr", "fit", "FILE", SLOPES, "--by", "year"),
        "a statsmodels script",
        in_a_process("-c", THEIR_GROUPS, "FILE"),
    ),
}


def sparse_rows(n_rows):
    rng = np.random.default_rng(SEED)
    X = sparse.random_array((n_rows, 45), density=0.08, format="csr", rng=rng)
    return X, X @ rng.standard_normal(45) + rng.standard_normal(n_rows)


def three_responses(n_rows):
    rng = np.random.default_rng(SEED)
    return rng.standard_normal((n_rows, 14)), rng.standard_normal((n_rows, 3))


def fitting_with(make):
    def prepare(arrays):
        def call():
            make().fit(*arrays)

        return call

    return prepare


def linear_regression():
    return importorskip("sklearn.linear_model").LinearRegression()


def sequential_selector():
    selector = importorskip("sklearn.feature_selection").SequentialFeatureSelector
    return selector(linear_regression(), n_features_to_select=3, cv=2)


def one_response(n_rows):
    X, Y = three_responses(n_rows)
    return X, Y[:, 0]


def forward_estimator():
    return fm.sklearn.Stepwise(direction="forward", max_size=3)


IN_SCIKIT_LEARN = {
    "sparse rows": (sparse_rows, lambda: fm.sklearn.OLS(), linear_regression),
    "three responses": (three_responses, lambda: fm.sklearn.OLS(), linear_regression),
    "forward selection": (one_response, forward_estimator, sequential_selector),
}


def our_search(**options):
    def prepare(problem):
        table = problem.arrow()
        return lambda: fm.best_subsets(fm.lm("y ~ .", table), **options).table["bic"].min()

    return prepare


def leaps(timed):
    """It gives no answer, because its folds and its BIC are its own."""

    def prepare(problem):
        call = in_r(f"{{{timed}; 0}}", package="leaps")(problem)
        return lambda: call()._replace(answer=None)

    return prepare


BY_FOLDS = "for (k in 0:10) regsubsets(y ~ ., d[seq_len(nrow(d)) %% 11 != k, ], nvmax = 30)"
NEAR_THE_BEST = "summary(regsubsets(y ~ ., d, nbest = 10, nvmax = 30))$bic"
SEARCHES = {
    "within 4 of the best BIC": (our_search(criterion="bic", within=4), leaps(NEAR_THE_BEST)),
    "size by ten folds": (our_search(criterion="cv"), leaps(BY_FOLDS)),
}


def _races():
    for n_rows in 900, 1_300_000:
        for name, (ours, peer, theirs) in ON_CLAIMS.items():
            workload = functools.partial(claims, n_rows)
            yield Race(f"{name}, {n_rows:,} rows", workload, ours, {peer: (theirs, AIM)}, tolerance=1e-4)
    for n_rows in 400, 350_000:
        for name, (make, ours, theirs) in IN_SCIKIT_LEARN.items():
            peers = {"scikit-learn": (fitting_with(theirs), AIM)}
            yield Race(f"{name}, {n_rows:,} rows", functools.partial(make, n_rows), fitting_with(ours), peers)
    for n_rows, n_columns in (300, 18), (40_000, 28):
        for name, (ours, theirs) in SEARCHES.items():
            workload = functools.partial(wide_design, n_rows, n_columns, 6, 0.6)
            yield Race(f"{name}, {n_rows:,} x {n_columns}", workload, ours, {"leaps": (theirs, AIM)})


RACES = list(_races())
