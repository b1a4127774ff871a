"""`frequencies` gives the results of repeated rows, and `where` those of filtering first."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, parquet

import fastmlr as fm
from fastmlr.model.fit import model_of
from tests.support import close, mixed_data, same_fit, take

FORMULAS = [
    "y ~ a + b * g",
    "y ~ 0 + h + scale(a)",
    "y ~ poly(b, 2) + bs(c, df=5) + g",
    "log(w) ~ center(a) + offset(b)",
]
CONDITIONS = {
    "a > b": lambda data: data["a"] > data["b"],
    "g != 'p' & w < 2.5": lambda data: (data["g"] != "p") & (data["w"] < 2.5),
    "!(h %in% c('s', 't')) | is.na(a)": lambda data: ~np.isin(data["h"], ["s", "t"]) | np.isnan(data["a"]),
    "!(y > 1e9) & w > 1": lambda data: (data["y"] <= 1e9) & (data["w"] > 1),
}
seeds = st.integers(0, 10**6)
formulas = st.sampled_from(FORMULAS)
weightings = st.sampled_from([None, "w", "1 / w"])


def counted(seed, n=120):
    """Data with a column of counts, and the same data with each row repeated."""
    data = mixed_data(seed, n, gaps=0.03)
    data["n"] = np.random.default_rng(seed).poisson(2, n)
    data["k"] = np.arange(n) % 3
    return data, take(data, np.repeat(np.arange(n), data["n"]))


def same_in_every_way(fit, expected):
    same_fit(fit, expected)
    assert (fit.n_dropped, fit.df_resid) == (expected.n_dropped, expected.df_resid)
    close([fit.loglik, fit.bic, fit.aicc, fit.adj_r2], [expected.loglik, expected.bic, expected.aicc, expected.adj_r2])
    sample = model_of(fit, "a test").sample
    expected_sample = model_of(expected, "a test").sample
    assert sample.level_counts == expected_sample.level_counts
    for name in sample.design.input_of_column.keys() & expected_sample.design.input_of_column.keys():
        close(sample.column_summary(name), expected_sample.column_summary(name))


def test_counts_make_an_ab_test_significant():
    cells = {"arm": list("aabb"), "won": [0, 1, 0, 1], "n": [9000, 1000, 8800, 1200]}
    fit = fm.lm("won ~ arm", cells, frequencies="n")
    pooled_variance = (10_000 * 0.1 * 0.9 + 10_000 * 0.12 * 0.88) / 19_998
    close([fit.nobs, fit.coef["arm[b]"], fit.se["arm[b]"]], [20_000, 0.02, np.sqrt(pooled_variance * 2 / 10_000)])
    assert fit.f_pvalue < 1e-5


@given(seeds, formulas, weightings)
def test_frequencies_equal_repeated_rows(seed, formula, weights):
    data, repeated = counted(seed)
    fit = fm.lm(formula, data, weights=weights, frequencies="n")
    expected = fm.lm(formula, repeated, weights=weights)
    same_in_every_way(fit, expected)
    close(np.repeat(fit.residuals(align=True), data["n"]), expected.residuals(align=True), atol=1e-9)


@given(seeds, formulas, weightings, st.sampled_from(list(CONDITIONS)))
def test_a_condition_equals_filtering_first(seed, formula, weights, condition):
    data = mixed_data(seed, 300, gaps=0.03)
    data["b"] += np.nanmean(data["a"]) - data["b"].mean()
    is_chosen = CONDITIONS[condition](data)
    fit = fm.lm(formula, data, weights=weights, where=condition)
    expected = fm.lm(formula, take(data, is_chosen), weights=weights)
    same_in_every_way(fit, expected)
    aligned = fit.fitted(align=True)
    close(aligned[is_chosen], expected.fitted(align=True))
    assert np.isnan(aligned[~is_chosen]).all()


@pytest.mark.parametrize("n_changed", [2, 40])
def test_rows_come_and_go_under_the_same_rules(n_changed):
    data, _ = counted(0, 200)
    rules = {"weights": "1 / w", "frequencies": "n + 1", "where": "h != 's'"}
    whole = fm.lm("y ~ a + g", data, **rules)
    first = fm.lm("y ~ a + g", take(data, slice(-n_changed)), **rules)
    same_in_every_way(first.add_rows(take(data, slice(-n_changed, None))), whole)
    same_in_every_way(whole.drop_rows(range(200 - n_changed, 200)), first)
    same_fit(whole.add("c"), fm.lm("y ~ a + g + c", data, **rules))


@given(seeds, st.sampled_from(["y ~ a + g", "cbind(y, c) ~ b", "y ~ poly(b, 2)"]))
def test_groups_follow_the_rules(seed, formula):
    data, repeated = counted(seed, 300)
    is_chosen = (repeated["w"] > 0.6) & (repeated["k"] != 1)
    fits = fm.lm_many(formula, data, by="k", weights="w", frequencies="n", where="w > 0.6 & k != 1")
    expected = fm.lm_many(formula, take(repeated, is_chosen), by="k", weights="w")
    assert list(fits) == list(expected)
    for name in "nobs", "sigma", "bic":
        close(fits.glance()[name], expected.glance()[name])
    close(fits.tidy()["se"], expected.tidy()["se"])
    close(np.repeat(fits.residuals(), data["n"], axis=0)[is_chosen], expected.residuals(), atol=1e-9)
    key = list(fits)[-1]
    close(fm.robust(fits[key]).se, fm.robust(expected[key]).se)


def test_windows_pass_over_rows_that_are_absent():
    data, _ = counted(1)
    is_present = (data["h"] != "s") & (data["n"] > 0)
    table = fm.rolling("y ~ a", data, window=15, frequencies="n", where="h != 's'")
    expected = fm.rolling("y ~ a", take(data, is_present), window=15, weights="n")
    close(table["a"][is_present], expected["a"])
    assert np.isnan(table["a"][~is_present]).all()


@pytest.mark.parametrize("write", [parquet.write_table, csv.write_csv], ids=["parquet", "csv"])
def test_arrays_of_amounts_beside_a_file(write, tmp_path, monkeypatch):
    monkeypatch.setattr("fastmlr.data.text.rows.BLOCK_BYTES", 2000)
    data, _ = counted(2)
    path = tmp_path / ("data.parquet" if write is parquet.write_table else "data.csv")
    write(pa.table({name: data[name] for name in "ybg"}), path)
    fit = fm.lm("y ~ .", path, weights=data["w"], frequencies=list(data["n"]))
    expected = fm.lm("y ~ b + g", data, weights="w", frequencies="n")
    same_fit(fit, expected)
    close(fit.residuals(), expected.residuals(), atol=1e-12)
    for wrong in data["w"][1:], np.tile(data["w"], 2):
        with pytest.raises(fm.DataError, match=f"{len(wrong)} weights for the data's 120 rows"):
            fm.lm("y ~ .", path, weights=wrong)


def test_an_array_of_weights_must_share_the_frames_index():
    frame = pd.DataFrame(mixed_data(0, 30))
    with pytest.raises(fm.DataError, match="index"):
        fm.lm("y ~ a", frame, weights=frame["w"].sort_values())


def test_a_dot_leaves_out_a_column_of_amounts_but_not_one_in_an_expression():
    data = {name: counted(0)[0][name] for name in "ybwn"}
    assert fm.lm("y ~ .", data, weights="w", frequencies="n").terms == ("b",)
    assert fm.lm("y ~ .", data, weights="1 / w", where="n > 0").terms == ("b", "w", "n")


def test_absent_rows_leave_no_trace(tmp_path):
    """Not their faults, nor their levels, which would pass the limit here and be saved with the model."""
    n = 30_000
    data = {"y": np.sin(np.arange(n)), "x": np.arange(n) - 9.0, "g": np.array([f"secret {k}" for k in range(n)])}
    data["g"][10:40] = ["u", "v"] * 15
    fit = fm.lm("y ~ log(x) + g", data, where="x > 0 & x <= 30", missing="raise")
    fit.save(tmp_path / "model.json")
    assert fit.nobs == 30 and "secret" not in (tmp_path / "model.json").read_text(encoding="utf-8")


def test_a_missing_amount_drops_its_row():
    data = {"y": [1, 2, 4, 3, 9], "x": [1, 2, 3, 4, 5], "n": [2, None, 1, 3, 1], "age": [1, 2, None, 4, 5]}
    fit = fm.lm("y ~ x", data, weights="1 / age", frequencies="n")
    assert (fit.nobs, fit.n_dropped) == (6, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frequencies": "x / 2"}, r"whole numbers.* row 0 .* 0\.5"),
        ({"frequencies": "2 - x"}, r"whole numbers.* row 2 .* -1"),
        ({"frequencies": "x * 1e15"}, "whole numbers from 0 to 1,099,511,627,776"),
        ({"frequencies": "0 * x"}, "frequency is zero in 4"),
        ({"frequencies": "sqrt(-x)"}, r"sqrt\(-x\) is not a finite number in row 0"),
        ({"frequencies": "g"}, "cannot be the frequencies"),
        ({"frequencies": 3}, "a value for each row"),
        ({"weights": "2 - x"}, "negative in row 2"),
        ({"weights": "1 / (x - 2)^2"}, "not a finite number in row 1"),
        ({"weights": "scale(x)"}, "scale"),
        ({"where": "x > 9"}, "None of the 4 rows meets"),
        ({"where": "x"}, "not true or false"),
        ({"where": "z > 0"}, "no column 'z'"),
        ({"where": [True] * 4}, "where"),
    ],
)
def test_bad_rules(options, message):
    data = {"y": [1, 2, 4, 3], "x": [1, 2, 3, 4], "g": list("abab")}
    with pytest.raises(fm.FastmlrError, match=message):
        fm.lm("y ~ x", data, **options)


PRUNED = {
    "k == 3": lambda data: data["k"] == 3,
    "k %in% c(2, 11) & t > 0": lambda data: (data["k"] == 2) & (data["t"] > 0),
    "!(k < 9)": lambda data: data["k"] >= 9,
    "100 > t | 1900 <= t": lambda data: (data["t"] < 100) | (data["t"] >= 1900),
}


@pytest.mark.parametrize("condition", PRUNED)
@pytest.mark.parametrize("formula", ["y ~ b + g", "y ~ poly(b, 2)"])
def test_a_condition_that_keeps_a_tenth_reads_a_tenth(condition, formula, tmp_path, monkeypatch):
    data = mixed_data(0, 2000) | {"k": np.arange(2000) // 200, "t": np.arange(2000)}
    parquet.write_to_dataset(pa.table(data), tmp_path, partition_cols=["k"], row_group_size=50)
    iter_batches = parquet.ParquetFile.iter_batches
    sizes = []

    def counting(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            sizes.append(batch.num_rows)
            yield batch

    monkeypatch.setattr(parquet.ParquetFile, "iter_batches", counting)
    fit = fm.lm(formula, tmp_path, where=condition)
    assert sum(sizes) == 200 * (4 if "poly" in formula else 1)
    expected = fm.lm(formula, data, where=condition)
    same_fit(fit, expected)
    assert fit.nobs == PRUNED[condition](data).sum()
    close(fit.residuals(align=True), expected.residuals(align=True), atol=1e-12)
    worst = fm.influence(fit, top=2)["row"]
    assert worst.tolist() == fm.influence(expected, top=2)["row"].tolist()
    same_fit(fit.drop_rows(worst), expected.drop_rows(worst))
    for by in "h", None:
        from_files, in_memory = (fm.lm_many(formula, each, by=by, where=condition) for each in (tmp_path, data))
        close(from_files.residuals(), in_memory.residuals(), atol=1e-11)
