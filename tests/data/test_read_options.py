"""Each guess about a typed file can be overruled, and what stays in doubt is refused."""

import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastmlr as fm
from fastmlr.data.columns import CATEGORICAL, numbers
from fastmlr.data.levels import encode
from tests.support import close


@pytest.fixture
def file(tmp_path):
    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


def column(source, name="x"):
    """Its kind, and its numbers or labels."""
    (kind,), batches = source.scan((name,))
    values = []
    for batch in batches:
        if kind in CATEGORICAL:
            encoded = encode(batch.column(name), kind)
            labels = [*encoded.levels, None]
            values += [labels[code] for code in encoded.whole_codes(-1)]
        else:
            values += [None if np.isnan(value) else value for value in numbers(name, batch.column(name), kind)]
    return kind, values


def test_header_and_skip(file):
    assert column(fm.read(file("1,2\n3,4\n"), header=False), "V2") == ("float64", [2, 4])
    assert column(fm.read(file("\ufeff1,2\n3,4\n"), header=["x", "y"])) == ("float64", [1, 3])
    assert column(fm.read(file("x,2020\nname,unit\nb,c\n"), header=True)) == ("text", ["name", "b"])
    notes = 'Costs; "as\r\nfirst;given;here\r\n\r\n'
    assert column(fm.read(file(notes + "y,x\r\n1,2\r\n"), skip=2)) == ("float64", [2])
    assert column(fm.read(file(notes + "y,x\r\n1,2\r\n"), skip=4, header=["x", "z"])) == ("float64", [1])
    with pytest.raises(fm.DataError, match="In line 6, 'z'"):
        column(fm.read(file(notes + "y,x\r\n1,2\r\n1,z\r\n1,3\r\n"), skip=3))
    with pytest.raises(fm.DataError, match="3 names, but the rows have 2"):
        fm.read(file("1,2\n"), header=["a", "b", "c"])
    with pytest.raises(fm.DataError, match="empty after line 5"):
        fm.read(file("y,x\n1,2\n"), skip=5)


MARCH_5 = (datetime.date(2024, 3, 5) - datetime.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("cells", "options", "kind", "values"),
    [
        ("007 7.0", {"types": {"x": "text"}}, "text", ["007", "7.0"]),
        ("007 7.0", {"types": {"x": str}}, "text", ["007", "7.0"]),
        ('"007" "010"', {"types": {"x": "number"}}, "float64", [7, 10]),
        ("1 FALSE NA", {"types": {"x": "boolean"}}, "boolean", [1, 0, None]),
        ("2024-03-05", {"types": {"x": "timestamp"}}, "timestamp", [MARCH_5 * 86_400]),
        ("2024-03-05T12:00", {"types": {"x": "date"}}, "date", [MARCH_5 + 0.5]),
        ("05/03/2024", {"date_format": "%d/%m/%Y"}, "date", [MARCH_5]),
        ("03/05/24", {"date_format": "%m/%d/%y"}, "date", [MARCH_5]),
        ("20240305", {"date_format": "%Y%m%d"}, "date", [MARCH_5]),
        ("202435", {"date_format": "%Y%m%d"}, "float64", [202_435]),
        ("2024-03-05", {"date_format": "%d/%m/%Y"}, "date", [MARCH_5]),
        ("25:30", {"date_format": "%M:%S"}, "duration", [1530]),
        ("25:30", {"types": {"x": "duration"}}, "duration", [91_800]),
        ("36:15:00 -0:00:01.5 08:00:00", {}, "duration", [130_500, -1.5, 28_800]),
        ("1:5 26:30 31:35", {}, "text", ["1:5", "26:30", "31:35"]),
        ("P1DT2H PT90M -PT0.5S", {}, "duration", [93_600, 5400, -0.5]),
        ("9999-12-31 0001-01-01", {}, "date", [2_932_896, -719_162]),
        ("2024-03-05 2024-03-05T00:00:30", {}, "timestamp", [MARCH_5 * 86_400, MARCH_5 * 86_400 + 30]),
    ],
)
def test_types_and_formats(cells, options, kind, values, file):
    path = file("y,x\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    assert column(fm.read(path, **options)) == (kind, values)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["25:30", "31:10"], {}, "hours and minutes, minutes and seconds, or a category"),
        (["3 days", "7 days"], {}, "a duration or a category"),
        (["2024-03-05", "2024-03-06", "infinity"], {}, "'infinity' in column 'x' is not a date"),
        (["2024-03-05", "2024-03-06", "12024-03-06"], {}, "'12024-03-06' in column 'x' is not a date"),
        (["03/05/2024", "13/05/2024"], {"date_format": "%m/%d/%Y"}, "line 3.*does not follow the date format"),
        (["a", "b"], {"types": {"x": "number"}}, "'a' in column 'x' is not a number"),
        (["a", "b"], {"types": {"x": "date"}}, "'a' in column 'x' is not a date"),
        (["1", "2"], {"types": {"z": "date"}}, "no column 'z'"),
    ],
)
def test_cells_that_are_refused(cells, options, message, file):
    path = file("y,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    with pytest.raises(fm.DataError, match=message):
        column(fm.read(path, **options))


def test_durations_as_pandas_and_excel_write_them(tmp_path):
    seconds = [-3600, 90, 200_000.5, 86_400]
    lengths = [datetime.timedelta(seconds=each) for each in seconds]
    rows = [["y", "x"], *([1, length] for length in lengths)]
    pd.DataFrame({"y": 1, "x": lengths}).to_csv(tmp_path / "pandas.csv", index=False)
    with (tmp_path / "python.csv").open("w", newline="") as out:
        csv.writer(out).writerows(rows)
    workbook(tmp_path / "a.xlsx", rows)
    for path in tmp_path.iterdir():
        assert column(fm.read(path)) == ("duration", seconds)


@pytest.mark.parametrize(
    "options",
    [
        {"spellings": "fold"},
        {"header": 2},
        {"header": "x"},
        {"skip": -1},
        {"types": ["x"]},
        {"types": {"x": "complex"}},
        {"date_format": "dd/mm/yyyy"},
        {"date_format": "%Q"},
        {"quote": "'"},
        {"sep": ",,"},
        {"encoding": "none"},
    ],
    ids=str,
)
def test_bad_options(options, file):
    with pytest.raises(fm.FastmlrError, match=r"must be|no encoding"):
        fm.read(file("y,x\n1,2\n"), **options)


def test_types_for_partitions_but_not_for_parquet_columns(tmp_path):
    parquet.write_to_dataset(pa.table({"y": [1.0, 2], "x": ["01", "10"]}), tmp_path, ["x"])
    assert column(fm.read(tmp_path)) == ("text", ["01", "10"])
    assert column(fm.read(tmp_path, types={"x": "number"})) == ("float64", [1, 10])
    with pytest.raises(fm.FastmlrError, match="declares the type of 'y'"):
        fm.read(tmp_path, types={"y": "text"})


@pytest.mark.parametrize("separator", ["\t", ","])
def test_quotes_that_would_swallow_rows(separator, file):
    notes = ["ok", '"wide', "ok", 'pipe 12"', "ok"]
    path = file("".join(f"{y}{separator}{note}\n" for y, note in [("y", "x"), *enumerate(notes)]))
    with pytest.raises(fm.DataError, match=r"line 3, a quote opens a cell.*quote=False"):
        column(fm.read(path))
    assert column(fm.read(path, quote=False)) == ("text", notes)
    assert column(fm.read(path, quote=True), "y") == ("float64", [0, 1, 4])


def test_an_address_over_two_lines_is_one_cell(file):
    assert column(fm.read(file('x,address\n1,"Mill House\nLeeds, UK"\n2,none\n'))) == ("float64", [1, 2])


@pytest.mark.parametrize("row", [0, 30])
@pytest.mark.parametrize("cell", ["w" * 300_000, '"' + "some, words\n" * 30_000 + '"'], ids=["bare", "quoted"])
def test_long_cells(row, cell, file):
    limit = csv.field_size_limit()
    path = file("x,note,y\n" + "".join(f"{k},{cell if k == row else 'short'},1\n" for k in range(40)))
    assert column(fm.read(path)) == ("float64", list(range(40)))
    assert csv.field_size_limit() == limit


def workbook(path, rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return fm.read(path)


def test_merged_cells_fill_their_range(tmp_path):
    heading = [["Costs by town"], ["town", "cost"], [None, "a", "b"]]
    rows = [["Ås", 1, 2], [None, 3], ["Oslo", 5, 6], [], ["Bodø", 7, 8]]
    merged = ["A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A6:A7", "B6:B7", "C6:C7"]
    source = workbook(tmp_path / "a.xlsx", heading + rows, *merged)
    assert column(source, "town") == ("text", ["Ås", "Ås", "Oslo", None, "Bodø"])
    assert column(source, "b") == ("float64", [2, 3, 6, None, 8])


def test_error_cells_follow_the_rule_for_text_files(tmp_path):
    source = workbook(tmp_path / "a.xlsx", [["y", "x"], [1, 1], ["#N/A", 2], [3, "#DIV/0!"], [4, 4]])
    assert column(source, "y") == ("float64", [1, None, 3, 4])
    with pytest.raises(fm.DataError, match="line 4, '#DIV/0!' in column 'x'"):
        column(source)


def test_a_workbook_that_is_saved_again(tmp_path):
    for slope in 2, 3:
        source = workbook(tmp_path / "a.xlsx", [["y", "x"], [0, 0], [slope, 1], [2 * slope, 2]])
        close(fm.lm("y ~ x", source).coef["x"], slope)
