"""What a model's numbers do not show by themselves: which of them rest on too little, and why."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.levels import Label, label_text
from fastmlr.design.coding import Meaning
from fastmlr.design.spec import alone
from fastmlr.design.syntax import Node
from fastmlr.model import combinations
from fastmlr.model.isolated import IsolatedRows
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted, first_few
from fastmlr.model.sandwich import is_zero

FEW_ROWS = 5  # a level with fewer observations than this is rare


class RareLevel(NamedTuple):
    variable: Node
    level: Label
    n_observations: int

    def __str__(self) -> str:
        return f"{self.variable.label} = {label_text(self.level)} ({counted(self.n_observations, 'row')})"


def rare_levels(model: Model) -> list[RareLevel]:
    """Among the model's own variables, the rarest first."""
    rare = []
    for variable in model.formula.predictors:
        for level, count in _level_counts(model, variable).items():
            if 0 < count < FEW_ROWS and count < model.sample.cross.n_observations:
                rare.append(RareLevel(variable, level, count))
    return sorted(rare, key=lambda each: each.n_observations)


def _level_counts(model: Model, variable: Node) -> dict[Label, int]:
    """Empty where the variable has no levels, or their counts are not known."""
    sample = model.sample
    if variable in sample.levels:
        return {} if sample.level_counts is None else sample.level_counts[variable]
    is_a_column = frozenset([variable]) in model.formula.terms
    if is_a_column and sample.design.is_true_or_false(variable) and sample.design.rules.weights is None:
        n = sample.cross.n_observations
        n_true = round(n * sample.cross.means()[sample.finder(Meaning(alone(variable)))])
        return {False: n - n_true, True: n_true}
    return {}


def rare_level_notes(model: Model) -> list[str]:
    rare = rare_levels(model)
    if not rare:
        return []
    return [f"Levels with very few rows: {first_few(rare)}."]


def isolated_row_notes(isolated: IsolatedRows) -> list[str]:
    if not isolated.n_rows:
        return []
    return [f"{isolated.statement()}: the fit passes through such a row, whatever its response."]


def names_where(model: Model, mask: NDArray[np.bool_]) -> str:
    return first_few([model.names[j] for j in np.flatnonzero(mask)])


def estimability_notes(model: Model) -> list[str]:
    """About coefficients that have a value only because another was aliased."""
    factor = model.factor
    arbitrary = factor.estimable & ~factor.is_identified
    if not arbitrary.any():
        return []
    return [f"Not estimable: {names_where(model, arbitrary)}. Such a value depends on which column was aliased."]


def is_within_one_cluster(model: Model) -> NDArray[np.bool_]:
    """For each coefficient, whether its column's scores sum to 0 in every cluster, as a cluster's own dummy's do.

    Its clustered error then has only what it inherits from the other coefficients, and none of its own.
    """
    factor = model.factor
    if model.robust is None or model.robust.choice.cluster is None:
        return np.zeros(len(model.names), bool)
    columns = factor.root()[:, :-1].copy()
    spreads = np.sum(columns[model.formula.intercept :] ** 2, axis=0)
    if model.formula.intercept:  # undo the shift
        columns[0] = math.sqrt(factor.cross.total_weight) * factor.cross.means()[factor.coding.columns[:-1]]
    score_variances = np.sum((model.robust.root @ columns) ** 2, axis=0)
    within = is_zero(score_variances, model.sigma**2 * spreads)
    if model.formula.intercept and within.any():  # it is the base level's, where every cluster has its own
        within[0] = is_zero(score_variances[0], model.sigma**2 * factor.cross.total_weight)
    return within & factor.estimable


def robust_error_notes(model: Model) -> list[str]:
    """Why some robust errors are NaN, or too small."""
    robust = model.robust
    if robust is None:
        return []
    notes = []
    blind = combinations.blindness(model, model.factor.inverse_root(shifted=False))
    if blind.isolated.any():
        notes.append(
            f"No robust error for {names_where(model, blind.isolated)}. {robust.isolated.statement()}, "
            "so no residual shows the error of what rests on such a row."
        )
    if blind.zero.any():
        if robust.choice.cluster is None:
            reason = "The robust variance is zero, because the rows that decide it have no residuals."
        else:
            reason = "The clustered variance is zero, because the model forces the residuals to cancel in each cluster."
        notes.append(f"No robust error for {names_where(model, blind.zero)}. {reason}")
    understated = is_within_one_cluster(model) & ~blind.isolated & ~blind.zero
    if understated.any():
        notes.append(
            f"The errors of {names_where(model, understated)} are too small to trust: the model forces the "
            f"residuals along such a column to cancel in each cluster of {robust.choice.cluster}."
        )
    return notes


def coefficient_notes(model: Model) -> list[str]:
    """To go under a table of the coefficients."""
    if model.robust is None and model.factor.rank == len(model.names):
        return []
    return estimability_notes(model) + robust_error_notes(model)


def missing_test_notes(model: Model) -> list[str]:
    """Why a robust test of several coefficients may be NaN."""
    robust = model.robust
    if robust is None or model.is_perfect:
        return []
    reasons = []
    if robust.n_isolated:
        reasons.append(f"rests on a row that shows no error ({robust.isolated.statement().lower()})")
    if robust.choice.cluster is not None:
        reasons.append(f"asks more than {robust.method} can measure")
    else:
        reasons.append("has a robust variance of zero")
    return [f"A robust test is NaN where it {', or '.join(reasons)}."]
