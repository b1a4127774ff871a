import collections
import functools
import itertools

import numpy as np
import pytest

import fastmlr as fm
from fastmlr.answers.importance import random_orders
from tests.support import close, exact_fit, mixed_data

DATA = mixed_data(3, 90)
DATA |= {"sum": DATA["a"] + DATA["b"], "one": np.ones(90), "zone": np.where(DATA["h"] < "u", "in", "out")}


def orders_with_margins_first(terms):
    parts = {term: set(term.split(":")) for term in terms}
    for order in itertools.permutations(terms):
        if not any(parts[later] < parts[earlier] for earlier, later in itertools.combinations(order, 2)):
            yield order


def by_brute_force(terms, r2_of):
    gains = collections.defaultdict(list)
    for order in orders_with_margins_first(terms):
        for k, term in enumerate(order):
            gains[term].append(r2_of(frozenset(order[: k + 1])) - r2_of(frozenset(order[:k])))
    return [np.mean(gains[term]) for term in terms]


def r2_by_numpy(has_intercept):
    """Each term has an indicator for every cell, so nothing depends on how it is coded."""
    roots = np.sqrt(DATA["w"])

    def columns(term):
        found = [np.ones(90)]
        for name in term.split(":"):
            values = DATA[name]
            parts = [values == level for level in set(values)] if values.dtype.kind == "U" else [values]
            found = [column * part for column in found for part in parts]
        return found

    @functools.cache
    def rss(terms):
        X = np.column_stack([np.full(90, float(has_intercept)), *(c for term in terms for c in columns(term))])
        beta = np.linalg.lstsq(roots[:, None] * X, roots * DATA["y"], 1e-10)[0]
        return np.sum((roots * (DATA["y"] - X @ beta)) ** 2)

    return lambda terms: 1 - rss(terms) / rss(frozenset())


@pytest.mark.parametrize(
    "right",
    [
        "a",
        "a + b + c + g + h",
        "a + b * g + h + g:h",
        "a + b + sum + one + h + zone",
        "0 + g + h + a",
        "a:g + a:h + c",
        "c + g + g:h",
    ],
)
def test_it_is_the_mean_over_every_order(right):
    fit = fm.lm(f"y ~ {right}", DATA, weights="w")
    expected = by_brute_force(fit.terms, r2_by_numpy(not right.startswith("0")))
    table = fm.importance(fit)
    assert table.columns == ["term", "r2", "share"]
    close(table["r2"], expected, 1e-9, 1e-13)
    close([table["r2"].sum(), table["share"].sum()], [fit.r2, 1])

    sampled = fm.importance(fit, orders=3000)
    assert (np.abs(sampled["r2"] - expected) <= 4 * sampled["se"] + 1e-12).all()


def test_nearly_dependent_terms_keep_their_digits():
    year = np.arange(1990.0, 2020)
    data = {"a": year, "b": year**2, "c": year**3, "y": np.sin(year / 4).round(3)}

    def r2_of(terms):
        X = np.column_stack([np.ones(30), *(data[term] for term in terms)])
        return 1 - exact_fit(X, data["y"])[2] / np.sum((data["y"] - data["y"].mean()) ** 2)

    close(fm.importance(fm.lm("y ~ .", data))["r2"], by_brute_force("abc", functools.cache(r2_of)), 1e-8)


@pytest.mark.parametrize("n_terms", [17, 24])
def test_orthogonal_terms_each_get_their_own(n_terms):
    rng = np.random.default_rng(0)
    X = np.linalg.qr(np.column_stack([np.ones(80), rng.normal(size=(80, n_terms))])).Q[:, 1:]
    y = rng.normal(size=80)
    table = fm.importance(fm.lm_fit(X, y))
    close(table["r2"], (y @ X) ** 2 / (80 * y.var()), 1e-8)
    assert ("se" in table.columns) == (n_terms > 20)


def test_sampled_orders_are_equally_likely():
    terms = ["a", "b", "c", "a:b", "a:c"]
    allowed = {tuple(map(terms.index, order)) for order in orders_with_margins_first(terms)}
    drawn = random_orders([[], [], [], [0, 1], [0, 2]], 1000 * len(allowed), np.random.default_rng(0))
    counts = collections.Counter(map(tuple, drawn.tolist()))
    assert counts.keys() == allowed
    close(list(counts.values()), np.full(len(allowed), 1000), 0.12)


def test_with_nothing_to_share():
    assert len(fm.importance(fm.lm("y ~ 1", DATA))) == 0
    assert np.isnan(fm.importance(fm.lm("one ~ a + b", DATA))["r2"]).all()
    with pytest.raises(fm.FastmlrError, match="orders"):
        fm.importance(fm.lm("y ~ a", DATA), orders=1)
