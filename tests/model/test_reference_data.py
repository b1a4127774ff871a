"""Published data with published answers. See SOURCES.md beside the data."""

import json
import re
from decimal import Decimal

import numpy as np
import pytest

import fastmlr as fm
from tests.support import REFERENCE, close, needs_reference_data

pytestmark = needs_reference_data
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]
CARS = "Invoice ~ EngineSize + Cylinders + Horsepower + MPG_City + MPG_Highway + Weight + Wheelbase + Length"


def correct_digits(values, certified):
    errors = [abs(Decimal(x) - Decimal(c)) / (abs(Decimal(c)) or 1) for x, c in zip(values, certified, strict=True)]
    return -float((max(errors) or Decimal("1e-16")).log10())


@pytest.mark.parametrize("name", NIST)
def test_nist(name):
    certified = json.loads((REFERENCE / "nist" / "certified.json").read_text(encoding="utf-8"))[name]
    powers = [f"I(x^{k})" for k in range(2, (certified.get("degree") or 1) + 1)]
    fit = fm.lm(" + ".join([f"y ~ {int(certified['intercept'])}", ".", *powers]), REFERENCE / "nist" / f"{name}.csv")
    assert not fit.aliased
    for part in ("coef", "se"):
        assert correct_digits(getattr(fit, part).values(), certified[part]) >= (7 if name == "Filip" else 13)


def as_printed(values, line):
    """Each value rounds to what R printed."""
    printed = re.findall(r"(< )?(-?\d[\d.]*(?:e-\d+)?)", line)
    for value, (below, text) in zip(values, printed, strict=True):
        half_a_unit = 0.5001 * 10.0 ** Decimal(text).as_tuple().exponent
        assert value < float(text) if below else abs(value - float(text)) <= half_a_unit, line


def test_cars2004():
    fit = fm.lm(CARS, REFERENCE / "cars2004.csv").drop_rows([334])
    lines = (REFERENCE / "cars2004_expected.txt").read_text(encoding="utf-8").splitlines()

    def after(start, count, skip=1):
        first = next(k for k, line in enumerate(lines) if line.strip().startswith(start)) + skip
        return lines[first : first + count]

    tables = [
        (fit.tidy(), ("estimate", "se", "t", "p"), after("Estimate", 9)),
        (fit.anova(), ("df", "sum_sq", "mean_sq", "f", "p"), after("Df Sum Sq", 9)),
        (fit.confint(level=0.9), ("lower", "upper"), after("5 %", 9)),
    ]
    for table, names, printed in tables:
        for row, line in zip(table.to_dicts(), printed, strict=True):
            as_printed([row[name] for name in names if not np.isnan(row[name])], line)
    as_printed(np.quantile(fit.residuals(), [0, 0.25, 0.5, 0.75, 1]), *after("Min", 1))
    scalars = [fit.sigma, fit.df_resid, fit.n_dropped, fit.r2, fit.adj_r2, fit.f_statistic, 8, 416, fit.f_pvalue]
    as_printed(scalars, " ".join(after("Residual standard", 4, skip=0)))
    as_printed([fit.aic, fit.bic], *after("AIC", 1, skip=0))
    assert "-17.35" in fit.summary()


def test_car89():
    fit = fm.lm("GP1000MCity ~ `Weight(lb)` + Horsepower", REFERENCE / "car89.csv")
    close(fit.coef, [11.6804, 0.008929, 0.088195], 6e-5)
    last = fit.predict_interval(REFERENCE / "car89.csv").to_dicts()[-1]
    close([last["fit"], last["lower"], last["upper"]], [65.037, 57.889, 72.186], 1e-5)
