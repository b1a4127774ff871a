"""A matrix X and its vectors, as a source with named columns."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.frames import FrameSource, matrix_source, require_same_index
from fastmlr.data.opening import open_source
from fastmlr.data.sources import Source
from fastmlr.data.views import whole_columns
from fastmlr.design.nodes import column_node
from fastmlr.design.rules import RowRules
from fastmlr.errors import DataError
from fastmlr.model.problem import as_vector, unused_name


class Arrays(NamedTuple):
    source: Source
    names: tuple[str, ...]  # of X's columns
    response: str
    rules: RowRules


@functools.lru_cache(maxsize=64)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{k}" for k in range(count))


def _as_matrix(X: Any) -> Any:
    try:
        matrix = np.asarray(X) if isinstance(X, np.matrix) else np.asanyarray(X)
    except ValueError:
        raise DataError("The rows of X differ in length.") from None
    if matrix.ndim not in (1, 2) or matrix.dtype.kind in "US":
        raise DataError(f"X must be a two-dimensional array of numbers, not {matrix.dtype} of shape {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _names_for(names: Iterable[str] | None, own_names: tuple[str, ...]) -> tuple[str, ...]:
    if names is None:
        return own_names
    given = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(given) != len(own_names):
        raise DataError(f"There are {len(given):,} names for the {len(own_names):,} columns of X.")
    return given


@functools.lru_cache(maxsize=64)
def _roles(names: tuple[str, ...], roles: tuple[str, ...]) -> tuple[dict[str, str], RowRules]:
    """The column of y and of any weights and frequencies, and the rules that use those."""
    name_of = {role: unused_name(role, names) for role in roles}
    return name_of, RowRules(**{role: column_node(name) for role, name in name_of.items() if role != "y"})


def read_arrays(X: Any, y: Any, names: Iterable[str] | None, weights: Any, frequencies: Any) -> Arrays:
    vectors = {"y": y}
    if weights is not None:
        vectors["weights"] = weights
    if frequencies is not None:
        vectors["frequencies"] = frequencies
    require_same_index({"X": X, **vectors})

    frame = None
    if hasattr(type(X), "columns"):  # asking a LazyFrame itself would make it warn
        frame = open_source(X)
        own_names = tuple(name for name in frame.names if name not in frame.index)
    else:
        X = _as_matrix(X)
        own_names = _default_names(X.shape[1])
    names = _names_for(names, own_names)
    name_of, rules = _roles(names, tuple(vectors))

    others = {}
    for role, values in vectors.items():
        others[name_of[role]] = as_vector(role, values)
    if frame is None:
        source = matrix_source(X, names, others)
    else:
        columns = whole_columns(frame, own_names)
        source = FrameSource(dict(zip(names, columns, strict=True)) | others)
    return Arrays(source, names, name_of["y"], rules)
