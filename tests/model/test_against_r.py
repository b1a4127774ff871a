"""Expected values are R's, from oracles/fits.R."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close, from_r

R = from_r("fits")


def same_terms(table, expected):
    rows = {term: k for k, term in enumerate(table["term"])}
    picked = [rows.pop(term) for term in expected["term"]]
    assert not table["df"][list(rows.values())].any()  # R leaves out a term that is wholly aliased
    assert table["df"][picked].tolist() == expected["df"]
    tested = np.array(expected["df"]) > 0
    for name in set(expected) - {"term", "df"}:
        close(table[name][picked][tested], np.array(expected[name], float)[tested], 1e-8 if name == "p" else 1e-9)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['data']}: {case['formula']}")
def test_fit(case):
    fit = fm.lm(case["formula"], R["datasets"][case["data"]], weights="w" if case["weighted"] else None)
    assert list(fit.coef) == case["names"]
    for name in ("coef", "se", "nobs", "rank", "sigma", "r2", "adj_r2", "f_statistic", "loglik", "aic", "bic"):
        close(getattr(fit, name), case[name], atol=1e-14)
    close(fit.vcov()[0], case["vcov_row"], atol=1e-13)
    close(fit.tidy()["p"][~np.isnan(fit.tidy()["estimate"])], case["p"], 1e-8)
    close(fit.confint(level=0.8)["lower"], case["lower"], atol=1e-10)
    close(fit.residuals()[:6], case["residuals"], atol=1e-12)
    close(fit.fitted()[:6], case["fitted"], atol=1e-12)

    prediction = fit.predict_interval(case["new"], level=0.9)
    close(fit.predict(case["new"]), case["fit"])
    close(prediction["se"], case["se_fit"])
    close(prediction["upper"], case["prediction"])
    close(fit.predict_interval(case["new"], kind="confidence", level=0.9)["lower"], case["confidence"])

    for kind in (1, 2, 3):
        if f"anova{kind}" in case:
            same_terms(fit.anova(type=kind), case[f"anova{kind}"])
    if "drop1" in case:
        same_terms(fit.drop1(), case["drop1"])


@pytest.mark.parametrize(
    "case", [case for case in R["cases"] if None not in case["coef"]][::3], ids=lambda c: c["formula"]
)
def test_plain_route(case):
    weights = "w" if case["weighted"] else None
    fit = fm.lm(case["formula"], R["datasets"][case["data"]], weights=weights, method="cholesky")
    assert fit.method == "cholesky"
    close(fit.coef, case["coef"])
    close(fit.se, case["se"])


@pytest.mark.parametrize("case", R["hypotheses"], ids=lambda case: case["text"])
def test_hypothesis(case):
    table = fm.lm("y ~ a + b + c + g", R["datasets"]["gaps"], weights="w").test(case["text"])
    close([table[name][0] for name in ("df", "f", "p")], [case[name] for name in ("df", "f", "p")])


def test_add1():
    fit = fm.lm("y ~ a + g", R["datasets"]["complete"], weights="w")
    same_terms(fit.add1(["b", "m", "a:g"]), R["add1"])


def test_compare():
    fits = [fm.lm(formula, R["datasets"]["complete"], weights="w") for formula in R["compare"]["formulas"]]
    table = fm.compare(*fits)
    for name in ("df", "f", "p"):
        close(table[name], R["compare"][name])
    close(table["delta_aic"], table["aic"] - min(fit.aic for fit in fits))
