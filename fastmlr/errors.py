"""The errors that fastmlr raises about formulas, data and arguments."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from typing import Any


class FastmlrError(ValueError):
    """Bad input. The message names the column, row, level or term at fault."""


class FormulaError(FastmlrError):
    """A formula, term or hypothesis that cannot be read."""


class DataError(FastmlrError):
    """Data that cannot be fitted or predicted from."""


class RowsUnavailableError(DataError):
    """The fit's rows are needed again, but they are gone or have changed."""


class MissingExtraError(FastmlrError, ImportError):
    """An optional dependency is not installed."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short if there are many."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def closest(name: str, known: Sequence[str]) -> str | None:
    """The known name that was probably meant."""
    by_folded = {candidate.casefold().strip(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None


def require_choice(argument: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise FastmlrError(f"{argument} must be one of {listing(choices)}, not {value!r}.")


def require_count(argument: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise FastmlrError(f"{argument} must be a whole number of at least {least}, not {value!r}.")


def require_probability(argument: str, value: float) -> None:
    if isinstance(value, str) or value is None or not 0 < value < 1:
        raise FastmlrError(f"{argument} must lie between 0 and 1, not {value!r}.")


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}. In fastmlr's folder, run: pip install '.[{extra}]' (the extra fastmlr[{extra}])"
        ) from None
