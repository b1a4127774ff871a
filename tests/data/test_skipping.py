"""A source passes over the row groups and partitions that a filter rules out, and counts their rows."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

import fastmlr as fm
from fastmlr.data.opening import open_source

ROWS = np.arange(1000)
TABLE = pa.table({"row": ROWS, "part": ROWS // 100})


def has_value(name, value):
    def may_hold(extremes):
        if name not in extremes:
            return True
        least, greatest = extremes[name].to_pylist()
        return least <= value <= greatest

    return may_hold


def rows_read(sources):
    """The rows that these sources give, having checked each one's position, and how many they account for."""
    position = 0
    found = []
    for source in sources:
        for batch in source.scan(("row", "part"))[1]:
            position += batch.n_skipped
            rows = batch.column("row").to_pylist()
            assert rows == list(range(position, position + batch.n_rows))
            position += batch.n_rows
            found += rows
    return found, position


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("skipping")
    parquet.write_table(TABLE, folder / "one.parquet", row_group_size=25)
    parquet.write_to_dataset(TABLE, folder / "parts", ["part"], row_group_size=25, use_threads=False)
    return folder


@pytest.mark.parametrize("place", ["one.parquet", "parts"])
@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [("part", 3, range(300, 400)), ("row", 0, range(25)), ("row", 999, range(975, 1000)), ("part", 77, [])],
)
def test_only_what_may_hold_is_read(place, name, value, wanted, folder):
    for data in folder / place, dataset.dataset(folder / place, partitioning="hive"):
        source = open_source(data).skipping(has_value(name, value))
        assert rows_read([source]) == rows_read(source.parts(50)) == (list(wanted), 1000)


def test_a_tenth_of_the_partitions_is_a_tenth_of_the_reading(folder, monkeypatch):
    source = open_source(folder / "parts")
    opened = []

    def open_and_count(path):
        opened.append(path)
        return pa.memory_map(path)

    monkeypatch.setattr("pyarrow.OSFile", open_and_count)
    rows_read([source])
    assert len(opened) == 10
    rows_read([source.skipping(has_value("part", 3))])
    assert len(opened) == 11 and "part=3" in opened[-1]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0.1, 0.7], pa.float32()),
        pa.array([1, 2**64 - 1], pa.uint64()),
        pa.array([-5, 7], pa.int8()),
        pa.array([False, True]),
        pa.array([Decimal("-0.35"), Decimal("1.10")]),
        pa.array(["Zebra", "Ås"]),
        pa.array(["a", "b"]).dictionary_encode(),
        pa.array([datetime.date(1969, 1, 1), datetime.date(9999, 1, 1)]),
        pa.array([0, 86_400_000], pa.date64()),
        pa.array([1, 2], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([1000, 2000], pa.timestamp("ns")),
    ],
    ids=lambda column: str(column.type),
)
def test_bounds_are_the_columns_own_values(column, tmp_path):
    shuffled = column.take([1, None, 0])
    parquet.write_table(pa.table({"nested": [{"x": 1}] * 3, "x": shuffled}), tmp_path / "a.parquet")
    seen = {}
    list(open_source(tmp_path / "a.parquet").skipping(lambda extremes: not seen.update(extremes)).scan(("x",))[1])
    assert list(seen) == ["x"]
    assert seen["x"].to_pylist() == column.to_pylist()


def test_nothing_is_skipped_without_statistics_or_a_count_of_rows(tmp_path):
    parquet.write_table(TABLE, tmp_path / "a.parquet", row_group_size=25, write_statistics=False)
    dataset.write_dataset(TABLE, tmp_path / "ipc", format="ipc", partitioning=["part"], partitioning_flavor="hive")
    for data in tmp_path / "a.parquet", tmp_path / "ipc", TABLE:
        assert rows_read([open_source(data).skipping(has_value("part", 3))]) == (list(ROWS), 1000)


@pytest.mark.parametrize(
    ("condition", "wanted"),
    [("part == 3", ROWS // 100 == 3), ("row >= 950 | part < 1 & row < 50", (ROWS >= 950) | (ROWS < 50))],
)
def test_a_filter_that_keeps_a_tenth_decodes_a_tenth(condition, wanted, folder, monkeypatch):
    decoded = []
    iter_batches = parquet.ParquetFile.iter_batches

    def counting(file, size, groups, *arguments, **options):
        decoded.extend(file.metadata.row_group(group).num_rows for group in groups)
        return iter_batches(file, size, groups, *arguments, **options)

    monkeypatch.setattr(parquet.ParquetFile, "iter_batches", counting)
    for place in "one.parquet", "parts":
        decoded.clear()
        fit = fm.lm("row ~ 1", folder / place, where=condition)
        assert sum(decoded) == 100
        assert fit.coef["Intercept"] == pytest.approx(ROWS[wanted].mean())
