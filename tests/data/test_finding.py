"""A folder, glob, list or URI gives exactly the table's rows, or an error."""

import gzip
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv, dataset, feather, fs, parquet

import fastmlr as fm
from tests.support import same_fit

ROWS = np.arange(12)
TABLE = pa.table({"y": np.sin(ROWS), "x": ROWS * 1.0, "year": 2020 + ROWS // 4})
FIT = fm.lm("y ~ x + year", TABLE)


@pytest.fixture
def folder(tmp_path):
    parquet.write_to_dataset(TABLE, tmp_path / "table", ["year"], basename_template="part-{i}.parquet")
    return tmp_path / "table"


def put(path, write=parquet.write_table, table=TABLE):
    path.parent.mkdir(parents=True, exist_ok=True)
    write(table, path)
    return path


def ways_to_name(folder):
    return [folder, f"{folder}/*", f"{folder}/**", f"{folder}/**/*", f"{folder}/*/*", [folder], folder.as_uri()]


def test_what_writers_leave_behind_is_not_data(folder):
    for name in [
        "_temporary/0/year=2020/part-0.parquet",
        ".hive-staging/part-0.parquet",
        "year=2020/.part-0.parquet.crc",
        "year=2020/._part-0.parquet",
        "year=2020/part-1.parquet.tmp",
        "year=2020/part-1.parquet._COPYING_",
        "year=2020/part-1.parquet.inprogress",
        "year=2020/part-0.parquet~",
        "_metadata",
        "_common_metadata",
    ]:
        put(folder / name)
    for name in "_SUCCESS", "README", "README.txt", "year=2020_$folder$":
        (folder / name).write_text("not data")
    for source in *ways_to_name(folder), f"{folder}/**/*.parquet":
        same_fit(fm.lm("y ~ x + year", source), FIT)
    (folder / "notes.md").write_text("not data")
    same_fit(fm.lm("y ~ x + year", folder), FIT)


def test_a_parquet_file_that_other_tools_would_hide(folder):
    put(folder / "year=2020" / "_part.parquet")
    with pytest.raises(fm.DataError, match=r"_part\.parquet may be part of the table"):
        fm.lm("y ~ x", folder)


def test_a_key_that_begins_with_an_underscore(tmp_path):
    parquet.write_to_dataset(TABLE.rename_columns(["y", "x", "_year"]), tmp_path, ["_year"])
    assert fm.lm("y ~ _year", tmp_path).nobs == 12


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather, csv.write_csv])
def test_files_with_no_ending(write, tmp_path):
    put(tmp_path / "000000_0", write, TABLE[:5])
    put(tmp_path / "000001_0.1", write, TABLE[5:])
    (tmp_path / "000002_0").touch()
    same_fit(fm.lm("y ~ x + year", tmp_path), FIT)


@pytest.mark.parametrize("name", ["data", "data.csv", "data.parquet.gz", "data.snappy"])
def test_parquet_is_known_by_its_content(name, tmp_path):
    for source in put(tmp_path / "draft").rename(tmp_path / name), tmp_path:
        same_fit(fm.lm("y ~ x + year", source), FIT)


def test_a_header_that_begins_as_parquet_does(tmp_path):
    (tmp_path / "a.csv").write_text("PAR1,PAR2\n1,2\n")
    assert fm.read(tmp_path / "a.csv").names == ("PAR1", "PAR2")


def test_empty_parts(tmp_path):
    put(tmp_path / "parquet" / "b.parquet")
    pd.DataFrame().to_parquet(tmp_path / "parquet" / "a.parquet")
    pd.DataFrame({"y": [], "x": []}, dtype=str).to_parquet(tmp_path / "parquet" / "c.parquet")
    text = put(tmp_path / "csv" / "b.csv", csv.write_csv).parent
    for name, content in {"a.csv": b"", "c.csv": b"\n", "d.csv": b"y,x\n", "e.csv.gz": gzip.compress(b"")}.items():
        (text / name).write_bytes(content)
    for source in tmp_path.iterdir():
        same_fit(fm.lm("y ~ x + year", source), FIT)
    (tmp_path / "parquet" / "cut short.parquet").touch()
    with pytest.raises(fm.DataError, match="cut short"):
        fm.lm("y ~ x", tmp_path / "parquet")


needs_links = pytest.mark.skipif(os.name == "nt", reason="making a link needs a privilege")


@needs_links
def test_links_are_followed(folder):
    elsewhere = (folder / "year=2021").rename(folder.parent / "elsewhere")
    (folder / "year=2021").symlink_to(elsewhere)
    for source in ways_to_name(folder):
        same_fit(fm.lm("y ~ x + year", source), FIT)


@needs_links
@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        ("year=2023", "unmounted", "link to something that is not there"),
        ("year=2020/more.parquet", "gone.parquet", "link to something that is not there"),
        ("latest", "year=2022", "same file, through a link"),
        ("year=2020/up", "..", "link back to"),
    ],
)
def test_links_that_would_lose_or_repeat_rows(link, target, message, folder):
    (folder / link).symlink_to(target)
    for source in folder, f"{folder}/**/*.parquet":
        with pytest.raises(fm.DataError, match=message):
            fm.lm("y ~ x", source)


def test_a_folder_that_cannot_be_read(folder):
    locked = folder / "year=2021"
    locked.chmod(0)
    try:
        if os.access(locked, os.R_OK):
            pytest.skip("this user can read any folder")
        for source in folder, f"{folder}/*/*.parquet":
            with pytest.raises(fm.DataError, match="year=2021: Permission denied"):
                fm.lm("y ~ x", source)
    finally:
        locked.chmod(0o700)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("_delta_log/0.json", "Delta table.*to_pyarrow_dataset"),
        ("metadata/v1.metadata.json", "Iceberg table.*scan_iceberg"),
        (".hoodie/hoodie.properties", "Hudi table.*read_snapshot"),
    ],
)
def test_tables_that_keep_replaced_files(marker, message, folder):
    (folder / marker).parent.mkdir()
    (folder / marker).write_text("{}")
    for source in *ways_to_name(folder), folder.parent, folder / "year=2020", f"{folder}/year=2020/*.parquet":
        with pytest.raises(fm.DataError, match=message):
            fm.lm("y ~ x", source)


def test_the_call_that_reads_a_delta_table(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for mode in "error", "overwrite":
        deltalake.write_deltalake(tmp_path, TABLE, mode=mode, partition_by=["year"])
    same_fit(fm.lm("y ~ x + year", deltalake.DeltaTable(tmp_path).to_pyarrow_dataset()), FIT)


def test_a_list_of_paths_keeps_its_order_and_its_partitions(folder):
    paths = sorted(folder.glob("*/*.parquet"), reverse=True)
    listed = [str(paths[0]), paths[1], paths[2].parent]
    fit = fm.lm("y ~ x + year", listed)
    same_fit(fit, FIT)
    np.testing.assert_allclose(fit.predict(listed), FIT.fitted().reshape(3, 4)[::-1].ravel(), atol=1e-9)
    with pytest.raises(fm.DataError, match=r"absent\.parquet"):
        fm.lm("y ~ x", [paths[0], folder / "absent.parquet"])
    with pytest.raises(fm.DataError, match="empty"):
        fm.read([])


def test_relative_paths_and_names_that_look_like_globs(tmp_path, monkeypatch):
    put(tmp_path / "costs [2024]" / "a[1].parquet")
    monkeypatch.chdir(tmp_path / "costs [2024]")
    for source in ".", "*.parquet", "a[1].parquet", "../costs [2024]/*.parquet", "../*/a*", tmp_path / "costs [2024]":
        same_fit(fm.lm("y ~ x + year", source), FIT)
    for source in "*.csv", "absent/*.parquet":
        with pytest.raises(fm.DataError, match="no data files"):
            fm.read(source)


def test_a_damaged_page(tmp_path):
    path = tmp_path / "a.parquet"
    parquet.write_table(TABLE, path, write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(np.float64(7).tobytes(), np.float64(8).tobytes(), 1))
    for source in path, tmp_path, dataset.dataset(path):
        with pytest.raises(fm.DataError, match="checksum"):
            fm.lm("y ~ x", source)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.sav", b"$FL2@(#) SPSS", "an SPSS file.*read_spss"),
        ("a.DTA", b"r\x02\x01\0", "a Stata file.*read_stata"),
        ("export", b"<stata_dta><header>", "a Stata file"),
        ("a.sas7bdat.gz", b"\x1f\x8b", "a SAS file"),
        ("a.rds", b"\x1f\x8b", "an R data file"),
        ("a.json", b'[{"y": 1, "x": 2}]', "a JSON file"),
        ("a.csv.zip", b"PK\x03\x04", "unpacked first"),
    ],
)
def test_other_formats_are_named(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    for source in tmp_path / name, f"{tmp_path}/*":
        with pytest.raises(fm.DataError, match=message):
            fm.lm("y ~ x", source)


SECRET = "wJalr-not-a-real-secret"


@pytest.fixture(scope="module")
def s3():
    """uri(path), for a server on this machine that holds the bucket `claims`. The client is told to look only there."""
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        settings = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"

        def uri(path):
            return f"s3://test-key-id:{SECRET}@{path}?{settings}"

        bucket, _ = fs.FileSystem.from_uri(uri("claims") + "&allow_bucket_creation=true")
        bucket.create_dir("claims")
        parquet.write_to_dataset(TABLE, "claims/table", ["year"], filesystem=bucket)
        with bucket.open_output_stream("claims/one.csv.gz") as stream:
            csv.write_csv(TABLE, stream)
        with bucket.open_output_stream("claims/broken.parquet") as stream:
            stream.write(b"PAR1")
        yield uri
        server.stop()


@pytest.mark.process
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("path", ["claims/table/", "claims/table/*/*.parquet", "claims/one.csv.gz"])
def test_s3(path, s3):
    fit = fm.lm("y ~ x + year", s3(path))
    same_fit(fit, FIT)
    np.testing.assert_allclose(fit.residuals(), FIT.residuals(), atol=1e-9)
    assert SECRET.encode() not in pickle.dumps(fit)


@pytest.mark.process
@pytest.mark.filterwarnings("default")
def test_s3_from_many_threads_and_after_ctrl_c(s3, interrupt):
    source = fm.read(s3("claims/table/"))
    with pytest.raises(KeyboardInterrupt):
        interrupt(0.02)
        for _ in range(100):
            fm.lm("y ~ x + year", s3("claims/table/"))
    with ThreadPoolExecutor(4) as pool:
        for fit in pool.map(lambda data: fm.lm("y ~ x + year", data), [source, s3("claims/table/")] * 2):
            same_fit(fit, FIT)


@pytest.mark.process
@pytest.mark.filterwarnings("default")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_s3_after_a_fork(s3):
    fit = fm.lm("y ~ x + year", s3("claims/table/"))

    def read_again():
        np.testing.assert_allclose(fit.residuals(), FIT.residuals(), atol=1e-9)
        same_fit(fm.lm("y ~ x + year", s3("claims/one.csv.gz")), FIT)

    child = multiprocessing.get_context("fork").Process(target=read_again)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.process
@pytest.mark.filterwarnings("default")
def test_no_message_has_the_credentials(s3):
    uris = [s3(path) for path in ("claims/absent.csv", "absent/a.csv", "claims/broken.parquet", "claims/*.xlsx")]
    uris += [s3("claims/one.csv.gz") + f"&token={SECRET}", [s3("claims/table"), s3("claims/x")]]
    for uri in uris:
        with pytest.raises(fm.DataError, match="s3://") as refusal:
            fm.lm("y ~ x", uri)
        assert SECRET not in str(refusal.value) and "test-key-id" not in str(refusal.value)
        assert refusal.value.__cause__ is None


@pytest.mark.parametrize(
    "rest", [f"me:{SECRET}@[", f"me:a/{SECRET}@ /a", f"me:a?{SECRET}@[/a", f"/a b?key={SECRET}", f"/[?key=a@{SECRET}"]
)
def test_a_malformed_uri_does_not_show_its_credentials(rest):
    with pytest.raises(fm.DataError) as refusal:
        fm.read(f"file://{rest}")
    assert SECRET not in str(refusal.value)
