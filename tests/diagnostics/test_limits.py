"""An option that would take too much memory is refused before the rows are read."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import mixed_data


@pytest.fixture
def fit_without_rows():
    """Reading its rows again would raise another error."""
    data = mixed_data(0, 20_000)
    fit = fm.lm("y ~ a + b + g", data)
    data["y"] = np.zeros(20_000)
    return fit


def test_a_fold_for_each_of_many_rows(fit_without_rows):
    with pytest.raises(fm.FastmlrError, match=r"limit is 10,000.*press"):
        fm.cross_validate(fit_without_rows, folds=20_000)


@pytest.mark.parametrize(
    ("call", "advice"),
    [(lambda fit: fm.influence(fit, dfbetas=True), "top="), (lambda fit: fm.robust(fit, lags=19_000), "fewer lags")],
)
def test_results_that_an_option_makes_large(fit_without_rows, monkeypatch, call, advice):
    monkeypatch.setattr("fastmlr.model.limits.MOST_GIGABYTES", 1e-4)
    with pytest.raises(fm.FastmlrError, match=advice):
        call(fit_without_rows)


def test_simulating_a_trillion_copies():
    fit = fm.lm("y ~ 1", {"y": [0.0, 1.0], "n": [10**12, 10**12]}, frequencies="n")
    with pytest.raises(fm.FastmlrError, match="limit is 4 GB"):
        fit.simulate()
