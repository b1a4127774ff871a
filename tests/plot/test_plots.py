import html
import re

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.text import Text

import fastmlr as fm
from tests.support import close, mixed_data

NAME = "<b>a</b> $x_$"
DATA = mixed_data(0, 120)
AWKWARD_DATA = {"$y^$": DATA["y"], NAME: DATA["a"], "b": DATA["b"], "g": np.char.add("$_$", DATA["g"])}
AWKWARD = fm.lm(f"`$y^$` ~ `{NAME}` + b + g", AWKWARD_DATA)


@pytest.mark.parametrize("name", fm.plot.__all__)
def test_names_are_drawn_as_typed(name):
    arguments = [AWKWARD]
    if name == "selection":
        arguments = [fm.stepwise(AWKWARD, direction="forward"), fm.best_subsets(AWKWARD)]
    options = {"lift": {"new": AWKWARD_DATA}, "effects": {"by": "g"}, "diagnostics": {"label": "g"}}.get(name, {})
    for given in arguments:
        figure = getattr(fm.plot, name)(given, **options)
        assert figure._repr_png_().startswith(b"\x89PNG")  # as mathematics, these names would not parse
        is_named = any(NAME in text.get_text() for text in figure.findobj(Text))
        assert is_named == (name in ("coefficients", "effects", "leverage", "scatter", "selection"))


@pytest.mark.parametrize("level", [0.3, 0.8, 0.95])
def test_leverage_plots(level):
    fit = fm.lm("y ~ a + c + h + g", DATA, weights="w")
    figure = fm.plot.leverage(fit, level=level)
    for axes, p in zip(figure.axes, fit.drop1()["p"], strict=True):
        mean, _, upper, lower = (np.asarray(line.get_ydata()) for line in axes.lines)
        assert (lower.max() > mean[0] > upper.min()) == (p < 1 - level)
    x, y = figure.axes[0].collections[0].get_offsets().T
    mean = {name: np.average(DATA[name], weights=DATA["w"]) for name in "ay"}
    close(x, fm.lm("a ~ c + h + g", DATA, weights="w").residuals() + mean["a"])
    close(y, fit.drop("a").residuals() + mean["y"])


def test_many_rows_are_a_density_that_keeps_its_extremes():
    data = mixed_data(0, 60_000)
    data["y"][12_345] = 99
    fit = fm.lm("y ~ a + b * g", data)
    residuals, qq, _, influence = fm.plot.diagnostics(fit).axes
    points = residuals.collections[0].get_offsets()
    assert residuals.images[0].get_array().sum() + len(points) == 60_000 > 20 * len(points)
    close(points[:, 1].max(), fit.residuals().max())
    normal, values = qq.collections[0].get_offsets().T
    standardized = fm.influence(fit)["standardized"]
    close([values[-1], np.interp(0, normal, values)], [standardized.max(), np.median(standardized)], 0, 1e-3)
    assert "12345" in [text.get_text() for text in influence.texts]


def test_report(tmp_path):
    fm.report(AWKWARD, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert NAME not in page and f"more of {NAME}" in html.unescape(page)
    assert {source[:5] for source in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    for heading in "ANOVA", "Collinearity", "Influential rows":
        assert heading in page


@pytest.mark.parametrize(
    "make",
    [
        lambda: fm.lm("y ~ 1", DATA),
        lambda: fm.lm("I(2 * a) ~ a + I(a + 1)", DATA),
        lambda: fm.lm("y ~ a", pa.table(DATA).to_reader()),
        lambda: fm.robust(fm.lm("y ~ a", DATA)),
        lambda: fm.stepwise(fm.lm("y ~ a + c", DATA)),
    ],
    ids=["no terms", "perfect and aliased", "no rows", "robust", "selection"],
)
def test_reports_of_unusual_fits(make, tmp_path):
    fm.report(make(), tmp_path / "page.html")
    assert "R-squared" in (tmp_path / "page.html").read_text(encoding="utf-8")


def texts(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text))


def report_of(fit, tmp_path):
    fm.report(fit, tmp_path / "page.html")
    return html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))


def cells_by_name(table):
    rows = [re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"<tr>(.*?)</tr>", table)]
    return {row[0]: dict(zip(rows[0], row, strict=True)) for row in rows[1:]}


LONELY = DATA | {"g": np.where(np.arange(120) == 77, "a", DATA["g"]), "twice": 2 * DATA["c"]}


@pytest.mark.parametrize("name", [name for name in fm.plot.__all__ if name not in ("selection", "lift")])
def test_plots_name_a_lone_level_and_its_row(name):
    said = texts(getattr(fm.plot, name)(fm.lm("y ~ a + g", LONELY)))
    assert "g = a (1 row" in said
    if name not in ("coefficients", "effects", "leverage", "scatter"):
        assert "Row 77 has leverage 1" in said


def test_a_lone_row_takes_no_label_from_the_influential():
    fit = fm.lm("y ~ a + g", LONELY)
    labels = [text.get_text() for text in fm.plot.influence(fit, label=2).axes[0].texts]
    worst = np.argsort(-fm.influence(fit)["cooks_d"])[:2]
    assert set(map(str, worst)) <= set(labels)
    assert fm.plot.influence(fit).axes[0].get_xlabel().endswith("not drawn: 77")


def test_what_is_not_estimable_is_not_drawn():
    fit = fm.lm("y ~ a + c + twice", LONELY)
    (axes,) = fm.plot.coefficients(fit).axes
    assert np.ma.count(axes.collections[1].get_offsets()[:, 0]) == 1
    assert texts(axes).count("not estimable") == 2
    assert [axes.get_title("left") for axes in fm.plot.leverage(fit).axes][1:] == ["c: aliased", "twice: aliased"]


@pytest.mark.parametrize("formula", ["y ~ b * h + c", "y ~ 0 + g + h", "y ~ c + h + I(h == 't')"])
@pytest.mark.parametrize("errors", [lambda fit: fit, fm.robust], ids=["classical", "robust"])
def test_a_leverage_plot_gives_no_p_value_but_that_of_drop1(formula, errors):
    fit = errors(fm.lm(formula, DATA))
    tests = dict(zip(fit.drop1()["term"], fit.drop1()["p"], strict=True))
    for term, axes in zip(fit.terms, fm.plot.leverage(fit).axes, strict=True):
        p = tests.get(term, np.nan)
        shown = re.findall(r"p [=<] (.*)", axes.get_title("left"))
        if np.isnan(p):
            assert shown == []
        else:
            assert shown == [f"{max(p, 1e-4):.3g}"]


def test_the_report_is_no_surer_than_the_data(tmp_path):
    page = report_of(fm.lm("y ~ a + b * h + g + c + twice", LONELY), tmp_path)
    coefficients, terms = map(
        cells_by_name, re.findall(r"<table.*?</table>", page.partition("Technical appendix")[2])[:2]
    )
    assert coefficients["a"]["p"] == terms["a"]["p"]
    assert coefficients["b"]["p"] == ""
    assert terms["b"]["p"] != ""
    assert coefficients["c"]["p"] == coefficients["c"]["lower"] == ""
    assert "more of c," not in page
    assert page.count("Row 77 has leverage 1") == 2  # in the summary, and with the influential rows


def test_control_characters_reach_neither_a_page_nor_a_plot(tmp_path):
    fit = fm.lm("y ~ .", {"y": DATA["y"], "x\u202e\x07": DATA["a"]})
    for shown in report_of(fit, tmp_path), texts(fm.plot.leverage(fit)):
        assert "x\\u202e\\x07" in shown
        assert "\u202e" not in shown


@pytest.mark.parametrize("name", ["scatter", "leverage", "effects", "diagnostics", "coefficients"])
def test_no_panel_overlaps_another_or_leaves_the_figure(name):
    data = LONELY | {"h": [f"a long name that differs only at its end: {level}" for level in LONELY["h"]]}
    figure = getattr(fm.plot, name)(fm.lm("I(1e9 * y) ~ a * b + h + g", data))
    figure.set_size_inches(1.1 * figure.get_size_inches())
    figure.draw_without_rendering()
    boxes = [axes.get_tightbbox(for_layout_only=True) for axes in figure.axes]
    boxes += [text.get_window_extent() for text in figure.texts]
    for k, box in enumerate(boxes):
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
        assert not any(box.overlaps(other) for other in boxes[:k])
    for axes in figure.axes:
        labels = [label.get_text() for label in axes.get_xticklabels()]
        assert len(set(labels)) == len(labels)
