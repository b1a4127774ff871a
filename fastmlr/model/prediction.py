"""Predictions for new rows, and their intervals."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmlr.errors import FastmlrError, require_choice
from fastmlr.model import combinations, statistics
from fastmlr.model.model import Model
from fastmlr.model.new_data import NewWeights, new_source, scope_columns
from fastmlr.model.ranges import ranges_of
from fastmlr.model.sandwich import is_partly_unseen, is_zero
from fastmlr.model.scales import Scale, scale_of, weights_for_smearing
from fastmlr.solve.effects.absorbed import is_estimable
from fastmlr.solve.forms import Wanted
from fastmlr.solve.new_rows import NewRows, NewValues
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats, Ints

ESTIMABLE_SLACK = 8.0  # how many times the fit's own rounding a new row may break a dependency by
_LEAST_FLOOR = 1e-280  # for a column of zeros, which has no rounding
_SMALL_MATRIX = 40_000  # values
_FLOAT64 = np.dtype(np.float64)


def _estimability_forms(model: Model) -> dict[str, Floats]:
    """A mean is estimable if its row keeps the columns' dependencies, to a rounding that grows with its leverage."""
    factor = model.factor
    mean_weight = factor.cross.total_weight / factor.cross.n_observations
    floors = np.maximum(factor.floors[:-1][~factor.estimable], _LEAST_FLOOR)
    allowed = ESTIMABLE_SLACK * np.sqrt(floors / mean_weight)
    return {
        "breach": factor.dependencies() / allowed[:, None],
        "leverage": factor.inverse_root() * math.sqrt(mean_weight),
    }


def _error_forms(model: Model) -> dict[str, Floats]:
    forms = {"variance": combinations.covariance_root(model, shifted=True)}
    robust = model.robust
    if robust is None:
        model.sample.require_leverage("An interval", "predict() gives the means.")
        return forms
    if model.formula.absorbed:
        raise FastmlrError(
            "Absorbed effects have no robust errors, so nor has a prediction. Use the fit from before robust()."
        )
    if robust.negative_root is not None:
        forms["negative variance"] = robust.negative_root @ model.factor.inverse_root()
    if robust.may_be_blind(model.sigma):
        forms["unit variance"] = model.factor.inverse_root()
        unseen = np.vstack([robust.unseen_directions(), combinations.silent_directions(model)])
        if len(unseen):
            forms["unseen variance"] = unseen @ forms["unit variance"]
    return forms


class _Predictor:
    """The means of new rows, and perhaps their variances. It is worth keeping, where rows come one at a time."""

    def __init__(self, model: Model, with_errors: bool, unseen: str) -> None:
        self._sigma = model.sigma
        self._absorbed = absorbed = model.sample.absorbed
        self._null_effects = None if absorbed is None else absorbed.null_effects  # here, since it uses the threads
        self._forms: dict[str, Floats] = {}
        if model.factor.rank < len(model.names):
            self._forms |= _estimability_forms(model)
        if with_errors:
            self._forms |= _error_forms(model)
        wanted = Wanted(quadratic=self._forms)
        self.rows = NewRows(
            model.sample,
            model.formula,
            model.factor,
            wanted,
            refuse_unseen=unseen != "null",
            unseen_as_other=unseen == "other",
        )
        self.is_a_sum_of_columns = self.rows.is_a_sum_of_columns and not self._forms
        self._matrix_width = None
        if self.is_a_sum_of_columns and scope_columns(model) == self.rows.columns_in_order:
            self._matrix_width = len(self.rows.columns_in_order)

    def means_of_small_matrix(self, new: Any) -> Floats | None:
        """None unless it is one, and complete. Rows that come a few at a time would feel the general way."""
        if type(new) is not np.ndarray or new.ndim != 2 or new.dtype != _FLOAT64:
            return None
        if new.shape[1] != self._matrix_width or new.size > _SMALL_MATRIX or not new.flags.aligned:
            return None
        return self.rows.means_of_matrix(new)

    def means(self, values: NewValues) -> Floats:
        """NaN where the row is incomplete, or its mean is not estimable."""
        is_known = values.is_complete
        if "breach" in self._forms:
            is_known &= values["breach"] <= np.maximum(values["leverage"], 1.0)
        if self._null_effects is not None:
            is_known &= is_estimable(self._null_effects, values.absorbed_levels)
        means = values.fitted
        if np.count_nonzero(is_known) < len(means):
            means[~is_known] = np.nan
        return means

    def variances(self, values: NewValues, means: Floats) -> Floats:
        """Of the means. NaN also where robust errors cannot measure it."""
        variances = values["variance"]
        is_unknown = np.isnan(means)
        if self._absorbed is not None:
            levels = [codes[~is_unknown] for codes in values.absorbed_levels]
            variances[~is_unknown] += self._sigma**2 * self._absorbed.unit_variances(levels)
        if "negative variance" in self._forms:
            variances -= values["negative variance"]
        if "unit variance" in self._forms:
            is_unknown |= is_zero(variances, self._sigma**2 * values["unit variance"])
        if "unseen variance" in self._forms:
            is_unknown |= is_partly_unseen(values["unseen variance"], values["unit variance"])
        if np.count_nonzero(is_unknown):
            variances[is_unknown] = np.nan
        return variances


_PREDICTORS: weakref.WeakKeyDictionary[Model, dict[tuple[bool, str], _Predictor]] = weakref.WeakKeyDictionary()


def predictor_of(model: Model, with_errors: bool, unseen: str) -> _Predictor:
    made = _PREDICTORS.get(model)
    if made is None:
        made = _PREDICTORS.setdefault(model, {})
    require_choice("unseen", unseen, ("raise", "null", "other"))
    if (with_errors, unseen) not in made:
        made[with_errors, unseen] = _Predictor(model, with_errors, unseen)
    return made[with_errors, unseen]


def predict(model: Model, new: Any, scale_name: str | None, unseen: str) -> Floats:
    predictor = predictor_of(model, False, unseen)
    means = predictor.means_of_small_matrix(new) if scale_name is None else None
    if means is not None:
        return means
    scale = scale_of(model, scale_name)
    source = new_source(model, new)
    if predictor.is_a_sum_of_columns and not scale.depends_on_weight:
        return predictor.rows.means(source, None if scale.changes_nothing else scale.values)
    new_weights = weights_for_smearing(model.sample.design.rules, None, source) if scale.depends_on_weight else None

    def fill(values: NewValues, out: Floats) -> None:
        own = scale if new_weights is None else scale.at(new_weights.of(values, out.shape[1]))
        out[0] = own.values(predictor.means(values))

    return predictor.rows.gather(source, 1, fill, () if new_weights is None else new_weights.columns)[0]


def has_intervals(model: Model) -> bool:
    """Absorbed effects have no robust errors, and their leverage may be out of reach."""
    absorbed = model.sample.absorbed
    return absorbed is None or (model.robust is None and absorbed.has_leverage)


class Intervals:
    """`fit se lower upper` for slices of new rows: of their responses, or else only of their means."""

    def __init__(self, model: Model, kind: str, level: float, scale: Scale, unseen: str) -> None:
        self._is_of_responses = kind == "prediction"
        self._predictor = predictor_of(model, True, unseen)
        self._multiplier = statistics.t_multiplier(level, model.df_tests)
        self._error_variance = model.sigma**2
        self._scale = scale
        self.rows = self._predictor.rows

    def write(self, values: NewValues, weights: Floats | None, out: Sequence[Floats] | Floats) -> None:
        """An interval for responses needs `weights`. Each result is written where it stays: this is bound by memory."""
        fit, se, lower, upper = out
        fit[:] = self._predictor.means(values)
        variance = self._predictor.variances(values, fit)
        np.sqrt(variance, out=se)
        if self._is_of_responses:
            variance += statistics.ratio(self._error_variance, weights)
        margin = np.sqrt(variance, out=variance)
        margin *= self._multiplier
        np.subtract(fit, margin, out=lower)
        np.add(fit, margin, out=upper)

        scale = self._scale.at(weights)
        if not scale.changes_nothing:
            of_bounds = scale.median if self._is_of_responses else scale
            lower[:] = of_bounds.values(lower)
            upper[:] = of_bounds.values(upper)
            se[:] = scale.errors(fit, se)
            fit[:] = scale.values(fit)


def predict_interval(
    model: Model, new: Any, kind: str, level: float, weights: Any, scale_name: str | None, unseen: str
) -> Table:
    require_choice("kind", kind, ("prediction", "confidence"))
    scale = scale_of(model, scale_name)
    intervals = Intervals(model, kind, level, scale, unseen)
    source = new_source(model, new)
    new_weights = None
    if kind == "prediction":
        new_weights = NewWeights(model.sample.design.rules, weights, source)
    elif scale.depends_on_weight:
        new_weights = weights_for_smearing(model.sample.design.rules, weights, source)
    ranges = ranges_of(model)
    outside_positions: list[Ints] = []

    def fill(values: NewValues, out: Floats) -> None:
        intervals.write(values, None if new_weights is None else new_weights.of(values, out.shape[1]), out)
        outside_positions.extend(ranges.positions_outside(values))

    also = () if new_weights is None else new_weights.columns
    fit, se, lower, upper = intervals.rows.gather(source, 4, fill, also)
    if new_weights is not None:
        new_weights.require_length(len(fit))
    outside = np.zeros(len(fit), bool)
    for positions in outside_positions:
        outside[positions] = True
    notes = _interval_notes(model, fit, se)
    if not ranges.are_known:
        outside = np.ma.masked_array(outside, mask=True)
        notes.append("`outside` is empty, because a model saved in format 1 does not hold its columns' ranges.")
    return Table({"fit": fit, "se": se, "lower": lower, "upper": upper, "outside": outside}, notes)


def _interval_notes(model: Model, fit: Floats, se: Floats) -> list[str]:
    robust = model.robust
    if robust is None:
        return []
    notes = []
    if (np.isnan(se) & ~np.isnan(fit)).any():
        if robust.n_isolated:
            notes.append(f"{robust.isolated.statement()}, so a mean that rests on such a row has no robust error.")
        else:
            notes.append("A mean has no robust error if it rests on rows whose residuals cannot show it.")
    return notes
