"""Many models in one file."""

import base64
import copy
import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import fastmlr as fm
from fastmlr.model import saving
from tests.many.support import messy_groups
from tests.support import close


@pytest.fixture(scope="module")
def data():
    data = messy_groups(0)
    data["b"][np.flatnonzero(data["k"] == 7)[0]] = np.inf
    data["day"] = [datetime.date(2024, 1, 1 + k % 2) if k else None for k in range(360)]
    data["size"] = pd.Categorical.from_codes(np.arange(360) // 180, ["small", "large"], ordered=True)
    return data


@pytest.fixture(scope="module")
def fits(data):
    scopes = fm.lm_many("cbind(y, log(w)) ~ scale(a) + b + g", data, by=["size", "day", "k"], min_count=3)
    return fm.robust(fm.stepwise(scopes), lags=1)


def test_all_that_needs_no_rows_survives(fits, data, tmp_path):
    fits.save(tmp_path / "fits.json")
    assert fits.failed and copy.deepcopy(fits) is fits
    for loaded in fm.load(tmp_path / "fits.json"), pickle.loads(pickle.dumps(fits)):
        assert list(loaded) == list(fits) and loaded.failed == fits.failed
        assert loaded.tidy().to_text() == fits.tidy().to_text()
        assert loaded.glance().to_text() == fits.glance().to_text()
        close(loaded.predict_interval(data)["upper[y]"], fits.predict_interval(data)["upper[y]"], 0)
        for call in loaded.residuals, lambda loaded=loaded: loaded.add_rows(data):
            with pytest.raises(fm.RowsUnavailableError, match="not saved"):
                call()


def test_values_out_of_range_stay_refused(tmp_path):
    data = {"x": [1e200, 2, 3, 1, 2, 4], "y": [1, 2, 4, 1, 2, 4], "k": [0, 0, 0, 1, 1, 1]}
    fm.lm_many("y ~ x", data, by="k").save(tmp_path / "fits.json")
    assert "too large" in fm.load(tmp_path / "fits.json").failed[0]


def test_a_file_that_is_cut_short_or_edited(fits, tmp_path):
    path = tmp_path / "fits.json"
    fits.save(path)
    text = path.read_text(encoding="utf-8")
    for damaged in text[: len(text) // 2], text.replace('"small"', '"smell"'):
        path.write_text(damaged, encoding="utf-8")
        with pytest.raises(fm.FastmlrError, match="is damaged"):
            fm.load(path)


def every_field(value):
    """Each as its container and its name there."""
    for name in list(value) if isinstance(value, dict) else range(min(len(value), 1)):
        yield value, name
        if isinstance(value[name], dict | list):
            yield from every_field(value[name])


def spoilt_forms(value):
    if isinstance(value, str) and len(value) > 20 and " " not in value:
        size = len(base64.b64decode(value))
        return [
            base64.b64encode(raw).decode() for raw in (bytes(size), b"\x01" * size, b"\xff" * size, bytes(size - 1))
        ]
    return [None, -1, "x"]


@pytest.mark.process
def test_a_wrong_field_under_a_right_checksum_is_refused_or_harmless(fits, data, tmp_path):
    path = tmp_path / "fits.json"
    fits.save(path)
    document = json.loads(path.read_text(encoding="utf-8"))["model"]
    n_refused = 0
    for container, name in every_field(document):
        right = container[name]
        for wrong in spoilt_forms(right):
            container[name] = wrong
            saving.write(document | {"version": 2}, path)
            try:
                with np.errstate(all="ignore"):
                    fm.load(path).predict_interval(data)
            except fm.FastmlrError:
                n_refused += 1
        container[name] = right
    assert n_refused > 200
