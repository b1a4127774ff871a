"""Inputs that regression packages get wrong. Values are from R or from 60-digit arithmetic."""

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from tests.support import close, e, i, u, v

NAN = np.nan
LINE, PLANE = 1 + 2 * i + e, 1 + 2 * i + u + e
SIX = 5e-6


def fit(formula="y ~ .", weights=None, **data):
    return fm.lm(formula, data, weights=weights)


def chunks(*texts):
    return pa.chunked_array([pa.array(list(text)).dictionary_encode() for text in texts])


COEFFICIENTS = {
    "mixed units": (dict(y=PLANE, gdp=1e7 * i, rate=u / 100), [1.21781, 1.92823e-7, 100.966]),
    "exact dependency": (dict(y=PLANE, a=i, b=u, c=i + u), [1.21781, 1.92823, 1.00966, NAN]),
    "dependent up to rounding": (
        dict(y=PLANE, c=10 + u / 10, f=(10 + u / 10) * 1.8 + 32, x=i),
        [-99.7479, 10.0966, NAN, 1.92823],
    ),
    "constant predictor": (dict(y=LINE, k=0 * i + 0.1, x=i), [1.25, NAN, 1.93214]),
    "no residual df": (dict(y=[1, 4, 2], a=[0, 1, 2], b=[1, 0, 5]), [1.83333, 2.16667, -0.833333]),
    "constant response": (dict(y=0 * i + 0.1, x=i, z=u), [0.1, 0, 0]),
    "NaN": (dict(y=LINE, x=np.where(i == 2, NAN, i)), [1.16304, 1.94457]),
    "null": (dict(y=LINE, x=pa.array(i, mask=i == 2)), [1.16304, 1.94457]),
    "masked": (dict(y=LINE, x=np.ma.array(i, mask=i == 2)), [1.16304, 1.94457]),
    "unused level": (
        dict(y=LINE, g=pa.DictionaryArray.from_arrays([1] * 4 + [2] * 4, list("abc"), ordered=True)),
        [4.125, 7.775],
    ),
    "dictionaries differ by chunk": (dict(y=LINE, g=chunks("aabb", "ccab")), [5.66667, 3.23333, 4.53333]),
    "integer overflow": (
        dict(formula="y ~ x + I(x^2)", y=(i + 3) ** 2 + e, x=np.int32(10000 * (i + 3))),
        [-0.273214, 1.875e-5, 9.80357e-9],
    ),
}


@pytest.mark.parametrize("name", COEFFICIENTS)
def test_coefficients(name):
    data, expected = COEFFICIENTS[name]
    close(fit(**data).coef, expected, SIX)


@pytest.mark.parametrize("x", [1.7e9 + i, np.int64(1.7e15 + i), np.float32(2015 + i)])
def test_large_offset(x):
    model = fit(y=LINE, x=x)
    close([model.coef["x"], model.se["x"]], [1.93214, 0.0780557], SIX)


def test_large_response():
    close(fit(y=1e8 + 2 * i + e, x=i).rss, 1.535357, 5e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_raw_cubic(dtype):
    model = fit("y ~ x + I(x^2) + I(x^3)", y=i**3 + e, x=dtype(2015 + i))
    close([model.coef["I(x^3)"], model.se["I(x^3)"]], [0.979545, 0.0226785], SIX)


def test_predictions_of_an_aliased_fit():
    model = fit(y=PLANE, a=i, b=u, c=i + u)
    assert (model.aliased, model.df_resid) == (("c",), 5)
    assert "c depends on a, b." in model.summary()
    new = {"a": [1, 1, 1e9 + 0.1], "b": [1, 1, 0.3], "c": [2, 50, 1e9 + 0.1 + 0.3]}
    table = model.predict_interval(new, kind="confidence")
    close([table[name][:2] for name in ("fit", "lower", "upper")], [[4.1557, NAN], [3.2951, NAN], [5.0163, NAN]], 2e-5)
    close(model.predict(new), [4.1557, NAN, 1.92823e9], 2e-5)


def test_dependent_on_large_columns():
    start = 1.7e9 + 100 * i
    data = dict(y=LINE, start=start, end=start + u / 10, dur=u / 10)
    model = fit(**data)
    assert model.aliased == ("dur",)
    close(model.predict(data), model.fitted())
    assert np.isnan(model.predict(data | {"dur": u / 10 + 0.01})).all()


def test_dependent_in_float32():
    a, b = np.float32(i / 7), np.float32(u / 3)
    assert fit(y=PLANE, a=a, b=b, c=a + b).aliased == ("c",)


def test_empty_cell_is_not_estimable():
    model = fit("y ~ g * h", y=LINE, g=list("aaaaabbb"), h=list("ppqqqppp"))
    close(model.predict({"g": ["b", "b"], "h": ["p", "q"]}), [LINE[5:].mean(), NAN])
    assert "g[b]:h[q] is zero in every row" in model.summary()


def test_arithmetic_response():
    close(fit("a - b ~ x", a=LINE, b=u, x=i).coef, np.polyfit(i, LINE - u, 1)[::-1])
    close(fit("a/b ~ .", a=LINE, b=u, x=i).coef, np.polyfit(i, LINE / u, 1)[::-1])


def test_no_residual_df():
    model = fit(y=[1, 4, 2], a=[0, 1, 2], b=[1, 0, 5])
    assert np.isnan([*model.se.values(), model.sigma, model.aic, model.f_statistic, *model.anova()["p"]]).all()
    assert "no more rows than coefficients" in model.summary()


def test_more_columns_than_rows():
    model = fm.lm_fit(np.random.default_rng(0).normal(size=(5, 9)), u[:5])
    assert (model.rank, model.df_resid, model.aliased) == (5, 0, ("x4", "x5", "x6", "x7", "x8"))
    close(model.fitted(), u[:5])


@pytest.mark.parametrize("weights", [None, "w"])
def test_constant_response(weights):
    model = fit("y ~ x + z", weights, y=0 * i + 0.1, x=i, z=u, w=v)
    assert np.isnan([model.r2, model.adj_r2, model.f_statistic]).all()
    close(model.coef, [0.1, 0, 0], atol=1e-25)


def test_perfect_fit():
    model = fit(y=0.1 + 0.3 * i, x=i, z=u, t=v)
    assert model.perfect and model.r2 == 1
    close(model.tidy()["p"], [0, 0, NAN, NAN])
    close(model.anova()["p"], [0, NAN, NAN, NAN])
    assert model.drop("z", "t").aic == pytest.approx(model.aic - 4)
    assert not fit(y=0.1 + 0.3 * i + 1e-11 * e, x=i).perfect


def test_weights():
    close(fit(weights="w", y=50 + i + 5 * e, x=i, w=u**2).r2, 0.26542, 2e-5)
    model = fit(weights="w", y=LINE, x=i, w=[1, 1, 0, 1, 0, 1, 0, 1])
    close([model.df_resid, model.n_dropped, model.se["x"], model.aic], [3, 3, 0.109968, 13.0117], SIX)


def test_a_dropped_row_may_hold_anything():
    expected = fit("y/w ~ log(x)", "w", y=LINE[1:], x=i[1:], w=i[1:]).coef
    close(fit("y/w ~ log(x)", "w", y=LINE, x=i, w=i).coef, expected)
    close(fit("y/w ~ log(x)", "w", y=np.where(i == 0, NAN, LINE), x=i, w=i + (i == 0)).coef, expected)


def test_unseen_level():
    model = fit(y=LINE, g=list("aabbccab"))
    with pytest.raises(fm.DataError, match=r"'zz' in row 1"):
        model.predict({"g": ["a", "zz"]})
    close(model.predict({"g": ["a", "zz", None]}, unseen="null"), [5.66667, NAN, NAN], SIX)


def test_different_rows():
    data = dict(y=LINE, x=i, z=np.where(i == 5, NAN, u), t=np.where(i == 4, NAN, v))
    large = fit("y ~ x + z", **data)
    for other in ("y ~ x", "y ~ x + t"):
        with pytest.raises(fm.DataError, match="different rows"):
            fm.compare(fit(other, **data), large)
    close(fm.compare(large.drop("z"), large)["f"][1], 1.2157, 5e-5)


def test_term_order():
    close(fit("y ~ x + g", y=LINE, x=i, g=list("aaabbbab")).anova()["p"][1], 0.9876, 1e-4)


BAD_DATA = {
    r"'x' is missing in 8": dict(y=LINE, x=i * NAN),
    r"log\(t\) is not a finite number in row 0.* t = 0": dict(formula="log(t) ~ u", t=i, u=u),
    r"sqrt\(x\) is not a finite number in row 3": dict(formula="y ~ sqrt(x)", y=LINE, x=2 - i),
    r"I\(log\(x\) > 0\) is not a finite number in row 3": dict(formula="y ~ I(log(x) > 0)", y=LINE, x=2.5 - i),
    r"'x' is infinite in row 4": dict(y=LINE, x=np.where(i == 4, np.inf, i)),
    r"'x' is infinite in row 5": dict(formula="y ~ I(1/x)", y=LINE, x=np.where(i == 5, np.inf, u)),
    r"'w' are negative in row 7": dict(weights="w", y=LINE, x=i, w=6 - i),
    r"'w' is infinite in row 0": dict(weights="w", y=LINE, x=i, w=np.where(i == 0, np.inf, i)),
    r"weight is zero in 8": dict(weights="w", y=LINE, x=i, w=0 * i),
    r"In weights: .*no column 'W'. Did you mean w": dict(weights="W", y=LINE, x=i, w=u),
    r"'g' holds categories, so it cannot be the response": dict(formula="g ~ x", g=list("aabbccab"), x=i),
    r"'g' holds categories, so it cannot be the weights": dict(weights="g", g=list("aabbccab"), y=i),
    r"'g' holds categories, so it cannot be used as a number": dict(formula="y ~ log(g)", g=list("aabbccab"), y=i),
    r"'y' has 8, 'x' has 7|'x' has 7, 'y' has 8": dict(y=LINE, x=i[1:]),
    r"no rows": dict(y=i[:0], x=i[:0]),
    r"'x' is not all numbers": dict(y=[1, 2], x=[1, "a"]),
    r"'x' has type list": dict(y=[1, 2], x=[[1], [2]]),
    r"'x' are too large": dict(y=LINE, x=u * 1e200),
    r"'x' are too small": dict(y=LINE, x=u * 1e-200),
    r"poly\(x, 3\) needs more than 3 distinct": dict(formula="y ~ poly(x, 3)", y=LINE, x=i % 3),
    r"scale\(x\) needs more than 1 distinct": dict(formula="y ~ scale(x)", y=LINE, x=0 * i + 0.1),
    r"both be called 'Intercept'": dict(y=LINE, Intercept=i),
}


@pytest.mark.parametrize("message", BAD_DATA)
def test_bad_data(message):
    with pytest.raises(fm.FastmlrError, match=message):
        fit(**BAD_DATA[message])


def test_missing_raise():
    with pytest.raises(fm.DataError, match=r"'x' is missing in row 2"):
        fm.lm("y ~ log(x)", dict(y=LINE, x=np.where(i == 2, NAN, u)), missing="raise")
