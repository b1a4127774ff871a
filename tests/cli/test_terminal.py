"""No control character from a name, a level or a cell reaches the terminal."""

import json
import sys
import unicodedata
import warnings

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastmlr as fm

pytestmark = pytest.mark.process
HOSTILE = "\x1b]0;title\x07\x9b2J\r\x7f\u202eé"
NAME = f"name{HOSTILE}"


def assert_harmless(outcome):
    shown = (outcome.out + outcome.err).replace("\n", "")
    assert not [character for character in shown if unicodedata.category(character) in ("Cc", "Cf")]


@pytest.fixture
def path(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=31)
    levels = ["plain", f"level{HOSTILE}"] * 15 + [f"rare{HOSTILE}"]
    parquet.write_table(pa.table({"y": x + random.normal(size=31), NAME: x, "g": levels}), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "y ~ ."),
        ("fit", "y ~ .", "--robust", "HC3", "--json"),
        ("step", "y ~ ."),
        ("subsets", "y ~ ."),
        ("fit", "y ~ absent"),
        ("fit", f"y ~ log(`{NAME}`)"),
    ],
    ids=lambda arguments: " ".join(arguments)[:12],
)
def test_results_and_errors(run, path, arguments):
    command, *rest = arguments
    outcome = run(command, path, *rest)
    assert "name" in outcome.out + outcome.err
    assert_harmless(outcome)


def test_warnings(run, path, monkeypatch):
    def warn_then_fit(*arguments, **options):
        warnings.warn(NAME, stacklevel=1)
        return lm(*arguments, **options)

    lm = fm.lm
    monkeypatch.setattr(fm, "lm", warn_then_fit)
    outcome = run("fit", path, "y ~ 1")
    assert r"fastmlr: name\x1b]0;title\x07\x9b2J\r\x7f\u202eé" in outcome.err


def test_predictions_are_escaped_for_a_terminal_and_exact_for_a_file(run, path, tmp_path, monkeypatch):
    run("fit", path, "y ~ .", "--save", tmp_path / "m.json")
    arguments = "predict", tmp_path / "m.json", path
    assert f"level{HOSTILE}" in run(*arguments).out

    monkeypatch.setattr(sys.stdout.buffer, "isatty", lambda: True)
    as_csv = run(*arguments)
    assert r"level\x1b" in as_csv.out
    assert_harmless(as_csv)
    as_json = run(*arguments, "--json")
    assert json.loads(as_json.out)["table"][1]["g"] == f"level{HOSTILE}"
    assert_harmless(as_json)
