"""The plot of coefficients, which needs no rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmlr.answers.importance import terms_by_importance
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.plot.canvas import GUIDE, POINTS, footnote, name, name_ticks, panels, panels_or, short
from fastmlr_kernels.jit import Floats, Ints

MOST_LINES = 120
_MOST_BARS = 15
LINE_INCHES = 0.26


def _standard_steps(model: Model) -> Floats:
    """For each coefficient, its column's standard deviation, or 1 for a level."""
    coding = model.factor.coding
    deviations = np.sqrt(model.sample.cross.variances()[coding.columns[:-1]])
    has_a_number = [len(product) > 0 for product, _ in coding.meanings[:-1]]
    return np.where(has_a_number, deviations, 1.0)


def _slopes_shown(model: Model, t: Floats) -> Ints:
    """If there are too many, those of the most important terms; and of the last such term, the clearest."""
    first = 1 if model.formula.intercept and model.formula.terms else 0
    if len(model.names) - first <= MOST_LINES:
        return np.arange(first, len(model.names))
    clearness = np.nan_to_num(np.abs(t))
    spans = model.factor.coding.spans
    ranked = [j for term in terms_by_importance(model) for j in sorted(spans[term], key=lambda j: -clearness[j])]
    return np.sort(ranked[:MOST_LINES])


def coefficients(fit: Fit, *, level: float = 0.95, scaled: bool = False, ax: Axes | None = None) -> Figure:
    """Plot each slope with its confidence interval. It is coloured where that leaves out 0.

    Args:
        fit: The model. Beyond 120 slopes, those of the most important terms are drawn.
        level: The confidence of the intervals.
        scaled: Give a numeric slope for one standard deviation of its column, so that sizes compare.
        ax: Draw on these axes.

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
    shown = _slopes_shown(model, table["t"])
    steps = _standard_steps(model) if scaled else np.ones(len(model.names))
    steps[~table["estimable"]] = np.nan
    estimate = (table["estimate"] * steps)[shown]
    lower = (table["lower"] * steps)[shown]
    upper = (table["upper"] * steps)[shown]
    colours = np.where((lower > 0) | (upper < 0), POINTS, GUIDE).tolist()

    lines = np.arange(len(estimate))
    figure, (axes,) = panels_or(ax, 1, size=(7.0, 1.3 + LINE_INCHES * len(lines)))
    axes.axvline(0, color=GUIDE, lw=1, ls="--")
    axes.hlines(lines, lower, upper, colors=colours, lw=2)
    axes.scatter(estimate, lines, c=colours, s=26, zorder=3)
    for line in np.flatnonzero(np.isnan(estimate)).tolist():
        style = {"va": "center", "size": 8, "color": GUIDE, "backgroundcolor": "white"}
        axes.text(0.02, line, "not estimable", style, transform=axes.get_yaxis_transform())
    name_ticks(axes.yaxis, [model.names[j] for j in shown], MOST_LINES)
    axes.set_ylim(max(len(lines), 1) - 0.4, -0.6)

    title = f"Coefficients with {level * 100:g}% intervals"
    if len(model.names) - model.formula.intercept > MOST_LINES:
        title += f"\n({MOST_LINES}, of the most important terms)"
    unit = "for one standard deviation of its column,\nor against the base level" if scaled else "for one unit"
    name(axes, title, f"Coefficient in {short(model.formula.response.label, 30)}\n{unit}", "")
    notes = doubts.rare_level_notes(model) + doubts.robust_error_notes(model)
    footnote(figure, notes + doubts.selection_notes(model), ax)
    return figure


def importance_bars(labels: Sequence[str], gains: Floats, of_what: str) -> Figure:
    """The terms that explain most, for the report."""
    order = np.argsort(-gains, kind="stable")[:_MOST_BARS]
    figure, (axes,) = panels(1, size=(7.0, 1.0 + LINE_INCHES * len(order)))
    bars = axes.barh(np.arange(len(order)), 100 * gains[order], color=POINTS)
    axes.bar_label(bars, fmt="%.1f%%", padding=3, fontsize=8)
    axes.margins(x=0.1)
    name_ticks(axes.yaxis, [labels[k] for k in order])
    axes.set_ylim(len(order) - 0.4, -0.6)
    title = f"The first {_MOST_BARS} of {len(labels):,} terms" if len(labels) > _MOST_BARS else ""
    name(axes, title, f"Percent of the {short(of_what, 60)}", "")
    return figure
