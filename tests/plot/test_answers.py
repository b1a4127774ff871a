import itertools

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from pyarrow import csv

import fastmlr as fm
from tests.support import close, mixed_data

pytestmark = pytest.mark.process

DATA = mixed_data(0, 120) | {"name": np.char.add("the row called ", np.arange(120).astype(str))}


def overlaps(figure, texts):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    boxes = [Text.get_window_extent(text, canvas.get_renderer()) for text in texts()]
    return sum(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_an_effect_is_the_curve_of_means_with_partial_residuals():
    fit = fm.robust(fm.lm("y ~ poly(b, 2) * g + a + h", DATA))
    (axes,) = fm.plot.effects(fit, "b", by="g").axes
    x, y = axes.lines[1].get_data()
    means = fm.means(fit, "b", at={"b": x, "g": "q"})
    close(y, means["mean"])
    close(axes.collections[4].get_paths()[0].vertices[:, 1].max(), means["upper"].max())
    own = DATA["g"] == "q"
    curve = fm.means(fit, "b", at={"b": DATA["b"][own], "g": "q"})["mean"]
    close(axes.collections[1].get_offsets().T, [DATA["b"][own], curve + fit.residuals()[own]], 0, 1e-3)


def test_effects_beside_a_nested_factor_and_without_rows(tmp_path):
    fm.lm("y ~ a + h + g:h", DATA | {"g": np.where(DATA["h"] == "s", "p", DATA["g"])}).save(tmp_path / "model.json")
    figure = fm.plot.effects(fm.load(tmp_path / "model.json"), "a")
    assert np.isfinite(figure.axes[0].lines[0].get_ydata()).all()
    assert "observed shares" in figure.get_supxlabel()


def test_lift():
    fit = fm.lm("y ~ a + b", DATA)
    actual, predicted = fm.plot.lift(fit, DATA, bands=4).axes[0].lines
    order = np.argsort(fit.fitted())
    close(actual.get_ydata(), DATA["y"][order].reshape(4, -1).mean(axis=1))
    close(predicted.get_ydata(), fit.fitted()[order].reshape(4, -1).mean(axis=1))
    assert len(fm.plot.lift(fm.lm("y ~ g", DATA), DATA).axes[0].lines[0].get_ydata()) == 3


def test_residuals_by_a_column_outside_the_model(tmp_path):
    csv.write_csv(pa.table(DATA), tmp_path / "data.csv")
    for data in DATA, tmp_path / "data.csv":
        fit = fm.lm("y ~ a", data)
        close(fm.plot.residuals(fit, by="c").axes[0].collections[0].get_offsets().T, [DATA["c"], fit.residuals()])
        (axes,) = fm.plot.residuals(fit, by="g").axes
        assert [label.get_text() for label in axes.get_xticklabels()] == list("pqr")
        means = [segment[0, 1] for segment in axes.collections[1].get_segments()]
        close(means, [fit.residuals()[DATA["g"] == level].mean() for level in "pqr"])
    with pytest.raises(fm.DataError, match="no column"):
        fm.plot.residuals(fit, by="absent")


def test_outliers_are_named_in_each_panel_without_overlap():
    data = {name: np.copy(column) for name, column in DATA.items()}
    data["a"][:5] = data["a"].max()
    data["y"][:5] = 200
    figure = fm.plot.diagnostics(fm.lm("y ~ a", data), label="name", top=5)
    for axes in figure.axes:
        names = [text for text in axes.texts if text.get_text().startswith("the row")]
        assert {text.get_text() for text in names} == set(data["name"][:5])
    assert overlaps(figure, lambda: [text for axes in figure.axes for text in axes.texts]) == 0


def test_a_balanced_design():
    data = {"g": np.repeat(list("abcd"), 60), "y": np.repeat([0, 1, 5, 9], 60) + np.tile(np.linspace(-1, 1, 60), 4)}
    residuals, _, _, influence = fm.plot.diagnostics(fm.lm("y ~ g", data)).axes
    close(residuals.lines[1].get_data(), [[0, 1, 5, 9], [0] * 4], 0, 1e-9)
    assert influence.get_title("left") == "Influence (each leverage is 0.0167)"


def test_ticks_do_not_collide():
    data = DATA | {"a": 1e6 * DATA["w"], "h": np.char.add(DATA["h"], " is a long name")}
    figure = fm.plot.scatter(fm.lm("y ~ a + b", data))
    assert overlaps(figure, figure.axes[0].get_xticklabels) == 0
    assert fm.plot.scatter(fm.lm("y ~ h + b", data)).axes[0].get_xticklabels()[0].get_rotation() > 0


def test_with_too_many_terms_the_most_important_are_shown():
    X = np.random.default_rng(0).normal(size=(400, 131))
    fit = fm.lm_fit(X[:, :130], 3 * X[:, 129] + X[:, 130])
    assert fm.plot.effects(fit, residuals=False).axes[0].get_xlabel() == "x129"
    assert fm.plot.leverage(fit).axes[0].get_xlabel() == "x129 leverage"
    assert fm.plot.coefficients(fit).axes[0].get_yticklabels()[-1].get_text() == "x129"


@pytest.mark.parametrize("name", sorted(set(fm.plot.__all__) - {"diagnostics", "selection"}))
def test_one_panel_is_drawn_on_the_users_axes(name):
    figure = Figure(figsize=(5, 4))
    axes = figure.subfigures(1, 2)[1].add_subplot()
    fit = fm.lm("y ~ g", DATA | {"g": np.where(np.arange(120) < 2, "rare", DATA["g"])})
    arguments = [DATA] if name == "lift" else []
    assert getattr(fm.plot, name)(fit, *arguments, ax=axes) is figure
    assert axes.has_data()
    assert figure.get_size_inches().tolist() == [5, 4]
