"""The order of models is total, and owes nothing to the response's mean or to how a search is divided."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.selection import workers
from tests.selection.checks import check_against_brute_force
from tests.selection.scopes import formula_of, noise, random_scope

CRITERIA = [None, "aic", "aicc", "bic", "cp", "adj_r2"]
seeds = st.integers(0, 10**6)


def models_of(found):
    return [tuple(terms) for terms in found.table["terms"]]


@pytest.fixture
def fine_slices(monkeypatch):
    """Threads then share even a small search."""
    monkeypatch.setattr(workers, "ALONE", 1)
    monkeypatch.setattr(workers, "SLICE", 20_000)


@settings(max_examples=20)
@given(seeds, st.sampled_from(["plain", "factors", "interactions", "dependent"]), st.sampled_from(CRITERIA))
def test_a_constant_in_the_response_changes_no_choice(seed, kind, criterion):
    data, terms = random_scope(seed, kind)
    y = np.round(data["y"] * 64) / 64  # so that adding a constant rounds nothing

    def choices(constant):
        scope = fm.lm(formula_of(terms), data | {"y": y + constant})
        found = fm.best_subsets(scope, criterion=criterion, n_best=5)
        path = fm.stepwise(scope, criterion=criterion or "p")
        return models_of(found), found.best_row, found.proved, list(path.table["term"])

    assert choices(0) == choices(2.0**31) == choices(-(2.0**40))


@settings(max_examples=10)
@given(seeds, st.sampled_from(["plain", "factors", "dependent"]))
def test_a_large_mean_against_brute_force(seed, kind):
    check_against_brute_force(seed, kind, mean=1e11)


def faint_signal(scale, mean, dtype=float, n=100_000):
    """x1 is worth about 20 points of BIC, and x2 and x3 nothing."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    y = mean + scale * X[:, 0] + 0.018 * X[:, 1] + rng.normal(size=n)
    return X, y.astype(dtype)


@pytest.mark.parametrize(
    ("scale", "mean", "dtype"), [(1, 1e12, float), (1e11, 0, float), (1, 1e4, np.float32), (1, -4e10, float)]
)
def test_a_faint_signal_beside_something_huge(scale, mean, dtype):
    scope = fm.lm_fit(*faint_signal(scale, mean, dtype))
    assert fm.best_subsets(scope, criterion="bic").best.terms == ("x0", "x1")
    assert fm.best_subsets(scope).best.terms == ("x0", "x1")
    for direction in "forward", "backward":
        assert fm.stepwise(scope, criterion="bic", direction=direction).best.terms == ("x0", "x1")


def test_a_large_mean_that_a_kept_factor_absorbs():
    X, y = faint_signal(1, 1e12)
    data = {"y": y, "g": np.arange(len(y)) % 3} | {f"x{j}": X[:, j] for j in range(4)}
    scope = fm.lm("y ~ 0 + factor(g) + x0 + x1 + x2 + x3", data)
    assert fm.best_subsets(scope, criterion="bic", keep=["factor(g)"]).best.terms == ("factor(g)", "x0", "x1")


@pytest.mark.parametrize("criterion", [None, "aic"])
@pytest.mark.parametrize("mean", [0, 3e11])
@pytest.mark.usefixtures("fine_slices")
def test_threads_and_slices_change_nothing(criterion, mean):
    X, y = noise(30)
    X[:, 5] = X[:, 6] + X[:, 7]
    X[:, 9] = X[:, 8] / 3
    scope = fm.lm_fit(X, y + mean)
    alone, *shared = (fm.best_subsets(scope, criterion=criterion, n_best=8, threads=count) for count in (1, 2, 7))
    assert len(set(models_of(alone))) == len(alone.table)
    for found in shared:
        assert found.proved
        assert found.table.to_dicts() == alone.table.to_dicts()


@pytest.mark.usefixtures("fine_slices")
def test_a_chain_of_near_ties_has_one_order():
    """Each model is within rounding of the next, and the first is far from the last."""
    X = np.eye(60)[:, :24]
    y = 1 + 2e-12 * np.random.default_rng(0).permutation(60)
    scope = fm.lm_fit(X, y, intercept=False)
    longest = models_of(fm.best_subsets(scope, min_size=3, max_size=3, n_best=2024))
    assert len(set(longest)) == 2024
    for n_best, threads in (1, 1), (7, 3), (150, 2):
        found = fm.best_subsets(scope, min_size=3, max_size=3, n_best=n_best, threads=threads)
        assert found.proved
        assert models_of(found) == longest[:n_best]


@pytest.mark.parametrize("mean", [0, 1000, 2**40])
def test_equal_effects_in_a_balanced_design_go_in_formula_order(mean):
    X = np.array(list(itertools.product([-1, 1], repeat=5)))
    scope = fm.lm_fit(X, mean + 3 * X.sum(axis=1) + X.prod(axis=1))
    found = fm.best_subsets(scope, min_size=2, max_size=2, n_best=10)
    assert models_of(found) == list(itertools.combinations(scope.terms, 2))
    assert tuple(fm.stepwise(scope, direction="forward", criterion="bic").table["term"][1:]) == scope.terms


def test_a_column_in_other_units_does_not_displace_the_first():
    X, y = noise(3)
    scope = fm.lm_fit(np.column_stack([X, X * 2.54]), y + X[:, 1])
    assert models_of(fm.best_subsets(scope, max_size=1, n_best=2)) == [("x1",), ("x4",)]
    assert fm.stepwise(scope, direction="forward", criterion="bic").best.terms == ("x1",)


def test_ties_among_many_perfect_fits_are_not_enumerated():
    X, _ = noise(70)
    table = fm.best_subsets(fm.lm_fit(X, 0.3 * X[:, 40] - X[:, 69])).table
    assert table["terms"][4] == ["x0", "x1", "x2", "x40", "x69"]
    assert not table["rss"][1:].any()


def test_ties_among_many_useless_terms_are_not_enumerated():
    y = np.r_[np.zeros(50), np.arange(1, 11) / 7]
    y[30] = 5
    table = fm.best_subsets(fm.lm_fit(np.eye(60)[:, :50], y, intercept=False)).table
    assert table["terms"][3] == ["x0", "x1", "x2", "x30"]
