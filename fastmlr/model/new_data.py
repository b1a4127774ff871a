"""What may be given as new rows, and their weights."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from typing import Any, Protocol

import numpy as np

from fastmlr.data.columns import as_column, numbers
from fastmlr.data.frames import FrameSource, MatrixSource, matrix_source
from fastmlr.data.opening import is_list_of_paths, open_source
from fastmlr.data.sources import Source
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.formula import parse_expression
from fastmlr.design.functions import columns_of
from fastmlr.design.nodes import Node
from fastmlr.design.rules import RowRules
from fastmlr.errors import DataError
from fastmlr.model.model import Model
from fastmlr_kernels.jit import Floats


def _is_records(new: Any) -> bool:
    return isinstance(new, list | tuple) and len(new) > 0 and all(isinstance(row, Mapping) for row in new)


def table_source(new: Any) -> Source:
    """New rows whose columns have names."""
    if isinstance(new, dict):
        return FrameSource(_with_scalars_repeated(new))
    if _is_records(new):
        return _of_records(new)
    return open_source(new)


def new_source(model: Model, new: Any) -> Source:
    if isinstance(new, np.ndarray) and new.dtype.names is None:
        return _of_matrix(model, new)
    if isinstance(new, list | tuple) and not is_list_of_paths(new) and not _is_records(new):
        return _of_matrix(model, new)
    if type(new).__name__ == "Series" and not hasattr(new, "dask"):
        return _of_series(model, new)
    return table_source(new)


def is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0


def _with_scalars_repeated(columns: dict[Any, Any]) -> dict[Any, Any]:
    lengths = [len(values) for values in columns.values() if not is_scalar(values)]
    if len(lengths) in (0, len(columns)):
        return columns
    return {name: [values] * max(lengths) if is_scalar(values) else values for name, values in columns.items()}


def _of_records(rows: Any) -> Source:
    """A name that a row lacks is missing there."""
    names = dict.fromkeys(name for row in rows for name in row)
    return FrameSource({name: [row.get(name) for row in rows] for name in names})


def _of_series(model: Model, series: Any) -> Source:
    """A row, if its index names a column of the model; or else the model's one column."""
    needed = columns_of(*model.formula.predictors, *model.formula.absorbed_as_factors)
    scope = model.sample.design.columns
    is_named_as_needed = needed == (str(series.name),)
    if hasattr(series, "iloc") and not is_named_as_needed and not set(needed).isdisjoint(map(str, series.index)):
        return _of_records([series.to_dict()])
    if len(needed) == 1 and (is_named_as_needed or str(series.name) not in scope):
        return FrameSource({needed[0]: series})
    return FrameSource({series.name: series})  # its scan will name what is lacking


def scope_columns(model: Model) -> tuple[str, ...]:
    return columns_of(*model.sample.design.formula.predictors, *model.formula.absorbed_as_factors)


def _of_matrix(model: Model, new: Any) -> Source:
    """It has a column for each of the scope's, or each of the model's."""
    try:
        matrix = np.asanyarray(new)
    except ValueError:
        raise DataError("The new rows differ in length.") from None
    all_columns = scope_columns(model)
    own_columns = columns_of(*model.formula.predictors, *model.formula.absorbed_as_factors)
    if matrix.ndim == 1:
        matrix = matrix[:, None] if len(all_columns) == 1 else matrix[None, :]
    layouts = [all_columns, own_columns]
    for source in model.sample.rows.sources[:1]:
        if isinstance(source, MatrixSource):  # a screened scope is fitted on only some of its matrix
            layouts.append(source.matrix_names)
    for names in layouts:
        if matrix.ndim == 2 and matrix.shape[1] == len(names):
            return matrix_source(matrix, names, {})
    raise DataError(f"The new rows have shape {np.shape(new)}, but the model was fitted on {len(all_columns)} columns.")


class NewSlice(Protocol):
    """Some consecutive new rows."""

    @property
    def first_position(self) -> int: ...

    def evaluator(self) -> Evaluator: ...


class NewWeights:
    """The weights of new rows: an expression of their columns, one number for all, or a number for each."""

    def __init__(self, fitted: RowRules, given: Any, source: Source) -> None:
        self._expression: Node | None = None
        self._numbers = np.array([1.0])
        if isinstance(given, str):
            self._expression = parse_expression(given, source.names, "weights")
        elif given is not None:
            array = np.array([given]) if np.isscalar(given) else given
            self._numbers = numbers("weights", as_column("weights", array), "float64")
        else:
            self._expression = fitted.weights
        self.columns = () if self._expression is None else columns_of(self._expression)
        for name in self.columns:
            if name not in source.names:
                raise DataError(
                    f"The fit is weighted, so this needs each new row's weight: add the column {name!r} to the new "
                    "data, or pass weights=."
                )

    def of(self, values: NewSlice, n_rows: int) -> Floats:
        """For one slice. Where too few were given they are NaN, until `require_length` can give both counts."""
        first = values.first_position
        if self._expression is not None:
            weights = np.atleast_1d(values.evaluator().columns(self._expression)[0])
        elif len(self._numbers) == 1:
            weights = self._numbers
        elif first + n_rows <= len(self._numbers):
            weights = self._numbers[first : first + n_rows]
        else:
            weights = np.full(1, np.nan)
        (negative,) = (weights < 0).nonzero()
        if len(negative):
            raise DataError(f"The weight is negative in row {first + negative[0]} (counting from 0).")
        return weights

    def require_length(self, n_rows: int) -> None:
        if len(self._numbers) not in (1, n_rows):
            raise DataError(f"There are {len(self._numbers):,} weights for {n_rows:,} new rows.")
