"""Every kind of data gives the fit of the same numbers as plain NumPy columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, dataset, parquet

import fastmlr as fm
from tests.support import close, e, i, mixed_data, same_fit, take, u

DATA = mixed_data(0, 700, gaps=0.05)
TABLE = pa.table({name: pa.array(values, from_pandas=True) for name, values in DATA.items()})
Y = 1 + 2 * i + e


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


def written(write, path):
    write(TABLE, path)
    return path


SOURCES = {
    "table": lambda _: TABLE,
    "record batch": lambda _: TABLE.to_batches()[0],
    "dataset": lambda _: dataset.dataset(TABLE),
    "scanner": lambda _: dataset.dataset(TABLE).scanner(filter=dataset.field("w") > 0),
    "lazy frame": lambda _: pl.LazyFrame(TABLE).filter(pl.col("w") > 0),
    "stream": lambda _: OnlyAStream(),
    "lists": lambda _: TABLE.to_pydict(),
    "pandas": lambda _: pd.DataFrame(DATA),
    "pandas objects": lambda _: pd.DataFrame(DATA).astype(object),
    "pandas nullable": lambda _: pd.DataFrame(DATA).convert_dtypes(),
    "pandas on arrow": lambda _: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": lambda _: pd.DataFrame(DATA).astype({"g": "category"}),
    "pandas index in arrow": lambda _: pa.Table.from_pandas(pd.DataFrame(DATA, index=np.arange(700) ** 2)),
    "polars": lambda _: pl.DataFrame(TABLE),
    "polars categories": lambda _: pl.DataFrame(TABLE).cast({"g": pl.Categorical}),
    "dict of series": lambda _: {**dict(pd.DataFrame(DATA)), "g": pl.Series(DATA["g"])},
    "csv": lambda folder: written(csv.write_csv, folder / "data.csv"),
    "parquet": lambda folder: str(written(parquet.write_table, folder / "data.parquet")),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_sources(kind, tmp_path):
    source = SOURCES[kind](tmp_path)
    fit = fm.lm("y ~ . + scale(a):g", source, weights="w")
    expected = fm.lm("y ~ . + scale(a):g", DATA, weights="w")
    same_fit(fit, expected, 1e-12)
    close(fit.residuals(), expected.residuals(), atol=1e-12)
    close(fit.predict(source), expected.predict(DATA), atol=1e-12)
    same_fit(fit.drop_rows([1]), expected.drop_rows([1]), 1e-12)


@given(st.integers(0, 10**6), st.integers(0, 70), st.integers(20, 600), st.sampled_from([0.01, 0.3]))
def test_slices_have_offsets_in_the_bitmap(seed, offset, length, share):
    rng = np.random.default_rng(seed)
    x = rng.integers(-99, 99, 700, np.int16)
    y = rng.normal(size=700)
    missing = rng.random(700) < share
    table = pa.table({"y": y, "x": pa.array(x, mask=missing)}).slice(offset, length)
    rows = np.arange(offset, offset + length)
    complete = rows[~missing[rows]]
    expected = np.polyfit(x[complete], y[complete], 1)[::-1]
    for formula in "y ~ x", "y ~ I(x)":
        close(fm.lm(formula, table).coef, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", ">f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
def test_number_types(dtype):
    x = (u - 3 if np.dtype(dtype).kind != "u" else u * 28).astype(dtype)
    expected = np.polyfit(x.astype(float), Y, 1)[::-1]
    close(fm.lm("y ~ x", {"y": Y, "x": x}).coef, expected)
    close(fm.lm_fit(np.column_stack([x, x]).astype(dtype)[:, :1], Y).coef, expected)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (pa.array(np.int64(u) << 58), u * 2.0**58),
        (pa.array([decimal.Decimal(int(x)) / 4 for x in u]), u / 4),
        (pa.array(u > 5), u > 5),
        (u > 5, u > 5),
        (pa.array([datetime.date(1970, 1, 1 + int(x)) for x in u]), u),
        (pa.array(np.int64(u) * 86_400_000, pa.date64()), u),
        (np.int64(u).astype("M8[D]"), u),
        (np.int64(u).astype("M8[h]"), u * 3600),
        (pa.array(np.int64(u) * 1500, pa.timestamp("ms", "Asia/Tokyo")), u * 1.5),
        (pd.Series(pd.to_datetime(u, unit="s", utc=True)), u),
        (pd.Series(pd.arrays.SparseArray(u)), u),
        (pd.Series(pd.to_timedelta(u, "min")), u * 60),
    ],
)
def test_other_types_are_ordinary_predictors(column, values):
    close(fm.lm("y ~ x", {"y": Y, "x": column}).coef["x"], np.polyfit(values * 1.0, Y, 1)[0])


def test_the_storage_unit_of_time_changes_nothing():
    times = np.datetime64("2026-03-01T00:00:00.123456", "us") + np.int64(u) * np.timedelta64(3_600_000_007, "us")
    fit = fm.lm("y ~ t", {"y": Y, "t": times.astype("M8[ns]")})
    assert np.array_equal(fit.predict({"t": times}), fit.predict({"t": times.astype("M8[ns]")}))
    assert "t counts in seconds since 1970" in fit.summary()
    days = times.astype("M8[D]") + np.int64(i)
    by_day = fm.lm("y ~ t", {"y": Y, "t": days})
    close(by_day.predict({"t": days.astype("M8[s]")}), by_day.fitted())
    with pytest.raises(fm.DataError, match="'t' holds numbers, but the model needs timestamps"):
        fit.predict({"t": [1.0]})


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (list("bBaabBab"), "a b"),
        (pd.Categorical(list("bcaabcab"), categories=list("zcab")), "a b"),
        (pl.Series(list("bcaabcab"), dtype=pl.Enum(list("cba"))), "b a"),
        (pa.array(list("cbaabcab")).dictionary_encode(), "b c"),
        (pa.array([10, 9, 2, 2, 9, 10, 2, 9]).dictionary_encode(), "9 10"),
        (pd.Series(pd.PeriodIndex(["2024Q1", "2023Q4"] * 4, freq="Q")), "2024Q1"),
        (pd.cut(u, [0, 2, 7, 10]), "(2, 7] (7, 10]"),
    ],
)
def test_level_order(column, names):
    assert " ".join(name[2:-1] for name in fm.lm("y ~ g", {"y": Y, "g": column}).coef if name != "Intercept") == names


def test_a_dictionary_may_hold_a_null_or_a_repeat():
    chunk = pa.DictionaryArray.from_arrays([0, 1, 2, 3], ["a", None, "b", "a"])
    other = pa.DictionaryArray.from_arrays([0, None, 1, 1], ["b", "a", "b", None])
    column = pa.chunked_array([chunk, other])
    same_fit(fm.lm("y ~ g", {"y": Y, "g": column}), fm.lm("y ~ g", {"y": Y, "g": column.to_pylist()}))
    assert fm.lm("y ~ g", {"y": Y, "g": column}).nobs == 6


def test_a_large_dictionary_with_few_levels_in_use():
    column = pd.Categorical.from_codes([40_000, 7, -1, 7] * 2, [f"k{-k}" for k in range(50_000)])
    close(fm.lm("y ~ g", {"y": Y, "g": column}).coef["Intercept"], Y[1::2].mean())


def test_numbers_as_levels():
    fit = fm.lm("y ~ factor(k)", {"y": Y, "k": [1.0, 2.5, np.nan, 1, 2.5, -0.0, 0.0, 1]})
    assert (list(fit.coef), fit.nobs) == (["Intercept", "factor(k)[1]", "factor(k)[2.5]"], 7)
    close(fit.predict({"k": [1]}), [Y[[0, 3, 7]].mean()])


def test_too_many_levels():
    with pytest.raises(fm.DataError, match=r"over 10,000 columns.*'factor\(k\)' has"):
        fm.lm("y ~ factor(k)", {"y": np.zeros(200_000), "k": np.arange(200_000)})


def test_lm_fit():
    X = np.column_stack([DATA["a"], DATA["b"]])
    expected = fm.lm("y ~ 0 + a + b", DATA, weights="w")
    masked = np.ma.array(np.nan_to_num(X), mask=np.isnan(X))
    for matrix in X, X.tolist(), masked, pd.DataFrame(X), pl.DataFrame(X):
        fit = fm.lm_fit(matrix, DATA["y"][:, None], names=["a", "b"], intercept=False, weights=list(DATA["w"]))
        same_fit(fit, expected)
    close(fit.drop("a").predict(X[:3]), fit.drop("a").predict(take(DATA, slice(3))))
    with pytest.raises(fm.DataError, match="'X' has 700, 'y' has 8"):
        fm.lm_fit(X, Y)


def test_files_that_are_absent_changed_or_broken(tmp_path):
    path = tmp_path / "data.parquet"
    with pytest.raises(fm.DataError, match=r"data\.parquet"):
        fm.lm("y ~ a", path)
    fit = fm.lm("y ~ a", written(parquet.write_table, path))
    parquet.write_table(TABLE.slice(1), path)
    with pytest.raises(fm.RowsUnavailableError, match="changed"):
        fit.residuals()
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(fm.DataError, match=r"data\.parquet"):
        fm.lm("y ~ a", path)
    path.unlink()
    with pytest.raises(fm.RowsUnavailableError, match="gone"):
        fit.residuals()


def test_a_stream_is_not_consumed_by_a_refusal():
    reader = TABLE.to_reader()
    with pytest.raises(fm.DataError, match=r"poly\(b, 2\) needs a pass of its own"):
        fm.lm("y ~ poly(b, 2)", reader)
    assert reader.read_all().num_rows == 700
