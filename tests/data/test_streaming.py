"""Many files and streams give the in-memory fit, or an error that names the file."""

import gzip

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, feather, parquet

import fastmlr as fm
from tests.solve.test_invariance import ill_conditioned
from tests.support import close, exact_fit, mixed_data, same_fit, take

DATA = mixed_data(0, 1200, gaps=0.02) | {"k": np.arange(1200) % 7}
DATA["g"][-100:] = "a"  # the base level first appears in the last file
TABLE = pa.table({name: pa.array(values, from_pandas=True) for name, values in DATA.items()})
FORMULA = "y ~ scale(a) * g + poly(b, 3) + bs(c, df=5) + center(k)"


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, 33)


def write_gzipped(table, path):
    with gzip.open(path, "wb") as file:
        csv.write_csv(table, file, csv.WriteOptions(delimiter="\t"))


WRITERS = {
    "parquet": lambda table, path: parquet.write_table(table, path, row_group_size=40),
    "feather": lambda table, path: feather.write_feather(table, path, chunksize=40),
    "arrows": write_stream,
    "csv": csv.write_csv,
    "tsv.gz": write_gzipped,
}


def write_parts(folder, suffix):
    for k in range(12):
        part = TABLE.slice(100 * k, 100)
        if k % 2:  # another order, and another width
            part = part.select(part.column_names[::-1])
            part = part.set_column(0, "k", part["k"].cast(pa.int8()))
        WRITERS[suffix](part, folder / f"part-{k}.{suffix}")
    (folder / "_SUCCESS").touch()
    return folder


@pytest.mark.parametrize("suffix", WRITERS)
def test_folders_and_globs(suffix, tmp_path):
    expected = fm.lm(FORMULA, DATA, weights="w")
    for source in write_parts(tmp_path, suffix), f"{tmp_path}/*.{suffix}":
        fit = fm.lm(FORMULA, source, weights="w")
        same_fit(fit, expected, 1e-10)
    close(fit.residuals(), expected.residuals(), atol=1e-11)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "arrows", "tsv.gz"])
def test_a_bad_file_is_named(suffix, tmp_path):
    path = write_parts(tmp_path, suffix) / f"part-7.{suffix}"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(fm.DataError, match="part-7"):
        fm.lm("y ~ a", tmp_path)
    WRITERS[suffix](TABLE.drop_columns("a"), path)
    with pytest.raises(fm.DataError, match=r"part-7.*no column 'a'"):
        fm.lm("y ~ a", tmp_path)
    WRITERS[suffix](TABLE.drop_columns("a").append_column("a", TABLE["g"]), path)
    with pytest.raises(fm.DataError, match=r"categories in .*part-7"):
        fm.lm("y ~ a", tmp_path)


def test_a_fault_names_its_row_among_all_the_files(tmp_path):
    parquet.write_table(
        pa.table({"y": [1.0, 2.0], "a": [1.0, np.inf]}), write_parts(tmp_path, "parquet") / "part-99.parquet"
    )
    with pytest.raises(fm.DataError, match="infinite in row 1201 "):
        fm.lm("y ~ a", tmp_path)


def test_hive_partitions(tmp_path):
    table = TABLE.set_column(3, "g", pa.array([None if g == "a" else f"{g} &/" for g in DATA["g"]]))
    parquet.write_to_dataset(table, tmp_path, partition_cols=["k", "g"])
    same_fit(fm.lm("y ~ a + k + g", tmp_path), fm.lm("y ~ a + k + g", table), 1e-10)
    same_fit(fm.lm_many("y ~ a", tmp_path, by="k")[3], fm.lm("y ~ a", take(DATA, DATA["k"] == 3)), 1e-10)


@pytest.mark.parametrize("key", [DATA["k"] / 2, DATA["k"].astype("M8[D]")], ids=["fractions", "dates"])
def test_hive_keys_keep_their_meaning(key, tmp_path):
    table = TABLE.append_column("key", pa.array(key))
    parquet.write_to_dataset(table, tmp_path, partition_cols=["key"])
    same_fit(fm.lm("y ~ key", tmp_path), fm.lm("y ~ key", table), 1e-10)


def test_every_data_file_counts_and_they_must_share_units(tmp_path):
    for name, text in {"a.csv": "y,x\n1,10%\n2,30%\n", "_b.csv": "y,x\n3,50%\n", "~$a.csv": "locked"}.items():
        (tmp_path / name).write_text(text)
    assert fm.lm("y ~ x", tmp_path).nobs == fm.lm("y ~ x", f"{tmp_path}/*.csv").nobs == 3
    (tmp_path / "c.csv").write_text("y,x\n4,70\n")
    with pytest.raises(fm.DataError, match=r"in percent.*not in .*c\.csv"):
        fm.lm("y ~ x", tmp_path)


@pytest.mark.parametrize("condition", [1e3, 1e7, 1e10])
def test_a_one_shot_stream_beats_householder_qr(condition, monkeypatch):
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 17)
    X, y = ill_conditioned(1, 200, 5, condition)
    design = np.column_stack([y**0, X])
    exact = exact_fit(design, y)[0]
    Q, R = np.linalg.qr(design)
    fit = fm.lm("y ~ .", pa.table({"y": y} | {f"x{j}": X[:, j] for j in range(5)}).to_reader(17))
    ours = abs(fit.tidy()["estimate"] / exact - 1).max()
    householder = abs(np.linalg.solve(R, Q.T @ y) / exact - 1).max()
    assert ours <= min(householder, 1e-10)


def test_a_stream_that_fails_gives_no_fit():
    def batches():
        yield from TABLE.to_batches()
        raise OSError("the connection dropped")

    with pytest.raises(fm.DataError, match="connection dropped"):
        fm.lm("y ~ a", pa.RecordBatchReader.from_batches(TABLE.schema, batches()))


def test_long_reads_show_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fastmlr.progress.PATIENCE", 0)
    fm.lm("y ~ a", write_parts(tmp_path, "parquet"))
    assert "100 of 1,200 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), [1, 2**40]),
        ([1], [0.5], [1.0, 0.5]),
        ([2**63 - 1], [0.5], [str(2**63 - 1), "0.5"]),
        ([1], [[2]], ["1", "2"]),
        ([None], [[2]], [None, [2]]),
    ],
)
def test_files_are_written_out_under_one_schema(first, second, expected, tmp_path):
    parquet.write_table(pa.table({"a": first}), tmp_path / "1.parquet")
    parquet.write_table(pa.table({"a": second}), tmp_path / "2.parquet")
    assert pa.concat_tables(fm.read(tmp_path).tables())["a"].to_pylist() == expected


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv"])
def test_columns_of_one_name_are_both_written_out(suffix, tmp_path):
    table = pa.table([[1], [2]], names=["a", "a"])
    WRITERS[suffix](table, tmp_path / "twice")
    assert pa.concat_tables(fm.read(tmp_path / "twice").tables()).equals(table)
