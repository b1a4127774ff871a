import copy
import functools
import json
import operator
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.model import saving
from fastmlr.model.fit import model_of
from tests.model.released import make_format_1, make_format_2
from tests.support import close, from_r, mixed_data, same_fit, take

DATA = mixed_data(0, 150, gaps=0.03) | {"k": np.arange(150) % 3 / 2, "odd `name`": np.arange(150) % 2 == 0}
DATA["day"] = np.datetime64("2024-01-01") + np.arange(150) ** 2 % 97
SCOPE = "y ~ a * g + poly(b, 2) + bs(c, df=4) + factor(k) + `odd ``name``` + day + I(2 * a) + offset(w)"
RELEASED = Path(__file__).with_name("released")
FORMAT_1 = RELEASED / "format_1.json"


def sample_of(fit):
    return model_of(fit, "a test").sample


def by_file(fit, folder):
    fit.save(folder / "model.json")
    return fm.load(folder / "model.json")


@pytest.mark.parametrize("round_trip", [by_file, lambda fit, _: pickle.loads(pickle.dumps(fit))])
@pytest.mark.parametrize("intercept", ["", " - 1"])
def test_a_loaded_model_does_all_that_needs_no_rows(round_trip, intercept, tmp_path):
    fit = fm.lm(SCOPE + intercept, DATA, weights="w")
    loaded = round_trip(fit, tmp_path)
    assert np.array_equal(sample_of(loaded).cross.gram, sample_of(fit).cross.gram)
    calls = [
        fm.Fit.tidy,
        fm.Fit.drop1,
        fm.vif,
        fm.stepwise,
        fm.best_subsets,
        lambda f: f.anova(3),
        lambda f: f.predict_interval(DATA),
    ]
    calls += [lambda f: f.drop("day").add_rows(take(DATA, slice(30))).tidy(), lambda f: fm.compare(f.drop("day"), f)]
    for call in calls:
        assert repr(call(loaded)) == repr(call(fit))
    assert set(loaded.summary().splitlines()) < set(fit.summary().splitlines())
    for call in fm.Fit.residuals, fm.influence, lambda f: f.drop_rows([0]), lambda f: f.add("h"):
        with pytest.raises(fm.RowsUnavailableError, match="not saved"):
            call(loaded)


def test_a_selected_robust_model_keeps_its_marks_and_scope(tmp_path):
    scope = fm.lm("y ~ a + c + g", DATA)
    selected = fm.stepwise(scope, criterion="bic").best
    loaded = by_file(fit := fm.robust(selected, cluster="h"), tmp_path)
    close(loaded.tidy()["p"], fit.tidy()["p"], 1e-13)
    assert "ignore the selection" in loaded.summary() and "4 clusters of h" in loaded.summary()
    same_fit(by_file(selected, tmp_path).add("c"), selected.add("c"))


def test_no_rows_are_kept():
    small, large = (fm.lm("y ~ a + g", mixed_data(0, n)) for n in (100, 100_000))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 100
    assert len(copy.deepcopy(small).residuals()) == 100


def test_format_1_still_opens():
    """The file is never written again. Its model is one of those in oracles/fits.R, with a larger scope."""
    r = from_r("fits")
    case = next(case for case in r["cases"] if case["weighted"] and case["formula"] == "y ~ poly(a, 3) + g")
    fit = fm.load(FORMAT_1)
    assert list(fit.coef) == case["names"]
    close([*fit.coef.values(), *fit.se.values(), fit.aic], [*case["coef"], *case["se"], case["aic"]])
    close(fit.predict_interval(case["new"], level=0.9)["upper"], case["prediction"])
    extra = "bs(c, df=4)", "factor(k)", "h", "g:h", "scale(c):h"
    same_fit(fit.add(*extra), fm.lm(f"y ~ poly(a, 3) + g + {' + '.join(extra)}", r["datasets"]["gaps"], weights="w"))


ANSWERS = json.loads((RELEASED / "format_1_answers.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ANSWERS)
def test_format_1_gives_the_answers_that_it_gave(name, tmp_path):
    answers = ANSWERS[name]
    migrated = fm.load(RELEASED / name)
    for fit in migrated, by_file(migrated, tmp_path):
        assert list(fit.coef) == list(answers["coef"])
        assert [fit.nobs, fit.n_dropped, fit.rank] == answers["counts"]
        close([*fit.coef.values(), fit.aic], [*answers["coef"].values(), answers["aic"]], 1e-13)
        close(fit.predict(make_format_1.DATA), answers["predictions"], 1e-13)
        is_resting_on_one_row = "leverage" in name
        known = ["x"] if is_resting_on_one_row else list(fit.se)
        close([fit.se[each] for each in known], [answers["se"][each] for each in known], 1e-12)
        assert fit.summary()


def test_format_1_is_the_same_model_as_a_new_fit():
    data = make_format_1.DATA
    fresh = fm.lm("y ~ x + factor(day) + factor(rate)", data, weights="the weight").drop_rows([7])
    pickled = pickle.loads((RELEASED / "format_1.pickle").read_bytes())
    for old in fm.load(RELEASED / "format_1_typed_levels.json"), pickled:
        assert sample_of(old).cross.fingerprint == sample_of(fresh).cross.fingerprint
        same_fit(old.add_rows(data), fresh.add_rows(data))


def test_what_format_1_lacks_is_refused_by_name():
    weighted = fm.load(RELEASED / "format_1_typed_levels.json")
    for fit in weighted, weighted.add_rows(make_format_1.DATA):
        assert sample_of(fit).level_counts is None
        with pytest.raises(fm.DataError, match=r"mean and range of 'x'.*format 1"):
            sample_of(fit).column_summary("x")
    (counts,) = sample_of(fm.load(RELEASED / "format_1_aliased.json")).level_counts.values()
    assert counts == {"alone": 1, "p": 24, "q": 22}


ANSWERS_2 = json.loads((RELEASED / "format_2_answers.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ANSWERS_2)
def test_format_2_gives_the_answers_that_it_gave(name, tmp_path):
    models = [fm.load(RELEASED / name)]
    models.append(by_file(models[0], tmp_path))
    if name == "format_2_robust_groups.json":
        models.append(pickle.loads((RELEASED / "format_2.pickle").read_bytes()))
    for model in models:
        for kind, values in make_format_2.answers_of(model, "robust" in name).items():
            close(values, ANSWERS_2[name][kind], 1e-10)


def test_format_2_holds_counts_means_and_ranges(tmp_path):
    data = DATA | {"n": np.arange(150) % 4}
    fit = fm.lm("y ~ log(w) + a * g", data, weights="1 / w", frequencies="n", where="h != 's'")
    loaded = by_file(fit, tmp_path)
    rows = np.repeat(np.arange(150), data["n"] * (data["h"] != "s") * ~np.isnan(data["a"] + data["y"]))
    assert loaded.nobs == len(rows)
    for name in "yaw":
        values = data[name][rows]
        close(sample_of(loaded).column_summary(name), [values.mean(), values.min(), values.max()], 1e-13)
    assert list(sample_of(loaded).level_counts.values()) == [Counter(data["g"][rows])]
    same_fit(loaded.add_rows(data), fit.add_rows(data))


def test_levels_keep_their_types(tmp_path):
    data = make_format_1.DATA.append_column("far", pa.array([np.inf, 1.5] * 24))
    fit = fm.lm("y ~ factor(day) + factor(rate) + factor(far)", data)
    assert sample_of(by_file(fit, tmp_path)).levels == sample_of(fit).levels


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (["method"], "fast", "'method' must be one of"),
        (["rows", "used"], 10**9, "'used' must be a whole number"),
        (["rows", "used"], 2, "fewer rows than independent columns"),
        (["intercept"], "no", "'intercept' must be true or false"),
        (["terms"], [["a", "g"]], "not among its scope"),
        (["state", "poly(b, 2)"], [[0.0], [1.0]], r"does not suit poly\(b, 2\)"),
        (["levels", 0], [], "absent or repeated"),
        (["high", 0], -1.0, "not positive"),
        (["noise"], [0.0], "'noise' must be"),
        (["columns", "a", "least"], "low", "'least' must be"),
        (["robust", "root"], [[1.0]], "'root' must be"),
        (["robust", "kind"], "HC9", "'kind' must be"),
    ],
)
def test_a_bad_field_is_named(field, value, message, tmp_path):
    fm.robust(fm.lm("y ~ a + g + poly(b, 2)", DATA)).save(path := tmp_path / "model.json")
    document = json.loads(path.read_text(encoding="utf-8"))["model"]
    *parents, last = field
    functools.reduce(operator.getitem, parents, document)[last] = value
    saving.write(document, path)
    with pytest.raises(fm.FastmlrError, match=f"damaged.*{message}"):
        fm.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "newer fastmlr"),
        (lambda text: text.replace('"intercept": true', '"intercept": false'), "checksum"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "not of version 2"),
        (lambda text: "[]", "not a fastmlr model"),
    ],
)
def test_damaged_and_newer_files(change, message, tmp_path):
    (tmp_path / "model.json").write_text(change(FORMAT_1.read_text(encoding="utf-8")), encoding="utf-8")
    with pytest.raises(fm.FastmlrError, match=message):
        fm.load(tmp_path / "model.json")


junk = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats(-9, 9) | st.sampled_from(["", "a", "g", "text"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=300)
@given(st.data(), junk)
def test_any_saved_model_works_or_is_refused(tmp_path_factory, version, data, value):
    """Even with a checksum that matches."""
    path = tmp_path_factory.getbasetemp() / f"format {version}.json"
    if not path.exists() and version == 2:
        fm.robust(fm.lm("y ~ poly(a, 3) + g", from_r("fits")["datasets"]["gaps"], weights="w")).save(path)
    document = json.loads((FORMAT_1 if version == 1 else path).read_text(encoding="utf-8"))["model"]
    parent = document
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (parent[key] and isinstance(parent[key], dict | list) and data.draw(st.integers(0, 3))):
            break
        parent = parent[key]
    parent[key] = value
    saving.write(document, path := tmp_path_factory.getbasetemp() / "altered.json")
    try:
        fit = fm.load(path)
        assert fit.summary() and len(fit.predict({"a": [9.0], "g": ["east"]})) == 1
    except fm.FastmlrError:
        pass


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.json").write_text("old")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(fm.FastmlrError, match="No space"):
        fm.lm("y ~ a", DATA).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text(encoding="utf-8") == "old"
