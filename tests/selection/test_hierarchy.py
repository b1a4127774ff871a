import itertools

import numpy as np
import pytest

import fastmlr as fm
from tests.selection.checks import only_bound
from tests.support import mixed_data

TERMS = ["I(a^3)", "a", "I(a^2)", "b", "a:b", "I(a^2):b"]
OF_INTERACTIONS = {"a:b": {"a", "b"}, "I(a^2):b": {"I(a^2)", "b"}}
NEEDS = {
    "none": {},
    "interactions": OF_INTERACTIONS,
    "powers": {"I(a^2)": {"a"}, "I(a^3)": {"a", "I(a^2)"}, "a:b": {"a", "b"}, "I(a^2):b": {"a", "I(a^2)", "b", "a:b"}},
}


def is_allowed(model, hierarchy):
    return all(NEEDS[hierarchy].get(term, set()) <= set(model) for term in model)


@pytest.fixture(scope="module")
def scope():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 100))
    return fm.lm(f"y ~ {' + '.join(TERMS)}", {"y": a**3 + a * a * b + noise, "a": a, "b": b})


@pytest.mark.parametrize("bound", ["dropping", "fixed", "tuned"])
@pytest.mark.parametrize("hierarchy", NEEDS)
def test_exactly_the_allowed_models_are_listed(scope, hierarchy, bound):
    with only_bound(bound):
        found = fm.best_subsets(scope, criterion="aic", n_best=100, hierarchy=hierarchy)
    every_model = itertools.chain(*(itertools.combinations(TERMS, size) for size in range(7)))
    allowed = [model for model in every_model if is_allowed(model, hierarchy)]
    assert sorted(map(tuple, found.table["terms"])) == sorted(allowed)


@pytest.mark.parametrize("hierarchy", NEEDS)
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_path_keeps_to_it(scope, hierarchy, direction):
    found = fm.stepwise(scope, criterion="bic", direction=direction, hierarchy=hierarchy)
    assert all(is_allowed(found.model(row).terms, hierarchy) for row in range(len(found.table)))
    assert hierarchy != "none" or found.best.terms == ("I(a^3)", "I(a^2):b")


def test_a_kept_power_brings_the_lower_ones(scope):
    found = fm.stepwise(scope, direction="forward", keep=["I(a^3)"], hierarchy="powers")
    assert found.model(0).terms == ("I(a^3)", "a", "I(a^2)")


def test_a_factors_interaction_cannot_be_freed():
    with pytest.raises(fm.FormulaError, match="cannot free 'a:g'"):
        fm.best_subsets(fm.lm("y ~ a * g", mixed_data(0, 50)), hierarchy="none")
