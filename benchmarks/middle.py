"""Races between the small and the large, where a fixed cost or a change of method could hide."""

import csv
import functools

import numpy as np
import polars as pl
import pyarrow as pa
from pytest import importorskip

import fastmlr as fm
from benchmarks import fitting, groups, panels, per_row, scaling, wide
from benchmarks.fitting import Problem, sized
from benchmarks.races import Race
from benchmarks.tools import scratch


def race(name, workload, ours, peer, theirs):
    return Race(f"middle: {name}", workload, ours, {peer: (theirs, wide.AIM)}, tolerance=1e-5)


def fits():
    report = "polars-ds report", fitting.polars_ds_report
    for n, p in (2200, 140), (4100, 560), (18_000, 33), (110_000, 6):
        yield race(f"fit {n:,} x {p}", sized(n, p), fitting.ours(), *report)
    yield race("fit 6,500 x 170, pandas", sized(6500, 170), fitting.ours(Problem.pandas), *report)
    for suffix in "csv", "parquet":
        workload = wide.on_disk(suffix, 23_000, 8)
        yield race(f"{suffix} 23,000 x 8", workload, scaling.from_file(), "polars-ds report", wide.polars_from_file)


def rounded_and_quoted(n_rows):
    """As R saves real data: short numbers, so that the first 64 kB has many rows, and a column of words."""
    frame = fitting.normal(n_rows, 6).pandas().round(2)
    frame["region"] = np.random.default_rng(fitting.SEED).choice(["North", "South", "East"], n_rows)
    path = scratch("rounded.csv")
    frame.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)
    return path


def our_numbers_from_file(path):
    return lambda: fm.lm("y ~ . - region", path).tidy()["estimate"][1]


def polars_numbers_from_file(path):
    report = importorskip("polars_ds").lin_reg_report(*(f"x{j}" for j in range(6)), target="y", add_bias=True)
    return lambda: pl.scan_csv(path).select(report).collect().to_series().struct.field("beta")[0]


def text_files():
    for n in 3000, 120_000:
        name = f"csv with short numbers and words, {n:,} x 6"
        workload = functools.partial(rounded_and_quoted, n)
        yield race(name, workload, our_numbers_from_file, "polars-ds report", polars_numbers_from_file)


def with_two_keys():
    table = groups.in_groups(750_000, 4, 21_000, "shuffled")
    keys = table["key"].to_numpy()
    return table.set_column(table.num_columns - 1, "key", pa.array(keys // 70)).append_column("b", pa.array(keys % 70))


def our_residuals_by_two_keys(table):
    return lambda: fm.lm_many("y ~ .", table, by=["key", "b"]).residuals()


def polars_ols_by_two_keys(table):
    frame, expression = groups.polars_ols("ols", by=("key", "b"), mode="residuals")(table)
    return lambda: frame.select(expression).to_series()


def in_groups():
    shapes = (1_100_000, 5, 19, "shuffled"), (650_000, 4, 900, "text"), (450_000, 2, 45_000, "shuffled")
    for n, p, n_groups, layout in (*shapes, (70_000, 3, 120, "shuffled")):
        label = f"{n:,} x {p} in {n_groups:,}, {layout}"
        data = groups.workload(n, p, n_groups, layout)
        yield race(f"groups, {label}", data, groups.our_report, "polars-ds report", groups.polars_ds_report)
        yield race(f"group residuals, {label}", data, groups.our_residuals, "polars-ols", groups.polars_ols_residuals)
    name = "group residuals, 750,000 x 4 by two keys"
    yield race(name, with_two_keys, our_residuals_by_two_keys, "polars-ols", polars_ols_by_two_keys)


def absorbed():
    shapes = (45_000, "worker + firm"), (520_000, "worker + firm"), (270_000, "worker + firm + year")
    for n, effects in (*shapes, (580_000, "worker + firm + year"), (700_000, "firm + year")):
        workload = functools.partial(panels.panel, n, effects, shuffled=n > 500_000)
        yield race(f"absorbed {effects}, {n:,} rows", workload, panels.ours, "fixest", panels.fixest)


def their_cooks_distances(result, *_):
    return result.get_influence().cooks_distance[0]


def by_row():
    calls = {
        "prediction intervals": (per_row.OUR_UPPER_BOUNDS, per_row.their_upper_bounds),
        "influence": (per_row.ours(lambda fit, _: fm.influence(fit)["cooks_d"]), their_cooks_distances),
        "fit with HC3": (per_row.OUR_HC3, per_row.their_hc3),
    }
    for n, p in (8000, 7), (55_000, 42):
        for name, (ours, theirs) in calls.items():
            yield race(f"{name} {n:,} x {p}", sized(n, p), ours, "statsmodels", per_row.statsmodels(theirs))


RACES = [*fits(), *text_files(), *in_groups(), *absorbed(), *by_row()]
