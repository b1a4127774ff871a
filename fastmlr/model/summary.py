"""A fit's printed summary."""

from __future__ import annotations

import contextlib
import html
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmlr.data.columns import TIME_UNITS, label_text
from fastmlr.design.functions import columns_of
from fastmlr.errors import RowsUnavailableError
from fastmlr.model import prediction
from fastmlr.model.estimates import Estimates
from fastmlr.table import Table, format_number

_STARS = (0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")
_MOST_NAMED = 6


class Summary(str):
    """Text that shows itself without quotes, in a terminal and in a notebook."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _p(value: float) -> str:
    return "< 2.2e-16" if value < 2.2e-16 else format_number(value, 3)


def rows_used(fit: Estimates) -> Iterator[str]:
    cross, design = fit._sample.cross, fit._sample.design
    yield f"Rows: {fit.nobs:,} used" + f" of {cross.n_rows:,}" * (fit.nobs < cross.n_rows)
    if n_missing := fit.n_dropped - cross.n_zero_weight:
        by_column = ", ".join(f"{name}: {count:,}" for name, count in cross.missing_by_column(design).items())
        yield f"  {n_missing:,} dropped for missing values ({by_column})"
    if cross.n_zero_weight:
        yield f"  {cross.n_zero_weight:,} dropped for a zero weight"
    if cross.n_removed:
        yield f"  {cross.n_removed:,} removed by drop_rows"


def _residual_quartiles(fit: Estimates) -> Iterator[str]:
    rows = fit._sample.rows
    if rows.can_be_read_again and all(source.is_quick_to_read() for source in rows.sources) and not fit.perfect:
        with contextlib.suppress(RowsUnavailableError):
            values = np.quantile(prediction.residuals(fit, weighted=True), np.linspace(0, 1, 5), overwrite_input=True)
            yield "Residuals:" if fit._sample.design.weights is None else "Weighted residuals:"
            yield Table(dict(zip(("Min", "1Q", "Median", "3Q", "Max"), values[:, None], strict=True))).to_text()
            yield ""


def _coefficients(fit: Estimates) -> Iterator[str]:
    table = fit.tidy()
    stars = [next((mark for below, mark in _STARS if p < below), "") for p in table["p"]]
    shown = {"": table["name"], "Estimate": table["estimate"], "Std. Error": table["se"], "t": table["t"]}
    yield "Coefficients:"
    yield Table({**shown, "p": table["p"], " ": stars}).to_text()
    if any(stars):
        yield "---"
        yield "Signif. codes: " + ", ".join(f"{mark} p < {below}" for below, mark in _STARS)


def overall(fit: Estimates) -> Iterator[str]:
    uncentred = " (uncentred: there is no intercept)" * (not fit._formula.intercept)
    yield f"Residual standard error: {format_number(fit.sigma, 5)} on {_count(fit.df_resid, 'degree')} of freedom"
    yield f"R-squared: {format_number(fit.r2)}, adjusted: {format_number(fit.adj_r2)}{uncentred}"
    if fit._df_model:
        f = format_number(fit.f_statistic, 5)
        yield f"F-statistic: {f} on {fit._df_model:,} and {fit._df_tests:,} DF, p-value: {_p(fit.f_pvalue)}"
    yield f"AIC: {fit.aic:.2f}, BIC: {fit.bic:.2f}".replace("nan", "NaN")


def _aliasing(fit: Estimates) -> Iterator[str]:
    names = fit._factor.coding.names
    for j, columns in fit._factor.partners().items():
        partners = [names[k] for k in columns]
        more = f" and {len(partners) - _MOST_NAMED:,} more" * (len(partners) > _MOST_NAMED)
        reason = f"depends on {', '.join(partners[:_MOST_NAMED])}{more}" if partners else "is zero in every row"
        yield f"Aliased: {names[j]} {reason}."


def notes(fit: Estimates) -> Iterator[str]:
    sample, formula, contrasted = fit._sample, fit._formula, {v for _, v in fit._factor.coding.contrasted}
    based = {v.label: sample.levels[v] for v in formula.predictors if v in contrasted}
    if based:
        yield "Base levels: " + ", ".join(f"{name} = {label_text(levels[0])}" for name, levels in based.items())
    yield from (f"{name} has one level, so no coefficient." for name, levels in based.items() if len(levels) == 1)
    yield from _aliasing(fit)
    for name in columns_of(formula.response, *formula.predictors):
        if unit := TIME_UNITS.get(sample.design.kinds[name]):
            yield f"{name} counts in {unit}."
    for v in formula.predictors:
        if sample.design.is_true_or_false(v) and (formula.containing(frozenset([v])) or not formula.intercept):
            yield f"{v.label} counts as 0 or 1. For two categories, as in R, write factor({v.text})."
    if formula.offsets:
        yield "R-squared and F measure the gain over the offset."
    if fit._robust is not None:
        yield from fit._robust.notes()
    if fit._is_selected:
        yield "This model was selected on the same rows: its p-values and intervals ignore the selection."
    if fit.df_resid == 0:
        yield "There are no more rows than coefficients, so nothing measures the error."
    elif fit.perfect:
        yield "The fit is perfect: the residuals are no larger than rounding."


def summarise(fit: Estimates) -> Summary:
    weights = fit._sample.design.weights
    head = [f"Formula: {fit.formula}", *([] if weights is None else [f"Weights: {weights}"]), *rows_used(fit)]
    parts = [*head, "", *_residual_quartiles(fit), *_coefficients(fit), "", *overall(fit), "", *notes(fit)]
    return Summary("\n".join(parts).rstrip())
