"""Whatever is done to all the groups at once gives what it would for each alone."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import fastmlr as fm
from tests.many.support import (
    FORMULAS,
    OPTIONS,
    each_alone,
    fitted_only,
    messy_groups,
    same_predictions,
    same_tables,
    suited,
)
from tests.support import close, mixed_data, same_fit, take

CASES = [
    pytest.param(6 * f + k, formula, suited(formula, options), id=f"{formula}, {', '.join(options)}")
    for f, formula in enumerate(FORMULAS)
    for k, options in enumerate(OPTIONS)
]
each_case = pytest.mark.parametrize(("seed", "formula", "options"), CASES)
half_the_cases = pytest.mark.parametrize(("seed", "formula", "options"), [*CASES[0::4], *CASES[3::4]])


@each_case
def test_tables_residuals_and_predictions(seed, formula, options):
    data = messy_groups(seed)
    fits = fm.lm_many(formula, data, by="k", **options)
    alone = each_alone(formula, data, options)
    same_tables(fits, alone)
    residuals = fits.residuals()
    fitted = fits.fitted()
    for key, single in fitted_only(alone).items():
        close(residuals[data["k"] == key], single.residuals(align=True), atol=1e-8)
        close(fitted[data["k"] == key], single.fitted(align=True), atol=1e-8)
    new = messy_groups(seed, 150)
    new["k"][:5] = 8
    new["twice"][::2] = 1.5
    same_predictions(fits, alone, new)


@pytest.mark.parametrize(("seed", "formula", "options"), [*CASES[1::4], *CASES[2::4]])
def test_robust_errors(seed, formula, options):
    data = messy_groups(seed)
    choices = [{"kind": "HC0"}, {"cluster": "h"}, {"kind": "HC1"}, {"lags": 3}, {"kind": "HC2"}, {}, {"lags": 0}]
    choices += [{"lags": "auto"}, {"cluster": "h:k"}, {}, {"cluster": "n:h"}]
    choice = choices[seed % len(choices)]
    fits = fm.robust(fm.lm_many(formula, data, by="k", **options), **choice)
    alone = each_alone(formula, data, options, lambda fit: fm.robust(fit, **choice))
    same_tables(fits, alone)
    same_predictions(fits, alone, data)


@half_the_cases
def test_more_rows_after_saving(seed, formula, options, tmp_path):
    data = messy_groups(seed, sizes=(0.4, 0.3, 0.3))
    more = messy_groups(seed, 300)
    more["k"][:90] = 9
    more["h"][::7] = "z"
    fm.lm_many(formula, data, by="k", **options).save(tmp_path / "fits.json")
    loaded = fm.load(tmp_path / "fits.json")
    before = each_alone(formula, data, options)
    same_tables(loaded, before)

    alone = each_alone(formula, more, options)
    for key, single in before.items():
        alone[key] = single.add_rows(take(more, more["k"] == key))
    grown = loaded.add_rows(more)
    same_tables(grown, alone)
    same_predictions(grown, alone, data)
    same_tables(loaded, before)


@pytest.mark.parametrize("formula", ["y ~ a * g", "y ~ 0 + poly(b, 2) + g"])
@pytest.mark.parametrize("choice", [{}, {"cluster": "h"}, {"lags": 2}])
def test_more_rows_from_a_file_join_the_groups_and_their_rows(formula, choice, tmp_path):
    data = messy_groups(1)
    more = messy_groups(2, 100)
    csv.write_csv(pa.table(more), tmp_path / "more.csv")
    keys_as_floats = data | {"k": data["k"] * 1.0}
    fits = fm.robust(fm.lm_many(formula, keys_as_floats, by="k", weights="w"), **choice).add_rows(tmp_path / "more.csv")
    residuals = fits.residuals()
    for key in 4, 30, 100:
        single = fm.lm(formula, take(data, data["k"] == key), weights="w").add_rows(take(more, more["k"] == key))
        same_fit(fits[key], fm.robust(single, **choice), 1e-8)
        close(residuals[np.append(data["k"], more["k"]) == key], single.residuals(align=True), atol=1e-9)
        close(fits[key].residuals(), single.residuals(), atol=1e-9)


@pytest.mark.parametrize("formula", ["log(w) ~ a + g", "sqrt(w) ~ 0 + b", "log10(w + 1) ~ b + offset(c / 99)"])
@pytest.mark.parametrize("scale", ["median", "mean"])
def test_predictions_in_the_responses_own_units(formula, scale, tmp_path):
    data = messy_groups(3)
    options = {"weights": "1 / w", "frequencies": "n"}
    fits = fm.lm_many(formula, data, by="k", **options)
    fits.save(tmp_path / "fits.json")
    alone = each_alone(formula, data, options)
    for each in fits, fm.load(tmp_path / "fits.json"):
        same_predictions(each, alone, data, scale=scale)
        close(each[4].predict(data, scale=scale, unseen="null"), alone[4].predict(data, scale=scale, unseen="null"))


def test_a_level_that_a_group_has_not_seen():
    data = messy_groups(0)
    new = take(data, slice(40)) | {"g": np.array(["p", "new"] * 20)}
    fits = fm.lm_many("y ~ b + g", data, by="k", min_count=18)
    assert np.isnan(fits.predict(new)[1::2]).all()
    close(fits.predict(new | {"k": [100] * 40}, unseen="other"), fits[100].predict(new, unseen="other"))
    with pytest.raises(fm.DataError, match=r"'g' has the level 'p' in row 1 .* its group has not seen"):
        fm.lm_many("y ~ b + g", data, by="k").predict({"k": [30, 4], "g": "p", "b": 0}, unseen="raise")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"b": [1.0], "w": [1.0]}, "no column 'k'"),
        ({"k": [4], "w": [1.0]}, "no column 'b'"),
        ({"k": [4], "b": ["x"], "w": [1.0]}, "'b' holds categories"),
        ({"k": 4, "b": [1, np.inf], "w": 1.0}, "'b' is infinite in row 1"),
        ({"k": 4, "b": 1, "w": [1, 2, -1]}, r"log\(w\) is not a finite number in row 2"),
    ],
)
def test_new_rows_that_cannot_be_used(new, message):
    with pytest.raises(fm.DataError, match=message):
        fm.lm_many("y ~ scale(b) + log(w)", messy_groups(0), by="k").predict(new)


def test_several_responses_are_predicted_in_one_reading():
    data = messy_groups(0)
    fits = fm.lm_many("cbind(y, c) ~ a + g", data, by=["k", "h"])
    rows = (data["k"] == 30) & (data["h"] == "t")
    means = fits.predict(pa.table(data).to_reader(50))
    table = fits.predict_interval(pa.table(data).to_reader(50), weights=np.arange(1.0, 361))
    for k, response in enumerate("yc"):
        single = fm.lm(f"{response} ~ a + g", take(data, rows))
        expected = single.predict_interval(take(data, rows), weights=np.arange(1.0, 361)[rows])
        close(means[rows, k], expected["fit"])
        close(table[f"upper[{response}]"][rows], expected["upper"])
    assert fits.predict(pa.table(data).slice(0, 0)).shape == (0, 2)


def test_a_group_that_cannot_have_robust_errors_stops_nothing():
    data = mixed_data(0, 43) | {"k": np.repeat([1, 2, 3, 4], [20, 10, 10, 3])}
    data["h"] = data["h"].astype(object)
    data["h"][20:30] = "s"
    data["h"][33] = None
    fits = fm.robust(fm.lm_many("y ~ a + b", data, by="k"), cluster="h")
    assert list(fits) == [1]
    for key, words in {2: "two clusters", 3: "missing in row 33", 4: "more rows than coefficients"}.items():
        assert words in fits.failed[key]
    assert list(fm.robust(fits, lags=10)) == [1]
    assert list(fm.robust(fits)) == [1, 2, 3]
    with pytest.raises(fm.FastmlrError, match="Multi-way clusters are not for Fits"):
        fm.robust(fits, cluster=["g", "h"])


def test_levels_that_arrive_late_and_in_parts(tmp_path, monkeypatch):
    """Each group has a few of over 10,000 levels, which is more than one model may have."""
    rng = np.random.default_rng(0)
    n = 60_000
    k = rng.integers(3000, size=n)
    data = {"k": k, "x": rng.normal(size=n), "y": rng.normal(size=n)}
    data["g"] = 4 * k + rng.integers(2 + 3 * np.arange(n) // n + 20 * (k < 3))
    for part in range(3):
        parquet.write_table(
            pa.table(take(data, slice(part * 20_000, (part + 1) * 20_000))), tmp_path / f"{part}.parquet"
        )
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 10_000)
    monkeypatch.setattr("fastmlr.solve.group_products._HELD_NUMBERS", 1)
    for source in tmp_path, pa.table(data).to_reader(10_000):
        fits = fm.lm_many("y ~ x + factor(g)", source, by="k")
        means = fits.predict(data)
        for key in 0, 2, 2999:
            single = fm.lm("y ~ x + factor(g)", take(data, k == key))
            same_fit(fits[key], single)
            close(means[k == key], single.fitted(), atol=1e-9)


def test_a_key_that_the_condition_compares_keeps_its_spelling(tmp_path):
    rows = [f"{key},{x},{x * x}" for key in ("01234", "1234", "0") for x in range(4)]
    (tmp_path / "zips.csv").write_text("\n".join(["zip,x,y", *rows]))
    fits = fm.lm_many("y ~ x", fm.read(tmp_path / "zips.csv", spellings="keep"), by="zip", where="zip > 0")
    assert set(map(str, fits)) == {"01234", "1234"}
    assert np.isnan(fits.residuals()).tolist() == [False] * 8 + [True] * 4
