"""Plots of the residuals and of each row's influence."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from fastmlr.diagnostics.influence import largest_cooks_distances
from fastmlr.errors import RowsUnavailableError, require_count
from fastmlr.model import doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.isolated import IsolatedRows, find_isolated_rows, full_leverage
from fastmlr.model.phrases import counted, first_few
from fastmlr.plot import clouds
from fastmlr.plot.canvas import CAUTION, GUIDE, LINE, POINTS, Picture, footnote, name, panels, short
from fastmlr.plot.clouds import Cloud, Frame
from fastmlr.plot.quantiles import Quantiles, quantiles
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats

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
        notes: Cautions that came up in the drawing.
    """

    def __init__(self, fit: Fit, n_labelled: int = 3) -> None:
        self.model = model_of(fit, "A plot")
        require_count("label", n_labelled, least=0)
        self.notes: list[str] = []
        self._n_labelled = n_labelled
        self._wanted = Wanted(quadratic={"leverage": self.model.factor.inverse_root()}, fitted=True)
        self._full_leverage = full_leverage(self.model.factor)
        self._sigma = math.nan if self.model.is_perfect else self.model.sigma
        self._has_met_isolated = False

    def _standardized(self, used: UsedRows) -> Floats:
        """NaN for a row of leverage 1."""
        rest = 1 - used["leverage"]
        is_isolated = used["leverage"] > self._full_leverage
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
            (fitted, used.weighted_residuals),
            (fitted, np.sqrt(np.abs(standardized))),
            (used["leverage"], standardized),
        ]

    @cached_property
    def clouds(self) -> _Clouds:
        return _Clouds(*clouds.gather(self.model, self._wanted, self._pairs))

    def quantiles(self) -> Quantiles:
        """Of the standardized residuals."""
        is_short = self.model.sample.cross.n_observations <= clouds.MOST_POINTS
        rows = self.model.own_rows(self._wanted, ordered=False)
        return quantiles(rows, self._standardized, clouds.MOST_POINTS if is_short else _TAIL)

    def most_influential(self) -> list[dict[str, Any]]:
        """Call this after `clouds`, which has then shown that the rows are the same but perhaps for their order."""
        if self._n_labelled == 0 or self.model.is_perfect:
            return []
        try:
            return largest_cooks_distances(self.model, self._n_labelled).to_dicts()
        except RowsUnavailableError as error:
            self.notes.append(f"No row is labelled. {error}")
            return []


def _actual(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.actual
    cloud.draw(axes)
    axes.axline((cloud.frame.middle, cloud.frame.middle), slope=1, color=LINE, lw=1.5)
    title = f"Actual by predicted (R² {format_number(rows.model.statistics.r2, 3)})"
    name(axes, title, "Predicted", short(rows.model.formula.response.label))


def _residuals(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.residuals
    cloud.draw(axes)
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    cloud.draw_trend(axes)
    is_weighted = rows.model.sample.design.rules.weights is not None
    name(axes, "Residual by predicted", "Predicted", "Weighted residual" if is_weighted else "Residual")


def _scale_location(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.scale_location
    cloud.draw(axes)
    cloud.draw_trend(axes)
    name(axes, "Scale-location", "Predicted", "√|standardized residual|")


def _qq(rows: _Rows, axes: Axes) -> None:
    ranks, values, n = rows.quantiles()
    offset = 3 / 8 if n <= 10 else 1 / 2  # as R's ppoints
    normal = special.ndtri((ranks - offset) / (n + 1 - 2 * offset))
    axes.scatter(normal, values, s=clouds.point_style(n)["s"], color=POINTS, alpha=0.6, linewidths=0)
    if n > 1:
        x = special.ndtri([0.25, 0.75])
        y = np.interp(x, normal, values)
        axes.axline((x[0], y[0]), (x[1], y[1]), color=LINE, lw=1.5)
    name(axes, "Normal Q-Q", "Normal quantile", "Standardized residual")


def _draw_cooks_contours(axes: Axes, frame: Frame, rank: int) -> None:
    leverage = np.linspace(max(frame.left, 1e-12), min(frame.right, 1), 200)
    for distance in _COOKS_CONTOURS:
        size = np.sqrt(distance * rank * (1 - leverage) / leverage)
        for contour, edge in (size, frame.top), (-size, frame.bottom):
            axes.plot(leverage, contour, color=LINE, lw=1, ls=":")
            if size[-1] < 0.9 * abs(edge):
                end = (leverage[-1], contour[-1])
                axes.annotate(f"D = {distance:g}", end, ha="right", va="bottom", fontsize=8, color=LINE)


def _label_row(axes: Axes, frame: Frame, row: dict[str, Any]) -> None:
    place = (row["leverage"], row["standardized"])
    axes.scatter(*place, s=45, facecolors="none", edgecolors=LINE)
    is_on_the_right = row["leverage"] > frame.middle
    shift = (-6, 0) if is_on_the_right else (6, 0)
    side = "right" if is_on_the_right else "left"
    axes.annotate(str(row["row"]), place, shift, textcoords="offset points", ha=side, va="center", fontsize=9)


def _point_to_isolated(axes: Axes, isolated: IsolatedRows) -> None:
    """They have no standardized residual, so they have no place among the points."""
    named = first_few(isolated.positions, isolated.n_rows) if isolated.positions else counted(isolated.n_rows, "row")
    corner = (0.99, 0.01)
    axes.annotate(
        f"At leverage 1: {named} →", corner, xycoords="axes fraction", ha="right", va="bottom", size=8, color=CAUTION
    )


def _influence(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds.influence
    cloud.draw(axes)
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    _draw_cooks_contours(axes, cloud.frame, rows.model.factor.rank)
    for row in rows.most_influential():
        _label_row(axes, cloud.frame, row)
    if rows.isolated.n_rows:
        _point_to_isolated(axes, rows.isolated)
    axes.locator_params(axis="x", nbins=5)
    name(axes, "Influence (largest Cook's D labelled)", "Leverage", "Standardized residual")


def _figure(rows: _Rows, *drawings: Callable[[_Rows, Axes], None]) -> Picture:
    figure, axes = panels(len(drawings), across=2)
    for draw, each in zip(drawings, axes, strict=True):
        draw(rows, each)
    footnote(figure, doubts.isolated_row_notes(rows.isolated) + doubts.rare_level_notes(rows.model) + rows.notes)
    return figure


def actual_by_predicted(fit: Fit) -> Picture:
    """Plot the response against its fitted value.

    Args:
        fit: The model, whose rows are read again.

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
    return _figure(_Rows(fit), _actual)


def residuals(fit: Fit) -> Picture:
    """Plot the weighted residual against the fitted value, with its running mean.

    Args:
        fit: The model, whose rows are read again.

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
    return _figure(_Rows(fit), _residuals)


def scale_location(fit: Fit) -> Picture:
    """Plot the size of the standardized residual against the fitted value.

    Args:
        fit: The model, whose rows are read again.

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
    return _figure(_Rows(fit), _scale_location)


def qq(fit: Fit) -> Picture:
    """Plot the standardized residuals against normal quantiles, with a line through the quartiles.

    Args:
        fit: The model, whose rows are read again.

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
    return _figure(_Rows(fit), _qq)


def influence(fit: Fit, *, label: int = 3) -> Picture:
    """Plot the standardized residual against the leverage.

    Args:
        fit: The model, whose rows are read again.
        label: How many of the rows of the largest Cook's D show their positions.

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
    return _figure(_Rows(fit, label), _influence)


def diagnostics(fit: Fit) -> Picture:
    """Plot residual by predicted, normal Q-Q, scale-location and influence, together.

    Args:
        fit: The model, whose rows are read again.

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
    return _figure(_Rows(fit), _residuals, _qq, _scale_location, _influence)
