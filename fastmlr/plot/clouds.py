"""Points from a pass over the rows. Beyond a few thousand, a density that keeps its isolated points."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from fastmlr.model.fit import Fit
from fastmlr.plot.canvas import LINE, POINTS
from fastmlr.solve.per_row import Forms, Used, map_own_rows
from fastmlr_kernels.jit import Floats, Ints
from fastmlr_kernels.products import count_in_grid

MOST_POINTS = 5000
_GRID = 160, 120
_SHADES = LinearSegmentedColormap.from_list("rows", ["#a9c8e2", POINTS, "#0b2133"])

Pairs = Callable[[Used], Sequence[tuple[Floats, Floats]]]


class Cloud(NamedTuple):
    x: Floats  # the points to draw one by one
    y: Floats
    frame: Floats  # left, right, bottom, top
    counts: Ints | None = None

    def draw(self, axes: Axes) -> None:
        if self.counts is not None and (self.counts > 1).any():
            shades, extent = (
                np.ma.masked_less(self.counts.T, 2),
                (self.frame[0], self.frame[1], self.frame[2], self.frame[3]),
            )
            norm = LogNorm(2, max(self.counts.max(), 3))
            axes.imshow(shades, _SHADES, norm, aspect="auto", interpolation="nearest", origin="lower", extent=extent)
        size, alpha = (5, 0.8) if self.counts is not None else (16, 0.6) if len(self.x) <= 600 else (7, 0.4)
        axes.scatter(self.x, self.y, s=size, color=POINTS, alpha=alpha, linewidths=0)
        axes.set(xlim=self.frame[:2], ylim=self.frame[2:])

    def draw_trend(self, axes: Axes) -> None:
        """The mean of y, in runs of x that hold equal numbers of rows."""
        if self.counts is None:
            order = np.argsort(self.x)
            x, y, weights = self.x[order], self.y[order], np.ones(len(order))
        else:
            across, up = (np.linspace(self.frame[2 * k], self.frame[2 * k + 1], 2 * _GRID[k] + 1)[1::2] for k in (0, 1))
            x, weights = across, self.counts.sum(axis=1)
            y = self.counts @ up / np.maximum(weights, 1)
        if (count := int(min(weights.sum() // 50, 10 if self.counts is None else 40))) > 2:
            runs = ((weights.cumsum() - weights / 2) * count / weights.sum()).astype(int)
            totals = np.bincount(runs, weights)
            axes.plot(
                *(np.bincount(runs, weights * v)[totals > 0] / totals[totals > 0] for v in (x, y)), color=LINE, lw=1.5
            )


def _extremes(pairs: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Minus the least and plus the greatest finite value, so that one maximum merges both."""
    finite = [v if np.isfinite(v).all() else v[np.isfinite(v)] for pair in pairs for v in pair]
    return np.array([(-v.min(initial=np.inf), v.max(initial=-np.inf)) for v in finite])


def _frames(extremes: Floats) -> Floats:
    low, high = np.where(np.isfinite(extremes), extremes, 0.0).T * [[-1], [1]]
    margin = np.where(high - low > 1e-12 * np.abs(high), 0.05 * (high - low), np.maximum(0.05 * np.abs(high), 0.5))
    return np.column_stack([low - margin, high + margin]).reshape(-1, 4)


def gather(fit: Fit, forms: Forms, pairs: Pairs) -> list[Cloud]:
    """A cloud for each (x, y) that `pairs` makes of a slice: in one pass, or two for a density."""
    sample, factor = fit._sample, fit._factor
    if fit.nobs <= MOST_POINTS:
        points = np.concatenate(list(map_own_rows(sample, factor, forms, lambda used: np.array(pairs(used)))), axis=2)
        kept = [pair[:, np.isfinite(pair).all(axis=0)] for pair in points]
        frames = _frames(_extremes([(x, y) for x, y in kept]))
        return [Cloud(x, y, frame) for (x, y), frame in zip(kept, frames, strict=True)]
    frames = _frames(
        functools.reduce(np.maximum, map_own_rows(sample, factor, forms, lambda used: _extremes(pairs(used))))
    )
    grids: dict[int, tuple[Ints, Floats]] = {}

    def count(used: Used) -> None:
        if (thread := threading.get_ident()) not in grids:
            grids[thread] = np.zeros((len(frames), *_GRID), np.int64), np.zeros((len(frames), *_GRID, 2))
        for (x, y), *own in zip(pairs(used), frames, *grids[thread], strict=True):
            count_in_grid(np.array(x, float), np.array(y, float), *own)

    collections.deque(map_own_rows(sample, factor, forms, count), maxlen=0)
    counts, examples = (np.sum(each, axis=0) for each in zip(*grids.values(), strict=True))
    alone = (points[cells == 1].T for cells, points in zip(counts, examples, strict=True))
    return [Cloud(x, y, frame, cells) for (x, y), frame, cells in zip(alone, frames, counts, strict=True)]
