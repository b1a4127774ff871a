"""Clustered errors and automatic lags, against fixest and sandwich on public panels."""

import pickle

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.solve import slices
from tests.support import ROOT, close, from_r

ANSWERS = from_r("panels")


def fitted(case):
    return fm.lm(case["formula"], ROOT / "tests/oracles/panels" / f"{case['data']}.csv", weights=case.get("weights"))


def name_of(case):
    return f"{case['formula']}, {case['cluster']}"


@pytest.fixture(params=[1, 7], autouse=True)
def n_slices(request, monkeypatch):
    monkeypatch.setattr(slices, "count_slices", lambda *arguments: request.param)
    monkeypatch.setattr(slices, "BLOCK_ROWS", 8)


@pytest.mark.parametrize("case", ANSWERS["absorbed"], ids=name_of)
def test_absorbed_effects_agree_with_fixest(case):
    fit = fitted(case)
    close(fit.se, case["classical"], 1e-8)
    close(fit.within_r2, case["within_r2"], 1e-8)
    close(fm.robust(fit, kind="HC1").se, case["hc1"], 1e-8)
    table = pickle.loads(pickle.dumps(fm.robust(fit, cluster=case["cluster"]))).tidy()
    for name in "estimate", "se", "p":
        close(table[name], case[name], 1e-7)


@pytest.mark.parametrize("case", ANSWERS["ordinary"], ids=name_of)
def test_ordinary_fits_agree_with_sandwich(case):
    fit = fitted(case)
    clustered = pickle.loads(pickle.dumps(fm.robust(fit, cluster=case["cluster"])))
    variances = np.array(case["variance"])
    close(np.diag(clustered.vcov()), np.where(variances > 0, variances, np.nan), 1e-8)
    lagged = pickle.loads(pickle.dumps(fm.robust(fit, lags="auto")))
    close(lagged.se, case["newey_west"], 1e-8)
    assert f"Newey-West, {case['lags']} lags" in lagged.summary()


def test_a_mean_has_the_variance_that_the_covariance_gives():
    fit = fm.robust(fitted(ANSWERS["ordinary"][-1]), cluster=["firm", "year"])
    se = fit.predict_interval({"wage": [np.e], "capital": [1], "output": [1], "year": [1976]})["se"]
    close(se**2, [fit.vcov()[:2, :2].sum()], 1e-8)
    close(fit.test("log(wage) = 0")["p"], fit.tidy()["p"][1:2])


@pytest.mark.parametrize(
    ("cluster", "message"),
    [([], "list of them"), (["firm", "yaer"], "Did you mean year"), ("log(firm)", "must name columns")],
)
def test_clusters_that_are_refused(cluster, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.robust(fitted(ANSWERS["ordinary"][0]), cluster=cluster)
