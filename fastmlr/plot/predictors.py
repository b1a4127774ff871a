"""Plots with a panel for each predictor or term."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fastmlr.data.columns import TIME_UNITS, label_text
from fastmlr.design.feed import recoded
from fastmlr.design.formula import Term, find_terms
from fastmlr.design.functions import columns_of
from fastmlr.design.syntax import Node, column_node
from fastmlr.errors import FastmlrError, require_probability
from fastmlr.model.fit import Fit, require_fit
from fastmlr.plot import clouds
from fastmlr.plot.canvas import GUIDE, LINE, name, name_ticks, panels, short
from fastmlr.solve.per_row import Used, own_forms
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats

MOST_PANELS = 24
Item = TypeVar("Item")


def _terms(fit: Fit, terms: Iterable[str] | None) -> Sequence[Term]:
    require_fit(fit, "A plot")
    return fit._formula.terms if terms is None else find_terms(terms, fit._formula)


def _panels(items: Sequence[Item]) -> tuple[Figure, list[Axes], Sequence[Item]]:
    if not items:
        raise FastmlrError("The model has no terms to plot.")
    figure, axes = panels(min(len(items), MOST_PANELS), across=2 if len(items) == 4 else 3)
    if len(items) > MOST_PANELS:
        figure.suptitle(f"The first {MOST_PANELS} of {len(items):,}. Choose others with terms=.", fontsize=11)
    return figure, axes, items[:MOST_PANELS]


def scatter(fit: Fit, *, terms: Iterable[str] | None = None) -> Figure:
    """The response against each column that the terms use, untransformed."""
    used_by_terms = [variable for term in _terms(fit, terms) for variable in fit._formula.variables(term)]
    sample, response = fit._sample, fit._formula.response
    parts = ([node] if node in sample.levels else map(column_node, columns_of(node)) for node in used_by_terms)
    variables = dict.fromkeys(
        v for part in parts for v in part if v in sample.levels or not sample.design.is_categorical(v)
    )
    figure, axes, shown = _panels(list(variables))

    def pairs(used: Used) -> list[tuple[Floats, Floats]]:
        rows = used.rows.feed.evaluator(used.rows.start, used.rows.stop)

        def values(variable: Node) -> Floats:
            if variable not in sample.levels:
                return rows.columns(variable)[0][used.offsets]
            encoded = recoded(rows.levels(variable), dict.fromkeys(sample.levels[variable], 0), math.nan)
            jitter = np.random.default_rng(used.rows.start).uniform(-0.25, 0.25, used.values.shape[1])
            return np.add(encoded.whole_codes(0)[used.offsets], jitter)

        return [(values(variable), y) for y in [values(response)] for variable in shown]

    for variable, each, cloud in zip(shown, axes, clouds.gather(fit, own_forms(fit._factor), pairs), strict=True):
        cloud.draw(each)
        if variable in sample.levels:
            labels = [short(label_text(level), 16) for level in sample.levels[variable]]
            is_crowded = len("".join(labels)) > 36
            name_ticks(each.xaxis, labels, 16, **({"rotation": 40, "ha": "right"} if is_crowded else {}))
        else:
            cloud.draw_trend(each)
        unit = TIME_UNITS.get(sample.design.kinds.get(variable.value, ""))
        name(each, "", short(variable.label) + (f" ({unit})" if unit else ""), short(response.label))
    return figure


class _Effect(NamedTuple):
    """A term, beside all the others. Its panel shows x - centre = form @ row, and y - mean = slope x + residual."""

    term: Term
    form: Floats
    centre: float
    slope: float
    df: int
    f: float
    p: float
    is_one_column: bool


def _effect(fit: Fit, term: Term, means: Floats) -> _Effect:
    factor, span = fit._factor, fit._factor.coding.spans[term]
    own, root = [j for j in span if factor.estimable[j]], factor.inverse_root()
    if len(own) == 1:  # the column's residual on the others is X V[:, j] / V[j, j]
        j = own[0]
        return _Effect(
            term,
            root[:, j] @ root / factor.variances[j],
            means[j],
            factor.coefficients[j],
            1,
            *fit._wald_of(span),
            True,
        )
    basis, triangle = np.linalg.qr(root[:, own])
    form = np.linalg.solve(triangle.T, factor.coefficients[own]) @ basis.T @ root
    return _Effect(term, form, means[-1], 1.0, len(own), *fit._wald_of(span), False)


def _draw_effect(fit: Fit, effect: _Effect, axes: Axes, cloud: clouds.Cloud, mean: float, alpha: float) -> None:
    """Sall's curves: z ± sqrt(t² s² / n + z² F_alpha / F), which cross the mean exactly when F > F_alpha."""
    cloud.draw(axes)
    share = special.fdtri(effect.df, fit._df_tests, 1 - alpha) / effect.f if effect.f > 0 else math.nan
    waist = special.fdtri(1, fit._df_tests, 1 - alpha) * fit.sigma**2 / fit._factor.cross.gram[0, 0, 0]
    left, right = cloud.frame[:2] - effect.centre
    if share < 1:  # make sure that the crossing is in view
        crossing = 1.15 * math.sqrt(waist / (1 - share)) / abs(effect.slope)
        left, right = min(left, -crossing), max(right, crossing)
    z = effect.slope * (x := np.linspace(left, right, 201))
    axes.axhline(mean, color=GUIDE, lw=1, ls="--")
    axes.plot(effect.centre + x, mean + z, color=LINE, lw=1.5)
    width = np.sqrt(waist + share * z * z)
    axes.fill_between(effect.centre + x, mean + z - width, mean + z + width, color=LINE, alpha=0.12, lw=0)
    for side in 1, -1:
        axes.plot(effect.centre + x, mean + z + side * width, color=LINE, lw=0.8)
    axes.set_xlim(effect.centre + left, effect.centre + right)
    label, response = short(fit._formula.label(effect.term), 32), short(fit._sample.design.target.label, 32)
    test = "aliased" if not effect.df else "p < 0.0001" if effect.p < 1e-4 else f"p = {format_number(effect.p, 2)}"
    caveat = "\n(where what it interacts with is 0 or base)" * bool(fit._formula.containing(effect.term))
    units = f"{label} leverage" if effect.is_one_column else f"{label} leverage,\nin units of the response"
    name(axes, f"{label}: {test}{caveat}", units, f"{response}, adjusted")


def leverage(fit: Fit, *, terms: Iterable[str] | None = None, level: float = 0.95) -> Figure:
    """A leverage plot for each term: what it explains after all the others, in its own units.

    A point's distance to the sloped line is its residual, and to the flat one its residual without the
    term. The confidence curves cross the flat line exactly when the term is significant at 1 - level.
    """
    require_probability("level", level)
    figure, axes, shown = _panels(_terms(fit, terms))
    factor, cross = fit._factor, fit._factor.cross
    shifts = np.append(cross.shift, np.zeros(len(cross.noise) - len(cross.shift)))
    means = (shifts + cross.gram[0, :, 0] / cross.gram[0, 0, 0])[factor.coding.columns]
    effects = [_effect(fit, term, means) for term in shown]

    def pairs(used: Used) -> list[tuple[Floats, Floats]]:
        residual, *parts = used.values[1:] / used.values[0]
        return [(e.centre + x, means[-1] + e.slope * x + residual) for e, x in zip(effects, parts, strict=True)]

    found = clouds.gather(fit, own_forms(factor, [effect.form for effect in effects]), pairs)
    for effect, each, cloud in zip(effects, axes, found, strict=True):
        _draw_effect(fit, effect, each, cloud, means[-1], 1 - level)
    return figure
