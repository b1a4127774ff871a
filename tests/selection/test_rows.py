"""Frequencies, filters and absorbed effects reach a search as they reach a fit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.selection.scopes import formula_of, random_scope
from tests.support import close, mixed_data, take

seeds = st.integers(0, 10**6)
kinds = st.sampled_from(["plain", "factors", "interactions", "dependent"])
criteria = st.sampled_from([None, "aic", "aicc", "bic", "ebic", "cp", "adj_r2"])
weights = st.sampled_from([None, "w"])


def assert_same_searches(actual, expected, criterion):
    def searches(scope):
        yield fm.best_subsets(scope, criterion=criterion, n_best=3)
        yield fm.stepwise(scope, criterion=criterion or "p", direction="forward")

    for ours, theirs in zip(searches(actual), searches(expected), strict=True):
        assert ours.table.columns == theirs.table.columns
        for name in ours.table:
            if ours.table[name].dtype.kind == "f":
                close(ours.table[name], theirs.table[name], rtol=1e-7, atol=1e-10)
            else:
                assert list(ours.table[name]) == list(theirs.table[name])
        assert ours.best.terms == theirs.best.terms
        assert ours.best.nobs == theirs.best.nobs


@settings(max_examples=20)
@given(seeds, kinds, criteria, weights)
def test_frequencies_are_repeated_rows(seed, kind, criterion, weights):
    data, terms = random_scope(seed, kind)
    counts = np.random.default_rng(seed).choice([0, 1, 2, 7], len(data["y"]), p=[0.05, 0.45, 0.3, 0.2])
    counted = fm.lm(formula_of(terms), data | {"n": counts}, frequencies="n", weights=weights)
    repeated = fm.lm(formula_of(terms), take(data, np.repeat(range(len(counts)), counts)), weights=weights)
    assert_same_searches(counted, repeated, criterion)


@settings(max_examples=20)
@given(seeds, kinds, criteria, weights)
def test_where_is_filtering_first(seed, kind, criterion, weights):
    data, terms = random_scope(seed, kind)
    day = np.random.default_rng(seed).permutation(len(data["y"]))
    filtered = fm.lm(formula_of(terms), data | {"day": day}, where="day >= 4 & day != 20", weights=weights)
    beforehand = fm.lm(formula_of(terms), take(data, (day >= 4) & (day != 20)), weights=weights)
    assert_same_searches(filtered, beforehand, criterion)


def test_a_trillion_observations_still_tell_a_point_of_aic():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(np.column_stack([np.ones(1000), rng.normal(size=(1000, 3))]))[0][:, 1:]
    n = 10**12
    y = X[:, 0] + np.sqrt(2.1 / n) * X[:, 1] + np.sqrt(1.9 / n) * X[:, 2]  # the last two are worth 2.1 and 1.9
    scope = fm.lm_fit(X[:, 1:], y, frequencies=np.full(1000, n // 1000))
    assert fm.best_subsets(scope, criterion="aic").best.terms == ("x0",)
    assert fm.stepwise(scope).best.terms == ("x0",)


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "cp", "adj_r2"])
def test_absorbed_effects_are_kept_factors(criterion):
    data = mixed_data(1, 60) | {"firm": np.arange(60) % 12}
    absorbed = fm.lm("y ~ a + c + b * g | firm + h", data, weights="w")
    dummies = fm.lm("y ~ a + c + b * g + factor(firm) + h", data, weights="w")
    keep = ["factor(firm)", "h"]
    ours = fm.best_subsets(absorbed, criterion=criterion, n_best=8).table
    theirs = fm.best_subsets(dummies, criterion=criterion, n_best=8, keep=keep).table
    for name in "rss", criterion:
        close(ours[name], theirs[name])
    ours = fm.stepwise(absorbed, criterion=criterion, direction="forward").table
    theirs = fm.stepwise(dummies, criterion=criterion, direction="forward", keep=keep).table
    assert list(ours["term"]) == list(theirs["term"])
    close(ours["p"], theirs["p"])
    with pytest.raises(fm.FastmlrError, match="absorbed"):
        fm.best_subsets(absorbed, criterion="cv")
