"""Hard designs, made here, against rational arithmetic on the same float64 data. The options are the defaults."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastmlr as fm
from tests.support import close, exact_fit, take

N = 80


def polynomial(rng):
    """Raw powers up to the tenth of a variable far from zero, as in NIST's Filip."""
    x = rng.uniform(-9, -3, N)
    return np.column_stack([x**power for power in range(1, 11)])


def trends(rng):
    """Series that all grow with the year, as in Longley's data."""
    year = 1947.0 + np.arange(N)
    return np.column_stack([year, *(10.0**power * (year + rng.normal(0, 0.1, N)) for power in range(5))])


def large_means(rng):
    return 1e9 + rng.normal(size=(N, 3))


def unlike_scales(rng):
    return rng.normal(size=(N, 4)) * [1e-40, 1e-5, 1e5, 1e40]


def near_copies(rng):
    return rng.normal(size=(N, 1)) + 1e-8 * rng.normal(size=(N, 3))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("design", [polynomial, trends, large_means, unlike_scales, near_copies])
def test_ten_digits(design, is_weighted):
    rng = np.random.default_rng(0)
    X = design(rng)
    y = (X - X.mean(axis=0)) @ (1 / X.std(axis=0)) + rng.normal(0, 0.01, N)
    weights = None
    if is_weighted:
        weights = rng.lognormal(0, 2, N)
    has_ten_digits(fm.lm_fit(X, y, weights=weights), np.column_stack([np.ones(N), X]), y, weights)


def has_ten_digits(fit, X, y, weights):
    coefficients, errors, rss = exact_fit(X, y, weights)
    scale = np.maximum(abs(coefficients), errors)
    close(np.array(list(fit.coef.values())) / scale, coefficients / scale, 0, 1e-10)
    close(fit.rss, rss, 1e-10)
    close(np.array(list(fit.se.values())) * np.sqrt(fit.df_resid / (len(y) - fit.rank)), errors, 1e-10)


def test_ten_digits_with_every_kind_of_weight_and_column(tmp_path):
    rng = np.random.default_rng(0)
    near = near_copies(rng) + 5
    data = {"a": near[:, 0], "b": near[:, 1], "g": rng.choice(["p", "q"], N), "y": rng.normal(size=N)}
    data |= {"w": 2.0 ** rng.integers(-5, 6, N), "n": rng.integers(0, 9, N)}
    data["y"][7] = np.nan
    is_q = data["g"] == "q"
    X = np.column_stack([np.ones(N), data["a"], data["b"], is_q, data["a"] * is_q, data["b"] * is_q])

    def check(fit, left_out=()):
        used = np.setdiff1d(np.flatnonzero(data["n"]), [7, *left_out])
        has_ten_digits(fit, X[used], data["y"][used], (data["w"] * data["n"])[used])

    def fitted(source):
        return fm.lm("y ~ (a + b) * g", source, weights="w", frequencies="n")

    check(fitted(data))
    check(fitted(data).drop_rows([1, 2, 3]), left_out=[1, 2, 3])
    check(fitted(take(data, slice(70))).add_rows(take(data, slice(70, None))))
    parquet.write_table(pa.table(data), tmp_path / "rows.parquet")
    check(fitted(tmp_path / "rows.parquet"))
