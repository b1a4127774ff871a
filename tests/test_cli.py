import json
import sys

import pytest

import fastmlr as fm
from fastmlr.cli import main
from tests.support import MOTOR

FORMULA = "log(claim_cost) ~ power + region + I(2 * power)"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastmlr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_fit(run):
    fit = fm.lm(FORMULA, MOTOR, weights="exposure")
    assert run("fit", MOTOR, FORMULA, "--weights", "exposure")[:2] == (0, fit.summary() + "\n")
    document = json.loads(run("fit", MOTOR, FORMULA, "--weights", "exposure", "--json")[1])
    assert document["coef"] == fit.coef | {"I(2 * power)": None}
    assert all(document[name] == getattr(fit, name) for name in ("nobs", "sigma", "r2", "aic"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MOTOR, "claim_cost ~ Power"), "Did you mean power"),
        (("absent.csv", "y ~ x"), "absent.csv"),
        ((MOTOR,), "FORMULA"),
    ],
)
def test_bad_input_exits_2(run, arguments, message):
    code, out, err = run("fit", *arguments)
    assert (code, out) == (2, "") and message in err
