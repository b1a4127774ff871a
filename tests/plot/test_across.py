"""Residuals against a column of each kind, which the model may not use."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close, mixed_data

pytestmark = pytest.mark.process
DATA = mixed_data(0, 60)
DATA |= {"flag": DATA["b"] > np.median(DATA["b"]), "day": np.datetime64("2020-01-01") + np.arange(60)}


def axes_of(formula, by):
    return fm.plot.residuals(fm.lm(formula, DATA), by=by).axes[0]


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + flag + h"])
@pytest.mark.parametrize(("by", "names"), [("flag", ["False", "True"]), ("h", ["s", "t", "u", "v"])])
def test_levels_name_the_axis(formula, by, names):
    assert [label.get_text() for label in axes_of(formula, by).get_xticklabels()] == names


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + c + day"])
@pytest.mark.parametrize("by", ["c", "day"])
def test_the_axis_spans_numbers_and_dates(formula, by):
    values = DATA[by].astype(float)
    close(axes_of(formula, by).get_xlim(), [values.min(), values.max()], 0, np.ptp(values) / 5)
