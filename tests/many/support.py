"""Messy groups, and the comparison of each with `lm` on that group alone."""

import numpy as np

import fastmlr as fm
from tests.support import close, mixed_data, same_fit, take

FORMULAS = [
    "y ~ a + b",
    "y ~ a * g + h",
    "y ~ 0 + g + h + b",
    "y ~ g * h",
    "y ~ g:b + offset(c)",
    "y ~ a + b + twice",
    "y ~ poly(b, 2) * g + scale(c)",
    "y ~ bs(b, df=5) + center(a)",
    "y ~ ns(b, 3) + ns(tied, 3)",
    "y ~ bs(tied, df=5) + factor(g, base='r')",
    "log(w) ~ a + ifelse(is.na(y), 0, y) + cut(b, [-Inf, 0, Inf])",
]
OPTIONS = [
    {},
    {"weights": "w"},
    {"frequencies": "n"},
    {"where": "c > mid", "weights": "1 / w", "frequencies": "n"},
    {"min_count": 9, "base": "largest"},
    {"missing": "level", "base": {"h": "t"}},
]


def messy_groups(seed, n=360, sizes=(0.45, 0.3, 0.23, 0.02)):
    """The groups of `k` have gaps and levels of their own, and one has hardly any rows."""
    rng = np.random.default_rng(seed)
    data = mixed_data(seed, n, gaps=0.03)
    data["k"] = rng.choice([30, 4, 100, 7][: len(sizes)], n, p=sizes)
    data["n"] = rng.choice([0, 1, 1, 2, 5], n)
    data["mid"] = np.full(n, data["c"].mean() - 2)
    data["twice"] = np.where(data["k"] == 4, 2 * data["b"], rng.normal(size=n))
    data["tied"] = np.maximum(rng.normal(size=n), np.where(data["k"] == 4, 0.1, -9))
    data["g"] = data["g"].astype(object)
    data["g"][(data["k"] == 4) & (data["g"] == "p")] = "r"
    data["g"][(data["k"] == 100) & (rng.random(n) < 0.06)] = "a"
    data["g"][rng.random(n) < 0.02] = None
    data["w"][rng.random(n) < 0.01] = np.nan
    return data


def suited(formula, options):
    """The options, without a base for a variable that the formula lacks."""
    if isinstance(options.get("base"), dict) and " h" not in formula:
        return {name: value for name, value in options.items() if name != "base"}
    return options


def each_alone(formula, data, options, then=lambda fit: fit):
    """By key, what `then` makes of `lm` on that group, or the error that either raises."""
    found = {}
    for key in np.unique(data["k"]).tolist():
        try:
            found[key] = then(fm.lm(formula, take(data, data["k"] == key), **options))
        except fm.FastmlrError as error:
            found[key] = error
    return found


def fitted_only(alone):
    return {key: fit for key, fit in alone.items() if isinstance(fit, fm.Fit)}


def rows_of(table, key):
    return {name: table[name][table["k"] == key] for name in table if name != "k"}


def same_tables(fits, alone, rtol=1e-7):
    """The mapping, `tidy` and `glance` are those of the single fits."""
    alone = fitted_only(alone)
    assert list(fits) == list(alone)
    tidy = fits.tidy(0.9)
    glance = fits.glance()
    for key, single in alone.items():
        same_fit(fits[key], single, rtol)
        expected = single.tidy(0.9)
        own = rows_of(tidy, key)
        assert own["name"].tolist() == expected["name"].tolist()
        assert own["estimable"].tolist() == expected["estimable"].tolist()
        for name in "estimate", "se", "t", "p", "lower", "upper":
            close(own[name], expected[name], rtol, 1e-8)
        for name, (value,) in rows_of(glance, key).items():
            if name == "terms":
                assert tuple(value) == single.terms == fits[key].terms
            elif name != "status":
                close(value, getattr(single, name), rtol, 1e-10)


def same_predictions(fits, alone, new, **options):
    means = fits.predict(new, **options)
    table = fits.predict_interval(new, level=0.8, **options)
    alone = fitted_only(alone)
    assert np.isnan(means[~np.isin(new["k"], list(alone))]).all()
    for key, single in alone.items():
        rows = new["k"] == key
        own = {"unseen": "null"} | options
        close(means[rows], single.predict(take(new, rows), **own), 1e-7, 1e-8)
        expected = single.predict_interval(take(new, rows), level=0.8, **own)
        for name in expected:
            close(table[name][rows], expected[name], 1e-7, 1e-8)
