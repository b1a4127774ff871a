"""Races for plots, the report and exported tables. A picture is timed up to its PNG, in a layout like ours."""

import base64
import io

import numpy as np
from pytest import importorskip

import fastmlr as fm
from benchmarks.answers import SIZES, ours, positive, their_formula_fit
from benchmarks.races import Race
from benchmarks.tools import scratch
from fastmlr.paths import replacing

TABLE_ROWS = (20, 20_000)
BANDS = 10


def png(figure):
    with io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=110)
        return file.getvalue()


def our_plot(draw):
    return ours(lambda fit, table: len(png(draw(fit, table))))


def panels(count, across=3):
    across = min(across, count)
    down = -(-count // across)
    width, height = (6.2, 4.6) if count == 1 else (4.2, 3.4)
    figure = importorskip("matplotlib.figure").Figure((width * across, height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, k + 1) for k in range(count)]


def their_plot(draw):
    def prepare(problem):
        result = their_formula_fit(problem)
        frame = problem.pandas()

        def call():
            png(draw(result, frame))

        return call

    return prepare


def points(axes, x, y, x_label, y_label):
    axes.plot(x, y, ".", alpha=0.5)  # much quicker than scatter
    axes.set(xlabel=x_label, ylabel=y_label)


def draw_effect(result, frame, name, axes):
    new = type(frame)(frame.mean().to_dict() | {"x0": 0.0, name: np.linspace(frame[name].min(), frame[name].max())})
    curve = result.get_prediction(new)
    points(axes, frame[name], np.interp(frame[name], new[name], curve.predicted_mean) + result.resid, name, "log(y)")
    axes.plot(new[name], curve.predicted_mean)
    axes.fill_between(new[name], *curve.conf_int().T, alpha=0.2)


def their_effect(result, frame, name="x1"):
    figure, (axes,) = panels(1)
    draw_effect(result, frame, name, axes)
    return figure


def their_residuals(result, frame):
    figure, (axes,) = panels(1)
    points(axes, frame["x1"], result.resid, "x1", "Residual")
    bands = importorskip("pandas").qcut(frame["x1"], BANDS)
    axes.plot(frame["x1"].groupby(bands, observed=True).mean(), result.resid.groupby(bands, observed=True).mean())
    return figure


def their_lift(result, frame):
    figure, (axes,) = panels(1)
    scored = frame[["y"]].assign(predicted=np.exp(result.predict(frame)))
    means = scored.groupby(importorskip("pandas").qcut(scored["predicted"], BANDS, labels=False)).mean()
    axes.plot(means, "o-", label=["Actual", "Predicted"])
    axes.set(xlabel="Band", ylabel="Mean y", title="Lift")
    axes.legend()
    return figure


def their_diagnostics(result, frame):
    figure, axes = panels(4, across=2)
    influence = result.get_influence()
    standardized = influence.resid_studentized_internal
    points(axes[0], result.fittedvalues, result.resid, "Predicted", "Residual")
    importorskip("statsmodels.api").qqplot(standardized, line="q", ax=axes[1])
    points(axes[2], result.fittedvalues, np.sqrt(np.abs(standardized)), "Predicted", "Root of residual")
    points(axes[3], influence.hat_matrix_diag, standardized, "Leverage", "Standardized residual")
    return figure


def their_summary_plots(result, frame):
    """The factor's effect, actual by predicted, the coefficients, and a bar for each term."""
    (levels, (by_level,)), (actual, (by_fit,)), (slopes, (by_slope,)), (bars, (by_term,)) = map(panels, [1] * 4)
    points(by_level, frame["x0"], result.resid, "x0", "log(y)")
    points(by_fit, result.fittedvalues, result.model.endog, "Predicted", "log(y)")
    by_slope.errorbar(result.params, result.params.index, xerr=2 * result.bse, fmt="o")
    by_term.barh(frame.columns[:-1], np.ones(frame.shape[1] - 1))
    return levels, actual, slopes, bars


def their_report(problem):
    """The pictures, tables and folds of our page, without its sentences or its shares of R²."""
    result = their_formula_fit(problem)
    frame = problem.pandas()
    api = importorskip("statsmodels.api")
    selection = importorskip("sklearn.model_selection")
    regression = importorskip("sklearn.linear_model").LinearRegression()

    def call():
        figures = [their_effect(result, frame, name) for name in problem.names[1:]]
        figures += [their_diagnostics(result, frame), *their_summary_plots(result, frame)]
        figure, axes = panels(len(problem.names))
        for name, each in zip(problem.names, axes, strict=True):
            points(each, frame[name], result.model.endog, name, "log(y)")
        figures.append(figure)
        figures.append(api.graphics.plot_partregress_grid(result, problem.names[1:], fig=panels(1)[0]))
        selection.cross_val_predict(regression, result.model.exog, result.model.endog, cv=10)
        parts = [result.summary().as_html(), api.stats.anova_lm(result, typ=2).to_html()]
        parts += [base64.b64encode(png(each)).decode() for each in figures]
        scratch("theirs.html").write_text("".join(parts))

    return call


def table_of(n_rows):
    def workload():
        numbers = np.random.default_rng(0).normal(size=(5, n_rows))
        return {"name": [f"region[level {k}]" for k in range(n_rows)]} | dict(zip("abcde", numbers, strict=True))

    return workload


def export(build, write, package="fastmlr"):
    def prepare(columns):
        importorskip(package)
        table = build(columns)

        def call():
            write(table)

        return call

    return prepare


def frame_of(columns):
    return importorskip("pandas").DataFrame(columns)


def their_file(kind):
    """It is written as safely as ours: whole or not at all, and synced."""

    def write(frame):
        with replacing(scratch(f"theirs.{kind}")) as file:
            getattr(frame, f"to_{kind}")(file, index=False)

    return write


EXPORTS = {
    "Markdown": (lambda table: table.to_markdown(), lambda frame: frame.to_markdown(index=False), "tabulate"),
    "LaTeX": (lambda table: table.to_latex(), lambda frame: frame.to_latex(index=False, escape=True), "jinja2"),
    "CSV": (
        lambda table: table.save(scratch("ours.csv")),
        their_file("csv"),
        "pandas",
    ),
    "Parquet": (
        lambda table: table.save(scratch("ours.parquet")),
        their_file("parquet"),
        "pandas",
    ),
    "xlsx": (
        lambda table: table.save(scratch("ours.xlsx")),
        their_file("excel"),
        "xlsxwriter",
    ),
}
PLOTS = {
    "plot of an effect": (lambda fit, _: fm.plot.effects(fit, "x1"), their_effect),
    "plot of residuals by a column": (lambda fit, _: fm.plot.residuals(fit, by="x1"), their_residuals),
    "lift plot": (lambda fit, table: fm.plot.lift(fit, table, scale="median"), their_lift),
    "diagnostic plots": (lambda fit, _: fm.plot.diagnostics(fit), their_diagnostics),
}

RACES = []
for size, shape in SIZES.items():
    for name, (our_drawing, their_drawing) in PLOTS.items():
        peers = {"statsmodels and matplotlib": (their_plot(their_drawing), 2)}
        RACES.append(Race(f"{name} {size}", positive(*shape), our_plot(our_drawing), peers))
    our_report = ours(lambda fit, _: fm.report(fit, scratch("ours.html")))
    RACES.append(Race(f"report {size}", positive(*shape), our_report, {"statsmodels by hand": (their_report, 2)}))
for n_rows in TABLE_ROWS:
    for name, (our_writing, their_writing, package) in EXPORTS.items():
        peers = {"pandas": (export(frame_of, their_writing, package), 2)}
        RACES.append(Race(f"table as {name}, {n_rows:,} rows", table_of(n_rows), export(fm.Table, our_writing), peers))
