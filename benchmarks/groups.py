"""Races for groups as a whole: residuals, rolling windows and searches."""

import functools

import numpy as np
import polars as pl
import pyarrow as pa
from pytest import importorskip

import fastmlr as fm
from benchmarks.fitting import SEED, normal
from benchmarks.races import Race

WINDOW = 60


def in_groups(n_rows, n_predictors, n_groups, layout):
    """The groups lie end to end, or are "shuffled", or are shuffled and named by "text"."""
    keys = np.arange(n_rows) * n_groups // n_rows
    if layout != "sorted":
        np.random.default_rng(SEED).shuffle(keys)
    if layout == "text":
        keys = pa.array([f"firm {key:05}" for key in range(n_groups)]).take(keys)
    return pa.table(normal(n_rows, n_predictors).columns() | {"key": keys})


def workload(*shape):
    return functools.partial(in_groups, *shape)


def predictors(table):
    return [name for name in table.column_names if name.startswith("x")]


def our_residuals(table):
    return lambda: fm.lm_many("y ~ .", table, by="key").residuals()


def polars_ols(method, by="key", **options):
    """Returns the frame, and the expression over its groups."""

    def prepare(table):
        importorskip("polars_ols")
        fit = getattr(pl.col("y").least_squares, method)
        return pl.DataFrame(table), fit(*map(pl.col, predictors(table)), add_intercept=True, **options).over(by)

    return prepare


def polars_ols_residuals(table):
    frame, expression = polars_ols("ols", mode="residuals")(table)
    return lambda: frame.select(expression).to_series()


def our_rolling(**options):
    """The last rows of the table all have full windows."""
    return lambda table: lambda: fm.rolling("y ~ .", table, by="key", window=WINDOW, **options)["x0"][-99:]


def polars_ols_rolling(table):
    frame, expression = polars_ols("rolling_ols", window_size=WINDOW, mode="coefficients")(table)
    return lambda: frame.select(expression).to_series().struct.field("x0")[-99:]


def our_subsets(table):
    fits = fm.lm_many("y ~ .", table, by="key")
    return lambda: fm.best_subsets(fits, criterion="bic").glance()["bic"]


def loop_of_subsets(table):
    fits = fm.lm_many("y ~ .", table, by="key")
    return lambda: [fm.best_subsets(fit, criterion="bic").table["bic"][0] for fit in fits.values()]


def our_report(table):
    step = len(predictors(table)) + 1
    return lambda: fm.lm_many("y ~ .", table, by="key").tidy()["estimate"][1::step]


def polars_ds_report(table):
    frame = pl.DataFrame(table)
    report = importorskip("polars_ds").lin_reg_report(*predictors(table), target="y", add_bias=True)
    slope = pl.col("fit").list.first().struct.field("beta")
    return lambda: frame.group_by("key").agg(report.alias("fit")).sort("key").select(slope).to_series()


def races_of(label, shape, has_targets):
    def peer(name, contestant, target):
        return {name: (contestant, target if has_targets else None)}

    data = workload(*shape)
    rolling = "polars-ols", polars_ols_rolling
    return [
        Race(f"group residuals, {label}", data, our_residuals, peer("polars-ols", polars_ols_residuals, 2)),
        Race(f"rolling by group, {label}", data, our_rolling(), peer(*rolling, 15), 1e-6),
        Race(f"rolling by group with statistics, {label}", data, our_rolling(statistics=True), peer(*rolling, 5), 1e-6),
    ]


RACES = [
    *races_of("2M x 3 in 8,000", (2_000_000, 3, 8000, "sorted"), True),
    *races_of("2M x 3 in 8,000, shuffled", (2_000_000, 3, 8000, "shuffled"), True),
    *races_of("2M x 3 in 8,000, text keys", (2_000_000, 3, 8000, "text"), False),
    *races_of("300k x 11 in 70, shuffled", (300_000, 11, 70, "shuffled"), False),
    *races_of("2,000 x 2 in 10", (2000, 2, 10, "sorted"), False),
    Race(
        "best subset by BIC in 8,000 groups",
        workload(2_000_000, 3, 8000, "sorted"),
        our_subsets,
        {"a loop of our searches": (loop_of_subsets, 20)},
    ),
    Race(
        "17,000 groups in shuffled rows, 1.7M x 4",
        workload(1_700_000, 4, 17_000, "shuffled"),
        our_report,
        {"polars-ds report": (polars_ds_report, 20)},
    ),
]
