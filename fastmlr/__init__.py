"""Fast, accurate multiple linear regression on Arrow data."""

import importlib
from typing import TYPE_CHECKING, Any

from fastmlr.errors import DataError, FastmlrError, FormulaError, RowsUnavailableError

if TYPE_CHECKING:
    from fastmlr.model.comparison import compare
    from fastmlr.model.fit import Fit
    from fastmlr.model.fitting import lm, lm_fit
    from fastmlr.selection.selection import Selection
    from fastmlr.selection.stepwise import stepwise
    from fastmlr.selection.subsets import best_subsets
    from fastmlr.table import Table

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "FastmlrError",
    "Fit",
    "FormulaError",
    "RowsUnavailableError",
    "Selection",
    "Table",
    "best_subsets",
    "compare",
    "lm",
    "lm_fit",
    "stepwise",
]

# Imported on first use, so that `fastmlr --help` does not wait for Numba.
_HOMES = {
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
    if name not in _HOMES:
        raise AttributeError(f"module 'fastmlr' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastmlr.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
