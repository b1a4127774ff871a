import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmlr as fm
from tests.support import ROOT, close, mixed_data, take

DATA = mixed_data(5, 200)
DATA["y"] = np.exp(2 + (DATA["y"] - DATA["y"].mean()) / 8)
NEW = take(DATA, slice(20))
INVERSES = {
    "log(y)": np.exp,
    "log1p(y)": np.expm1,
    "log2(y)": np.exp2,
    "log(y, 10)": lambda z: 10**z,
    "log(y + 1, base=3)": lambda z: 3**z - 1,
    "log10(y / 1000)": lambda z: 1000 * 10**z,
    "log(y + 2.5)": lambda z: np.exp(z) - 2.5,
    "log(3 + 2 * y)": lambda z: (np.exp(z) - 3) / 2,
    "sqrt(y)": np.square,
    "I(y / 10 - 1)": lambda z: 10 * (z + 1),
    "y": np.positive,
}


@pytest.mark.parametrize("right", ["a + g", "0 + a + I(a^2) + w + offset(c / 100)"])
@pytest.mark.parametrize("response", INVERSES)
def test_the_mean_is_duans_average_over_the_residuals(response, right, tmp_path):
    undo = INVERSES[response]
    fit = fm.lm(f"{response} ~ {right}", DATA | {"v": DATA["w"]}, weights="v")
    fitted = fit.predict(NEW)  # these lack the weights, so each has the average
    smeared = np.average(undo(fitted[:, None] + fit.residuals()), axis=1, weights=DATA["w"])
    if response in ("y", "I(y / 10 - 1)"):  # with nothing curved to undo, the fit is the mean
        smeared = undo(fitted)
    fit.save(tmp_path / "model.json")
    for each in fm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)), fit:
        close(each.predict(NEW, scale="median"), undo(fitted))
        close(each.predict(NEW, scale="mean"), smeared)


def weighted_data(kind, n=40_000):
    """Also gives the true mean where x is 0, as a function of the weight."""
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=n), "w": rng.choice([0.15, 0.3, 0.7, 1], n), "g": np.arange(n) % 2}
    x, w, z = data["x"] / 3, data["w"], rng.normal(size=n)
    responses = {
        "precisions": (np.exp(x + 0.4 * z / np.sqrt(w)), lambda w: np.exp(0.08 / w)),
        "sampling weights": (np.exp(x + 0.4 * z), lambda w: np.exp(0.08) + 0 * w),
        "averages": (np.exp(x) * rng.gamma(5 * w) / (5 * w), lambda w: 1 + 0 * w),
        "roots": ((9 + x + 0.8 * z / np.sqrt(w)) ** 2, lambda w: 81 + 0.64 / w),
    }
    y, truth = responses[kind]
    return data | {"y": y}, truth


@pytest.mark.parametrize("kind", ["precisions", "sampling weights", "averages", "roots"])
def test_the_mean_is_right_at_each_weight(kind):
    data, truth = weighted_data(kind)
    fit = fm.lm("sqrt(y) ~ x" if kind == "roots" else "log(y) ~ x", data, weights="w")
    weights = np.array([0.15, 0.3, 1])
    close(fit.predict({"x": 0, "w": weights}, scale="mean"), truth(weights), 0.01 if kind == "roots" else 0.025)


@pytest.mark.parametrize(("response", "kind"), [("log(y)", "precisions"), ("sqrt(y)", "roots")])
def test_every_call_smears_by_weight(response, kind, tmp_path):
    data, _ = weighted_data(kind, 8000)
    fits = fm.lm_many(f"{response} ~ x", data, by="g", weights="w")
    own = take(data, data["g"] == 1)
    fit = fm.lm(f"{response} ~ x", own, weights="w")
    new = {"x": 0, "g": 1, "w": [0.15, 0.001, 1, 50, None, 0]}
    expected = fit.predict(new, scale="mean")
    average = fit.predict({"x": [0]}, scale="mean")[0]
    assert expected[0] > average > expected[2]
    close(expected[[1, 3, 4, 5]], [expected[0], expected[2], average, average])

    fit.save(tmp_path / "one.json")
    fits.save(tmp_path / "many.json")
    for each in fit, fits, fits[1], fm.load(tmp_path / "one.json"), fm.load(tmp_path / "many.json"):
        close(each.predict(new, scale="mean"), expected)
        for interval in "prediction", "confidence":
            close(each.predict_interval(new, kind=interval, scale="mean")["fit"], expected)
    means = fit.predict(own, scale="mean")
    close(fm.evaluate(fit, own, scale="mean")["expected"], [own["w"] @ means])
    close(fm.cross_validate(fit).predictions(scale="mean"), means, 0.04)


def test_copies_are_smeared_as_repeated_rows():
    data, _ = weighted_data("precisions", 3000)
    data["n"] = np.arange(3000) % 3
    repeated = fm.lm("log(y) ~ x", take(data, np.repeat(np.arange(3000), data["n"])), weights="w")
    counted = fm.lm("log(y) ~ x", data, weights="w", frequencies="n")
    close(counted.predict(data, scale="mean"), repeated.predict(data, scale="mean"))


def test_intervals_in_the_responses_units():
    fit = fm.lm("log(y) ~ a + g", DATA)
    smearing = np.exp(fit.residuals()).mean()
    for kind, factor in ("prediction", 1), ("confidence", smearing):
        logs = fit.predict_interval(NEW, kind=kind)
        table = fit.predict_interval(NEW, kind=kind, scale="mean")
        close(table["fit"], smearing * np.exp(logs["fit"]))
        close(table["se"], table["fit"] * logs["se"])
        close([table["lower"], table["upper"]], factor * np.exp([logs["lower"], logs["upper"]]))


def test_a_root_is_never_negative():
    fit = fm.lm("sqrt(y) ~ x", {"x": [1, 2, 3, 4], "y": [0, 1.5, 3, 9]})
    table = fit.predict_interval({"x": [-5, 1]}, scale="median")
    assert table["fit"][0] == table["lower"][1] == 0


@pytest.mark.parametrize("response", ["I(1 / y)", "log(log(y + 1))", "scale(y)", "I(log(y) - log(w))"])
def test_what_cannot_be_undone_is_refused(response):
    with pytest.raises(fm.FastmlrError, match="cannot undo"):
        fm.lm(f"{response} ~ a", DATA).predict(NEW, scale="median")


def test_smearing_is_never_that_of_another_model(tmp_path):
    fm.lm("log(y) ~ a + g", DATA).save(tmp_path / "model.json")
    loaded = fm.load(tmp_path / "model.json")
    for other in loaded.drop("g"), loaded.add_rows(NEW), fm.lm("log(y) ~ a", pa.table(DATA).to_reader()):
        other.save(tmp_path / "other.json")
        with pytest.raises(fm.RowsUnavailableError, match="median"):
            fm.load(tmp_path / "other.json").predict(NEW, scale="mean")


def test_outside_marks_any_number_beyond_its_range():
    days = [datetime.date(2024, 1, day) for day in (1, 9, 4, 20, 11, 15)]
    data = {"x": [1.0, 5, 2, 4, 3, 99], "day": days, "k": [1, 2, 1, 2, 1, 2], "y": [1, 4, 2, 2, 7, None]}
    fit = fm.lm("y ~ log(x) + day + k", data).drop("k")
    new = {"x": [1, 5, 5.01, 0.5, 3, None], "day": [*days[:4], datetime.date(2024, 1, 21), days[0]], "k": 50}
    assert fit.predict_interval(new)["outside"].tolist() == [False, False, True, True, True, False]


def test_outside_over_many_slices():
    fit = fm.lm("y ~ a * g", DATA)
    a = np.full(300_000, DATA["a"].mean())
    a[[7, 299_999]] = 1000, -1000
    assert np.flatnonzero(fit.predict_interval({"a": a, "g": "p"})["outside"]).tolist() == [7, 299_999]


def test_outside_is_empty_for_a_model_without_ranges():
    fit = fm.load(ROOT / "tests/model/released/format_1_aliased.json")
    table = fit.predict_interval(
        {
            "TRUE": [1.0, 2.0, 3.0],
            "sevenths": [1.0, 2.0, 3.0],
            "tenths": [1.0, 2.0, 3.0],
            "x": [1.0, 2.0, 3.0],
            "y": [1.0, 2.0, 3.0],
            "g": None,
        },
        kind="confidence",
    )
    assert table["outside"].tolist() == [None] * 3


def test_what_predict_takes():
    fit = fm.lm("y ~ a + g", DATA)
    expected = fit.predict({"a": [1.0, 2.0], "g": ["q", "q"]})
    close(fit.predict({"a": [1, 2], "g": "q"}), expected)
    close(fit.predict([{"a": 1, "g": "q"}, {"g": "q", "a": 2.0}, {"g": "q"}]), [*expected, np.nan])
    close(fit.predict(pd.Series({"a": 1.0, "g": "q", "other": None})), expected[:1])
    with pytest.raises(fm.DataError, match="differ in their number"):
        fit.predict({"a": [1, 2], "g": ["q"]})
    with pytest.raises(fm.DataError, match="no column 'g'"):
        fit.predict(pd.Series([1.0, 2.0], name="a"))

    line = fit.drop("g")
    for series in pd.Series([1.0, 2.0]), pd.Series([1.0, 2.0], ["a", "b"], name="a"), pl.Series("a", [1.0, 2.0]):
        close(line.predict(series), line.predict({"a": [1, 2]}))
