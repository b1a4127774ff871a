"""Levels by the million, through each type and source that can hold them."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

import fastmlr as fm
from fastmlr.data.identifiers import Identifiers, keys_of
from fastmlr.solve import rows
from tests.support import close

AWKWARD = ["", "0", "-0", "00", "7", "07", "7.0", "-7", "+7", " 7", "é", "a" * 8, "a" * 9, "a" * 17, "b" + "a" * 16]
AWKWARD += [str(2**63 - 1), str(2**63), str(-(2**63)), str(-(2**63) - 1), str(2**64 + 7), "9" * 19]


def first_seen(values):
    codes = {}
    return [codes.setdefault(value, len(codes)) for value in values]


@pytest.mark.parametrize("seed", range(3))
def test_codes_count_distinct_values_in_the_order_met(seed):
    rng = np.random.default_rng(seed)
    numbers = (rng.integers(-3000, 3000, 9000) << rng.integers(0, 50)).tolist()
    texts = [str(rng.choice(AWKWARD)) if number % 3 else f"id {number}" for number in rng.integers(9000, size=9000)]
    for values, kind in (numbers, "integer"), (texts, "text"), (list(map(str, numbers)) + texts, "text"):
        known = Identifiers()
        column = pa.chunked_array([values])
        parts = [known.add(keys_of(column[start : start + 2500], kind)) for start in range(0, len(values), 2500)]
        assert np.concatenate(parts).tolist() == first_seen(values)
        again = pickle.loads(pickle.dumps(known))
        assert again.find(keys_of(column, kind)).tolist() == first_seen(values)
        assert again.keys().labels(slice(None)) == list(dict.fromkeys(values))


AS_LEVEL = {
    "whole": lambda code: code,
    "past 2^53": lambda code: 2**60 + code,
    "some fractions": lambda code: code / 4,
    "text": lambda code: f"firm {code}",
    "date": lambda code: datetime.date(2020, 1, 13) + datetime.timedelta(code),
    "decimal": lambda code: decimal.Decimal(code) / 2,
    "truth": lambda code: code % 2 == 0,
}


@pytest.mark.process
@pytest.mark.parametrize("kind", AS_LEVEL)
def test_every_source_gives_the_same_fit(kind, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    codes = rng.integers(25, size=300)
    levels = [None if code == 24 else AS_LEVEL[kind](code) for code in codes.tolist()]
    columns = {"y": rng.normal(size=300) + codes, "x": rng.normal(size=300), "t": rng.integers(5, size=300)}
    table = pa.table(columns | {"g": levels, "c": codes // 3})
    csv.write_csv(table, tmp_path / "rows.csv")
    parquet.write_table(table, tmp_path / "rows.parquet", row_group_size=70)
    monkeypatch.setattr(rows, "_PART_ROWS", 70)
    sources = [
        table,
        pl.from_arrow(table),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        table.set_column(3, "g", table["g"].dictionary_encode()),
        pa.Table.from_batches(table.to_batches(40)),
        tmp_path / "rows.csv",
        tmp_path / "rows.parquet",
    ]
    named = table.set_column(3, "g", pa.array([None if level is None else str(level) for level in levels]))
    dummies = fm.lm("y ~ x + g + factor(t)", named)
    clustered = fm.robust(fm.lm("y ~ x | g + t", named), cluster=["c", "t"]).se["x"]
    for source in sources:
        fit = fm.lm("y ~ x | g + t", source)
        close([fit.coef["x"], fit.se["x"]], [dummies.coef["x"], dummies.se["x"]])
        close(fm.robust(fit, cluster=["c", "t"]).se["x"], clustered)
        for other in table, tmp_path / "rows.csv":
            close(fit.predict(other), dummies.predict(named))
            assert fit.add_rows(other).rank == fit.rank


FEW = {"x": [1.0, 2, 4, 1, 3, 7], "y": [1.0, 3, 2, 5, 4, 9]}


def test_categories_that_are_all_missing():
    fit = fm.lm("y ~ x | g", FEW | {"g": list("aaabbb")})
    empty = pd.DataFrame(FEW).assign(g=pd.Categorical([None] * 6))
    assert np.isnan(fit.predict(empty)).all()
    assert fit.add_rows(empty).nobs == 6


def test_too_many_levels_to_match_across_types_are_refused(monkeypatch):
    fit = fm.lm("y ~ x | g", FEW | {"g": ["007"] * 3 + ["008"] * 3})
    numbers = FEW | {"g": [7] * 6}
    assert fit.add_rows(numbers).rank == fit.rank
    monkeypatch.setattr("fastmlr.data.identifiers._MOST_TO_MATCH", 1)
    with pytest.raises(fm.DataError, match="same type in both"):
        fit.add_rows(numbers)


def test_times_a_nanosecond_apart_are_two_levels():
    first = pd.DataFrame(FEW).assign(g=pd.Timestamp("2020-01-13").as_unit("ns"))
    fit = fm.lm("y ~ x | g", first)
    assert fit.add_rows(first.assign(g=first["g"] + pd.Timedelta(3, "ns"))).rank == fit.rank + 1


def rows_with(levels, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(size=12), "y": rng.normal(size=12), "g": levels * (12 // len(levels))})


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g", "y ~ x + g | floor(x / 99)"])
@pytest.mark.parametrize(
    "batches",
    [
        [["a", "b"], ["a ", "b"], ["a", "a "]],
        [["a ", "b"], ["a", "b"], ["b"], ["a", "a "], ["a"]],
        [["a", "b"], ["a ", " a"], ["a", "b"]],
    ],
)
def test_levels_that_later_rows_tell_apart_are_apart_in_all_the_rows(formula, batches):
    frames = [rows_with(levels, seed) for seed, levels in enumerate(batches)]
    fit = fm.lm(formula, frames[0])
    for frame in frames[1:]:
        fit = fit.add_rows(frame)
    whole = fm.lm(formula, pd.concat(frames, ignore_index=True))
    close(fit.residuals(), whole.residuals())
    close(fit.drop_rows(range(2, 22)).residuals(), whole.drop_rows(range(2, 22)).residuals(), atol=1e-12)


def test_levels_that_later_rows_tell_apart_in_groups():
    batches = [["a", "b"], ["a ", "b"], ["a", "a "]]
    frames = [rows_with(levels, seed).assign(k=[0] * 6 + [1] * 6) for seed, levels in enumerate(batches)]
    fits = fm.lm_many("y ~ x + g", frames[0], by="k").add_rows(frames[1]).add_rows(frames[2])
    close(fits.residuals(), fm.lm_many("y ~ x + g", pd.concat(frames), by="k").residuals())


@pytest.mark.parametrize("spelled", ["{} ", " {}", "{}\u00a0"])
def test_stray_spaces_match_among_any_number_of_levels(spelled):
    names = [*(f"firm {k}" for k in range(6000)), *map(str, range(6000)), "café"]
    rng = np.random.default_rng(0)
    tidy = pd.DataFrame({"x": rng.normal(size=24002), "y": rng.normal(size=24002), "g": names * 2})
    untidy = tidy.assign(g=[spelled.format(name.replace("é", "e\u0301")) for name in tidy["g"]])
    for fitted, other in (tidy, untidy), (untidy, tidy):
        fit = fm.lm("y ~ x | g", fitted)
        few = other.iloc[[5, 6007, 12000]]
        close(fit.predict(few), fit.fitted()[few.index])
        assert fit.add_rows(few.assign(g=[*few["g"][:2], "new "])).rank == fit.rank + 1


@pytest.mark.parametrize("kind", ["whole", "some fractions", "text", "date"])
@pytest.mark.parametrize("absorbed", ["g", "factor(g)", "g:t"])
def test_a_missing_absorbed_factor_can_be_a_level(kind, absorbed, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=90).tolist()
    columns = {"y": rng.normal(size=90) + codes, "x": rng.normal(size=90), "t": rng.integers(2, size=90)}
    table = pa.table(columns | {"g": [AS_LEVEL[kind](code) if code else None for code in codes]})
    csv.write_csv(table, tmp_path / "rows.csv")
    expected = fm.lm(f"y ~ x | {absorbed}", columns | {"g": codes})
    for source in table, table.to_pandas(), tmp_path / "rows.csv":
        fit = fm.lm(f"y ~ x | {absorbed}", source, missing="level")
        close([fit.coef["x"], fit.se["x"], fit.nobs], [expected.coef["x"], expected.se["x"], 90])
        close(fit.residuals(), expected.residuals(), atol=1e-12)
        assert fit.absorbed()["level"][-1].startswith("Missing")
        fit.save(tmp_path / "model.json")
        close(fm.load(tmp_path / "model.json").predict(table), expected.fitted())
        assert fit.add_rows(tmp_path / "rows.csv").rank == fit.rank
