"""What is done only for speed gives what the general way does."""

import copy
import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.data.opening import open_source
from fastmlr.solve import slices
from tests.support import close, exact_fit, mixed_data, same_fit


@pytest.mark.parametrize("formula", ["y ~ b + a", "y ~ 0 + a + b", "y ~ a + offset(b)", "y ~ a + b + offset(a)"])
def test_a_small_matrix_predicts_as_its_columns_do(formula):
    data = mixed_data(0, 40)
    fit = fm.lm(formula, data)
    names = "ba" if "b + a" in formula else "ab"
    matrix = np.column_stack([data[name] for name in names])
    expected = fit.predict(data)
    for layout in matrix, np.asfortranarray(matrix), np.repeat(matrix, 2, axis=1)[:, ::2]:
        assert fit.predict(layout).tolist() == expected.tolist()
    assert fit.predict(matrix[::-1]).tolist() == expected[::-1].tolist()
    assert len(fit.predict(matrix[:0])) == 0

    matrix[3, 0] = expected[3] = np.nan
    close(fit.predict(matrix), expected)
    matrix[5, 1] = np.inf
    with pytest.raises(fm.DataError, match="row 5"):
        fit.predict(matrix)


def test_a_table_whose_values_change_is_read_afresh():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    fit = fm.lm("y ~ x", pa.table({"x": x, "y": y}))
    fit.residuals()
    x[7] += 1
    with pytest.raises(fm.RowsUnavailableError):
        fit.residuals()


def test_a_copy_of_a_source_reads_its_own_buffers():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    source = open_source(pa.table({"x": x, "y": y}))
    expected = fm.lm("y ~ x", source)
    twin = copy.deepcopy(source)
    x[:] = 0
    gc.collect()
    same_fit(fm.lm("y ~ x", twin), expected)


def test_polars_columns_in_one_chunk_or_several_and_with_gaps():
    data = mixed_data(0, 40)
    frame = pl.DataFrame({name: data[name] for name in "aby"}).with_columns(pl.col("b").cast(pl.Int32))
    coefficients, _, _ = exact_fit(np.column_stack([np.ones(40), data["a"], frame["b"]]), data["y"])
    gap = frame[:1].with_columns(b=pl.lit(None, pl.Int32))
    for given in frame, pl.concat([frame[:9], frame[9:]], rechunk=False), pl.concat([gap, frame], rechunk=True):
        close(fm.lm("y ~ a + b", given).coef, coefficients)


@pytest.mark.parametrize("threads", [1, 3])
def test_slices_in_one_stack(monkeypatch, threads):
    data = mixed_data(1, 3000, gaps=0.1)
    data["a"][:700] = np.nan  # so that the first slices have no row to take a shift from
    expected = fm.lm("y ~ a + g + h", data, weights="w")
    monkeypatch.setattr(slices, "count_slices", lambda *arguments: 12)
    frame = pd.DataFrame(data).astype({"g": "category", "h": "category"})
    fit = fm.lm("y ~ a + g + h", frame, weights="w", threads=threads)
    same_fit(fit, expected)
    close(fit.residuals(), expected.residuals())

    frame.loc[[1500, 2900], ["a", "y"]] = np.inf
    with pytest.raises(fm.DataError, match="row 1500"):
        fm.lm("y ~ a + g + h", frame, threads=threads)


def test_a_pass_keeps_no_column_that_it_converted():
    x, y = np.random.default_rng(0).normal(size=(2, 5000))
    fit = fm.lm("y ~ x", {"x": x, "y": y}).add_rows(pa.table({"x": x > 0, "y": y}))
    gc.collect()
    before = pa.total_allocated_bytes()
    fit.residuals()
    assert pa.total_allocated_bytes() <= before
