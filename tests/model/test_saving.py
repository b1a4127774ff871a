import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlr as fm
from fastmlr.model import saving
from tests.support import close, from_r, mixed_data, same_fit, take

DATA = mixed_data(0, 150, gaps=0.03) | {"k": np.arange(150) % 3 / 2, "odd `name`": np.arange(150) % 2 == 0}
DATA["day"] = np.datetime64("2024-01-01") + np.arange(150) ** 2 % 97
SCOPE = "y ~ a * g + poly(b, 2) + bs(c, df=4) + factor(k) + `odd ``name``` + day + I(2 * a) + offset(w)"
FORMAT_1 = Path(__file__).with_name("format_1.json")


def by_file(fit, folder):
    fit.save(folder / "model.json")
    return fm.load(folder / "model.json")


@pytest.mark.parametrize("round_trip", [by_file, lambda fit, _: pickle.loads(pickle.dumps(fit))])
@pytest.mark.parametrize("intercept", ["", " - 1"])
def test_a_loaded_model_does_all_that_needs_no_rows(round_trip, intercept, tmp_path):
    fit = fm.lm(SCOPE + intercept, DATA, weights="w")
    loaded = round_trip(fit, tmp_path)
    assert np.array_equal(loaded._sample.cross.gram, fit._sample.cross.gram)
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer fastmlr"),
        (lambda text: text.replace('"intercept": true', '"intercept": false'), "checksum"),
        (lambda text: "[]", "not a fastmlr model"),
    ],
)
def test_damaged_and_newer_files(change, message, tmp_path):
    (tmp_path / "model.json").write_text(change(FORMAT_1.read_text()))
    with pytest.raises(fm.FastmlrError, match=message):
        fm.load(tmp_path / "model.json")


junk = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats(-9, 9) | st.sampled_from(["", "a", "g", "text"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=400)
@given(st.data(), junk)
def test_any_saved_model_works_or_is_refused(tmp_path_factory, data, value):
    """Even with a checksum that matches."""
    document = parent = json.loads(FORMAT_1.read_text())["model"]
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
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"
