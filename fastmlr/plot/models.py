"""The plot of coefficients, which needs no rows."""

from __future__ import annotations

import numpy as np

from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.plot.canvas import GUIDE, POINTS, Picture, footnote, name, name_ticks, panels, short
from fastmlr_kernels.jit import Floats

MOST_LINES = 120
LINE_INCHES = 0.26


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
    model = model_of(fit, "A plot", takes_effects=True)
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
    figure, (axes,) = panels(1, size=(7.0, 1.3 + LINE_INCHES * len(lines)))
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
