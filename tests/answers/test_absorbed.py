"""With absorbed effects, each answer is that of the model with dummies, or is refused by name."""

import numpy as np
import pytest

import fastmlr as fm
from tests.support import close, mixed_data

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


@pytest.mark.parametrize("name", ["means", "boxcox", "plot.effects", "report"])
def test_the_rest_are_refused(name, tmp_path):
    calls = {
        "means": lambda: fm.means(ABSORBED, "g"),
        "boxcox": lambda: fm.boxcox(ABSORBED),
        "plot.effects": lambda: fm.plot.effects(ABSORBED),
        "report": lambda: fm.report(ABSORBED, tmp_path / "page.html"),
    }
    with pytest.raises(fm.FastmlrError, match=f"{name} is not available with absorbed"):
        calls[name]()
