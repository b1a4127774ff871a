"""With absorbed effects, each answer is that of the model with dummies."""

import re

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close, mixed_data, take

DATA = mixed_data(9, 150)
DATA["y"] = np.exp(DATA["y"] / 10)
ABSORBED = fm.lm("log(y) ~ a + b + g | h", DATA, weights="w")
DUMMIES = fm.lm("log(y) ~ h + a + b + g", DATA, weights="w")


@pytest.mark.parametrize(
    "answer",
    [
        lambda fit: fit.predict(DATA, scale="mean"),
        lambda fit: fit.predict_interval(DATA | {"a": DATA["a"] + 1}, scale="mean")["outside"],
        lambda fit: fit.estimate("a - b", "g[q] - g[p]")["p"],
        lambda fit: fm.relativities(fit)["upper"][-5:],
        lambda fit: fm.relativities(fit)["weight"][-5:],
        lambda fit: fm.evaluate(fit, DATA, scale="mean").to_dicts()[0],
        lambda fit: fm.evaluate(fm.robust(fit), DATA)["rmse"],
        lambda fit: fm.side_by_side(fit)["(1)"][-14:],
        lambda fit: fm.plot.qq(fit).axes[0].collections[0].get_offsets(),
        lambda fit: fm.plot.influence(fit).axes[0].collections[0].get_offsets(),
        lambda fit: fm.plot.lift(fit, DATA).axes[0].lines[0].get_ydata(),
    ],
)
def test_as_with_dummies(answer):
    close(answer(ABSORBED), answer(DUMMIES), 1e-8, 1e-11)


def test_importance_and_vif_are_within_the_effects():
    within = {name: fm.lm(f"{name} ~ h", DATA).residuals() for name in "aby"}
    absorbed = fm.lm("y ~ a + b | h", DATA)
    close(fm.importance(absorbed)["r2"], fm.importance(fm.lm("y ~ a + b", within))["r2"])
    close(fm.vif(absorbed)["gvif"], fm.vif(fm.lm("y ~ a + b", within))["gvif"])


def panel(seed=3, n=240):
    data = mixed_data(seed, n, gaps=0.02)
    rng = np.random.default_rng(seed)
    data |= {"firm": rng.integers(45, size=n), "n": rng.integers(3, size=n)}
    data["y"] = np.exp((data["y"] + data["firm"] % 5) / 10)
    return data


PANEL = panel()
OPTIONS = [{}, {"weights": "w", "where": "firm != 7"}, {"weights": "w", "frequencies": "n"}]


def both(options, effects="firm + h", terms="a + b * g"):
    dummies = " + ".join(f"factor({name})" for name in effects.split(" + "))
    return fm.lm(f"y ~ {terms} | {effects}", PANEL, **options), fm.lm(f"y ~ {dummies} + {terms}", PANEL, **options)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("effects", ["firm", "firm + h"])
def test_what_reads_the_rows(options, effects):
    absorbed, dummies = both(options, effects)
    close(fm.check(absorbed)["statistic"][1:], fm.check(dummies)["statistic"][1:], 1e-7)
    close(fm.check(absorbed)["p"][2:], fm.check(dummies)["p"][2:], 1e-6)
    close(fm.boxcox(absorbed)["loglik"], fm.boxcox(dummies)["loglik"], 1e-8)
    for folds in ["g", "h"] if "frequencies" in options else [3, "h"]:
        ours, theirs = (fm.cross_validate(fit.drop("b:g", "g"), folds=folds) for fit in (absorbed, dummies))
        close(ours.predictions(), theirs.predictions(), 1e-7)
        close([ours.n_unscored, *ours["mse"]], [theirs.n_unscored, *theirs["mse"]], 1e-7)


def test_breusch_pagan_is_on_the_terms_alone():
    fit = fm.lm("y ~ a + g | firm", PANEL)
    auxiliary = fm.lm("squares ~ a + g", PANEL | {"squares": fit.residuals(align=True) ** 2})
    close(fm.check(fit)["statistic"][0], fit.nobs * auxiliary.r2)


def test_a_search_is_repeated_in_each_fold():
    best = fm.stepwise(fm.lm("y ~ a + b + c + w | firm", PANEL)).best
    found = fm.cross_validate(best, folds="h")
    for fold in "stuv":
        other = fm.stepwise(fm.lm("y ~ a + b + c + w | firm", take(PANEL, PANEL["h"] != fold))).best
        rows = (PANEL["h"] == fold) & ~np.isnan(PANEL["y"] + PANEL["a"])
        close(found.predictions()[rows], other.predict(take(PANEL, rows), unseen="null"))


@pytest.mark.parametrize("options", OPTIONS)
def test_means_are_averaged_over_the_rows_effects(options, tmp_path):
    absorbed, dummies = both(options, "h", "a + g + offset(c / 50)")
    used = take(PANEL, ~np.isnan(absorbed.fitted(align=True)))
    weights = np.prod([used[options[name]] for name in ("weights", "frequencies") if name in options], axis=0)
    weights = weights * np.ones(len(used["h"]))
    shares = " + ".join(f"{weights[used['h'] == h].sum() / weights.sum()} * factor(h)[{h}]" for h in "tuv")
    expected = dummies.estimate(f"Intercept + {shares} + 2 * a + g[q]")
    absorbed.save(tmp_path / "model.json")
    for fit in absorbed, fm.load(tmp_path / "model.json"):
        found = fm.means(fit, "g", at={"a": 2, "c": 0})
        close([found["mean"][1], found["se"][1]], [expected["estimate"][0], expected["se"][0]])

    ours, theirs = (fm.means(fm.robust(fit, kind="HC0"), "g") for fit in (absorbed, dummies))
    assert np.isnan(ours["se"]).all()
    close(ours.pairs()["upper"], theirs.pairs()["upper"])


def test_marginal_slopes_keep_the_effects():
    alone = fm.lm("y ~ a | firm", PANEL)
    table = fm.marginal(fm.lm("y ~ a + b | firm", PANEL))
    close([table["marginal"][0], table["marginal_se"][0]], [alone.coef["a"], alone.se["a"]])


def test_a_term_that_the_effects_span_changes_no_answer():
    data = PANEL | {"size": np.sqrt(PANEL["firm"])}
    fits = [fm.lm(f"y ~ a + g {more} | firm", data, weights="w") for more in ("+ log(size + 1)", "")]
    ours, expected = (fm.means(fit, "g") for fit in fits)
    close(ours["upper"], expected["upper"])
    assert ours.notes == expected.notes
    ours, expected = (fm.marginal(fm.robust(fit, cluster="firm"))["marginal_se"] for fit in fits)
    close(ours, [*expected, np.nan])


def test_leverage_plots():
    ours, theirs = (fm.plot.leverage(fit, terms=["a"]).axes[0] for fit in both({"weights": "w"}))
    close(ours.collections[0].get_offsets(), theirs.collections[0].get_offsets(), 1e-7)
    close(ours.lines[2].get_ydata(), theirs.lines[2].get_ydata(), 1e-7)


@pytest.mark.process
def test_the_report_says_what_the_dummies_would(tmp_path):
    pages = []
    for fit in both({"weights": "w"}, "h", "a + g"):
        fm.report(fit, tmp_path / "page.html")
        pages.append((tmp_path / "page.html").read_text(encoding="utf-8"))
    for sentence in r"For each [^<]* of a, [^<]*", r"Where g is [^<]*", r"On rows that[^<]*":
        assert re.search(sentence, pages[0])[0] == re.search(sentence, pages[1])[0]
    assert "an effect for each h" in pages[0]
