"""base=, min_count= and missing="level" give the model of a table that was recoded beforehand."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastmlr as fm
from fastmlr.cli.commands import app
from tests.support import close, same_fit

FORMULA = "y ~ x * g + h"


def raw_table(seed, n_levels=12, n_rows=300):
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, n_levels + 1) ** 1.3
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=n_rows),
            "x": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "g": rng.choice([f"g{k}" for k in rng.permutation(n_levels)], n_rows, p=shares / shares.sum()),
            "h": rng.choice(["p", "q", "r"], n_rows, p=[0.2, 0.5, 0.3]),
            "n": rng.integers(0, 4, n_rows),
            "w": rng.uniform(0.5, 2, n_rows),
        }
    )
    frame.loc[rng.random(n_rows) < 0.15, "g"] = None
    frame.loc[rng.random(n_rows) < 0.02, "h"] = None
    return frame


def recoded(frame, min_count, copies):
    """With pandas alone: missing levels named, rare ones joined, and the largest first."""
    frame = frame.copy()
    for name in "gh":
        levels = frame[name].fillna("Missing")
        counts = (copies * frame["x"].notna()).groupby(levels).sum()
        levels = levels.where(levels.map(counts) >= min_count, "Other")
        counts = (copies * frame["x"].notna()).groupby(levels).sum()
        order = sorted(counts.index, key=lambda level: (level == "Missing", level == "Other", level))
        largest = max(order, key=counts.get)
        frame[name] = pd.Categorical(levels, [largest, *(level for level in order if level != largest)])
    return frame


OPTIONS = dict(base="largest", min_count=15, missing="level")


@pytest.mark.parametrize("seed", range(6))
def test_the_model_of_the_recoded_table(seed, tmp_path, monkeypatch):
    monkeypatch.setattr("fastmlr.data.sources.STREAM_BATCH_ROWS", 64)
    monkeypatch.setattr("fastmlr.solve.rare_levels._FEW_LEVELS", [200, 0][seed % 2])
    raw = raw_table(seed)
    amounts = dict(weights="w", frequencies="n") if seed >= 3 else {}
    clean = recoded(raw, 15, raw["n"] if amounts else np.ones(len(raw)))
    expected = fm.lm(FORMULA, clean, **amounts)
    raw.to_csv(tmp_path / "raw.csv", index=False)
    same_fit(fm.lm(FORMULA, pa.table(raw).to_reader(32), **OPTIONS, **amounts), expected)
    same_fit(fm.lm(FORMULA, tmp_path / "raw.csv", **OPTIONS, **amounts), expected)

    fit = fm.lm(FORMULA, raw, **OPTIONS, **amounts)
    close(fit.residuals(), expected.residuals(), atol=1e-10)
    same_fit(fm.robust(fit), fm.robust(expected))
    same_fit(fit.drop_rows([1, 2]), expected.drop_rows([1, 2]))
    same_fit(fit.drop_rows(range(30)), expected.drop_rows(range(30)))
    same_fit(fit.drop("x:g"), expected.drop("x:g"))
    close(fm.cross_validate(fit).rmse, fm.cross_validate(expected).rmse)
    assert fm.stepwise(fit).best.terms == fm.stepwise(expected).best.terms
    fit.save(tmp_path / "model.json")
    for model in fit, fm.load(tmp_path / "model.json"):
        close(model.predict(tmp_path / "raw.csv", unseen="other"), expected.predict(clean), atol=1e-10)
        same_fit(model.add_rows(raw[:5]), expected.add_rows(clean[:5]))


def test_more_rare_levels_than_a_model_could_have_columns():
    codes = np.concatenate([np.arange(20_000), np.repeat([-1, -2], 50)])
    fit = fm.lm("y ~ 0 + factor(code)", {"y": np.sign(codes + 1), "code": codes}, min_count=20)
    assert fit.coef == pytest.approx({"factor(code)[-2]": -1, "factor(code)[-1]": 0, "factor(code)[Other]": 1})


SMALL = {"y": [1.0, 1, 1, 2, 2, 5, 7], "g": list("bbbaacd"), "k": [1, 1, 2, 2, 2, 1, None]}


def test_unseen_levels():
    fit = fm.lm("y ~ g", SMALL, min_count=2)
    close(fit.predict({"g": ["c", "a"]}), [6, 2])
    close(fit.predict({"g": ["z", "a", None]}, unseen="other"), [6, 2, np.nan])
    close(fit.predict_interval({"g": ["z"]}, unseen="other")["fit"], [6])
    for model, unseen in (fit, "raise"), (fm.lm("y ~ g", SMALL), "other"):
        with pytest.raises(fm.DataError, match="'z' in row 0"):
            model.predict({"g": ["z"]}, unseen=unseen)


def test_added_rows_leave_the_earlier_levels_as_they_were():
    fit = fm.lm("y ~ g", SMALL, min_count=2, base="largest")
    grown = fit.add_rows({"y": [6.0, 6, 6, 9, 9, 2, 2, 2], "g": list("cceffaaa")})
    assert grown.coef == pytest.approx({"Intercept": 1, "g[a]": 1, "g[f]": 8, "g[Other]": 5})
    close(grown.predict({"g": ["e"]}), [6])
    assert len(grown.residuals()) == 15


def test_a_wider_model_keeps_what_was_settled():
    data = SMALL | {"h": list("uuuvvvw")}
    wider = fm.lm("y ~ g", data, min_count=2).drop_rows([3]).add("h")
    assert list(wider.coef) == ["Intercept", "g[b]", "g[Other]", "h[v]", "h[Other]"]


def test_a_named_base():
    assert list(fm.lm("y ~ g", SMALL, base={"g": "c"}).coef) == ["Intercept", "g[a]", "g[b]", "g[d]"]
    for name in "k", "factor(k)":
        assert list(fm.lm("y ~ factor(k)", SMALL, base={name: "2"}).coef) == ["Intercept", "factor(k)[1]"]
    assert "g[a]" in fm.lm("y ~ g", SMALL, base={"g": "Other"}, min_count=2).coef


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": {"g": "z"}}, "not among its levels"),
        ({"base": {"k": 1}}, "'k', which is not a categorical"),
        ({"base": {"g": "c"}, "min_count": 2}, "too few rows for min_count"),
        ({"base": "first"}, "base must be 'largest'"),
        ({"base": {"g": ["a"]}}, "must be one of its levels"),
        ({"min_count": 0.5}, "min_count must be a whole number"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fm.FastmlrError, match=message):
        fm.lm("y ~ g + k", SMALL, **options)


def test_a_missing_number_still_drops_its_row():
    assert list(fm.lm("y ~ factor(k)", SMALL, missing="level").coef)[-1] == "factor(k)[Missing]"
    for right_side in "k", "cut(k, [0, 1, 2])", "factor(k) + log(k)", "factor(k) + I(k == 1)":
        assert fm.lm(f"y ~ {right_side}", SMALL, missing="level").nobs == 6


def test_a_later_file_cannot_add_a_slip_of_spelling(tmp_path):
    (tmp_path / "more.csv").write_text("y,g\n3,COAST\n")
    fit = fm.lm("y ~ 0 + g", {"y": [1.0, 5], "g": ["Coast", "Hills"]})
    with pytest.raises(fm.DataError, match="'Coast' and 'COAST'"):
        fit.add_rows(tmp_path / "more.csv")
    close(fit.add_rows(fm.read(tmp_path / "more.csv", spellings="merge")).coef, [2, 5])


def test_the_command_line(tmp_path, capsys):
    raw = raw_table(0)
    raw.to_csv(tmp_path / "raw.csv", index=False)
    options = ["--base", "h=r", "--min-count", "15", "--missing", "level"]
    app(["fit", str(tmp_path / "raw.csv"), FORMULA, *options], standalone_mode=False)
    expected = fm.lm(FORMULA, tmp_path / "raw.csv", base={"h": "r"}, min_count=15, missing="level")
    assert capsys.readouterr().out == expected.summary() + "\n"
