"""Term expansion is checked against formulaic's parser; the rest against NumPy."""

import formulaic
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.design.formula import parse_formula
from tests.support import close, mixed_data

DATA = mixed_data(0, 50)

expansions = st.recursive(
    st.sampled_from("abcdef"),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+*:/+"), inner)
        | st.builds("({} + {})^2".format, inner, inner)
    ),
    max_leaves=7,
)


@given(expansions, st.sampled_from(["", " - 1", " + 0", " - a:b"]))
def test_expansion(right, tail):
    try:
        ours = parse_formula(f"y ~ {right}{tail}", tuple("yabcdef"))
    except fm.FormulaError as error:
        assert "crosses a term with itself" in str(error)
        return
    theirs = {frozenset(str(term).split(":")) for term in formulaic.Formula(right + tail)}
    assert {frozenset(label.split(":")) for label in (*ours.labels, *["1"] * ours.intercept)} == theirs


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I((a+b)^2)", lambda a, b, **_: (a + b) ** 2),
        ("I(-a^2 + 2**-b)", lambda a, b, **_: -(a**2) + 2.0**-b),
        ("I(a - b - c/2/w)", lambda a, b, c, w, **_: a - b - c / 2 / w),
        ("I(w^2^.5)", lambda w, **_: w ** (2**0.5)),
        ("I((w > 1) * (w <= 2))", lambda w, **_: (w > 1) & (w <= 2)),
        ("I(g == 'q')", lambda g, **_: g == "q"),
        ('I(a * (g != "q"))', lambda a, g, **_: a * (g != "q")),
        ("I(w > 1 & !w > 2 | g %in% c('p'))", lambda w, g, **_: ((w > 1) & (w <= 2)) | (g == "p")),
        ("center(log(w))", lambda w, **_: np.log(w) - np.log(w).mean()),
    ],
)
def test_arithmetic(text, expected):
    fit = fm.lm(f"y ~ {text}", DATA)
    assert list(fit.coef) == ["Intercept", text]
    close(fit.coef, np.polyfit(expected(**DATA) * 1.0, DATA["y"], 1)[::-1])


def test_awkward_names():
    data = {"y": DATA["y"], "class": DATA["w"], "Sepal.Length": DATA["a"], "a^b `c`": DATA["b"], "größe": DATA["c"]}
    fit = fm.lm("y ~ log(class) + Sepal.Length + `a^b ``c``` + größe", data)
    assert fit.terms == ("log(class)", "Sepal.Length", "a^b `c`", "größe")
    assert fm.lm(fit.formula, data).coef == fit.coef
    assert fit.drop("a^b `c`", "log( class )").terms == ("Sepal.Length", "größe")


def test_dot():
    assert fm.lm("y/a ~ . - h", DATA, weights="w").terms == ("b", "c", "g")
    assert fm.lm("y ~ . - b", {"y": DATA["y"], "a": DATA["a"], "b": DATA["b"] * np.nan}).nobs == 50


def test_base_level():
    fit = fm.lm("y ~ C(g, base='r')", DATA)
    assert [name[-3:] for name in fit.coef][1:] == ["[p]", "[q]"]
    close(fit.coef["Intercept"], DATA["y"][DATA["g"] == "r"].mean())


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + a^2", r"write I\(a\^2\)"),
        ("y ~ a*a", r"write I\(a\*a\)"),
        ("y ~ 2*a", r"inside I\(\)"),
        ("y ~ a + (1 | g)", "Random effects"),
        ("~ a", "needs a response"),
        ("y ~ a +", "it ends"),
        ("y ~ (a", r"Expected '\)'"),
        ("y ~ a ~ b", "found '~'"),
        ("y ~ horsepower", "Did you mean Horsepower"),
        ("y ~ a - typo", "no column 'typo'"),
        ("y ~ Weight(lb)", r"`Weight\(lb\)`"),
        ("y ~ top speed", "`top speed`"),
        ("y ~ __import__('os')", "not one of the functions"),
        ("y ~ np.linalg.norm(a)", "not one of the functions"),
        ("y ~ exp(a, 2)", r"does not match exp\(x\)"),
        ("y ~ poly(a, 0)", "degree must be a whole number"),
        ("y ~ poly(a, b)", "must be a constant"),
        ("y ~ poly(a, 1 + 1)", "must be a constant"),
        ("y ~ poly(a, 2, raw=1)", "True or False"),
        ("y ~ poly(a, 2, degree=3)", "does not match"),
        ("y ~ bs(a, df=5, knots=[-1])", "the degree plus the number"),
        ("y ~ bs(a, lower_bound='0')", "must be a number"),
        ("y ~ I(g = 'q')", "write =="),
        ("y ~ (a + b)^0.5", "positive whole number"),
        ("factor(g) ~ a", "cannot be the response"),
        ("cbind(y, a) ~ b", "for lm_many"),
        ("y ~ " + "a + " * 60_000 + "a", "the limit is 200,000"),
        ("y ~ log(poly(a, 2))", "cannot be part of"),
        ("y ~ a:offset(b)", "offset cannot be part"),
        ("y ~ I(0 < a < 1)", "cannot be chained"),
        ("y ~ y + a", "also a term"),
        ("y ~ C(g, base='z')", "not among its levels"),
        ("y ~ bs(a, knots=[1e9])", "strictly between"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nests more than"),
        ("y ~ (" + "+".join("abcdefghijklmnopqrstuvwxz") + ")^25", "more than 10,000 terms"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_formulas(formula, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.lm(formula, DATA | dict.fromkeys(["Horsepower", "Weight(lb)", "top speed"], DATA["a"]))


PIECES = [
    *"abgwy.+-*/:^(),~`'=<[]012 &|!",
    "%in%",
    "TRUE",
    "is.na(",
    "c(",
    "1e999",
    "log(",
    "I(",
    "poly(",
    "bs(",
    "factor(",
    "scale(",
    "offset(",
    "df=",
    "'q'",
    "==",
]
calls = st.recursive(
    st.sampled_from([*"abgw12", "'q'", "TRUE"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from([*"+-*/^<&|", "==", "%in%"]), inner)
        | st.builds(
            "{}({}{})".format,
            st.sampled_from(["I", "log", "exp", "scale", "poly", "bs", "C", "offset", "is.na", "!"]),
            inner,
            st.sampled_from(["", "", ", 4"]),
        )
    ),
    max_leaves=5,
)


@settings(max_examples=1500)
@given(
    st.text(max_size=12)
    | st.lists(st.sampled_from(PIECES), max_size=9).map(lambda parts: "y ~ " + "".join(parts))
    | st.builds("{} ~ {}".format, st.just("y") | calls, calls)
)
def test_any_text_works_or_is_refused(formula):
    try:
        fit = fm.lm(formula, DATA)
    except fm.FastmlrError:
        return
    assert fit.nobs == 50
    assert fit.summary()
    assert len(fit.predict(DATA)) == 50


def test_no_formula_runs_code(tmp_path):
    for formula in f"y ~ I(open('{tmp_path}/ran', 'w'))", f"y ~ {{open('{tmp_path}/ran', 'w')}}", "y ~ a.tofile('ran')":
        with pytest.raises(fm.FormulaError):
            fm.lm(formula, DATA)
    assert not list(tmp_path.iterdir())
