import pickle

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

import fastmlr as fm
from tests.support import close, mixed_data, take

SCORES = ["nobs", "rmse", "mae", "r2", "bias", "coverage", "actual", "expected"]


def positive_data(seed, n, gaps=0.0):
    data = mixed_data(seed, n, gaps)
    return data | {"y": np.exp(data["y"] / 10)}


def scores_by_numpy(y, table, w):
    errors = table["fit"] - y
    inside = (table["lower"] <= y) & (y <= table["upper"])
    mse, mae, bias, coverage = np.average([errors**2, abs(errors), errors, inside], axis=1, weights=w)
    variance = np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    return [len(y), np.sqrt(mse), mae, 1 - mse / variance, bias, coverage, w @ y, w @ table["fit"]]


@pytest.mark.parametrize("scale", [None, "mean"])
def test_evaluate(scale):
    data = positive_data(1, 150_000, gaps=0.01)
    fit = fm.lm("log(y) ~ a + b * g", take(data, slice(200)), weights="w")
    table = fm.evaluate(fit, data, by=["h", "g"], scale=scale, where="c > b")
    assert table.columns == ["h", "g", *SCORES]
    assert list(zip(table["h"], table["g"], strict=True)) == [(h, g) for h in "stuv" for g in "pqr"]
    is_wanted = data["c"] > data["b"]
    is_scored = is_wanted & np.isfinite(data["a"] + data["y"])
    whole = fm.evaluate(fit, data, scale=scale, where="c > b").to_dicts()
    for row in *table.to_dicts()[::5], *whole:
        own = take(data, is_scored & (data["h"] == row.get("h", data["h"])) & (data["g"] == row.get("g", data["g"])))
        y = own["y"] if scale else np.log(own["y"])
        close([row[name] for name in SCORES], scores_by_numpy(y, fit.predict_interval(own, scale=scale), own["w"]))
    assert table.notes[0].startswith(f"{(is_wanted & np.isnan(data['a'])).sum():,} rows had no prediction")


def test_evaluate_keeps_a_files_codes_apart_and_counts_new_levels(tmp_path):
    fit = fm.lm("y ~ a + g", mixed_data(0, 50))
    (tmp_path / "new.csv").write_text("y,a,g,zip\n1,1,p,01234\n2,1,q,A1\n3,2,q,\n4,1,new,A1\n")
    table = fm.evaluate(fit, tmp_path / "new.csv", by="zip")
    assert table["zip"].tolist() == ["01234", "A1", None]
    assert np.isnan(table["r2"]).all()
    assert "1 row had no prediction" in table.notes[0]
    with pytest.raises(fm.DataError, match="new"):
        fm.evaluate(fit, tmp_path / "new.csv", unseen="raise")
    with pytest.raises(fm.DataError, match="no column 'y'"):
        fm.evaluate(fit, {"a": [1], "g": ["p"]})
    with pytest.raises(fm.DataError, match="None of the new rows"):
        fm.evaluate(fit, {"y": [1], "a": [1], "g": ["new"]})


@pytest.mark.parametrize("term", ["g", "factor(g)"])
def test_evaluate_by_gives_the_datas_own_values(term):
    data = mixed_data(0, 90) | {"g": ["p", "q"] * 42 + ["rare"] * 2 + ["scarce"] * 2 + [None] * 2}
    table = fm.evaluate(fm.lm(f"y ~ a + {term}", data, min_count=5, missing="level"), data, by="g")
    assert table["g"].tolist() == ["p", "q", "rare", "scarce", None]


@pytest.mark.parametrize("as_file", [False, True])
def test_folds_by_a_column_are_refits(as_file, tmp_path):
    data = mixed_data(2, 160, gaps=0.05)
    data["g"][data["h"] == "t"] = np.resize(["p", "only in t"], np.sum(data["h"] == "t"))
    data["g"] = np.where(data["g"] == "o", "z", data["g"])
    csv.write_csv(pa.table(data), tmp_path / "data.csv")
    formula = "y ~ a + g + offset(b)"
    found = fm.cross_validate(fm.lm(formula, tmp_path / "data.csv" if as_file else data, weights="w"), folds="h")
    expected = np.full(160, np.nan)
    for fold in "stuv":
        others = fm.lm(formula, take(data, data["h"] != fold), weights="w")
        expected[data["h"] == fold] = others.predict(take(data, data["h"] == fold), unseen="null")
    expected[np.isnan(data["y"])] = np.nan
    assert found["fold"].tolist() == list("stuv")
    assert found.n_unscored > 0
    close(found.predictions(), expected)
    squares = data["w"] * (data["y"] - expected) ** 2
    close(found["mse"], [np.nanmean(squares[data["h"] == fold]) for fold in "stuv"])


def test_a_fold_for_each_row_leaves_one_out():
    data = positive_data(4, 30)
    fit = fm.lm("log(y) ~ a + b", data)
    expected = data["y"] / np.exp(fm.influence(fit)["loo_residual"])
    close(fm.cross_validate(fit, folds=30).predictions(scale="median"), expected)
    close(fm.cross_validate(fit, folds="c").predictions(scale="median"), expected)


def test_predictions_follow_each_folds_own_search():
    data = mixed_data(6, 60)
    found = fm.cross_validate(fm.lm("y ~ a + b + c + w + g", data), folds="h", select=fm.stepwise)
    assert len(set(map(tuple, found["terms"]))) > 1
    for fold, terms in zip(found["fold"], found["terms"], strict=True):
        others = fm.lm(f"y ~ {' + '.join(terms)}", take(data, data["h"] != fold))
        close(found.predictions()[data["h"] == fold], others.predict(take(data, data["h"] == fold)))


@pytest.mark.parametrize(
    "search",
    [
        lambda fit: fm.stepwise(fit, direction="forward", keep=["x3"]),
        lambda fit: fm.best_subsets(fit, criterion="aic", max_size=6),
    ],
)
def test_a_chosen_model_is_validated_with_its_search(search):
    noise = np.random.default_rng(0).normal(size=(21, 60))
    data = {"y": noise[20], "fold": np.arange(60) % 4} | {f"x{k}": noise[k] for k in range(20)}
    formula = "y ~ . - fold"
    expected = np.empty(60)
    for fold in range(4):
        best = search(fm.lm(formula, take(data, data["fold"] != fold))).best
        expected[data["fold"] == fold] = best.predict(take(data, data["fold"] == fold))
    best = search(fm.lm(formula, data)).best
    for fit in best, fm.robust(best), best.drop_rows([]):
        close(fm.cross_validate(fit, folds="fold").predictions(), expected)
    assert fm.cross_validate(best, folds="fold").rmse > fm.cross_validate(fm.lm(best.formula, data), folds="fold").rmse


def test_a_model_of_a_given_size_is_sought_in_each_fold():
    scope = fm.lm("y ~ a + b + c + w", mixed_data(6, 60))
    assert {len(terms) for terms in fm.cross_validate(fm.best_subsets(scope).model(size=4))["terms"]} == {4}
    by_folds = fm.best_subsets(scope, criterion="cv")
    close(fm.cross_validate(by_folds.best).rmse, by_folds.table["cv_rmse"].min())


def test_a_row_with_copies_has_the_mean_of_their_predictions():
    data = mixed_data(7, 40) | {"n": np.arange(40) % 4}
    rows = np.repeat(np.arange(40), data["n"])
    repeated = fm.cross_validate(fm.lm("y ~ a", take(data, rows)), folds=3).predictions()
    expected = [repeated[rows == row].mean() if data["n"][row] else np.nan for row in range(40)]
    close(fm.cross_validate(fm.lm("y ~ a", data, frequencies="n"), folds=3).predictions(), expected)


def test_bad_fold_columns():
    data = mixed_data(0, 20) | {"gap": ["x", None] + ["z"] * 18, "same": np.ones(20)}
    fit = fm.lm("y ~ a", data)
    for column, message in ("gap", "missing in row 1"), ("same", "at least two"), ("absent", "no column"):
        with pytest.raises(fm.FastmlrError, match=message):
            fm.cross_validate(fit, folds=column)
    assert len(fm.cross_validate(fit.drop_rows([1]), folds="gap")) == 2
    with pytest.raises(fm.FastmlrError, match="over 10,000 values"):
        fm.cross_validate(fm.lm("y ~ a", mixed_data(0, 10_001)), folds="c")


def test_a_validation_is_pickled_without_its_rows():
    found = fm.cross_validate(fm.lm("y ~ a", mixed_data(0, 5000)))
    restored = pickle.loads(pickle.dumps(found))
    assert repr(restored) == repr(found)
    assert len(pickle.dumps(found)) < 5000
    with pytest.raises(fm.RowsUnavailableError):
        restored.predictions()
