"""`effects`: the fitted curve in a predictor, with its band and partial residuals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastmlr.answers import grid
from fastmlr.answers.importance import predictors_by_importance, rough_gains
from fastmlr.answers.predictors import Predictor, predictors_of
from fastmlr.answers.steps import landmarks
from fastmlr.errors import FastmlrError, require_probability
from fastmlr.model import doubts
from fastmlr.model.combinations import Combinations
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.scales import Scale, scale_of
from fastmlr.plot import clouds
from fastmlr.plot.across import Across
from fastmlr.plot.canvas import GROUPS, LINE, footnote, legend, name, panels_or, short
from fastmlr.plot.clouds import Cloud
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

MOST_PANELS = 12
_CURVE_POINTS = 201
_WIDE_RATIO = 20  # of a positive number's range, beyond which its low end needs points of its own
_DODGE = 0.4  # the width over which a level's groups are set apart


def _curve_values(model: Model, predictor: Predictor, given: Sequence[Any] | None) -> list[Any]:
    if predictor.kind == "levels":
        return list(predictor.levels if given is None else given)
    if given is not None and predictor.kind == "number":
        least, most = min(given), max(given)
    else:
        predictors_of(model).usual_values(predictor)  # this refuses one whose range is not known
        _, least, most = model.sample.column_summary(predictor.name)
    values = np.linspace(least, most, _CURVE_POINTS)
    if 0 < _WIDE_RATIO * least < most:
        values = np.append(values, np.geomspace(least, most, _CURVE_POINTS // 2))
    return np.unique(values).tolist()


def _across(model: Model, predictor: Predictor, values: Sequence[Any]) -> Across:
    if predictor.kind == "number":
        return Across(model, predictor.node)
    return Across(model, predictor.variable or predictor.node, values)


def has_relative_bands(model: Model) -> bool:
    """Absorbed effects have no robust errors, so a band is then for the difference from the mean response."""
    return bool(model.formula.absorbed) and model.robust is not None


def _estimated(model: Model, points: grid.Points) -> Combinations:
    if has_relative_bands(model):
        points = points._replace(has_mean_response=False)
    return points.estimated(model)


class Effect:
    """One panel: the model's mean along a predictor, for each group of `by`.

    Attributes:
        as_observed: Whether the other predictors are as in the data, rather than as `means` holds them.
    """

    def __init__(
        self, model: Model, predictor: Predictor, by: Predictor | None, given: grid.Values, as_observed: bool
    ) -> None:
        self._model = model
        self._predictor = predictor
        self._by = by
        values = _curve_values(model, predictor, given.get(predictor))
        self._across = _across(model, predictor, values)
        self._x = np.arange(len(values)) if predictor.kind == "levels" else np.array(values)
        self._groups = self._group_values(given)
        fixed = grid.crossed(model, {predictor: values} if by is None else {predictor: values, by: self._groups})
        among = {each: own for each, own in given.items() if each not in fixed}

        self.as_observed = as_observed
        self._found = _estimated(model, grid.points(model, fixed, among, as_observed))
        if not (as_observed or self._found.estimable.any()):
            self.as_observed = True
            self._found = _estimated(model, grid.points(model, fixed, among, as_observed=True))
        self._means = self._found.estimate.reshape(len(self._groups), len(values))

    def _group_values(self, given: grid.Values) -> list[Any]:
        by = self._by
        if by is None:
            return [None]
        if by in given and by.kind != "text":
            groups = list(given[by])
        else:
            groups = list(by.levels) if by.kind == "levels" else landmarks(self._model, by)
        if len(groups) > len(GROUPS):
            raise FastmlrError(f"{by.name} has {len(groups):,} values. Choose up to {len(GROUPS)} of them with at=.")
        return groups

    @property
    def is_partly_unknown(self) -> bool:
        return not self._found.estimable.all()

    def _dodges(self) -> Floats:
        n_groups = len(self._groups)
        if self._across.levels is None:
            return np.zeros(n_groups)
        return _DODGE * ((np.arange(n_groups) + 0.5) / n_groups - 0.5)

    def _group_of_rows(self, used: UsedRows) -> Floats:
        """A number belongs to the nearest of its values."""
        if self._by is None:
            return np.zeros(len(used))
        values = _across(self._model, self._by, self._groups).values(used)
        if self._by.kind == "levels":
            return values
        return np.abs(values[:, None] - np.array(self._groups)).argmin(axis=1).astype(float)

    def partial_residuals(self, used: UsedRows, scale: Scale, is_one_cloud: bool) -> list[tuple[Floats, Floats]]:
        """For each group, the curve at each of its rows plus the row's residual. They are NaN for other rows."""
        values = self._across.values(used)
        group = self._group_of_rows(used)
        x = self._across.scattered(used, 0.25 if self._by is None else 0.15 / len(self._groups))
        y = np.full(len(used), np.nan)
        for k, (means, dodge) in enumerate(zip(self._means, self._dodges(), strict=True)):
            own = np.flatnonzero((group == k) & ~np.isnan(values))
            if self._across.levels is None:
                y[own] = np.interp(values[own], self._x, means, np.nan, np.nan)
            else:
                y[own] = means[values[own].astype(np.intp)]
                x[own] += dodge
        y = scale.median.values(y + used.weighted_residuals / used.root_weights)
        if is_one_cloud:
            return [(x, y)]
        return [(x, np.where(group == k, y, np.nan)) for k in range(len(self._groups))]

    def n_clouds(self, is_one_cloud: bool) -> int:
        return 1 if is_one_cloud else len(self._groups)

    def draw(self, axes: Axes, scale: Scale, level: float, residuals: Sequence[Cloud]) -> None:
        colours = [LINE] if self._by is None else GROUPS
        for cloud, colour in zip(residuals, colours, strict=False):
            cloud.draw_behind(axes, colour if len(residuals) > 1 else None)
        means = scale.values(self._means)
        lowers, uppers = (scale.values(end).reshape(means.shape) for end in self._found.bounds(self._model, level))

        lines = []
        for mean, lower, upper, dodge, colour in zip(means, lowers, uppers, self._dodges(), colours, strict=False):
            x = self._across.drawn(self._x) + dodge
            if self._across.levels is None:
                lines += axes.plot(x, mean, color=colour, lw=2, zorder=4)
                axes.fill_between(x, lower, upper, color=colour, alpha=0.2, lw=0, zorder=3)
            else:
                lines += axes.plot(x, mean, "o" if self._by is None else "o-", color=colour, lw=1.5, ms=5, zorder=4)
                axes.vlines(x, lower, upper, color=colour, lw=2, zorder=4)
        if self._across.levels is not None:
            axes.set_xlim(-0.6, len(self._x) - 0.4)
        if self._by is not None:
            legend(axes, lines, [grid.value_text(self._model, self._by, each) for each in self._groups], self._by.name)
        self._across.mark(axes)
        name(axes, "", short(self._predictor.name), short(scale.transform.original.label))


def draw_effects(
    model: Model, shown: Sequence[Effect], axes: Sequence[Axes], scale: Scale, level: float, with_residuals: bool
) -> None:
    """The partial residuals of all the panels come from the same reading of the rows."""
    is_one_cloud = model.sample.cross.n_observations > clouds.MOST_POINTS

    def pairs(used: UsedRows) -> list[tuple[Floats, Floats]]:
        return [pair for effect in shown for pair in effect.partial_residuals(used, scale, is_one_cloud)]

    found = clouds.gather(model, Wanted(), pairs) if with_residuals and shown else []
    for effect, each in zip(shown, axes, strict=True):
        count = effect.n_clouds(is_one_cloud)
        effect.draw(each, scale, level, found[:count])
        found = found[count:]


def _notes(model: Model, shown: Sequence[Effect]) -> list[str]:
    notes = []
    if any(effect.as_observed for effect in shown):
        notes.append("The other factors are in their observed shares, since equal shares are not estimable.")
    if any(effect.is_partly_unknown for effect in shown):
        notes.append("What is not estimable is not drawn.")
    if has_relative_bands(model):
        notes.append("An interval is for the difference from the mean, since absorbed effects have no robust errors.")
    return notes + doubts.rare_level_notes(model) + doubts.robust_error_notes(model) + doubts.selection_notes(model)


def effects(
    fit: Fit,
    predictor: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str | None = None,
    level: float = 0.95,
    residuals: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Plot the model's mean along a predictor, with the others held as `means` holds them.

    Args:
        fit: The model.
        predictor: One, or a list for a panel each. By default, the 12 most important.
        by: Another predictor, with a line for each of its levels, or for a low, a middle and a high value.
        at: As for `means`. For a number in `predictor`, it gives the range to draw.
        scale: As for `predict`.
        level: The confidence of the band.
        residuals: Draw each row as the curve plus its residual, if the rows can be read again.
        ax: Draw the one panel on these axes.

    Returns:
        A matplotlib Figure. A footnote says what rests on too little.

    Raises:
        FastmlrError: If there is no such predictor or level, or `by` has over 10 values.
        RowsUnavailableError: If the rows have changed.

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ poly(driver_age, 2) * cover", "examples/motor.csv")
        >>> len(fm.plot.effects(fit, "driver_age", by="cover", scale="mean").axes[0].lines)
        3
    """
    model = model_of(fit, "plot.effects", takes_effects=True)
    require_probability("level", level)
    units = scale_of(model, scale)
    predictors = predictors_of(model)
    given = grid.given_values(model, at)

    def resolved(each: Predictor) -> Predictor:
        return each if each in given else predictors.bands_of(each)

    group = None if by is None else resolved(predictors.named(by))
    chosen = list(map(resolved, predictors.each_named(predictor)))
    notes = []
    if predictor is None:
        chosen = [each for each in predictors_by_importance(model, rough_gains(model)) if each != group]
        chosen = [each for each in chosen if each not in given and predictors.has_usual_values(each)]
        if len(chosen) > MOST_PANELS:
            notes.append(f"The {MOST_PANELS} most important of {len(chosen):,} predictors. Name others to see them.")
        chosen = chosen[:MOST_PANELS]
    if not chosen or group in chosen:
        raise FastmlrError("effects needs a predictor to plot, which is not also by=.")

    shown = [Effect(model, each, group, given, as_observed=False) for each in chosen]
    figure, axes = panels_or(ax, len(shown), across=2 if len(shown) == 4 else 3)
    draw_effects(model, shown, axes, units, level, residuals and model.sample.rows.can_be_read_again)
    title = f"Adjusted {scale or 'mean'}, with its {100 * level:g}% interval"
    if len(shown) == 1:
        name(axes[0], title, axes[0].get_xlabel(), axes[0].get_ylabel())
    else:
        figure.suptitle(title, fontsize=11)
    footnote(figure, notes + _notes(model, shown), ax)
    return figure
