"""How well a model predicts rows that it has not seen, in words."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastmlr.diagnostics.cross_validation import CrossValidation, cross_validate, validated_model
from fastmlr.errors import DataError, FastmlrError, RowsUnavailableError
from fastmlr.model.fit import Fit
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted
from fastmlr.reporting.amounts import Units, rounded
from fastmlr.solve.forms import Wanted
from fastmlr.solve.own_rows import UsedRows
from fastmlr_kernels.jit import Floats

_FOLDS = 10
_NO_FIGURE = "Its error on other rows was not measured."
_MOST_ROWS_HELD = 5_000_000
_MOST_COLUMNS = 2000  # beyond which ten more factorisations would keep the page waiting


class Accuracy(NamedTuple):
    headline: str | None = None
    details: tuple[str, ...] = ()


def _is_affordable(model: Model) -> bool:
    cross = model.sample.cross
    if model.formula.absorbed and cross.n_rows > _MOST_ROWS_HELD:
        return False
    return cross.width <= _MOST_COLUMNS


def by_default(model: Model) -> Accuracy:
    """A model that a search chose has a figure only if the search can be repeated without each fold."""
    if not model.sample.rows.can_be_read_again or model.df_resid < 1 or not _is_affordable(model):
        return Accuracy()
    if model.is_selected and model.search is None:
        return Accuracy(details=(f"{_NO_FIGURE} A search chose the terms on these rows, and cannot be repeated here.",))
    try:
        validation = cross_validate(Fit(model), folds=min(_FOLDS, model.sample.cross.n_observations))
    except FastmlrError as error:  # a fold may have too few rows for the search, say
        return Accuracy(details=(f"{_NO_FIGURE} {error}",))
    return out_of_sample(model, validation)


def require_validation_of(model: Model, validation: object) -> None:
    other = validated_model(validation) if isinstance(validation, CrossValidation) else None
    if other is None:
        raise FastmlrError("validation must be what cross_validate returned.")
    is_same_job = other.formula.response == model.formula.response and set(model.formula.terms) <= set(
        other.formula.terms
    )
    if not is_same_job or other.sample.cross.fingerprint != model.sample.cross.fingerprint:
        raise DataError("validation must be of this model, or of the scope that it was chosen from, on the same rows.")
    if "terms" not in validation.columns and other.formula.terms != model.formula.terms:  # type: ignore[attr-defined]
        raise DataError(
            "validation is of a larger model. Pass select= to cross_validate, so that it reruns the search."
        )


def _misses(model: Model, validation: CrossValidation, units: Units) -> tuple[Floats, Floats]:
    """Each scored row's absolute error in the response's own units, and its weight."""

    def fill(used: UsedRows, out: Floats) -> None:
        out[0] = used.fitted + used.weighted_residuals / used.root_weights
        out[1] = used.root_weights**2 * (1.0 if used.copies is None else used.copies)

    actual, weights = model.own_rows(Wanted(fitted=True), ordered=True).gather(2, fill, align=True)
    misses = np.abs(units.scale.values(validation.predictions()) - units.scale.values(actual))
    is_scored = ~np.isnan(misses)
    return misses[is_scored], weights[is_scored]


def _typical_miss(model: Model, validation: CrossValidation) -> str | None:
    if model.sample.cross.n_rows > _MOST_ROWS_HELD:
        return None
    units = Units(model)
    try:
        misses, weights = _misses(model, validation, units)
    except RowsUnavailableError:  # they come back in another order
        return None
    mean = rounded(float(np.average(misses, weights=weights)))
    median = rounded(float(np.quantile(misses, 0.5, weights=weights, method="inverted_cdf")))
    return f"its predictions of {units.name} miss by {mean} on average, and half are within about {median}"


def _how_searched(validation: CrossValidation) -> str:
    validated = validated_model(validation)
    if validated is not None and validated.search is not None and validated.search.is_of_one_size:
        return "The search for a model of this size was repeated without each fold."
    return "The search for terms was repeated without each fold, so this allows for it."


def out_of_sample(model: Model, validation: CrossValidation) -> Accuracy:
    if math.isnan(validation.mse):
        return Accuracy()
    cross = model.sample.cross
    rmse = validation.rmse * math.sqrt(cross.n_observations / cross.total_weight)  # as if the weights averaged 1
    squared = f"root mean squared error of {model.formula.response.label} is {rounded(rmse)}"
    typical = _typical_miss(model, validation)
    headline = (
        f"On rows that it was not fitted to ({len(validation)}-fold cross-validation), {typical or f'the {squared}'}."
    )
    weights = model.sample.design.rules.weights
    if weights is not None:
        headline += f" The rows are weighted by {weights.label}."
    if model.is_selected and "terms" not in validation.columns:
        headline += " This flatters the model, because its terms were chosen on all the rows."
    lines = []
    if "terms" in validation.columns:
        lines.append(_how_searched(validation))
    if typical is not None:
        lines.append(f"The {squared}.")
    if validation.n_unscored:
        lines.append(f"{counted(validation.n_unscored, 'observation')} could not be scored. {validation.cause}")
    return Accuracy(headline, tuple(lines))
