"""Eliminating a factor's diagonal block gives what the dense square gives."""

import math
import pickle

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.model.fit import model_of
from fastmlr.solve import cross_product, elimination
from tests.support import close, exact_fit, same_fit, take

FORMULAS = [
    "y ~ a + b + id",
    "y ~ id + a + b",
    "y ~ a + g + id + b + h",
    "y ~ id",
    "y ~ 0 + id + a",
    "y ~ 0 + a + id",
    "y ~ a + a:id + b",
    "y ~ a * id",
    "y ~ of_id + a + id",  # the last level is aliased
    "y ~ id + of_id + a",  # the number is
    "y ~ family + a + id + b",  # a level in each family is
    "y ~ id + family + a",
    "y ~ a + twice_a + id + I(a + b) + b",
    "y ~ a + id:g",  # with empty cells
    "y ~ nearly_of_id + id",
    "y ~ far + I(far^2) + id + a",
    "exact ~ a + id",
    "y ~ a + id + offset(b)",
]


def panel(seed, n=400, n_levels=40):
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_levels, size=n)
    codes[:2] = n_levels, n_levels + 1  # levels of one row
    of_id = rng.normal(size=n_levels + 2)[codes]
    a = rng.normal(3, 1, n)
    data = {
        "id": np.char.add("k", codes.astype(str)),
        "family": np.char.add("f", (codes % 4).astype(str)),
        "g": rng.choice(["p", "q", "r"], n),
        "h": rng.choice(["s", "t"], n),
        "a": a,
        "twice_a": 2 * a,
        "b": rng.normal(size=n),
        "far": rng.normal(1e4, 1, n),
        "of_id": of_id,
        "nearly_of_id": of_id + rng.normal(0, 1e-8, n),
        "exact": 2 * a + codes,
        "y": a + 50 * of_id + rng.normal(size=n),
        "w": rng.uniform(0.1, 5, n),
        "n": rng.integers(0, 4, n),
    }
    data["y"][rng.random(n) < 0.03] = np.nan
    return data


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function with elimination wherever it can be used, and then with none."""

    def run(function):
        monkeypatch.setattr(elimination, "LEVELS_PER_OTHER_COLUMN", 0)
        monkeypatch.setattr(elimination, "FEWEST_LEVELS", 10)
        eliminated = function()
        monkeypatch.setattr(elimination, "FEWEST_LEVELS", math.inf)
        return eliminated, function()

    return run


def factor_of(fit):
    return model_of(fit, "this test").factor


def is_eliminated(fit):
    return type(factor_of(fit)).__name__ == "_WideFactor"


def same_rows(actual, expected):
    scale = np.abs(expected).max(axis=-1, keepdims=True, initial=1e-300)
    close(actual / scale, expected / scale, 0, 1e-11)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"frequencies": "n"}, {"weights": "w", "frequencies": "n"}])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_factor_is_that_of_the_square(both_ways, formula, options):
    data = panel(FORMULAS.index(formula))
    fit, dense = both_ways(lambda: fm.lm(formula, data, **options))
    assert is_eliminated(fit)
    assert not is_eliminated(dense)
    assert (fit.aliased, fit.perfect) == (dense.aliased, dense.perfect)
    same_fit(fit, dense, 1e-11)

    factor = factor_of(fit)
    expected = factor_of(dense)
    assert factor.is_identified.tolist() == expected.is_identified.tolist()
    assert factor.partners() == expected.partners()
    close(factor.pivots, expected.pivots, 1e-11)
    close(factor.floors, expected.floors, 1e-9)
    close(factor.error, expected.error, 1e-6)
    same_rows(factor.sequential_squares, expected.sequential_squares)
    same_rows(factor.residual_weights, expected.residual_weights)
    same_rows(factor.root(), expected.root())
    for shifted in True, False:
        same_rows(factor.inverse_root(shifted), expected.inverse_root(shifted))
        same_rows(factor.dependencies(shifted), expected.dependencies(shifted))


@pytest.mark.parametrize("formula", ["y ~ a + id + b + g", "y ~ family + a + id"])
def test_what_follows_from_a_fit_is_the_same(both_ways, formula):
    data = panel(1)

    def results():
        fit = fm.lm(formula, data, weights="w")
        grown = fm.lm(formula, take(data, slice(399)), weights="w").add_rows(take(data, slice(399, None)))
        return [
            fit.residuals(),
            fit.predict(data),
            fit.predict_interval(data)["upper"],
            *(fit.anova(type=kind)["sum_sq"] for kind in (1, 2, 3)),
            fit.drop1()["aic"],
            fm.robust(fit, kind="HC1").tidy()["se"],
            fm.influence(fit)["leverage"],
            fit.drop_rows([5]).tidy()["estimate"],
            grown.tidy()["estimate"],
            pickle.loads(pickle.dumps(fit)).tidy()["t"],
            [fm.stepwise(fit).best.aic],
        ]

    for actual, expected in zip(*both_ways(results), strict=True):
        close(actual, expected, 1e-9, 1e-11)


def test_large_level_means_and_near_dependence_cost_no_digits(both_ways):
    data = panel(2, n=90, n_levels=12)
    data["y"] = 1e7 * data["of_id"] + data["b"]
    fit, _ = both_ways(lambda: fm.lm("y ~ nearly_of_id + id + far", data))
    dummies = [data["id"] == level for level in sorted(set(data["id"]))[1:]]
    coefficients, errors, rss = exact_fit(
        np.column_stack([np.ones(90), data["nearly_of_id"], *dummies, data["far"]]), data["y"]
    )
    assert is_eliminated(fit)
    close(fit.coef, coefficients, 1e-10)
    close(fit.se, errors, 1e-10)
    close(fit.rss, rss, 1e-10)


def test_plain_precision_is_refused_where_it_loses_digits(both_ways):
    def attempt():
        assert fm.lm("y ~ a + id", panel(3), method="cholesky").method == "cholesky"
        with pytest.raises(fm.DataError, match="cannot promise ten digits"):
            fm.lm("y ~ nearly_of_id + id", panel(3), method="cholesky")

    both_ways(attempt)


def test_thousands_of_levels_in_batches_equal_demeaning():
    n_levels = cross_product._MANY_LEVELS + 200
    rng = np.random.default_rng(4)
    codes = rng.permutation(np.repeat(np.arange(n_levels), 12))
    x = rng.normal(100, 1, len(codes))
    y = x + codes + rng.normal(size=len(codes))
    table = pa.table({"y": y, "x": x, "id": codes})
    fit = fm.lm("y ~ x + factor(id)", table.to_reader(max_chunksize=8000))

    x_means = np.bincount(codes, x) / 12
    y_means = np.bincount(codes, y) / 12
    within = x - x_means[codes]
    slope = within @ (y - y_means[codes]) / (within @ within)
    effects = y_means - slope * x_means
    assert is_eliminated(fit)
    close(fit.coef, [effects[0], slope, *(effects[1:] - effects[0])], 1e-9, 1e-9)
    close(fit.rss, np.sum((y - slope * x - effects[codes]) ** 2))
    close(fit.se["x"], fit.sigma / math.sqrt(within @ within))

    assert fm.lm("y ~ x + factor(id)", table.to_reader(max_chunksize=8000), threads=1).coef == fit.coef
    x[17_000] = np.inf
    with pytest.raises(fm.DataError, match="17000"):
        fm.lm("y ~ x + factor(id)", pa.table({"y": y, "x": x, "id": codes}).to_reader(max_chunksize=8000))
