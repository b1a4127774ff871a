"""Rows in memory, and where the kernels find their buffers."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.columns import READ_IN_PLACE, STORAGE_OF_TYPE, Column, Kind, kind_of, numbers
from fastmlr.errors import DataError
from fastmlr_kernels.chunks import list_pieces
from fastmlr_kernels.columns import ADDRESS, ITEM_SIZES, PIECE_FIELDS, STORAGE_TYPES
from fastmlr_kernels.jit import Floats, Ints

_STORAGE_OF_DTYPE = {dtype: code for code, dtype in enumerate(STORAGE_TYPES)}
_CAPSULE_POINTER_TYPE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_capsule_pointer = _CAPSULE_POINTER_TYPE(("PyCapsule_GetPointer", ctypes.pythonapi))


def _array_piece(array: NDArray[Any], first_row: int) -> tuple[int, ...]:
    """The values of PIECE_FIELDS. A plain tuple, because a small fit feels a named one for each column."""
    stride = array.strides[0]
    stop = first_row + len(array)
    address = array.ctypes.data - first_row * stride
    return stop, address, stride, _STORAGE_OF_DTYPE[array.dtype], 0, 0


def _chunk_piece(column: pa.ChunkedArray, first_row: int) -> tuple[int, ...]:
    """As `_array_piece`, for a column of one chunk."""
    array = column.chunk(0)
    validity, values = array.buffers()
    storage = STORAGE_OF_TYPE[array.type.id]
    size = ITEM_SIZES[storage]
    offset = array.offset - first_row
    validity_address = validity.address if array.null_count else 0
    return first_row + len(array), values.address + offset * size, size, storage, validity_address, offset


def find_pieces(columns: Sequence[Column], first_row: int = 0) -> tuple[Ints, list[int]]:
    """The kernels' table of pieces for columns of plain numbers, and where in it each column starts.

    The table holds bare addresses, so the caller keeps the columns alive.
    """
    heads = []
    count = 0
    for column in columns:
        heads.append(count)
        count += 1 if isinstance(column, np.ndarray) else column.num_chunks
    pieces = np.empty((count, len(PIECE_FIELDS)), np.int64)
    for head, column in zip(heads, columns, strict=True):
        if isinstance(column, np.ndarray):
            pieces[head] = _array_piece(column, first_row)
            continue
        if column.num_chunks == 1 and len(column):
            pieces[head] = _chunk_piece(column, first_row)
            continue
        capsule = column.__arrow_c_stream__()
        stream = _capsule_pointer(capsule, b"arrow_array_stream")
        own_pieces = pieces[head : head + column.num_chunks]
        error = list_pieces(stream, STORAGE_OF_TYPE[column.type.id], first_row, own_pieces)
        if error:
            raise DataError("Arrow could not export a column's buffers.")
    return pieces, heads


class Pieces(NamedTuple):
    """What `find_pieces` gives, with any converted columns that it points into."""

    table: Ints
    heads: list[int]
    converted: Sequence[Floats] = ()


class _LastPieces(dict[tuple[str, ...], Pieces]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a batch has other addresses."""
        return _LastPieces, ()


class Batch:
    """Some rows of the columns that a model needs, which come after `n_skipped` rows that were passed over."""

    __slots__ = ("_columns", "_last_pieces", "n_rows", "n_skipped")

    def __init__(self, columns: Mapping[str, Column], n_rows: int, n_skipped: int = 0) -> None:
        self._columns = columns
        self._last_pieces = _LastPieces()
        self.n_rows = n_rows
        self.n_skipped = n_skipped

    def column(self, name: str) -> Column:
        return self._columns[name]

    def part_of_column(self, name: str, start: int, stop: int) -> Column:
        column = self.column(name)
        return column if start == 0 and stop == len(column) else column[start:stop]

    def kinds(self, names: tuple[str, ...]) -> tuple[Kind, ...]:
        return tuple([kind_of(name, self._columns[name]) for name in names])

    def with_columns(self, columns: Mapping[str, Column]) -> Batch:
        """The same rows, with these columns added or replaced."""
        return Batch({**self._columns, **columns}, self.n_rows, self.n_skipped)

    def pieces(self, names: tuple[str, ...]) -> Pieces:
        """`find_pieces` for columns that the model reads as plain numbers. The result is not to be modified."""
        found = self._last_pieces.get(names)
        if found is not None:
            return found
        columns = []
        converted = []
        for name in names:
            column = self.column(name)
            if len(column) != self.n_rows:  # a kernel would read past its end
                raise DataError(f"Column {name!r} has {len(column):,} rows, but the others have {self.n_rows:,}.")
            if kind_of(name, column) not in READ_IN_PLACE:
                column = numbers(name, column, "float64")
                converted.append(column)
            columns.append(column)
        found = Pieces(*find_pieces(columns), converted)
        if not converted:
            self._last_pieces = _LastPieces({names: found})
        return found


class MatrixBatch(Batch):
    """The columns of a two-dimensional array, beside some others. No object is made for each column."""

    __slots__ = ("_matrix", "_places")

    def __init__(self, matrix: NDArray[Any], places: Mapping[str, int], others: Mapping[str, Column]) -> None:
        super().__init__(others, len(matrix))
        self._matrix = matrix
        self._places = places

    def column(self, name: str) -> Column:
        if name in self._places:
            return self._matrix[:, self._places[name]]
        return self._columns[name]

    def kinds(self, names: tuple[str, ...]) -> tuple[Kind, ...]:
        kinds = [kind_of("X", self._matrix)] * len(names)
        for name, column in self._columns.items():
            if name in names:
                kinds[names.index(name)] = kind_of(name, column)
        return tuple(kinds)

    def with_columns(self, columns: Mapping[str, Column]) -> Batch:
        places = {name: place for name, place in self._places.items() if name not in columns}
        return MatrixBatch(self._matrix, places, {**self._columns, **columns})

    def pieces(self, names: tuple[str, ...]) -> Pieces:
        for column in self._columns.values():
            if not isinstance(column, np.ndarray) or len(column) != self.n_rows:
                return super().pieces(names)
        first_column = _array_piece(self._matrix, 0)
        address = first_column[ADDRESS]
        gap = self._matrix.strides[1]
        places = self._places
        pieces = np.empty((len(names), len(PIECE_FIELDS)), np.int64)
        pieces[:] = first_column
        pieces[:, ADDRESS] = [address + gap * places.get(name, 0) for name in names]
        for name, column in self._columns.items():
            if name in names and name not in places:
                pieces[names.index(name)] = _array_piece(column, 0)
        return Pieces(pieces, list(range(len(names))))
