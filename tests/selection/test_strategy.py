"""Every bound gives the same answers, alone and in whatever order a search tries them."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.selection import local, strategy, turns, workers
from tests.selection.checks import DIAGONALS, check_against_brute_force, only_bound
from tests.selection.scopes import KINDS, noise, sparse_signal

BOUNDS = ["dropping", *DIAGONALS]
seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("name", BOUNDS)
@settings(max_examples=32)
@given(seeds, st.sampled_from([kind for kind in KINDS if kind != "wide"]))
def test_each_bound_alone_against_brute_force(name, seed, kind):
    with only_bound(name):
        check_against_brute_force(seed, kind)


@pytest.mark.parametrize("name", DIAGONALS)
@pytest.mark.parametrize(("seed", "kind", "mean"), [(1, "wide", 0), (6, "wide", 0), (2, "factors", 1e11)])
def test_too_many_columns_and_a_large_mean(name, seed, kind, mean):
    with only_bound(name):
        check_against_brute_force(seed, kind, mean)


def mixed_scope(seed):
    """Numbers, factors, interactions, weights and a repeated column."""
    X, y = sparse_signal(300, 24, 5, 0.6, seed)
    data = {f"x{j}": X[:, j] for j in range(20)}
    data |= {f"g{j}": np.digitize(X[:, j], [-0.6, 0, 0.6]).astype(str) for j in range(20, 24)}
    data |= {"twice": 2 * X[:, 0], "y": y + X[:, 1] * X[:, 2], "w": np.exp(np.cos(np.arange(300)))}
    return fm.lm("y ~ . - w + x1:x2 + x0:x5 + x3:g20", data, weights="w")


@pytest.mark.parametrize("name", DIAGONALS)
@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "aic", "n_best": 5},
        {"criterion": "bic", "keep": ["x7"], "max_terms": 5},
        {"criterion": "cp", "min_size": 14},
        {"min_size": 6, "max_size": 6, "n_best": 3},
    ],
    ids=str,
)
def test_the_bounds_agree_on_any_threads(name, options, monkeypatch):
    scope = mixed_scope(len(options))
    expected = fm.best_subsets(scope, threads=1, **options).table.to_dicts()
    monkeypatch.setattr(workers, "ALONE", 1)
    monkeypatch.setattr(workers, "SLICE", 100_000)
    with only_bound(name):
        found = fm.best_subsets(scope, threads=3, **options)
    assert found.proved
    assert found.table.to_dicts() == expected


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"tolerance": 0.01}])
def test_the_lower_bound_is_never_above_the_optimum(name, limit):
    for seed in range(3):
        scope = fm.lm_fit(*sparse_signal(200, 45, 12, 0.8, seed))
        optimum = fm.best_subsets(scope, criterion="aic").best.aic
        with only_bound(name, has_start=True):
            found = fm.best_subsets(scope, criterion="aic", **limit)
        assert not found.proved
        assert optimum - 100 < found.lower_bound <= optimum <= found.best.aic + 1e-9
        assert "above the optimum" in repr(found)


@pytest.fixture
def bounds_tried(monkeypatch):
    """The names of the explorers that searches make, in order."""
    names = []
    new_team = strategy.Search.new_team

    def recording(self, bound, subtrees):
        names.append(getattr(bound, "func", bound).__name__)
        return new_team(self, bound, subtrees)

    monkeypatch.setattr(strategy.Search, "new_team", recording)
    return names


def test_a_short_search_needs_no_other_bound(bounds_tried):
    fm.best_subsets(fm.lm_fit(*sparse_signal(500, 70, 6, 0.3)), criterion="bic")
    assert bounds_tried == ["DroppingExplorer"]


@pytest.mark.parametrize("p", [150, 720])
def test_a_wide_sparse_scope_is_proved(p, bounds_tried):
    X, y = sparse_signal(3000, p, 6, 0.5)
    found = fm.best_subsets(fm.lm_fit(X, y), criterion="ebic")
    assert found.proved
    assert found.best.terms == tuple(f"x{j}" for j in np.linspace(0, p - 1, 6).astype(int))
    assert bounds_tried == ["FixedExplorer"]


@pytest.mark.parametrize("many_terms", [10, 128])
def test_trials_that_do_not_finish_change_nothing(many_terms, monkeypatch, bounds_tried):
    scope = fm.lm_fit(*sparse_signal(300, 56, 12, 0.8))
    expected = fm.best_subsets(scope, criterion="aic", n_best=3).table.to_dicts()
    bounds_tried.clear()
    for name in "_DROPPING_TRIAL", "_FIXED_TRIAL", "_TUNED_TRIAL", "_FIXED_FIRST":
        monkeypatch.setattr(strategy, name, 0)
    monkeypatch.setattr(strategy, "_MANY_TERMS", many_terms)
    monkeypatch.setattr(workers, "_SLICES_TO_A_CHORE", 0)
    assert fm.best_subsets(scope, criterion="aic", n_best=3).table.to_dicts() == expected
    assert set(bounds_tried) == {"DroppingExplorer", "FixedExplorer", "TunedExplorer"}


@pytest.mark.parametrize("most_rivalled", [0, 300])
@settings(max_examples=12)
@given(seeds, st.sampled_from(KINDS))
def test_one_size_after_another_against_brute_force(most_rivalled, seed, kind):
    with pytest.MonkeyPatch.context() as patch:
        for name in "_MANY_TERMS", "_SETTLED_SIZES", "_DROPPING_TRIAL":
            patch.setattr(strategy, name, 0)
        patch.setattr(strategy, "_MOST_RIVALLED", most_rivalled)
        patch.setattr(turns, "TURN", 1)
        patch.setattr(turns, "_ROUNDS_TO_A_CHORE", 2)
        patch.setattr(local, "SLICE", 5000)
        patch.setattr(workers, "ALONE", 1)
        patch.setattr(workers, "SLICE", 5000)
        check_against_brute_force(seed, kind)


def test_sizes_out_of_reach_do_not_hold_up_the_others(monkeypatch):
    """The time is made to run out after a number of turns, so that no clock is read."""
    take_turns = turns.TeamBySize._take_turns

    def only_once(team):
        effort = take_turns(team)
        team._watch.hurry[0] = 1
        return effort

    monkeypatch.setattr(turns, "TURN", 1)
    monkeypatch.setattr(workers, "SLICE", 4_000_000)
    monkeypatch.setattr(turns.TeamBySize, "_take_turns", only_once)
    scope = fm.lm_fit(*sparse_signal(4000, 320, 14, 0.5))
    found = fm.best_subsets(scope, max_size=14, threads=1)
    assert not found.proved
    assert re.fullmatch(r"The sizes that are proved are 1( to \d)? and (1\d to )?14\.", found.table.notes[0])
    assert found.table["terms"][-1] == fm.best_subsets(scope, min_size=14, max_size=14).table["terms"][0]


def test_no_size_past_max_terms_is_looked_at():
    found = fm.best_subsets(fm.lm_fit(*sparse_signal(1000, 310, 4, 0)), max_size=9, max_terms=5)
    assert found.proved
    assert found.table["size"].tolist() == [1, 2, 3, 4, 5]


def test_too_many_dependencies_leave_it_to_the_dropping_bound(bounds_tried):
    X, y = noise(130)
    X[:, 1:12:2] = X[:, 0:12:2]
    found = fm.best_subsets(fm.lm_fit(X, y + 5 * X[:, 12:].sum(axis=1)), criterion="bic")
    assert found.proved
    assert bounds_tried == ["DroppingExplorer"]
