"""Expected values are R's, from oracles/diagnostics.R."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import dataset

import fastmlr as fm
from tests.support import close, from_r

R = from_r("diagnostics")


@pytest.fixture(params=[None, 1, 9], ids=["whole", "row by row", "in batches"])
def batch_rows(request, monkeypatch):
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", request.param)
    return request.param


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['data']} {case['weighted']}: {case['formula']}")
def test_diagnostics(case, batch_rows):
    data = pa.table(R["datasets"][case["data"]])
    data = dataset.dataset(data.to_batches(batch_rows)) if batch_rows else data
    fit = fm.lm(case["formula"], data, weights="w" if case["weighted"] else None)
    estimable = ~np.isnan(fit.tidy()["estimate"])

    table = fm.influence(fit, dfbetas=True)
    for name, expected in case["influence"].items():
        close(table[name][case["some"]], expected)
    betas = np.array([table[f"dfbetas[{name}]"][case["some"][:3]] for name in fit.coef])
    close(betas[estimable].T, case["dfbetas"], 1e-8, 1e-13)
    assert np.isnan(betas[~estimable]).all()
    largest = table["row"][np.argsort(-abs(table["dffits"]))[:4]]
    assert fm.influence(fit, top=4, by="dffits")["row"].tolist() == largest.tolist()
    close(fm.press(fit), [case["press"], 1 - case["press"] * (1 - fit.r2) / fit.rss])

    checks = fm.check(fit)
    close(checks["statistic"], case["statistic"], 1e-8)
    close(checks["p"], case["p"], 1e-8, 1e-10)

    for name, expected in case["robust"].items():
        options = {"cluster": {"cluster": "m"}, "lags": {"lags": 3}}.get(name, {"kind": name})
        if name == "cluster" and "zone" in case["formula"]:  # R's are too small for the clusters' own dummies
            expected = [np.nan, *expected[1:3], *[np.nan] * 4]
        close(fm.robust(fit, **options).tidy()["se"][estimable], expected, 1e-8)
    if "zone" not in case["formula"]:
        close(fm.robust(fit, cluster="m").tidy()["p"], case["cluster_p"], 1e-8)
    if "gvif" in case:
        close(fm.vif(fit)["gvif"], case["gvif"])
        close(fm.robust(fit).f_statistic, case["robust_f"])
