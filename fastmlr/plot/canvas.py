"""The look that the plots share. Every label goes through here, so that a name is never read as markup."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

POINTS, LINE, GUIDE = "#2b6a9b", "#c8402f", "#7a7a7a"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class Picture(Figure):
    """A figure that a notebook shows without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        with io.BytesIO() as png, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            self.savefig(png, format="png", dpi=110, metadata={"Software": None})
            return png.getvalue()


def panels(count: int, across: int = 3, size: tuple[float, float] = (4.2, 3.4)) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down, (width, height) = -(-count // across), size if count > 1 or size != (4.2, 3.4) else (6.2, 4.6)
    figure = Picture(figsize=(width * across, height * down), layout="constrained")
    axes = [figure.add_subplot(down, across, k + 1) for k in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(labelsize=9)
    return figure, axes


def short(text: str, most: int = 48) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def name(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, **LITERAL)
    axes.set_xlabel(x, **LITERAL)
    axes.set_ylabel(y, **LITERAL)


def name_ticks(axis: Any, labels: Sequence[str], most: int = 60, **style: Any) -> None:
    places = range(0, len(labels), -(-len(labels) // most) or 1)
    axis.set_ticks(places, [short(labels[k]) for k in places], **LITERAL, **style)
