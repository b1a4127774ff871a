"""What a model's numbers do not show by themselves: which of them rest on too little, and why."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.labels import Label, label_text
from fastmlr.design.coding import Meaning
from fastmlr.design.nodes import Node
from fastmlr.design.spec import alone
from fastmlr.model import combinations
from fastmlr.model.isolated import IsolatedRows
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted, first_few

FEW_ROWS = 5  # a level with fewer observations than this is rare
_MOST_LEVELS_NAMED = 20


class RareLevel(NamedTuple):
    variable: Node
    level: Label
    n_observations: int
    is_base: bool  # every contrast of the variable then rests on it

    def __str__(self) -> str:
        detail = counted(self.n_observations, "row")
        if self.is_base:
            detail += ", the base level"
        return f"{self.variable.label} = {label_text(self.level)} ({detail})"


def rare_levels(model: Model) -> list[RareLevel]:
    """Among the model's own variables, base levels first and then the rarest."""
    contrasted = {variable for _, variable in model.factor.coding.contrasted}
    rare = []
    for variable in model.formula.predictors:
        for level, count in level_counts(model, variable).items():
            if 0 < count < FEW_ROWS and count < model.sample.cross.n_observations:
                is_base = variable in contrasted and level == model.sample.levels[variable][0]
                rare.append(RareLevel(variable, level, count, is_base))
    return sorted(rare, key=lambda each: (not each.is_base, each.n_observations))


def level_counts(model: Model, variable: Node) -> dict[Label, int]:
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
    return [f"Levels with very few rows: {first_few(rare, most=_MOST_LEVELS_NAMED)}."]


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


def robust_error_notes(model: Model) -> list[str]:
    """Why some robust errors are NaN."""
    robust = model.robust
    if robust is None or not robust.may_be_blind(model.sigma):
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
        elif robust.negative_root is not None:
            reason = "The variance is not positive, as can happen with clusters in several ways, when one has few."
        else:
            reason = "The clustered variance is zero, because the model forces the residuals to cancel in each cluster."
        notes.append(f"No robust error for {names_where(model, blind.zero)}. {reason}")
    if blind.understated.any():
        if robust.choice.cluster is None:
            reason = "it rests on rows that all have a residual of 0"
        else:
            reason = f"it rests on residuals that the model forces to cancel in a cluster of {robust.choice.cluster}"
        notes.append(f"No robust error for {names_where(model, blind.understated)}. It would be too small: {reason}.")
    if robust.was_repaired:
        notes.append("These clusters gave some combinations a negative variance, which has been set to 0.")
    return notes


def coefficient_notes(model: Model) -> list[str]:
    """To go under a table of the coefficients."""
    if model.robust is None and model.factor.rank == len(model.names):
        return []
    return estimability_notes(model) + robust_error_notes(model)


def selection_notes(model: Model) -> list[str]:
    if not model.is_selected:
        return []
    return ["The intervals ignore that a search chose this model on the same rows."]


def combination_notes(model: Model, found: combinations.Combinations) -> list[str]:
    """To go under a table of linear combinations."""
    notes = []
    if not found.estimable.all():
        notes.append("A value is NaN where it is not estimable: it rests on an empty cell or an aliased column.")
    if model.robust is not None and np.isnan(found.se[found.estimable]).any():
        notes.append("An error is NaN where it rests on rows whose residuals cannot show it.")
    return notes + selection_notes(model)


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
    elif len(robust.null_directions(model.sigma)) > robust.n_isolated or not reasons:
        reasons.append("rests on rows that all have a residual of 0")
    return [f"A robust test is NaN where it {', or '.join(reasons)}."]
