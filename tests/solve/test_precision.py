"""A column's precision is what its values show, and a fit with visible residuals is never perfect."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

import fastmlr as fm
from tests.support import close, exact_fit, same_fit

i = np.arange(90)
NOISE = np.cos(0.9 * i * i)
DAYS = (i * 7 % 31 + 1).astype(float)
Y = 2 + DAYS / 9 + NOISE
WEEKS = (DAYS / 7).astype(np.float32)

STORED = {
    "as float32": WEEKS,
    "widened": WEEKS.astype(float),
    "in 15 digits": np.array([float(f"{value:.15g}") for value in WEEKS]),
    "in 9 digits": np.array([float(f"{value:.9g}") for value in WEEKS]),
    "in its shortest digits": np.array([float(str(value)) for value in WEEKS]),
}


@pytest.mark.parametrize("form", STORED)
@pytest.mark.parametrize(
    ("formula", "aliased"),
    [
        ("y ~ days + weeks", ["weeks"]),
        ("y ~ weeks + days", ["days"]),
        ("y ~ weeks + I(weeks^2) + days", ["days"]),
        ("y ~ log(days) + log(weeks)", ["log(weeks)"]),
        ("y ~ days + scale(weeks)", ["scale(weeks)"]),
        ("y ~ days:g + weeks:g", ["g[a]:weeks", "g[b]:weeks"]),
    ],
)
def test_a_column_that_was_once_float32_is_aliased(form, formula, aliased):
    data = {"y": Y, "days": DAYS, "weeks": STORED[form], "g": np.where(i % 2, "a", "b")}
    assert list(fm.lm(formula, data).aliased) == aliased


def test_every_call_sees_that_precision(tmp_path):
    data = {"y": Y, "days": DAYS, "weeks": STORED["widened"], "k": i % 2}
    expected = fm.lm("y ~ days", data)
    csv.write_csv(pa.table(data | {"weeks": WEEKS}), tmp_path / "data.csv")
    fit = fm.lm("y ~ days + weeks", data)
    fit.save(tmp_path / "model.json")
    fits = [
        fit,
        fm.load(tmp_path / "model.json"),
        fm.lm("y ~ days + weeks", tmp_path / "data.csv"),
        fm.lm("y ~ days + weeks", pa.table(data).to_reader(7)),
        fm.lm_fit(np.column_stack([DAYS, data["weeks"]]), Y, names=["days", "weeks"]),
        expected.add("weeks"),
    ]
    for each in fits:
        close(each.coef, [*expected.coef.values(), np.nan])
    close(fit.predict(data), expected.fitted())
    assert fit.add_rows(data | {"weeks": DAYS / 7}).aliased == fit.drop_rows([3]).aliased == ("weeks",)
    assert fm.lm_many("y ~ days + weeks", data, by="k").glance()["rank"].tolist() == [2, 2]
    assert np.isnan(fm.rolling("y ~ days + weeks", data, window=30)["weeks"]).all()
    assert fm.best_subsets(fit).table["size"].tolist() == [1]


def test_each_group_has_its_own_precision():
    is_coarse = i % 2 == 0
    weeks = np.where(is_coarse, WEEKS, DAYS / 7 + 1e-9 * NOISE[::-1])
    fits = fm.lm_many("y ~ days + weeks", {"y": Y, "days": DAYS, "weeks": weeks, "k": is_coarse}, by="k")
    assert fits.glance()["rank"].tolist() == [fits[False].rank, fits[True].rank] == [3, 2]


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_whole_numbers_are_exact_however_they_are_stored(dtype):
    x = (17 * 10**14 + i % 4).astype(dtype)
    close(fm.lm("y ~ x", {"y": Y, "x": x}).coef["x"], np.polyfit(i % 4, Y, 1)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_stored_powers_of_whole_numbers_are_kept(dtype):
    year = 2000.0 + i % 3
    data = {"y": Y, "year": year.astype(dtype), "square": (year**2).astype(dtype)}
    close(fm.lm("y ~ .", data).coef, exact_fit(np.column_stack([i**0, year, year**2]), Y)[0])


@pytest.mark.parametrize(
    "x",
    [np.float32(2015 + i / 12).astype(float), 2015 + i / 4, 1e6 + i % 3 / 10 + i % 2 / 5],
    ids=["float32 months", "quarters", "eight digits that vary in the last"],
)
def test_the_powers_of_a_narrow_column_are_kept(x):
    degree = 3 if x[0] < 1e6 else 1
    fit = fm.lm(f"y ~ poly(x, {degree}, raw=True)", {"y": Y, "x": x})
    close(fit.rss, np.polyfit(x - x[0], Y, degree, full=True)[1][0], 1e-4)


@given(st.integers(0, 10**6), st.sampled_from([1e-8, 1e-10]))
def test_ordinary_columns_keep_a_faint_difference(seed, size):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=50)
    assert fm.lm("y ~ .", {"y": rng.normal(size=50), "a": a, "b": a + size * rng.normal(size=50)}).rank == 3


def narrow_polynomial():
    t = np.linspace(290, 300, 90)
    u = (t - t.mean()) / t.std()
    return "y ~ poly(t, 6, raw=True)", {"t": t, "y": u**6 / np.std(u**6) + u + 0.01 * NOISE}


VISIBLE = {
    "an ill-conditioned polynomial": narrow_polynomial(),
    "a float32 response with a large mean": ("y ~ x", {"y": np.float32(1e6 + i / 100 + NOISE / 10), "x": i}),
    "a float64 response with a huge mean": ("y ~ x", {"y": 1.7e15 + i + 2 * NOISE, "x": i}),
    "a predictor with a huge mean": ("y ~ x", {"y": i / 2 + NOISE / 10, "x": 1.7e15 + i / 2}),
}


@pytest.mark.parametrize("name", VISIBLE)
def test_visible_residuals_are_not_perfect(name):
    formula, data = VISIBLE[name]
    fit = fm.lm(formula, data)
    assert not fit.perfect
    close(fit.sigma, np.sqrt((fit.residuals() ** 2).sum() / fit.df_resid), 0.3)
    close(fit.loglik, -45 * (np.log(2 * np.pi * fit.rss / 90) + 1))
    glance = fm.lm_many(formula, data).glance()
    close([glance["rss"][0], glance["aic"][0]], [fit.rss, fit.aic], 0.3)


@pytest.mark.parametrize(
    "y", [0.1 + DAYS / 3, 1.7e9 + DAYS / 1000, WEEKS, 0 * DAYS + 0.1, np.where(i % 2, 0.3, 0.1 + 0.2)]
)
def test_rounding_alone_is_perfect(y):
    assert fm.lm("y ~ x", {"y": y, "x": DAYS}).perfect


def test_a_dropped_row_shows_nothing():
    data = {"y": np.append(np.nan, Y), "days": np.append(1, DAYS), "weeks": np.append(np.pi, WEEKS.astype(float))}
    same_fit(fm.lm("y ~ .", data), fm.lm("y ~ .", {name: column[1:] for name, column in data.items()}))
