"""A search of a scope gives what the same search of the whole fit gives."""

import functools

import numpy as np
import pandas as pd
import pytest

import fastmlr as fm
from fastmlr import scope
from fastmlr.selection import pooling, screening, wide_columns
from tests.selection.scopes import sparse_signal
from tests.support import close, mixed_data

WEIGHTS = 1.0 + np.arange(90) % 4


@pytest.fixture(autouse=True)
def small_working_set(monkeypatch):
    monkeypatch.setattr(screening, "_FIRST_COLUMNS", 3)
    monkeypatch.setattr(screening, "_MAY_JOIN", 2)
    monkeypatch.setattr(wide_columns, "_BLOCK", 10_000)


def messy(X, y):
    """A factor and an interaction that matter, gaps in the candidates, a constant, a flag and an empty row."""
    frame = pd.DataFrame(X).add_prefix("x")
    frame.insert(100, "g", np.array(list("abc"))[np.arange(90) % 3])
    frame["y"] = y + 3 * (frame["g"] == "b") + 4 * (frame["g"] == "c") * X[:, 20] + 3 * (X[:, 30] > 0)
    frame["x30"] = X[:, 30] > 0
    frame["x40"] = 0.1
    frame["n"] = WEIGHTS
    frame.loc[[10, 11], "x150"] = np.nan
    frame.loc[[11, 12], "x99"] = np.nan
    frame.loc[13, "g"] = None
    return frame


def both(seed, form, folder=None):
    X, y = sparse_signal(90, 300, 4, 0.7, seed)
    y = 50 + y + 2 * X[:, [0, 99, 199, 299]].sum(axis=1)
    X[:, 5] += 1e4
    X[:, 199] += 1e8 if form == "matrix" else 0
    y[3] = np.nan
    if form == "matrix":
        return scope(X, y, weights=WEIGHTS), fm.lm_fit(X, y, weights=WEIGHTS)
    if form == "no intercept":
        return scope(X.astype("f4"), y - 50, intercept=False), fm.lm_fit(X.astype("f4"), y - 50, intercept=False)
    if form == "frame":
        frame = messy(X, y).drop(columns=["y", "n"])
        return scope(frame, y, frequencies=WEIGHTS), fm.lm_fit(frame, y, frequencies=WEIGHTS)
    if form == "file":
        lines = messy(X, y).to_csv(index=False).splitlines()
        lines.insert(20, "," * lines[0].count(","))
        (folder / "wide.csv").write_text("\n".join(lines))
        arguments = "y ~ . - n + g:x20 + I(x21^2) + offset(x22)", folder / "wide.csv"
        return scope(*arguments, weights="1 / n"), fm.lm(*arguments, weights="1 / n")
    data = {f"x{j}": X[:, j] for j in range(300)} | {"y": y, "n": WEIGHTS}
    options = {"weights": "n", "where": "x1 < 1.5"}
    return scope("log(y) ~ .", data, **options), fm.lm("log(y) ~ .", data, **options)


@pytest.mark.parametrize(("seed", "form"), list(enumerate(["matrix", "no intercept", "formula", "frame", "file"])))
def test_screening_changes_no_result(seed, form, tmp_path):
    candidates, whole = both(seed, form, tmp_path)
    searches = [
        lambda given: fm.stepwise(given, direction="forward", criterion="ebic", max_size=15),
        lambda given: fm.stepwise(given, start=["x50"], keep="x7", criterion="bic", max_size=12),
        lambda given: fm.best_subsets(given, criterion="ebic", exact=False, keep=["x8"], max_size=7),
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
    with pytest.raises(fm.FastmlrError, match="as many columns as rows"):
        fm.best_subsets(both(0, "matrix")[0], criterion="bic")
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


def test_each_fold_is_screened_afresh():
    candidates, whole = both(2, "formula")
    options = {"criterion": "cv", "folds": 3, "max_size": 4, "exact": False}
    close(fm.best_subsets(candidates, **options).table["cv_rmse"], fm.best_subsets(whole, **options).table["cv_rmse"])

    for search in (
        functools.partial(fm.stepwise, direction="forward", max_size=6),
        functools.partial(fm.best_subsets, criterion="ebic", exact=False),
    ):
        found = fm.cross_validate(search(candidates).best, folds=3)
        expected = fm.cross_validate(search(whole).best, folds=3)
        assert list(found["terms"]) == list(expected["terms"])
        close(found["mse"], expected["mse"])
        assert found.chosen["folds"].sum() == expected.chosen["folds"].sum()
    assert "fit" not in vars(candidates)


def awkward(name):
    """A formula, its data, and what to keep."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 320))).add_prefix("x")
    data = data.assign(g=rng.choice(list("ab"), 200), h=rng.choice(list("uv"), 200))
    data["y"] = 100 + 50 * (data["h"] == "u") + data["x7"] + data["x8"] + rng.normal(size=200)
    if name == "a second factor codes its base":
        return "y ~ 0 + .", data, []
    if name == "a timestamp beside a factor":
        return "y ~ 0 + .", data.assign(x7=1.7e9 + 100 * data["x7"]), ["h"]
    if name == "a huge mean":
        return "y ~ .", data.assign(x7=1e14 + data["x7"]), []
    numbers = data.select_dtypes("number").columns
    data[numbers] *= {"tiny": 1e-100, "huge": 1e100}[name]
    return "y ~ .", data, []


@pytest.mark.parametrize(
    "name", ["a second factor codes its base", "a timestamp beside a factor", "a huge mean", "tiny", "huge"]
)
def test_screening_finds_what_a_fit_can(name):
    formula, data, keep = awkward(name)
    found = fm.stepwise(scope(formula, data), direction="forward", criterion="ebic", keep=keep)
    assert set(found.best.terms) == {"x7", "x8", "h"}


def test_a_list_has_the_neighbours_of_its_best_model():
    X, y = sparse_signal(200, 300, 2, 0)
    options = {"criterion": "ebic", "exact": False, "within": 18}
    found = fm.best_subsets(scope(X, y), **options)
    close(found.table["ebic"], fm.best_subsets(fm.lm_fit(X, y), **options).table["ebic"])
    assert len(found.table) > 100
    assert "not proved" in found.table.notes[0]


def test_a_fold_may_choose_nothing():
    X, _ = sparse_signal(60, 300, 2, 0)
    y = np.cos(np.arange(60.0) ** 2)
    found = fm.cross_validate(fm.stepwise(scope(X, y), direction="forward", criterion="ebic").best, folds=3)
    assert [] in list(found["terms"])
    assert found.n_unscored == 0


@pytest.mark.parametrize("make", [scope, fm.lm_fit])
def test_repeated_rows_are_used_up_too(make):
    X, y = sparse_signal(40, 300, 1, 0)
    for given in make(X, y, frequencies=np.tile([1, 2], 20)), make(np.tile(X, (2, 1)), np.tile(y, 2)):
        with pytest.raises(fm.FastmlrError, match="used up the rows"):
            fm.stepwise(given, direction="forward", criterion="bic")


def test_an_infinite_candidate_is_refused_by_name():
    X, y = sparse_signal(60, 300, 2, 0.3)
    X[4, 150] = np.inf
    with pytest.raises(fm.DataError, match="x150"):
        scope(X, y)


def test_more_terms_than_a_fit_may_have():
    X, y = sparse_signal(40, 10_500, 1, 0)
    data = {f"x{j}": X[:, j] for j in range(10_500)} | {"y": y + 9 * X[:, 10_400]}
    candidates = scope("y ~ .", data)
    assert "x10400" in fm.best_subsets(candidates, criterion="ebic", exact=False).best.terms
    with pytest.raises(fm.FastmlrError, match="exact=False"):
        fm.best_subsets(candidates, max_size=2)


def test_more_rows_than_columns(monkeypatch):
    monkeypatch.setattr(pooling, "_FEW_FOR_MANY_ROWS", 20)
    X, y = sparse_signal(400, 40, 4, 0.6)
    candidates = scope(X, y)
    whole = fm.lm_fit(X, y)
    assert fm.best_subsets(candidates, criterion="bic", exact=False).best.terms == fm.best_subsets(whole).best.terms
    assert "fit" not in vars(candidates)
    for options in {}, {"criterion": "cp", "direction": "forward"}:
        assert fm.stepwise(candidates, **options).best.terms == fm.stepwise(whole, **options).best.terms


def test_factors_and_interactions():
    data = mixed_data(0, 100)
    found = fm.best_subsets(scope("y ~ a + b * g + h", data, weights="w"))
    assert found.table.to_dicts() == fm.best_subsets(fm.lm("y ~ a + b * g + h", data, weights="w")).table.to_dicts()
