"""Rows in memory, and where the kernels find their buffers."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlr.data.columns import READ_IN_PLACE, STORAGE_OF_TYPE, Column, Kind, kind_of, numbers
from fastmlr.errors import DataError
from fastmlr_kernels.chunks import list_pieces
from fastmlr_kernels.columns import PIECE_FIELDS, STORAGE_TYPES
from fastmlr_kernels.jit import Ints

_STORAGE_OF_DTYPE = {dtype: code for code, dtype in enumerate(STORAGE_TYPES)}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _array_piece(array: NDArray[Any], first_row: int) -> tuple[int, ...]:
    stride = array.strides[0]
    address = array.ctypes.data - first_row * stride
    return first_row + len(array), address, stride, _STORAGE_OF_DTYPE[array.dtype], 0, 0


def find_pieces(columns: Sequence[Column], first_row: int = 0) -> tuple[Ints, list[int]]:
    """The kernels' table of pieces for columns of plain numbers, and where in it each column starts.

    The table holds bare addresses, so the caller keeps the columns alive.
    """
    heads, count = [], 0
    for column in columns:
        heads.append(count)
        count += 1 if isinstance(column, np.ndarray) else column.num_chunks
    pieces = np.empty((count, len(PIECE_FIELDS)), np.int64)
    for head, column in zip(heads, columns, strict=True):
        if isinstance(column, np.ndarray):
            pieces[head] = _array_piece(column, first_row)
            continue
        capsule = column.__arrow_c_stream__()
        stream, storage = _capsule_pointer(capsule, b"arrow_array_stream"), STORAGE_OF_TYPE[column.type.id]
        if list_pieces(stream, storage, first_row, pieces[head : head + column.num_chunks]):
            raise DataError("Arrow could not export a column's buffers.")
    return pieces, heads


class Batch:
    """Some rows of the columns that a model needs."""

    __slots__ = ("_columns", "_converted", "n_rows")

    def __init__(self, columns: Mapping[str, Column], n_rows: int) -> None:
        self._columns, self.n_rows = columns, n_rows
        self._converted: list[list[Column]] = []

    def column(self, name: str) -> Column:
        return self._columns[name]

    def kinds(self, names: tuple[str, ...]) -> tuple[Kind, ...]:
        return tuple([kind_of(name, self._columns[name]) for name in names])

    def pieces(self, names: tuple[str, ...]) -> tuple[Ints, list[int]]:
        """`find_pieces` for columns that the model reads as plain numbers."""
        columns = [self.column(name) for name in names]
        for k, name in enumerate(names):
            if kind_of(name, columns[k]) not in READ_IN_PLACE:
                columns[k] = numbers(name, columns[k], "float64")
        self._converted.append(columns)
        return find_pieces(columns)


class MatrixBatch(Batch):
    """The columns of a two-dimensional array, beside some others. No object is made for each column."""

    __slots__ = ("_matrix", "_places")

    def __init__(self, matrix: NDArray[Any], places: Mapping[str, int], others: Mapping[str, Column]) -> None:
        super().__init__(others, len(matrix))
        self._matrix, self._places = matrix, places

    def column(self, name: str) -> Column:
        return self._matrix[:, self._places[name]] if name in self._places else self._columns[name]

    def kinds(self, names: tuple[str, ...]) -> tuple[Kind, ...]:
        shared, others = kind_of("X", self._matrix), self._columns
        return tuple([kind_of(name, others[name]) if name in others else shared for name in names])

    def pieces(self, names: tuple[str, ...]) -> tuple[Ints, list[int]]:
        if not all(isinstance(column, np.ndarray) for column in self._columns.values()):
            return super().pieces(names)
        stop, address, *rest = _array_piece(self._matrix, 0)
        gap, fields = self._matrix.strides[1], list[int]()
        for name in names:
            if name in self._places:
                fields += (stop, address + gap * self._places[name], *rest)
            else:
                fields += _array_piece(self._columns[name], 0)
        return np.array(fields, np.int64).reshape(-1, len(PIECE_FIELDS)), list(range(len(names)))
