"""What the tests share: reference data, R's answers, and an exact solver."""

import functools
import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
MOTOR = ROOT / "examples" / "motor.csv"
REFERENCE = ROOT.parent / "shared" / "data"
needs_reference_data = pytest.mark.skipif(not REFERENCE.is_dir(), reason="../shared/data is absent")

# Small vectors whose fits are known from R or from 60-digit arithmetic.
i = np.arange(8.0)
e = np.array([3, -1, 4, -1, -5, 9, -2, -6]) / 10
u = np.array([2.0, 7, 1, 8, 2, 8, 1, 9])
v = np.array([5.0, 3, 8, 1, 9, 2, 2, 7])


@functools.cache
def from_r(name):
    """The output of oracles/<name>.R."""
    return json.loads((Path(__file__).parent / "oracles" / f"{name}.json").read_text(encoding="utf-8"))


def close(actual, expected, rtol=1e-9, atol=0.0):
    actual = list(actual.values()) if isinstance(actual, dict) else actual
    expected = list(expected.values()) if isinstance(expected, dict) else expected
    np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rtol=rtol, atol=atol)


def same_fit(actual, expected, rtol=1e-9):
    assert (list(actual.coef), actual.nobs, actual.rank) == (list(expected.coef), expected.nobs, expected.rank)
    scale = np.fmax(np.abs(list(expected.coef.values())), list(expected.se.values()))
    close(np.array(list(actual.coef.values())) / scale, np.array(list(expected.coef.values())) / scale, 0, rtol)
    close(actual.se, expected.se, rtol)
    close([actual.rss, actual.r2, actual.aic], [expected.rss, expected.r2, expected.aic], rtol, 1e-14)


def exact_fit(X, y, weights=None):
    """(coefficients, standard errors, RSS) of a full-rank X, in rational arithmetic."""
    columns = [[Fraction(float(x)) for x in column] for column in (*np.asarray(X).T, y)]
    weights = [1] * len(y) if weights is None else [Fraction(float(w)) for w in weights]
    m = [[sum(w * a * b for w, a, b in zip(weights, p, q, strict=True)) for q in columns] for p in columns]
    size = len(m) - 1
    for k in range(size):  # the sweep operator
        pivot, row = m[k][k], m[k][:]
        for r in range(size + 1):
            m[r] = [x - row[r] * z / pivot for x, z in zip(m[r], row, strict=True)]
        for r in range(size + 1):
            m[r][k] = m[k][r] = row[r] / pivot
        m[k][k] = -1 / pivot
    variance = m[-1][-1] / (len(y) - size)
    errors = [float(-m[k][k] * variance) ** 0.5 for k in range(size)]
    return np.array([float(x) for x in m[-1][:-1]]), np.array(errors), float(m[-1][-1])


def mixed_data(seed, n, gaps=0.0):
    """Numbers, text and weights, as a dict of NumPy columns."""
    rng = np.random.default_rng(seed)
    data = {name: rng.normal(rng.normal(0, 5), 2, n) for name in "abc"}
    data |= {"g": rng.choice(["p", "q", "r"], n), "h": rng.choice(["s", "t", "u", "v"], n)}
    data["w"] = rng.uniform(0.2, 3, n)
    data["y"] = data["a"] - data["b"] * (data["g"] == "q") + rng.normal(3, 1, n)
    for name in "ay":
        data[name][rng.random(n) < gaps] = np.nan
    return data


def take(data, rows):
    return {name: np.asarray(column)[rows] for name, column in data.items()}
