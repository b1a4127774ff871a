"""Plots of the residuals and of each row's influence."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from fastmlr.diagnostics.influence import influence as influence_table
from fastmlr.errors import require_count
from fastmlr.model.fit import Fit, require_fit
from fastmlr.model.prediction import fitted_forms
from fastmlr.plot import clouds
from fastmlr.plot.canvas import GUIDE, LINE, POINTS, name, panels, short
from fastmlr.solve.per_row import Used, map_own_rows
from fastmlr.table import format_number
from fastmlr_kernels.jit import Floats

_TAIL, _BINS, _REACH = 300, 1 << 13, 8.0  # points kept at each end; bins of the rest, within so many sigma
_SHARE_LEFT = 1e-10  # of a row's variance, below which it has leverage 1


class _Rows:
    """What the plots need from the rows, read when first asked for."""

    def __init__(self, fit: Fit, n_labelled: int = 3) -> None:
        require_fit(fit, "A plot")
        require_count("label", n_labelled, least=0)
        self.fit, self.n_labelled, self.response = fit, n_labelled, short(fit._formula.response.label)
        self._forms = fitted_forms(fit, quadratic=[fit._factor.inverse_root()])

    def _standardized(self, used: Used) -> Floats:
        left = 1 - used.values[3]
        return used.values[1] / np.sqrt(np.where(left > _SHARE_LEFT, left, np.nan)) / (self.fit.sigma or np.nan)

    def _pairs(self, used: Used) -> list[tuple[Floats, Floats]]:
        root, weighted, mean, leverage = used.values
        fitted, standardized = mean / root, self._standardized(used)
        return [
            (fitted, fitted + weighted / root),
            (fitted, weighted),
            (fitted, np.sqrt(np.abs(standardized))),
            (leverage, standardized),
        ]

    @cached_property
    def clouds(self) -> list[clouds.Cloud]:
        return clouds.gather(self.fit, self._forms, self._pairs)

    def quantiles(self) -> tuple[Floats, Floats, int]:
        """(ranks from 1, standardized residuals, their number): all of them, or both tails and a sketch between."""
        tail = clouds.MOST_POINTS if self.fit.nobs <= clouds.MOST_POINTS else _TAIL

        def tails(values: Floats) -> Floats:
            if len(values) > 2 * tail:
                values = np.partition(values, (tail - 1, -tail))
                return np.concatenate([values[:tail], values[-tail:]])
            return values

        def sketch(used: Used) -> tuple[Floats, Floats]:
            values = (z := self._standardized(used))[np.isfinite(z)]
            bins = ((values.clip(-_REACH, _REACH) + _REACH) * ((_BINS - 1) / (2 * _REACH))).astype(np.intp)
            return tails(values), np.array([np.bincount(bins, weights, _BINS) for weights in (None, values)])

        kept, sums = np.empty(0), np.zeros((2, _BINS))
        for ends, more in map_own_rows(self.fit._sample, self.fit._factor, self._forms, sketch):
            kept, sums = tails(np.concatenate([kept, ends])), sums + more
        counts, totals = sums[:, sums[0] > 0]
        n, ranks = int(counts.sum()), np.arange(1.0, len(kept) + 1)
        ranks[tail:] += n - len(kept)
        middles = counts.cumsum() - (counts - 1) / 2
        is_inner = (middles > tail) & (middles <= n - tail)
        return np.sort(np.r_[ranks, middles[is_inner]]), np.sort(np.r_[kept, (totals / counts)[is_inner]]), n


def _actual(rows: _Rows, axes: Axes) -> None:
    rows.clouds[0].draw(axes)
    middle = rows.clouds[0].frame[:2].mean()
    axes.axline((middle, middle), slope=1, color=LINE, lw=1.5)
    name(axes, f"Actual by predicted (R² {format_number(rows.fit.r2, 3)})", "Predicted", rows.response)


def _residuals(rows: _Rows, axes: Axes) -> None:
    rows.clouds[1].draw(axes)
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    rows.clouds[1].draw_trend(axes)
    name(
        axes,
        "Residual by predicted",
        "Predicted",
        "Residual" if rows.fit._sample.design.weights is None else "Weighted residual",
    )


def _scale_location(rows: _Rows, axes: Axes) -> None:
    rows.clouds[2].draw(axes)
    rows.clouds[2].draw_trend(axes)
    name(axes, "Scale-location", "Predicted", "√|standardized residual|")


def _qq(rows: _Rows, axes: Axes) -> None:
    ranks, values, n = rows.quantiles()
    offset = 3 / 8 if n <= 10 else 1 / 2
    normal = special.ndtri((ranks - offset) / (n + 1 - 2 * offset))
    axes.scatter(normal, values, s=16 if n <= 600 else 7, color=POINTS, alpha=0.6, linewidths=0)
    if n > 1:
        quartiles = special.ndtri([0.25, 0.75])
        axes.axline(*zip(quartiles, np.interp(quartiles, normal, values), strict=True), color=LINE, lw=1.5)
    name(axes, "Normal Q-Q", "Normal quantile", "Standardized residual")


def _influence(rows: _Rows, axes: Axes) -> None:
    cloud = rows.clouds[3]
    cloud.draw(axes)
    axes.axhline(0, color=GUIDE, lw=1, ls="--")
    leverage = np.linspace(max(cloud.frame[0], 1e-12), min(cloud.frame[1], 1), 200)
    for distance in 0.5, 1.0:
        limit = np.sqrt(distance * rows.fit.rank * (1 - leverage) / leverage)
        for side, edge in (1, cloud.frame[3]), (-1, cloud.frame[2]):
            axes.plot(leverage, side * limit, color=LINE, lw=1, ls=":")
            if limit[-1] < 0.9 * abs(edge):
                axes.annotate(
                    f"D = {distance:g}",
                    (leverage[-1], side * limit[-1]),
                    ha="right",
                    va="bottom",
                    fontsize=8,
                    color=LINE,
                )
    for row in influence_table(rows.fit, top=rows.n_labelled).to_dicts() if rows.n_labelled else ():
        place, is_right = (row["leverage"], row["standardized"]), row["leverage"] > cloud.frame[:2].mean()
        axes.scatter(*place, s=45, facecolors="none", edgecolors=LINE)
        shift, align = ((-6, 0), "right") if is_right else ((6, 0), "left")
        axes.annotate(str(row["row"]), place, shift, textcoords="offset points", ha=align, va="center", fontsize=9)
    axes.locator_params(axis="x", nbins=5)
    name(axes, "Influence (largest Cook's D labelled)", "Leverage", "Standardized residual")


def _figure(rows: _Rows, *drawings: Callable[[_Rows, Axes], None]) -> Figure:
    figure, axes = panels(len(drawings), across=2)
    for draw, each in zip(drawings, axes, strict=True):
        draw(rows, each)
    return figure


def actual_by_predicted(fit: Fit) -> Figure:
    """The response against its fitted value."""
    return _figure(_Rows(fit), _actual)


def residuals(fit: Fit) -> Figure:
    """The weighted residual against the fitted value, with its running mean."""
    return _figure(_Rows(fit), _residuals)


def scale_location(fit: Fit) -> Figure:
    """The size of the standardized residual against the fitted value."""
    return _figure(_Rows(fit), _scale_location)


def qq(fit: Fit) -> Figure:
    """The standardized residuals against normal quantiles, with a line through the quartiles."""
    return _figure(_Rows(fit), _qq)


def influence(fit: Fit, *, label: int = 3) -> Figure:
    """Standardized residual against leverage. The `label` rows of the largest Cook's D show their positions."""
    return _figure(_Rows(fit, label), _influence)


def diagnostics(fit: Fit) -> Figure:
    """Residual by predicted, normal Q-Q, scale-location and influence, together."""
    return _figure(_Rows(fit), _residuals, _qq, _scale_location, _influence)
