"""The same table gives the same model through every kind of source. The expected values are from NumPy alone."""

import csv
import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv
from pyarrow import dataset, feather, parquet

import fastmlr as fm
from fastmlr.data.labels import label_text
from tests.support import close

START = datetime.datetime(2024, 3, 1)
# The values of a categorical column, and the names that its levels should have, in order.
LEVELS = {
    "words": (["Ås", "New York", "a,b"], ["New York", "a,b", "Ås"]),
    "integers": ([10, -1, 2], ["-1", "2", "10"]),
    "whole floats": ([10.0, 1.0, 2.0], ["1", "2", "10"]),
    "fractions": ([0.125, 0.35, 10.5], ["0.125", "0.35", "10.5"]),
    "decimals": ([Decimal("0.10"), Decimal("2.00"), Decimal("10.35")], ["0.1", "2", "10.35"]),
    "long integers": ([10**17 + 1, 10**17 + 2, 10**17], [str(10**17 + k) for k in range(3)]),
    "padded codes": (["00501", "02139", "10001"], ["00501", "02139", "10001"]),
    "booleans": ([True, False], ["False", "True"]),
    "dates": ([datetime.date(2024, 3, day) for day in (5, 1, 20)], ["2024-03-01", "2024-03-05", "2024-03-20"]),
    "timestamps": ([START, START.replace(hour=9)], ["2024-03-01", "2024-03-01T09:00:00"]),
}
FORMULA = "y ~ x + new + I((left - came) / 3600) + factor(g)"


def random_table(rng, levels, n_rows):
    came = [START.date() + datetime.timedelta(int(days)) for days in rng.integers(0, 300, n_rows)]
    hours = rng.integers(1, 90, n_rows).tolist()
    midnights = [datetime.datetime.combine(day, datetime.time()) for day in came]
    columns = {
        "row": np.arange(n_rows),
        "y": rng.normal(size=n_rows).round(6),
        "x": pa.array(rng.normal(size=n_rows).round(4), mask=rng.random(n_rows) < 0.1),
        "new": rng.random(n_rows) < 0.5,
        "came": came,
        "left": [midnight + datetime.timedelta(hours=stay) for midnight, stay in zip(midnights, hours, strict=True)],
        "g": [levels[k] for k in rng.permutation(n_rows) % len(levels)],
    }
    return pa.table(columns)


def least_squares(table, levels):
    """The coefficients, and each row's prediction."""
    rows = table.to_pandas()
    hours = (rows["left"] - pd.to_datetime(rows["came"])) / pd.Timedelta(hours=1)
    dummies = [rows["g"] == level for level in sorted(levels)]
    X = np.column_stack([np.ones(len(rows)), rows["x"], rows["new"], hours, *dummies[1:]]).astype(float)
    complete = rows["x"].notna().to_numpy()
    coefficients = np.linalg.lstsq(X[complete], rows["y"][complete], rcond=None)[0]
    return coefficients, X @ coefficients


def written(write):
    def source(table, path):
        write(table, path)
        return path

    return source


def python_csv(table, path, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([table.column_names, *(row.values() for row in table.to_pylist())])


def workbook(table, path):
    book = openpyxl.Workbook()
    book.active.append(table.column_names)
    for row in table.to_pylist():
        is_too_long = isinstance(row["g"], int) and row["g"] > 10**15  # a cell holds 15 digits, or else text
        book.active.append([*list(row.values())[:-1], str(row["g"]) if is_too_long else row["g"]])
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def in_pieces(write):
    def source(table, path):
        paths = [path.with_name(f"{path.name}-{k}") for k in range(2)]
        write(table[:7], paths[0])
        write(table[7:], paths[1])
        return paths

    return source


SOURCES = {
    "table": lambda table, _: table,
    "lists": lambda table, _: table.to_pydict(),
    "pandas": lambda table, _: table.to_pandas(),
    "pandas index": lambda table, _: table.to_pandas().set_index(["g", "row"]),
    "pandas categories": lambda table, _: table.to_pandas().astype({"g": "category"}),
    "polars": lambda table, _: pl.DataFrame(table),
    "lazy frame": lambda table, _: pl.LazyFrame(table),
    "dataset": lambda table, _: dataset.dataset(table.to_batches(9)),
    "scanner": lambda table, _: dataset.dataset(table).scanner(),
    "parquet": written(lambda table, path: parquet.write_table(table, path, row_group_size=9)),
    "ipc": written(feather.write_feather),
    "csv from arrow": written(arrow_csv.write_csv),
    "csv from pandas": written(lambda table, path: table.to_pandas().to_csv(path)),
    "csv from polars": written(lambda table, path: pl.DataFrame(table).write_csv(path)),
    "tsv all quoted": written(lambda table, path: python_csv(table, path, delimiter="\t", quoting=csv.QUOTE_ALL)),
    "workbook": workbook,
    "parquet files": in_pieces(parquet.write_table),
    "csv files": in_pieces(python_csv),
    "partitions": written(lambda table, path: parquet.write_to_dataset(table, path, ["g"])),
}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 16)
    monkeypatch.setattr("fastmlr.data.text.rows.BLOCK_BYTES", 900)


@pytest.mark.parametrize("seed", range(len(LEVELS)), ids=list(LEVELS))
def test_the_same_model(seed, tmp_path):
    rng = np.random.default_rng(seed)
    levels, level_names = list(LEVELS.values())[seed]
    table = random_table(rng, levels, 48)
    coefficients, predictions = least_squares(table, levels)
    names = ["Intercept", "x", "new", "I((left - came) / 3600)", *(f"factor(g)[{name}]" for name in level_names[1:])]
    sources = {kind: make(table, tmp_path / kind) for kind, make in SOURCES.items()}
    same_fit(fm.lm(FORMULA, table.to_reader(9)), names, coefficients, "a stream")

    for kind, other in zip(SOURCES, rng.permutation(list(SOURCES)), strict=True):
        pair = f"{kind}, and then {other}"
        fit = fm.lm(FORMULA, sources[kind])
        same_fit(fit, names, coefficients, kind)
        # Partitions may come in another order.
        np.testing.assert_allclose(np.sort(fit.predict(sources[other])), np.sort(predictions), atol=1e-9, err_msg=pair)
        doubled = fit.add_rows(sources[other])
        same_fit(doubled, names, coefficients, pair)

        fits = fm.lm_many("y ~ x", sources[kind], by="g")
        assert list(map(label_text, fits)) == level_names, kind
        assert sum(fits[level].nobs for level in levels) == fit.nobs, kind

        clustered = fm.robust(fm.lm("y ~ x", sources[kind]).add_rows(sources[other]), cluster="g")
        close(clustered.se, clustered_errors(pa.concat_tables([table, table])))


def same_fit(fit, names, coefficients, message):
    assert list(fit.coef) == names, message
    np.testing.assert_allclose(list(fit.coef.values()), coefficients, atol=1e-9, err_msg=message)


def clustered_errors(table):
    """Those of y ~ x, with the usual correction for few clusters."""
    rows = table.to_pandas().dropna()
    X = np.column_stack([np.ones(len(rows)), rows["x"]])
    bread = np.linalg.inv(X.T @ X)
    residuals = rows["y"].to_numpy() - X @ bread @ X.T @ rows["y"].to_numpy()
    scores = pd.DataFrame(X * residuals[:, None]).groupby(rows["g"].to_numpy()).sum().to_numpy()
    correction = len(scores) / (len(scores) - 1) * (len(rows) - 1) / (len(rows) - 2)
    return np.sqrt(correction * np.diag(bread @ scores.T @ scores @ bread))


@pytest.mark.parametrize("name", ["words", "integers", "long integers", "padded codes", "booleans", "dates"])
def test_keys_keep_their_type(name, tmp_path):
    table = random_table(np.random.default_rng(0), LEVELS[name][0], 24)
    for kind in "pandas", "parquet", "csv from pandas", "workbook", "partitions":
        keys = fm.lm_many("y ~ x", SOURCES[kind](table, tmp_path / kind), by="g").glance().to_arrow()["g"]
        assert keys.type == table["g"].type, kind
