"""The factor that is made a stretch of rows at a time, against exact arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close


@pytest.fixture(autouse=True)
def always_in_stretches(monkeypatch):
    monkeypatch.setattr("fastmlr.solve.factor._NARROW", 0)


def to_80_digits(X, y):
    """(coefficients, their variances over sigma², RSS), by sweeping the cross-product."""
    with localcontext(prec=80):
        Z = np.vectorize(Decimal, [object])(np.column_stack([X, y]))
        swept = Z.T @ Z
        for k in range(X.shape[1]):
            row = swept[k] / swept[k, k]
            inverse = 1 / swept[k, k]
            swept = swept - np.outer(swept[k], row)
            swept[k] = swept[:, k] = row
            swept[k, k] = -inverse
        return swept[-1, :-1].astype(float), -swept.diagonal()[:-1].astype(float), float(swept[-1, -1])


@pytest.mark.parametrize("n_columns", [3, 15, 16, 17, 34, 64, 83])
def test_ill_conditioned_columns_of_any_scale(n_columns):
    rng = np.random.default_rng(n_columns)
    n_rows = n_columns + 9
    left = np.linalg.qr(rng.normal(size=(n_rows, n_columns)))[0]
    right = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0]
    X = left * np.geomspace(1, 1e-7, n_columns) @ right * 10.0 ** rng.integers(-60, 60, n_columns)
    y = rng.normal(size=n_rows)
    fit = fm.lm_fit(X, y, intercept=False, method="qr")
    coefficients, variances, rss = to_80_digits(X, y)
    errors = np.sqrt(variances * rss / 9)
    close(fit.rss, rss, 1e-14)
    close(fit.tidy()["se"], errors, 1e-14)
    close(fit.tidy()["estimate"] / errors, coefficients / errors, 0, 1e-13)


def test_aliased_and_empty_columns_in_every_stretch():
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, (110, 90)).astype(float)
    y = rng.normal(size=110)
    aliased = [2, 16, 31, 47, 70, 89]
    for j in aliased:
        X[:, j] = 3 * X[:, 0] - X[:, j - 1]
    X[:, 47] = 0
    fit = fm.lm_fit(X, y, intercept=False)
    assert fit.aliased == tuple(f"x{j}" for j in aliased)
    coefficients, _, rss = to_80_digits(np.delete(X, aliased, axis=1), y)
    close(np.delete(fit.tidy()["estimate"], aliased), coefficients, 1e-13)
    close(fit.rss, rss, 1e-14)
    partners = {0, *aliased, 1, 15, 30, 69, 88}
    assert set(np.flatnonzero(~fit.tidy()["estimable"])) == partners
