"""Properties of the pass over the rows, and its accuracy against rational arithmetic."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastmlr as fm
from tests.support import close, exact_fit, mixed_data, same_fit, take

seeds = st.integers(0, 10**6)
methods = st.sampled_from(["cholesky", "qr"])
FORMULA = "y ~ a * g + b + h + I(c > 0)"


@given(seeds, methods, st.integers(100, 1500))
def test_row_order_and_chunking(seed, method, n):
    rng, data = np.random.default_rng(seed), mixed_data(seed, n, gaps=0.05)
    expected = fm.lm(FORMULA, data, weights="w")

    def chunked(values):
        whole = pa.array(values, from_pandas=True)
        cuts = [0, *np.sort(rng.integers(0, n, 6)), n]
        return pa.chunked_array([whole[a:b] for a, b in zip(cuts, cuts[1:], strict=False)])

    shuffled = {name: chunked(values) for name, values in take(data, rng.permutation(n)).items()}
    same_fit(fm.lm(FORMULA, pa.table(shuffled), weights="w", method=method), expected, 1e-10)


@given(seeds, st.lists(st.integers(-50, 50), min_size=4, max_size=4))
def test_column_scaling(seed, exponents):
    data = mixed_data(seed, 60)
    data["c"] = data["a"] - 3 * data["b"]
    a, b, c, y = 10.0 ** np.array(exponents)
    plain = fm.lm("y ~ a + b + c", data)
    scaled = fm.lm("y ~ a + b + c", {name: data[name] * s for name, s in zip("abcy", (a, b, c, y), strict=True)})
    assert scaled.aliased == plain.aliased == ("c",)
    close(scaled.tidy()["estimate"] * [1, a, b, c] / y, plain.coef, 1e-10)
    close(scaled.tidy()["t"], plain.tidy()["t"], 1e-10)


@pytest.mark.parametrize("method", ["cholesky", "qr"])
def test_the_thread_count_changes_no_bit(method):
    data = mixed_data(0, 400_000, gaps=0.01)
    data = take(data, np.argsort(data["h"], kind="stable")[::-1])  # levels first appear in late slices
    fits = [fm.lm(FORMULA, data, weights="w", method=method, threads=threads) for threads in (1, 2, 5)]
    for fit in fits[1:]:
        assert (fit.coef, fit.se, fit.aic) == (fits[0].coef, fits[0].se, fits[0].aic)
        assert np.array_equal(fit.residuals(), fits[0].residuals())
    kept = take(data, ~np.isnan(data["a"] + data["y"]))
    g, h = (kept[name][:, None] == list(levels) for name, levels in (("g", "qr"), ("h", "tuv")))
    X = np.column_stack([kept["w"] ** 0, kept["a"], g, kept["b"], h, kept["c"] > 0, kept["a"][:, None] * g])
    root = np.sqrt(kept["w"])
    close(fits[0].coef, np.linalg.lstsq(X * root[:, None], kept["y"] * root)[0], 1e-8, 1e-11)


@pytest.mark.parametrize("p", [1, 2, 3, 7, 8, 9, 13, 31, 70])
@pytest.mark.parametrize("method", ["cholesky", "qr"])
def test_every_width_and_memory_order(p, method):
    rng = np.random.default_rng(p)
    wide, y = rng.normal(3, 1, (1031, 2 * p)), rng.normal(size=1031)
    X = wide[:, ::2]
    expected = np.linalg.lstsq(np.column_stack([y**0, X]), y)[0]
    for layout in X, np.ascontiguousarray(X), np.asfortranarray(X), X[::-1].copy()[::-1]:
        fit = fm.lm_fit(layout, y, method=method)
        close(fit.coef, expected, atol=1e-12)
        close(fit.predict(layout), expected[0] + X @ expected[1:], atol=1e-12)


@pytest.mark.parametrize("nearness", [1, 1e-7, 0])
def test_hundreds_of_columns(nearness, monkeypatch):
    monkeypatch.setattr("fastmlr.solve.factor._WIDE", 400)
    rng = np.random.default_rng(0)
    X, g, y = rng.normal(size=(3000, 300)), rng.permutation(3000) % 150, rng.normal(size=3000)
    plain = np.column_stack([y**0, g[:, None] == np.arange(1, 150), X[:, : None if nearness else -1]])
    X[:, -1] = X[:, 0] + nearness * X[:, -1]
    fit = fm.lm("y ~ factor(g) + . - g", {"y": y, "g": g} | {f"x{j}": X[:, j] for j in range(300)})
    coefficients, (rss,) = np.linalg.lstsq(plain, y)[:2]
    close(fit.tidy()["estimate"][:150], coefficients[:150], 0, 1e-8)
    close([fit.rank, fit.rss], [plain.shape[1], rss])


def test_hundreds_of_cells_with_an_empty_one(monkeypatch):
    monkeypatch.setattr("fastmlr.solve.factor._WIDE", 400)
    g, h = np.divmod(np.arange(2000) % 499, 20)
    y = np.random.default_rng(0).normal(size=2000)
    fit = fm.lm("y ~ factor(g) * factor(h)", dict(y=y, g=g, h=h))
    assert fit.aliased == ("factor(g)[24]:factor(h)[19]",)
    close(fit.predict(dict(g=[0, 24], h=[3, 19])), [y[3::499].mean(), np.nan])


def ill_conditioned(seed, n, p, condition):
    rng = np.random.default_rng(seed)
    left, right = np.linalg.qr(rng.normal(size=(n, p)))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
    X = left * np.geomspace(1, 1 / condition, p) @ right
    return X, X @ rng.normal(size=p) + rng.normal(size=n) * 10.0 ** rng.integers(-5, 0)


@given(seeds, st.integers(0, 9))
def test_each_route_keeps_its_promise(seed, exponent):
    X, y = ill_conditioned(seed, 60, 4, 10.0**exponent)
    coefficients, errors, rss = exact_fit(np.column_stack([y**0, X]), y)
    scale = np.maximum(abs(coefficients), errors)
    for method, tolerance in ("qr", 1e-12), ("cholesky", 1e-10):
        try:
            fit = fm.lm_fit(X, y, method=method)
        except fm.DataError as error:
            assert method == "cholesky" and "ten digits" in str(error)
            continue
        close(fit.tidy()["estimate"] / scale, coefficients / scale, 0, tolerance)
        close([*fit.se.values(), fit.rss], [*errors, rss], tolerance)


@pytest.mark.parametrize(("condition", "method"), [(10, "cholesky"), (1e7, "qr")])
def test_a_tall_fit_chooses_its_route(condition, method):
    X, _ = ill_conditioned(0, 300_000, 12, condition)
    y = X[:, 0] + np.random.default_rng(1).normal(size=len(X)) * 1e-3
    fit = fm.lm_fit(X, y)
    assert fit.method == method
    same_fit(fit, fm.lm_fit(X[::-1], y[::-1], method="qr"), 1e-10)


def test_first_rows_unlike_the_rest():
    rng = np.random.default_rng(0)
    x = np.r_[np.full(40, 1e12), rng.uniform(1, 2, 40)]
    y = x * (2 + rng.normal(size=80)) + 1
    fit = fm.lm_fit(x, y, weights=1 / x**2)
    close(fit.coef, exact_fit(np.column_stack([x**0, x]), y, 1 / x**2)[0], 1e-12)


def test_dependencies_are_found_in_many_weighted_rows():
    data = mixed_data(0, 300_000) | {"w": np.full(300_000, 0.1)}
    data |= {"c": data["a"] / 3 + data["b"], "zone": np.where(data["h"] < "u", "in", "out")}
    assert fm.lm("y ~ g * a + b + c + h + zone", data, weights="w").aliased == ("c", "zone[out]")
