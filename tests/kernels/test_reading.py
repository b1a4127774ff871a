"""The shortcuts of the reading kernels, against NumPy and exact arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.model.fit import model_of
from tests.support import close, same_fit

N_ROWS = 1100


def sample_of(fit):
    return model_of(fit, "a test").sample


def test_an_int64_becomes_the_nearest_float():
    edges = [-(2**63), -(2**53) - 1, -(2**32), -(2**31) - 1, -1, 0, 2**31, 2**32 - 1, 2**53 + 3, 2**63 - 1]
    integers = np.append(edges, np.random.default_rng(0).integers(-(2**63), 2**63, 290))
    identity = fm.lm("y ~ 0 + x", {"x": [1.0, 2.0], "y": [1.0, 2.0]})
    assert identity.predict({"x": integers}).tolist() == [float(each) for each in integers.tolist()]


# What a column holds in the rows that another column's gaps drop.
LEFT_OUT = {
    "ordinary": lambda x: x,
    "extreme": lambda x: 10 + x,
    "huge": lambda x: 1e12 * x,
    "infinite": lambda x: np.inf * x,
    "fractions among whole numbers": lambda x: x / 7,
}


@pytest.mark.parametrize("share", [0.005, 0.2])
@pytest.mark.parametrize("name", LEFT_OUT)
def test_a_dropped_row_leaves_no_trace(name, share):
    random = np.random.default_rng(1)
    x, gappy, y = random.normal(size=(3, N_ROWS))
    if "whole" in name:
        x = np.round(9 * x)
    is_dropped = random.random(N_ROWS) < share
    x[is_dropped] = LEFT_OUT[name](x[is_dropped])
    table = pa.table({"x": x, "gappy": pa.array(gappy, mask=is_dropped), "y": y})
    fit = fm.lm("y ~ x + gappy", table, method="qr")
    complete = fm.lm("y ~ x + gappy", table.drop_null(), method="qr")
    same_fit(fit, complete, rtol=1e-13)

    kept = x[~is_dropped]
    summary = sample_of(fit).column_summary("x")
    assert (summary.least, summary.most) == (kept.min(), kept.max())
    close(summary.mean, kept.mean(), rtol=1e-12)
    assert np.array_equal(model_of(fit, "").factor.coding.rounding, model_of(complete, "").factor.coding.rounding)


def test_sums_by_level_keep_thirty_digits():
    random = np.random.default_rng(2)
    y = random.normal(size=N_ROWS) * 10.0 ** random.integers(-20, 3, N_ROWS)
    codes = random.integers(0, [[5], [3]], (2, N_ROWS))
    codes[:, :5] = [[0, 1, 2, 3, 4], [0, 1, 2, 0, 0]]  # so that the levels are met in order
    fit = fm.lm("y ~ factor(g) + factor(h)", {"y": y, "g": codes[0], "h": codes[1]}, method="qr")
    cross = sample_of(fit).cross
    assert not cross.shift.any()

    indicators = np.vstack([codes[0] == np.arange(5)[:, None], codes[1] == np.arange(3)[:, None]])
    assert np.array_equal(np.tril(cross.gram[0, 2:, 2:]), np.tril(indicators.astype(int) @ indicators.T))
    for (high, low), rows in zip(cross.gram[:, 2:, 1].T, indicators, strict=True):
        error = Fraction(high) + Fraction(low) - sum(map(Fraction, y[rows]))
        assert abs(error) < 1e-30 * np.sqrt(rows.sum()) * np.linalg.norm(y)


def stored_variously(x):
    """The same numbers in each of the layouts that the kernels read in place."""
    cuts = [0, 3, 3, 1030, 2047, len(x)]
    return {
        "float64": x,
        "float32": x.astype(np.float32),
        "int8": x.astype(np.int8),
        "strided": np.repeat(x, 3)[::3],
        "backwards": x[::-1].copy()[::-1],
        "chunks": pa.chunked_array([pa.array(x)[start:stop] for start, stop in itertools.pairwise(cuts)]),
    }


@pytest.mark.parametrize("layout", stored_variously(np.zeros(2500)))
def test_means_straight_from_the_columns(layout):
    random = np.random.default_rng(3)
    a, b, c = random.integers(-100, 100, (3, 2500)).astype(float)
    fit = fm.lm("y ~ a + b + offset(c)", {"a": a, "b": b + 1e4, "c": c, "y": 5 + 2 * a - 3 * b + c})
    is_null = random.random(len(a)) < 0.02
    gappy = pa.array(np.where(is_null, np.inf, b + 1e4), mask=is_null)[7:]
    c[100] = np.nan
    new = {"a": stored_variously(a)[layout][7:], "b": gappy, "c": c[7:]}
    expected = np.where(is_null, np.nan, 5 + 2 * a - 3 * b + c)[7:]
    np.testing.assert_allclose(fit.predict(new), expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(fit.predict(new), fit.predict_interval(new)["fit"])


def test_an_infinity_stops_a_prediction_only_in_a_complete_row():
    fit = fm.lm("y ~ a + b", {"a": [0.0, 1, 0, 1], "b": [0.0, 0, 1, 1], "y": [1.0, 1, 3, 3]})
    np.testing.assert_allclose(fit.predict({"a": [np.inf, 5], "b": [np.nan, 2]}), [np.nan, 5])
    with pytest.raises(fm.DataError, match=r"'a'.*row 1"):
        fit.predict({"a": [0, -np.inf], "b": [1.0, 2]})


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (131, 5), (2100, 9)])
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
@pytest.mark.parametrize("order", "CF")
def test_means_of_a_matrix(shape, dtype, order):
    random = np.random.default_rng(4)
    slopes = np.arange(1.0, shape[1] + 1)
    known = random.integers(-9, 9, (40, shape[1])).astype(float)
    new = np.array(random.integers(-99, 99, shape), dtype, order=order)
    predicted = fm.lm_fit(known, 3 + known @ slopes).predict(new)
    np.testing.assert_allclose(predicted, 3 + new @ slopes, rtol=0, atol=1e-10)
