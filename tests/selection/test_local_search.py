import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.selection.brute_force import best_models
from tests.selection.checks import solved_scope
from tests.selection.scopes import sparse_signal
from tests.support import close

kinds = st.sampled_from(["plain", "factors", "interactions", "dependent"])
limits = st.sampled_from([{}, {"max_terms": 2}, {"keep": ["x1"]}, {"max_size": 3}, {"min_size": 3}])


@settings(max_examples=20)
@given(st.integers(0, 30), kinds, st.sampled_from(["aic", "bic", "ebic", "cp"]), limits)
def test_it_finds_the_best_of_a_small_scope_and_claims_no_proof(seed, kind, criterion, limit):
    fit, terms, subsets = solved_scope(seed, kind)
    (expected,) = best_models(subsets, terms, fit.nobs, True, len(fit.coef) - 1, criterion, **limit)
    found = fm.best_subsets(fit, criterion=criterion, exact=False, **limit)
    close(found.best.rss, expected.rss)
    assert not found.proved
    assert found.lower_bound <= found.table[criterion][0]


def test_each_size_gets_its_list():
    scope = fm.lm_fit(*sparse_signal(200, 20, 5, 0.7))
    found = fm.best_subsets(scope, max_size=7, n_best=2, exact=False)
    exact = fm.best_subsets(scope, max_size=7, n_best=2)
    assert list(found.table["size"]) == list(np.repeat(range(1, 8), 2))
    assert list(found.table["terms"]) == list(exact.table["terms"])


def test_it_swaps_out_a_term_that_two_others_explain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30))
    X[:, 2] = X[:, 0] + X[:, 1] + 0.5 * X[:, 2]
    scope = fm.lm_fit(X, X[:, 0] + X[:, 1] + 0.1 * rng.normal(size=100))
    assert fm.stepwise(scope, direction="forward").table["term"][1] == "x2"
    assert fm.best_subsets(scope, min_size=2, max_size=2, exact=False).best.terms == ("x0", "x1")


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 300))
    scope = fm.lm_fit(X, X[:, [7, 150, 299]].sum(axis=1) + 0.5 * rng.normal(size=80))
    found = fm.best_subsets(scope, criterion="ebic", exact=False)
    assert found.best.terms == ("x7", "x150", "x299")
    close(found.table["ebic"], [found.best.bic + 2 * 3 * np.log(300)])
    assert fm.stepwise(scope, direction="forward", criterion="ebic").best.terms == found.best.terms
    with pytest.raises(fm.FastmlrError, match="Set max_size"):
        fm.best_subsets(scope, criterion="bic", exact=False)
