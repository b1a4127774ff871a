import json

import pytest
from pyarrow import csv

import fastmlr as fm
from tests.support import MOTOR, close

pytestmark = pytest.mark.process
FORMULA = "log(claim_cost) ~ power + region"


def test_fit_by_group_and_predict(run, tmp_path):
    saved = tmp_path / "covers.json"
    outcome = run("fit", MOTOR, FORMULA, "--by", "cover", "--robust", "HC1", "--save", saved, "--json")
    document = json.loads(outcome.out)
    alone = fm.robust(fm.lm(FORMULA, MOTOR, where="cover == 'Third party'"), kind="HC1")
    assert [group["cover"] for group in document["groups"]] == ["Comprehensive", "Fire and theft", "Third party"]
    close([line["se"] for line in document["table"] if line["cover"] == "Third party"], alone.se)

    (tmp_path / "new.csv").write_text(
        "cover,power,region\nThird party,90,Coast\nNone such,90,Coast\nThird party,9,Moon\n"
    )
    outcome = run("predict", saved, tmp_path / "new.csv", "--interval", "prediction", "--scale", "mean", "--json")
    known, *unknown = json.loads(outcome.out)["table"]
    expected = alone.predict_interval({"power": 90, "region": "Coast"}, scale="mean")
    close([known["fit"], known["upper"]], [expected["fit"][0], expected["upper"][0]])
    assert [row["fit"] for row in unknown] == [None, None]
    assert "'Moon'" in run("predict", saved, tmp_path / "new.csv", "--unseen", "raise").err
    assert "one for each group" in run("evaluate", saved, MOTOR).err


def test_several_keys_and_responses_and_a_failure(run, tmp_path):
    saved = tmp_path / "fits.json"
    formula = "claim_cost ~ factor(colour, base='none')"
    by = ["--by", "cover", "--by", "region"]
    outcome = run("fit", MOTOR, formula, *by)
    assert outcome.code == 0 and "could not be fitted" in outcome.err and "not among its levels" in outcome.out
    run("fit", MOTOR, "cbind(claim_cost, mileage) ~ power", *by, "--save", saved, "-o", tmp_path / "tidy.csv")
    assert csv.read_csv(tmp_path / "tidy.csv").column_names[:4] == ["cover", "region", "response", "name"]
    assert run("predict", saved, MOTOR).out.splitlines()[0].replace('"', "").endswith("fit[claim_cost],fit[mileage]")
