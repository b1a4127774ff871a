"""Hard designs, made here, against rational arithmetic on the same float64 data. The options are the defaults."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close, exact_fit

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
        weights = 4.0 ** rng.integers(-5, 6, N)  # other weights round each value once, as storing it did
    coefficients, errors, rss = exact_fit(np.column_stack([np.ones(N), X]), y, weights)

    fit = fm.lm_fit(X, y, weights=weights)
    scale = np.maximum(abs(coefficients), errors)
    close(np.array(list(fit.coef.values())) / scale, coefficients / scale, 0, 1e-10)
    close(fit.se, errors, 1e-10)
    close(fit.rss, rss, 1e-10)
