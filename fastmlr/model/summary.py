"""A fit's printed summary. The report uses the same lines."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator
from typing import Any

from fastmlr.data.columns import TIME_UNITS
from fastmlr.data.labels import label_text
from fastmlr.design.functions import columns_of
from fastmlr.errors import RowsUnavailableError, printable
from fastmlr.model import combinations, doubts, residuals
from fastmlr.model.isolated import IsolatedRows
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted, first_few
from fastmlr.solve import changes
from fastmlr.table import Table, format_number
from fastmlr_kernels.jit import Floats

_STARS = {"***": 0.001, "**": 0.01, "*": 0.05, ".": 0.1}
_LEAST_P_SHOWN = 2.2e-16


class Summary(str):
    """What `Fit.summary` returns: text that shows itself without quotes, in a terminal and in a notebook.

    Example:
        >>> import fastmlr as fm
        >>> text = fm.lm("log(claim_cost) ~ power", "examples/motor.csv").summary()
        >>> text.splitlines()[0]
        'Formula: log(claim_cost) ~ power'
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def row_rules(model: Model) -> Iterator[str]:
    rules = model.sample.design.rules
    for title, rule in ("Where", rules.where), ("Weights", rules.weights), ("Frequencies", rules.frequencies):
        if rule is not None:
            yield f"{title}: {rule.label}"


def rows_used(model: Model) -> Iterator[str]:
    """With frequencies, what is dropped is counted in observations, and the rest in rows."""
    cross = model.sample.cross
    design = model.sample.design
    has_frequencies = design.rules.frequencies is not None

    def dropped(count: int) -> str:
        return f"{counted(count, 'observation')} dropped" if has_frequencies else f"{count:,} dropped"

    line = f"Rows: {cross.n_used:,} used"
    if cross.n_used < cross.n_rows:
        line += f" of {cross.n_rows:,}"
    if has_frequencies:
        line += f", which count as {counted(cross.n_observations, 'observation')}"
    yield line

    if cross.n_absent:
        causes = []
        if design.rules.where is not None:
            causes.append("where")
        if has_frequencies:
            causes.append("a zero frequency")
        if not causes:
            causes.append("being empty")
        yield f"  {cross.n_absent:,} left out by {' or '.join(causes)}"
    n_missing = cross.n_dropped - cross.n_zero_weight
    if n_missing:
        by_column = ", ".join(f"{name}: {count:,}" for name, count in cross.missing_by_column(design).items())
        yield f"  {dropped(n_missing)} for missing values ({by_column})"
    if cross.n_zero_weight:
        yield f"  {dropped(cross.n_zero_weight)} for a zero weight"
    if cross.n_removed:
        yield f"  {cross.n_removed:,} removed by drop_rows"


def absorbed_effects(model: Model) -> Iterator[str]:
    absorbed = model.sample.absorbed
    if absorbed is None:
        return
    factors = zip(model.formula.absorbed_labels, absorbed.groupings, strict=True)
    yield "Absorbed: " + ", ".join(f"{label} ({counted(len(levels), 'level')})" for label, levels in factors)
    degrees = counted(absorbed.rank, "degree")
    if absorbed.is_rank_exact:
        yield f"  they use exactly {degrees} of freedom"
    else:
        yield f"  they use at most {degrees} of freedom, and are counted as that many"


def _quick_overview(model: Model) -> residuals.Overview | None:
    if model.is_perfect or not model.sample.rows.is_quick_to_read:
        return None
    try:
        return residuals.overview(model)
    except RowsUnavailableError:
        return None


def _residual_quartiles(model: Model, quartiles: Floats) -> Iterator[str]:
    yield "Residuals:" if model.sample.design.rules.weights is None else "Weighted residuals:"
    columns = dict(zip(("Min", "1Q", "Median", "3Q", "Max"), quartiles[:, None], strict=True))
    yield from Table(columns).to_text().splitlines()


def _stars(p: float) -> str:
    for mark, below in _STARS.items():
        if p < below:
            return mark
    return ""


def _coefficients(model: Model) -> Iterator[str]:
    tidy = combinations.tidy_columns(model)
    stars = [_stars(p) if is_estimable else "" for p, is_estimable in zip(tidy["p"], tidy["estimable"], strict=True)]
    shown = {
        "": model.names,
        "Estimate": tidy["estimate"],
        "Std. Error": tidy["se"],
        "t": tidy["t"],
        "p": tidy["p"],
        " ": stars,
    }
    yield "Coefficients:"
    yield from Table(shown).to_text().splitlines()
    if any(stars):
        yield "---"
        yield "Signif. codes: " + ", ".join(f"{mark} p < {below}" for mark, below in _STARS.items())


def _two_places(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.2f}"


def overall(model: Model) -> Iterator[str]:
    stats = model.statistics
    yield f"Residual standard error: {format_number(stats.sigma, 5)} on {counted(stats.df_resid, 'degree')} of freedom"
    line = f"R-squared: {format_number(stats.r2)}, adjusted: {format_number(stats.adj_r2)}"
    if model.formula.absorbed:
        line += f", within: {format_number(stats.within_r2)}"
    elif not model.formula.intercept:
        line += " (uncentred: there is no intercept)"
    yield line
    if stats.df_model:
        f, p = combinations.overall_test(model)
        p_text = f"< {_LEAST_P_SHOWN}" if p < _LEAST_P_SHOWN else format_number(p, 3)
        yield f"F-statistic: {format_number(f, 5)} on {stats.df_model:,} and {model.df_tests:,} DF, p-value: {p_text}"
        if math.isnan(p):
            yield from (f"  {note}" for note in doubts.missing_test_notes(model))
    yield f"AIC: {_two_places(stats.aic)}, BIC: {_two_places(stats.bic)}"


def _base_levels(model: Model) -> Iterator[str]:
    contrasted = {variable for _, variable in model.factor.coding.contrasted}
    variables = [variable for variable in model.formula.predictors if variable in contrasted]
    levels = model.sample.levels
    if variables:
        yield "Base levels: " + ", ".join(f"{each.label} = {label_text(levels[each][0])}" for each in variables)
    for variable in variables:
        if len(levels[variable]) == 1:
            yield f"{variable.label} has one level, so no coefficient."


def _aliasing(model: Model) -> Iterator[str]:
    for j, partners in model.factor.partners().items():
        if partners:
            beside = ", beside the absorbed effects" if model.formula.absorbed else ""
            yield f"Aliased: {model.names[j]} depends on {first_few([model.names[k] for k in partners])}{beside}."
        elif model.formula.absorbed:
            yield f"Aliased: {model.names[j]} is spanned by the absorbed effects."
        else:
            yield f"Aliased: {model.names[j]} is zero in every row."


def _units(model: Model) -> Iterator[str]:
    design = model.sample.design
    formula = model.formula
    numeric = [variable for variable in formula.predictors if not design.is_categorical(variable)]
    for name in columns_of(formula.response, *numeric):
        if design.kinds[name] in TIME_UNITS:
            yield f"{name} counts in {TIME_UNITS[design.kinds[name]]}."
    for variable in numeric:
        differs_from_r = formula.containing(frozenset([variable])) or not formula.has_constant
        if design.is_true_or_false(variable) and differs_from_r:
            yield f"{variable.label} counts as 0 or 1. For two categories, as in R, write factor({variable.text})."


def _selection(model: Model) -> Iterator[str]:
    yield "This model was selected on the same rows: its p-values and intervals ignore the selection."
    n_more = changes.n_more_complete(model.sample, model.formula)
    if n_more:
        unit = "row" if model.sample.design.rules.frequencies is None else "observation"
        yield f"refit() would use {counted(n_more, f'more {unit}')}, where only terms that it lacks are missing."
    elif n_more is None and model.sample.cross.n_dropped > model.sample.cross.n_zero_weight:
        yield "It keeps the rows of its scope. refit() uses every row that is complete for its own terms."


def notes(model: Model, isolated: IsolatedRows | None) -> Iterator[str]:
    """`isolated` are the rows of leverage 1, if the rows were read."""
    yield from _base_levels(model)
    yield from _aliasing(model)
    yield from doubts.estimability_notes(model)
    yield from doubts.rare_level_notes(model)
    if isolated is not None and model.robust is None:
        yield from doubts.isolated_row_notes(isolated)
    yield from _units(model)
    if model.formula.absorbed and model.statistics.df_model:
        yield "F and the within R-squared measure the gain over the absorbed effects."
    if model.formula.offsets:
        yield "R-squared and F measure the gain over the offset."
    if model.robust is not None:
        yield f"Standard errors, tests and intervals are robust ({model.robust.method})."
        yield from doubts.robust_error_notes(model)
    if model.is_selected:
        yield from _selection(model)
    if model.df_resid == 0:
        yield "There are no more rows than coefficients, so nothing measures the error."
    elif model.is_perfect:
        yield "The fit is perfect: the residuals are no larger than rounding."


def summarise(model: Model) -> Summary:
    overview = _quick_overview(model)
    lines = [f"Formula: {model.formula.text}", *row_rules(model), *rows_used(model), *absorbed_effects(model), ""]
    if overview is not None:
        lines += [*_residual_quartiles(model, overview.quartiles), ""]
    lines += [*_coefficients(model), ""]
    lines += [*overall(model), ""]
    lines += notes(model, None if overview is None else overview.isolated)
    return Summary("\n".join(map(printable, lines)).rstrip())
