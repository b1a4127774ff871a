import itertools

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.solve.folds import Dealer
from tests.selection.scopes import sparse_signal
from tests.support import close, mixed_data


def held_out_squares(X, y, w, is_held_out, size):
    """Those of the best subset of this size in the other rows, by trying them all."""
    design = np.column_stack([np.ones(len(y)), X]) * np.sqrt(w)[:, None]
    y = y * np.sqrt(w)
    outcomes = []
    for chosen in itertools.combinations(range(1, design.shape[1]), size):
        columns = design[:, [0, *chosen]]
        coefficients, rss, _, _ = np.linalg.lstsq(columns[~is_held_out], y[~is_held_out])
        outcomes.append((rss[0], np.sum((y - columns @ coefficients)[is_held_out] ** 2)))
    return min(outcomes)[1]


def test_each_fold_has_its_own_search():
    X, y = sparse_signal(60, 6, 2, 0.6)
    w = 1 + np.arange(60) % 3
    found = fm.best_subsets(fm.lm_fit(X, y + 100, weights=w), criterion="cv", folds=4, seed=3, min_size=0)
    folds = Dealer(60, 4, 3).deal(0, 60, None).folds
    squares = np.array([[held_out_squares(X, y, w, folds == k, size) for size in range(7)] for k in range(4)])
    rmse = np.sqrt(squares.sum(axis=0) / 60)
    close(found.table["cv_rmse"], rmse)
    close(found.table["cv_se"], np.sqrt(squares / 15).std(axis=0, ddof=1) / 2)
    assert found.proved
    assert found.best.terms == found.model(size=rmse.argmin()).terms


def test_a_level_that_a_fold_lacks():
    data = mixed_data(0, 80)
    data["h"][0] = "a"
    found = fm.best_subsets(fm.lm("y ~ a + b * g + h", data), criterion="cv", n_best=2, keep=iter(["a"]))
    assert np.isfinite(found.table["cv_rmse"]).all()
    assert {"a", "b:g"} <= set(found.best.terms)
    assert "Best by cv (proved optimal)" in repr(found)


def test_bad_options():
    data = mixed_data(0, 20)
    scope = fm.lm("y ~ a + b", data)
    for options in {"folds": 5}, {"criterion": "cv", "folds": 1}, {"criterion": "cv", "folds": 21}:
        with pytest.raises(fm.FastmlrError, match="folds"):
            fm.best_subsets(scope, **options)
    with pytest.raises(fm.RowsUnavailableError):
        fm.best_subsets(fm.lm("y ~ a + b", pa.table(data).to_reader()), criterion="cv")
