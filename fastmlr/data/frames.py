"""Tables in memory. Their owner may change them at any time, so each scan reads their values afresh."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch, MatrixBatch
from fastmlr.data.columns import Column, as_column
from fastmlr.data.schemas import kind_of_field, pandas_notes
from fastmlr.data.sources import IN_MEMORY, NO_LABELS, Scan, Source, places_of
from fastmlr.errors import DataError
from fastmlr_kernels.columns import STORAGE_TYPES

_PLAIN_DTYPES = frozenset(STORAGE_TYPES)


def require_same_index(inputs: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose indexes differ: pandas would pair their rows by label, and a fit by position."""
    first = None
    for name, values in inputs.items():
        if type(values) is np.ndarray or not hasattr(values, "iloc") or hasattr(values, "dask"):
            continue
        if first is None:
            first = name
        elif not values.index.equals(inputs[first].index):
            raise DataError(
                f"The pandas index of {name!r} differs from that of {first!r}, so their rows may not correspond. "
                "Align them with .loc or .reindex, or use .to_numpy() to pair them by position."
            )


def _lengths_differ(names_by_length: Mapping[int, str]) -> DataError:
    lengths = ", ".join(f"{name!r} has {length:,}" for length, name in names_by_length.items())
    return DataError(f"The columns differ in their number of rows: {lengths}.")


def _common_length(columns: Mapping[str, Any]) -> int:
    names_by_length = {len(column): name for name, column in columns.items()}
    if len(names_by_length) > 1:
        raise _lengths_differ(names_by_length)
    return next(iter(names_by_length), 0)


class FrameSource(Source):
    """A dict of columns."""

    traits = IN_MEMORY

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self._columns = columns
        self.names = tuple(map(str, columns))

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        keys = list(self._columns)
        places = places_of(names, tuple(map(str, keys)))
        given = {name: self._columns[keys[place]] for name, place in places.items()}
        require_same_index(given)
        columns = {name: as_column(name, values) for name, values in given.items()}
        if columns or not keys:
            n_rows = _common_length(columns)
        else:
            first = self._columns[keys[0]]
            n_rows = len(first) if hasattr(first, "__len__") and not isinstance(first, str) else 1
        batch = Batch(columns, n_rows)
        return batch.kinds(names), (batch,)


class PandasSource(Source):
    """A pandas frame. The named levels of its index count as columns, outside `.`."""

    traits = IN_MEMORY

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._columns = frame.columns
        self._keys = frame.columns.tolist()
        own = tuple(map(str, self._keys))
        self.index = tuple(self._index_levels(own))
        self.names = own + self.index

    def _index_levels(self, own: tuple[str, ...]) -> dict[str, int]:
        levels = {}
        for level, name in enumerate(self._frame.index.names):
            if name is not None and str(name) not in own:
                levels[str(name)] = level
        return levels

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        frame = self._frame
        keys = self._keys
        if frame.columns is not self._columns:  # listing them again would take a twentieth of a small prediction
            keys = frame.columns.tolist()
        own = tuple(map(str, keys))
        levels = self._index_levels(own)
        columns = {}
        for name, place in places_of(names, (*own, *levels)).items():
            if name in levels:
                columns[name] = as_column(name, frame.index.get_level_values(levels[name]))
            else:
                columns[name] = as_column(name, frame[keys[place]])
        batch = Batch(columns, len(frame))
        return batch.kinds(names), (batch,)


class PolarsSource(Source):
    traits = IN_MEMORY

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = tuple(frame.columns)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, tuple(self._frame.columns))
        batch = Batch({name: as_column(name, self._frame.get_column(name)) for name in names}, len(self._frame))
        return batch.kinds(names), (batch,)


class TableSource(Source):
    """An Arrow table or record batch. Its buffers may be those of NumPy arrays, so even it can change."""

    traits = IN_MEMORY

    def __init__(self, table: Any) -> None:
        self._table = table
        self._schema = table.schema
        self._notes = pandas_notes(self._schema)
        self.names = tuple(self._schema.names)
        self.index = self._notes.index_columns
        self._scans: dict[tuple[str, ...], Scan] = {}

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        """The buffers never move, so the last scan is kept, unless it had to copy some."""
        found = self._scans.get(names)
        if found is not None:
            return found
        places = places_of(names, self.names)
        own = [self._table.column(place) for place in places.values()]
        columns = dict(zip(places, map(as_column, places, own), strict=True))
        batch = Batch(columns, self._table.num_rows)
        if self._notes.was_made_by_pandas:
            kinds = tuple([kind_of_field(self._schema.field(place), self._notes) for place in places.values()])
        else:
            kinds = batch.kinds(names)
        if all(map(operator.is_, columns.values(), own)):
            self._scans = {names: (kinds, (batch,))}
        return kinds, (batch,)


class MatrixSource(Source):
    """A two-dimensional array of plain numbers, beside some other columns."""

    traits = IN_MEMORY

    def __init__(self, matrix: Any, names: tuple[str, ...], others: Mapping[str, Column]) -> None:
        self._matrix = matrix
        self._places = places_of(names, names)
        self._others = others
        self.matrix_names = names
        self.names = (*names, *others)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        matrix = self._matrix
        if matrix.shape[1:] != (len(self._places),) or matrix.dtype not in _PLAIN_DTYPES:
            raise DataError(f"X has changed: it now holds {matrix.dtype} in the shape {matrix.shape}.")
        places_of(names, self.names)
        others = {}
        for name, values in self._others.items():
            others[name] = as_column(name, values)
            if len(others[name]) != len(matrix):
                raise _lengths_differ({len(matrix): "X", len(others[name]): name})
        batch = MatrixBatch(matrix, self._places, others)
        return batch.kinds(names), (batch,)


def matrix_source(matrix: Any, names: tuple[str, ...], others: Mapping[str, Column]) -> Source:
    if type(matrix) is np.ndarray and matrix.dtype in _PLAIN_DTYPES:
        return MatrixSource(matrix, names, others)
    columns = {name: matrix[:, place] for name, place in places_of(names, names).items()}
    return FrameSource({**columns, **others})
