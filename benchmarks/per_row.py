"""Races for results that have a value for each row, from an existing fit."""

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


RACES = [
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
        ours(lambda _, table: fm.robust(fm.lm("y ~ .", table)).tidy()["se"]),
        {"statsmodels": (statsmodels(their_hc3), 25)},
    ),
    Race(
        "prediction intervals 1M x 20",
        sized(1_000_000, 20),
        ours(lambda fit, table: fit.predict_interval(table)["upper"]),
        {"statsmodels": (statsmodels(lambda result, X, _: result.get_prediction(X).conf_int(obs=True)[:, 1]), 4)},
    ),
]
