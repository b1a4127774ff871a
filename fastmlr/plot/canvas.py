"""The look that the plots share. Every label goes through here, so that a name is never read as markup."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator

from fastmlr.errors import FastmlrError, printable
from fastmlr.plot.layout import arrange, may_show_a_power

POINTS = "#2b6a9b"
LINE = "#c8402f"
GUIDE = "#7a7a7a"
CAUTION = "#9a3a12"
GROUPS = (POINTS, "#d9730d", "#2e8b57", "#b03060", "#6a51a3", "#8c6d31", "#17a2b8", "#525252", "#e377c2", "#8a9a1b")
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_LONE_PANEL = (6.2, 4.6)  # inches
_ONE_OF_SEVERAL = (4.2, 3.4)
_FOOTNOTE_LETTERS_PER_INCH = 15
_FOOTNOTE_LINE_INCHES = 0.15
_POINTS_AN_INCH = 72
_MOST_TICK_GAPS = 6
_LETTER_POINTS = 5.8  # the width of one in a tick's label
_LINE_POINTS = 8.0  # the room for a label that stands upright
_LEAST_LINE_POINTS = 5.5  # in the smallest type
_LEVEL_LETTERS = 22


def png(figure: Figure) -> bytes:
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="png", dpi=110, metadata={"Software": None}, pil_kwargs={"compress_level": 3})
        return file.getvalue()


class Picture(Figure):
    """A figure that a notebook shows without pyplot, which would keep every figure alive."""

    panels: Sequence[Axes] = ()
    n_across = 1

    def draw(self, renderer: Any) -> None:
        if self.panels and self.get_layout_engine() is None:
            if self.axes == list(self.panels):
                arrange(self, self.panels, self.n_across, renderer)
            else:  # the user has added axes, such as a colour bar
                self.set_layout_engine("constrained")
        super().draw(renderer)

    def png(self) -> bytes:
        return png(self)

    def _repr_png_(self) -> bytes:
        return self.png()


class _RoomyLocator(AutoLocator):
    """As many ticks on an x axis as their labels have room for. Matplotlib takes every label to be short."""

    _last: tuple[Any, Any] = (None, None)

    def __call__(self) -> Any:
        axis: Any = self.axis
        room = axis.axes.bbox.width * _POINTS_AN_INCH / axis.get_figure().dpi
        view = (room, *axis.get_view_interval())
        if view != self._last[0]:  # one drawing asks many times
            self._last = view, self._ticks(axis, room)
        return self._last[1]

    def _ticks(self, axis: Any, room: float) -> Any:
        for n_bins in range(_MOST_TICK_GAPS, 0, -1):
            self.set_params(nbins=n_bins)
            ticks = super().__call__()
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            low, high = axis.get_view_interval()
            if room * (ticks[1] - ticks[0]) / abs(high - low) >= _LETTER_POINTS * (longest + 2):
                break
        return ticks


def panels_or(
    ax: Axes | None, count: int, across: int = 3, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """The user's own axes and their figure, or else new panels."""
    if ax is None:
        return panels(count, across, size)
    if not isinstance(ax, Axes) or count != 1:
        raise FastmlrError("ax must be one matplotlib Axes, and the plot must have one panel.")
    ax.xaxis.set_major_locator(_RoomyLocator())
    return ax.figure.figure, [ax]


def panels(count: int, across: int = 3, size: tuple[float, float] | None = None) -> tuple[Picture, list[Axes]]:
    """A figure and its axes. `size` is that of one panel."""
    if size is None:
        size = _LONE_PANEL if count == 1 else _ONE_OF_SEVERAL
    width, height = size
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Picture(figsize=(width * across, height * down))
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    figure.panels = tuple(axes)
    figure.n_across = across
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
        each.ticklabel_format(scilimits=(-4, 8), useOffset=False)
        each.xaxis.set_major_locator(_RoomyLocator())
        each.locator_params("y", nbins=_MOST_TICK_GAPS)
    return figure, axes


def short(text: str, most: int = 48) -> str:
    """A name, made fit to draw."""
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most - 1]}…"


def name(axes: Axes, title: str, x: str, y: str) -> None:
    height = None if may_show_a_power(axes) else 1.0  # left to itself, a title measures the ticks again
    axes.set_title(title, loc="left", y=height, fontsize=11, **LITERAL)
    axes.set_xlabel(x, **LITERAL)
    axes.set_ylabel(y, **LITERAL)


def name_ticks(axis: Any, labels: Sequence[str], most: int = 60, **style: Any) -> None:
    """Ticks at 0, 1, 2 and so on; or at every so many of those, if there are over `most`."""
    step = max(math.ceil(len(labels) / most), 1)
    places = range(0, len(labels), step)
    axis.set_ticks(places, [short(labels[k]) for k in places], **LITERAL, **style)


def _short_and_distinct(labels: Sequence[str]) -> list[str]:
    """Where long names begin alike, their middles are cut instead of their ends."""
    cut = [short(label, _LEVEL_LETTERS) for label in labels]
    if len(set(cut)) == len(cut):
        return cut
    half = _LEVEL_LETTERS // 2
    return [label if len(label) <= _LEVEL_LETTERS else f"{label[: half - 1]}…{label[-half:]}" for label in labels]


def name_levels(axes: Axes, labels: Sequence[str]) -> None:
    """Ticks on the x axis, which lie flat, tilt or stand as their room requires."""
    labels = _short_and_distinct(labels)
    room = _width_in_inches(axes) * _POINTS_AN_INCH
    room_each = room / max(len(labels), 1)
    style: dict[str, Any] = {}
    if room_each < _LINE_POINTS:
        style = {"rotation": 90, "size": _LEAST_LINE_POINTS}
    elif room_each < 2 * _LINE_POINTS:
        style = {"rotation": 90, "size": 7}
    elif room_each < _LETTER_POINTS * (max(map(len, labels), default=0) + 1):
        style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "size": 8}
    name_ticks(axes.xaxis, labels, max(int(room / _LEAST_LINE_POINTS), 1), **style)


def _width_in_inches(axes: Axes) -> float:
    return axes.bbox.width / axes.figure.dpi


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], title: str = "") -> None:
    # The labels are set afterwards, since one that begins with an underscore would be left out.
    box = axes.legend(handles, ["?"] * len(handles), title=short(title, 24), fontsize=8, title_fontsize=8, loc="best")
    box.get_title().set(**LITERAL)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=short(label, 24), **LITERAL)


def _wrapped(notes: Sequence[str], inches: float) -> list[str]:
    letters = max(int(inches * _FOOTNOTE_LETTERS_PER_INCH), 10)
    return [line for note in notes for line in textwrap.wrap(printable(note), letters)]


def footnote(figure: Figure, notes: Sequence[str], ax: Axes | None = None) -> None:
    """Write cautions under all the panels, on a strip that is added for them; or under the user's own axes."""
    if not notes:
        return
    if ax is not None:
        text = "\n".join(_wrapped(notes, _width_in_inches(ax)))
        below: dict[str, Any] = {
            "xycoords": ("axes fraction", ax.xaxis.label),
            "textcoords": "offset points",
            "va": "top",
        }
        ax.annotate(text, (0, 0), (0, -4), fontsize=8, color=CAUTION, **(below | LITERAL))
        return
    width, height = figure.get_size_inches()
    lines = _wrapped(notes, width)
    figure.set_size_inches(width, height + _FOOTNOTE_LINE_INCHES * len(lines))
    figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, color=CAUTION, **LITERAL)
