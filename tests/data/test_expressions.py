"""Arithmetic and conditions respect each column's unit and precision, and treat missing values as R does."""

import datetime
import itertools
import operator
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.data.opening import open_source
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import parse_expression

NA = np.nan
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


def evaluator(data):
    source = open_source(data)
    kinds, (batch,) = source.scan(source.names)
    return Evaluator(batch, 0, batch.n_rows, dict(zip(source.names, kinds, strict=True)), {}), source.names


def evaluated(text, data):
    rows, names = evaluator(data)
    return rows.columns(parse_expression(text, names, "where"))[0]


def check(text, data, expected):
    np.testing.assert_array_equal(evaluated(text, data), expected, err_msg=text)


RATES = ["0.1", "0.35", "0.7"]
LONG = ["9007199254740992", "9007199254740993", "9007199254740994"]
FINE = ["0.10000000000000000001", "0.10000000000000000002", "0.10000000000000000003"]


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (RATES, pa.float32()),
        (RATES, pa.float16()),
        (RATES, pa.decimal128(10, 2)),
        (RATES, pa.decimal128(38, 18)),
        (FINE, pa.decimal128(38, 20)),
        (LONG, pa.int64()),
        (LONG, pa.uint64()),
        (["-" + text for text in LONG], pa.int64()),
        (LONG, pa.decimal128(38, 0)),
    ],
    ids=str,
)
def test_a_comparison_is_in_the_columns_own_precision(texts, kind):
    data = {"x": pa.array([*texts, None]).cast(kind)}
    for limit, (symbol, compare) in itertools.product(texts, OPERATORS.items()):
        check(f"x {symbol} {limit}", data, [*(compare(Decimal(text), Decimal(limit)) for text in texts), NA])
        check(f"{limit} {symbol} x", data, [*(compare(Decimal(limit), Decimal(text)) for text in texts), NA])
    check(f"x %in% c({texts[1]}, 5)", data, [0, 1, 0, 0])


def test_precision_between_columns_and_through_scaling():
    rates = np.array([0.1, 0.35, 0.7])
    data = {"single": rates.astype("f4"), "double": rates, "widened": rates.astype("f4").astype("f8")}
    for text in "single == double", "abs(-single) == double", "single * 100 == 100 * double":
        check(text, data, [1, 1, 1])
    check("widened > 0.1", data, [0, 1, 1])
    check("double > 0.099999999", data, [1, 1, 1])
    check("x < 1e6", {"x": np.array([65504, np.inf], "f2")}, [1, 0])
    check("a > b", {"a": np.array([2**53 + 1]), "b": pa.array([2**53], pa.uint64())}, [1])
    check("a == b", {"a": np.array([2**24], "f4"), "b": np.array([2**24 + 1])}, [0])


def test_long_integers_subtract_exactly(tmp_path):
    (tmp_path / "a.csv").write_text("sent,received\n1700000000000000001,1700000000000000008\n")
    check("received - sent", tmp_path / "a.csv", [7])
    check("sent == 1700000000000000002", tmp_path / "a.csv", [0])


def test_long_integers_that_come_late_in_a_file(tmp_path):
    (tmp_path / "a.csv").write_text("id\n" + "5\n" * 40_000 + "\n".join(LONG) + "\n")
    assert evaluated(f"id == {LONG[1]}", tmp_path / "a.csv").sum() == 1


START = datetime.datetime(2024, 3, 1)
HOUR = datetime.timedelta(hours=1)
TIMES = {
    "born": [datetime.date(2024, 2, 28), datetime.date(2024, 2, 29), None],
    "day": [START.date()] * 3,
    "moment": [START - HOUR, START, START + 36 * HOUR],
    "stay": [24 * HOUR, 24 * HOUR, 36 * HOUR],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("day - born", [2, 1, NA]),
        ("moment - day", [-3600, 0, 129_600]),
        ("day - moment", [3600, 0, -129_600]),
        ("moment >= day", [0, 1, 1]),
        ("moment == day + stay", [0, 0, 1]),
        ("moment - stay == day", [0, 0, 1]),
        ("day - born > stay", [1, 0, NA]),
        ("stay / (day - born)", [0.5, 1, NA]),
        ("abs(born - day) - stay", [86_400, 0, NA]),
        ("born + 1 == moment", [0, 1, NA]),
        ("(moment - day) / 3600", [-1, 0, 36]),
        ("stay / 86400 + (day - born)", [3, 2, NA]),
        ("born >= '2024-02-29'", [0, 1, NA]),
        ("'2024-03-01' < moment", [0, 0, 1]),
        ("moment == '2024-02-29 23:00'", [1, 0, 0]),
        ("moment == '2024-03-01T01:00+01:00'", [0, 1, 0]),
        ("born < '2024-02-28 00:00:01'", [1, 0, NA]),
        ("born - '2024-02-01'", [27, 28, NA]),
        ("born %in% c('2024-02-29', '2020-01-01')", [0, 1, 0]),
        ("stay > '30:00:00'", [0, 0, 1]),
    ],
)
def test_times(text, expected):
    check(text, TIMES, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day > stay", "a date with a length of time"),
        ("(moment + moment) / 2 - day", "days and the other seconds"),
        ("day > '05/03/2024'", "not a date or time as in"),
        ("day > '2024-02-30'", "not a date or time as in"),
        ("day - born > 'soon'", "not a date or time as in"),
        ("log(stay) == '2024-03-01'", "stands beside numbers"),
    ],
)
def test_times_that_cannot_be_reconciled(text, message):
    with pytest.raises(fm.FormulaError, match=message):
        evaluated(text, TIMES)


def test_a_date_begins_at_midnight_in_the_zone_of_the_timestamps():
    local = pd.to_datetime(["2024-03-10 00:30", "2024-03-09 23:30", "2024-07-01 00:00"])
    data = {"t": pd.Series(local.tz_localize("America/New_York")), "day": list(local.date)}
    check("t - day", data, [1800, 84_600, 0])
    check("t >= '2024-03-10'", data, [1, 0, 1])
    check("t == '2024-03-10 05:30Z'", data, [1, 0, 0])


def test_nanoseconds_and_infinite_dates():
    sent = np.array(["2024-03-01T00:00:00.000000001"], "M8[ns]")
    data = {"sent": sent, "received": sent + np.timedelta64(2, "ns")}
    np.testing.assert_allclose(evaluated("received - sent", data), [2e-9], rtol=1e-12)
    check("received > sent", data, [1])
    ends = {"end": pa.array([2**31 - 1, 0], pa.date32()), "t": pa.array([2**63 - 1, 5], pa.timestamp("us"))}
    check("end > '9999-12-31'", ends, [1, 0])
    check("end == t", ends, [1, 0])


def test_new_rows_may_give_dates_as_timestamps():
    fit = fm.lm("y ~ I(moment - day)", TIMES | {"y": [-1.0, 0, 36]})
    np.testing.assert_allclose(fit.predict({"moment": [datetime.date(2024, 3, 2)], "day": [START]}), [24])


PAIRS = {"a": [1, 1, 1, 0, 0, 0, None, None, None], "b": [True, False, None] * 3}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a & b", [1, 0, NA, 0, 0, 0, NA, 0, NA]),
        ("a | b", [1, 1, 1, 1, 0, NA, 1, NA, NA]),
        ("!b", [0, 1, NA] * 3),
        ("b == TRUE", [1, 0, NA] * 3),
        ("b & FALSE", [0] * 9),
        ("-2 * a & TRUE", [1, 1, 1, 0, 0, 0, NA, NA, NA]),
        ("!(a %in% c(1))", [0, 0, 0, 1, 1, 1, 1, 1, 1]),
        ("a %in% c()", [0] * 9),
        ("is.na(a + b)", [0, 0, 1, 0, 0, 1, 1, 1, 1]),
    ],
)
def test_three_valued_logic(text, expected):
    check(text, PAIRS, expected)


@pytest.mark.parametrize(
    "values", [["a", None], [1.5, NA], [START, None], [HOUR, None], [Decimal(1), None], pd.Categorical([1, None])]
)
def test_is_na(values):
    check("is.na(x)", {"x": values}, [0, 1])


CATEGORIES = {
    "g": ["3.1", "3.10", None],
    "h": ["3.1", "x", "y"],
    "year": pd.Categorical([-1, 2020, 300]),
    "day": ["2024-03-01", "2024-10-01", None],
    "month": ["01", "07", "12"],
    "typed": ["13/03/2024", "05/03/2024", "03/05/2024"],
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g == '3.10'", [0, 1, NA]),
        ("3.1 != g", [0, 0, NA]),
        ("g == h", [1, 0, NA]),
        ("g %in% c('3.1', 'z')", [1, 0, 0]),
        ("year %in% c(-1, '300')", [1, 0, 1]),
        ("typed == '2024-03-05'", [0, 1, 0]),
        ("month != 1", [0, 1, 1]),
        ("month == '1'", [0, 0, 0]),
        ("month > 6", [0, 1, 1]),
        ("year == -1", [1, 0, 0]),
        ("year > 299", [0, 1, 1]),
        ("day > '2024-03-01'", [0, 1, NA]),
    ],
)
def test_categories(text, expected):
    check(text, CATEGORIES, expected)


def test_words_have_no_order():
    with pytest.raises(fm.DataError, match="'h' holds categories"):
        evaluated("h > 'x'", CATEGORIES)


@pytest.mark.parametrize(
    ("bounds", "constant", "signs"),
    [
        (np.array([0.1, 0.7], "f4"), "0.1", [0, 1]),
        ([datetime.date(2024, 1, 1), datetime.date(2024, 6, 1)], "'2024-03-01'", [-1, 1]),
        (["Coast", "Plains"], "'Hills'", [-1, 1]),
        (["10", "9"], "5", [NA, NA]),
        (["9", "9"], "10", [-1, -1]),
        (["01", "01"], "1", [0, 0]),
    ],
)
def test_the_sign_of_a_comparison_with_bounds(bounds, constant, signs):
    rows, names = evaluator({"x": bounds})
    left, right = parse_expression(f"x == {constant}", names, "where").args
    np.testing.assert_array_equal(rows.comparison_sign(left, right), signs)
    np.testing.assert_array_equal(-rows.comparison_sign(right, left), signs)
