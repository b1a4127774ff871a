"""Fit a grid of panels around their labels, measuring each once.

Matplotlib's constrained layout draws a figure twice and measures it twice more, which is most of a small plot's time.
Lengths here are in inches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox, ScaledTranslation

_GAP = 0.06
_RIGHT = 0.22  # for a tick's label at the very end of the axis
_TITLE_LINE = 0.19
_LEAST_SHARE = 0.2  # of its cell, which a panel keeps however long its labels are
_PLAIN = (1e-3, 1e7)  # the sizes for which an axis surely shows no power of ten at its end


def may_show_a_power(axes: Axes) -> bool:
    """Above the y axis, where the title must then make room for it."""
    return not _PLAIN[0] < max(map(abs, axes.get_ylim())) < _PLAIN[1]


class _Ruler:
    def __init__(self, figure: Figure, renderer: Any) -> None:
        self._figure = figure
        self._renderer = renderer

    def size(self, text: Text) -> Any:
        """Width and height, with a gap; or zeros for no text."""
        if not text.get_text():
            return np.zeros(2)
        return np.array(text.get_window_extent(self._renderer).size) / self._figure.dpi + _GAP

    def overhang(self, axis: Axis) -> Any:
        """How far its ticks' labels reach to the left of the panel, and below it."""
        low, high = sorted(axis.get_view_interval())
        places = axis.get_majorticklocs()
        labels = [label for place, label in zip(places, axis.get_ticklabels(), strict=False) if low <= place <= high]
        boxes = [label.get_window_extent(self._renderer) for label in labels if label.get_text()]
        panel = axis.axes.bbox
        return np.subtract(panel.min, Bbox.union([panel, *boxes]).min) / self._figure.dpi + _GAP

    def place_label(self, axis: Axis, anchor: tuple[float, float], shift: tuple[float, float]) -> None:
        transform = axis.axes.transAxes + ScaledTranslation(*shift, self._figure.dpi_scale_trans)
        axis.set_label_coords(*anchor, transform=transform)


def _spans(start: float, stop: float, before: Any, after: Any) -> list[tuple[float, float]]:
    """The start and length of equal panels in a line, each with its own margins."""
    room = stop - start
    shrinking = min(1.0, (1 - _LEAST_SHARE) * room / (before.sum() + after.sum()))
    margins = shrinking * (before + after)
    length = (room - margins.sum()) / len(before)
    ends = start + np.cumsum(margins + length) - shrinking * after
    return [(end - length, length) for end in ends.tolist()]


def _above(axes: Axes) -> float:
    title = axes.get_title("left") or axes.get_title()
    n_lines = len(title.splitlines()) + may_show_a_power(axes)
    return 2 * _GAP + _TITLE_LINE * n_lines


def _free_heights(figure: Figure, ruler: _Ruler) -> tuple[float, float]:
    """Those between any footnote and any title, which this puts at the edges."""
    height = figure.get_figheight()
    bottom = 0.0
    top = height
    for text in figure.texts:
        if text.get_text() == figure.get_suptitle():
            text.set_y(1 - _GAP / height)
            top -= ruler.size(text)[1]
        elif text.get_text() == figure.get_supxlabel():
            text.set_y(_GAP / height)
            bottom += ruler.size(text)[1]
    return bottom, top


def arrange(figure: Figure, panels: Sequence[Axes], across: int, renderer: Any) -> None:
    """The heights come first, since the ticks of a y axis, and so the width of their labels, depend on its length."""
    ruler = _Ruler(figure, renderer)
    width, height = figure.get_size_inches()
    n_down = -(-len(panels) // across)
    rows_from_foot = [n_down - 1 - k // across for k in range(len(panels))]
    below = np.zeros(n_down)
    above = np.zeros(n_down)
    left = np.zeros(across)

    for k, (axes, row) in enumerate(zip(panels, rows_from_foot, strict=True)):
        leftward, downward = ruler.overhang(axes.xaxis)
        ruler.place_label(axes.xaxis, (0.5, 0), (0, -downward))
        below[row] = max(below[row], downward + ruler.size(axes.xaxis.label)[1])
        above[row] = max(above[row], _above(axes))
        left[k % across] = max(left[k % across], leftward)
    heights = _spans(*_free_heights(figure, ruler), below, above)

    for k, (axes, row) in enumerate(zip(panels, rows_from_foot, strict=True)):
        x, _, share_across, _ = axes.get_position().bounds
        axes.set_position((x, heights[row][0] / height, share_across, heights[row][1] / height))
        leftward, _ = ruler.overhang(axes.yaxis)
        ruler.place_label(axes.yaxis, (0, 0.5), (-leftward, 0))
        left[k % across] = max(left[k % across], leftward + ruler.size(axes.yaxis.label)[0])
    widths = _spans(0, width, left, np.full(across, _RIGHT))

    for k, axes in enumerate(panels):
        _, y, _, share_down = axes.get_position().bounds
        start, length = widths[k % across]
        axes.set_position((start / width, y, length / width, share_down))
        axes.set_in_layout(True)  # setting a position turns this off, and bbox_inches="tight" needs it
