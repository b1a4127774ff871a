"""What one row's leaving does to a fit: in closed form, or by a refit where that form would lose its digits.

With frequencies, one copy leaves. A row with more copies has leverage at most 1/2, and its leaving takes at most
half of the RSS, so it never needs a refit.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.model.model import Model
from fastmlr.solve import changes
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import PartResult, UsedRows
from fastmlr_kernels.jit import Floats

CANCELS = 1e-6  # a difference that leaves less than this share has lost too many digits

Columns = dict[str, NDArray[Any]]  # results for some rows, by name. "row" has their positions


class LeftOut(NamedTuple):
    """What every leave-one-out measure is made of, for each of some rows."""

    root_weights: Floats
    weighted_residuals: Floats
    leverage: Floats
    rest: Floats  # 1 - leverage, and NaN where that is 0
    rss_without: Floats


def is_alone_in_a_cell(used: UsedRows) -> NDArray[np.bool_]:
    """Such a row has leverage 1, which a refit would only confirm. The pass must have asked for cell shares."""
    is_alone = np.asarray((used.cell_shares > 1 - 1e-14).any(axis=0))
    if used.absorbed_levels:
        is_alone |= used.effect_leverage() > 1 - 1e-11
    return is_alone


class Refit(NamedTuple):
    left_out: LeftOut  # of the one row
    coefficients: Floats


def refit_without(model: Model, position: int) -> Refit | None:
    """Fit again without one row. None if the others do not determine its mean, so that its leverage is 1."""
    without = model.classical(changes.drop_rows(model.sample, [position]), model.formula)
    if without.rank < model.rank:
        return None
    wanted = Wanted(quadratic={"leverage": without.factor.inverse_root()})
    row = without.own_rows(wanted, ordered=True).at(position)
    odds = row.leverage  # as a new row, which is leverage / (1 - leverage) as an old one
    rest = 1 / (1 + odds)
    left_out = LeftOut(
        root_weights=row.root_weights,
        weighted_residuals=row.weighted_residuals * rest,
        leverage=odds * rest,
        rest=rest,
        rss_without=np.array([without.factor.rss]),
    )
    return Refit(left_out, without.factor.coefficients)


def chosen(columns: Columns, rows: NDArray[Any]) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def joined(*parts: Columns) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def joined_parts(parts: Iterable[PartResult[Columns]]) -> Columns:
    """With each part's positions made those of the whole source."""
    return joined(*({**columns, "row": columns["row"] + origin} for origin, columns in parts))
