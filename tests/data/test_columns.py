"""Each type of column gives the numbers that it means, and memory that has changed is never trusted."""

import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import dataset, feather, parquet

import fastmlr as fm
from fastmlr.data.batches import Batch
from fastmlr.data.columns import as_column, kind_of, numbers
from fastmlr.data.frames import require_same_index
from tests.support import MOTOR, close, e, i, same_fit, u

Y = 1 + 2 * i + e


def values_of(given_values):
    column = as_column("x", given_values)
    return numbers("x", column, kind_of("x", column))


@given(st.integers(0, 10**6), st.sampled_from([(32, 9), (64, 15), (64, 18), (128, 10), (128, 38), (256, 70)]))
def test_decimals_are_rounded_once(seed, size):
    rng = np.random.default_rng(seed)
    bits, precision = size
    scale = int(rng.integers(0, precision + 1))
    n_digits = int(rng.integers(1, precision + 1))
    texts = ["".join(map(str, rng.integers(0, 10, n_digits))) for _ in range(50)]
    decimals = [Decimal(f"{rng.choice(['-', ''])}{text}e-{scale}") for text in texts]
    column = pa.array([None, None, *decimals], getattr(pa, f"decimal{bits}")(precision, scale))[1:]
    np.testing.assert_array_equal(values_of(column), [np.nan, *map(float, decimals)])


def test_durations_are_rounded_once():
    milliseconds = np.arange(-3000, 3000)
    for unit in "ms", "ns":
        assert (values_of(milliseconds.astype("m8[ms]").astype(f"m8[{unit}]")) == milliseconds / 1000).all()


RUNS = pa.RunEndEncodedArray.from_arrays([2, 3, 6], [1.5, None, 4.0])
INTERVALS = [pa.MonthDayNano([0, 2, 500_000_000]), None, pa.MonthDayNano([0, -1, 0])]
NOON = datetime.datetime(1970, 1, 2, 12)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (RUNS, [1.5, 1.5, np.nan, 4, 4, 4]),
        (RUNS[1:4], [1.5, np.nan, 4]),
        (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([7, 0, -1, None], pa.int8()))[1:], [0, 1, np.nan]),
        (pa.array(INTERVALS), [172_800.5, np.nan, -86_400]),
        (pl.Series([1, None, 10**30], dtype=pl.Int128), [1, np.nan, 1e30]),
        ([1, 10**30], [1, 1e30]),
        ([NOON.date(), NOON, None], [86_400, 129_600, np.nan]),
        ([NOON, NOON.date()], [129_600, 86_400]),
        (pd.Series([NOON.date(), pd.Timestamp(NOON), pd.NaT]), [86_400, 129_600, np.nan]),
        ([datetime.date(9999, 12, 31), datetime.date(1, 1, 1)], [2_932_896, -719_162]),
        (pa.array([2**31 - 1, 1 - 2**31, 5], pa.date32()), [np.inf, -np.inf, 5]),
        (pa.array([2**63 - 1, 1 - 2**63, 10**6], pa.timestamp("us")), [np.inf, -np.inf, 1]),
    ],
)
def test_rare_columns(column, values):
    np.testing.assert_array_equal(values_of(column), values)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([pa.MonthDayNano([1, 0, 0])] * 8), "months, which have no fixed length"),
        ([NOON.date(), 5] * 4, "not all numbers, all times or all text"),
        (pa.array([1, 2**31 - 1] * 4, pa.date32()), "infinite in row 1"),
        (np.arange(8).astype("m8[M]"), "no fixed length"),
        ([True, 2] * 4, "bool and int"),
        (pa.array([[1]] * 8), "has type list"),
    ],
)
def test_columns_that_are_refused(column, message):
    with pytest.raises(fm.DataError, match=message):
        fm.lm("y ~ x", {"y": Y, "x": column})


def test_runs_of_text():
    runs = pa.RunEndEncodedArray.from_arrays([3, 8], ["b", "a"])
    table = pa.table({"y": Y, "g": runs})
    for source in table, table.to_reader(3):
        close(fm.lm("y ~ 0 + g", source).coef, [Y[3:].mean(), Y[:3].mean()])


RARE = pd.DataFrame(
    {
        "y": Y,
        "quarter": pd.PeriodIndex(["2024Q1", "2023Q4", None, "2024Q1"] * 2, freq="Q"),
        "band": pd.IntervalIndex.from_tuples([(10, 20), (5, 10)] * 4),
    }
)


@pytest.mark.parametrize(("name", "level"), [("quarter", "2024Q1"), ("band", "(10, 20]")])
def test_periods_and_intervals_in_files(name, level, tmp_path):
    RARE.to_parquet(tmp_path / "a.parquet")
    RARE.to_feather(tmp_path / "a.feather")
    expected = fm.lm(f"y ~ {name}", RARE.astype({name: str}).where(RARE.notna()))
    for source in RARE, pa.table(RARE), *tmp_path.iterdir():
        fit = fm.lm(f"y ~ {name}", source)
        assert list(fit.coef) == ["Intercept", f"{name}[{level}]"]
        close(fit.fitted(), expected.fitted())


@pytest.mark.process
def test_imports_are_made_only_when_needed(tmp_path):
    RARE.to_parquet(tmp_path / "a.parquet")
    script = f"""
import sys, numpy, fastmlr as fm
fm.lm("y ~ x", dict(y=numpy.arange(3.0), x=numpy.ones(3)))
fm.lm("claim_cost ~ power + region", {str(MOTOR)!r})
print([name for name in ("pandas", "pyarrow.dataset", "pyarrow.compute", "pyarrow.fs") if name in sys.modules])
print(list(fm.lm("y ~ quarter", {str(tmp_path / "a.parquet")!r}).coef))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "['Intercept', 'quarter[2024Q1]']"]


def test_far_timestamps_as_spark_writes_them(tmp_path):
    ends = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1), NOON, NOON] * 2
    table = pa.table({"y": Y, "t": ends})
    parquet.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    seconds = [(end - datetime.datetime(1970, 1, 1)).total_seconds() for end in ends]
    for source in tmp_path, dataset.dataset(tmp_path):
        close(fm.lm("y ~ t", source).coef["t"], np.polyfit(seconds, Y, 1)[0])


def test_an_unused_column_never_stops_a_prediction(tmp_path):
    fit = fm.lm("y ~ x", {"y": Y, "x": u})
    table = pa.table({"nested": [{"a": [1]}] * 8, "x": u, "bytes": [b"\xff"] * 8})
    table = table.append_column("bytes", pa.array(u))
    feather.write_feather(table, tmp_path / "a.feather")
    (tmp_path / "a.csv").write_text("note,x,note,day\n" + "".join(f"a,{x},1,01/02/2024\n" for x in u))
    parquet.write_to_dataset(pa.table({"x": u, "day": ["01-02-2024"] * 8}), tmp_path / "parts", ["day"])
    objects = [object()] * 8
    frames = [
        table,
        table.to_reader(),
        {"odd": objects[:3], "x": u},
        pd.DataFrame({"odd": objects, "x": u}),
        pl.DataFrame({"odd": objects, "x": u}),
        pl.LazyFrame({"odd": objects, "x": u}),
    ]
    for new in *frames, *tmp_path.iterdir():
        close(fit.predict(new), fit.fitted())
    close(fm.lm("y ~ 1", {"y": Y}).predict({"odd": objects}), [Y.mean()] * 8)


def test_named_index_levels_are_columns_outside_the_dot():
    frame = pd.DataFrame({"y": Y, "x": u, "firm": list("ab") * 4, "year": i // 2})
    indexed = frame.set_index(["firm", "year"])
    same_fit(fm.lm("y ~ . + firm + year", indexed), fm.lm("y ~ .", frame))
    assert list(fm.lm("y ~ .", indexed).coef) == ["Intercept", "x"]
    assert list(fm.lm_many("y ~ x", indexed, by="firm")) == ["a", "b"]
    assert list(fm.lm_fit(indexed[["x"]], indexed["y"]).coef) == ["Intercept", "x"]
    same_fit(fm.lm("y ~ x", frame.rename_axis("x")), fm.lm("y ~ x", frame))


def test_series_whose_indexes_differ():
    frame = pd.DataFrame({"y": Y, "x": u})
    with pytest.raises(fm.DataError, match="index of 'y' differs from that of 'x'"):
        fm.lm("y ~ x", {"y": frame.y[::-1], "x": frame.x})
    with pytest.raises(fm.DataError, match="index of 'weights'"):
        require_same_index({"X": frame, "y": Y, "weights": frame.x.sort_values()})
    same_fit(fm.lm("y ~ x", {"y": frame.y, "x": u, "unused": frame.x[::-1]}), fm.lm("y ~ x", frame))


@pytest.mark.parametrize("changed", ["X", "y"])
def test_an_array_that_shrinks_after_the_fit(changed):
    arrays = {"X": np.column_stack([u, i]), "y": Y.copy()}
    fit = fm.lm_fit(**arrays)
    arrays[changed].resize((4, *arrays[changed].shape[1:]), refcheck=False)
    with pytest.raises(fm.DataError, match="rows"):
        fit.residuals()


def test_a_matrix_that_changes_its_shape_after_the_fit():
    X = np.column_stack([u, i])
    fit = fm.lm_fit(X, Y)
    X.resize((8, 1), refcheck=False)
    with pytest.raises(fm.DataError, match="changed"):
        fit.residuals()


def test_no_kernel_is_given_a_short_column():
    with pytest.raises(fm.DataError, match="'x' has 3 rows"):
        Batch({"x": u[:3]}, 8).pieces(("x",))


def test_arrow_memory_that_is_changed_through_numpy():
    response = Y.copy()
    fit = fm.lm("y ~ x", pa.table({"y": response, "x": u}))
    response[2] = 100
    with pytest.raises(fm.RowsUnavailableError, match="changed"):
        fit.drop_rows([2])
