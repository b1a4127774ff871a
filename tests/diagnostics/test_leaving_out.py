"""Closed forms against literal refits, and cross-validation against literal folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.solve.folds import Dealer
from tests.model.test_reference_data import CARS
from tests.support import REFERENCE, close, e, exact_fit, i, mixed_data, needs_reference_data, take, u

LINE = 1 + 2 * i + e
LEFT_OUT = ["loo_residual", "standardized", "studentized", "cooks_d", "dffits", "covratio"]


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("size", [0, 1e2, 1e4, 1e9])
@pytest.mark.parametrize("top", [None, 8])
def test_literal_refits(column, size, top):
    data = dict(y=LINE.copy(), x=i.copy(), w=4.0 ** (u % 3))
    data[column][3] += size
    X = np.column_stack([np.ones(8), data["x"]])
    y = data["y"]
    w = data["w"]
    coef, se, rss = exact_fit(X, y, w)
    fit = fm.lm("y ~ x", data, weights="w")
    expected_press = 0
    for row in fm.influence(fit, top=top, dfbetas=True).to_dicts():
        k = row["row"]
        rest = i != k
        other, _, other_rss = exact_fit(X[rest], y[rest], w[rest])
        loo = y[k] - X[k] @ other
        sigma = np.sqrt(other_rss / 5)
        close(row["loo_residual"], loo, 1e-7)
        close(row["studentized"], np.sign(loo) * np.sqrt(rss - other_rss) / sigma, 1e-7)
        close(row["dfbetas[Intercept]"], (coef[0] - other[0]) / (sigma * se[0] / np.sqrt(rss / 6)), 1e-6, 1e-9)
        expected_press += w[k] * loo**2
    close(fm.press(fit).press, expected_press, 1e-8)


def test_gross_outlier():
    close(fm.influence(fm.lm("y ~ x", dict(y=LINE + 1e9 * (i == 3), x=i)))["studentized"][3], 1.69598e9, 5e-6)


def test_weighted_influence():
    last = fm.influence(fm.lm("y ~ x", dict(y=50 + i + 5 * e, x=i, w=u**2), weights="w")).to_dicts()[-1]
    close([last["leverage"], last["cooks_d"]], [0.741385, 6.66222], 5e-6)


@pytest.mark.parametrize("g", [list("aaaaaaab"), list("bbbbbbba"), i == 7])
def test_leverage_one(g):
    fit = fm.lm("y ~ .", dict(y=LINE, x=i, g=g))
    table = fm.influence(fit)
    assert table["leverage"][-1] == 1 and table["row"].tolist() == list(range(8))
    assert all(np.isnan(table[name]).tolist() == [False] * 7 + [True] for name in LEFT_OUT)
    close(fm.press(fit), fm.press(fm.lm("y ~ x", dict(y=LINE[:7], x=i[:7]))))
    close(fm.robust(fit).se["x"], fm.robust(fm.lm("y ~ x", dict(y=LINE[:7], x=i[:7]))).se["x"])


@needs_reference_data
def test_the_most_influential_car():
    assert fm.influence(fm.lm(CARS, REFERENCE / "cars2004.csv"), top=1)["row"].tolist() == [334]


def test_positions_feed_drop_rows():
    data = mixed_data(0, 200_000, gaps=0.01)
    data["y"][150_001] = 500
    data["a"][150_001] = 1
    fit = fm.lm("y ~ a + b * g", data).drop_rows([7])
    assert fm.influence(fit, top=1)["row"].tolist() == [150_001]
    table = fm.influence(fit)
    assert np.array_equal(table["row"], np.setdiff1d(np.flatnonzero(~np.isnan(data["a"] + data["y"])), [7]))
    close(table["leverage"].sum(), fit.rank)


@pytest.mark.parametrize(
    "call", [fm.influence, fm.press, fm.check, fm.robust, fm.cross_validate, lambda fit: fm.influence(fit, top=2)]
)
def test_changed_data_is_an_error(call):
    data = mixed_data(0, 100)
    fit = fm.lm("y ~ a + g", data)
    for change in [
        data | {"g": np.roll(data["g"], 1)},
        take(data, slice(99)),
        take(data, [*range(100), 0]),
        {"y": data["y"]},
    ]:
        kept = dict(data)
        data.clear()
        data.update(change)
        with pytest.raises(fm.RowsUnavailableError):
            call(fit)
        data.update(kept)


def folds_of_rows(fit, count, seed):
    """-1 for a row that is not used."""
    is_used = ~np.isnan(fit.fitted(align=True))
    folds = np.full(len(is_used), -1)
    folds[is_used] = Dealer(fit.nobs, count, seed).deal(0, fit.nobs, None).folds
    return folds


@given(st.integers(0, 10**6), st.sampled_from(["y ~ a + b * g + c", "y ~ 0 + a + h"]), st.booleans())
def test_cross_validation_equals_literal_folds(seed, formula, selects):
    data = mixed_data(seed, 150, gaps=0.03)
    fit = fm.lm(formula, data, weights="w")
    select = fm.stepwise if selects else None
    found = fm.cross_validate(fit, folds=4, seed=seed, select=select)
    folds = folds_of_rows(fit, 4, seed)
    assert np.ptp(found["nobs"]) <= 1 and found["nobs"].sum() == fit.nobs
    chosen = []
    for fold in range(4):
        model = fm.lm(formula, take(data, (folds != fold) & (folds >= 0)), weights="w")
        if select:
            model = select(model).best
        test = take(data, folds == fold)
        close(found["mse"][fold], np.mean(test["w"] * (test["y"] - model.predict(test)) ** 2))
        chosen += model.terms
    assert found.chosen["folds"].tolist() == [chosen.count(term) for term in fit.terms]


def test_a_fold_for_each_row_is_press():
    fit = fm.lm("y ~ a + g", mixed_data(0, 40, gaps=0.1), weights="w")
    close(fm.cross_validate(fit, folds=fit.nobs).mse * fit.nobs, fm.press(fit).press)


def test_marginal_and_vif():
    data = mixed_data(0, 80) | {"z": mixed_data(0, 80)["a"] * 2}
    fit = fm.lm("y ~ a + b + z", data)
    close(fm.marginal(fit)["marginal"], [np.polyfit(data[name], data["y"], 1)[0] for name in "abz"])
    close(fm.marginal(fit)["partial"], list(fit.coef.values())[1:])
    close(fm.vif(fit)["gvif"], [np.inf, 1 / (1 - np.corrcoef(data["a"], data["b"])[0, 1] ** 2), np.inf])


def test_a_robust_fit_never_mixes_two_kinds_of_test():
    data = mixed_data(0, 80)
    fit = fm.robust(fm.lm("y ~ a + b + g", data), kind="HC1")
    for call in fm.stepwise, fm.best_subsets, fm.Fit.anova, lambda f: f.add1("c"), lambda f: fm.compare(f.drop("a"), f):
        with pytest.raises(fm.FastmlrError, match="robust"):
            call(fit)
    close(fit.drop1()["p"], [*fit.tidy()["p"][1:3], *fit.test("g[q] = 0, g[r] = 0")["p"]])
    close(fit.drop("b").drop_rows([0]).se, fm.robust(fm.lm("y ~ a + g", take(data, slice(1, None))), kind="HC1").se)
    close(fit.predict_interval({"a": [0], "b": [0], "g": ["p"]})["se"], [fit.se["Intercept"]])
    assert "robust (HC1)" in fit.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "HC1", "lags": 1}, "at most one"),
        ({"kind": "HC9"}, "kind"),
        ({"cluster": "z"}, "no column 'z'"),
        ({"cluster": "gap"}, "missing in row 2"),
        ({"lags": 8}, "fewer"),
    ],
)
def test_bad_robust_options(options, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.robust(fm.lm("y ~ x", dict(y=LINE, x=i, gap=np.where(i == 2, np.nan, i % 2))), **options)
