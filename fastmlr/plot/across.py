"""What lies along the x axis of a plot of rows: a number, a time or some levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from fastmlr.data.columns import CATEGORICAL, TIME_UNITS, Kind, kind_of, numbers
from fastmlr.data.conversions import SECONDS_PER_DAY
from fastmlr.data.labels import Label, label_text, sort_key
from fastmlr.data.levels import encode
from fastmlr.design.categories import levels_as_quantity
from fastmlr.design.nodes import Node, column_node
from fastmlr.errors import FastmlrError
from fastmlr.model.model import Model
from fastmlr.plot.canvas import name_levels, short
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

_MOST_LEVELS = 1000


class Across:
    """A column or variable of the model's scope.

    Attributes:
        levels: Those that it has, which lie at 0, 1, 2 and so on; or None for a number.
        also: The columns that a pass must read for it, beyond the scope's.
    """

    also: tuple[str, ...] = ()

    def __init__(self, model: Model, node: Node, levels: Sequence[Label] | None = None) -> None:
        self._node = node
        self._is_categorical = node in model.sample.levels
        self._kind = model.sample.design.kinds.get(node.label)
        self.levels = levels if levels is not None else model.sample.levels.get(node)

    def values(self, used: UsedRows) -> Floats:
        """Numbers as the model counts them, or the places of levels. NaN for any other level."""
        rows = used.evaluator()
        if self.levels is None:
            return rows.columns(self._node)[0][used.kept]
        if self._is_categorical:
            encoded = rows.levels(self._node)
            place_of = {level: place for place, level in enumerate(self.levels)}
            return self._places(encoded, place_of)[used.kept]
        places = [self.levels.index(truth) if truth in self.levels else math.nan for truth in (False, True)]
        return np.where(rows.columns(self._node)[0][used.kept] == 0, *places)

    @staticmethod
    def _places(encoded: Any, place_of: dict[Label, int]) -> Floats:
        return encoded.recoded(place_of, math.nan).looked_up(range(len(place_of)))

    def drawn(self, values: Any) -> Any:
        """Matplotlib counts time in days."""
        if self.levels is None and self._kind == "timestamp":
            return values / SECONDS_PER_DAY
        return values

    def scattered(self, used: UsedRows, jitter: float = 0.25) -> Floats:
        """Where to draw each row."""
        values = self.values(used)
        if self.levels is None:
            return self.drawn(values)
        return values + np.random.default_rng(used.first_position).uniform(-jitter, jitter, len(used))

    def mark(self, axes: Axes) -> str:
        """Set the axis's ticks. Returns its label."""
        label = short(self._node.label)
        if self.levels is not None:
            name_levels(axes, [label_text(level) for level in self.levels])
        elif self._kind in ("date", "timestamp"):
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        elif self._kind in TIME_UNITS:
            label += f" ({TIME_UNITS[self._kind]})"
        return label


class _OtherColumn(Across):
    """One that the scope does not use, or only compares. A pass reads it as categories."""

    def __init__(self, model: Model, name: str, kind: Kind) -> None:
        self._node = column_node(name)
        self._name = name
        self._kind: Kind = kind
        self.also = (name,)
        self.levels = None
        if kind in CATEGORICAL or kind == "boolean":
            found: set[Label] = set()
            for levels in model.own_rows(Wanted(), ordered=False, also=self.also).map(self._levels_in):
                found.update(levels)
                if len(found) > _MOST_LEVELS:
                    raise FastmlrError(f"{name!r} has over {_MOST_LEVELS:,} levels, which is too many to plot.")
            self.levels = sorted(found, key=sort_key)

    def _levels_in(self, used: UsedRows) -> list[Label]:
        rows = np.arange(len(used.column(self._name)))[used.kept]
        return list(encode(used.column(self._name), self._kind).only_used(rows).levels)

    def values(self, used: UsedRows) -> Floats:
        column = used.column(self._name)
        if self.levels is not None:
            place_of = {level: place for place, level in enumerate(self.levels)}
            return self._places(encode(column, self._kind), place_of)[used.kept]
        if kind_of(self._name, column) not in CATEGORICAL:
            return numbers(self._name, column, self._kind)[used.kept]
        quantity = levels_as_quantity(encode(column, "codes"))  # a file's numbers or dates, as they are spelled
        if quantity is None:
            raise FastmlrError(f"{self._name!r} is not all numbers or all dates.")
        return quantity.values[used.kept] / (SECONDS_PER_DAY if self._kind == "date" else 1)


def across_column(model: Model, name: str) -> Across:
    """Any column of the fit's data, or a categorical variable as the formula writes it."""
    if not isinstance(name, str):
        raise FastmlrError(f"by must be the name of a column, not {name!r}.")
    sample = model.sample
    for variable in sample.levels:
        if name in (variable.label, *(argument.label for argument in variable.args[:1])):
            return Across(model, variable)
    kind = sample.design.kinds.get(name)
    if kind == "boolean":
        return Across(model, column_node(name), (False, True))
    if kind is not None and kind not in CATEGORICAL:
        return Across(model, column_node(name))
    sample.rows.require_readable()
    if kind is None:
        (kind,), _ = sample.rows.sources[0].scan((name,))
    return _OtherColumn(model, name, kind)
