"""Plots that need no rows: coefficients, and the results of a search."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from fastmlr.errors import FastmlrError
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.plot.canvas import GUIDE, LINE, POINTS, Picture, footnote, name, name_ticks, panels, short
from fastmlr.selection.selection import Selection
from fastmlr_kernels.jit import Floats

MOST_LINES = 120
_LINE_INCHES = 0.26
_MOST_MODELS_MAPPED = 30
_MOST_TERMS_MAPPED = 40  # beyond this, a term that no model has is left out
_BETTER_IS_DARKER = LinearSegmentedColormap.from_list("rank", ["#0b2133", POINTS, "#b9d3e8"])


def _standard_steps(model: Model) -> Floats:
    """For each coefficient, its column's standard deviation, or 1 for a level."""
    coding = model.factor.coding
    deviations = np.sqrt(model.factor.cross.variances()[coding.columns[:-1]])
    has_a_number = [len(product) > 0 for product, _ in coding.meanings[:-1]]
    return np.where(has_a_number, deviations, 1.0)


def coefficients(fit: Fit, *, level: float = 0.95, scaled: bool = False) -> Picture:
    """Plot each slope with its confidence interval. It is coloured where that leaves out 0.

    Args:
        fit: The model. Its first 120 slopes are drawn.
        level: The confidence of the intervals.
        scaled: Give a numeric slope for one standard deviation of its column, so that sizes compare.

    Returns:
        A matplotlib Figure. A slope that is not estimable has no point, and one without a sound error has no
        interval. A footnote says what rests on too little.

    Raises:
        FastmlrError: If `level` is not between 0 and 1.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.coefficients(fm.lm("log(claim_cost) ~ power + cover", "examples/motor.csv"))
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
        ['power', 'cover[Fire and theft]', 'cover[Third party]']
    """
    model = model_of(fit, "A plot")
    table = combinations.tidy_columns(model, level)
    first = 1 if model.formula.intercept and model.formula.terms else 0
    shown = slice(first, first + MOST_LINES)
    steps = _standard_steps(model) if scaled else np.ones(len(model.names))
    steps[~table["estimable"]] = np.nan
    estimate = (table["estimate"] * steps)[shown]
    steps[doubts.has_understated_error(model)] = np.nan
    lower = (table["lower"] * steps)[shown]
    upper = (table["upper"] * steps)[shown]
    colours = np.where((lower > 0) | (upper < 0), POINTS, GUIDE).tolist()

    lines = np.arange(len(estimate))
    figure, (axes,) = panels(1, size=(7.0, 1.3 + _LINE_INCHES * len(lines)))
    axes.axvline(0, color=GUIDE, lw=1, ls="--")
    axes.hlines(lines, lower, upper, colors=colours, lw=2)
    axes.scatter(estimate, lines, c=colours, s=26, zorder=3)
    for line in np.flatnonzero(np.isnan(estimate)).tolist():
        style = {"va": "center", "size": 8, "color": GUIDE, "backgroundcolor": "white"}
        axes.text(0.02, line, "not estimable", style, transform=axes.get_yaxis_transform())
    name_ticks(axes.yaxis, model.names[shown], MOST_LINES)
    axes.set_ylim(max(len(lines), 1) - 0.4, -0.6)

    title = f"Coefficients with {level * 100:g}% intervals"
    if len(model.names) - first > MOST_LINES:
        title += f" (the first {MOST_LINES})"
    unit = "for one standard deviation, or against the base level" if scaled else "for one unit"
    name(axes, title, f"Change in {short(model.formula.response.label, 30)}\n{unit}", "")
    notes = doubts.rare_level_notes(model) + doubts.robust_error_notes(model)
    if model.is_selected:
        notes.append("The intervals ignore that a search chose this model on the same rows.")
    footnote(figure, notes)
    return figure


def _path(found: Selection, axes: Axes, score: str) -> None:
    table = found.table
    axes.plot(table[score], np.arange(len(table)), "o-", color=POINTS)
    axes.plot(table[score][-1], len(table) - 1, "o", color=LINE, ms=9)
    steps = [f"{action} {term}" for action, term in zip(table["action"], table["term"], strict=True)]
    name_ticks(axes.yaxis, steps, MOST_LINES)
    axes.set_ylim(len(table) - 0.5, -0.5)
    name(axes, f"Stepwise path, by {found.criterion}", score, "")


def _by_size(found: Selection, axes: Axes, score: str) -> None:
    sizes = found.table["size"]
    values = found.table[score]
    _, best_of_each_size = np.unique(sizes, return_index=True)
    axes.plot(sizes[best_of_each_size], values[best_of_each_size], color=POINTS, lw=1)
    axes.scatter(sizes, values, color=POINTS, s=18)
    axes.scatter(sizes[found.best_row], values[found.best_row], color=LINE, s=70, zorder=3)
    axes.locator_params(axis="x", integer=True)
    name(axes, "Score by size", "Coefficients besides the intercept", score)


def _map(found: Selection, axes: Axes, score: str) -> None:
    values = found.table[score]
    badness = -values if score == "adj_r2" else values
    best_first = np.argsort(badness, kind="stable")[:_MOST_MODELS_MAPPED]
    models = found.table["terms"][best_first]
    terms = list(found.scope_terms)
    if len(terms) > _MOST_TERMS_MAPPED:
        terms = [term for term in terms if any(term in model for model in models)]

    shades = np.full((len(terms), len(models)), np.nan)
    for rank, model in enumerate(models):
        shades[np.isin(terms, model), rank] = rank
    x_edges = np.arange(len(models) + 1) - 0.5
    y_edges = np.arange(len(terms) + 1) - 0.5
    axes.pcolormesh(x_edges, y_edges, shades, cmap=_BETTER_IS_DARKER, edgecolors="white", lw=1)
    name_ticks(axes.yaxis, terms, MOST_LINES)
    name_ticks(axes.xaxis, [f"{value:.6g}" for value in values[best_first]], rotation=90)
    axes.invert_yaxis()
    name(axes, "Terms of each model, best first", score, "")


def selection(found: Selection) -> Picture:
    """Plot a stepwise search's path; or a subset search's scores by size, beside a map of its best 30 models.

    Args:
        found: The result of `stepwise` or `best_subsets`.

    Returns:
        A matplotlib Figure.

    Raises:
        FastmlrError: If it is given anything else.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.stepwise(fm.lm("log(claim_cost) ~ power + colour", "examples/motor.csv"))
        >>> fm.plot.selection(found).axes[0].get_title("left")
        'Stepwise path, by aic'
    """
    if not isinstance(found, Selection):
        raise FastmlrError(f"This plot takes the result of stepwise or best_subsets, not a {type(found).__name__}.")
    score = "aic" if found.criterion == "p" else found.criterion
    if "action" in found.table.columns:
        height = 1.5 + _LINE_INCHES * min(len(found.table), MOST_LINES)
        figure, (axes,) = panels(1, size=(6.5, height))
        _path(found, axes, score)
    else:
        height = max(3.8, 1.8 + 0.2 * min(len(found.scope_terms), _MOST_TERMS_MAPPED))
        figure, (left, right) = panels(2, size=(5.6, height))
        _by_size(found, left, score)
        _map(found, right, score)
    return figure
