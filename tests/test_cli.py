import json
import re
import subprocess
import sys

import pytest
from pyarrow import csv, parquet

import fastmlr as fm
from fastmlr.cli import main
from tests.support import MOTOR, close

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


def test_searches(run, tmp_path):
    scope = fm.lm("log(claim_cost) ~ .", MOTOR)
    for command, search in ("step", fm.stepwise), ("subsets", fm.best_subsets):
        expected = search(scope, criterion="bic", keep=["doors", "fuel"])
        options = "--criterion", "bic", "--keep", "doors", "--keep", "fuel", "--save", tmp_path / "m.json"
        assert expected.best.summary() in run(command, MOTOR, "log(claim_cost) ~ .", *options)[1]
        document = json.loads(
            run(command, MOTOR, "log(claim_cost) ~ .", *options, "--json", "-o", tmp_path / "t.csv")[1]
        )
        assert document["best"]["coef"] == expected.best.coef == pytest.approx(fm.load(tmp_path / "m.json").coef)
        assert csv.read_csv(tmp_path / "t.csv")["rss"].to_pylist() == [row["rss"] for row in document["table"]]


def test_report(run, tmp_path):
    assert run("report", MOTOR, "claim_cost ~ power", "--cluster", "region", "-o", tmp_path / "r.html")[0] == 2
    assert run("report", MOTOR, "claim_cost ~ power", "--robust", "HC1", "-o", tmp_path / "r.html")[:2] == (0, "")
    assert "robust (HC1)" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.fixture
def files(run, tmp_path):
    run("fit", MOTOR, "claim_cost ~ power + region", "--save", tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("id;power;region;=note\n007;100;Coast;=1+1\n008;;Hills;-5\n009;-80;Coast;@x\n")
    return tmp_path / "m.json", tmp_path / "new.csv"


def test_predictions_keep_their_rows_and_text_stays_text(run, files, tmp_path):
    expected = fm.load(files[0]).predict_interval(files[1])
    header, *rows = (line.split(",") for line in run("predict", *files)[1].replace('"', "").splitlines())
    assert header == ["id", "power", "region", "'=note", "fit"]
    assert [row[:4] for row in rows] == [
        ["007", "100", "Coast", "'=1+1"],
        ["008", "", "Hills", "-5"],
        ["009", "-80", "Coast", "'@x"],
    ]
    close([row[4] or "nan" for row in rows], expected["fit"])

    out = run("predict", *files, "--interval", "prediction", "--json", "-o", tmp_path / "p.parquet")[1]
    written = parquet.read_table(tmp_path / "p.parquet")
    assert json.loads(out)["table"] == written.to_pylist() and written["=note"][0].as_py() == "=1+1"
    close(written["upper"].to_pylist(), expected["upper"])


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_run_leaves_the_output_as_it_was(run, files, tmp_path, monkeypatch, failure):
    (output := tmp_path / "out.csv").write_text("old")

    def fail(_):
        raise failure

    monkeypatch.setattr("os.fsync", fail)
    assert run("predict", *files, "-o", output)[0] != 0
    assert run("predict", *files, "-o", files[1])[0] == 2
    assert output.read_text() == "old" and len(list(tmp_path.iterdir())) == 3


@pytest.mark.process
def test_help_and_version_import_nothing_heavy():
    for argument, expected in ("--help", "Examples:"), ("--version", fm.__version__):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "fastmlr", argument], capture_output=True, text=True
        )
        assert expected in done.stdout and not re.search("numba|numpy|pyarrow", done.stderr)
