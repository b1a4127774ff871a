"""Rows that come back in another order serve what needs no order. The rest says how to fix it."""

import itertools

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from tests.support import close, mixed_data, same_fit, take

DATA = mixed_data(0, 400, gaps=0.03)
FORMULA = "y ~ a + g + scale(b)"


class Query:
    """As a database gives the rows of a query that has no ORDER BY."""

    def __init__(self, data):
        self.table = pa.table(data)
        self.seeds = itertools.count()

    def __arrow_c_stream__(self, requested_schema=None):
        order = np.random.default_rng(next(self.seeds)).permutation(len(self.table))
        return self.table.take(order).__arrow_c_stream__(requested_schema)


def test_what_needs_no_order_works():
    fit = fm.lm(FORMULA, Query(DATA), weights="w")
    expected = fm.lm(FORMULA, DATA, weights="w")
    same_fit(fit, expected)
    same_fit(fit.add("c").refit(), expected.add("c"))
    close(fm.robust(fit).se, fm.robust(expected).se)
    close(fm.robust(fit, cluster="h").se, fm.robust(expected, cluster="h").se)
    close(fm.press(fit).press, fm.press(expected).press)
    close(fm.cross_validate(fit, folds=fit.nobs).mse, fm.press(expected).press / fit.nobs)
    close(fm.compare(fm.lm("y ~ a", Query(DATA), weights="w"), fit)["aic"][1], expected.aic)
    fits = fm.lm_many("cbind(y, c) ~ b", Query(DATA), by="h")
    close(fits.tidy()["se"], fm.lm_many("cbind(y, c) ~ b", DATA, by="h").tidy()["se"])


@pytest.mark.parametrize(
    "call",
    [
        fm.Fit.residuals,
        fm.influence,
        lambda fit: fm.influence(fit, top=1),
        lambda fit: fm.robust(fit, lags=2),
        lambda fit: fit.drop_rows([1]),
        lambda fit: fit.drop_rows(range(50)),
    ],
)
def test_what_needs_order_says_how_to_get_it(call):
    with pytest.raises(fm.RowsUnavailableError, match="into a table first"):
        call(fm.lm(FORMULA, Query(DATA)))


def test_groups_and_arrays_need_order_too():
    with pytest.raises(fm.RowsUnavailableError, match="into a table first"):
        fm.lm_many("y ~ a", Query(DATA), by="h").residuals()
    with pytest.raises(fm.DataError, match="into a table first"):
        fm.lm("y ~ a", Query(DATA), weights=DATA["w"])


def test_a_database_query():
    table = pa.table(DATA | {"id": np.arange(400)})
    connection = duckdb.connect()
    connection.register("rows", table)
    shuffled = fm.lm(FORMULA, connection.sql("SELECT * FROM rows ORDER BY random()"))
    expected = fm.lm(FORMULA, DATA)
    close(fm.robust(shuffled).se, fm.robust(expected).se)
    with pytest.raises(fm.RowsUnavailableError, match="ORDER BY"):
        shuffled.residuals()
    close(fm.lm(FORMULA, connection.sql("SELECT * FROM rows ORDER BY id")).residuals(), expected.residuals())


@pytest.mark.parametrize("mean", [0, 1.7e9])
def test_two_rows_that_change_places_are_seen_among_many(mean):
    data = mixed_data(0, 300_000)
    data["y"] += mean
    fit = fm.lm("y ~ a", data)
    data.update(take(data, [1, 0, *range(2, 300_000)]))
    with pytest.raises(fm.RowsUnavailableError, match="order of the rows has changed"):
        fit.residuals()


def test_arrow_memory_is_not_assumed_unchanged():
    data = mixed_data(0, 100)
    fit = fm.lm("y ~ a", pa.table({"y": data["y"], "a": data["a"]}))
    data["y"][5] += 5
    for call in lambda: fit.drop_rows([5]), lambda: fit.drop_rows([6]), fit.refit, fit.residuals:
        with pytest.raises(fm.RowsUnavailableError, match="changed"):
            call()
