"""Plots with a panel for each predictor or term."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fastmlr.answers.importance import terms_by_importance
from fastmlr.design.formula import Term, find_terms
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import Node, column_node
from fastmlr.errors import FastmlrError, require_probability
from fastmlr.model import anova, combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.statistics import FTest
from fastmlr.plot import clouds
from fastmlr.plot.across import Across
from fastmlr.plot.canvas import GUIDE, LINE, footnote, name, panels_or, short
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats

MOST_PANELS = 24


def _terms(model: Model, names: Iterable[str] | None = None) -> Sequence[Term]:
    """Those named, or else all: in the formula's order if they fit, and otherwise the most important first."""
    if names is not None:
        return find_terms(names, model.formula)
    terms = model.formula.terms
    if max(len(terms), len(_untransformed(model, terms))) > MOST_PANELS:
        return terms_by_importance(model)
    return terms


def _panels(count: int, are_named: bool, ax: Axes | None) -> tuple[Figure, list[Axes]]:
    if count == 0:
        raise FastmlrError("The model has no terms to plot.")
    figure, axes = panels_or(ax, min(count, MOST_PANELS), across=2 if count == 4 else 3)
    if count > MOST_PANELS:
        which = f"first {MOST_PANELS}" if are_named else f"{MOST_PANELS} most important"
        figure.suptitle(f"The {which} of {count:,}. Choose others with terms=.", fontsize=11)
    return figure, axes


def _untransformed(model: Model, terms: Sequence[Term]) -> list[Node]:
    """The terms' categorical variables, and the numeric columns that their other variables are made from."""
    design = model.sample.design
    found = []
    for term in terms:
        for variable in model.formula.variables(term):
            if design.is_categorical(variable):
                found.append(variable)
                continue
            for column in map(column_node, columns_of(variable)):
                if column in model.sample.levels or not design.is_categorical(column):
                    found.append(column)
    return list(dict.fromkeys(found))


def _draw_scatter(model: Model, across: Across, axes: Axes, cloud: clouds.Cloud) -> None:
    cloud.draw(axes)
    if across.levels is None:
        cloud.draw_trend(axes)
    else:
        cloud.draw_level_means(axes)
    name(axes, "", across.mark(axes), short(model.formula.response.label))


def scatter(fit: Fit, *, terms: Iterable[str] | None = None, ax: Axes | None = None) -> Figure:
    """Plot the response against each column that the terms use, untransformed.

    Args:
        fit: The model, whose rows are read again.
        terms: Which terms; by default all, or the 24 most important columns.
        ax: Draw the one panel on these axes.

    Returns:
        A matplotlib Figure. A footnote names any level with very few rows.

    Raises:
        FastmlrError: If there is no such term, or none at all.
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.scatter(fm.lm("claim_cost ~ log(power) + region", "examples/motor.csv"))
        >>> [axes.get_xlabel() for axes in figure.axes]
        ['power', 'region']
    """
    model = model_of(fit, "plot.scatter", takes_effects=True)
    variables = _untransformed(model, _terms(model, terms))
    figure, axes = _panels(len(variables), terms is not None, ax)
    shown = [Across(model, variable) for variable in variables[:MOST_PANELS]]

    def pairs(used: UsedRows) -> list[tuple[Floats, Floats]]:
        y = used.evaluator().columns(model.formula.response)[0][used.kept]
        return [(across.scattered(used), y) for across in shown]

    for across, each, cloud in zip(shown, axes, clouds.gather(model, Wanted(), pairs), strict=True):
        _draw_scatter(model, across, each, cloud)
    footnote(figure, doubts.rare_level_notes(model), ax)
    return figure


class _Effect(NamedTuple):
    """A term, beside all the others. Its panel shows x - centre = form @ row, and y - mean = slope x + residual."""

    term: Term
    form: Floats
    centre: float
    slope: float
    df: int
    test: FTest
    is_in_own_units: bool


def _effect(model: Model, term: Term, means: Floats) -> _Effect:
    """`means` are those of the columns of [X y]."""
    factor = model.factor
    inverse_root = factor.inverse_root()
    own = [j for j in factor.coding.spans[term] if factor.estimable[j]]
    if model.formula.containing(term):  # a margin cannot be dropped, so only its columns are
        directions = np.linalg.qr(inverse_root[:, own]).Q
    else:
        directions = anova.own_directions(model, term)
    df = directions.shape[1]
    test = combinations.wald_test_along(model, directions)

    if df == 1 and len(own) == 1:
        (j,) = own
        form = inverse_root[:, j] @ inverse_root / factor.variances[j]  # the column's residual on the others
        return _Effect(term, form, means[j], factor.coefficients[j], df, test, is_in_own_units=True)
    form = combinations.whitened_response(factor) @ directions @ directions.T @ inverse_root
    slope = 1.0 if df else 0.0
    return _Effect(term, form, means[-1], slope, df, test, is_in_own_units=False)


def _effect_title(model: Model, effect: _Effect) -> str:
    label = short(model.formula.label(effect.term), 32)
    if effect.df == 0:
        return f"{label}: aliased"
    if model.formula.containing(effect.term):  # its p-value would be for that case alone, and not the term's
        return f"{label}\n(where what it interacts with is 0 or base)"
    if math.isnan(effect.test.p):
        return f"{label}: no test"
    if effect.test.p < 1e-4:
        return f"{label}: p < 0.0001"
    return f"{label}: p = {format_number(effect.test.p, 3)}"


def _draw_effect(model: Model, effect: _Effect, axes: Axes, cloud: clouds.Cloud, mean: float, level: float) -> None:
    """Sall's curves: z ± sqrt(t² s² / n + z² F_level / F), which cross the mean exactly when F > F_level."""
    cloud.draw(axes)
    critical_share = math.nan
    if effect.test.f > 0:
        critical_share = special.fdtri(effect.df, model.df_tests, level) / effect.test.f
    waist = special.fdtri(1, model.df_tests, level) * model.sigma**2 / model.factor.cross.total_weight

    left = cloud.frame.left
    right = cloud.frame.right
    if critical_share < 1:  # make sure that the crossing is in view
        reach = 1.15 * math.sqrt(waist / (1 - critical_share)) / abs(effect.slope)
        left = min(left, effect.centre - reach)
        right = max(right, effect.centre + reach)
    x = np.linspace(left, right, 201)
    z = effect.slope * (x - effect.centre)
    half_width = np.sqrt(waist + critical_share * z**2)
    upper = mean + z + half_width
    lower = mean + z - half_width

    axes.axhline(mean, color=GUIDE, lw=1, ls="--")
    axes.plot(x, mean + z, color=LINE, lw=1.5)
    axes.fill_between(x, lower, upper, color=LINE, alpha=0.12, lw=0)
    axes.plot(x, upper, color=LINE, lw=0.8)
    axes.plot(x, lower, color=LINE, lw=0.8)
    axes.set_xlim(left, right)
    across = f"{short(model.formula.label(effect.term), 32)} leverage"
    if not effect.is_in_own_units:
        across += ",\nin units of the response"
    name(axes, _effect_title(model, effect), across, f"{short(model.sample.design.target.label, 32)}, adjusted")


def leverage(fit: Fit, *, terms: Iterable[str] | None = None, level: float = 0.95, ax: Axes | None = None) -> Figure:
    """Plot what each term explains after all the others.

    A point's distance to the sloped line is its residual, and to the flat one its residual without the term.
    The confidence curves cross the flat line exactly when the term is significant at 1 - level. A title's
    p-value is that of `drop1`, so a margin of an interaction has none.

    Args:
        fit: The model, whose rows are read again.
        terms: Which terms; by default all, or the 24 most important.
        level: The confidence of the curves.
        ax: Draw the one panel on these axes.

    Returns:
        A matplotlib Figure. A footnote names any level with very few rows.

    Raises:
        FastmlrError: If there is no such term, or none at all.
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.leverage(fm.lm("log(claim_cost) ~ power + colour", "examples/motor.csv"))
        >>> [axes.get_title("left") for axes in figure.axes]
        ['power: p < 0.0001', 'colour: p = 0.181']
    """
    require_probability("level", level)
    model = model_of(fit, "plot.leverage", takes_effects=True)
    chosen = _terms(model, terms)
    figure, axes = _panels(len(chosen), terms is not None, ax)
    means = model.sample.cross.means()[model.factor.coding.columns]
    effects = [_effect(model, term, means) for term in chosen[:MOST_PANELS]]

    def pairs(used: UsedRows) -> list[tuple[Floats, Floats]]:
        residuals = used.weighted_residuals / used.root_weights
        found = []
        for effect, x in zip(effects, used["adjusted"] / used.root_weights, strict=True):
            found.append((effect.centre + x, means[-1] + effect.slope * x + residuals))
        return found

    wanted = Wanted(linear={"adjusted": np.array([effect.form for effect in effects])})
    for effect, each, cloud in zip(effects, axes, clouds.gather(model, wanted, pairs), strict=True):
        _draw_effect(model, effect, each, cloud, means[-1], level)
    notes = doubts.rare_level_notes(model)
    if any(effect.df and math.isnan(effect.test.p) for effect in effects):
        notes += doubts.missing_test_notes(model)
    footnote(figure, notes, ax)
    return figure
