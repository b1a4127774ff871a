"""Each update equals a fresh fit, which the tests against R vouch for."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.solve.factor import Factor
from tests.support import close, e, exact_fit, i, mixed_data, same_fit, take, u

seeds = st.integers(0, 10**6)
weights = st.sampled_from([None, "w"])
formulas = st.sampled_from(["y ~ a + b + c", "y ~ a * g + h", "y ~ 0 + a + g + b", "y ~ a + b + I(a + b) + g"])


@given(seeds, formulas, weights, st.sampled_from([1, 3, 40]), st.sampled_from(["auto", "qr"]))
def test_rows(seed, formula, weights, count, method):
    data = mixed_data(seed, 150, gaps=0.03)
    whole = fm.lm(formula, data, weights=weights, method=method)
    grown = fm.lm(formula, take(data, slice(-count)), weights=weights).add_rows(take(data, slice(-count, None)))
    same_fit(grown, whole)
    close(grown.residuals(), whole.residuals(), atol=1e-11)

    gone = np.random.default_rng(seed).choice(150, count, replace=False)
    expected = fm.lm(formula, take(data, np.delete(np.arange(150), gone)), weights=weights)
    for shrunk in whole.drop_rows(gone), grown.drop_rows(gone[:1]).drop_rows(gone):
        same_fit(shrunk, expected)
        assert shrunk.n_dropped == expected.n_dropped
        close(shrunk.fitted(), expected.fitted(), atol=1e-11)


@given(seeds, weights, st.permutations(["a", "b", "c", "g", "h", "a:b"]), st.sampled_from(["1", "0"]))
def test_terms(seed, weights, terms, intercept):
    data = mixed_data(seed, 80)
    scope = fm.lm(f"y ~ {intercept} + a + {' + '.join(terms)}", data, weights=weights)
    gone = [term for term in terms if term not in "ab"][:2]
    smaller = scope.drop(*gone)
    for fit in smaller, smaller.add(*gone), smaller.add("I(c^2)", "a:g"):
        same_fit(fit, fm.lm(fit.formula, data, weights=weights))


def test_updates_do_not_factor_afresh(monkeypatch):
    data = mixed_data(1, 60)
    fit = fm.lm("y ~ a + g + b + c", data, weights="w")
    monkeypatch.setattr(Factor, "of", None)
    changed = fit.drop_rows([3, 9]).add_rows(take(data, [3, 9])).drop("g").add("g").drop("a").add("a")
    close([changed.coef[name] for name in fit.coef], fit.coef, 1e-13)


def test_a_column_added_in_the_middle():
    data = mixed_data(2, 60)
    same_fit(fm.lm("y ~ a*b + g + c", data).drop("g", "c").add("g", "c"), fm.lm("y ~ a*b + g + c", data), 1e-13)


@pytest.mark.parametrize("method", ["auto", "cholesky"])
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("size", [1e3, 1e9, 1e18])
def test_dropping_a_gross_outlier_keeps_the_digits(column, size, method):
    data = dict(y=1 + 2 * i + e, x=i.copy())
    data[column][0] = size
    coefficients, errors, _ = exact_fit(np.column_stack([i[1:] ** 0, i[1:]]), data["y"][1:])
    fit = fm.lm("y ~ x", data, method=method).drop_rows([0])
    close([*fit.coef.values(), *fit.se.values()], [*coefficients, *errors], 1e-10)


def test_levels_and_rank_follow_the_rows():
    data = dict(y=1 + 2 * i + e, x=i, g=list("abbbcccc"), z=i + (i == 7), w=u / 3)
    fit = fm.lm("y ~ .", data, weights="w")
    for gone in (0, 7):
        rest = fm.lm("y ~ .", take(data, i != gone), weights="w")
        same_fit(fit.drop_rows([gone]), rest)
        same_fit(rest.add_rows(take(data, [gone])), fit)


def test_submodels_keep_their_scopes_rows_and_need_only_their_columns():
    data = mixed_data(3, 70, gaps=0.1)
    sub = fm.lm("y ~ a + b + g", data).drop("a", "g")
    expected = fm.lm("y ~ b", take(data, ~np.isnan(data["a"])))
    same_fit(sub, expected)
    close(sub.residuals(), expected.residuals())
    close(sub.predict({"b": [1.0]}), [sum(expected.coef.values())])
    same_fit(sub.drop_rows([5]), fm.lm("y ~ b", take(data, ~np.isnan(data["a"]) & (np.arange(70) != 5))))


def test_knots_and_centres_stay():
    data, more = mixed_data(4, 60), mixed_data(5, 30)
    grown = fm.lm("y ~ center(a)", data).add_rows(more)
    joined = {name: np.concatenate([data[name], more[name]]) for name in "ya"}
    close(grown.coef, fm.lm("y ~ a", joined | {"a": joined["a"] - data["a"].mean()}).coef)


def test_refusals():
    data = mixed_data(6, 50) | {"z": np.r_[np.nan, np.arange(49)]}
    fit = fm.lm("y ~ a * g", data)
    for call, message in [
        (lambda: fit.drop("a"), "'a' is a margin of 'a:g'"),
        (lambda: fit.drop("b"), "no term 'b'"),
        (lambda: fit.add("z"), "'z' is missing in 1 of the rows"),
        (lambda: fit.add("y"), "response 'y' is also a term"),
        (lambda: fit.add("nope"), "no column 'nope'"),
        (lambda: fit.add1(["a"]), "already has 'a'"),
        (lambda: fit.drop_rows([50]), "no row 50"),
        (lambda: fit.drop_rows([-1]), "no row -1"),
        (lambda: fit.drop_rows([True, False]), "flatnonzero"),
        (lambda: fit.drop_rows(range(50)), "No complete row"),
        (lambda: fit.add_rows({"y": [1.0], "a": [1.0]}), "no column 'g'"),
        (lambda: fit.add_rows({"y": [1.0], "a": ["1"], "g": ["p"]}), "'a' holds categories"),
    ]:
        with pytest.raises(fm.FastmlrError, match=message):
            call()
    with pytest.raises(AttributeError, match="immutable"):
        fit.sigma = 1


def swap_two(column):
    column[[0, 1]] = column[[1, 0]]


@pytest.mark.parametrize(
    "change", [lambda c: c.__setitem__(7, c[7] + 1e-6), lambda c: c.__setitem__(7, np.nan), swap_two]
)
@pytest.mark.parametrize("name", ["a", "y", "w"])
def test_changed_data_is_never_used(name, change):
    data = mixed_data(7, 300)
    fit = fm.lm("y ~ a + g", data, weights="w")
    change(data[name])
    for call in fit.residuals, fit.fitted, fit.simulate, lambda: fit.drop_rows([2]), lambda: fit.add("b"):
        with pytest.raises(fm.RowsUnavailableError, match="changed"):
            call()
    assert "Median" not in fit.summary()


def test_reordered_rows_are_changed_data():
    data = mixed_data(7, 300)
    fit = fm.lm("y ~ a + g", data)
    data.update(take(data, [1, 0, *range(2, 300)]))
    with pytest.raises(fm.RowsUnavailableError, match="changed"):
        fit.drop_rows([0])


def test_a_one_shot_stream_gives_all_that_needs_no_rows():
    data = mixed_data(8, 200)
    fit = fm.lm("y ~ a + b + g", pa.table(data).to_reader(max_chunksize=7))
    same_fit(fit.drop("b").add_rows(take(data, [0])), fm.lm("y ~ a + g", take(data, [*range(200), 0])))
    for call in fit.residuals, lambda: fit.drop_rows([0]), lambda: fit.add("c"):
        with pytest.raises(fm.RowsUnavailableError, match="only once"):
            call()
