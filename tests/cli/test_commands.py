import json
import os
import re
import subprocess
import sys
import types

import numpy as np
import pytest
import typer.core
from pyarrow import csv

import fastmlr as fm
from tests.support import MOTOR, close

pytestmark = pytest.mark.process
FORMULA = "log(claim_cost) ~ power + region + I(2 * power)"
X = np.array([1.0, 2, 3, 4, 6, 9])
Y = np.array([2.0, 1, 5, 4, 9, 7])
COUNTS = np.array([1, 3, 2, 1, 0, 4])


def rows(pattern="{y},{x}\n"):
    return "".join(pattern.format(y=y, x=x, n=n) for y, x, n in zip(Y, X, COUNTS, strict=True))


def line_through(x, y, weights=None):
    roots = None if weights is None else np.sqrt(weights)
    return np.polyfit(x, y, 1, w=roots)[::-1]


@pytest.fixture
def fitted(run):
    def fitted(*arguments):
        outcome = run("fit", *arguments, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return fitted


def test_fit(run, fitted):
    fit = fm.lm(FORMULA, MOTOR, weights="exposure")
    assert run("fit", MOTOR, FORMULA, "--weights", "exposure")[:2] == (0, fit.summary() + "\n")
    document = fitted(MOTOR, FORMULA, "--weights", "exposure")
    assert document["coef"] == fit.coef | {"I(2 * power)": None}
    for name in "nobs", "sigma", "r2", "aic":
        assert document[name] == getattr(fit, name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MOTOR, "claim_cost ~ Power"), "Did you mean power"),
        (("absent.csv", "y ~ x"), "absent.csv"),
        ((MOTOR,), "FORMULA"),
        ((MOTOR, MOTOR), "must be a formula"),
        ((MOTOR, "claim_cost", "~", "power"), "in quotes"),
        ((MOTOR, FORMULA, "--type", "region"), "postcode=text"),
        ((MOTOR, FORMULA, "--type", "region=words"), "'words'"),
        ((MOTOR, FORMULA, "--header", "--names", "a,b"), "--skip 1"),
        ((MOTOR, FORMULA, "--where", "power > 1 and power < 90"), "write &"),
        ((MOTOR, FORMULA, "--frequencies", "exposure"), "exposure"),
        ((MOTOR, FORMULA, "-o", "table.txt"), ".csv, .parquet or .xlsx"),
        ((MOTOR, FORMULA, "--save", "absent/model.json"), "no such folder"),
        ((MOTOR, FORMULA, "--save", "."), "it is a folder"),
        ((MOTOR, FORMULA, "--save", "x" * 5000), "Cannot write"),
        ((MOTOR, FORMULA, "--save", "a.csv", "-o", "a.csv"), "another file of this command"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_bad_input_exits_2(run, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = run("fit", *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


def test_rows_and_weights(fitted, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("y,x,n\n" + rows("{y},{x},{n}\n"))
    kept = (X > 1) & (X != 4)
    close(fitted(path, "y ~ x", "--where", "x > 1 & !(x %in% c(4))")["coef"], line_through(X[kept], Y[kept]))
    close(fitted(path, "y ~ x", "--weights", "1 / x^2")["coef"], line_through(X, Y, 1 / X**2))
    repeated = fitted(path, "y ~ .", "--frequencies", "n")
    close(repeated["coef"], line_through(X.repeat(COUNTS), Y.repeat(COUNTS)))
    assert repeated["df_resid"] == COUNTS.sum() - 2


@pytest.mark.parametrize(
    ("text", "formula", "options"),
    [
        (rows(), "V1 ~ V2", ["--no-header"]),
        (rows(), "y ~ x", ["--names", "y, x"]),
        ("2020,2021\n" + rows(), "`2020` ~ `2021`", ["--header"]),
        ("a,b\n0,0\ny,x\n" + rows(), "y ~ x", ["--skip", "2"]),
        ("y,x,size\n" + rows('{y},{x},"wide\n'), "y ~ x", ["--no-quote"]),
        ("y|x\n" + rows("{y}|{x}\n") + "?|3\n", "y ~ x", ["--sep", "|", "--na", "?"]),
        (
            "y,day\n" + rows("{y},0{x:.0f}/01/1970\n"),
            "y ~ I(day + 1)",
            ["--date-format", "%d/%m/%Y", "--type", "day=date"],
        ),
    ],
    ids=lambda case: case[0] if isinstance(case, list) else "",
)
def test_reading_options(fitted, tmp_path, text, formula, options):
    (tmp_path / "a.csv").write_text(text)
    close(fitted(tmp_path / "a.csv", formula, *options)["coef"], line_through(X, Y))


def test_types_and_spellings(run, fitted, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("y,a=b,g\n1,1,Coast\n2,1,Coast\n4,2,COAST\n3,2,Hills\n7,3,Hills\n")
    assert fitted(path, "y ~ `a=b`")["rank"] == 2
    assert fitted(path, "y ~ `a=b`", "--type", "a=b=text")["rank"] == 3
    assert run("fit", path, "y ~ g").code == 2
    assert fitted(path, "y ~ g", "--spellings", "merge")["rank"] == 2
    assert fitted(path, "y ~ g", "--spellings", "keep")["rank"] == 3


@pytest.fixture
def parts(tmp_path):
    """The rows in two files."""
    lines = rows().splitlines(keepends=True)
    (tmp_path / "parts").mkdir()
    paths = [tmp_path / "parts" / "1.csv", tmp_path / "parts" / "2.csv"]
    paths[0].write_text("".join(["y,x\n", *lines[:2]]))
    paths[1].write_text("".join(["y,x\n", *lines[2:]]))
    return paths


def test_several_files_and_uris(run, fitted, parts, tmp_path):
    folder = parts[0].parent
    for inputs in parts, [folder], [folder / "*.csv"], [folder.as_uri()], [parts[0].as_uri(), parts[1]]:
        close(fitted(*inputs, "y ~ x", "--save", tmp_path / "m.json")["coef"], line_through(X, Y))
        predicted = json.loads(run("predict", tmp_path / "m.json", *inputs, "--json").out)["table"]
        close([row["fit"] for row in predicted], np.polyval(np.polyfit(X, Y, 1), X))


def test_no_way_of_naming_an_input_lets_it_be_replaced(run, parts):
    folder = parts[0].parent
    before = parts[1].read_bytes()
    for inputs in parts, [folder], [folder / "*.csv"], [parts[1].as_uri()]:
        assert "would replace" in run("fit", *inputs, "y ~ x", "-o", parts[1]).err
        assert "would replace" in run("report", *inputs, "y ~ x", "-o", parts[1]).err
    assert parts[1].read_bytes() == before


def test_arguments_are_not_expanded_on_windows(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(typer.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("y,x\n" + rows() + "*,3\n")
    close(fitted("a.csv", "y ~ x", "--na", "*")["coef"], line_through(X, Y))


@pytest.mark.parametrize(("command", "search"), [("step", "stepwise"), ("subsets", "best_subsets")])
def test_searches(run, tmp_path, command, search):
    expected = getattr(fm, search)(fm.lm("log(claim_cost) ~ .", MOTOR), criterion="bic", keep=["doors", "fuel"])
    arguments = command, MOTOR, "log(claim_cost) ~ .", "--criterion", "bic", "--keep", "doors", "--keep", "fuel"
    assert expected.best.summary() in run(*arguments).out

    document = json.loads(run(*arguments, "--json", "--save", tmp_path / "m.json", "-o", tmp_path / "t.csv").out)
    assert document["best"]["coef"] == expected.best.coef == pytest.approx(fm.load(tmp_path / "m.json").coef)
    assert csv.read_csv(tmp_path / "t.csv")["rss"].to_pylist() == [row["rss"] for row in document["table"]]


def test_report(run, tmp_path):
    page = tmp_path / "r.html"
    assert run("report", MOTOR, "claim_cost ~ power", "--cluster", "region", "-o", page).code == 2
    options = "--robust", "HC1", "-o", page, "--json", "--save", tmp_path / "m.json"
    document = json.loads(run("report", MOTOR, "claim_cost ~ power", *options).out)
    assert "robust (HC1)" in page.read_text(encoding="utf-8")
    assert document["report"] == str(page)
    close(fm.load(tmp_path / "m.json").se, document["se"])


def test_running_out_of_memory_is_said_plainly(run, monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr(fm, "lm", exhaust)
    assert run("fit", MOTOR, FORMULA) == (1, "", "fastmlr: There is not enough memory for this model.\n")


def test_help_and_version_import_nothing_heavy():
    for argument, expected in ("--help", "Examples:"), ("--version", fm.__version__):
        command = [sys.executable, "-X", "importtime", "-m", "fastmlr", argument]
        done = subprocess.run(command, capture_output=True, text=True)
        assert expected in done.stdout
        assert not re.search("numba|numpy|pyarrow", done.stderr)
