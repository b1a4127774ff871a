"""Results as text and JSON. Nothing that is printed here can control a terminal."""

from __future__ import annotations

import json
import math
import sys
from typing import TYPE_CHECKING, Any

from fastmlr.cli.advice import in_flags
from fastmlr.errors import printable

if TYPE_CHECKING:
    import fastmlr as fm

_FIT_ATTRIBUTES = (
    "formula", "nobs", "n_dropped", "rank", "df_resid", "coef", "se", "aliased", "sigma", "rss", "r2", "adj_r2",
    "f_statistic", "f_pvalue", "loglik", "aic", "aicc", "bic", "method", "perfect",
)  # fmt: skip


def print_note(text: str) -> None:
    """One line on standard error."""
    print(f"fastmlr: {printable(text)}", file=sys.stderr)


def print_advice(text: str) -> None:
    """A message of the library's, which may name Python's arguments."""
    print_note(in_flags(text))


def print_text(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))))


def _with_nulls(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_nulls(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def print_json(document: dict[str, Any]) -> None:
    """In ASCII, with an escape for every other character."""
    print(json.dumps(_with_nulls(document), indent=2, allow_nan=False, default=str))


def fit_document(fit: fm.Fit, level: float = 0.95) -> dict[str, Any]:
    document = {name: getattr(fit, name) for name in _FIT_ATTRIBUTES}
    document["table"] = fit.tidy(level).to_dicts()
    return document


def search_document(found: fm.Selection) -> dict[str, Any]:
    return {
        "criterion": found.criterion,
        "proved": found.proved,
        "gap": found.gap,
        "table": found.table.to_dicts(),
        "best": fit_document(found.best),
    }
