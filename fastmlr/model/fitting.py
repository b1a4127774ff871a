"""`lm` and `lm_fit`."""

from __future__ import annotations

import functools
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastmlr.data.columns import Label, as_column
from fastmlr.data.opening import open_source
from fastmlr.data.sources import FrameSource, Source, matrix_source
from fastmlr.design.formula import Formula, additive_formula, parse_formula
from fastmlr.errors import DataError, FastmlrError, FormulaError, require_choice, require_count
from fastmlr.model.fit import Fit
from fastmlr.solve.rows import Rows
from fastmlr.solve.sample import Sample, Settings, take_sample


def settings_from(missing: str, method: str, threads: int | None) -> Settings:
    require_choice("missing", missing, ("drop", "raise"))
    require_choice("method", method, ("auto", "cholesky", "qr"))
    if threads is not None:
        require_count("threads", threads)
    return Settings(method, missing == "drop", threads)


def require_formula(formula: object, weights: object) -> None:
    if not isinstance(formula, str):
        raise FormulaError(f"The formula comes first, as a string such as 'y ~ x', not a {type(formula).__name__}.")
    if not (weights is None or isinstance(weights, str)):
        raise FastmlrError(f"weights must be the name of a column of the data, not a {type(weights).__name__}.")


def _refuse_row_names(sample: Sample) -> None:
    """A column that `.` brought in, and that only names the rows, would fit them perfectly."""
    formula, n_rows = sample.design.formula, sample.cross.n_rows
    for variable, levels in sample.levels.items():
        if variable in formula.dotted and sample.cross.n_used >= 6 and len(levels) > 0.9 * sample.cross.n_used:
            raise DataError(
                f"Column {variable.label!r} has a different value in nearly every one of the {n_rows:,} rows, so it "
                f"cannot predict. Leave it out, as in {formula.response.text} ~ . - {variable.text}"
            )


def _warn_of_look_alikes(sample: Sample) -> None:
    """In a typed file, "Coast", "coast" and "Coast." are more often slips than three levels."""
    for variable, levels in sample.levels.items():
        seen: dict[str, Label] = {}
        for level in levels:
            plain = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".").split())
            if len(plain) > 2 and (first := seen.setdefault(plain, level)) != level:
                warnings.warn(
                    f"{variable.label!r} has both {first!r} and {level!r}, which count as different levels.",
                    stacklevel=4,
                )
                break


def fit_source(formula: Formula, weights: str | None, source: Source, settings: Settings) -> Fit:
    sample = take_sample(formula, weights, Rows((source,)), settings)
    if sample.design.categoricals:
        _refuse_row_names(sample)
        if source.is_text:
            _warn_of_look_alikes(sample)
    return Fit(sample, formula, sample.factor)


def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fit:
    """Fit a linear model by least squares.

    Args:
        formula: Such as "log(claim) ~ age * region + poly(power, 2)".
        data: An Arrow, pandas or polars table, a dict of columns, an Arrow stream, a Dask DataFrame, or
            the path of a file, glob or folder.
        weights: The name of a column of precision weights. A row whose weight is 0 is dropped.
        missing: "drop" leaves out incomplete rows; "raise" refuses them.
        method: "qr" works in doubled precision. "cholesky" is faster, and raises unless it can promise
            ten digits. "auto" chooses.
        threads: How many to use; by default, one for each core. The result is the same to the bit.
        client: A distributed.Client, whose workers then read the files or the DataFrame's partitions.
    """
    require_formula(formula, weights)
    settings, source = settings_from(missing, method, threads), open_source(data, client)
    return fit_source(parse_formula(formula, source.names, (weights, *source.index)), weights, source, settings)


@functools.lru_cache(maxsize=64)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{k}" for k in range(count))


def _unused(name: str, taken: tuple[str, ...]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _vector(name: str, values: Any) -> Any:
    is_one_column = getattr(values, "shape", ())[1:] == (1,)
    return as_column(name, np.asanyarray(values)[:, 0] if is_one_column else values)


def lm_fit(
    X: Any,
    y: Any,
    *,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    weights: Any = None,
    missing: str = "drop",
    method: str = "auto",
    threads: int | None = None,
) -> Fit:
    """Fit y on the columns of X, which is read where it lies, in either memory order.

    Args:
        X: A two-dimensional array, a single column, or a data frame.
        y: One value for each row.
        names: One for each column of X; by default a frame's own, or x0, x1, ...
        intercept: Whether to fit one. X should not have a column of ones.
        weights: One precision weight for each row.
        missing, method, threads: As for `lm`.
    """
    settings, frame = settings_from(missing, method, threads), None
    if hasattr(X, "columns"):
        frame = open_source(X)
        own_names = frame.names
    else:
        X = _matrix(X)
        own_names = _default_names(X.shape[1])
    names = own_names if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(names) != len(own_names):
        raise DataError(f"There are {len(names):,} names for the {len(own_names):,} columns of X.")
    response, weights_name = _unused("y", names), None if weights is None else _unused("weights", names)
    others = {response: _vector("y", y)}
    if weights_name is not None:
        others[weights_name] = _vector("weights", weights)
    if frame is None:
        source = matrix_source(X, names, others)
    else:
        (batch,) = frame.scan(own_names)[1]
        source = FrameSource(dict(zip(names, map(batch.column, own_names), strict=True)) | others)
    return fit_source(additive_formula(response, names, bool(intercept)), weights_name, source, settings)


def _matrix(X: Any) -> Any:
    try:
        matrix = np.asarray(X) if isinstance(X, np.matrix) else np.asanyarray(X)
    except ValueError:
        raise DataError("The rows of X differ in length.") from None
    if matrix.ndim not in (1, 2) or matrix.dtype.kind in "US":
        raise DataError(f"X must be a two-dimensional array of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix
