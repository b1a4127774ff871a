"""Comparisons, hypotheses, predictions and summaries, beyond what R is asked."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import MOTOR, close, mixed_data, same_fit

DATA = mixed_data(0, 120)


def fit(formula, **options):
    return fm.lm(formula, DATA, **options)


@pytest.mark.parametrize(
    ("small", "large", "nested"),
    [
        ("y ~ a", "y ~ b + c", False),
        ("y ~ I(a + b)", "y ~ a + b", True),
        ("y ~ 0 + a", "y ~ a", True),
        ("y ~ 1", "y ~ 0 + g", True),
        ("y ~ 1", "y ~ 0 + a + b", False),
        ("y ~ b + offset(a)", "y ~ a + b", True),
        ("y ~ b + offset(a)", "y ~ b + c", False),
    ],
)
def test_only_nested_fits_get_an_f(small, large, nested):
    small = fit(small)
    large = fit(large)
    expected = (small.rss - large.rss) / (large.rank - small.rank) / large.sigma**2 if nested else np.nan
    close(fm.compare(small, large)["f"], [np.nan, expected])
    close(fm.compare(large, small)["f"], [np.nan, expected])


def test_the_same_name_in_other_data_is_not_nested():
    assert np.isnan(fm.compare(fm.lm("y ~ a", DATA | {"a": DATA["c"]}), fit("y ~ a + b"))["f"]).all()


def test_compare_refuses_other_responses_and_weights():
    with pytest.raises(fm.DataError, match="responses differ"):
        fm.compare(fit("y ~ a"), fit("y + 1 ~ a"))
    with pytest.raises(fm.DataError, match="weights differ"):
        fm.compare(fit("y ~ a"), fit("y ~ a", weights="w"))
    with pytest.raises(fm.DataError, match="different rows"):
        fm.compare(fit("y ~ a").drop_rows([0]), fit("y ~ a").drop_rows([1]))


def test_hypotheses_take_any_coefficient_name():
    model = fit("y ~ a * g + I(b^2)")
    for row in model.tidy().to_dicts():
        close(model.test(f"{row['name']} = 0")["p"], [row["p"]])
    close(model.test("a = 0, 2*a = 0")["df"], [1])


def test_a_hypothesis_must_be_estimable():
    model = fit("y ~ a + b + I(a + b)")
    close(model.test("a = b")["f"], fit("y ~ a + b").test("a = b")["f"])
    with pytest.raises(fm.FormulaError, match="cannot be tested"):
        model.test("a = 0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a*b = 0", "not linear"),
        ("g[z] = 0", r"no coefficient 'g\[z\]'"),
        ("a = 0, a = 1", "contradict"),
        ("1 = 1", "says nothing"),
        ("g[p] = 0", "says nothing"),
        ("g[p] = 1", "base level counts as 0"),
        ("a =", "ends"),
    ],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(fm.FormulaError, match=message):
        fit("y ~ a + b + g").test(text)


def test_aicc():
    model = fit("y ~ a + b")
    close(model.aicc, model.aic + 2 * 4 * 5 / (120 - 4 - 1))


def test_prediction_weights():
    model = fit("y ~ a", weights="w")
    new = {"a": [1.0, 2.0]}
    with pytest.raises(fm.DataError, match="add the column 'w'"):
        model.predict_interval(new)
    expected = model.predict_interval(new | {"w": [2, 2]})["upper"]
    for weights in 2, [2, 2], "other":
        close(model.predict_interval(new | {"other": [2, 2]}, weights=weights)["upper"], expected)
    with pytest.raises(fm.DataError, match="negative in row 1"):
        model.predict_interval(new, weights=[1, -1])


def test_predictions_keep_their_rows():
    model = fit("y ~ a + g")
    expected = [model.coef["Intercept"] + model.coef["a"], np.nan, np.nan]
    close(model.predict({"a": [1, None, 2], "g": ["p", "q", None]}), expected)
    close(model.predict({"a": [None], "g": [None]}), [np.nan])
    assert len(model.predict_interval({"a": np.zeros(0), "g": np.zeros(0, str)})) == 0
    close(fit("y ~ 1").predict({"z": [1, 2]}), [DATA["y"].mean()] * 2)


def test_simulate():
    data = mixed_data(1, 20_000)
    model = fm.lm("y ~ a", data, weights="w")
    noise = (model.simulate(seed=1) - model.fitted()) * np.sqrt(data["w"]) / model.sigma
    close([noise.mean(), noise.std()], [0, 1], 0, 0.03)
    assert np.array_equal(model.simulate(seed=1), model.simulate(seed=1))


def test_summary_says_what_was_done():
    text = fm.lm("log(claim_cost) ~ mileage + region", MOTOR, weights="exposure").drop_rows([0]).summary()
    for part in "Weights: exposure", "dropped for missing values (mileage: ", "1 removed", "region = Capital":
        assert part in text
    assert repr(text) == text
    assert "uncentred" in fit("y ~ 0 + a").summary()


def test_names_stay_text_in_a_notebook():
    model = fm.lm("y ~ .", {"y": DATA["y"], "<b>a</b>": DATA["a"]})
    for shown in model.summary(), model.tidy():
        assert "&lt;b&gt;a&lt;/b&gt;" in shown._repr_html_() and "<b>" not in shown._repr_html_()


@pytest.mark.parametrize("option", [{"missing": "skip"}, {"method": "svd"}, {"threads": 0}, {"weights": [1]}])
def test_bad_options(option):
    with pytest.raises(fm.FastmlrError, match=next(iter(option))):
        fit("y ~ a", **option)


@pytest.mark.parametrize(
    ("formula", "with_base", "without"),
    [
        ("y ~ a + g", "g[p] = g[r]", "g[r] = 0"),
        ("y ~ a + g", "g[p] = g[q] = g[r]", "g[q] = 0, g[r] = 0"),
        ("y ~ a + g", "(g[p] + g[q]) / 2 = g[r]", "g[q] = 2 * g[r]"),
        ("y ~ a * g", "a:g[q] - a:g[p] = 1", "a:g[q] = 1"),
        ("y ~ g * h", "g[q]:h[t] = g[p]:h[t] + g[q]:h[s]", "g[q]:h[t] = 0"),
        ("y ~ factor(g, base='r')", "factor(g, base='r')[r] = factor(g, base='r')[q]", "factor(g, base='r')[q]"),
    ],
)
def test_a_base_level_counts_as_zero(formula, with_base, without):
    model = fit(formula)
    assert model.test(with_base).to_dicts() == model.test(without).to_dicts()


def test_weight_expressions_carry_to_new_rows():
    new = {"a": [1.0, 2.0], "w": [0.5, 4.0]}
    expected = fm.lm("y ~ a", DATA | {"v": 1 / DATA["w"]}, weights="v").predict_interval(new, weights=[2, 0.25])
    model = fit("y ~ a", weights="1 / w")
    close(model.predict_interval(new)["upper"], expected["upper"])
    close(model.predict_interval({"a": new["a"], "root": [2**0.5, 0.5]}, weights="root^2")["upper"], expected["upper"])
    with pytest.raises(fm.DataError, match="add the column 'w'"):
        model.predict_interval({"a": [1.0]})


@pytest.mark.parametrize("weights", [[1, 2], [1, 2, 3, 4]])
def test_a_weight_for_each_new_row(weights):
    with pytest.raises(fm.DataError, match=f"{len(weights)} weights for 3 new rows"):
        fit("y ~ a").predict_interval({"a": [1.0, 2, 3]}, weights=weights)


def test_aligned_values_keep_the_places_of_the_source():
    data = mixed_data(0, 50, gaps=0.1)
    data["w"][3] = 0
    model = fm.lm("y ~ a", data, weights="w", where="g != 'q'").drop_rows([5])
    is_used = ~np.isnan(data["a"] + data["y"]) & (data["g"] != "q") & ~np.isin(np.arange(50), [3, 5])
    line = np.polyfit(data["a"][is_used], data["y"][is_used], 1, w=np.sqrt(data["w"][is_used]))
    expected = np.where(is_used, np.polyval(line, data["a"]), np.nan)
    close(model.fitted(align=True), expected)
    close(model.residuals(align=True), data["y"] - expected)
    close(model.fitted(), expected[is_used])


def test_refit_uses_the_rows_that_only_other_terms_lacked():
    data = mixed_data(0, 120)
    data["c"][:9] = np.nan
    best = fm.stepwise(fm.lm("y ~ a + b * g + c", data, weights="w"), criterion="bic").best
    assert "c" not in best.terms
    assert "refit() would use 9 more rows" in best.summary()
    expected = fm.lm(best.formula, data, weights="w")
    same_fit(best.refit(), expected)
    same_fit(fm.robust(best).refit(), fm.robust(expected))
    assert "refit()" not in best.refit().summary()
    assert "was selected" in best.refit().summary()


@pytest.mark.parametrize("control", ["\x1b[2J", "\x9b2J", "\u202e", "\r", "\n"], ids=ascii)
def test_control_characters_in_names_are_spelled_out(control):
    name = f"x{control}y"
    levels = np.where(np.arange(120) == 0, f"a{control}b", DATA["g"])
    model = fm.lm("y ~ .", {"y": DATA["y"], name: DATA["a"], "g": levels, f"w{name}": DATA["w"]}, weights=f"w{name}")
    robust = fm.robust(model)
    results = [model, model.summary(), model.tidy(), model.anova(), robust.summary(), robust.tidy(), fm.press(model)]
    results += [fm.influence(model, dfbetas=True), fm.cross_validate(model), fm.compare(model.drop("g"), model)]
    for result in results:
        assert f"x{control}y" not in repr(result)
        assert f"a{control}b" not in repr(result)
    assert ascii(name)[1:-1] in model.summary()
    assert name in model.tidy()["name"]


def test_a_list_is_paths_or_rows():
    model = fm.lm("claim_cost ~ power", MOTOR)
    close(model.predict([MOTOR]), model.fitted(align=True))
    close(model.predict([[90.0]]), model.predict({"power": [90.0]}))
