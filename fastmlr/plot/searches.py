"""The plot of a search's results."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from fastmlr.errors import FastmlrError
from fastmlr.plot.canvas import LINE, POINTS, Picture, name, name_ticks, panels
from fastmlr.plot.models import LINE_INCHES, MOST_LINES
from fastmlr.selection.selection import Selection

_MOST_MODELS_MAPPED = 30
_MOST_TERMS_MAPPED = 40  # beyond this, a term that no model has is left out
_BETTER_IS_DARKER = LinearSegmentedColormap.from_list("rank", ["#0b2133", POINTS, "#b9d3e8"])
_SCORE_COLUMNS = {"p": "aic", "cv": "cv_rmse"}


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
    if "cv_se" in found.table.columns:
        axes.errorbar(sizes, values, yerr=found.table["cv_se"], fmt="none", color=POINTS, lw=1)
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


def _inclusion(found: Selection, axes: Axes) -> None:
    inclusion = found.inclusion()
    heaviest = np.argsort(-inclusion["weight"], kind="stable")[:_MOST_TERMS_MAPPED]
    axes.barh(np.arange(len(heaviest)), inclusion["weight"][heaviest], color=POINTS)
    name_ticks(axes.yaxis, list(inclusion["term"][heaviest]), MOST_LINES)
    axes.set_xlim(0, 1)
    axes.invert_yaxis()
    name(axes, "Inclusion", "Weight of the listed models that have the term", "")


def selection(found: Selection) -> Picture:
    """Plot a stepwise search's path; or a subset search's scores by size, beside a map of its best 30 models.

    Where several models have weights, a third panel shows the inclusion of the 40 heaviest terms.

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
    score = _SCORE_COLUMNS.get(found.criterion, found.criterion)
    if "action" in found.table.columns:
        height = 1.5 + LINE_INCHES * min(len(found.table), MOST_LINES)
        figure, (axes,) = panels(1, size=(6.5, height))
        _path(found, axes, score)
    else:
        height = max(3.8, 1.8 + 0.2 * min(len(found.scope_terms), _MOST_TERMS_MAPPED))
        has_weights = "weight" in found.table.columns and len(found.table) > 1
        figure, axes_in_row = panels(3 if has_weights else 2, size=(5.6, height))
        _by_size(found, axes_in_row[0], score)
        _map(found, axes_in_row[1], score)
        if has_weights:
            _inclusion(found, axes_in_row[2])
    return figure
