"""The part of a report that is for a statistician: coefficients, tests and residuals."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmlr.answers.importance import terms_by_importance
from fastmlr.diagnostics.assumptions import check
from fastmlr.diagnostics.collinearity import vif
from fastmlr.diagnostics.influence import largest_cooks_distances
from fastmlr.errors import FastmlrError
from fastmlr.model import combinations, doubts, summary
from fastmlr.model.fit import Fit
from fastmlr.model.isolated import IsolatedRows, find_isolated_rows
from fastmlr.model.model import Model
from fastmlr.model.phrases import first_few
from fastmlr.selection.selection import Selection
from fastmlr.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INFLUENTIAL_ROWS = 10
_MOST_PANELS = 9


def image(figure: Figure) -> str:
    from fastmlr.plot.canvas import png

    return f"data:image/png;base64,{base64.b64encode(png(figure)).decode()}"


def _coefficient_table(model: Model, term_tests: Table) -> Table:
    """`tidy`, with no test or interval that would mislead, and no second p-value for a term."""
    tidy = combinations.tidy_columns(model)
    is_untrusted = ~tidy["estimable"]
    is_tested_below = np.zeros(len(model.names), bool)
    margins = []
    for term, span in model.factor.coding.spans.items():
        if model.formula.containing(term):
            margins.append(model.formula.label(term))
            is_tested_below[span] = len(span) == 1 and margins[-1] in term_tests["term"]

    columns = {name: tidy[name] for name in ("name", "estimate", "se")}
    for name in "t", "p":
        columns[name] = np.ma.masked_where(is_untrusted | is_tested_below, tidy[name])
    for name in "lower", "upper":
        columns[name] = np.ma.masked_where(is_untrusted, tidy[name])
    if not tidy["estimable"].all():
        columns["estimable"] = tidy["estimable"]
    notes = []
    if margins:
        notes.append(
            f"A coefficient of a term that is part of an interaction ({first_few(margins)}) holds only where the rest "
            "of the interaction is 0 or base."
        )
    if is_tested_below.any():
        notes[0] += " The term's test is in the analysis of variance."
    return Table(columns, notes)


def _from_rows(model: Model, label: str | None) -> dict[str, Any]:
    from fastmlr import plot

    fit = Fit(model)
    formula = model.formula
    naming: dict[str, Any] = {} if label is None else {"label": label}
    parts: dict[str, Any] = {"actual": image(plot.actual_by_predicted(fit, **naming))}
    if formula.terms:
        terms = list(formula.terms)
        if len(terms) > _MOST_PANELS:
            terms = terms_by_importance(model)
            parts["is_abridged"] = True
        parts["scatter"] = image(plot.scatter(fit, terms=map(formula.label, terms[:_MOST_PANELS])))
        can_be_dropped = [formula.label(term) for term in terms if not formula.containing(term)]
        parts["leverage"] = image(plot.leverage(fit, terms=can_be_dropped[:_MOST_PANELS]))
    if not model.is_perfect:
        parts["diagnostics"] = image(plot.diagnostics(fit, **naming))
        parts["checks"] = check(fit)
        try:
            model.sample.require_leverage("Cook's D")
            parts["influential"] = largest_cooks_distances(model, _INFLUENTIAL_ROWS)
        except FastmlrError as error:  # or else the rows, which the passes above found, have changed their order
            parts["why_no_influential"] = str(error)
    return parts


def appendix(model: Model, search: Selection | None, label: str | None) -> dict[str, Any]:
    from fastmlr import plot

    fit = Fit(model)
    has_rows = model.sample.rows.can_be_read_again
    isolated = IsolatedRows(0, ())
    if has_rows and not model.is_perfect:
        isolated = find_isolated_rows(model.sample, model.factor)
    term_tests = fit.anova(type=2) if model.robust is None else fit.drop1()
    parts = {
        "formula": model.formula.text,
        "facts": [
            *summary.row_rules(model),
            *summary.rows_used(model),
            *summary.absorbed_effects(model),
            *summary.overall(model),
        ],
        "notes": list(summary.notes(model, isolated)),
        "isolated": doubts.isolated_row_notes(isolated),
        "coefficients": _coefficient_table(model, term_tests),
        "intervals": image(plot.coefficients(fit, scaled=True)),
        "is_robust": model.robust is not None,
        "term_tests": term_tests,
        "collinearity": vif(fit),
    }
    if search is not None:
        parts["search"] = image(plot.selection(search))
    if has_rows:
        parts |= _from_rows(model, label)
    return parts
