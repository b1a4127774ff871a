import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.selection.checks import check_against_brute_force
from tests.selection.scopes import KINDS, noise
from tests.support import close, e, from_r, i, mixed_data, same_fit, take, u, v


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6))
def test_the_same_models_as_brute_force(kind, seed):
    check_against_brute_force(seed, kind)


@pytest.mark.parametrize("seed", [1239, 1248, 1404, 1488])
def test_factors_that_partly_repeat_each_other_among_too_many_columns(seed):
    check_against_brute_force(seed, "wide")


@pytest.mark.parametrize("case", from_r("selection")["leaps"], ids=lambda case: case["data"])
def test_the_same_rss_as_leaps(case):
    table = fm.best_subsets(fm.lm("y ~ .", from_r("selection")["datasets"][case["data"]]), n_best=2).table
    close(table["rss"], case["rss"])
    close(table["cp"], case["cp"], atol=1e-9)
    close(table["adj_r2"], case["adj_r2"])


def test_dependent_columns():
    fit = fm.lm("y ~ .", dict(y=1 + u + 2 * v + e, a=i, b=2 * i, c=u, d=v, f=(i - 3) ** 2))
    table = fm.best_subsets(fit).table
    assert list(table["terms"][:2]) == [["d"], ["c", "d"]]
    close(table["rss"][:2], [71.73385, 1.496008], 1e-6)
    (kept,) = fm.best_subsets(fit, keep=["f"], min_size=2, max_size=2).table.to_dicts()
    assert kept["terms"] == ["d", "f"] and kept["rss"] == pytest.approx(69.17166)
    first = fm.best_subsets(fm.lm("y ~ .", dict(y=1 + 2 * (i + u) + e, a=i, b=u, c=i + u, d=v))).model(0)
    assert first.terms == ("c",) and first.rss == pytest.approx(1.665138)


@pytest.mark.parametrize("criterion", [None, "aic", "bic", "cp", "adj_r2", "aicc"])
def test_a_perfect_fit_picks_its_one_term(criterion):
    fit = fm.lm("y ~ .", dict(y=0.1 + 0.3 * i, z=u, x=i, t=v))
    assert fm.best_subsets(fit, criterion=criterion).best.terms == ("x",)
    for direction in "both", "forward", "backward":
        assert fm.stepwise(fit, criterion=criterion or "p", direction=direction).best.terms == ("x",)


def test_more_than_64_terms_and_more_columns_than_rows():
    X, y = noise(150, n=40)
    fit = fm.lm_fit(X, 0.1 * y + X[:, [3, 64, 149]].sum(axis=1))
    assert fm.best_subsets(fit, max_size=3).best.terms == ("x3", "x64", "x149")
    with pytest.raises(fm.FastmlrError, match="Set max_size"):
        fm.best_subsets(fit)


def test_a_selected_model_is_a_full_fit_on_the_scopes_rows():
    data = mixed_data(0, 200)
    data["c"][:20] = np.nan
    scope = fm.lm("y ~ a + b * g + c + h", pa.table(data).to_reader())  # so no search can read a row
    for best in fm.best_subsets(scope, criterion="bic").best, fm.stepwise(scope, criterion="bic").best:
        same_fit(best, fm.lm("y ~ a + b * g", take(data, slice(20, None))))
        assert np.isfinite(best.predict({"a": [1], "b": [2], "g": ["q"]})).all()
        assert "ignore the selection" in best.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "p"}, "criterion"),
        ({"n_best": 0}, "n_best"),
        ({"keep": ["z"]}, "no term 'z'"),
        ({"tolerance": -1}, "tolerance"),
        ({"min_size": 9}, "No model"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.best_subsets(fm.lm_fit(*noise(3)), **options)
