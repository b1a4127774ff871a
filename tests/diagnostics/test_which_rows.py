"""Frequencies equal repeated rows, `where` equals filtering first, and few results need the rows' order."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import dataset

import fastmlr as fm
from tests.support import close, mixed_data, take

FORMULAS = ["y ~ a + b + g", "y ~ a * g + c", "y ~ 0 + h + b + offset(a)"]
ORDER_FREE_ERRORS = [{"kind": "HC0"}, {"kind": "HC1"}, {"kind": "HC2"}, {"kind": "HC3"}, {"cluster": "firm"}]
CASES = given(
    seed=st.integers(0, 10**6),
    formula=st.sampled_from(FORMULAS),
    weights=st.sampled_from([None, "w"]),
    n=st.sampled_from([30, 120]),  # Durbin-Watson is exact for the one, and normal for the other
)


def table_of(seed, n):
    data = mixed_data(seed, n, gaps=0.03)
    rng = np.random.default_rng(seed)
    data["n"] = rng.choice([0, 1, 1, 2, 3, 7], n)
    data["firm"] = rng.integers(0, 9, n)
    data["g"][0] = "z"
    return data


def in_batches(data):
    return dataset.dataset(pa.table(data).to_batches(17))


def same_numbers(actual, expected):
    assert actual.columns == expected.columns
    for name in expected:
        if expected[name].dtype == object:
            assert actual[name].tolist() == expected[name].tolist()
        else:
            close(actual[name], expected[name], 1e-7, 1e-9)


def from_the_residuals_on(summary):
    """Without the rows of leverage 1, whose positions differ."""
    lines = summary[summary.lower().index("residuals:") :].splitlines()
    quartiles = [round(float(number), 5) for number in lines[2].split()]
    return [quartiles, *(line for line in lines[3:] if "leverage 1" not in line)]


def same_without_order(fit, expected):
    for options in ORDER_FREE_ERRORS:
        same_numbers(fm.robust(fit, **options).tidy(), fm.robust(expected, **options).tidy())
    close(fm.press(fit), fm.press(expected), 1e-7)
    assert fm.press(fit).n_unscored == fm.press(expected).n_unscored
    assert from_the_residuals_on(fit.summary()) == from_the_residuals_on(expected.summary())


def same_results(fit, expected, sources):
    """Row k of the expected fit's data is a copy of row sources[k] of the fit's."""
    same_without_order(fit, expected)
    for call in fm.check, fm.vif, fm.marginal, fm.Fit.anova, fm.Fit.drop1:
        same_numbers(call(fit), call(expected))
    for lags in 0, 1, 4:
        same_numbers(fm.robust(fit, lags=lags).tidy(), fm.robust(expected, lags=lags).tidy())
    folds = fm.cross_validate(fit, folds=3)
    same_numbers(folds, fm.cross_validate(expected, folds=3))
    assert folds.n_unscored == fm.cross_validate(expected, folds=3).n_unscored
    close(fit.simulate(seed=1), expected.simulate(seed=1), 1e-7)
    close(fit.fitted(align=True)[sources], expected.fitted(align=True), 1e-7)
    close(fit.residuals(align=True)[sources], expected.residuals(align=True), 1e-7, 1e-9)

    measures = fm.influence(fit, dfbetas=True)
    wanted = fm.influence(expected, dfbetas=True)
    assert measures["row"].tolist() == np.unique(sources[wanted["row"]]).tolist()
    places = measures["row"].searchsorted(sources[wanted["row"]])
    for name in wanted.columns[1:]:
        close(measures[name][places], wanted[name], 1e-6, 1e-8)


@settings(max_examples=12)
@CASES
def test_frequencies_equal_repeated_rows(seed, formula, weights, n):
    data = table_of(seed, n)
    sources = np.repeat(np.arange(n), data["n"])
    fit = fm.lm(formula, data, weights=weights, frequencies="n")
    expected = fm.lm(formula, take(data, sources), weights=weights)
    same_results(fit, expected, sources)
    close(fm.compare(expected.drop(fit.terms[-1]), fit)["p"][1], expected.drop1()["p"][-1], 1e-7)


@settings(max_examples=8)
@CASES
def test_where_equals_filtering_first(seed, formula, weights, n):
    data = table_of(seed, 2 * n)
    sources = np.flatnonzero((data["n"] > 0) & (data["h"] != "s"))
    fit = fm.lm(formula, data, weights=weights, where="n > 0 & h != 's'")
    same_results(fit, fm.lm(formula, take(data, sources), weights=weights), sources)


def test_copies_carry_across_batches(monkeypatch):
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 17)
    monkeypatch.setattr("fastmlr.model.scores._COPIES_AT_ONCE", 5)
    data = table_of(0, 120)
    data["n"][17:34] = 0
    sources = np.repeat(np.arange(120), data["n"])
    fit = fm.lm(FORMULAS[0], in_batches(data), frequencies="n")
    expected = fm.lm(FORMULAS[0], take(data, sources))
    same_numbers(fm.check(fit), fm.check(expected))
    same_numbers(fm.robust(fit, lags=3).tidy(), fm.robust(expected, lags=3).tidy())
    same_numbers(fm.cross_validate(fit), fm.cross_validate(expected))


def test_billions_of_copies_are_never_written_out():
    counts = np.array([9, 1, 8, 2]) * 10**9
    fit = fm.lm("y ~ arm", {"y": [0.0, 1, 0, 1], "arm": list("aabb"), "n": counts}, frequencies="n")
    binomial = np.sqrt((0.1 * 0.9 + 0.2 * 0.8) / 1e10)
    close(fm.robust(fit).se["arm[b]"], binomial, 1e-8)
    close(fm.robust(fit, lags=2).se["arm[b]"], binomial * np.sqrt(3), 1e-8)  # neighbours are copies
    close(fm.press(fit).press, fit.rss, 1e-8)
    close(fm.check(fit)["statistic"][1], (1 + 1.1**2 + 1) / fit.rss, 1e-6)  # the residual steps three times
    assert fit.summary().splitlines()[6].split() == ["-0.2", "-0.2", "-0.1", "-0.1", "0.9"]


@pytest.mark.parametrize("most_copies", [4, 400], ids=["points", "density"])
def test_plots_of_frequencies_are_those_of_repeated_rows(most_copies):
    data = mixed_data(0, 80)
    data["n"] = np.random.default_rng(0).integers(0, most_copies, 80)
    fit = fm.lm("y ~ a + b", data, frequencies="n")
    expected = fm.lm("y ~ a + b", take(data, np.repeat(np.arange(80), data["n"])))
    for plot in fm.plot.diagnostics, fm.plot.leverage, fm.plot.scatter:
        for axes, wanted in zip(plot(fit).axes, plot(expected).axes, strict=True):
            close(axes.collections[0].get_offsets(), wanted.collections[0].get_offsets(), 1e-7)
            for image, wanted_image in zip(axes.images, wanted.images, strict=True):
                assert np.array_equal(image.get_array(), wanted_image.get_array())
            for line, wanted_line in zip(axes.lines, wanted.lines, strict=True):
                close(line.get_xydata(), wanted_line.get_xydata(), 1e-6, 1e-9)


def test_the_summary_accounts_for_every_row():
    data = {
        "y": [1.0, 2, 4, 3, None, 5, 9, 7],
        "x": [1.0, 2, 3, 4, 5, 6, 7, -8],
        "n": [1, 2, 3, 4, 5, 6, 0, 1],
        "w": [1.0, 1, 1, 1, 1, 0, 1, 1],
    }
    fit = fm.lm("y ~ x", data, where="x > 0", frequencies="n", weights="w")
    assert fit.summary().splitlines()[1:8] == [
        "Where: x > 0",
        "Weights: w",
        "Frequencies: n",
        "Rows: 4 used of 8, which count as 10 observations",
        "  2 left out by where or a zero frequency",
        "  5 observations dropped for missing values (y: 5)",
        "  6 observations dropped for a zero weight",
    ]


@pytest.fixture
def shuffled_and_plain():
    """A fit whose rows come back in a new order at every pass, and the same fit in memory."""
    data = table_of(0, 150)
    data["spike"] = (np.arange(150) == 40) * 1.0
    formula = "y ~ a + spike + g"
    with duckdb.connect() as connection:
        connection.from_arrow(pa.table(data)).create("policies")
        yield fm.lm(formula, connection.sql("SELECT * FROM policies ORDER BY random()")), fm.lm(formula, data)


def test_results_that_need_no_order(shuffled_and_plain):
    fit, expected = shuffled_and_plain
    for options in ORDER_FREE_ERRORS:
        same_numbers(fm.robust(fit, **options).tidy(), fm.robust(expected, **options).tidy())
    close(fm.press(fit), fm.press(expected))
    assert fm.press(fit).cause.startswith("2 rows have leverage 1")  # a position would mean nothing
    close(fm.cross_validate(fit, folds=fit.nobs).mse * (fit.nobs - 2), fm.press(expected).press)
    close(fm.compare(expected.drop("a"), fit)["p"][1], expected.drop1()["p"][0])


def test_check_leaves_out_only_the_test_that_needs_order(shuffled_and_plain):
    fit, expected = shuffled_and_plain
    table = fm.check(fit)
    close(table["p"], np.where(table["test"] == "Durbin-Watson", np.nan, fm.check(expected)["p"]))
    assert "Durbin-Watson is missing" in repr(table)
    assert "ORDER BY" in repr(table)


@pytest.mark.parametrize("call", [fm.influence, fm.Fit.residuals, lambda fit: fm.robust(fit, lags=1)])
def test_results_that_need_order_say_how_to_get_it(shuffled_and_plain, call):
    with pytest.raises(fm.RowsUnavailableError, match="ORDER BY"):
        call(shuffled_and_plain[0])


def test_a_report_needs_no_order(shuffled_and_plain, tmp_path):
    fm.report(shuffled_and_plain[0], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for part in "Breusch-Pagan", "2 rows have leverage 1", "The rows cannot be named", "ORDER BY":
        assert part in page


@pytest.mark.parametrize(
    "names", [["3.1", "3.10", "3.2", "03.2"], [10**17, 10**17 + 1, 10**17 + 2, 10**17 + 3]], ids=["codes", "long"]
)
def test_distinct_clusters_never_merge(names, tmp_path):
    data = mixed_data(0, 80)
    data["firm"] = np.arange(80) % 4
    expected = fm.robust(fm.lm("y ~ a", data), cluster="firm")
    data["firm"] = np.array(names)[data["firm"]]
    pyarrow.csv.write_csv(pa.table(data), tmp_path / "firms.csv")
    for source in data, tmp_path / "firms.csv":
        close(fm.robust(fm.lm("y ~ a", source), cluster="firm").se, expected.se)


@pytest.mark.parametrize("file_is_first", [True, False])
@pytest.mark.parametrize("first_firm", [1, 0.5, np.datetime64("2024-01-01")], ids=["whole", "fraction", "date"])
def test_a_cluster_is_the_same_in_a_frame_and_a_file(first_firm, file_is_first, tmp_path):
    data = mixed_data(0, 80)
    data["firm"] = first_firm + np.arange(80) % 5
    pyarrow.csv.write_csv(pa.table(take(data, slice(30))), tmp_path / "some.csv")
    parts = [tmp_path / "some.csv", take(data, slice(30, None))]
    first, second = parts if file_is_first else parts[::-1]
    fit = fm.robust(fm.lm("y ~ a", first).add_rows(second), cluster="firm")
    close(fit.se, fm.robust(fm.lm("y ~ a", data), cluster="firm").se)
