"""Many kept columns are projected out once, and that changes no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.selection import choices
from tests.selection.checks import check_against_brute_force
from tests.selection.scopes import KINDS
from tests.support import close


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(KINDS))
def test_the_same_models_as_brute_force(seed, kind):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choices, "MANY_KEPT", 0)
        check_against_brute_force(seed, kind, keep=lambda terms: [terms[-1], terms[seed % 4]])


@pytest.mark.parametrize("intercept", [0, 1])
def test_two_wide_factors_and_columns_that_they_span(intercept, monkeypatch):
    rng = np.random.default_rng(0)
    g = rng.integers(90, size=2000)
    h = rng.integers(12, size=2000)
    data = {name: rng.normal(size=2000) for name in "abc"}
    data |= {"g": g, "h": h, "coarse": g // 10, "of_g": 1e6 + np.sin(g), "a_and_h": data["a"] + np.cos(h)}
    data["y"] = data["a"] + 0.2 * data["c"] + np.sin(3 * g) + rng.normal(size=2000)
    scope = fm.lm(f"y ~ {intercept} + a + of_g + factor(h) + b + factor(g) + a_and_h + factor(coarse) + c", data)
    keep = ["factor(g)", "factor(h)", "factor(coarse)"]

    projected = fm.best_subsets(scope, keep=keep, n_best=2)
    path = fm.stepwise(scope, keep=keep, criterion="bic")
    assert path.best.terms == ("a", "factor(h)", "factor(g)", "factor(coarse)", "c")
    assert not any("of_g" in terms for terms in projected.table["terms"])
    for found in projected, path:
        fits = [found.model(row) for row in range(len(found.table))]
        close(found.table["bic"], [fit.bic for fit in fits])
        assert list(found.table["size"]) == [fit.rank - intercept for fit in fits]

    monkeypatch.setattr(choices, "MANY_KEPT", 10**6)
    carried = fm.best_subsets(scope, keep=keep, n_best=2)
    assert list(projected.table["terms"]) == list(carried.table["terms"])
