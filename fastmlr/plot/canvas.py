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

from fastmlr.errors import printable

POINTS = "#2b6a9b"
LINE = "#c8402f"
GUIDE = "#7a7a7a"
CAUTION = "#9a3a12"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_LONE_PANEL = (6.2, 4.6)  # inches
_ONE_OF_SEVERAL = (4.2, 3.4)
_FOOTNOTE_LETTERS_PER_INCH = 15
_FOOTNOTE_LINE_INCHES = 0.15


class Picture(Figure):
    """A figure that a notebook shows without pyplot, which would keep every figure alive."""

    def png(self) -> bytes:
        with io.BytesIO() as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            self.savefig(file, format="png", dpi=110, metadata={"Software": None})
            return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def panels(count: int, across: int = 3, size: tuple[float, float] | None = None) -> tuple[Picture, list[Axes]]:
    """A figure and its axes. `size` is that of one panel."""
    if size is None:
        size = _LONE_PANEL if count == 1 else _ONE_OF_SEVERAL
    width, height = size
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Picture(figsize=(width * across, height * down), layout="constrained")
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def short(text: str, most: int = 48) -> str:
    """A name, made fit to draw."""
    text = printable(text)
    if len(text) <= most:
        return text
    return f"{text[: most - 1]}…"


def name(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, **LITERAL)
    axes.set_xlabel(x, **LITERAL)
    axes.set_ylabel(y, **LITERAL)


def name_ticks(axis: Any, labels: Sequence[str], most: int = 60, **style: Any) -> None:
    """Ticks at 0, 1, 2 and so on; or at every so many of those, if there are over `most`."""
    step = max(math.ceil(len(labels) / most), 1)
    places = range(0, len(labels), step)
    axis.set_ticks(places, [short(labels[k]) for k in places], **LITERAL, **style)


def footnote(figure: Figure, notes: Sequence[str]) -> None:
    """Write cautions under all the panels, on a strip that is added for them."""
    if not notes:
        return
    width, height = figure.get_size_inches()
    letters = int(width * _FOOTNOTE_LETTERS_PER_INCH)
    lines = [line for note in notes for line in textwrap.wrap(printable(note), letters)]
    figure.set_size_inches(width, height + _FOOTNOTE_LINE_INCHES * len(lines))
    figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=8, color=CAUTION, **LITERAL)
