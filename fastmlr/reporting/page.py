"""`report`."""

from __future__ import annotations

import base64
import os
from importlib import resources
from typing import Any

from fastmlr.diagnostics.assumptions import check
from fastmlr.diagnostics.collinearity import vif
from fastmlr.diagnostics.influence import influence
from fastmlr.errors import import_extra
from fastmlr.model import summary
from fastmlr.model.fit import Fit, require_fit
from fastmlr.paths import replacing
from fastmlr.reporting.sentences import sentences
from fastmlr.selection.selection import Selection


def _image(figure: Any) -> str:
    return f"data:image/png;base64,{base64.b64encode(figure._repr_png_()).decode()}"


def _from_rows(fit: Fit) -> dict[str, Any]:
    from fastmlr import plot

    has_errors, pictures = not fit.perfect, {"actual": plot.actual_by_predicted}
    pictures |= {"diagnostics": plot.diagnostics} if has_errors else {}
    pictures |= {"scatter": plot.scatter, "leverage": plot.leverage} if fit.terms else {}
    parts = {name: _image(draw(fit)) for name, draw in pictures.items()}
    return parts | ({"checks": check(fit), "influential": influence(fit, top=10)} if has_errors else {})


def report(fit: Fit | Selection, path: str | os.PathLike[str]) -> None:
    """Write one HTML page, which needs no other file: the fit, its slopes in words, its checks and plots.

    Given a search's result, the page describes its best model and shows the search too.
    """
    jinja = import_extra("jinja2", "plot")
    from fastmlr import plot

    search = fit if isinstance(fit, Selection) else None
    model = fit.best if isinstance(fit, Selection) else fit
    require_fit(model, "report")
    parts: dict[str, Any] = {
        "fit": model,
        "weights": model._sample.design.weights,
        "facts": [*summary.rows_used(model), *summary.overall(model)],
        "notes": list(summary.notes(model)),
        "sentences": list(sentences(model)),
        "is_robust": model._robust is not None,
        "terms": model.anova(type=2) if model._robust is None else model.drop1(),
        "collinearity": vif(model),
        "coefficients": _image(plot.coefficients(model, scaled=True)),
        "search": search and _image(plot.selection(search)),
    }
    parts |= _from_rows(model) if model._sample.rows.can_be_read_again else {}
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(template).render(parts)
    with replacing(path) as file:
        file.write(page.encode())
