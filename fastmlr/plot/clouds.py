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


def point_style(n_points: int) -> dict[str, float]:
    if n_points <= 600:
        return {"s": 16, "alpha": 0.6}
    return {"s": 7, "alpha": 0.4}


class Cloud(NamedTuple):
    x: Floats  # the points to draw one by one
    y: Floats
    frame: Frame
    counts: Ints | None = None  # of the observations in each cell of a grid, for a density

    def draw(self, axes: Axes) -> None:
        style = point_style(len(self.x))
        if self.counts is not None:
            style = {"s": 5, "alpha": 0.8}
            _draw_density(axes, self.counts, self.frame)
        axes.scatter(self.x, self.y, s=style["s"], alpha=style["alpha"], color=POINTS, linewidths=0)
        axes.set_xlim(self.frame.left, self.frame.right)
        axes.set_ylim(self.frame.bottom, self.frame.top)

    def draw_trend(self, axes: Axes) -> None:
        """The mean of y, in runs of x that hold equal numbers of observations."""
        if self.counts is None:
            order = np.argsort(self.x)
            _draw_run_means(axes, self.x[order], self.y[order], np.ones(len(order)), most_runs=10)
            return
        x = _cell_centres(self.frame.left, self.frame.right, _GRID[0])
        heights = _cell_centres(self.frame.bottom, self.frame.top, _GRID[1])
        sizes = self.counts.sum(axis=1)
        _draw_run_means(axes, x, self.counts @ heights / np.maximum(sizes, 1), sizes, most_runs=40)


def _draw_density(axes: Axes, counts: Ints, frame: Frame) -> None:
    if (counts > 1).any():
        shades = np.ma.masked_less(counts.T, 2)
        norm = LogNorm(2, max(counts.max(), 3))
        axes.imshow(shades, _SHADES, norm, aspect="auto", interpolation="nearest", origin="lower", extent=frame)


def _cell_centres(low: float, high: float, count: int) -> Floats:
    return low + (np.arange(count) + 0.5) * (high - low) / count


def _draw_run_means(axes: Axes, x: Floats, y: Floats, sizes: Floats, most_runs: int) -> None:
    """`x` is sorted, and each of its points stands for `sizes` observations."""
    n = sizes.sum()
    n_runs = int(min(n // _LEAST_RUN, most_runs))
    if n_runs <= 2:
        return
    middle_ranks = sizes.cumsum() - sizes / 2
    runs = (middle_ranks * n_runs / n).astype(int)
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
        clouds.append(Cloud(x, y, _loosened(_tight_frame(x, y))))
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
    tight = rows.map(lambda used: [_tight_frame(x, y) for x, y in pairs(used)])
    frames = [_loosened(frame) for frame in functools.reduce(_around_both, tight)]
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
    for frame, *grids in zip(frames, *grids_by_thread.values(), strict=True):
        counts = np.sum([grid.counts for grid in grids], axis=0)
        examples = np.sum([grid.examples for grid in grids], axis=0)  # where a cell has one point, the rest are 0
        x, y = examples[counts == 1].T
        clouds.append(Cloud(x, y, frame, counts))
    return clouds


def gather(model: Model, wanted: Wanted, pairs: Pairs) -> list[Cloud]:
    """A cloud for each (x, y) that `pairs` makes of a slice: in one pass, or two for a density."""
    rows = model.own_rows(wanted, ordered=False)
    if model.sample.cross.n_observations <= MOST_POINTS:
        return _as_points(rows, pairs)
    return _as_densities(rows, pairs)
