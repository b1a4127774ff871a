"""`report`."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from fastmlr.answers.importance import gains, predictors_by_importance
from fastmlr.answers.relativities import relativities
from fastmlr.diagnostics.cross_validation import CrossValidation
from fastmlr.errors import DataError, FastmlrError, import_extra, printable
from fastmlr.model import doubts
from fastmlr.model.fit import Fit, model_of
from fastmlr.model.model import Model
from fastmlr.model.phrases import counted
from fastmlr.paths import replacing
from fastmlr.reporting import accuracy
from fastmlr.reporting.amounts import Units
from fastmlr.reporting.appendix import appendix, image
from fastmlr.reporting.findings import MOST_LEVELS, Finding, findings
from fastmlr.selection.selection import Selection
from fastmlr.table import Table

_MOST_HEADLINES = 5
_MOST_PLOTTED = 10
_MOST_DESCRIBED = 100
_MOST_LINES = 6  # in one plot
_PLOT_INCHES = (5.2, 3.6)
_TALL_PLOT_INCHES = (5.2, 4.8)
_RELATIVITY_DIGITS = 4


def _overview(model: Model) -> str:
    unit = "row" if model.sample.design.rules.frequencies is None else "observation"
    response = model.formula.response.label
    text = f"A linear model of {response}, fitted to {counted(model.sample.cross.n_observations, unit)}."
    r2 = model.statistics.r2
    if math.isnan(r2) or not model.formula.terms:
        return text
    text += f" It accounts for {_percent(r2)} of the {_variation(model)}."
    within_r2 = model.statistics.within_r2
    if model.formula.absorbed and not math.isnan(within_r2):
        text += f" That includes an effect for each {_absorbed(model)}."
        text += f" The predictors below account for {_percent(within_r2)} of what those effects leave."
    return text


def _percent(share: float) -> str:
    if share < 0.01:
        return "under 1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{100 * share:.0f}%"


def _absorbed(model: Model) -> str:
    return " and ".join(model.formula.absorbed_labels)


def _variation(model: Model) -> str:
    """What R² is a share of."""
    label = model.sample.design.target.label
    if model.formula.has_constant:
        return f"variation in {label}"
    return f"sum of squares of {label} about 0"


def _cautions(model: Model) -> list[str]:
    notes = []
    n_dropped = model.sample.cross.n_dropped
    if n_dropped:
        notes.append(f"A missing value or a zero weight left out {counted(n_dropped, 'observation')}.")
    where = model.sample.design.rules.where
    if where is not None:
        notes.append(f"Only rows with {where.label} were used.")
    return notes + doubts.selection_notes(model)


def _effect_images(model: Model, found: Sequence[Finding], units: Units) -> list[str | None]:
    """One for each finding, of which only the first few that can be drawn have any."""
    from fastmlr.plot.canvas import panels
    from fastmlr.plot.effect import Effect, draw_effects

    shown: dict[int, Effect] = {}
    for place, finding in enumerate(found):
        if len(shown) < _MOST_PLOTTED and finding.sentences and len(finding.predictor.levels) <= MOST_LEVELS:
            by = finding.partner
            if by is not None and len(by.levels) > _MOST_LINES:
                by = None
            with contextlib.suppress(DataError):  # some term has no value in part of the range
                shown[place] = Effect(model, finding.predictor, by, {}, as_observed=True)
    figures = {}
    for place in shown:
        has_many_levels = len(found[place].predictor.levels) > _MOST_LINES  # their names then need room
        figures[place] = panels(1, size=_TALL_PLOT_INCHES if has_many_levels else _PLOT_INCHES)
    axes = [each for _, (each,) in figures.values()]
    draw_effects(model, list(shown.values()), axes, units.scale, 0.95, model.sample.rows.can_be_read_again)
    return [image(figures[place][0]) if place in shown else None for place in range(len(found))]


def _relativities(model: Model) -> Table:
    """Rounded, and without those of levels that have too few rows."""
    table = relativities(Fit(model))
    columns = {name: table[name] for name in table}
    is_base = (table["lower"] == 1) & (table["upper"] == 1)
    is_rare = np.ma.filled(table["nobs"] < doubts.FEW_ROWS, False) & ~is_base
    for name in "relativity", "lower", "upper":
        values = table[name].tolist()
        digits = [_RELATIVITY_DIGITS + 2 * (abs(value - 1) < 0.01) for value in table["relativity"].tolist()]
        columns[name] = np.array([float(f"{value:.{count}g}") for value, count in zip(values, digits, strict=True)])
    if model.sample.design.rules.weights is None:
        del columns["weight"]
    notes = list(table.notes)
    if is_rare.any():
        notes.append(
            f"A level with fewer than {doubts.FEW_ROWS} rows is left blank. Its coefficient is in the appendix."
        )
    return Table(columns, notes, {"relativity": is_rare, "lower": is_base | is_rare, "upper": is_base | is_rare})


def _for_the_client(model: Model, title: str | None, validation: CrossValidation | None) -> dict[str, Any]:
    from fastmlr.plot.effect import has_relative_bands
    from fastmlr.plot.models import importance_bars

    units = Units(model)
    term_gains = gains(model).mean
    predictors = predictors_by_importance(model, term_gains)
    found = findings(model, predictors[:_MOST_DESCRIBED])
    parts = {
        "title": f"What predicts {units.name}" if title is None else title,
        "overview": _overview(model),
        "headlines": [finding for finding in found if finding.is_sound][:_MOST_HEADLINES],
        "cautions": _cautions(model),
        "findings": list(zip(found, _effect_images(model, found, units), strict=True)),
        "n_undescribed": len(predictors) - len(found),
        "absorbed": _absorbed(model),
        "has_relative_bands": has_relative_bands(model),
        "is_transformed": units.is_transformed,
        "accuracy": accuracy.by_default(model) if validation is None else accuracy.out_of_sample(model, validation),
    }
    if len(term_gains) > 1 and np.isfinite(term_gains).all():
        shared = f"variation within {_absorbed(model)}" if model.formula.absorbed else _variation(model)
        parts["importance"] = image(importance_bars(model.formula.labels, term_gains, shared))
    if units.scale.transform.is_log:
        parts["relativities"] = _relativities(model)
    return parts


def _as_shown(value: object) -> object:
    """A change of writing direction in a name must not reorder the page's own text."""
    return printable(value) if type(value) is str else value


@functools.cache
def _template(jinja: Any) -> Any:
    text = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_as_shown)
    return environment.from_string(text)


def report(
    fit: Fit | Selection,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    label: str | None = None,
    validation: CrossValidation | None = None,
) -> None:
    """Write one HTML page for a client: what matters most, each effect in words and a plot, and the error to expect.

    The coefficients, tests and residuals follow as an appendix. The page needs no other file.

    Args:
        fit: A model; or a search's result, for a page about its best model that shows the search too.
        path: The file, which is replaced whole or not at all.
        title: By default it names the response.
        label: The column that names outliers in the plots.
        validation: What `cross_validate` gave, such as with folds of your own. By default it is for ten random
            folds, and any search that chose the model is repeated without each.

    Raises:
        FastmlrError: If the `plot` extra is not installed, or the file cannot be written.
        RowsUnavailableError: If the rows have changed. A model that never had them, such as a loaded one, gets a
            page without residuals or validation.

    Example:
        >>> import pathlib, tempfile
        >>> import fastmlr as fm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     page = pathlib.Path(folder, "report.html")
        ...     fm.report(fm.lm("log(claim_cost) ~ power", "examples/motor.csv"), page, title="Motor claims")
        ...     "For each 20 more of power, claim_cost is 14.3% higher" in page.read_text(encoding="utf-8")
        True
    """
    template = _template(import_extra("jinja2", "plot"))
    search = fit if isinstance(fit, Selection) else None
    model = model_of(fit if search is None else search.best, "report", takes_effects=True)
    if not isinstance(title, str | None) or not isinstance(label, str | None):
        raise FastmlrError("title and label must be strings.")
    if validation is not None:
        accuracy.require_validation_of(model, validation)
    parts = appendix(model, search, label)
    parts |= _for_the_client(model, title, validation)

    page = template.render(parts)
    with replacing(path) as file:
        file.write(page.encode())
