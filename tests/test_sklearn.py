import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fastmlr.sklearn import OLS, BestSubset, Stepwise
from tests.support import close

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 5)), columns=["a", "b c", "y", "Intercept", "e"])
Y, W = 2 * X["b c"] - X["e"] + rng.normal(size=200), rng.uniform(0.5, 2, 200)


@pytest.mark.filterwarnings("default", "ignore:There are as many features")
@pytest.mark.parametrize("estimator", [OLS(), Stepwise(), BestSubset()], ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ols(fit_intercept):
    ours, theirs = (kind(fit_intercept=fit_intercept).fit(X, Y, sample_weight=W) for kind in (OLS, LinearRegression))
    close([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_])
    close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix])
def test_sparse_features_and_several_responses(form, fit_intercept, monkeypatch):
    monkeypatch.setattr("fastmlr.data.sparse._CELLS_AT_ONCE", 300)
    thin = np.where(X > 0.5, X, 0)
    several = np.column_stack([Y, X["a"] + W])
    ours = OLS(fit_intercept=fit_intercept).fit(form(thin), several, sample_weight=W)
    theirs = LinearRegression(fit_intercept=fit_intercept).fit(thin, several, sample_weight=W)
    close(ours.coef_, theirs.coef_)
    close(ours.predict(form(thin)), theirs.predict(thin))


def test_each_response_has_its_own_search():
    search = BestSubset().fit(sparse.csc_array(X), np.column_stack([Y, X["a"] + W]))
    assert [found.best.terms for found in search.selection_] == [("x1", "x4"), ("x0",)]
    assert search.get_support(indices=True).tolist() == [0, 1, 4]


@pytest.mark.parametrize("search", [Stepwise(criterion="bic", keep=["a"]), BestSubset(keep=["a"])])
def test_searches_select_features(search):
    pipeline = make_pipeline(search, LinearRegression()).set_output(transform="pandas").fit(X, Y)
    assert list(pipeline[0].get_feature_names_out()) == list(pipeline[1].feature_names_in_) == ["a", "b c", "e"]
    close(pipeline[0].predict(X), pipeline.predict(X))


@pytest.mark.parametrize("search", [Stepwise(criterion="bic"), BestSubset()], ids=repr)
def test_more_features_than_rows_warn_and_use_ebic(search):
    wide = np.random.default_rng(1).normal(size=(60, 201))
    with pytest.warns(UserWarning, match="EBIC is used in place of bic"):
        search.fit(wide[:, :200], 2 * wide[:, 5] - 2 * wide[:, 90] + wide[:, 200] / 2)
    assert list(search.get_support(indices=True)) == [5, 90]


@pytest.mark.parametrize(
    "search",
    [Stepwise(max_size=2), BestSubset(exact=False), BestSubset(within=9), BestSubset(criterion="cv", max_size=2)],
    ids=repr,
)
def test_the_options_of_the_searches(search):
    assert list(search.fit(X, Y).get_feature_names_out()) == ["b c", "e"]


@pytest.mark.process
@pytest.mark.filterwarnings("default")
def test_grid_search_in_two_processes():
    grid = GridSearchCV(make_pipeline(StandardScaler(), BestSubset()), {"bestsubset__max_size": [1, 2]}, n_jobs=2, cv=3)
    assert grid.fit(X, Y).best_params_ == {"bestsubset__max_size": 2}
