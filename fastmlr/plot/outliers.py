"""The rows that a diagnostic plot names."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmlr.data.labels import label_text
from fastmlr.data.levels import encode
from fastmlr.solve.own_rows import OwnRows, UsedRows
from fastmlr_kernels.jit import Floats


class Outlier(NamedTuple):
    size: float
    name: str
    fitted: float
    residual: float
    weighted_residual: float
    standardized: float
    leverage: float
    across: float


class Outliers(NamedTuple):
    by_residual: list[Outlier]
    by_influence: list[Outlier]


def _name(used: UsedRows, row: int, column: str | None) -> str:
    """Its value in the column, or failing that its position."""
    position = int(used.positions[row])
    if column is None:
        return str(position)
    place = position - used.first_position
    labels = encode(used.column(column)[place : place + 1]).only_used().levels
    return next(map(label_text, labels), f"row {position}")


def _largest(outliers: list[Outlier], count: int) -> list[Outlier]:
    return sorted(outliers, key=lambda outlier: -outlier.size)[:count]


def find_outliers(
    rows: OwnRows,
    count: int,
    column: str | None,
    standardize: Callable[[UsedRows], Floats],
    across: Callable[[UsedRows], Floats],
) -> Outliers:
    """Those of the largest standardized residuals, and of the largest Cook's D. `rows` must give the leverage."""

    def of_slice(used: UsedRows) -> Outliers:
        standardized = standardize(used)
        leverage = used.leverage
        weighted = used.weighted_residuals
        facts = (used.fitted, weighted / used.root_weights, weighted, standardized, leverage, across(used))
        found = []
        for sizes in standardized**2, standardized**2 * leverage / (1 - leverage):
            sizes = np.fmax(sizes, -1.0)
            chosen = np.argpartition(sizes, -count)[-count:] if count < len(used) else np.arange(len(used))
            chosen = np.sort(chosen[sizes[chosen] >= 0])
            found.append([Outlier(sizes[k], _name(used, k, column), *(each[k] for each in facts)) for k in chosen])
        return Outliers(*found)

    best = Outliers([], [])
    for more in rows.map(of_slice):
        best = Outliers(*(_largest(old + new, count) for old, new in zip(best, more, strict=True)))
    return best
