"""Plots of the residuals and of each row's influence."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fastmlr.data.sources import places_of
from fastmlr.errors import RowsUnavailableError, require_count
from fastmlr.model import doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.isolated import IsolatedRows, find_isolated_rows, full_leverage
from fastmlr.model.phrases import counted, first_few
from fastmlr.plot import clouds
from fastmlr.plot.across import across_column
from fastmlr.plot.canvas import GUIDE, LINE, POINTS, footnote, name, panels_or, short
from fastmlr.plot.clouds import Cloud, Frame
from fastmlr.plot.labels import name_points
from fastmlr.plot.outliers import Outlier, Outliers, find_outliers
from fastmlr.plot.quantiles import Quantiles, quantiles
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats

_LABELLED = 3
_TAIL = 300  # points kept at each end of a long Q-Q plot
_COOKS_CONTOURS = (0.5, 1.0)


class _Clouds(NamedTuple):
    actual: Cloud
    residuals: Cloud
    scale_location: Cloud
    influence: Cloud


class _Rows:
    """What the plots need from the rows, read when first asked for.

    Attributes:
        has_leverage: False where absorbed effects put it out of reach.
        notes: Cautions that came up in the drawing.
    """

    def __init__(self, fit: Fit, label: int | str, top: int | None, by: str | None = None) -> None:
        self.model = model_of(fit, "A plot", takes_effects=True)
        self.has_leverage = self.model.sample.absorbed is None or self.model.sample.absorbed.has_leverage
        self.residual_name = "Standardized residual" if self.has_leverage else "Scaled residual"
        self.across = None if by is None else across_column(self.model, by)
        self.notes: list[str] = []
        self._label_column = label if isinstance(label, str) else None
        if isinstance(label, str):
            self.model.sample.rows.require_readable()
            places_of((label,), self.model.sample.rows.sources[0].names)
            label = _LABELLED
        self._n_labelled = label if top is None else top
        require_count("label" if top is None else "top", self._n_labelled, least=0)
        self._also = () if self.across is None else self.across.also
        self._wanted = Wanted(quadratic={"leverage": self.model.factor.inverse_root()}, fitted=True)
        self._full_leverage = full_leverage(self.model.factor)
        self._sigma = math.nan if self.model.is_perfect else self.model.sigma
        self._has_met_isolated = False

    def _standardized(self, used: UsedRows) -> Floats:
        """NaN for a row of leverage 1. Where the leverages are out of reach, each is taken as their mean."""
        rest = 1 - used.leverage
        if not self.has_leverage:
            rest[:] = self.model.df_resid / self.model.sample.cross.n_observations
        is_isolated = used.leverage > self._full_leverage
        if is_isolated.any():
            rest[is_isolated] = np.nan
            self._has_met_isolated = True
        return used.weighted_residuals / (self._sigma * np.sqrt(rest))

    @cached_property
    def isolated(self) -> IsolatedRows:
        """Ask for this after the points, so that another pass is made only if there are such rows."""
        if not self._has_met_isolated:
            return IsolatedRows(0, ())
        return find_isolated_rows(self.model.sample, self.model.factor)

    def _pairs(self, used: UsedRows) -> list[tuple[Floats, Floats]]:
        """In the order of `_Clouds`."""
        fitted = used.fitted
        standardized = self._standardized(used)
        return [
            (fitted, fitted + used.weighted_residuals / used.root_weights),
            (fitted if self.across is None else self._x(used), used.weighted_residuals),
            (fitted, np.sqrt(np.abs(standardized))),
            (used.leverage, standardized),
        ]

    @cached_property
    def clouds(self) -> _Clouds:
        return _Clouds(*clouds.gather(self.model, self._wanted, self._pairs, self._also))

    def quantiles(self) -> Quantiles:
        """Of the standardized residuals."""
        is_short = self.model.sample.cross.n_observations <= clouds.MOST_POINTS
        rows = self.model.own_rows(self._wanted, ordered=False)
        return quantiles(rows, self._standardized, clouds.MOST_POINTS if is_short else _TAIL)

    def _x(self, used: UsedRows) -> Floats:
        return used.fitted if self.across is None else self.across.scattered(used)

    def standardized_by_fitted(self) -> Cloud:
        (cloud,) = clouds.gather(self.model, self._wanted, lambda used: [(used.fitted, self._standardized(used))])
        return cloud

    @cached_property
    def outliers(self) -> Outliers:
        """Ask for this after the points, which have then shown that the rows are the same but perhaps for order."""
        if self._n_labelled == 0 or self.model.is_perfect:
            return Outliers([], [])
        column = self._label_column
        also = self._also if column is None else tuple({*self._also, column})
        rows = self.model.own_rows(self._wanted, ordered=column is None, also=also)
        try:
            return find_outliers(rows, self._n_labelled, column, self._standardized, self._x)
        except RowsUnavailableError as error:
            self.notes.append(f"No row is labelled. {error}")
            return Outliers([], [])


def _name_rows(axes: Axes, outliers: list[Outlier], place: Callable[[Outlier], tuple[float, float]]) -> None:
    shown = [outlier for outlier in outliers if np.isfinite(place(outlier)).all()]
    places = list(map(place, shown))
    name_points(axes, [x for x, _ in places], [y for _, y in places], [outlier.name for outlier in shown])


def _actual(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.actual
    cloud.draw(axes)
    axes.axline((cloud.frame.middle, cloud.frame.middle), slope=1, color=LINE, lw=1.5)
    _name_rows(axes, rows.outliers.by_residual, lambda row: (row.fitted, row.fitted + row.residual))
    title = f"Actual by predicted (R² {format_number(rows.model.statistics.r2, 3)})"
    name(axes, title, "Predicted", short(rows.model.formula.response.label))


def _residuals(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.residuals
    cloud.draw(axes)
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    across = "Predicted" if rows.across is None else rows.across.mark(axes)
    if rows.across is None or rows.across.levels is None:
        cloud.draw_trend(axes)
    else:
        cloud.draw_level_means(axes)
    _name_rows(axes, rows.outliers.by_residual, lambda row: (row.across, row.weighted_residual))
    is_weighted = rows.model.sample.design.rules.weights is not None
    title = "Residual by predicted" if rows.across is None else f"Residual by {across}"
    name(axes, title, across, "Weighted residual" if is_weighted else "Residual")


def _scale_location(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.scale_location
    cloud.draw(axes)
    cloud.draw_trend(axes)
    _name_rows(axes, rows.outliers.by_residual, lambda row: (row.fitted, math.sqrt(abs(row.standardized))))
    name(axes, "Scale-location", "Predicted", f"√|{rows.residual_name.lower()}|")


def _qq(rows: _Rows, axes: Axes) -> None:
    ranks, values, n = rows.quantiles()
    offset = 3 / 8 if n <= 10 else 1 / 2  # as R's ppoints
    normal = special.ndtri((ranks - offset) / (n + 1 - 2 * offset))
    axes.scatter(normal, values, s=clouds.point_style(n)["s"], color=POINTS, alpha=0.6, linewidths=0)
    if n > 1:
        x = special.ndtri([0.25, 0.75])
        y = np.interp(x, normal, values)
        axes.axline((x[0], y[0]), (x[1], y[1]), color=LINE, lw=1.5)
        outliers = rows.outliers.by_residual
        _name_rows(axes, outliers, lambda row: (float(np.interp(row.standardized, values, normal)), row.standardized))
    name(axes, "Normal Q-Q", "Normal quantile", rows.residual_name)


def _draw_cooks_contours(axes: Axes, frame: Frame, rank: int) -> None:
    leverage = np.linspace(max(frame.left, 1e-12), min(frame.right, 1), 200)
    for distance in _COOKS_CONTOURS:
        size = np.sqrt(distance * rank * (1 - leverage) / leverage)
        for contour, edge in (size, frame.top), (-size, frame.bottom):
            axes.plot(leverage, contour, color=LINE, lw=1, ls=":")
            if size[-1] < 0.9 * abs(edge):
                end = (leverage[-1], contour[-1])
                axes.annotate(f"D = {distance:g}", end, ha="right", va="bottom", fontsize=8, color=LINE)


def _point_to_isolated(axes: Axes, isolated: IsolatedRows) -> None:
    """They have no standardized residual, so they have no place among the points."""
    named = first_few(isolated.positions, isolated.n_rows) if isolated.positions else counted(isolated.n_rows, "row")
    axes.set_xlabel(f"{axes.get_xlabel()}\nAt leverage 1, and not drawn: {named}")


def _balanced_influence(rows: _Rows, axes: Axes) -> None:
    """Where all rows have one leverage, that axis would show only rounding, and the residuals decide the influence."""
    rows.standardized_by_fitted().draw(axes)
    _name_rows(axes, rows.outliers.by_influence, lambda row: (row.fitted, row.standardized))
    leverage = format_number(rows.clouds.influence.frame.middle, 3)
    name(axes, f"Influence (each leverage is {leverage})", "Predicted", "Standardized residual")


def _influence(rows: _Rows, axes: Axes) -> None:
    rows.model.sample.require_leverage("This plot", "The other plots of the residuals do not.")
    cloud = rows.clouds.influence
    if cloud.has_one_x:
        _balanced_influence(rows, axes)
    else:
        cloud.draw(axes)
        frame = cloud.frame._replace(left=0.0, right=min(max(cloud.frame.right, 1.1 * cloud.frame.middle), 1.0))
        axes.set_xlim(frame.left, frame.right)
        _draw_cooks_contours(axes, frame, rows.model.rank)
        _name_rows(axes, rows.outliers.by_influence, lambda row: (row.leverage, row.standardized))
        name(axes, "Influence (largest Cook's D labelled)", "Leverage", "Standardized residual")
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    if rows.isolated.n_rows:
        _point_to_isolated(axes, rows.isolated)


def _figure(rows: _Rows, ax: Axes | None, *drawings: Callable[[_Rows, Axes], None]) -> Figure:
    figure, axes = panels_or(ax, len(drawings), across=2)
    for draw, each in zip(drawings, axes, strict=True):
        draw(rows, each)
    footnote(figure, doubts.isolated_row_notes(rows.isolated) + doubts.rare_level_notes(rows.model) + rows.notes, ax)
    return figure


def actual_by_predicted(
    fit: Fit, *, label: int | str = _LABELLED, top: int | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the response against its fitted value.

    Args:
        fit: The model, whose rows are read again.
        label, top: As for `diagnostics`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.actual_by_predicted(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> figure.axes[0].get_ylabel()
        'log(claim_cost)'
    """
    return _figure(_Rows(fit, label, top), ax, _actual)


def residuals(
    fit: Fit, *, by: str | None = None, label: int | str = _LABELLED, top: int | None = None, ax: Axes | None = None
) -> Figure:
    """Plot the weighted residual against the fitted value, with its running mean.

    Args:
        fit: The model, whose rows are read again.
        by: Any column of the data, in the model or not, to plot against instead.
        label, top: As for `diagnostics`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.residuals(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> figure.axes[0].get_ylabel()
        'Residual'
    """
    return _figure(_Rows(fit, label, top, by), ax, _residuals)


def scale_location(fit: Fit, *, label: int | str = _LABELLED, top: int | None = None, ax: Axes | None = None) -> Figure:
    """Plot the size of the standardized residual against the fitted value.

    Args:
        fit: The model, whose rows are read again.
        label, top: As for `diagnostics`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.scale_location(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> figure.axes[0].get_ylabel()
        '√|standardized residual|'
    """
    return _figure(_Rows(fit, label, top), ax, _scale_location)


def qq(fit: Fit, *, label: int | str = _LABELLED, top: int | None = None, ax: Axes | None = None) -> Figure:
    """Plot the standardized residuals against normal quantiles, with a line through the quartiles.

    Args:
        fit: The model, whose rows are read again.
        label, top: As for `diagnostics`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.qq(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> figure.axes[0].get_ylabel()
        'Standardized residual'
    """
    return _figure(_Rows(fit, label, top), ax, _qq)


def influence(fit: Fit, *, label: int | str = _LABELLED, top: int | None = None, ax: Axes | None = None) -> Figure:
    """Plot the standardized residual against the leverage, or in a balanced design against the fitted value.

    Args:
        fit: The model, whose rows are read again.
        label, top: As for `diagnostics`.
        ax: Draw on these axes.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.influence(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> figure.axes[0].get_ylabel()
        'Standardized residual'
    """
    return _figure(_Rows(fit, label, top), ax, _influence)


def diagnostics(fit: Fit, *, label: int | str = _LABELLED, top: int | None = None) -> Figure:
    """Plot residual by predicted, normal Q-Q, scale-location and influence, together.

    Args:
        fit: The model, whose rows are read again.
        label: The column that names outliers; or how many of them show their positions instead. They are the rows
            of the largest standardized residuals, and in the influence panel of the largest Cook's D.
        top: How many a column names; by default 3.

    Returns:
        A matplotlib Figure. A footnote names any row of leverage 1, and any level with very few rows.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> figure = fm.plot.diagnostics(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> len(figure.axes)
        4
    """
    rows = _Rows(fit, label, top)
    if not rows.has_leverage:
        return _figure(rows, None, _residuals, _qq, _scale_location)
    return _figure(rows, None, _residuals, _qq, _scale_location, _influence)
