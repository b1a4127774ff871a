"""Fast, accurate multiple linear regression on Arrow data."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmlr.errors import DataError, FastmlrError, FormulaError, RowsUnavailableError

if TYPE_CHECKING:
    from fastmlr import plot as plot
    from fastmlr.answers.boxcox import BoxCox, boxcox
    from fastmlr.answers.evaluation import evaluate
    from fastmlr.answers.importance import importance
    from fastmlr.answers.means import Means, means
    from fastmlr.answers.relativities import relativities
    from fastmlr.answers.side_by_side import side_by_side
    from fastmlr.data.opening import read
    from fastmlr.diagnostics.assumptions import check
    from fastmlr.diagnostics.collinearity import marginal, vif
    from fastmlr.diagnostics.cross_validation import CrossValidation, cross_validate
    from fastmlr.diagnostics.influence import influence
    from fastmlr.diagnostics.press import Press, press
    from fastmlr.diagnostics.robust import robust
    from fastmlr.many.fits import Fits
    from fastmlr.many.fitting import lm_many
    from fastmlr.many.loading import load
    from fastmlr.many.rolling import rolling
    from fastmlr.model.comparison import compare
    from fastmlr.model.fit import Fit
    from fastmlr.model.fitting import lm, lm_fit
    from fastmlr.model.summary import Summary
    from fastmlr.reporting.page import report
    from fastmlr.selection.averaging import Average
    from fastmlr.selection.candidates import Scope, scope
    from fastmlr.selection.selection import Selection
    from fastmlr.selection.stepwise import stepwise
    from fastmlr.selection.subsets import best_subsets
    from fastmlr.table import Table

__version__ = "0.2.0"
__all__ = [
    "Average",
    "BoxCox",
    "CrossValidation",
    "DataError",
    "FastmlrError",
    "Fit",
    "Fits",
    "FormulaError",
    "Means",
    "Press",
    "RowsUnavailableError",
    "Scope",
    "Selection",
    "Summary",
    "Table",
    "best_subsets",
    "boxcox",
    "check",
    "compare",
    "cross_validate",
    "evaluate",
    "importance",
    "influence",
    "lm",
    "lm_fit",
    "lm_many",
    "load",
    "marginal",
    "means",
    "press",
    "read",
    "relativities",
    "report",
    "robust",
    "rolling",
    "scope",
    "side_by_side",
    "stepwise",
    "vif",
]

# Imported on first use, so that `fastmlr --help` does not wait for Numba.
_HOMES = {
    "Average": "selection.averaging",
    "BoxCox": "answers.boxcox",
    "CrossValidation": "diagnostics.cross_validation",
    "Fit": "model.fit",
    "Fits": "many.fits",
    "Means": "answers.means",
    "Press": "diagnostics.press",
    "Scope": "selection.candidates",
    "Selection": "selection.selection",
    "Summary": "model.summary",
    "Table": "table",
    "best_subsets": "selection.subsets",
    "boxcox": "answers.boxcox",
    "check": "diagnostics.assumptions",
    "compare": "model.comparison",
    "cross_validate": "diagnostics.cross_validation",
    "evaluate": "answers.evaluation",
    "importance": "answers.importance",
    "influence": "diagnostics.influence",
    "lm": "model.fitting",
    "lm_fit": "model.fitting",
    "lm_many": "many.fitting",
    "load": "many.loading",
    "marginal": "diagnostics.collinearity",
    "means": "answers.means",
    "press": "diagnostics.press",
    "read": "data.opening",
    "relativities": "answers.relativities",
    "report": "reporting.page",
    "robust": "diagnostics.robust",
    "rolling": "many.rolling",
    "scope": "selection.candidates",
    "side_by_side": "answers.side_by_side",
    "stepwise": "selection.stepwise",
    "vif": "diagnostics.collinearity",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"fastmlr.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastmlr' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastmlr.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
