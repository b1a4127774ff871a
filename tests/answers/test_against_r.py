import numpy as np
import pytest
from scipy import stats

import fastmlr as fm
from fastmlr.answers import tukey
from tests.support import close, from_r

R = from_r("answers")


def numbers(values):
    return [np.nan if value is None else value for value in np.atleast_1d(np.array(values, object))]


def means_of(case):
    fit = fm.lm(case["formula"], R["sets"][case["data"]], weights="w" if case["weighted"] else None)
    if case["robust"]:
        fit = fm.robust(fit, kind="HC3")
    scale = "median" if case["scale"] else None
    return fm.means(fit, case["predictor"], by=case["by"] or None, at=case["at"] or None, scale=scale)


@pytest.mark.parametrize("case", R["means"], ids=lambda case: case["formula"])
def test_means_are_those_of_emmeans(case):
    table = means_of(case)
    assert table.columns == [name for name in case["means"] if name != "df"]
    for name in table.columns[:-4]:
        assert [str(value).removesuffix(".0") for value in table[name]] == list(map(str, case["means"][name]))
    for name in table.columns[-4:]:
        close(table[name], numbers(case["means"][name]), 1e-9)


@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "none"])
@pytest.mark.parametrize("case", R["means"], ids=lambda case: case["formula"])
def test_pairs_are_those_of_emmeans(case, adjust):
    table = means_of(case).pairs(adjust)
    expected = case["pairs"][adjust]
    assert table.columns[-7:] == ["contrast", "estimate", "se", "t", "p", "lower", "upper"]
    for name in expected.keys() & set(table.columns[-6:]):
        close(table[name], numbers(expected[name]), 1e-8, 1e-8 if adjust == "tukey" else 1e-12)  # as good as ptukey is


@pytest.mark.parametrize("case", R["boxcox"], ids=lambda case: case["formula"])
def test_boxcox_is_that_of_mass(case):
    found = fm.boxcox(fm.lm(case["formula"], R["sets"][case["data"]]))
    close(found["power"], np.linspace(-2, 2, 41), 0, 1e-14)
    close(found["loglik"], case["loglik"], 1e-10)
    close([found.power, found.lower, found.upper], [case["power"], case["lower"], case["upper"]], 0, 1e-8)


@pytest.mark.parametrize(("k", "df"), [(3, 1), (3, 12), (10, 2), (40, 5000), (1000, 30)])
def test_the_studentized_range_is_scipys(k, df):
    q = np.array([0.5, 3.0, 6.5])
    close(tukey.tail(q, k, df), stats.studentized_range.sf(q, k, df), 0, 1e-9)
    close(stats.studentized_range.cdf(tukey.quantile(0.9, k, df), k, df), 0.9, 1e-9)


@pytest.mark.parametrize("df", [1, 7, 10**7])
def test_a_tiny_tail_keeps_its_digits(df):
    q = np.array([0, 1, 10, 45.0])
    close(tukey.tail(q, 2, df), 2 * stats.t.sf(q / np.sqrt(2), df), 1e-10)
