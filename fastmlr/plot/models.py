"""Plots that need no rows: coefficients, and the results of a search."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fastmlr.errors import FastmlrError
from fastmlr.model.fit import Fit, require_fit
from fastmlr.plot.canvas import GUIDE, LINE, POINTS, name, name_ticks, panels, short
from fastmlr.selection.selection import Selection

MOST_LINES = 120
_BETTER_IS_DARKER = LinearSegmentedColormap.from_list("rank", ["#0b2133", POINTS, "#b9d3e8"])


def coefficients(fit: Fit, *, level: float = 0.95, scaled: bool = False) -> Figure:
    """Each slope with its confidence interval.

    With `scaled`, a numeric slope is for one standard deviation of its column, so that sizes compare.
    """
    require_fit(fit, "A plot")
    table, factor, first = fit.tidy(level), fit._factor, int(fit._formula.intercept and bool(fit.terms))
    shown, scale = slice(first, first + MOST_LINES), np.ones(len(table))
    if scaled:
        gram, columns = factor.cross.gram[0], factor.coding.columns[:-1]
        variance = gram[columns, columns] / gram[0, 0] - (gram[columns, 0] / gram[0, 0]) ** 2
        scale = np.where([bool(product) for product, _ in factor.coding.meanings[:-1]], np.sqrt(np.abs(variance)), 1.0)
    estimate, lower, upper = ((table[column] * scale)[shown] for column in ("estimate", "lower", "upper"))
    figure, (axes,) = panels(1, size=(7.0, 1.3 + 0.26 * len(estimate)))
    colours = np.where((lower > 0) | (upper < 0), POINTS, GUIDE)
    axes.axvline(0, color=GUIDE, lw=1, ls="--")
    axes.hlines(np.arange(len(estimate)), lower, upper, colors=colours.tolist(), lw=2)
    axes.scatter(estimate, np.arange(len(estimate)), c=colours.tolist(), s=26, zorder=3)
    name_ticks(axes.yaxis, table["name"][shown].tolist(), MOST_LINES)
    axes.set_ylim(max(len(estimate), 1) - 0.4, -0.6)
    more = f" (the first {MOST_LINES})" * (len(table) - first > MOST_LINES)
    unit = "for one standard deviation, or against the base level" if scaled else "for one unit"
    name(
        axes,
        f"Coefficients with {level * 100:g}% intervals{more}",
        f"Change in {short(fit._formula.response.label, 30)}\n{unit}",
        "",
    )
    return figure


def _path(found: Selection, axes: Axes, score: str) -> None:
    table = found.table
    axes.plot(table[score], np.arange(len(table)), "o-", color=POINTS)
    axes.plot(table[score][-1], len(table) - 1, "o", color=LINE, ms=9)
    name_ticks(
        axes.yaxis,
        [f"{action} {term}" for action, term in zip(table["action"], table["term"], strict=True)],
        MOST_LINES,
    )
    axes.set_ylim(len(table) - 0.5, -0.5)
    name(axes, f"Stepwise path, by {found.criterion}", score, "")


def _by_size(found: Selection, axes: Axes, score: str) -> None:
    sizes, values = found.table["size"], found.table[score]
    leaders = np.sort(np.unique(sizes, return_index=True)[1])
    leaders = leaders[sizes[leaders].argsort()]
    axes.plot(sizes[leaders], values[leaders], color=POINTS, lw=1)
    axes.scatter(sizes, values, color=POINTS, s=18)
    axes.scatter(sizes[found._best_row], values[found._best_row], color=LINE, s=70, zorder=3)
    axes.locator_params(axis="x", integer=True)
    name(axes, "Score by size", "Coefficients besides the intercept", score)


def _map(found: Selection, axes: Axes, score: str) -> None:
    table, terms = found.table, found._choices.fit.terms
    order = np.argsort(-table[score] if score == "adj_r2" else table[score], kind="stable")[:30]
    models = table["terms"][order]
    terms = terms if len(terms) <= 40 else tuple(term for term in terms if any(term in model for model in models))
    cells = np.array([[rank if term in model else np.nan for rank, model in enumerate(models)] for term in terms])
    axes.pcolormesh(
        np.arange(len(order) + 1) - 0.5,
        np.arange(len(terms) + 1) - 0.5,
        cells.reshape(len(terms), len(order)),
        cmap=_BETTER_IS_DARKER,
        edgecolors="white",
        lw=1,
    )
    name_ticks(axes.yaxis, terms, MOST_LINES)
    name_ticks(axes.xaxis, [f"{value:.6g}" for value in table[score][order]], rotation=90)
    axes.invert_yaxis()
    name(axes, "Terms of each model, best first", score, "")


def selection(found: Selection) -> Figure:
    """A stepwise search's path; or a subset search's scores by size, beside a map of its models."""
    if not isinstance(found, Selection):
        raise FastmlrError(f"This plot takes the result of stepwise or best_subsets, not a {type(found).__name__}.")
    score = found.criterion if found.criterion != "p" else "aic"
    if "action" in found.table.columns:
        figure, (axes,) = panels(1, size=(6.5, 1.5 + 0.26 * min(len(found.table), MOST_LINES)))
        _path(found, axes, score)
    else:
        figure, (left, right) = panels(2, size=(5.6, max(3.8, 1.8 + 0.2 * min(len(found._choices.fit.terms), 40))))
        _by_size(found, left, score)
        _map(found, right, score)
    return figure
