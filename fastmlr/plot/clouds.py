"""Points from a pass over the rows. Beyond a few thousand, a density that keeps the points that stand alone."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from fastmlr.model.model import Model
from fastmlr.plot.canvas import LINE, POINTS
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr_kernels.grid import count_in_grid
from fastmlr_kernels.jit import Floats, Ints

MOST_POINTS = 5000
_GRID = (160, 120)
_SHADES = LinearSegmentedColormap.from_list("rows", ["#a9c8e2", POINTS, "#0b2133"])
_TIED = 1e-9  # the share by which values that are equal may differ through rounding
_NEAR = 0.01  # the share of the range within which two values of x have one mean, since a line would leap
_LEAST_TIES = 5  # rows for each distinct x, on average, for each to have its own mean
_LEAST_RUN = 50  # rows behind each point of a trend

Pairs = Callable[[UsedRows], Sequence[tuple[Floats, Floats]]]


class Frame(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2

    @property
    def has_one_x(self) -> bool:
        return 0 <= self.right - self.left <= _TIED * abs(self.right)


def point_style(n_points: int) -> dict[str, float]:
    if n_points <= 600:
        return {"s": 16, "alpha": 0.6}
    return {"s": 7, "alpha": 0.4}


class Cloud(NamedTuple):
    x: Floats  # the points to draw one by one
    y: Floats
    frame: Frame
    counts: Ints | None = None  # of the observations in each cell of a grid, for a density
    has_one_x: bool = False  # but for rounding

    def draw_level_means(self, axes: Axes) -> None:
        """Where x is a level's place, with jitter."""
        x, y, sizes = self._columns()
        places, which = np.unique(np.round(x[sizes > 0]), return_inverse=True)
        means = np.bincount(which, (sizes * y)[sizes > 0]) / np.bincount(which, sizes[sizes > 0])
        axes.hlines(means, places - 0.35, places + 0.35, color=LINE, lw=1.5)

    def draw(self, axes: Axes) -> None:
        style = point_style(len(self.x))
        if self.counts is not None:
            style = {"s": 5, "alpha": 0.8}
            _draw_density(axes, self.counts, self.frame)
        axes.scatter(self.x, self.y, s=style["s"], alpha=style["alpha"], color=POINTS, linewidths=0)
        axes.set_xlim(self.frame.left, self.frame.right)
        axes.set_ylim(self.frame.bottom, self.frame.top)

    def draw_behind(self, axes: Axes, colour: str | None) -> None:
        """Faintly, and leaving the limits to follow all that is drawn."""
        if self.counts is not None:
            _draw_density(axes, self.counts, self.frame, alpha=0.5)
            axes.autoscale()
        size = point_style(len(self.x))["s"] if self.counts is None else 5
        axes.scatter(self.x, self.y, s=size, alpha=0.3, color=colour or POINTS, linewidths=0)

    def _columns(self) -> tuple[Floats, Floats, Ints]:
        """Each distinct x in order, with the mean of y there and the number of observations."""
        if self.counts is None:
            places = np.round((self.x - self.frame.left) / (self.frame.right - self.frame.left) / _TIED)
            _, which, sizes = np.unique(places, return_inverse=True, return_counts=True)
            return np.bincount(which, self.x) / sizes, np.bincount(which, self.y) / sizes, sizes
        x = _cell_centres(self.frame.left, self.frame.right, _GRID[0])
        heights = _cell_centres(self.frame.bottom, self.frame.top, _GRID[1])
        sizes = self.counts.sum(axis=1)
        return x, self.counts @ heights / np.maximum(sizes, 1), sizes

    def draw_trend(self, axes: Axes) -> None:
        """The mean of y, in runs of x that hold equal numbers of observations. Tied values of x stay together."""
        _draw_run_means(axes, *self._columns(), most_runs=10 if self.counts is None else 40)


def _draw_density(axes: Axes, counts: Ints, frame: Frame, alpha: float = 1.0) -> None:
    if (counts > 1).any():
        shades = np.ma.masked_less(counts.T, 2)
        norm = LogNorm(2, max(counts.max(), 3))
        axes.imshow(
            shades, _SHADES, norm, aspect="auto", interpolation="nearest", origin="lower", extent=frame, alpha=alpha
        )


def _cell_centres(low: float, high: float, count: int) -> Floats:
    return low + (np.arange(count) + 0.5) * (high - low) / count


def _draw_run_means(axes: Axes, x: Floats, y: Floats, sizes: Ints, most_runs: int) -> None:
    """`x` is sorted, and each of its points stands for `sizes` observations."""
    n = sizes.sum()
    is_filled = sizes > 0
    x, y, sizes = x[is_filled], y[is_filled], sizes[is_filled]
    n_runs = int(min(n // _LEAST_RUN, most_runs))
    if 1 < len(x) <= min(most_runs, n / _LEAST_TIES):
        runs = np.cumsum(np.diff(x, prepend=x[0]) > _NEAR * (x[-1] - x[0]))
    elif n_runs > 2:
        middle_ranks = sizes.cumsum() - sizes / 2
        runs = (middle_ranks * n_runs / n).astype(int)
    else:
        return
    run_sizes = np.bincount(runs, sizes)
    filled = run_sizes > 0
    mean_x = np.bincount(runs, sizes * x)[filled] / run_sizes[filled]
    mean_y = np.bincount(runs, sizes * y)[filled] / run_sizes[filled]
    axes.plot(mean_x, mean_y, color=LINE, lw=1.5)


def _finite_range(values: Floats) -> tuple[float, float]:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        values = values[is_finite]
    return values.min(initial=np.inf), values.max(initial=-np.inf)


def _tight_frame(x: Floats, y: Floats) -> Frame:
    return Frame(*_finite_range(x), *_finite_range(y))


def _around_both(first: list[Frame], second: list[Frame]) -> list[Frame]:
    return [
        Frame(min(a.left, b.left), max(a.right, b.right), min(a.bottom, b.bottom), max(a.top, b.top))
        for a, b in zip(first, second, strict=True)
    ]


def _with_margin(low: float, high: float) -> tuple[float, float]:
    if low > high:  # there are no points
        low = high = 0.0
    if high - low > 1e-12 * abs(high):
        margin = 0.05 * (high - low)
    else:
        margin = max(0.05 * abs(high), 0.5)
    return low - margin, high + margin


def _loosened(frame: Frame) -> Frame:
    return Frame(*_with_margin(frame.left, frame.right), *_with_margin(frame.bottom, frame.top))


def _as_points(rows: OwnRows, pairs: Pairs) -> list[Cloud]:
    def of_slice(used: UsedRows) -> Floats:
        points = np.array(pairs(used))
        if used.copies is None:
            return points
        return np.repeat(points, used.copies.astype(np.int64), axis=2)

    clouds = []
    for points in np.concatenate(list(rows.map(of_slice)), axis=2):
        x, y = points[:, np.isfinite(points).all(axis=0)]
        tight = _tight_frame(x, y)
        clouds.append(Cloud(x, y, _loosened(tight), has_one_x=tight.has_one_x))
    return clouds


class _Grid:
    """One thread's counts for one cloud, with a point from each cell."""

    def __init__(self, frame: Frame) -> None:
        self._frame = np.array(frame, float)
        self.counts = np.zeros(_GRID, np.int64)
        self.examples = np.zeros((*_GRID, 2))

    def add(self, x: Floats, y: Floats, copies: Floats | None) -> None:
        count_in_grid(np.array(x, float), np.array(y, float), self._frame, self.counts, self.examples)
        if copies is not None:
            further, _, _ = np.histogram2d(x, y, _GRID, self._frame.reshape(2, 2), weights=copies - 1)
            self.counts += further.astype(np.int64)


def _as_densities(rows: OwnRows, pairs: Pairs) -> list[Cloud]:
    tights = functools.reduce(_around_both, rows.map(lambda used: [_tight_frame(x, y) for x, y in pairs(used)]))
    frames = list(map(_loosened, tights))
    grids_by_thread: dict[int, list[_Grid]] = {}

    def count(used: UsedRows) -> None:
        thread = threading.get_ident()
        if thread not in grids_by_thread:
            grids_by_thread[thread] = [_Grid(frame) for frame in frames]
        for grid, (x, y) in zip(grids_by_thread[thread], pairs(used), strict=True):
            grid.add(x, y, used.copies)

    for _ in rows.map(count):
        pass
    clouds = []
    for tight, frame, *grids in zip(tights, frames, *grids_by_thread.values(), strict=True):
        counts = np.sum([grid.counts for grid in grids], axis=0)
        examples = np.sum([grid.examples for grid in grids], axis=0)  # where a cell has one point, the rest are 0
        x, y = examples[counts == 1].T
        clouds.append(Cloud(x, y, frame, counts, tight.has_one_x))
    return clouds


def gather(model: Model, wanted: Wanted, pairs: Pairs, also: tuple[str, ...] = ()) -> list[Cloud]:
    """A cloud for each (x, y) that `pairs` makes of a slice: in one pass, or two for a density."""
    rows = model.own_rows(wanted, ordered=False, also=also)
    if model.sample.cross.n_observations <= MOST_POINTS:
        return _as_points(rows, pairs)
    return _as_densities(rows, pairs)
