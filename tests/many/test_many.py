"""Each of many models equals the single fit."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

import fastmlr as fm
from fastmlr.solve import group_keys, group_rows, grouped_pass
from tests.support import close, mixed_data, same_fit, take


def same_as_single(fits, key, single):
    same_fit(fits[key], single, 1e-10)
    key = key if isinstance(key, tuple) else (key,)
    for table, expected in (fits.tidy(), single.tidy().to_dicts()), (fits.glance(), None):
        rows = [row for row in table.to_dicts() if tuple(row.values())[: len(key)] == key]
        for row, wanted in zip(
            rows, expected or [{name: getattr(single, name, "ok") for name in list(rows[0])[len(key) :]}], strict=True
        ):
            words = {name: value for name, value in wanted.items() if isinstance(value, str)}
            assert words.items() <= row.items()
            close(*([each[name] for name in wanted if name not in words] for each in (row, wanted)), 1e-8, 1e-12)


@given(
    st.integers(0, 10**6),
    st.sampled_from(["a + b", "a * g", "0 + g + log(w)", "poly(b, 2) + g", "a + offset(b)"]),
    st.sampled_from([["k"], ["k", "h"], []]),
    st.sampled_from([["y"], ["y", "c"], ["c", "y", "z", "y - c"]]),
    st.sampled_from(["table", "stream", "polars"]),
)
def test_groups_and_responses(seed, right, by, responses, kind):
    rng, data = np.random.default_rng(seed), mixed_data(seed, 400, gaps=0.03)
    data |= {"k": rng.choice([30, 4, 100], 400), "z": rng.normal(size=400)}
    data["g"][(data["k"] == 4) & (data["g"] == "p")] = "r"  # this group has another base level
    data["b"][data["k"] == 100] += 1.7e9 * (right == "a + b")
    table = pa.table(data)
    source = {"table": table, "stream": table.to_reader(50), "polars": pl.DataFrame(table)}[kind]
    left = f"cbind({', '.join(responses)})" if len(responses) > 1 else "y"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 50)
        fits = fm.lm_many(f"{left} ~ {right}", source, by=by, weights="w")
    keys = list(fits)
    assert len(keys) == len(responses) * (3 * 4 ** (len(by) - 1) if by else 1)
    for key in keys[0], keys[len(keys) // 2], keys[-1]:
        parts = key if isinstance(key, tuple) else (key,)
        rows = np.all(
            [data["c"] == data["c"], *(data[name] == part for name, part in zip(by, parts, strict=False))], axis=0
        )
        single = fm.lm(f"{parts[-1] if len(parts) > len(by) else 'y'} ~ {right}", take(data, rows), weights="w")
        same_as_single(fits, key, single)
        if kind != "stream":
            close(fits[key].residuals(), single.residuals(), atol=1e-9)


def test_groups_larger_than_a_slice_and_the_thread_count():
    data = mixed_data(0, 600_000, gaps=0.01) | {"k": np.random.default_rng(1).zipf(1.5, 600_000) % 3000}
    one, many = (fm.lm_many("y ~ a + b", data, by="k", threads=threads) for threads in (1, 3))
    assert np.array_equal(one.tidy()["se"], many.tidy()["se"], equal_nan=True) and list(one)[:3] == [0, 1, 2]
    for key in 1, 2, 50:
        same_fit(many[key], single := fm.lm("y ~ a + b", take(data, data["k"] == key)), 1e-10)
        same_fit(many[key].drop_rows([3]), single.drop_rows([3]), 1e-10)


def test_a_group_that_cannot_be_fitted_stops_nothing():
    data = mixed_data(0, 90) | {
        "k": np.repeat(np.array(["fine", "gaps", "zero", None, "one"], object), [40, 10, 20, 19, 1])
    }
    data["a"][40:50], data["w"][55] = np.nan, 0
    fits = fm.lm_many("y ~ a + log(w)", data, by="k")
    status = dict(zip(fits.glance()["k"], fits.glance()["status"], strict=True))
    assert list(status) == ["fine", "gaps", "one", "zero", None] and status == fits.status
    assert "'a' is missing in 10" in status["gaps"] and "log(w) is not a finite number in row 55" in status["zero"]
    assert set(fits.tidy()["k"]) == {"fine", "one", None} and fits["one"].rank == 1
    with pytest.raises(fm.DataError, match="could not be fitted"):
        fits["gaps"]
    with pytest.raises(KeyError):
        fits["absent"]
    assert list(dict(fits)) == list(fits) == ["fine", "one", None] and len(fits) == 3
    assert list(fits.failed) == ["gaps", "zero"] and "gaps" not in fits and fits.get("gaps") is None
    assert np.isnan(fits.residuals()).tolist() == [False] * 40 + [True] * 30 + [False] * 20


@pytest.mark.parametrize("formula", ["y ~ a + g", "cbind(y, c) ~ scale(b)"])
def test_fits_pickle_without_their_rows(formula):
    data = mixed_data(0, 20_000, gaps=0.01)
    fits = fm.lm_many(formula, data, by="h")
    first = next(iter(fits))
    expected = fits[first]
    pickled = pickle.dumps(fits)
    assert len(pickled) < 30_000
    loaded = pickle.loads(pickled)
    assert repr(loaded.tidy()) == repr(fits.tidy())
    same_fit(loaded[first], expected)
    for call in loaded.residuals, loaded[first].residuals:
        with pytest.raises(fm.RowsUnavailableError, match="not saved"):
            call()


@given(st.integers(0, 10**6), st.sampled_from(["a * g", "0 + b + offset(a)", "poly(b, 2) + g"]), st.booleans())
def test_every_rows_residual_in_one_pass(seed, right, has_two_responses):
    data = mixed_data(seed, 600, gaps=0.03)
    responses = ["y", "c"] if has_two_responses else ["y"]
    left = "cbind(y, c)" if has_two_responses else "y"
    fits = fm.lm_many(f"{left} ~ {right}", data, by="h", weights="w")
    residuals = fits.residuals().reshape(600, -1)
    fitted = fits.fitted().reshape(600, -1)
    for k, response in enumerate(responses):
        for level in "su":
            rows = data["h"] == level
            alone = fm.lm(f"{response} ~ {right}", take(data, rows), weights="w")
            close(residuals[rows, k], alone.residuals(align=True), atol=1e-10)
            close(fitted[rows, k], alone.fitted(align=True), atol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ a", "cbind(c, y) ~ a", "y ~ scale(a)"])
@pytest.mark.parametrize("change", ["a value", "a key", "the order", "the length"])
def test_grouped_residuals_refuse_changed_data(formula, change):
    data = mixed_data(0, 100)
    fits = fm.lm_many(formula, data, by="h")
    if change == "a value":
        data["a"][3] += 1e-3
    elif change == "a key":
        data["h"][3] = "z"
    else:
        data.update(take(data, slice(None, None, -1) if change == "the order" else [*range(100), 0]))
    with pytest.raises(fm.RowsUnavailableError, match="changed"):
        fits.residuals()


def test_keys_keep_their_type_and_are_found_by_any():
    data = mixed_data(0, 90)
    days = [datetime.date(2024, 1, 3 - k % 3) for k in range(90)]
    sizes = pd.Categorical.from_codes(np.arange(90) % 2, ["small", "large"], ordered=True)
    fits = fm.lm_many("y ~ a", data | {"day": days, "size": sizes}, by=["size", "day"])
    assert list(fits)[:2] == [("small", datetime.date(2024, 1, 1)), ("small", datetime.date(2024, 1, 2))]
    for day in "2024-01-02", np.datetime64("2024-01-02"), pd.Timestamp("2024-01-02"):
        assert fits["large", day] is fits["large", datetime.date(2024, 1, 2)]
    schema = fits.tidy().to_arrow().schema
    assert schema.field("day").type == pa.date32() and schema.field("size").type.ordered


def test_a_fault_names_its_row_among_all_the_parts(tmp_path):
    data = mixed_data(0, 400)
    data["a"][333] = np.inf
    for k in range(4):
        parquet.write_table(pa.table(take(data, slice(100 * k, 100 * k + 100))), tmp_path / f"{k}.parquet")
    (reason,) = fm.lm_many("y ~ a", tmp_path, by="h").failed.values()
    assert "infinite in row 333 " in reason


def test_a_slope_that_a_group_cannot_separate_is_not_estimable():
    data = mixed_data(0, 100)
    data["b"] = np.where(data["h"] == "s", 2 * data["a"], data["b"])
    table = fm.lm_many("y ~ a + b + c", data, by="h").tidy()
    assert table["estimable"].tolist() == [True, False, False, True] + [True] * 12


def test_a_fault_in_one_response_spares_the_others():
    data = mixed_data(0, 50)
    data["b"][3] = np.inf
    fits = fm.lm_many("cbind(y, b, c) ~ .", {name: data[name] for name in "yabc"})
    assert [status == "ok" for status in fits.status.values()] == [True, False, True]
    same_fit(fits["c"], fm.lm("c ~ a", data))


def test_cbind_belongs_to_lm_many():
    with pytest.raises(fm.FormulaError, match="lm_many"):
        fm.lm("cbind(y, a) ~ b", mixed_data(0, 9))


def test_stretches_that_lengthen_for_many_groups(monkeypatch):
    monkeypatch.setattr(grouped_pass, "_ASSIGNED_ROWS", 50)
    monkeypatch.setattr(group_rows, "_CHUNK_VALUES", 200)
    monkeypatch.setattr(group_rows, "_FEWEST_ROWS", 1)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 700))
    keys = np.append(rng.integers(5, size=600), rng.integers(3, 9, size=100))  # some come late
    data = {"x": x, "y": y, "k": keys}
    fits = fm.lm_many("y ~ x", data, by="k")
    expected = np.empty(len(y))
    for key in range(9):
        is_own = keys == key
        expected[is_own] = np.polyval(np.polyfit(x[is_own], y[is_own], 1), x[is_own])
    close(fits.predict(data), expected)
    close(fits.residuals(), y - expected)


@pytest.mark.parametrize("a_group", [1, 8, 1024])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_sorted_in_parts_and_runs(monkeypatch, a_group, is_sorted):
    monkeypatch.setattr(grouped_pass, "_TAKEN_CELLS", 300)
    monkeypatch.setattr(grouped_pass, "_SORTED_A_GROUP", a_group)
    monkeypatch.setattr(grouped_pass, "_MOST_SORTED", 500)
    monkeypatch.setattr(group_keys, "_FEW_KEYS", 0)
    rng = np.random.default_rng(a_group)
    keys = rng.choice([-(2**62), -3, 0, 7, 2**40], 900)
    data = {
        "k": np.sort(keys) if is_sorted else keys,
        "y": rng.normal(size=1800)[::2],
        "single": rng.normal(size=900).astype(np.float32),
        "short": rng.integers(99, size=900, dtype=np.int16),
        "byte": rng.integers(9, size=900, dtype=np.uint8),
        "g": rng.choice(list("abc"), 900),
    }
    data["y"][700] = np.inf
    data["short"][700] = 9
    formula = "y ~ single + short + byte + g"
    fits = fm.lm_many(formula, data, by="k", where="short > 5")
    assert list(fits.failed) == [data["k"][700]]
    assert "row 700 " in fits.failed[data["k"][700]]
    for key, fit in fits.items():
        alone = fm.lm(formula, take(data, data["k"] == key), where="short > 5")
        same_fit(fit, alone)
        close(fits.residuals()[(data["k"] == key) & (data["short"] > 5)], alone.residuals())


@pytest.mark.parametrize("few_keys", [0, 200])
def test_integer_keys_that_have_gaps_in_only_some_batches(monkeypatch, few_keys):
    monkeypatch.setattr(group_keys, "_FEW_KEYS", few_keys)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 90))
    keys = [*rng.integers(3, size=30).tolist(), *rng.integers(2, 5, size=30).tolist(), *[None, 1, 9] * 10]
    table = pa.table({"x": x, "y": y, "k": keys})
    monkeypatch.setattr(grouped_pass, "_ASSIGNED_ROWS", 7)  # which the next stretches lengthen to 28
    fits = fm.lm_many("y ~ x", table, by="k")
    assert list(fits) == [0, 1, 2, 3, 4, 9, None]
    for key, fit in fits.items():
        is_own = np.array([each == key for each in keys])
        close(fit.coef["x"], np.polyfit(x[is_own], y[is_own], 1)[0])
    close(fits.predict({"k": [9, 8], "x": [0.0, 0.0]}), [fits[9].coef["Intercept"], np.nan])


def test_no_row_meets_the_condition_where_a_term_is_learnt():
    data = mixed_data(0, 60)
    with pytest.raises(fm.DataError, match="None of the 60 rows"):
        fm.lm_many("y ~ scale(a)", data, by="g", where="a > 100")
    fits = fm.lm_many("y ~ scale(a)", data, by="g", where="a < 100")
    same_fit(fits.add_rows(data | {"a": data["a"] + 1000})["p"], fits["p"])
