"""A search of a scope gives what the same search of the whole fit gives."""

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.selection import screening
from fastmlr.selection.candidates import scope
from tests.selection.scopes import sparse_signal
from tests.support import close, mixed_data

WEIGHTS = 1.0 + np.arange(90) % 4


@pytest.fixture(autouse=True)
def small_working_set(monkeypatch):
    monkeypatch.setattr(screening, "_FIRST_COLUMNS", 3)
    monkeypatch.setattr(screening, "_MAY_JOIN", 2)


def both(seed, form):
    X, y = sparse_signal(90, 300, 4, 0.7, seed)
    y = 50 + y + 2 * X[:, [0, 99, 199, 299]].sum(axis=1)
    X[:, 5] += 1e4
    y[3] = np.nan
    if form == "matrix":
        return scope(X, y, weights=WEIGHTS), fm.lm_fit(X, y, weights=WEIGHTS)
    if form == "no intercept":
        return scope(X.astype("f4"), y - 50, intercept=False), fm.lm_fit(X.astype("f4"), y - 50, intercept=False)
    data = {f"x{j}": X[:, j] for j in range(300)} | {"y": y, "n": WEIGHTS}
    options = {"weights": "n", "where": "x1 < 1.5"}
    return scope("log(y) ~ .", data, **options), fm.lm("log(y) ~ .", data, **options)


@pytest.mark.parametrize(("seed", "form"), [(0, "matrix"), (1, "no intercept"), (2, "formula")])
def test_screening_changes_no_result(seed, form):
    candidates, whole = both(seed, form)
    searches = [
        lambda given: fm.stepwise(given, direction="forward", criterion="ebic"),
        lambda given: fm.stepwise(given, start=["x50"], keep="x7", criterion="bic", max_size=12),
        lambda given: fm.best_subsets(given, criterion="ebic", exact=False, keep=["x8"]),
        lambda given: fm.best_subsets(given, max_size=4, exact=False),
    ]
    for search in searches:
        found = search(candidates)
        expected = search(whole)
        assert found.best.terms == expected.best.terms
        assert found.scope_terms == whole.terms
        assert found.best.nobs == whole.nobs
        close(found.table["rss"], expected.table["rss"])
        close(found.table[found.criterion], expected.table[found.criterion])
        assert not found.lower_bound > found.table[found.criterion].min()
    assert "fit" not in vars(candidates)


def test_what_screening_cannot_do_is_refused_or_fitted_whole():
    candidates, whole = both(0, "matrix")
    with pytest.raises(fm.FastmlrError, match="forward"):
        fm.stepwise(candidates)
    with pytest.raises(fm.FormulaError, match="no term 'z'"):
        fm.stepwise(candidates, direction="forward", keep=["z"])
    with pytest.raises(fm.FastmlrError, match="used up the rows"):
        fm.stepwise(candidates, direction="forward")
    exact = fm.best_subsets(candidates, max_size=2)
    assert exact.proved
    assert exact.best.terms == fm.best_subsets(whole, max_size=2).best.terms


def test_a_chosen_model_predicts_from_the_whole_matrix():
    X, y = sparse_signal(60, 300, 2, 0.3)
    best = fm.stepwise(scope(X, y), direction="forward", max_size=2).best
    close(best.predict(X), best.fitted())


def test_a_missing_value_in_any_candidate_drops_its_row():
    X, y = sparse_signal(60, 300, 2, 0.3)
    X[4, 150] = np.nan
    assert fm.stepwise(scope(X, y), direction="forward", max_size=2).best.nobs == 59


def test_factors_and_interactions():
    data = mixed_data(0, 100)
    found = fm.best_subsets(scope("y ~ a + b * g + h", data, weights="w"))
    assert found.table.to_dicts() == fm.best_subsets(fm.lm("y ~ a + b * g + h", data, weights="w")).table.to_dicts()
