import csv
import datetime
import decimal
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import fastmlr as fm
from tests.support import MOTOR, close

pytestmark = pytest.mark.process


@pytest.fixture
def files(run, tmp_path):
    run("fit", MOTOR, "claim_cost ~ power + region", "--save", tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("id;power;region;=note\n007;100;Coast;=1+1\n008;;Hills;-5\n009;-80;Coast;@x\n")
    return tmp_path / "m.json", tmp_path / "new.csv"


def csv_rows(text):
    return list(csv.reader(io.StringIO(text)))


def test_predictions_keep_their_rows_and_text_stays_text(run, files, tmp_path):
    expected = fm.load(files[0]).predict_interval(files[1])
    header, *rows = csv_rows(run("predict", *files).out)
    assert header == ["id", "power", "region", "'=note", "fit"]
    assert [row[:4] for row in rows] == [
        ["007", "100", "Coast", "'=1+1"],
        ["008", "", "Hills", "-5"],
        ["009", "-80", "Coast", "'@x"],
    ]
    close([row[4] or "nan" for row in rows], expected["fit"])

    out = run("predict", *files, "--interval", "prediction", "--json", "-o", tmp_path / "p.parquet").out
    written = parquet.read_table(tmp_path / "p.parquet")
    assert json.loads(out)["table"] == written.to_pylist()
    assert written["=note"][0].as_py() == "=1+1"
    close(written["upper"].to_pylist(), expected["upper"])


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_run_leaves_the_output_as_it_was(run, files, tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    output = tmp_path / "out.csv"
    output.write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    assert run("predict", *files, "-o", output).code != 0
    assert run("predict", *files, "-o", files[1]).code == 2
    assert output.read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.fixture
def doubling(tmp_path):
    """A saved model that predicts 2 x."""
    fm.lm("y ~ 0 + x", {"x": [1.0, 1.0], "y": [1.0, 3.0]}).save(tmp_path / "m.json")
    return tmp_path / "m.json"


@pytest.fixture
def predict_every_way(run, doubling, tmp_path):
    """Check the predictions for x = 1, 2 as CSV, JSON and Parquet. Gives the CSV's rows and the Parquet table."""

    def predict(*inputs):
        as_csv = run("predict", doubling, *inputs)
        assert as_csv.code == 0, as_csv.err
        rows = csv_rows(as_csv.out)[1:]
        close([row[-1] for row in rows], [2, 4])

        as_json = run("predict", doubling, *inputs, "--json", "-o", tmp_path / "out.parquet")
        assert as_json.code == 0, as_json.err
        documents = json.loads(as_json.out)["table"]
        close([list(document.values())[-1] for document in documents], [2, 4])
        written = parquet.ParquetFile(pa.BufferReader((tmp_path / "out.parquet").read_bytes())).read()
        close(written.columns[-1].to_pylist(), [2, 4])
        assert len(documents[0]) == written.num_columns == len(rows[0])
        return rows, written

    return predict


FAR = pa.array([2**31 - 1, None], pa.int32()).view(pa.date32())
INTERVAL = pa.month_day_nano_interval()

# Each column, and some of what its first cell must be in CSV.
UNUSED = {
    "bytes": (pa.array([b"caf\xe9", None]), r"caf\xe9"),
    "broken text": (pa.array([b"caf\xe9", b""]).view(pa.string()), r"caf\xe9"),
    "fixed bytes": (pa.array([b"\xff\x01", None], pa.binary(2)), r"\xff"),
    "bytes in a dictionary": (pa.array([b"\xff", None]).dictionary_encode(), r"\xff"),
    "view": (pa.array(["=1", None], pa.string_view()), "'=1"),
    "half floats": (pa.array(np.array([1.5, np.nan], np.float16)), "1.5"),
    "nulls": (pa.nulls(2), ""),
    "decimal": (pa.array([decimal.Decimal("-1.10"), None], pa.decimal256(50, 2)), "-1.10"),
    "list": (pa.array([[1, 2], None]), "1 + 2"),
    "list view": (pa.array([[1, 2], None], pa.list_view(pa.int8())), "1 + 2"),
    "struct": (pa.array([{"a": float("nan")}, None]), "nan"),
    "empty struct": (pa.array([{}, {}], pa.struct([])), "{}"),
    "map": (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), "k"),
    "union": (pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([7, 8]), pa.array(["a", "b"])]), "7"),
    "runs": (pa.RunEndEncodedArray.from_arrays([2], ["r"]), "r"),
    "bool8": (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([1, 0], pa.int8())), "true"),
    "uuid": (pa.ExtensionArray.from_storage(pa.uuid(), pa.array([b"\xff" * 16, None], pa.binary(16))), "ffffffff-"),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2))), "1.0"),
    "period": (pa.array(pd.period_range("2020-01", periods=2, freq="M")), "2020-01"),
    "bins": (pa.array(pd.interval_range(0, 2)), "(0, 1]"),
    "months": (pa.array([(13, 0, 0), None], INTERVAL), "13"),
    "duration": (pa.array([datetime.timedelta(seconds=5), None], pa.duration("s")), "5"),
    "nanoseconds": (pa.array([1, None], pa.time64("ns")), "00:00:00.000000001"),
    "far date": (FAR, "2147483647"),
    "far dates in a list": (pa.ListArray.from_arrays([0, 1, 2], FAR), "2147483647"),
    "endless time": (pa.array([2**63 - 1, None], pa.timestamp("us", "UTC")), "9223372036854775807"),
    "unknown zone": (pa.array([0, None], pa.timestamp("s", "Mars/Olympus")), "1970-01-01 00:00:00"),
}


@pytest.mark.parametrize("name", UNUSED)
def test_an_unused_column_of_any_type(predict_every_way, tmp_path, name):
    column, text = UNUSED[name]
    feather.write_feather(pa.table({"unused": column, "x": [1, 2]}), tmp_path / "new.arrow")
    rows, _ = predict_every_way(tmp_path / "new.arrow")
    assert text in rows[0][0]


def test_parquet_keeps_the_types_that_it_can_hold(predict_every_way, tmp_path):
    names = ["bytes", "decimal", "list", "struct", "far date"]
    table = pa.table({name: UNUSED[name][0] for name in names} | {"x": [1, 2]})
    parquet.write_table(table, tmp_path / "new.parquet")
    _, written = predict_every_way(tmp_path / "new.parquet")
    assert written.schema.types[:-1] == table.schema.types


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], ["a"]),
        ([1], [[1, 2]]),
        ([b"\xff"], ["a"]),
        ([2**63 - 1], [0.5]),
        ([-1], pa.array([2**64 - 1], pa.uint64())),
        ([None], [{"a": 1}]),
    ],
    ids=str,
)
def test_an_unused_column_whose_type_differs_between_files(predict_every_way, tmp_path, first, second):
    parquet.write_table(pa.table({"unused": first, "x": [1]}), tmp_path / "1.parquet")
    parquet.write_table(pa.table({"x": [2], "unused": second, "more": [True]}), tmp_path / "2.parquet")
    predict_every_way(tmp_path / "1.parquet", tmp_path / "2.parquet")


@pytest.mark.parametrize(
    "content",
    [
        b"a,a,x\n5,6,1\n7,8,2\n",
        b",fit,x\n5,6,1\n7,8,2\n",
        b"a,x\nCoast,1\nCOAST,2\n",
        b"a,x\n01/02/2020,1\n2020-13-45,2\n",
        b"a,x\n1e999,1\n#DIV/0!,2\n",
        b"a,x\nok,1\n" + b"long" * 30_000 + b",2\n",
    ],
    ids=lambda content: content[:12].decode(),
)
def test_an_unused_column_of_a_text_file(predict_every_way, tmp_path, content):
    (tmp_path / "new.csv").write_bytes(content)
    rows, _ = predict_every_way(tmp_path / "new.csv")
    assert rows == [[*given, row[-1]] for given, row in zip(csv_rows(content.decode())[1:], rows, strict=True)]


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
def test_unused_columns_of_one_name(predict_every_way, tmp_path, ending):
    table = pa.table([[5, 7], ["b", "c"], [1, 2]], names=["a", "a", "x"])
    write = parquet.write_table if ending == "parquet" else feather.write_feather
    write(table, tmp_path / f"new.{ending}")
    _, written = predict_every_way(tmp_path / f"new.{ending}")
    assert written.columns[:3] == table.columns


def test_a_file_with_no_rows(run, doubling, tmp_path):
    parquet.write_table(pa.table({"x": pa.array([], pa.float64())}), tmp_path / "new.parquet")
    assert "no rows" in run("predict", doubling, tmp_path / "new.parquet").err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe in another way")
def test_a_reader_that_stops_early_gets_no_traceback(doubling, tmp_path):
    parquet.write_table(pa.table({"x": np.arange(100_000.0)}), tmp_path / "new.parquet")
    command = [sys.executable, "-m", "fastmlr", "predict", doubling, tmp_path / "new.parquet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b'"x","fit"\n'
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_an_empty_row_keeps_its_place(run, doubling, tmp_path):
    (tmp_path / "new.csv").write_text("x,note\n1,a\n,\n\n2,b\n,\n")
    _, *rows = csv_rows(run("predict", doubling, tmp_path / "new.csv").out)
    assert [row[:2] for row in rows] == [["1", "a"], ["", ""], ["2", "b"], ["", ""]]
    close([row[2] or "nan" for row in rows], [2, np.nan, 4, np.nan])


def test_a_late_byte_that_is_not_text_stops_only_a_model_that_uses_its_column(run, doubling, tmp_path):
    path = tmp_path / "new.csv"
    path.write_bytes(b"x,note\n" + (b"1," + b"a" * 999 + b"\n") * 99 + b'3,"two\nlines"\n,\n2,caf\xe9\n')
    last = csv_rows(run("predict", doubling, path).out)[-1]
    assert last[1] == r"caf\xe9"
    close(last[2], 4)
    with pytest.raises(fm.DataError, match="encoding"):
        fm.lm("x ~ note", path)
