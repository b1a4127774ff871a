import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastmlr as fm
from tests.selection.brute_force import every_subset, score
from tests.selection.checks import solved_scope
from tests.selection.scopes import formula_of, noise, random_scope
from tests.support import close, from_r, mixed_data

R = from_r("selection")
kinds = st.sampled_from(["plain", "factors", "interactions", "dependent", "ill-conditioned", "nearly perfect"])


@pytest.mark.parametrize("case", R["paths"], ids=lambda c: f"{c['data']} {c['direction']} {c['criterion']}")
def test_the_same_path_as_r(case):
    scope = fm.lm(case["formula"], R["datasets"][case["data"]], weights="w" if case["weighted"] else None)
    found = fm.stepwise(scope, direction=case["direction"], criterion=case["criterion"])
    steps = [(row["action"], set(row["term"].split(":"))) for row in found.table.to_dicts()[1:]]
    assert steps == [("add" if step[0] == "+" else "drop", set(step[2:].split(":"))) for step in case["steps"]]
    close(found.table["rss"], case["rss"])
    close([found.table["aic"][-1], found.best.aic], [case["aic"]] * 2)


def neighbours(subsets, model):
    return [other for other in subsets if len(set(other) ^ set(model)) == 1]


@given(st.integers(0, 10**6), kinds, st.sampled_from(["aic", "aicc", "bic", "cp", "adj_r2"]))
def test_each_step_is_the_best_and_the_last_cannot_be_bettered(seed, kind, criterion):
    data, terms = random_scope(seed, kind)
    subsets = every_subset(data, terms)
    found = fm.stepwise(fm.lm(formula_of(terms), data), criterion=criterion, start=terms[: seed % 3])
    path = [found.model(row).terms for row in range(len(found.table))]
    close(found.table["rss"], [subsets[model][1] for model in path])

    def value(model):
        return score(criterion, subsets[model], 40, True, subsets[tuple(terms)])

    for before, after in zip(path, [*path[1:], path[-1]], strict=True):
        if subsets[before][0] != subsets[after][0] or before == after:
            assert value(after) <= min(map(value, [before, *neighbours(subsets, before)])) + 1e-9 * abs(value(after))


@given(st.integers(0, 10**6), kinds)
def test_p_values_decide_where_it_stops(seed, kind):
    data, terms = random_scope(seed, kind)
    subsets = every_subset(data, terms)
    best = fm.stepwise(fm.lm(formula_of(terms), data), criterion="p", enter=0.01, remove=0.3, start=[]).best.terms
    for other in neighbours(subsets, best):
        (small, small_rss), (large, large_rss) = sorted([subsets[best], subsets[other]])
        if large > small:
            f = float((small_rss - large_rss) / (large - small) / (large_rss / (39 - large)))
            p = stats.f.sf(f, large - small, 39 - large)
            assert p <= 0.3 if len(other) < len(best) else p >= 0.01


def test_it_cannot_cycle():
    found = fm.stepwise(fm.lm("y ~ .", mixed_data(0, 50)), criterion="p", enter=0.99, remove=1e-30)
    path = [found.model(row).terms for row in range(len(found.table))]
    assert len(set(path)) == len(path) > 2


def test_keep_brings_margins():
    found = fm.stepwise(fm.lm("y ~ a + c * h", mixed_data(0, 200)), keep="c:h", direction="forward")
    assert (found.model(0).terms, found.best.terms) == (("c", "h", "c:h"), ("a", "c", "h", "c:h"))


@pytest.mark.parametrize("criterion", ["aic", "aicc", "p"])
def test_forward_with_more_columns_than_rows(criterion):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 200))
    scope = fm.lm_fit(X, 3 * X[:, 150] + 2 * X[:, 199] + 0.1 * rng.normal(size=30))
    found = fm.stepwise(scope, direction="forward", criterion=criterion, max_size=6)
    assert list(found.table["term"][1:3]) == ["x150", "x199"]
    assert found.table["size"].max() == 6
    with pytest.raises(fm.FastmlrError, match="forward"):
        fm.stepwise(scope)


def test_using_up_the_rows_is_an_error():
    with pytest.raises(fm.FastmlrError, match="'ebic', or set max_size"):
        fm.stepwise(fm.lm_fit(*noise(200, n=40)), direction="forward", criterion="bic")


@given(st.integers(0, 30), kinds, st.sampled_from(["aic", "p"]), st.sampled_from(["both", "backward"]))
def test_a_first_model_above_max_size_drops_its_weakest_terms(seed, kind, criterion, direction):
    fit, _, _ = solved_scope(seed, kind)
    unlimited = fm.stepwise(fit, criterion=criterion, direction="backward").table
    limited = fm.stepwise(fit, criterion=criterion, direction=direction, max_size=2).table
    sizes = limited["size"]
    n_too_large = (sizes > 2).sum()
    assert (sizes[n_too_large:] <= 2).all()
    assert n_too_large < len(sizes)
    shared = min(n_too_large, len(unlimited))
    assert list(limited["term"][:shared]) == list(unlimited["term"][:shared])


def test_max_size_below_what_is_kept():
    with pytest.raises(fm.FastmlrError, match="max_size"):
        fm.stepwise(fm.lm_fit(*noise(4)), keep=["x0", "x1"], max_size=1)


def test_thresholds_belong_to_p():
    with pytest.raises(fm.FastmlrError, match="belong to criterion='p'"):
        fm.stepwise(fm.lm("y ~ .", mixed_data(0, 50)), enter=0.1)
