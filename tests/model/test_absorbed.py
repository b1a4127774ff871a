"""Absorbed effects against the same model with dummies."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.solve import slices
from fastmlr.solve.effects import complement, links, solver
from tests.support import close, take


def panel(seed, n=400, n_firms=40):
    """It has singletons, two islands of firms and sites, regions that firms nest in, and gaps."""
    rng = np.random.default_rng(seed)
    firm = rng.integers(n_firms, size=n)
    firm[:3] = n_firms + np.arange(3)
    data = {
        "firm": firm,
        "site": np.array([f"s{code}" for code in rng.integers(4, size=n) + 4 * (firm % 2)], object),
        "year": 2000.0 + rng.integers(6, size=n),
        "region": firm // 9,
        "size": rng.normal(size=n_firms + 3)[firm],
        "x": rng.normal(size=n) + firm / 10,
        "z": rng.normal(5000, 2, n),
        "g": rng.choice(["p", "q", "r"], n),
        "w": rng.uniform(0.2, 3, n),
        "k": rng.integers(4, size=n),
    }
    data["y"] = data["x"] - data["z"] / 2 + 3 * np.sin(firm) + data["year"] / 3 + rng.normal(size=n)
    data["x"][rng.random(n) < 0.03] = np.nan
    data["year"][rng.random(n) < 0.03] = np.nan
    data["site"][rng.random(n) < 0.03] = None
    return data


def both(slopes, factors, data, **options):
    """With the effects absorbed, and with dummies that come first."""
    data = dict(data)
    for k, factor in enumerate(factors):
        parts = [pa.array(data[name], from_pandas=True).to_pylist() for name in factor.split(":")]
        data[f"d{k}"] = [None if None in each else str(each) for each in zip(*parts, strict=True)]
    dummies = " + ".join(f"d{k}" for k in range(len(factors)))
    absorbed = fm.lm(f"y ~ {slopes} | {' + '.join(factors)}", data, **options)
    return absorbed, fm.lm(f"y ~ {dummies} + {slopes}", data, **options), data


def slopes_of(values, fit):
    return [values[name] for name in fit.coef]


def agree(absorbed, dummies):
    close(absorbed.coef, slopes_of(dummies.coef, absorbed))
    close(absorbed.se, slopes_of(dummies.se, absorbed))
    for name in "nobs", "n_dropped", "rank", "df_resid", "rss", "r2", "adj_r2", "aic", "aicc", "bic":
        close(getattr(absorbed, name), getattr(dummies, name))


@pytest.fixture(params=["direct", "iterative", "iterative at first", "in parts"])
def route(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(solver, "MOST_DIRECT_LEVELS", 0)
    if request.param == "iterative at first":
        monkeypatch.setattr(solver, "_FEW_ITERATIONS", 0)
        monkeypatch.setattr(solver, "_PRODUCTS_A_LINK", 0.2)  # so that some settle, and some run out
    if request.param == "in parts":
        monkeypatch.setattr(slices, "count_slices", lambda *arguments: 9)
        monkeypatch.setattr(slices, "BLOCK_ROWS", 8)
        monkeypatch.setattr(complement, "_WORK_A_CHUNK", 100)
        monkeypatch.setattr(links, "_NEVER_SHORTENED", 50)
    return request.param


FACTORS = [
    ["firm"],
    ["firm", "year"],
    ["site", "firm"],
    ["firm", "region"],
    ["region:year", "site"],
    ["year", "firm", "site"],
    ["firm", "region", "year"],
]
OPTIONS = [{}, {"weights": "w"}, {"frequencies": "k", "where": "z > 4998"}, {"weights": "1 / w", "frequencies": "k"}]


@pytest.mark.parametrize("factors", FACTORS, ids="+".join)
def test_it_equals_the_model_with_dummies(factors, route):
    for seed, options in enumerate(OPTIONS):
        absorbed, dummies, data = both("x * g + z + size + offset(w)", factors, panel(seed), **options)
        agree(absorbed, dummies)
        close(absorbed.residuals(align=True), dummies.residuals(align=True), atol=1e-9)
        close(absorbed.fitted(), dummies.fitted())
        close(absorbed.predict(data, unseen="null"), dummies.predict(data, unseen="null"))
        agree(absorbed.drop("x:g"), dummies.drop("x:g"))
        for kind in "HC0", "HC1":
            close(fm.robust(absorbed, kind=kind).se, slopes_of(fm.robust(dummies, kind=kind).se, absorbed), 1e-8)


@pytest.mark.parametrize("factors", FACTORS, ids="+".join)
def test_what_needs_leverage(factors):
    for seed, options in enumerate(OPTIONS):
        absorbed, dummies, data = both("x + z + g", factors, panel(seed), **options)
        close(fm.robust(absorbed).se, slopes_of(fm.robust(dummies).se, absorbed), 1e-8)
        close(fm.press(absorbed), fm.press(dummies))
        ours = fm.influence(absorbed, dfbetas=True)
        theirs = fm.influence(dummies, dfbetas=True)
        for name in ours.columns:
            close(ours[name], theirs[name], 1e-8, 1e-9)
        ours = absorbed.predict_interval(data, unseen="null")
        theirs = dummies.predict_interval(data, unseen="null")
        for name in "se", "lower":
            close(ours[name], theirs[name])


def test_leverage_that_is_out_of_reach_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(solver, "MOST_DIRECT_LEVELS", 0)
    data = panel(0)
    fit = fm.lm("y ~ x | firm + year", data)
    for name, call in ("HC3", fm.robust), ("press", fm.press), ("influence", fm.influence):
        with pytest.raises(fm.FastmlrError, match=f"{name} needs each row's leverage"):
            call(fit)
    with pytest.raises(fm.FastmlrError, match="An interval needs"):
        fit.predict_interval(data)
    with pytest.raises(fm.FastmlrError, match="This plot needs"):
        fm.plot.influence(fit)
    assert len(fm.plot.diagnostics(fit).axes) == 3


def test_tests_and_comparisons():
    absorbed, dummies, data = both("x + z + g", ["firm", "year"], panel(1))
    close(absorbed.anova()["f"][:3], dummies.anova()["f"][2:5])
    close(absorbed.anova(3)["p"][:3], dummies.anova(3)["p"][2:5])
    for name in "aic", "p":
        close(absorbed.drop1()[name], dummies.drop1()[name][2:])
        close(absorbed.add1("w")[name], dummies.add1("w")[name])
    close(absorbed.test("x = g[q], z = 0")["p"], dummies.test("x = g[q], z = 0")["p"])
    only_effects = dummies.drop("x", "z", "g")
    close(absorbed.f_statistic, fm.compare(only_effects, dummies)["f"][1])
    close(absorbed.within_r2, 1 - dummies.rss / only_effects.rss)
    agree(absorbed.drop("x", "z", "g"), only_effects)
    one_way = fm.lm("y ~ x + z + g | firm", data, where="!is.na(year)")
    close(fm.compare(one_way, absorbed)["f"][1], fm.compare(dummies.drop("d1"), dummies)["f"][1])


@pytest.mark.parametrize("second", ["year", "site"])
def test_the_effects_add_up_to_the_fit(second, route):
    data = panel(2)
    for formula in f"y ~ z | firm + {second}", f"y ~ z | {second} + firm":
        fit = fm.lm(formula, data, weights="w", frequencies="k")
        total = fit.coef["z"] * data["z"]
        for name in "firm", second:
            table = fit.absorbed(name)
            effect_of = dict(zip(table["level"], table["estimate"], strict=True))
            total = total + [effect_of.get(level, np.nan) for level in data[name]]
            assert table["nobs"].sum() == fit.nobs
        is_used = ~np.isnan(fit.fitted(align=True))
        close(total[is_used], fit.fitted())
        last = fit.absorbed(formula.split()[-1])
        assert last["estimate"][0] == 0
        assert np.count_nonzero(last["estimate"] == 0) == (2 if second == "site" else 1)


def test_a_mean_across_unconnected_levels_is_not_estimable(route):
    fit = fm.lm("y ~ z + size | firm + site", data := panel(3))
    size = data["size"][data["firm"] == 4][0]
    new = {"z": 5000, "firm": 4, "site": ["s1", "s5", "s1"], "size": [size, size, size + 1]}
    assert np.isnan(fit.predict(new)).tolist() == [False, True, True]
    with pytest.raises(fm.DataError, match="'firm' has the level '99' in row 1"):
        fit.predict({"z": 5000, "firm": [4, 99], "site": "s1", "size": size})


@pytest.mark.parametrize("factors", [["firm"], ["firm", "year"]], ids="+".join)
def test_large_level_means_cost_no_accuracy(factors, route):
    data = panel(4)
    for name in "x", "y":
        data[name] = np.round(data[name] * 1024) / 1024  # so that adding the means is exact
    moved = dict(data)
    for name, multiple in ("x", 1e7), ("y", -3e7):
        moved[name] = data[name] + multiple * sum(data[factor] % 7 for factor in factors)
    formula = f"y ~ x + z | {' + '.join(factors)}"
    plain = fm.lm(formula, data)
    large = fm.lm(formula, moved)
    close(large.coef, plain.coef, 1e-10)
    close(large.se, plain.se, 1e-10)


def test_what_the_effects_span_is_aliased(route):
    data = panel(5)
    data["age"] = data["year"] / 7 - data["size"] * 1e3
    data["narrow"] = data["age"].astype(np.float32)
    data["both"] = data["age"] + data["z"]
    fit = fm.lm("y ~ size + z + age + narrow + both + x | firm + year", data)
    assert fit.aliased == ("size", "age", "narrow", "both")
    assert "Aliased: age is spanned by the absorbed effects." in fit.summary()
    assert fm.lm("both ~ z | firm + year", data).perfect


def test_a_ring_of_levels_converges(monkeypatch):
    monkeypatch.setattr(solver, "MOST_DIRECT_LEVELS", 0)
    rng = np.random.default_rng(6)
    row = np.arange(1500)
    data = {"worker": row // 3, "firm": row % 200, "x": rng.normal(size=1500), "y": rng.normal(size=1500)}
    monkeypatch.setattr(solver, "MOST_ITERATIONS", 15)
    agree(*both("x", ["worker", "firm"], data)[:2])
    monkeypatch.setattr(solver, "MOST_ITERATIONS", 2)
    with pytest.raises(fm.DataError, match="cannot be found to ten digits"):
        fm.lm("y ~ x | worker + firm", data)


def test_the_summary_says_whether_the_degrees_of_freedom_are_exact(monkeypatch):
    data = panel(7)
    data["cohort"] = data["year"] - data["region"]
    exact, dummies, _ = both("x", ["region", "year", "cohort"], data)
    agree(exact, dummies)
    assert f"exactly {exact.rank - 1} degrees" in exact.summary()
    monkeypatch.setattr(solver, "MOST_DIRECT_LEVELS", 0)
    bounded = fm.lm("y ~ x | region + year + cohort", data)
    close(bounded.coef, exact.coef)
    assert f"at most {exact.rank} degrees" in bounded.summary()


@pytest.mark.parametrize("factors", [["firm"], ["site:region", "year"]], ids="+".join)
def test_rows_come_and_go_and_a_model_is_saved(factors, tmp_path):
    data = panel(8)
    formula = f"y ~ x + g | {' + '.join(factors)}"
    order = np.argsort(data["g"], kind="stable")
    whole = fm.lm(formula, take(data, order), weights="w")
    fm.lm(formula, take(data, order[:200]), weights="w").save(tmp_path / "model.json")
    grown = fm.load(tmp_path / "model.json").add_rows(take(data, order[200:]))
    agree(grown, whole)
    close(pickle.loads(pickle.dumps(grown)).predict(data), whole.predict(data))
    agree(whole.drop_rows([0, 5]), fm.lm(formula, take(data, np.delete(order, [0, 5])), weights="w"))


def test_rare_levels_of_a_term_are_joined():
    data = panel(9)
    data["g"][:6] = list("aabbcc")
    agree(
        fm.lm("y ~ x * g | firm", data, min_count=5),
        fm.lm("y ~ x * g | firm", data | {"g": _lumped(data["g"])}, base={"g": "p"}),
    )


def _lumped(levels):
    return np.where(np.isin(levels, list("abc")), "Other", levels)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | firm | z", "at most one"),
        ("y ~ x |", "Expected a term"),
        ("y ~ x | 1", "factors to absorb"),
        ("y ~ x | frim", "Did you mean firm"),
        ("y ~ x | poly(z, 2)", "cannot be absorbed"),
        ("y ~ x | y", "also an absorbed factor"),
        ("y ~ x + (1 | firm)", "Random effects"),
    ],
)
def test_formulas_that_are_refused(formula, message):
    with pytest.raises(fm.FormulaError, match=message):
        fm.lm(formula, panel(0))


def test_the_dot_leaves_out_what_is_absorbed():
    data = {name: values for name, values in panel(0).items() if name in ("y", "x", "firm", "year")}
    assert fm.lm("y ~ . | factor(firm) + floor(year / 2)", data).formula == "y ~ x | firm + floor(year / 2)"


def test_hundreds_of_firms_are_iterated_and_still_have_leverages():
    """One row has a dummy of its own, so robust errors must find that its leverage is 1."""
    rng = np.random.default_rng(0)
    n = 3000
    data = {"worker": np.arange(n) // 6, "firm": rng.integers(400, size=n), "x": rng.normal(size=n)}
    data |= {"one": (np.arange(n) == 77) * 1.0, "y": rng.normal(size=n)}
    absorbed = fm.lm("y ~ x + one | worker + firm", data)
    dummies = fm.lm("y ~ x + one + factor(worker) + factor(firm)", data)
    agree(absorbed, dummies)
    clustered = fm.robust(absorbed, kind="HC1").se
    close(clustered, slopes_of(fm.robust(dummies, kind="HC1").se, absorbed), 1e-8)
    assert np.isnan(clustered["one"])
    close(fm.influence(absorbed)["leverage"], fm.influence(dummies)["leverage"], 1e-8)


@pytest.mark.parametrize("n_lost", [0, 1])
def test_the_rank_of_three_factors_is_exact_after_iteration(n_lost, monkeypatch):
    """Age is year less a worker's year of birth, which is a dependency that no two of the factors show."""
    monkeypatch.setattr(solver, "_PRODUCTS_A_LINK", 1e-6)
    rng = np.random.default_rng(n_lost)
    worker = np.arange(900) // 5
    year = rng.integers(12, size=900)
    age = year - rng.integers(20, size=180)[worker] if n_lost else rng.integers(30, size=900)
    data = {"worker": worker, "year": year, "age": age, "x": rng.normal(size=900), "y": rng.normal(size=900)}
    absorbed = fm.lm("y ~ x | worker + year + age", data)
    assert absorbed.rank == 1 + 180 + 11 + len(set(age)) - 1 - n_lost
    agree(absorbed, fm.lm("y ~ x + factor(worker) + factor(year) + factor(age)", data))


def two_blocks(light):
    """Only row 0, which is light, joins the even workers and firms to the odd ones. The effects span `spanned`."""
    rng = np.random.default_rng(0)
    worker = rng.integers(700, size=4000)
    firm = rng.integers(200, size=4000) * 2 + worker % 2
    firm[0] ^= 1
    x, y = rng.normal(size=(2, 4000))
    weights = np.append(light, np.ones(3999))
    return {"worker": worker, "firm": firm, "x": x, "y": y, "w": weights, "spanned": np.sin(worker) + np.cos(firm)}


@pytest.mark.parametrize("light", [1, 1e-2, 1e-4, 1e-6, 1e-8])
def test_a_light_row_that_alone_joins_two_blocks_is_fitted_exactly(light, route):
    data = two_blocks(light)
    fit = fm.lm("y ~ x + spanned | worker + firm", data, weights="w")
    assert fit.aliased == ("spanned",)
    close(fm.lm("y ~ x | worker + firm", data, weights="w").residuals()[0], 0, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x | worker + firm", "y ~ x + spanned | worker + firm + year"])
@pytest.mark.parametrize("light", [1e-10, 1e-11, 1e-12, 1e-14, 1e-20, 1e-40])
def test_a_lighter_one_is_fitted_exactly_or_refused(light, formula, route):
    data = two_blocks(light) | {"year": np.arange(4000) % 5}
    try:
        fit = fm.lm(formula, data, weights="w")
    except fm.DataError as error:
        assert "leave out the lightest rows" in str(error)
        assert route == "iterative" or light < 1e-10
        return
    assert set(fit.coef) - set(fit.aliased) == {"x"}
    close(fit.residuals()[0], 0, atol=1e-5)


def test_rows_that_decide_nothing_may_be_as_light_as_they_like(route):
    data = two_blocks(1)
    data["w"][1:400] = 10.0 ** -np.linspace(20, 25, 399)
    fit = fm.lm("y ~ x + spanned | worker + firm", data, weights="w")
    without = fm.lm("y ~ x + factor(worker) + factor(firm)", take(data, np.flatnonzero(data["w"] == 1)))
    assert fit.aliased == ("spanned",)
    close(fit.coef["x"], without.coef["x"])


@pytest.mark.parametrize("seed", range(4))
def test_very_unequal_weights_leave_every_own_row_estimable(seed, route):
    rng = np.random.default_rng(seed)
    worker = rng.integers(500, size=3000)
    data = {"worker": worker, "firm": rng.integers(75, size=3000) * 4 + worker % 4}
    data |= {"site": rng.integers(40, size=3000) * 2 + worker % 2, "x": rng.normal(size=3000)}
    data |= {"y": rng.normal(size=3000), "w": 10 ** rng.uniform(-4, 4, 3000)}
    fit = fm.lm("y ~ x | worker + firm + site", data, weights="w")
    close(fit.predict(data), fit.fitted())


@pytest.mark.parametrize("third", ["nested", "crossed"])
def test_effects_are_the_same_whether_or_not_they_were_iterated_first(third, monkeypatch):
    data = two_blocks(1)
    data["firm"][0] ^= 1
    data["site"] = data["firm"] // 6 if third == "nested" else np.arange(4000) % 7 * 2 + data["worker"] % 2
    fits = []
    for cost in 1e6, 1e-6:
        monkeypatch.setattr(solver, "_PRODUCTS_A_LINK", cost)
        fits.append(fm.lm("y ~ x | site + firm + worker", data))
    for name in "site", "firm", "worker":
        close(fits[1].absorbed(name)["estimate"], fits[0].absorbed(name)["estimate"], atol=1e-7)


def test_a_heavy_row_with_its_own_dummy_has_no_robust_error():
    data = two_blocks(1)
    data["w"][7] = 1e4
    data["one"] = (np.arange(4000) == 7) * 1.0
    assert np.isnan(fm.robust(fm.lm("y ~ x + one | worker + firm", data, weights="w"), kind="HC1").se["one"])
