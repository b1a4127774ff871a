"""Predictions for new rows, and their intervals."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from fastmlr.data.columns import as_column, numbers
from fastmlr.data.opening import is_list_of_paths, open_source
from fastmlr.data.sources import Source, matrix_source
from fastmlr.design.formula import parse_expression
from fastmlr.design.functions import columns_of
from fastmlr.design.syntax import Node
from fastmlr.errors import DataError, require_choice
from fastmlr.model import combinations, doubts, statistics
from fastmlr.model.model import Model
from fastmlr.model.sandwich import is_partly_unseen, is_zero
from fastmlr.solve.forms import Wanted
from fastmlr.solve.new_rows import NewRows, NewValues
from fastmlr.table import Table
from fastmlr_kernels.jit import Floats

_ESTIMABLE_SLACK = 8.0  # how many times the fit's own rounding a new row may break a dependency by
_LEAST_FLOOR = 1e-280  # for a column of zeros, which has no rounding


def _estimability_forms(model: Model) -> dict[str, Floats]:
    """A mean is estimable if its row keeps the columns' dependencies, to a rounding that grows with its leverage."""
    factor = model.factor
    mean_weight = factor.cross.total_weight / factor.cross.n_observations
    floors = np.maximum(factor.floors[:-1][~factor.estimable], _LEAST_FLOOR)
    allowed = _ESTIMABLE_SLACK * np.sqrt(floors / mean_weight)
    return {
        "breach": factor.dependencies() / allowed[:, None],
        "leverage": factor.inverse_root() * math.sqrt(mean_weight),
    }


def _error_forms(model: Model) -> dict[str, Floats]:
    forms = {"variance": combinations.covariance_root(model, shifted=True)}
    robust = model.robust
    if robust is None:
        return forms
    if robust.may_be_blind(model.sigma):
        forms["unit variance"] = model.factor.inverse_root()
    if robust.n_isolated:
        forms["unseen variance"] = robust.unseen_directions() @ forms["unit variance"]
    return forms


class _Predictor:
    """The means of new rows, and perhaps their variances. It is worth keeping, where rows come one at a time."""

    def __init__(self, model: Model, with_errors: bool, unseen: str) -> None:
        self._sigma = model.sigma
        self._forms: dict[str, Floats] = {}
        if model.factor.rank < len(model.names):
            self._forms |= _estimability_forms(model)
        if with_errors:
            self._forms |= _error_forms(model)
        wanted = Wanted(quadratic=self._forms)
        self.rows = NewRows(model.sample, model.formula, model.factor, wanted, refuse_unseen=unseen == "raise")

    def means(self, values: NewValues) -> Floats:
        """NaN where the row is incomplete, or its mean is not estimable."""
        is_known = values.is_complete
        if "breach" in self._forms:
            is_known &= values["breach"] <= np.maximum(values["leverage"], 1.0)
        means = values.fitted
        if not is_known.all():
            means[~is_known] = np.nan
        return means

    def variances(self, values: NewValues, means: Floats) -> Floats:
        """Of the means. NaN also where robust errors cannot measure it."""
        variances = values["variance"]
        is_unknown = np.isnan(means)
        if "unit variance" in self._forms:
            is_unknown |= is_zero(variances, self._sigma**2 * values["unit variance"])
        if "unseen variance" in self._forms:
            is_unknown |= is_partly_unseen(values["unseen variance"], values["unit variance"])
        if is_unknown.any():
            variances[is_unknown] = np.nan
        return variances


_PREDICTORS: weakref.WeakKeyDictionary[Model, dict[tuple[bool, str], _Predictor]] = weakref.WeakKeyDictionary()


def _predictor(model: Model, with_errors: bool, unseen: str) -> _Predictor:
    require_choice("unseen", unseen, ("raise", "null"))
    made = _PREDICTORS.setdefault(model, {})
    if (with_errors, unseen) not in made:
        made[with_errors, unseen] = _Predictor(model, with_errors, unseen)
    return made[with_errors, unseen]


def _new_source(model: Model, new: Any) -> Source:
    """Also takes a matrix with a column for each of the scope's, or each of the model's."""
    if not _is_matrix(new):
        return open_source(new)
    try:
        matrix = np.asanyarray(new)
    except ValueError:
        raise DataError("The new rows differ in length.") from None
    scope_columns = columns_of(*model.sample.design.formula.predictors)
    own_columns = columns_of(*model.formula.predictors)
    if matrix.ndim == 1:
        matrix = matrix[:, None] if len(scope_columns) == 1 else matrix[None, :]
    for names in scope_columns, own_columns:
        if matrix.ndim == 2 and matrix.shape[1] == len(names):
            return matrix_source(matrix, names, {})
    raise DataError(
        f"The new rows have shape {np.shape(new)}, but the model was fitted on {len(scope_columns)} columns."
    )


def _is_matrix(new: Any) -> bool:
    if isinstance(new, np.ndarray):
        return new.dtype.names is None
    if isinstance(new, list):
        return not is_list_of_paths(new)
    return False


def predict(model: Model, new: Any, unseen: str) -> Floats:
    predictor = _predictor(model, False, unseen)

    def fill(values: NewValues, out: Floats) -> None:
        out[0] = predictor.means(values)

    return predictor.rows.gather(_new_source(model, new), 1, fill)[0]


class _NewWeights:
    """The weights of new rows: an expression of their columns, one number for all, or a number for each."""

    def __init__(self, model: Model, given: Any, source: Source) -> None:
        self._expression: Node | None = None
        self._numbers = np.ones(1)
        if isinstance(given, str):
            self._expression = parse_expression(given, source.names, "weights")
        elif given is not None:
            array = np.array([given]) if np.isscalar(given) else given
            self._numbers = numbers("weights", as_column("weights", array), "float64")
        else:
            self._expression = model.sample.design.rules.weights
        self.columns = () if self._expression is None else columns_of(self._expression)
        for name in self.columns:
            if name not in source.names:
                raise DataError(
                    f"A prediction interval from a weighted fit needs each new row's weight: add the column {name!r} "
                    "to the new data, or pass weights=."
                )

    def of(self, values: NewValues, n_rows: int) -> Floats:
        """For one slice. Where too few were given they are NaN, until `require_length` can give both counts."""
        first = values.first_position
        if self._expression is not None:
            weights = np.atleast_1d(values.evaluator().columns(self._expression)[0])
        elif len(self._numbers) == 1:
            weights = self._numbers
        elif first + n_rows <= len(self._numbers):
            weights = self._numbers[first : first + n_rows]
        else:
            weights = np.full(1, np.nan)
        negative = np.flatnonzero(weights < 0)
        if len(negative):
            raise DataError(f"The weight is negative in row {first + negative[0]} (counting from 0).")
        return weights

    def require_length(self, n_rows: int) -> None:
        if len(self._numbers) not in (1, n_rows):
            raise DataError(f"There are {len(self._numbers):,} weights for {n_rows:,} new rows.")


def predict_interval(model: Model, new: Any, kind: str, level: float, weights: Any, unseen: str) -> Table:
    require_choice("kind", kind, ("prediction", "confidence"))
    multiplier = statistics.t_multiplier(level, model.df_tests)
    source = _new_source(model, new)
    new_weights = _NewWeights(model, weights, source) if kind == "prediction" else None
    predictor = _predictor(model, True, unseen)
    error_variance = model.sigma**2

    def fill(values: NewValues, out: Floats) -> None:
        # Each result is written where it stays, since this pass is bound by memory.
        fit, se, lower, upper = out
        fit[:] = predictor.means(values)
        variance = predictor.variances(values, fit)
        np.sqrt(variance, out=se)
        if new_weights is not None:
            variance += statistics.ratio(error_variance, new_weights.of(values, len(fit)))
        margin = np.sqrt(variance, out=variance)
        margin *= multiplier
        np.subtract(fit, margin, out=lower)
        np.add(fit, margin, out=upper)

    also = () if new_weights is None else new_weights.columns
    fit, se, lower, upper = predictor.rows.gather(source, 4, fill, also)
    if new_weights is not None:
        new_weights.require_length(len(fit))
    return Table({"fit": fit, "se": se, "lower": lower, "upper": upper}, _interval_notes(model, fit, se))


def _interval_notes(model: Model, fit: Floats, se: Floats) -> list[str]:
    robust = model.robust
    if robust is None:
        return []
    notes = []
    if (np.isnan(se) & ~np.isnan(fit)).any():
        if robust.n_isolated:
            notes.append(f"{robust.isolated.statement()}, so a mean that rests on such a row has no robust error.")
        else:
            notes.append("A mean whose robust variance is zero has no robust error.")
    return notes + doubts.understated_error_notes(model)
