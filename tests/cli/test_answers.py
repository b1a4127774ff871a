import json

import numpy as np
import pytest
from pyarrow import csv

import fastmlr as fm
from fastmlr.cli.advice import in_flags
from tests.support import MOTOR, close

pytestmark = pytest.mark.process
FORMULA = "log(claim_cost) ~ power + region"


def test_a_saved_model_gives_totals_in_the_responses_units(run, tmp_path):
    model = tmp_path / "model.json"
    assert run("step", MOTOR, FORMULA, "--save", model, "--report", tmp_path / "a.html", "--title", "Motor").code == 0
    assert "<h1>Motor</h1>" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "--scale mean" in run("predict", model, MOTOR).err
    assert run("predict", model, MOTOR, "--scale", "mean", "-o", tmp_path / "priced.csv").err == ""
    fit = fm.lm(FORMULA, MOTOR)
    expected = np.exp(fit.fitted()) * np.exp(fit.residuals()).mean()
    close(csv.read_csv(tmp_path / "priced.csv")["fit"].drop_null(), expected)
    scores = json.loads(run("evaluate", model, MOTOR, "--scale", "mean", "--by", "cover", "--json").out)["table"]
    assert len(scores) == 3
    close(sum(row["expected"] for row in scores), expected.sum())


def test_a_summarys_advice_names_commands(run):
    printed = run("step", MOTOR, "log(claim_cost) ~ power + mileage", "--keep", "power", "--max-size", "1").out
    assert "`fastmlr fit` of this formula would use 23 more rows" in printed


def test_every_kind_of_robust_error(run):
    formula = "log(claim_cost) ~ power"
    assert "clustered by colour + fuel" in run("fit", MOTOR, formula, "--cluster", "colour", "--cluster", "fuel").out
    assert "Newey-West, 7 lags" in run("fit", MOTOR, formula, "--lags", "auto").out


def test_advice_names_flags(run, tmp_path):
    run("fit", MOTOR, FORMULA, "--save", tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("power,region\n90,Moon\n")
    assert "--unseen null" in run("predict", tmp_path / "model.json", tmp_path / "new.csv").err
    assert "--missing drop" in run("fit", MOTOR, FORMULA, "--missing", "raise").err


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give date_format='%d/%m/%Y' or decimal=','.", "Give --date-format %d/%m/%Y or --decimal ','."),
        ("Use exact=False, max_size or na=[].", "Use --no-exact, --max-size or --na ''."),
        ("Read it with na=['NA'].", "Read it with --na NA."),
        ("Set types={'zip': 'text'}.", "Set --type zip=text."),
        ("as in read(path, encoding='cp1252') or --encoding utf-16.", "as in --encoding utf-16."),
        ("'where=1' and factor(g, base='a') aren't where=.", "'where=1' and factor(g, base='a') aren't --where."),
        ("Lower df, or give knots=.", "Lower df, or give knots=."),
    ],
)
def test_only_arguments_become_flags(message, expected):
    assert in_flags(message) == expected
