"""A report's sentences are checked by doing what they say, with `predict`."""

import html
import re

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.answers.predictors import predictors_of
from fastmlr.model.fit import model_of
from fastmlr.reporting import accuracy
from fastmlr.reporting.findings import findings
from tests.support import close, mixed_data

pytestmark = pytest.mark.process

DATA = mixed_data(0, 300)
DATA |= {
    "area": 1000 * DATA["w"],
    "rooms": np.round(3 + DATA["w"] + np.cos(DATA["c"])),
    "flag": DATA["w"] > 2,
}
DATA["y"] = 1e5 * np.exp(DATA["y"] / 20) * DATA["w"] ** 0.3
ROW = {name: column[0] for name, column in DATA.items()}
NUMBER = r"(-?[\d,.]*\d)"


def said(fit):
    model = model_of(fit, "a test")
    return {each.predictor.name: each for each in findings(model, predictors_of(model).all)}


def value_of(text):
    if text in ("True", "False"):
        return text == "True"
    return float(text.replace(",", "")) if re.fullmatch(NUMBER, text) else text


def rows_compared(name, sentence):
    row = ROW | {other: value_of(value) for other, value in re.findall(rf"(?:where|and) (\w+) is {NUMBER}", sentence)}
    if between := re.match(rf"Where {name} is (\S+) rather than (\S+), ", sentence):
        return row | {name: [value_of(between[2]), value_of(between[1])]}
    step = re.match(rf"For each (.+?) (more )?of {name}, ", sentence)[1]
    ends = {"10%": 1.1 * row[name], "doubling": 2 * row[name], "unit": row[name] + 1}
    return row | {name: [row[name], ends[step] if step in ends else row[name] + value_of(step)]}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + scale(b) + g + flag + rooms",
        "log(y) ~ log(area) + I(rooms / area) + poly(a, 2) + h",
        "log10(y) ~ a * b + log2(area) + I(c^2) + c",
        "log(y) ~ 0 + g + a:center(a) + area + offset(log(area))",
        "I(y / 1000) ~ bs(a, 4) * b",
    ],
)
def test_every_sentence_is_true(formula):
    fit = fm.lm(formula, DATA)
    for name, finding in said(fit).items():
        assert finding.sentences
        for sentence in finding.sentences:
            before, after = fit.predict(rows_compared(name, sentence), scale="median")
            size, percent, direction = re.search(rf", y is {NUMBER}(%?) (higher|lower)", sentence).groups()
            change = 100 * (after / before - 1) if percent else after - before
            close(value_of(size) * (1 if direction == "higher" else -1), change, 0.05 if percent else 0.005)


def test_an_interval_has_the_units_and_sign_of_its_effect():
    fit = fm.lm("log(y) ~ a + b + h", DATA | {"a": -DATA["a"]})
    (sentence,) = said(fit)["a"].sentences
    step, least, most = re.search(rf"each (\S+) more .* interval {NUMBER}% to {NUMBER}% lower\)", sentence).groups()
    ends = fit.confint().to_dicts()[1]
    expected = -100 * np.expm1((1 if step == "unit" else float(step)) * np.array([ends["upper"], ends["lower"]]))
    close([float(least), float(most)], expected, 0.02)
    unsettled = said(fm.lm("log(y) ~ x", {"x": [1, 2, 3, 4, 5, 6], "y": [5, 9, 4, 8, 5, 7]}))["x"]
    assert re.search(r"% lower to .*% higher\)", unsettled.sentences[0])
    assert not unsettled.is_sound


def test_each_group_has_its_own_slope():
    fit = fm.lm("y ~ a + b * g", DATA)
    finding = said(fit)["b"]
    assert "on average over g" in finding.sentences[0]
    (breakdown,) = finding.breakdowns
    for row in breakdown.table.to_dicts():
        before, after = fit.predict(rows_compared("b", finding.sentences[0]) | {"g": row["where"]})
        close(value_of(row["change"].split()[0]), abs(after - before), 0.005)


def test_nothing_is_claimed_of_a_single_row():
    is_lone = np.arange(300) == 77
    data = DATA | {"g": np.where(is_lone, "a", DATA["g"]), "pool": 500.0 * (np.arange(300) == 5)}
    data["y"] = DATA["y"] * np.where(is_lone | (data["pool"] > 0), 10, 1)
    found = said(fm.lm("log(y) ~ a + g + pool", data))
    assert not re.search(r"g is a |than a,", found["g"].sentences[0])
    assert found["g"].breakdowns[0].table["change"][0] == "too few rows to say"
    assert "single row" in found["pool"].cautions[-1]
    assert not found["pool"].is_sound


def test_joined_levels_are_no_headline():
    data = DATA | {"g": np.where(np.arange(300) < 12, np.arange(300).astype(str), DATA["g"])}
    data["y"] = DATA["y"] * np.where(np.arange(300) < 12, 10, 1)
    (sentence,) = said(fm.lm("log(y) ~ a + g", data, min_count=5))["g"].sentences
    assert "Other" not in sentence
    assert "widest" not in sentence


def test_a_chosen_models_error_is_honest_or_absent(tmp_path):
    scope = fm.lm("y ~ a + b + c + w", DATA)
    best = fm.stepwise(scope).best
    fm.report(best, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    misses = np.abs(fm.cross_validate(scope, select=fm.stepwise).predictions() - DATA["y"])
    close(value_of(re.search(rf"miss by {NUMBER}", page)[1]), misses.mean(), 0.005)
    assert "search for terms was repeated" in page
    assert accuracy.by_default(model_of(best.drop("a"), "a test")).headline is None


def test_the_page_opens_with_what_matters_most(tmp_path):
    fit = fm.lm("log(y) ~ h + log(area) + a", DATA)
    validation = fm.cross_validate(fit, folds="g")
    fm.report(fit, tmp_path / "page.html", title="<i>Prices</i>", label="h", validation=validation)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    page = html.unescape(page)
    assert "<h1><i>Prices</i></h1>" in page
    assert re.findall(r"<li>For each .*? of (\w+)", page) == ["area", "a"]
    assert "Relativities" in page
    miss = value_of(re.search(rf"3-fold cross-validation.*miss by {NUMBER}", page)[1])
    close(miss, np.abs(validation.predictions(scale="median") - DATA["y"]).mean(), 0.005)
    for other in fit.drop("a"), fit.add("b"), fit.drop_rows([3]):
        with pytest.raises(fm.DataError, match="validation"):
            fm.report(fit, tmp_path / "page.html", validation=fm.cross_validate(other))
