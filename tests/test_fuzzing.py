"""Whatever is typed, or found in a file, gives a result or a FastmlrError."""

import contextlib
import copy
import gzip
import json
import random

import pytest

import fastmlr as fm
from fastmlr.model import saving
from tests.support import mixed_data

pytestmark = [pytest.mark.process, pytest.mark.filterwarnings("ignore::UserWarning")]
DATA = mixed_data(0, 60, gaps=0.03)
ATOMS = [*"abghwy012", "'q'", "TRUE", "-1", "0.5", "1e999", "nope", ".", "''", "c(1, 2)", "c('p')"]
SIGNS = [*"+-*/^:<&|,", "==", "!=", "%in%", "%%"]
FUNCTIONS = ["I", "log", "cut", "ns", "poly", "ifelse", "pmin", "round", "relevel", "factor", "is.na", "!", "-", ""]


def expression(rng, depth=3):
    shape = rng.randrange(3)
    if depth == 0 or shape == 0:
        return rng.choice(ATOMS)
    if shape == 1:
        return f"{expression(rng, depth - 1)} {rng.choice(SIGNS)} {expression(rng, depth - 1)}"
    arguments = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
    return f"{rng.choice(FUNCTIONS)}({', '.join(arguments)})"


@contextlib.contextmanager
def works_or_is_refused(given):
    try:
        yield
    except fm.FastmlrError:
        pass
    except Exception as error:
        error.add_note(f"Given {given!r}")
        raise


@pytest.mark.parametrize("form", ["y ~ {}", "y ~ a | {}", "y ~ {} | h", "{} ~ b | g"])
def test_formulas(form):
    rng = random.Random(form)
    n_fitted = 0
    for _ in range(150):
        formula = form.format(expression(rng))
        with works_or_is_refused(formula):
            fit = fm.lm(formula, DATA)
            assert fit.summary()
            assert len(fit.predict(DATA)) == 60
            n_fitted += 1
    assert n_fitted > 5


@pytest.mark.parametrize("option", ["where", "weights", "frequencies"])
def test_expressions_in_options(option):
    rng = random.Random(option)
    n_fitted = 0
    for _ in range(300):
        text = expression(rng, depth=2)
        with works_or_is_refused(text):
            assert fm.lm("y ~ a", DATA, **{option: text}).nobs > 0
            n_fitted += 1
    assert n_fitted > 0


SCRAPS = [b"", *(bytes([byte]) for byte in b'\0\t\n\r "#%,-.;e|\xa0\xff'), b"\xef\xbb\xbf", b"NA", b"1e999", b"9" * 30]


def damaged(rng, content):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(rng.choice([20, len(content) + 1]))
        end = start + rng.choice([0, 0, 1, 1, 5, 1000])
        content = content[:start] + rng.choice(SCRAPS) + content[end:]
    return content


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv", "rows.csv.gz"])
def test_text_files(name, tmp_path):
    rng = random.Random(name)
    rows = [f'{i * i % 7}.5,{i},"{"pq"[i % 2]}",2024-01-{i % 5 + 10}' for i in range(12)]
    clean = "\n".join(["y,x,g,day", *rows]).encode()
    if name.endswith(".tsv"):
        clean = clean.replace(b",", b"\t").replace(b".", b",")
    if name.endswith(".gz"):
        clean = gzip.compress(clean, mtime=0)
    path = tmp_path / name
    path.write_bytes(clean)
    assert fm.lm("y ~ .", path).nobs == 12
    for _ in range(150):
        content = damaged(rng, clean)
        path.write_bytes(content)
        with works_or_is_refused(content):
            assert fm.lm("y ~ .", path).nobs > 0


JUNK = [None, True, -1, 0, 2**70, 0.5, -1e300, "", "a", "g", [], [0], [[]], ["a"], [[0.5]], {}]
MODELS = {
    "absorbed": lambda: fm.robust(fm.lm("y ~ a + b | g + h", DATA, weights="w"), cluster="g + h"),
    "rules": lambda: fm.lm(
        "y ~ ns(b, 2) + cut(c, c(-99, 0, 99)) + h", DATA, where="w > 0.3", min_count=14, missing="level"
    ),
}


def places_in(part):
    """Each (container, key), but for the later items of a list."""
    keys = []
    if isinstance(part, dict):
        keys = list(part)
    elif isinstance(part, list) and part:
        keys = [0]
    for key in keys:
        yield part, key
        yield from places_in(part[key])


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")  # a huge number gives an infinite result
@pytest.mark.parametrize("model", MODELS)
def test_saved_models_whose_checksum_matches(model, tmp_path):
    rng = random.Random(model)
    path = tmp_path / "model.json"
    MODELS[model]().save(path)
    whole = json.loads(path.read_text(encoding="utf-8"))["model"]
    for _ in range(150):
        document = copy.deepcopy(whole)
        container, key = rng.choice(list(places_in(document)))
        junk = rng.choice(JUNK)
        container[key] = junk
        saving.write(document, path)
        with works_or_is_refused((key, junk)):
            fit = fm.load(path)
            assert fit.summary()
            assert len(fit.predict(DATA)) == 60
