"""The errors that fastmlr raises about formulas, data and arguments, and the wording that they share."""

import difflib
import importlib
import inspect
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

# What a terminal obeys rather than shows: the C0 and C1 controls, the line and paragraph separators, and the
# overrides and isolates of writing direction. A lone surrogate cannot be printed at all.
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with each control character, line breaks included, spelled as Python's escape for it."""
    if text.isprintable():
        return text
    return CONTROL_CHARACTERS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


class FastmlrError(ValueError):
    """Bad input. The message names the column, row, level or term at fault.

    Args:
        message: What is wrong. Control characters in it are escaped, so it is safe to print.

    Example:
        >>> import fastmlr as fm
        >>> try:
        ...     fm.lm("claim_cost ~ power", "examples/motor.csv", missing="skip")
        ... except fm.FastmlrError as error:
        ...     print("missing must be one of" in str(error))
        True
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(str(message)))


class FormulaError(FastmlrError):
    """A formula, term, condition or hypothesis that cannot be read.

    Example:
        >>> import fastmlr as fm
        >>> try:
        ...     fm.lm("claim_cost ~ Power", "examples/motor.csv")
        ... except fm.FormulaError as error:
        ...     print(error)
        The data has no column 'Power'. Did you mean power?
    """


class DataError(FastmlrError):
    """Data that cannot be fitted or predicted from.

    Example:
        >>> import fastmlr as fm
        >>> try:
        ...     fm.lm("y ~ x", {"y": [1.0, 2.0, 4.0], "x": [1.0, 2.0, float("inf")]})
        ... except fm.DataError as error:
        ...     print("'x'" in str(error))
        True
    """


class RowsUnavailableError(DataError):
    """The fit's rows are needed again, but they are gone or have changed.

    Example:
        >>> import pathlib, tempfile
        >>> import fastmlr as fm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "model.json")
        ...     fm.lm("claim_cost ~ power", "examples/motor.csv").save(path)
        ...     loaded = fm.load(path)
        >>> try:
        ...     loaded.residuals()
        ... except fm.RowsUnavailableError:
        ...     print("A saved model has no rows.")
        A saved model has no rows.
    """


class MissingExtraError(FastmlrError, ImportError):
    """An optional dependency is not installed."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short if there are many."""
    quoted = [repr(name) for name in names]
    shown = ", ".join(quoted[:most])
    if len(quoted) > most:
        return f"{shown} and {len(quoted) - most:,} more"
    return shown


def closest(name: str, known: Sequence[str]) -> str | None:
    """The known name that was probably meant."""
    by_folded = {candidate.casefold().strip(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.7)
    if not matches:
        return None
    return by_folded[matches[0]]


def require_choice(argument: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise FastmlrError(f"{argument} must be one of {listing(choices)}, not {value!r}.")


def require_count(argument: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise FastmlrError(f"{argument} must be a whole number of at least {least}, not {value!r}.")


def require_probability(argument: str, value: float) -> None:
    try:
        is_probability = bool(0 < value < 1)
    except (TypeError, ValueError):  # not a number, or several
        is_probability = False
    if not is_probability:
        raise FastmlrError(f"{argument} must lie between 0 and 1, not {value!r}.")


def import_extra(module: str, extra: str) -> Any:
    """Import a module that only an optional extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}. In fastmlr's folder, run: pip install '.[{extra}]' (the extra fastmlr[{extra}])"
        ) from None


def warn(message: str) -> None:
    """Warn at the caller's own line, however deep in the library this is."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastmlr."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
