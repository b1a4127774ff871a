"""Each window's results are those of `lm` on that window."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, parquet

import fastmlr as fm
from tests.many.support import messy_groups
from tests.support import close, exact_fit, mixed_data, take


@given(st.integers(0, 10**6), st.sampled_from([None, 15, 40]), st.sampled_from(["y ~ a + b", "y ~ 0 + b + g"]))
def test_rolling(seed, window, formula):
    data = mixed_data(seed, 150, gaps=0.03)
    table = fm.rolling(formula, pa.table(data).to_reader(), window=window, weights="w")
    assert len(table) == 150 and np.isnan(table["b"][: (window or 3) - 1]).all()
    for row in 39, 40, 97, 149:
        single = fm.lm(formula, take(data, slice(row + 1 - (window or row + 1), row + 1)), weights="w").coef
        close([table[name][row] for name in table], [single.get(name, np.nan) for name in table])


def test_rolling_neither_drifts_nor_remembers_a_huge_value():
    rng, n = np.random.default_rng(0), 1_000_000
    t, x = 1.7e9 + np.arange(n), rng.normal(size=n)
    y = x + rng.normal(size=n)
    x[[5, 1000]], y[2000], x[3000:3100] = 1e30, -1e25, 0.1
    table = fm.rolling("y ~ t + x", dict(y=y, t=t, x=x), window=50)
    for row in 55, 1050, 2050, 3150, n - 1:
        rows = slice(row - 49, row + 1)
        close(
            [table[name][row] for name in table],
            exact_fit(np.column_stack([t[rows] ** 0, t[rows], x[rows]]), y[rows])[0],
            1e-10,
        )
    assert np.isnan(table["x"][3049:3100]).all() and not np.isnan(table["t"][49:]).any()


def same_as_lm(table, row, formula, window, options):
    """The row itself is the last of its window."""
    single = fm.lm(formula, window, **options)
    names = table.columns[: table.columns.index("nobs")]
    assert set(single.coef) <= set(names)
    close([table[name][row] for name in names], [single.coef.get(name, np.nan) for name in names], 1e-8, 1e-10)
    close([table[f"se[{name}]"][row] for name in names], [single.se.get(name, np.nan) for name in names], 1e-8)
    expected = [single.nobs, single.sigma, single.r2, single.residuals(align=True)[-1]]
    close([table[name][row] for name in ("nobs", "sigma", "r2", "residual")], expected, 1e-8, 1e-10)


@pytest.mark.parametrize("window", [25, None, "20d"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequencies": "n", "where": "c > mid"}])
@pytest.mark.parametrize("formula", ["y ~ a + b + twice", "y ~ b * g + offset(c)", "y ~ 0 + g + h"])
def test_windows_within_groups_in_their_order(formula, options, window):
    data = messy_groups(len(formula))
    days = np.random.default_rng(0).integers(90, size=360)
    data["day"] = np.datetime64("2024-01-01") + days
    table = fm.rolling(formula, data, window=window, by="k", order="day", min_rows=12, statistics=True, **options)
    has_place = (data["c"] > data["mid"]) & (data["n"] > 0) if options else np.ones(360, bool)
    used = fm.lm(formula, data, **options).residuals(align=True)
    n_compared = 0
    for row in range(0, 360, 9):
        own = np.flatnonzero((data["k"] == data["k"][row]) & has_place)
        own = own[days[own].argsort(kind="stable")]
        if has_place[row] and window == "20d":
            own = own[(days[own] > days[row] - 20) & (days[own] <= days[row]) & (own != row)]
            own = np.append(own, row)
        elif has_place[row]:
            own = own[: own.tolist().index(row) + 1][-(window or 360) :]
        if has_place[row] and np.isfinite(used[own]).sum() >= 12:
            same_as_lm(table, row, formula, take(data, own), options)
            n_compared += 1
        else:
            assert np.isnan([table[name][row] for name in table if name != "nobs"]).all()
    assert n_compared > 10


@pytest.mark.parametrize("window", [60, 9000, None])
def test_many_stretches_and_the_thread_count(window):
    rng = np.random.default_rng(0)
    data = mixed_data(0, 90_000, gaps=0.01) | {"k": rng.zipf(1.5, 90_000) % 300, "t": rng.normal(size=90_000)}
    one, many = (
        fm.rolling("y ~ a + b", data, window=window, by="k", order="t", statistics=True, threads=threads)
        for threads in (1, 3)
    )
    assert np.array_equal(one["se[a]"], many["se[a]"], equal_nan=True)
    for key in 1, 2:
        own = np.flatnonzero(data["k"] == key)
        own = own[data["t"][own].argsort()]
        for stop in 9000, len(own) // 2 + 5000, len(own):
            same_as_lm(many, own[stop - 1], "y ~ a + b", take(data, own[stop - (window or stop) : stop]), {})


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ poly(b, 2) + scale(a) + g"])
def test_a_group_is_rolled_as_it_would_be_alone(formula):
    data = messy_groups(0)
    table = fm.rolling(formula, data, window=30, by="k", min_rows=20)
    for key in 4, 30, 100:
        alone = fm.rolling(formula, take(data, data["k"] == key), window=30, min_rows=20)
        for name in alone:
            close(table[name][data["k"] == key], alone[name], atol=1e-10)


def test_a_bad_value_or_a_group_that_cannot_be_fitted_stops_nothing():
    data = mixed_data(0, 61) | {"k": np.repeat(["bad", "empty", "fine", "one"], [20, 20, 20, 1])}
    data["w"][8] = 0
    data["y"][20:40] = np.nan
    table = fm.rolling("y ~ scale(a) + log(w)", data, window=5, by="k")
    has_result = np.flatnonzero(~np.isnan(table["log(w)"]))
    assert has_result.tolist() == [*range(4, 8), *range(13, 20), *range(44, 60)]
    assert "log(w) is not a finite number in row 8" in table.notes[1] and "scale(a) needs more" in table.notes[0]
    with pytest.raises(fm.DataError, match="in row 8"):
        fm.rolling("y ~ log(w)", data, window=5)
    with pytest.raises(fm.DataError, match="'y' is missing"):
        fm.rolling("y ~ a", data, window=5, by="k", missing="raise")


def test_a_perfect_window_and_a_constant_one():
    table = fm.rolling(
        "y ~ x", {"x": np.arange(8) / 10, "y": [0.1, 0.4, 0.7, 1, 1, 1, 1, 5]}, window=3, statistics=True
    )
    assert table["sigma"][[2, 3, 5, 6]].tolist() == [0] * 4 and table["sigma"][7] > 1
    close(table["r2"][[2, 5]], [1, np.nan])


DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in (9, 0, 1, 3, 4, 8, 5)]
STAMPS = pd.to_datetime(DAYS)


@pytest.mark.parametrize("window", ["4d", "96h", datetime.timedelta(4), pd.Timedelta("4D"), np.timedelta64(4, "D")])
@pytest.mark.parametrize(
    "days",
    [DAYS, [str(day) for day in DAYS], STAMPS.as_unit("ns"), STAMPS.tz_localize("Asia/Tokyo"), STAMPS - STAMPS[1]],
)
def test_every_way_to_give_times(days, window):
    data = pd.DataFrame({"y": np.arange(7.0), "day": days})
    table = fm.rolling("y ~ .", data, window=window, order="day", statistics=True)
    assert table["nobs"].tolist() == [2, 1, 2, 3, 3, 2, 3]


def test_calendar_months_and_a_missing_time_in_a_file(tmp_path):
    ends = [*pd.date_range("2023-11-30", periods=8, freq="ME").date, None]
    csv.write_csv(pa.table({"y": np.arange(9.0), "month": ends}), tmp_path / "months.csv")
    table = fm.rolling("y ~ 1", tmp_path / "months.csv", window="3mo", order="month")
    close(table["Intercept"], [0, 0.5, 1, 2, 3, 4, 5, 6, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "60d"}, "needs order="),
        ({"window": "60m", "order": "b"}, "units are ms, s, min"),
        ({"window": "60d", "order": "b"}, "'b' has none"),
        ({"window": 0}, "window"),
        ({"window": 1}, "cannot determine"),
        ({"window": 5, "min_rows": 6}, "only 5 rows"),
        ({"window": 5, "order": "when"}, "no column 'when'"),
        ({"window": 5, "order": ["b"]}, "name of a column"),
        ({"window": 5, "order": "text"}, "would sort wrongly"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.rolling("y ~ a", mixed_data(0, 20) | {"text": ["31/01/2024", "01/02/2024"] * 10}, **options)


@pytest.mark.parametrize("call", [lambda *given: fm.rolling(*given, window=9), fm.lm_many])
def test_absorbed_effects_are_refused_by_name(call):
    with pytest.raises(fm.FormulaError, match="Only lm absorbs"):
        call("y ~ a | g", mixed_data(0, 20))


def test_files_that_store_their_columns_in_different_types(tmp_path):
    data = mixed_data(0, 80) | {"day": np.datetime64("2024-01-01") + np.arange(80)}
    data["b"] = data["b"].round()
    table = pa.table(data)
    other_types = {"b": pa.int16(), "g": pa.dictionary(pa.int32(), pa.string()), "day": pa.timestamp("ms")}
    first = {name: table[name][:40].cast(other_types.get(name, table[name].type)) for name in data}
    parquet.write_table(pa.table(first), tmp_path / "0.parquet")
    parquet.write_table(table[40:], tmp_path / "1.parquet")
    from_files, expected = (fm.rolling("y ~ b", each, by="g", order="day", window="30d") for each in (tmp_path, data))
    close(from_files["b"], expected["b"])
