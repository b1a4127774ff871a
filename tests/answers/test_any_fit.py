"""Each answer is the same however its rows were counted, chosen or kept."""

import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from tests.support import close, mixed_data, take

FORMULA = "log(y) ~ a + I(2 * a) + b * g + h"
WITHOUT_ROWS = {
    "estimate": lambda fit, new: fit.estimate("g[q] - g[r]", "b + b:g[q] + 1"),
    "means": lambda fit, new: fm.means(fit, "g", by="b", at={"b": [0, 2]}, scale="mean"),
    "pairs": lambda fit, new: fm.means(fit, "h").pairs(),
    "relativities": lambda fit, new: fm.relativities(fit),
    "importance": lambda fit, new: fm.importance(fit),
    "side_by_side": lambda fit, new: fm.side_by_side(fit, fit),
    "evaluate": lambda fit, new: fm.evaluate(fit, new, by="h", scale="mean"),
}


def data_of(seed, n=80):
    data = mixed_data(seed, n, gaps=0.03)
    return data | {"y": np.exp(data["y"] / 10), "n": np.random.default_rng(seed).integers(0, 4, n)}


def same_table(actual, expected):
    assert actual.columns == expected.columns
    for name in actual:
        if actual[name].dtype.kind == "f":
            close(actual[name], expected[name], 1e-7, 1e-10)
        else:
            assert actual[name].tolist() == expected[name].tolist()


@settings(max_examples=4)
@given(st.integers(0, 10**6), st.booleans())
def test_frequencies_and_where_are_the_rows_that_they_stand_for(seed, is_robust):
    data = data_of(seed)
    repeated = take(data, np.repeat(np.arange(80), data["n"] * (data["w"] < 2.8)))
    counted = fm.lm(FORMULA, data, weights="w", frequencies="n", where="w < 2.8")
    plain = fm.lm(FORMULA, repeated, weights="w")
    if is_robust:
        counted, plain = fm.robust(counted), fm.robust(plain)
    for answer in WITHOUT_ROWS.values():
        same_table(answer(counted, take(data, data["w"] < 2.8)), answer(plain, repeated))
    same_table(fm.cross_validate(counted.drop("h"), folds="h"), fm.cross_validate(plain.drop("h"), folds="h"))
    counted = fm.lm("y ~ a + g", data, weights="w", frequencies="n", where="w < 2.8")
    same_table(fm.boxcox(counted), fm.boxcox(fm.lm("y ~ a + g", repeated, weights="w")))


@pytest.mark.parametrize("name", WITHOUT_ROWS)
def test_a_loaded_submodel_answers_as_its_own_fit_does(name, tmp_path):
    data = data_of(1)
    fm.robust(fm.lm(f"{FORMULA} + c * w", data).drop("c:w", "c", "w")).save(tmp_path / "model.json")
    answer = WITHOUT_ROWS[name]
    same_table(answer(fm.load(tmp_path / "model.json"), data), answer(fm.robust(fm.lm(FORMULA, data)), data))


def test_estimate():
    fit = fm.robust(fm.lm(FORMULA, data_of(2)))
    table = fit.estimate("2 * g[q] - g[r] + g[p] + 1", "a", "a + 2 * I(2 * a)", level=0.9)
    names = list(fit.coef)
    places = [names.index("g[q]"), names.index("g[r]")]
    variance = [2, -1] @ fit.vcov()[np.ix_(places, places)] @ [2, -1]
    assert table.columns == ["name", "estimate", "se", "t", "p", "lower", "upper"]
    close(table["estimate"], [2 * fit.coef["g[q]"] - fit.coef["g[r]"] + 1, np.nan, fit.coef["a"]])
    close(table["se"], [np.sqrt(variance), np.nan, fit.se["a"]])
    close(table["lower"][2], fit.confint(0.9)["lower"][1])
    assert "not estimable" in table.notes[0]
    for text in "a = b", "a == b", "a, b", "a * b", "g[p]", "absent":
        with pytest.raises(fm.FormulaError):
            fit.estimate(text)


def test_a_selected_models_intervals_say_so():
    best = fm.stepwise(fm.lm(FORMULA, data_of(3)), keep=["g"]).best
    for table in best.estimate("g[q]"), fm.means(best, "g"), fm.means(best, "g").pairs(), fm.relativities(best):
        assert "search chose" in table.notes[-1]


@pytest.mark.parametrize(
    "right",
    ["g * h + a + flag", "0 + g + h + a:g", "g / h", "a + I(a^2) + g + b", "ns(a, 3) * flag + a:h + g", "a * b + h"],
)
@pytest.mark.parametrize("log", ["log", "log10"])
def test_each_relativity_is_a_ratio_of_predictions(log, right):
    data = take(data_of(4, 300), slice(None))
    data["flag"] = data["c"] > np.median(data["c"])
    fit = fm.lm(f"{log}(y) ~ {right}", data, weights="w")
    table = fm.relativities(fit)
    used = take(data, ~np.isnan(fit.fitted(align=True)))
    some_rows = take(used, slice(5))

    def setting(row):
        if row["level"] == "per unit":
            return {row["term"]: 1.0}
        pairs = zip(row["term"].split(":"), row["level"].split(":"), strict=True)
        return {name: text == "True" if name == "flag" else data[name].dtype.type(text) for name, text in pairs}

    bases = {row["term"]: setting(row) for row in table.to_dicts() if row["relativity"] == 1}
    for row in table.to_dicts():
        base = bases.setdefault(row["term"], {row["term"]: 0.0})
        before, after = (fit.predict(some_rows | each, scale="median") for each in (base, setting(row)))
        close(after / before, [row["relativity"]] * 5)
        if row["term"] in ("g", "h", "g:h") and row["nobs"] is not None:
            is_in = np.all([used[name] == level for name, level in setting(row).items()], axis=0)
            close([row["nobs"], row["weight"]], [is_in.sum(), used["w"][is_in].sum()])
    every_base = {name: [value] for base in bases.values() for name, value in base.items()}
    multiplied = float(table.notes[0].split()[2].rstrip(","))
    close(multiplied, fit.predict(every_base, scale="median")[0], 1e-5)


def test_relativities_leave_out_a_vast_grid():
    data = data_of(4, 300) | {name: np.random.default_rng(k).normal(size=300) for k, name in enumerate("stuv")}
    table = fm.relativities(fm.lm("log(y) ~ (a + b + s + t + u + v)^2 + g", data))
    assert set(table["term"]) == {"g"}
    assert "too many combinations" in table.notes[0]


def test_relativities_are_the_coefficients_antilogs():
    fit = fm.lm("log(y) ~ h + poly(b, 2)", data_of(5))
    table = fm.relativities(fit, level=0.8)
    close(table["upper"][:4], [1, *np.exp(fit.confint(0.8)["upper"][1:4])])
    with pytest.raises(fm.FastmlrError, match="log response"):
        fm.relativities(fm.lm("sqrt(y) ~ h", data_of(5)))


def test_means_are_predictions_at_dates_bands_and_lumped_levels():
    data = mixed_data(6, 100)
    data["day"] = np.datetime64("2024-01-01") + np.arange(100)
    data["g"][:4] = list("wxyz")
    fit = fm.lm("y ~ day + cut(w, c(0, 1, 2, 3)) * g + I(h == 's')", data, min_count=3)
    day = datetime.date(2024, 2, 1)
    table = fm.means(fit, "day", at={"day": [day, "2024-02-01"], "w": 1.5, "g": "q", "h": "t"})
    assert table["day"].tolist() == [day, day]
    close(table["mean"][:1], fit.predict({"day": day, "w": 1.5, "g": "q", "h": "t"}))

    noon = datetime.datetime(2024, 2, 19, 12)
    bands = [fit.predict({"day": noon, "w": w, "g": "p", "h": ["s", "t"]}).mean() for w in (0.5, 1.5, 2.5)]
    close(fm.means(fit, "w", at={"g": "p"})["mean"], bands)
    assert "Other" in fm.means(fit, "g")["g"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictor": "a"}, "at="),
        ({"predictor": "G"}, "Did you mean 'g'"),
        ({"predictor": "g", "by": "g"}, "not also in by"),
        ({"predictor": "g", "at": {"h": "z"}}, "no level 'z'"),
        ({"predictor": "g", "at": {"a": "z"}}, "needs numbers"),
        ({"predictor": "g", "at": {"a": []}}, "one or more"),
        ({"predictor": "g", "at": {"w": -1}}, r"log\(w\) has no value"),
        ({"predictor": "g", "at": [1]}, "must be a dict"),
        ({"predictor": "g", "scale": "response"}, "median"),
    ],
)
def test_bad_requests_for_means(arguments, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.means(fm.lm("y ~ a + g + h + log(w)", mixed_data(0, 40)), **arguments)


def test_a_predictor_may_be_called_mean():
    data = mixed_data(0, 40)
    assert fm.means(fm.lm("y ~ mean", data | {"mean": data["g"]}), "mean").columns[:2] == ["mean_", "mean"]


def test_weighted_boxcox_is_the_likelihood_of_refits():
    data = data_of(8)
    data = take(data, np.isfinite(data["y"] + data["a"]))
    found = fm.boxcox(fm.lm("y ~ a + g", data, weights="w"), limit=1)
    scaled = data["y"] / np.exp(np.log(data["y"]).mean())
    for power, loglik in zip(found["power"][1::8], found["loglik"][1::8], strict=True):
        refit = fm.lm("z ~ a + g", data | {"z": (scaled**power - 1) / power}, weights="w")
        close(loglik, -refit.nobs / 2 * np.log(refit.rss))


def test_boxcox_at_its_edges():
    x = np.arange(1.0, 41)
    assert abs(fm.boxcox(fm.lm("y ~ x", {"x": x, "y": (x + 3) ** 2})).power - 0.5) < 1e-4
    y = x + np.sin(x) + 3
    within, beyond = (fm.boxcox(fm.lm("y ~ x", {"x": x, "y": y**root})) for root in (1, 0.2))
    close([beyond.lower, beyond.power, beyond.upper], 5 * np.array([within.lower, within.power, within.upper]), 1e-7)
    flat = fm.boxcox(fm.lm("y ~ x", {"x": x, "y": 1000 + np.sin(x)}))
    assert (flat.lower, flat.upper) == (-np.inf, np.inf)
    for formula, message in [
        ("I(x - 1) ~ z", "positive response"),
        ("I(x - 99) ~ z", "positive response"),
        ("x ~ 0 + z", "intercept"),
        ("x ~ offset(z)", "offset"),
        ("I(0 * x + 2) ~ z", "constant"),
    ]:
        with pytest.raises(fm.FastmlrError, match=message):
            fm.boxcox(fm.lm(formula, {"x": x, "z": np.cos(x)}))


def test_side_by_side():
    data = {"x": [1, 2, 3, 4], "y": [1, 3, 4, 8]}
    table = fm.side_by_side(fm.lm("y ~ 1", data), line=fm.lm("y ~ x", data))
    assert table.columns == ["name", "statistic", "(1)", "line"]
    close(table["line"][2:5], [2.2, np.sqrt(0.9 / 5), 4])
    assert [line.split() for line in table.to_text().splitlines()[3:5]] == [["x", "2.2"], ["(0.424264)"]]
    with pytest.raises(fm.FastmlrError, match="distinct names"):
        fm.side_by_side(name=fm.lm("y ~ 1", data))


ROW = np.arange(200)
RARE_TRUTHS = {"x": ROW % 7 * 1.0, "t": ROW % 10 == 0, "b": np.where(ROW % 50 < 5, "v", "u")}


def test_a_truth_value_that_is_only_in_an_interaction_has_its_own_share(tmp_path):
    x = RARE_TRUTHS["x"]
    data = RARE_TRUTHS | {"y": 5 * x * RARE_TRUTHS["t"] - x + np.sin(ROW) / 10}
    fit = fm.lm("y ~ x + x:t", data)
    change = np.mean(fit.predict(data | {"x": x + 1}) - fit.predict(data))
    fm.report(fit, tmp_path / "report.html")
    assert f"{-change:.3f} lower" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_relativities_count_the_rows_where_a_truth_value_is_true():
    table = fm.relativities(fm.lm("log(y) ~ t + b", RARE_TRUTHS | {"y": 2 + np.sin(ROW)}))
    assert table["nobs"][:2].tolist() == np.bincount(RARE_TRUTHS["t"]).tolist()


def test_an_expression_of_joined_levels_has_no_value_at_other():
    data = RARE_TRUTHS | {"y": np.sin(ROW), "m": np.where(ROW < 6, np.where(ROW < 3, "c", "d"), RARE_TRUTHS["b"])}
    with pytest.raises(fm.DataError, match="stands for several of its values"):
        fm.means(fm.lm("y ~ m + x:I(m == 'c')", data, min_count=5), "m")
