"""Models within a margin of the best, their weights, and their average."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.selection.brute_force import best_models, score
from tests.selection.checks import only_bound, solved_scope
from tests.selection.scopes import noise
from tests.support import close, exact_fit


@settings(max_examples=30)
@given(
    st.integers(0, 30),
    st.sampled_from(["plain", "factors", "interactions", "dependent"]),
    st.sampled_from(["aic", "aicc", "bic", "ebic"]),
    st.sampled_from([0, 2, 7.5]),
    st.sampled_from(["dropping", "fixed", "tuned"]),
)
def test_every_model_within_the_margin(seed, kind, criterion, within, bound):
    fit, terms, subsets = solved_scope(seed, kind)
    n_columns = len(fit.coef) - 1
    ranked = best_models(subsets, terms, fit.nobs, True, n_columns, criterion, n_best=10**6)
    values = np.array([score(criterion, subsets[tuple(row.terms)], fit.nobs, True, None, n_columns) for row in ranked])
    deltas = values[values <= values[0] + within] - values[0]
    weights = np.exp(-deltas / 2) / np.exp(-deltas / 2).sum()
    with only_bound(bound):
        found = fm.best_subsets(fit, criterion=criterion, within=within)
    assert found.proved
    assert list(found.table["terms"]) == [row.terms for row in ranked[: len(deltas)]]
    close(found.table["delta"], deltas, atol=1e-9)
    close(found.table["weight"], weights)
    has_term = [[term in row.terms for term in terms] for row in ranked[: len(deltas)]]
    assert list(found.inclusion()["term"]) == terms
    close(found.inclusion()["weight"], weights @ has_term)


def test_the_average_is_that_of_exact_fits():
    X, y = noise(4, n=30)
    y = y + 0.3 * X[:, 1]
    found = fm.best_subsets(fm.lm_fit(X, y), criterion="aic", within=np.inf)
    assert len(found.table) == 16
    estimates = np.zeros((16, 5))
    errors = np.zeros((16, 5))
    design = np.column_stack([np.ones(30), X])
    for row, terms in enumerate(found.table["terms"]):
        columns = [0, *(int(term[1]) + 1 for term in terms)]
        estimates[row, columns], errors[row, columns], _ = exact_fit(design[:, columns], y)
    weights = found.table["weight"]
    mean = weights @ estimates
    se = np.sqrt(weights @ (errors**2 + (estimates - mean) ** 2))

    table = found.average().tidy()
    assert list(table["name"]) == ["Intercept", "x0", "x1", "x2", "x3"]
    close(table["estimate"], mean)
    close(table["se"], se)
    close(table["upper"], mean + 1.959963984540054 * se)
    close(found.average().predict({f"x{j}": X[:, j] for j in range(4)}), design @ mean)
    close(found.average().predict(X), design @ mean)


def test_a_full_list_says_so():
    found = fm.best_subsets(fm.lm_fit(*noise(8)), criterion="aic", within=50, n_best=5)
    assert len(found.table) == 5
    assert "may be more" in repr(found)


def test_a_model_by_its_size():
    found = fm.best_subsets(fm.lm_fit(*noise(5)), n_best=2)
    assert found.model(size=3).terms == tuple(found.table["terms"][4])
    for arguments in {"size": 9}, {}, {"row": 0, "size": 1}:
        with pytest.raises(fm.FastmlrError, match="size"):
            found.model(**arguments)


def test_weights_need_a_likelihood():
    scope = fm.lm_fit(*noise(3))
    with pytest.raises(fm.FastmlrError, match="within is in the points"):
        fm.best_subsets(scope, criterion="cp", within=2)
    for found in fm.best_subsets(scope), fm.stepwise(scope):
        with pytest.raises(fm.FastmlrError, match="weights"):
            found.average()
