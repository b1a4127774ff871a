"""No result takes the rows into a pickle."""

import copy
import pickle

import numpy as np
import pytest

import fastmlr as fm

X = np.random.default_rng(0).normal(size=(60, 300))
Y = np.exp(X[:, 0] + X[:, 299] / 9)
DATA = {"y": Y, "a": X[:, 0], "b": X[:, 1], "g": np.arange(60) % 3, "key": np.arange(60) % 2}


def fit():
    return fm.lm("log(y) ~ a + b + factor(g)", DATA)


RESULTS = {
    "subsets": lambda: fm.best_subsets(fit()),
    "steps": lambda: fm.stepwise(fit()),
    "screened": lambda: fm.stepwise(fm.scope(X, Y), direction="forward", max_size=2),
    "average": lambda: fm.best_subsets(fit(), criterion="aic", n_best=3).average(),
    "means": lambda: fm.means(fit(), "g"),
    "pairs": lambda: fm.means(fit(), "g").pairs(),
    "folds": lambda: fm.cross_validate(fit()),
    "groups": lambda: fm.stepwise(fm.lm_many("y ~ a + b", DATA, by="key")),
    "estimator": lambda: fm.sklearn.BestSubset().fit(X[:, :4], Y),
    "wide estimator": lambda: fm.sklearn.Stepwise(max_size=2).fit(X, Y),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_has_the_result_and_no_row(name):
    result = RESULTS[name]()
    pickled = pickle.dumps(result)
    assert repr(pickle.loads(pickled)) == repr(result)
    assert not any(value.tobytes() in pickled for value in (*np.sort(Y)[20:25], *np.sort(X[:, 0])[20:25]))


def test_an_unpickled_search_gives_its_models_and_a_copy_keeps_the_rows():
    found = fm.best_subsets(fit())
    assert pickle.loads(pickle.dumps(found)).model(1).coef == pytest.approx(found.model(1).coef)
    assert np.array_equal(copy.deepcopy(found).model(1).residuals(), found.model(1).residuals())
