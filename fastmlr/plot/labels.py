"""Name some points, so that no name covers another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from fastmlr.plot.canvas import GUIDE, LINE, LITERAL, short

_GAP = 6.0  # points between a point and its name
_RING = 4.0
_MOST_LINES_AWAY = 30


class _Placer(Artist):
    """It draws nothing, but moves the names just before they are drawn, when their sizes are at last known."""

    zorder = 0

    def __init__(self, axes: Axes, names: list[Annotation]) -> None:
        super().__init__()
        self._axes = axes
        self._names = names
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        scale = renderer.points_to_pixels(1.0)
        places = [self._axes.transData.transform(name.xy) for name in self._names]
        taken = [Bbox.from_bounds(x, y, 0, 0).padded(_RING * scale) for x, y in places]
        taken += [text.get_window_extent(renderer) for text in self._axes.texts if text not in self._names]
        for name, (x, y) in zip(self._names, places, strict=True):
            width, height = Text.get_window_extent(name, renderer).size
            boxes = _candidates(x, y, width, height, _GAP * scale)
            box = next(boxes)
            if not self._is_free(box, taken):
                box = next((other for other in boxes if self._is_free(other, taken)), box)
            name.xyann = ((box.x0 - x) / scale, (box.y0 - y) / scale)
            taken.append(box)
            if name.arrow_patch is not None:
                name.arrow_patch.set_visible(not box.y0 <= y <= box.y1)  # a name beside its point needs no line

    def _is_free(self, box: Bbox, taken: list[Bbox]) -> bool:
        frame = self._axes.bbox
        is_inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
        return is_inside and not any(box.overlaps(other) for other in taken)


def _candidates(x: float, y: float, width: float, height: float, gap: float) -> Iterator[Bbox]:
    """Beside the point, and then ever further above and below."""
    for lines in range(_MOST_LINES_AWAY):
        for rise in lines, -lines:
            for left in x + gap, x - gap - width, x - width / 2:
                yield Bbox.from_bounds(left, y + (0.6 * rise - 0.5) * height, width, height)


def name_points(axes: Axes, x: Sequence[float], y: Sequence[float], names: Sequence[str]) -> None:
    if not names:
        return
    axes.scatter(x, y, s=45, facecolors="none", edgecolors=LINE, linewidths=0.9)
    leader = {"arrowstyle": "-", "color": GUIDE, "lw": 0.5, "shrinkA": 0, "shrinkB": _RING}
    style: dict[str, Any] = {"textcoords": "offset points", "va": "bottom", "fontsize": 8, "arrowprops": leader}
    drawn = []
    for name, place in zip(names, zip(x, y, strict=True), strict=True):
        drawn.append(axes.annotate(short(name, 24), place, (_GAP, 0), in_layout=False, **style, **LITERAL))
    axes.add_artist(_Placer(axes, drawn))
