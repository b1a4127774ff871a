"""Fast, accurate multiple linear regression on Arrow data."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmlr.errors import DataError, FastmlrError, FormulaError, RowsUnavailableError

if TYPE_CHECKING:
    from fastmlr import plot as plot
    from fastmlr.data.opening import read
    from fastmlr.diagnostics.assumptions import check
    from fastmlr.diagnostics.collinearity import marginal, vif
    from fastmlr.diagnostics.cross_validation import cross_validate
    from fastmlr.diagnostics.influence import influence
    from fastmlr.diagnostics.press import press
    from fastmlr.diagnostics.robust import robust
    from fastmlr.many.fits import Fits
    from fastmlr.many.fitting import lm_many
    from fastmlr.many.rolling import rolling
    from fastmlr.model.comparison import compare
    from fastmlr.model.fit import Fit, load
    from fastmlr.model.fitting import lm, lm_fit
    from fastmlr.reporting.page import report
    from fastmlr.selection.selection import Selection
    from fastmlr.selection.stepwise import stepwise
    from fastmlr.selection.subsets import best_subsets
    from fastmlr.table import Table

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "FastmlrError",
    "Fit",
    "Fits",
    "FormulaError",
    "RowsUnavailableError",
    "Selection",
    "Table",
    "best_subsets",
    "check",
    "compare",
    "cross_validate",
    "influence",
    "lm",
    "lm_fit",
    "lm_many",
    "load",
    "marginal",
    "press",
    "read",
    "report",
    "robust",
    "rolling",
    "stepwise",
    "vif",
]

# Imported on first use, so that `fastmlr --help` does not wait for Numba.
_HOMES = {
    "report": "reporting.page",
    "cross_validate": "diagnostics.cross_validation",
    "robust": "diagnostics.robust",
    "marginal": "diagnostics.collinearity",
    "vif": "diagnostics.collinearity",
    "check": "diagnostics.assumptions",
    "press": "diagnostics.press",
    "influence": "diagnostics.influence",
    "load": "model.fit",
    "rolling": "many.rolling",
    "Fits": "many.fits",
    "lm_many": "many.fitting",
    "read": "data.opening",
    "best_subsets": "selection.subsets",
    "stepwise": "selection.stepwise",
    "Selection": "selection.selection",
    "Fit": "model.fit",
    "Table": "table",
    "compare": "model.comparison",
    "lm": "model.fitting",
    "lm_fit": "model.fitting",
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
