"""Races for files, many models, and Dask."""

import atexit
import functools

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv, parquet
from pytest import importorskip

import fastmlr as fm
from benchmarks.fitting import SEED, normal, sized
from benchmarks.races import Race
from benchmarks.tools import scratch


@functools.cache
def files(suffix, millions, count):
    """`count` files of that many million rows of 20 predictors, as pyarrow writes them by default."""
    (folder := scratch(f"{suffix}-{millions}-{count}")).mkdir()
    table, first = normal(1_000_000, 20).arrow(), folder / f"0.{suffix}"
    with (parquet.ParquetWriter if suffix == "parquet" else csv.CSVWriter)(first, table.schema) as writer:
        for _ in range(millions):
            writer.write_table(table)
    for k in range(1, count):
        (folder / f"{k}.{suffix}").hardlink_to(first)
    return first if count == 1 else folder


def from_file(**options):
    return lambda path: lambda: fm.lm("y ~ .", path, **options).tidy()["estimate"]


def only_reading(read):
    return lambda path: lambda: read(path).num_rows and None


def only_streaming(path):
    return lambda: sum(batch.num_rows for batch in csv.open_csv(path)) and None


def medium_csv():
    path = scratch("medium.csv")
    csv.write_csv(normal(700_000, 9).arrow(), path)
    return path


def on_two_workers(path):
    distributed = importorskip("distributed")
    client = distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    atexit.register(client.close)
    return from_file(client=client)(path)


def grouped():
    problem = normal(2_000_000, 5)
    return problem.columns() | {"key": np.random.default_rng(SEED).integers(20_000, size=2_000_000)}


NAMES = [f"x{j}" for j in range(5)]


def our_groups(columns):
    table = pa.table(columns)
    return lambda: fm.lm_many("y ~ .", table, by="key").tidy()["estimate"][1::6]


def polars_groups(make, pick):
    def prepare(columns):
        frame, expression = pl.DataFrame(columns), make()
        return lambda: (
            frame.group_by("key").agg(expression.alias("fit")).sort("key").select(pick(pl.col("fit"))).to_series()
        )

    return prepare


def polars_ds(name, **options):
    return lambda: getattr(importorskip("polars_ds"), name)(*NAMES, target="y", add_bias=True, **options)


POLARS_REPORT = polars_groups(polars_ds("lin_reg_report"), lambda fit: fit.list.first().struct.field("beta"))


def responses():
    problem, rng = normal(200_000, 20), np.random.default_rng(SEED)
    return pa.table(problem.columns() | {f"y{k}": problem.y + rng.standard_normal(200_000) for k in range(100)})


RIGHT = " + ".join(f"x{j}" for j in range(20))


def our_responses(table):
    return lambda: fm.lm_many(f"cbind({', '.join(f'y{k}' for k in range(100))}) ~ {RIGHT}", table).tidy()["estimate"]


def single_fits(table):
    return lambda: np.concatenate([fm.lm(f"y{k} ~ {RIGHT}", table).tidy()["estimate"] for k in range(100)])


def our_rolling(problem):
    table = problem.arrow()
    return lambda: fm.rolling("y ~ .", table, window=250)["x0"][-99:]


def polars_ds_rolling(problem):
    frame, expression = pl.DataFrame(problem.columns()), polars_ds("rolling_lin_reg", window_size=250)()
    return lambda: frame.select(expression.alias("fit")).unnest("fit")["coeffs"][-99:].list.get(0)


STREAMING = {"pyarrow only streaming": (only_streaming, 1 / 1.3)}
RACES = [
    Race(
        "Parquet 10M x 20",
        functools.partial(files, "parquet", 10, 1),
        from_file(),
        {"pyarrow only reading": (only_reading(parquet.read_table), 1 / 1.3)},
    ),
    Race(
        "CSV 10M x 20",
        functools.partial(files, "csv", 10, 1),
        from_file(),
        {"pyarrow only reading": (only_reading(csv.read_csv), 1 / 1.3), **STREAMING},
    ),
    Race(
        "CSV 700,000 x 9",
        medium_csv,
        from_file(),
        {"pyarrow only reading": (only_reading(csv.read_csv), 1 / 1.3), **STREAMING},
    ),
    Race(
        "20,000 groups, 2M x 5",
        grouped,
        our_groups,
        {
            "polars-ds report": (POLARS_REPORT, 15),
            "polars-ds coefficients": (polars_groups(polars_ds("lin_reg"), lambda fit: fit.list.first()), None),
        },
    ),
    Race("100 responses, 200k x 20", responses, our_responses, {"100 of our single fits": (single_fits, 5)}),
    Race("rolling 1M x 5, window 250", sized(1_000_000, 5), our_rolling, {"polars-ds": (polars_ds_rolling, 5)}, 1e-6),
    Race(
        "Dask, two workers, 40M x 20",
        functools.partial(files, "parquet", 10, 4),
        on_two_workers,
        {"our two threads": (from_file(), 1 / 1.5)},
    ),
]
