"""`press`: the error of predicting each row from all the others."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastmlr.diagnostics import leaving_out
from fastmlr.diagnostics.leaving_out import CANCELS, Columns
from fastmlr.errors import printable
from fastmlr.model import doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.isolated import IsolatedRows, full_leverage
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.model.statistics import ratio
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import PartResult, UsedRows
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.products import sum_of_squares

_NO_ROWS: Columns = {"weighted_deviation": np.zeros(0), "root_weight": np.zeros(0)}


class _Pair(NamedTuple):
    press: float
    predicted_r2: float


class Press(_Pair):
    """What `press` returns. It unpacks as `press, predicted_r2`.

    Attributes:
        press: The weighted sum of the squared leave-one-out residuals of the rows that could be scored.
        predicted_r2: 1 - press / the total sum of squares of those rows.
        n_unscored: How many rows the others cannot predict.
        cause: Why not; empty if there are none.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.press(fm.lm("y ~ g", {"y": [5.0, 1, 2, 3], "g": ["a", "b", "b", "b"]}))
        >>> round(found.press, 2), found.n_unscored
        (4.5, 1)
    """

    n_unscored: int = 0
    cause: str = ""

    def __repr__(self) -> str:
        fields = f"press={self.press!r}, predicted_r2={self.predicted_r2!r}"
        if self.n_unscored:
            fields += f", n_unscored={self.n_unscored}, cause={self.cause!r}"
        return f"Press({fields})"


class _Part(NamedTuple):
    """Of some rows: the PRESS of the ordinary ones, and the details of those whose leverage is nearly 1."""

    press: float
    extreme: list[Columns]  # for each slice that has any


def _of_slice(used: UsedRows) -> _Part:
    leverage = used.leverage
    weighted_loo = 1 - leverage
    np.divide(used.weighted_residuals, weighted_loo, out=weighted_loo)
    extreme = []
    if leverage.max(initial=0) > 1 - CANCELS:
        places = np.flatnonzero(leverage > 1 - CANCELS)
        details = {
            "leverage": leverage[places],
            "weighted_loo": weighted_loo[places],
            "root_weight": used.root_weights[places],
            "weighted_deviation": used["deviation"][places],
            "row": used.positions[places],
            "is_alone": leaving_out.is_alone_in_a_cell(used)[places],
        }
        extreme.append(details)
        weighted_loo[places] = 0
    if used.copies is not None:
        weighted_loo *= np.sqrt(used.copies)
    return _Part(sum_of_squares(weighted_loo), extreme)


def _added(a: _Part, b: _Part) -> _Part:
    return _Part(a.press + b.press, a.extreme + b.extreme)


def _deviation_form(model: Model) -> Floats:
    """On the columns of [X y]: the response less its mean, or without an intercept less 0."""
    form = np.zeros(len(model.names) + 1)
    form[-1] = 1
    if model.formula.intercept:
        constant = model.factor.root()[0]
        form[0] = -constant[-1] / constant[0]
    return form


def _settled(model: Model, extreme: Columns) -> Floats:
    """The weighted leave-one-out residuals of rows whose leverage is nearly 1; NaN where it is 1."""
    weighted_loo = np.full(len(extreme["row"]), np.nan)
    if model.df_resid == 0:
        return weighted_loo
    doubtful = np.flatnonzero(~extreme["is_alone"])
    if len(doubtful) and not model.sample.rows.keeps_order:  # a refit could not find its row again
        scored = doubtful[extreme["leverage"][doubtful] <= full_leverage(model.factor)]
        weighted_loo[scored] = extreme["weighted_loo"][scored]
        return weighted_loo
    for place in doubtful:
        refit = leaving_out.refit_without(model, int(extreme["row"][place]))
        if refit is not None:
            (weighted_loo[place],) = refit.left_out.weighted_residuals / refit.left_out.rest
    return weighted_loo


def _total_without(model: Model, unscored: Columns) -> float:
    """The total sum of squares of the other rows, about their own mean if the model has a constant."""
    deviations = unscored["weighted_deviation"]
    root_weights = unscored["root_weight"]
    if model.formula.absorbed:  # there was no intercept to take the mean out with
        deviations = deviations - root_weights * model.sample.cross.means()[model.factor.coding.columns[-1]]
    total = model.statistics.grand_total - deviations @ deviations
    if model.formula.has_constant:
        weight_left = model.sample.cross.total_weight - root_weights @ root_weights
        total -= (root_weights @ deviations) ** 2 / weight_left
    return float(total)


def _scored(squared_errors: float, total_squares: float) -> Press:
    return Press(squared_errors, 1 - float(ratio(squared_errors, total_squares)))


def _cause(model: Model, unscored: Columns) -> str:
    cause = f"{IsolatedRows.at(unscored['row'], model.sample).statement()}, so the other rows cannot predict "
    cause += "it." if len(unscored["row"]) == 1 else "them."
    lone_levels = [level for level in doubts.rare_levels(model) if level.n_observations == 1]
    if lone_levels:
        cause += f" See {first_few(lone_levels)}."
    return printable(cause)


def press(fit: Fit) -> Press:
    """Sum the squared errors of predicting each row from all the others. With frequencies, one copy leaves.

    A row of leverage 1, such as the only one of its level, cannot be predicted. It is counted, and not scored.

    Args:
        fit: The model, whose rows are read again, in any order.

    Returns:
        A `Press`, with `press`, `predicted_r2`, `n_unscored` and `cause`.

    Raises:
        RowsUnavailableError: If the rows are gone or have changed.

    Example:
        >>> import fastmlr as fm
        >>> found = fm.press(fm.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
        >>> round(found.predicted_r2, 3), found.n_unscored
        (0.22, 0)
    """
    model = model_of(fit, "press", takes_effects=True)
    model.sample.require_leverage("press")
    wanted = Wanted(
        linear={"deviation": _deviation_form(model)},
        quadratic={"leverage": model.factor.inverse_root()},
        cell_shares=True,
        with_effects=("deviation",),
    )
    parts = model.own_rows(wanted, ordered=False).reduce(_of_slice, _added)
    ordinary = sum(part.press for _, part in parts)
    found = [PartResult(origin, details) for origin, part in parts for details in part.extreme]
    if not found:
        return _scored(ordinary, _total_without(model, _NO_ROWS))

    extreme = leaving_out.joined_parts(found)
    weighted_loo = _settled(model, extreme)
    unscored = leaving_out.chosen(extreme, np.isnan(weighted_loo))
    n_unscored = len(unscored["row"])

    if n_unscored == model.sample.cross.n_observations:
        result = Press(math.nan, math.nan)
    else:
        result = _scored(ordinary + float(np.nansum(weighted_loo**2)), _total_without(model, unscored))
    if n_unscored:
        result.n_unscored = n_unscored
        result.cause = _cause(model, unscored)
    return result
