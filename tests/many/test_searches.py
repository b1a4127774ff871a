"""A search of all the groups chooses what it would in each alone."""

import numpy as np
import pytest

import fastmlr as fm
from tests.many.support import OPTIONS, each_alone, messy_groups, same_predictions, same_tables, suited
from tests.support import close, same_fit, take

FORMULAS = [
    "y ~ a + b + c + w + twice + tied",
    "y ~ a + b * g + h + c",
    "y ~ 0 + g + h + a + b",
    "y ~ g * h + a + poly(b, 2)",
    "y ~ a + g:b + I(a^2) + offset(c)",
]
SEARCHES = [
    (fm.best_subsets, {"criterion": "bic"}),
    (fm.best_subsets, {"criterion": "aicc", "keep": ["a"], "max_size": 4}),
    (fm.best_subsets, {"criterion": "cp", "min_size": 3, "hierarchy": "powers"}),
    (fm.best_subsets, {"criterion": "adj_r2", "max_terms": 2}),
    (fm.best_subsets, {"max_size": 3}),
    (fm.stepwise, {}),
    (fm.stepwise, {"direction": "forward", "criterion": "ebic"}),
    (fm.stepwise, {"direction": "backward", "criterion": "p", "keep": ["a"]}),
    (fm.stepwise, {"criterion": "p", "start": ["a"], "enter": 0.4, "remove": 0.3}),
    (fm.stepwise, {"criterion": "aic", "max_size": 2}),
]


@pytest.mark.parametrize("f", range(len(FORMULAS)))
@pytest.mark.parametrize("s", range(len(SEARCHES)))
def test_each_group_has_its_own_best_model(f, s):
    formula = FORMULAS[f]
    search, given = SEARCHES[s]
    options = suited(formula, OPTIONS[(f + s) % len(OPTIONS)])
    data = messy_groups(10 * f + s)
    found = search(fm.lm_many(formula, data, by="k", **options), **given)
    alone = each_alone(formula, data, options, lambda fit: search(fit, **given).best)
    same_tables(found, alone)
    same_predictions(found, alone, data)


def nightly_data(seed, n=900):
    """Group 0 depends on a alone, group 1 on b alone, and group 2 on both."""
    rng = np.random.default_rng(seed)
    data = {name: rng.normal(size=n) for name in ("a", "b", "noise")} | {"k": rng.integers(3, size=n)}
    return data | {"y": (data["k"] != 1) * data["a"] + (data["k"] > 0) * data["b"] + rng.normal(size=n)}


def test_select_save_update_and_score(tmp_path):
    data = nightly_data(0)
    more = nightly_data(1, 200)
    more["k"][:50] = 3
    fm.best_subsets(fm.lm_many("y ~ .", data, by="k"), criterion="bic").save(tmp_path / "fits.json")
    fits = fm.load(tmp_path / "fits.json").add_rows(more)
    assert fits.glance()["terms"].tolist() == [["a"], ["b"], ["a", "b"], ["a", "b", "noise"]]
    for key, formula in enumerate(["y ~ a", "y ~ b", "y ~ a + b", "y ~ a + b + noise"]):
        rows = {name: np.append(data[name][data["k"] == key], more[name][more["k"] == key]) for name in data}
        same_fit(fits[key], fm.lm(formula, rows))
        assert ("search" in fits[key].summary() or "elect" in fits[key].summary()) == (key < 3)
    again = fm.stepwise(fits, criterion="bic")
    assert again.glance()["terms"].tolist() == [["a"], ["b"], ["a", "b"], ["a", "b"]]


def test_a_row_needs_only_the_terms_of_its_own_group():
    data = nightly_data(0)
    fits = fm.stepwise(fm.lm_many("y ~ .", data, by="k"), criterion="bic")
    means = fits.predict({"k": [0, 1, 2, 1], "a": [1, None, None, np.inf], "b": [None, 1, 1, 1]})
    close(means, [sum(fits[0].coef.values()), sum(fits[1].coef.values()), np.nan, sum(fits[1].coef.values())])
    single = fm.robust(fm.lm("y ~ b", take(data, data["k"] == 1)))
    same_fit(fm.robust(fits)[1], single)
    close(fits.residuals()[data["k"] == 1], single.residuals())


@pytest.mark.parametrize("search", [fm.stepwise, fm.best_subsets])
def test_a_group_too_small_to_search_stops_nothing(search):
    data = nightly_data(0, 60)
    data["k"][:4] = 9
    fits = search(fm.lm_many("cbind(y, b) ~ a + noise + I(a^2)", data, by="k"))
    assert list(fits.failed) == [(9, "y"), (9, "b")] and len(fits) == 6
    assert fits.add_rows(take(data, slice(5, 9)) | {"k": [9] * 4})[9, "y"].nobs == 8


@pytest.mark.parametrize("option", [{"n_best": 2}, {"criterion": "cv"}, {"exact": False}, {"time_limit": 1}])
def test_options_for_one_model_are_refused_by_name(option):
    with pytest.raises(fm.FastmlrError, match=f"{next(iter(option))}=.* is not for Fits"):
        fm.best_subsets(fm.lm_many("y ~ .", nightly_data(0), by="k"), **option)


def test_robust_fits_are_not_searched():
    with pytest.raises(fm.FastmlrError, match="robust errors"):
        fm.stepwise(fm.robust(fm.lm_many("y ~ .", nightly_data(0), by="k")))


@pytest.mark.parametrize("search", [fm.best_subsets, lambda fit: fm.stepwise(fit, direction="forward")])
@pytest.mark.parametrize("has_frequencies", [False, True])
def test_a_group_of_few_distinct_rows_is_refused_as_it_is_alone(search, has_frequencies):
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.normal(size=66) for j in range(18)}
    data |= {"y": data["x0"] + rng.normal(size=66), "k": np.repeat([0, 1], [6, 60])}
    options = {"frequencies": np.full(66, 5)} if has_frequencies else {}
    if not has_frequencies:
        data = take(data, np.arange(66).repeat(5))
    fits = fm.lm_many("y ~ .", data, by="k", **options)
    with pytest.raises(fm.FastmlrError, match="rows"):
        search(fits[0])
    found = search(fits)
    assert list(found.failed) == [0]
    assert found[1].terms == search(fits[1]).best.terms
