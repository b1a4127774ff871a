"""`side_by_side`: several models in one table."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmlr.errors import FastmlrError
from fastmlr.markup import ShownColumn
from fastmlr.model import combinations, doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.table import Table

_LEADING = ("name", "statistic")
_OVERALL = {"nobs": "n_observations", "r2": "r2", "adj_r2": "adj_r2", "sigma": "sigma", "aic": "aic", "bic": "bic"}


class _SideBySide(Table):
    """It holds plain numbers, and shows each error in parentheses under its estimate."""

    def _shown(self, most_rows: int | None) -> Iterator[ShownColumn]:
        shown = {column.name: column for column in super()._shown(most_rows)}
        is_error = [cell == "se" for cell in shown.pop("statistic").cells]
        for name, is_numeric, cells in shown.values():
            for row in np.flatnonzero(is_error):
                cells[row] = f"({cells[row]})" if is_numeric and cells[row] else ""
            yield ShownColumn(name, is_numeric, cells)


def _model_notes(title: str, model: Model) -> list[str]:
    parts = [f"response {model.formula.response.label}"]
    if model.formula.absorbed:
        parts.append(f"absorbs {' + '.join(model.formula.absorbed_labels)}")
    if model.robust is not None:
        parts.append(f"robust errors ({model.robust.method})")
    if model.is_selected:
        parts.append("chosen by a search, which its errors ignore")
    return [f"{title}: {'; '.join(parts)}.", *(f"{title}: {note}" for note in doubts.coefficient_notes(model))]


def side_by_side(*fits: Fit, **named: Fit) -> Table:
    """Set several models' coefficients and standard errors beside each other.

    Args:
        fits: The models, whose columns are called "(1)", "(2)" and so on. They may differ in any way.
        named: More, whose columns have these names.

    Returns:
        `name statistic`, then a column for each model. Each coefficient has a row for its "estimate" and one for
        its "se", which is shown in parentheses. `nobs r2 adj_r2 sigma aic bic` follow. Where a model lacks the
        coefficient, the cell is NaN and is shown blank.

    Raises:
        FastmlrError: If there is no model, or one is called "name" or "statistic".

    Example:
        >>> import fastmlr as fm
        >>> fit = fm.lm("log(claim_cost) ~ power + vehicle_age", "examples/motor.csv")
        >>> fm.side_by_side(small=fit.drop("vehicle_age"), large=fit)["small"][2:6].round(4).tolist()
        [0.0067, 0.0004, nan, nan]
    """
    titled = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    if not (fits or named) or named.keys() & {*_LEADING, *titled}:
        raise FastmlrError("side_by_side takes one or more fits, with distinct names other than name and statistic.")
    models = {title: model_of(fit, "side_by_side", takes_effects=True) for title, fit in (titled | named).items()}
    names = list(dict.fromkeys(name for model in models.values() for name in model.names))
    first_row = {name: 2 * place for place, name in enumerate(names)}

    columns: dict[str, Any] = {
        "name": [name for name in names for _ in range(2)] + list(_OVERALL),
        "statistic": ["estimate", "se"] * len(names) + ["model"] * len(_OVERALL),
    }
    blanks = {}
    notes = []
    for title, model in models.items():
        found = combinations.coefficients(model)
        rows = np.array([first_row[name] for name in model.names], np.int64)
        values = np.full(len(columns["name"]), math.nan)
        values[rows] = found.estimate
        values[rows + 1] = found.se
        values[2 * len(names) :] = [getattr(model.statistics, field) for field in _OVERALL.values()]
        columns[title] = values
        blanks[title] = np.arange(len(values)) < 2 * len(names)
        blanks[title][rows] = False
        blanks[title][rows + 1] = False
        notes += _model_notes(title, model)
    return _SideBySide(columns, notes, blanks)
