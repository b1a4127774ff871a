"""The functions of a formula give R's fits, however R, NumPy or patsy would spell them."""

import datetime

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.design.quantities import rounded
from tests.support import close, from_r

R = from_r("functions")
DATA = R["data"] | {"a b": R["data"]["z"]}


@pytest.mark.parametrize("expected", R["fits"], ids=lambda expected: expected["right_side"])
def test_against_r(expected, tmp_path):
    fit = fm.lm(f"y ~ {expected['right_side']}", DATA)
    assert (fit.rank, fit.nobs) == (expected["rank"], expected["nobs"])
    close(fit.fitted(), expected["fitted"], 1e-9)
    for level in expected["levels"]:
        assert any(f"[{level}]" in name for name in fit.coef)
    if len(fit.coef) == fit.rank:  # otherwise R aliases other columns of the spline
        close(fit.coef, expected["coef"], 1e-8)
    fit.save(tmp_path / "model.json")
    for model in fit, fm.load(tmp_path / "model.json"):
        assert list(model.coef) == list(fit.coef)
        close(model.predict(R["new"]), expected["predicted"], 1e-8)


@pytest.mark.parametrize("expected", R["rounded"], ids=lambda expected: str(expected["digits"]))
def test_rounding(expected):
    assert rounded(np.array(R["halves"]), expected["digits"]).tolist() == expected["values"]


@pytest.mark.parametrize(
    ("pasted", "own"),
    [
        ("np.log(x) + numpy.sqrt(x) + np.arcsinh(z)", "log(x) + sqrt(x) + asinh(z)"),
        ("np.power(x, 2) + np.square(z) + np.sin(np.pi * x)", "I(x^2) + I(z^2) + sin(pi * x)"),
        ("np.where(z > 0, x, 0) + np.maximum(z, 0)", "ifelse(z > 0, x, 0) + pmax(z, 0)"),
        ("I(2 * age % 7) + I(age // 10)", "I((2 * age) %% 7) + floor(age / 10)"),
        ('C(g, Treatment("b"))', "factor(g, base='b')"),
        ("C(k, Treatment(reference=10))", "factor(k, base=10)"),
        ("C(g, Treatment)", "g"),
        ("C(g, levels=['b', 'a', 'c'])", "relevel(g, 'b')"),
        ('Q("a b") + I(Q("a b")**2)', "`a b` + I(z^2)"),
        ("stats::poly(x, 2)", "poly(x, 2)"),
        ("((k == 1) + x)^2", "I(k == 1) * x"),
    ],
)
def test_pasted_formulas(pasted, own):
    close(fm.lm(f"y ~ {pasted}", DATA).coef, fm.lm(f"y ~ {own}", DATA).coef, 1e-12)


def test_names():
    fit = fm.lm("y ~ (k == 1) + ns(x, 2) + cut(age, [0, 30.5, Inf]) + Q('a b')", DATA)
    assert list(fit.coef)[1:] == [
        "(k == 1)",
        "ns(x, 2)[1]",
        "ns(x, 2)[2]",
        "cut(age, [0, 30.5, Inf])[(30.5,Inf]]",
        "a b",
    ]
    assert fit.drop("(k == 1)").rank == 5
    assert list(fm.lm("y ~ pi", {"y": [1, 2], "pi": [3, 4]}).coef) == ["Intercept", "pi"]


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("cut(age, 3)", "breaks must be 2 to 1,000 different numbers"),
        ("cut(age, [1, 1, 2])", "different numbers"),
        ("cut(age)", "does not match cut"),
        ("cut(age, [0, 50, 99], labels=['a'])", "one label fewer"),
        ("log(cut(age, [0, 99]))", "cannot be part of"),
        ("ns(x, df=2, knots=[3, 4])", "df must be 1 plus"),
        ("ifelse(x > 1, 2)", r"does not match ifelse\(test, yes, no\)"),
        ("pmin(x, z, na.rm=TRUE)", "na.rm=TRUE cannot stand"),
        ("log(x, 1)", "other than 1"),
        ("C(g, Sum)", "only treatment coding"),
        ("relevel(g)", "does not match relevel"),
        ("relevel(g, ref=7)", "only 3 levels"),
        ("factor(g, levels=['a', 'b'])", "does not list 'c'"),
        ("np.load('x')", "not one of the functions"),
        ("os.system(x)", "not one of the functions"),
        ("x + (1 | g)", "Random effects"),
        ("cut(age, [18, 45, 70])", "has a value at or below 18, outside the breaks"),
        ("cut(age, [18, 45, 70], right=False)", "has a value at or above 70, outside the breaks"),
    ],
)
def test_refusals(right_side, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.lm(f"y ~ {right_side}", DATA)


def test_a_value_outside_the_breaks_matters_only_in_a_row_that_is_used():
    fit = fm.lm("y ~ cut(age, [18, 45, 70])", DATA, where="age > 18")
    with pytest.raises(fm.DataError, match="'above 70, outside the breaks' in row 1"):
        fit.predict({"age": [20, 71]})
    assert np.isnan(fit.predict({"age": [20, 71, None]}, unseen="null")).tolist() == [False, True, True]


def test_breaks_are_compared_in_the_columns_own_precision():
    data = {"y": [1.0, 5], "rate": np.array([0.2, 0.3], "f4")}
    close(fm.lm("y ~ 0 + cut(rate, [0, 0.2, 0.3])", data).coef, [1, 5])


def test_a_branch_that_is_taken_and_missing_is_named():
    data = {"y": [1.0, 2, 4, 8], "x": [1, None, None, 3], "use": [1, 0, 1, 1]}
    assert "x" in fm.lm("y ~ ifelse(use, x, 0)", data).summary().split("missing")[-1]
    with pytest.raises(fm.DataError, match="'x' is missing in row 2"):
        fm.lm("y ~ ifelse(use, x, 0)", data, missing="raise")


def test_choosing_between_dates_and_timestamps():
    start = datetime.date(2024, 1, 1)
    data = {"start": [start] * 3, "end": [datetime.datetime(2024, 1, day, 12) for day in (1, 2, 9)], "y": [12, 36, 48]}
    for capped in "pmin(end, start + 2)", "pmin('2024-01-03', end)", "ifelse(end > start + 2, start + 2, end)":
        close(fm.lm(f"y ~ 0 + I(({capped} - start) / 3600)", data).coef, [1])


def test_a_filter_on_a_factors_codes_keeps_them_apart(tmp_path):
    (tmp_path / "a.csv").write_text('y,code\n1,"3.1"\n2,"3.10"\n3,"4"\n')
    assert fm.lm("y ~ factor(code)", tmp_path / "a.csv", where="code < 4").rank == 2
