"""`report`."""

from __future__ import annotations

import base64
import os
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmlr.diagnostics.assumptions import check
from fastmlr.diagnostics.collinearity import vif
from fastmlr.diagnostics.influence import largest_cooks_distances
from fastmlr.errors import RowsUnavailableError, import_extra, printable
from fastmlr.model import combinations, doubts, summary
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.isolated import IsolatedRows, find_isolated_rows
from fastmlr.model.model import Model
from fastmlr.paths import replacing
from fastmlr.reporting.sentences import sentences
from fastmlr.selection.selection import Selection
from fastmlr.table import Table

if TYPE_CHECKING:
    from fastmlr.plot.canvas import Picture

_INFLUENTIAL_ROWS = 10


def _image(figure: Picture) -> str:
    return f"data:image/png;base64,{base64.b64encode(figure.png()).decode()}"


def _coefficient_table(model: Model, term_tests: Table) -> Table:
    """`tidy`, with no test or interval that would mislead, and no second p-value for a term."""
    tidy = combinations.tidy_columns(model)
    is_untrusted = ~tidy["estimable"] | doubts.has_understated_error(model)
    is_tested_below = np.zeros(len(model.names), bool)
    for term, span in model.factor.coding.spans.items():
        if len(span) == 1 and model.formula.containing(term) and model.formula.label(term) in term_tests["term"]:
            is_tested_below[span] = True

    columns = {name: tidy[name] for name in ("name", "estimate", "se")}
    for name in "t", "p":
        columns[name] = np.ma.masked_where(is_untrusted | is_tested_below, tidy[name])
    for name in "lower", "upper":
        columns[name] = np.ma.masked_where(is_untrusted, tidy[name])
    if not tidy["estimable"].all():
        columns["estimable"] = tidy["estimable"]
    notes = []
    if is_tested_below.any():
        notes.append(
            f"The coefficient of a term that is part of an interaction ({doubts.names_where(model, is_tested_below)}) "
            "holds only where the rest of the interaction is 0 or base. The term's test is in the analysis of variance."
        )
    return Table(columns, notes)


def _from_rows(model: Model) -> dict[str, Any]:
    from fastmlr import plot

    fit = Fit(model)
    formula = model.formula
    parts: dict[str, Any] = {"actual": _image(plot.actual_by_predicted(fit))}
    if formula.terms:
        parts["scatter"] = _image(plot.scatter(fit))
        can_be_dropped = [formula.label(term) for term in formula.terms if not formula.containing(term)]
        parts["leverage"] = _image(plot.leverage(fit, terms=can_be_dropped))
    if not model.is_perfect:
        parts["diagnostics"] = _image(plot.diagnostics(fit))
        parts["checks"] = check(fit)
        try:
            parts["influential"] = largest_cooks_distances(model, _INFLUENTIAL_ROWS)
        except RowsUnavailableError as error:  # the passes above found the same rows, so their order has changed
            parts["why_no_influential"] = str(error)
    return parts


def _parts(model: Model, search: Selection | None) -> dict[str, Any]:
    from fastmlr import plot

    fit = Fit(model)
    has_rows = model.sample.rows.can_be_read_again
    isolated = IsolatedRows(0, ())
    if has_rows and not model.is_perfect:
        isolated = find_isolated_rows(model.sample, model.factor)
    term_tests = fit.anova(type=2) if model.robust is None else fit.drop1()
    parts = {
        "formula": model.formula.text,
        "facts": [*summary.row_rules(model), *summary.rows_used(model), *summary.overall(model)],
        "notes": list(summary.notes(model, isolated)),
        "isolated": doubts.isolated_row_notes(isolated),
        "coefficients": _coefficient_table(model, term_tests),
        "sentences": list(sentences(model)),
        "intervals": _image(plot.coefficients(fit, scaled=True)),
        "is_robust": model.robust is not None,
        "term_tests": term_tests,
        "collinearity": vif(fit),
    }
    if search is not None:
        parts["search"] = _image(plot.selection(search))
    if has_rows:
        parts |= _from_rows(model)
    return parts


def _as_shown(value: object) -> object:
    """A change of writing direction in a name must not reorder the page's own text."""
    return printable(value) if type(value) is str else value


def report(fit: Fit | Selection, path: str | os.PathLike[str]) -> None:
    """Write one HTML page that needs no other file: the fit, its slopes in words, its checks and its plots.

    Args:
        fit: A model; or a search's result, for a page about its best model that shows the search too.
        path: The file, which is replaced whole or not at all.

    Raises:
        FastmlrError: If the `plot` extra is not installed, or the file cannot be written.
        RowsUnavailableError: If the rows have changed. A model that never had them, such as a loaded one, gets a
            page without residuals.

    Example:
        >>> import pathlib, tempfile
        >>> import fastmlr as fm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     page = pathlib.Path(folder, "report.html")
        ...     fm.report(fm.lm("log(claim_cost) ~ power", "examples/motor.csv"), page)
        ...     "For each unit more of power" in page.read_text(encoding="utf-8")
        True
    """
    jinja = import_extra("jinja2", "plot")
    if isinstance(fit, Selection):
        parts = _parts(model_of(fit.best, "report"), search=fit)
    else:
        parts = _parts(model_of(fit, "report"), search=None)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_as_shown)
    page = environment.from_string(template).render(parts)
    with replacing(path) as file:
        file.write(page.encode())
