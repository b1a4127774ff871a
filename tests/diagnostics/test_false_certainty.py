"""Results that rest on too little are NaN, flagged or named. Expected values are textbook formulas and refits."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.model.fit import model_of
from tests.diagnostics.test_leaving_out import folds_of_rows
from tests.support import close, mixed_data, take

ROBUST_OPTIONS = [{"kind": "HC0"}, {"kind": "HC2"}, {"kind": "HC3"}, {"cluster": "h"}, {"lags": 2}]


def with_lone_level(level, row=11, seed=0, n=60):
    """The level "a" sorts first, so it becomes the base. "z" does not."""
    data = mixed_data(seed, n)
    data["g"][row] = level
    return data


def textbook_covariance(X, y, clusters=None):
    """HC0, or CR1 if there are clusters."""
    n, rank = X.shape
    bread = np.linalg.inv(X.T @ X)
    scores = X * (y - X @ bread @ X.T @ y)[:, None]
    if clusters is None:
        return bread @ scores.T @ scores @ bread
    totals = np.array([scores[clusters == each].sum(axis=0) for each in np.unique(clusters)])
    return bread @ totals.T @ totals @ bread * len(totals) / (len(totals) - 1) * (n - 1) / (n - rank)


def starred(fit):
    return [line.split()[0] for line in fit.summary().splitlines() if line.endswith("*")]


@pytest.mark.parametrize("options", ROBUST_OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("level", "unmeasured"), [("z", ["g[z]"]), ("a", ["Intercept", "g[p]", "g[q]", "g[r]"])], ids=["other", "base"]
)
def test_no_robust_error_where_one_row_decides(options, level, unmeasured):
    fit = fm.robust(fm.lm("y ~ a + g", with_lone_level(level)), **options)
    is_unmeasured = np.isin(list(fit.coef), unmeasured)
    for column in "se", "t", "p", "lower", "upper":
        assert np.isnan(fit.tidy()[column]).tolist() == is_unmeasured.tolist()
    assert np.isnan(fit.confint()["upper"]).tolist() == is_unmeasured.tolist()
    assert np.array_equal(np.isnan(fit.vcov()), is_unmeasured | is_unmeasured[:, None])
    assert np.isnan(fit.f_pvalue)
    assert np.isnan(fit.drop1()["p"]).tolist() == [False, True]
    assert np.isnan(fit.test(f"g[{level}] = g[q]")["p"][0])

    intervals = fit.predict_interval({"a": [0, 0], "g": [level, "q"]})
    assert np.isnan(intervals["upper"]).tolist() == [True, False]
    assert np.isfinite(intervals["fit"]).all()
    for shown in fit.summary(), fit.tidy(), fit.drop1(), fit.test(f"g[{level}] = g[q]"), intervals:
        assert "row 11 has leverage 1" in repr(shown).lower()


@pytest.mark.parametrize("kind", ["HC0", "HC2", "HC3"])
def test_what_a_lone_row_does_not_decide_is_as_if_it_were_absent(kind):
    data = with_lone_level("a")
    fit = fm.robust(fm.lm("y ~ a + g", data, weights="w"), kind=kind)
    without = fm.robust(fm.lm("y ~ a + g", take(data, data["g"] != "a"), weights="w"), kind=kind)
    new = {"a": [1.0], "g": ["r"], "w": [1.0]}
    close(fit.se["a"], without.se["a"])
    close(fit.test("g[q] = g[r]")["p"], without.test("g[q] = g[r]")["p"])
    close(fit.predict_interval(new)["upper"], without.predict_interval(new)["upper"])


def test_a_numeric_column_can_isolate_a_row_too():
    data = mixed_data(0, 60)
    data["spike"] = 1e9 + 3.0 * (np.arange(60) == 7)
    fit = fm.lm("y ~ a + spike", data)
    assert np.isnan(fm.robust(fit).tidy()["se"]).tolist() == [True, False, True]
    assert "Row 7 has leverage 1" in fit.summary()
    assert fm.influence(fit, top=2)["row"][0] == 7
    assert fm.press(fit).n_unscored == 1
    assert fm.cross_validate(fit).n_unscored == 1


@pytest.mark.parametrize("options", ROBUST_OPTIONS, ids=str)
def test_a_saved_robust_model_knows_what_it_cannot_measure(options):
    fit = fm.robust(fm.lm("y ~ a + g", with_lone_level("a")), **options)
    restored = pickle.loads(pickle.dumps(fit))
    close(restored.se, fit.se)
    assert restored.tidy().notes == fit.tidy().notes


@pytest.mark.parametrize("level", ["a", "z"])
def test_the_first_saved_format_counted_lone_rows_and_that_is_enough(level):
    fit = fm.robust(fm.lm("y ~ a + g", with_lone_level(level)))
    model = model_of(fit, "a test")
    as_saved = dataclasses.replace(model.robust, isolated_directions=None, isolated_rows=())
    restored = fm.Fit(dataclasses.replace(model, robust=as_saved))
    close(restored.se, fit.se)
    assert "1 row has leverage 1" in restored.summary()


def test_two_clusters_with_their_own_means_leave_no_variance():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=40), "arm": np.repeat(["control", "treated"], 20)}
    fit = fm.robust(fm.lm("y ~ arm", data), cluster="arm")
    assert np.isnan(fit.tidy()["se"]).all()
    assert np.isnan([fit.f_pvalue, fit.drop1()["p"][0], fit.test("arm[treated]")["p"][0]]).all()
    assert np.isnan(fit.predict_interval({"arm": ["treated"]}, kind="confidence")["lower"][0])
    assert "clustered variance is zero" in fit.summary()


def test_a_level_whose_rows_all_agree_has_no_robust_error():
    data = mixed_data(0, 60)
    data["y"][data["g"] == "q"] = 7.0
    assert np.isnan(fm.robust(fm.lm("y ~ 0 + g", data)).tidy()["se"]).tolist() == [False, True, False]
    beside_a_base = fm.robust(fm.lm("y ~ g", data))
    assert "g[q]" not in starred(beside_a_base)
    assert "No robust error for g[q]. It would be too small" in beside_a_base.summary()


@pytest.mark.parametrize("is_treated", [lambda firm: firm == 3, lambda firm: firm != 3], ids=["treated", "control"])
def test_an_arm_with_one_cluster_gets_no_stars(is_treated):
    data = mixed_data(0, 120)
    data["firm"] = np.arange(120) % 12
    data["treated"] = is_treated(data["firm"]) * 1.0
    data["y"] += 30 * data["treated"]
    fit = fm.robust(fm.lm("y ~ a + treated", data), cluster="firm")
    X = np.column_stack([np.ones(120), data["a"], data["treated"]])
    close(fit.vcov()[1, 1], textbook_covariance(X, data["y"], data["firm"])[1, 1], 1e-8)
    assert "a" in starred(fit)
    assert np.isnan([fit.se["treated"], fit.drop1()["p"][1], fit.test("treated = 0")["p"][0]]).all()
    assert np.isnan(fit.estimate("a + treated")["se"][0])
    lone_arm = {"a": [0.0], "treated": [data["treated"][3]]}
    assert np.isnan(fit.predict_interval(lone_arm, kind="confidence")["se"][0])
    for shown in fit.summary(), fit.tidy():
        assert "It would be too small" in repr(shown)
    assert not fit.test("a = 0").notes


def test_a_clusters_own_dummies_get_no_stars():
    data = mixed_data(0, 120)
    data["y"] += 50 * (data["h"] == "u")
    assert starred(fm.robust(fm.lm("y ~ a + h", data), cluster="h")) == ["a"]


@pytest.mark.parametrize("formula", ["y ~ a + h", "y ~ a + b + c + w + I(h == 'u')"])
def test_groups_withhold_the_errors_that_a_fit_does(formula):
    data = mixed_data(0, 300)
    fits = fm.robust(fm.lm_many(formula, data, by="g"), cluster="h")
    alone = [fm.robust(fm.lm(formula, data, where=f"g == '{key}'"), cluster="h") for key in fits]
    assert np.isnan(alone[0].tidy()["se"][-1])
    close(fits.tidy()["se"], np.concatenate([fit.tidy()["se"] for fit in alone]), 1e-7)
    new = {name: column[data["g"] == "p"] for name, column in data.items()}
    close(fits.predict_interval(new)["se"], alone[0].predict_interval(new)["se"], 1e-7)


def test_a_robust_test_of_a_term_allows_for_aliasing_and_recoding():
    data = mixed_data(0, 150)
    data["is_u"] = (data["h"] == "u") * 1.0
    dummies = {level: data["h"] == level for level in "tuv"}
    X = np.column_stack([np.ones(150), dummies["u"], dummies["t"], dummies["v"]])
    slopes = np.linalg.lstsq(X, data["y"])[0][2:]
    expected = slopes @ np.linalg.solve(textbook_covariance(X, data["y"])[2:, 2:], slopes) / 2
    close(fm.robust(fm.lm("y ~ h + is_u", data), kind="HC0").drop1()["f"], [expected, np.nan])
    close(fm.robust(fm.lm("y ~ 0 + g + h", data)).drop1()["p"], fm.robust(fm.lm("y ~ g + h", data)).drop1()["p"])


def test_estimable_is_what_no_order_of_the_columns_changes():
    data = mixed_data(0, 90)
    data["size"] = np.select([data["g"] == "q", data["g"] == "r"], [0.0, 5.0])  # q is as the base, p
    data["y"] += 9 * data["size"]
    fit = fm.lm("y ~ size + a + g", data)
    reordered = fm.lm("y ~ g + a + size", data)
    expected = [bool(np.isclose(value, reordered.coef[name])) for name, value in fit.coef.items()]
    assert expected == [True, False, True, True, False]
    assert fit.tidy()["estimable"].tolist() == expected
    assert fit.confint()["estimable"].tolist() == expected
    assert "size" not in starred(fit)
    assert "Not estimable: size." in fit.summary()
    assert "Not estimable: size." in repr(fm.marginal(fit))


def test_the_summary_names_rare_levels_and_lone_rows():
    data = with_lone_level("a")
    data["h"][:3] = "x"
    data["flag"] = np.arange(60) >= 58
    text = fm.lm("y ~ g + h + flag", data).summary()
    for part in "g = a (1 row, the base level)", "h = x (3 rows)", "flag = True (2 rows)", "Row 11 has leverage 1":
        assert part in text
    assert "g = a (1 row, the base level)" in fm.lm("y ~ g", data, weights="w").summary()
    assert "very few" not in fm.lm("y ~ a + g + h", data).drop("g", "h").summary()


@pytest.mark.parametrize("by", ["cooks_d", "dffits", "leverage", "dfbetas[a]"])
def test_rows_of_leverage_one_head_the_influential(by):
    fit = fm.lm("y ~ a + g", with_lone_level("z"))
    everything = fm.influence(fit, dfbetas=True)
    others = [row for row in np.argsort(-np.abs(everything[by])) if row != 11]
    assert fm.influence(fit, top=3, by=by, dfbetas=True)["row"].tolist() == [11, *others[:2]]


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ 0 + a + g", "y ~ g + offset(a)"])
def test_press_scores_the_other_rows(formula):
    data = with_lone_level("a")
    found = fm.press(fm.lm(formula, data, weights="w"))
    close(found, fm.press(fm.lm(formula, take(data, data["g"] != "a"), weights="w")))
    assert found.n_unscored == 1
    assert "Row 11" in found.cause
    assert "g = a" in repr(pickle.loads(pickle.dumps(found)))


def test_press_with_no_row_to_score():
    found = fm.press(fm.lm("y ~ g", {"y": [1.0, 2, 4], "g": list("abc")}))
    assert np.isnan(found).all()
    assert found.n_unscored == 3


@given(st.integers(0, 10**6), st.sampled_from(["y ~ a + g", "y ~ 0 + g * b + h", "y ~ g * h"]), st.booleans())
def test_cross_validation_scores_what_literal_folds_can_predict(seed, formula, selects):
    data = mixed_data(seed, 70, gaps=0.03)
    data["g"][:6] = list("azzyyy")
    if not selects:
        data["y"][0] = 1e9  # a row that is not scored must take no digits from those that are
    fit = fm.lm(formula, data, weights="w")
    select = fm.stepwise if selects else None
    found = fm.cross_validate(fit, folds=3, seed=seed, select=select)

    folds = folds_of_rows(fit, 3, seed)
    squares = np.full(70, np.nan)
    for fold in range(3):
        model = fm.lm(formula, take(data, (folds != fold) & (folds >= 0)), weights="w")
        if select:
            model = select(model).best
        held_out = take(data, folds == fold)
        squares[folds == fold] = held_out["w"] * (held_out["y"] - model.predict(held_out, unseen="null")) ** 2
    is_scored = np.isfinite(squares)
    assert found["nobs"].tolist() == np.bincount(folds[is_scored]).tolist()
    assert found.n_unscored == fit.nobs - is_scored.sum()
    assert bool(found.cause) == bool(found.n_unscored)
    close(found.mse, squares[is_scored].mean(), 1e-5)


def test_cross_validation_names_the_level_that_it_could_not_score():
    found = fm.cross_validate(fm.lm("y ~ a + g", with_lone_level("a")))
    assert "g = a" in found.cause
    assert "1 observation could not be scored" in repr(found)


def test_a_selected_model_says_what_its_validation_and_tests_ignore():
    scope = fm.lm("y ~ a + b + c + g", mixed_data(0, 80))
    best = fm.stepwise(scope).best
    assert "too low" in repr(fm.cross_validate(best.drop("a")))  # no search gives this model
    assert "too low" not in repr(fm.cross_validate(scope, select=fm.stepwise))
    assert "p-values ignore" in repr(fm.compare(best, scope))


@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ g / h", "y ~ a + a:g + a:g:h"])
def test_type_3_refuses_an_empty_cell(formula):
    data = mixed_data(0, 200)
    fit = fm.lm(formula, take(data, (data["g"] != "q") | (data["h"] != "s")))
    with pytest.raises(fm.DataError, match="empty cell: no row has g = q and h = s"):
        fit.anova(type=3)


def test_type_3_needs_no_cell_that_no_term_is_averaged_over():
    data = mixed_data(0, 200)
    fit = fm.lm("y ~ a + g:h", take(data, (data["g"] != "q") | (data["h"] != "s")))
    close(fit.anova(type=3)["sum_sq"][:2], fit.drop1()["sum_sq"])


@pytest.mark.parametrize("constant", ["g", "is_p + is_q + is_r", "one + g"])
def test_vif_centres_wherever_the_constant_comes_from(constant):
    data = mixed_data(0, 90)
    data["a"] += 1000
    data["one"] = np.ones(90)
    data |= {f"is_{level}": (data["g"] == level) * 1.0 for level in "pqr"}
    correlations = np.corrcoef([data["a"], data["b"], data["is_q"], data["is_r"]])
    close(fm.vif(fm.lm(f"y ~ 0 + a + b + {constant}", data))["gvif"][:2], np.linalg.inv(correlations).diagonal()[:2])
