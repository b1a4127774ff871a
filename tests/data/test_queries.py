"""Rows that another library makes on demand."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset

import fastmlr as fm
from fastmlr.data.opening import open_source
from tests.support import close, same_fit

ROWS = np.arange(300)
TABLE = pa.table({"y": np.sin(ROWS), "x": ROWS % 17, 'the "id"': ROWS, "^g$": ROWS % 3})
FORMULA = 'y ~ x + `the "id"` + factor(`^g$`)'
FIT = fm.lm(FORMULA, TABLE)


@pytest.fixture
def database():
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("claims", TABLE)
        yield connection


def test_relations_that_share_a_connection(database):
    first = open_source(database.sql("select *, [x] as unused from claims limit 100"))
    rest = open_source(database.sql("select * from claims offset 100"))
    fit = fm.lm(FORMULA, first).add_rows(rest)
    same_fit(fit, FIT)
    close(fit.residuals(), FIT.residuals(), atol=1e-12)
    assert len(fm.lm("y ~ 1", TABLE).predict(rest)) == 200


def test_a_query_whose_order_changes(database):
    fit = fm.lm(FORMULA, database.sql("select * from claims order by random()"))
    same_fit(fm.robust(fit), fm.robust(FIT))
    with pytest.raises(fm.RowsUnavailableError, match="ORDER BY"):
        fit.drop_rows([3])


def test_the_types_of_a_database(database):
    query = "select y, to_hours(x) as stay, x::hugeint as big, (x / 100)::decimal(4, 2) as rate from claims"
    slope = fm.lm("y ~ x", TABLE).coef["x"]
    for name, scale in ("stay", 3600), ("big", 1), ("rate", 0.01):
        close(fm.lm(f"y ~ {name}", database.sql(query)).coef[name], slope / scale)


def test_a_connection_that_has_closed(database):
    fit = fm.lm("y ~ x", database.sql("select * from claims"))
    database.close()
    with pytest.raises(fm.DataError, match="closed"):
        fit.residuals()


def test_a_lazy_frame_computes_only_what_is_used():
    plan = pl.LazyFrame(TABLE).with_columns(broken=pl.col("y").cast(pl.String).cast(pl.Int8))
    same_fit(fm.lm(FORMULA, plan), FIT)
    with pytest.raises(fm.DataError, match="The LazyFrame failed"):
        fm.lm("y ~ broken", plan)


def test_a_scanner_that_can_be_read_only_once():
    fit = fm.lm(FORMULA, dataset.Scanner.from_batches(TABLE.to_reader()))
    same_fit(fit, FIT)
    with pytest.raises(fm.RowsUnavailableError):
        fit.residuals()
