"""How well a model predicts rows that it has not seen, in words."""

from __future__ import annotations

import math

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
_MOST_ROWS_HELD = 5_000_000
_MOST_COLUMNS = 2000  # beyond which ten more factorisations would keep the page waiting


def default_validation(model: Model) -> CrossValidation | None:
    cross = model.sample.cross
    if not model.sample.rows.can_be_read_again or model.df_resid < 1 or cross.width > _MOST_COLUMNS:
        return None
    return cross_validate(Fit(model), folds=min(_FOLDS, cross.n_observations))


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
    half = "half of the rows" if model.sample.design.rules.weights is None else "half of the rows, by weight,"
    return f"its predictions of {units.name} miss by {mean} on average, and {half} are within about {median}"


def out_of_sample(model: Model, validation: CrossValidation | None) -> list[str]:
    """The first sentence is the headline."""
    if validation is None or math.isnan(validation.mse):
        return []
    cross = model.sample.cross
    rmse = validation.rmse * math.sqrt(cross.n_observations / cross.total_weight)  # as if the weights averaged 1
    squared = f"root mean squared error of {model.formula.response.label} is {rounded(rmse)}"
    typical = _typical_miss(model, validation)
    headline = (
        f"On rows that it was not fitted to ({len(validation)}-fold cross-validation), {typical or f'the {squared}'}."
    )
    if model.is_selected and "terms" not in validation.columns:
        headline += " This flatters the model, because its terms were chosen on all the rows."
    lines = [headline]
    if "terms" in validation.columns:
        lines.append("The search for terms was repeated without each fold, so this allows for it.")
    if typical is not None:
        lines.append(f"The {squared}.")
    if validation.n_unscored:
        lines.append(f"{counted(validation.n_unscored, 'observation')} could not be scored. {validation.cause}")
    return lines
