"""Races for results that have a value for each row, from an existing fit."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pytest import importorskip

import fastmlr as fm
from benchmarks.fitting import sized
from benchmarks.races import Race
from benchmarks.tools import in_r


def ours(call):
    def prepare(problem):
        table = problem.arrow()
        fit = fm.lm("y ~ .", table)
        return lambda: call(fit, table)

    return prepare


def statsmodels(call):
    def prepare(problem):
        api = importorskip("statsmodels.api")
        X = api.add_constant(problem.X)
        result = api.OLS(problem.y, X).fit()
        return lambda: call(result, X, api)

    return prepare


def their_hc3(result, X, api):
    robust = api.OLS(result.model.endog, X).fit(cov_type="HC3")
    return robust.pvalues is not None and robust.bse


def read_and_write(problem):
    """The least that the hardware must do for a prediction: read the predictors, and fill a new array."""
    halves = np.array_split(problem.X.view(np.int64), 2)
    pool = ThreadPoolExecutor(2)

    def one_half(half, out):
        half.max(axis=0)
        out.fill(1.0)

    def call():
        list(pool.map(one_half, halves, np.array_split(np.empty(len(problem.X)), 2)))

    return call


def our_means_of_a_matrix(problem):
    X = np.ascontiguousarray(problem.X)
    fit = fm.lm_fit(X, problem.y)
    return lambda: fit.predict(X)


def their_means(result, X, _):
    return result.predict(X)


def their_upper_bounds(result, X, _):
    return result.get_prediction(X).conf_int(obs=True)[:, 1]


OUR_MEANS = ours(lambda fit, table: fit.predict(table))
OUR_UPPER_BOUNDS = ours(lambda fit, table: fit.predict_interval(table)["upper"])
OUR_HC3 = ours(lambda _, table: fm.robust(fm.lm("y ~ .", table)).tidy()["se"])
BESIDE_MEANS = {
    "statsmodels": (statsmodels(their_means), 1 / 1.3),
    "two-thread read and write": (read_and_write, 1 / 1.3),
}

RACES = [
    Race("predict 300,000 x 11", sized(300_000, 11), OUR_MEANS, BESIDE_MEANS),
    Race("predict 5M x 10", sized(5_000_000, 10), OUR_MEANS, BESIDE_MEANS),
    Race("predict 5M x 10, C-order NumPy", sized(5_000_000, 10), our_means_of_a_matrix, BESIDE_MEANS),
    Race("predict 200 x 3", sized(200, 3), our_means_of_a_matrix, {"statsmodels": (statsmodels(their_means), 2)}),
    Race(
        "prediction intervals 200 x 3",
        sized(200, 3),
        OUR_UPPER_BOUNDS,
        {"statsmodels": (statsmodels(their_upper_bounds), 2)},
    ),
    Race(
        "influence 1M x 20",
        sized(1_000_000, 20),
        ours(lambda fit, _: fm.influence(fit)["cooks_d"][:99]),
        {
            "R": (in_r("{hatvalues(f); rstudent(f); dffits(f); head(cooks.distance(f), 99)}", "f <- lm(y ~ ., d)"), 10),
            "statsmodels hat and Cook's D": (
                statsmodels(lambda result, *_: result.get_influence().cooks_distance[0][:99]),
                2,
            ),
        },
    ),
    Race(
        "influence with DFBETAS 5,000 x 20",
        sized(5000, 20),
        ours(lambda fit, _: fm.influence(fit, dfbetas=True)["dfbetas[x0]"]),
        {
            "statsmodels": (
                statsmodels(lambda result, *_: np.asarray(result.get_influence().summary_frame()["dfb_x1"])),
                5000,
            )
        },
    ),
    Race(
        "fit with HC3 1M x 20",
        sized(1_000_000, 20),
        OUR_HC3,
        {"statsmodels": (statsmodels(their_hc3), 25)},
    ),
    Race(
        "prediction intervals 1M x 20",
        sized(1_000_000, 20),
        OUR_UPPER_BOUNDS,
        {"statsmodels": (statsmodels(their_upper_bounds), 4)},
    ),
]
