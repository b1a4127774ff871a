"""One column: what kind it is, and its values as numbers or as level codes."""

from __future__ import annotations

import datetime
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data import levels
from fastmlr.data.buffers import from_numpy as from_numpy  # SHIM
from fastmlr.data.levels import Encoded as Encoded  # SHIM
from fastmlr.data.levels import as_label as as_label  # SHIM
from fastmlr.data.levels import label_text as label_text  # SHIM
from fastmlr.errors import DataError
from fastmlr_kernels.columns import STORAGE_TYPES
from fastmlr_kernels.groups import take_words
from fastmlr_kernels.jit import Floats

Column: TypeAlias = "NDArray[Any] | pa.ChunkedArray"
Label: TypeAlias = Any  # SHIM
encode: Any = levels.encode  # SHIM
Kind: TypeAlias = Literal[
    "float64", "float32", "float16", "integer", "boolean", "decimal", "empty",
    "date", "timestamp", "duration", "text", "ordered", "codes",
]  # fmt: skip

CATEGORICAL = ("text", "ordered", "codes")  # codes are text that is mostly numbers, and sort as numbers
READ_IN_PLACE = ("float64", "float32", "integer")
TIME_UNITS = {"date": "days since 1970", "timestamp": "seconds since 1970", "duration": "seconds"}

_KINDS_OF_DTYPES: dict[np.dtype[Any], Kind] = {
    dtype: "integer" if dtype.kind != "f" else "float64" if dtype.itemsize == 8 else "float32"
    for dtype in STORAGE_TYPES
}
_KINDS_OF_TYPES: dict[int, Kind] = {
    **{pa.from_numpy_dtype(dtype).id: kind for dtype, kind in _KINDS_OF_DTYPES.items()},
    **dict.fromkeys((pa.string().id, pa.large_string().id, pa.string_view().id), "text"),
    **dict.fromkeys((make(5).id for make in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)), "decimal"),
    **dict.fromkeys((pa.date32().id, pa.date64().id), "date"),
    **dict.fromkeys((pa.duration("s").id, pa.time32("s").id, pa.time64("us").id), "duration"),
    pa.timestamp("s").id: "timestamp",
    pa.float16().id: "float16",
    pa.bool_().id: "boolean",
    pa.null().id: "empty",
}
STORAGE_OF_TYPE = {pa.from_numpy_dtype(dtype).id: code for code, dtype in enumerate(STORAGE_TYPES)}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400
_LARGE_DICTIONARY = 512  # above this it pays to leave out the levels that a slice does not use


def kind_of_type(name: str, arrow_type: pa.DataType) -> Kind:
    if kind := _KINDS_OF_TYPES.get(arrow_type.id):
        return kind
    if pa.types.is_dictionary(arrow_type):
        kind_of_type(name, arrow_type.value_type)
        return "ordered" if arrow_type.ordered else "text"
    raise DataError(f"Column {name!r} has type {arrow_type}, which is not a number, a time or a category.")


def kind_of(name: str, column: Column) -> Kind:
    return _KINDS_OF_DTYPES[column.dtype] if isinstance(column, np.ndarray) else kind_of_type(name, column.type)


def as_column(name: str, values: Any) -> Column:
    """A NumPy array of plain numbers or else an Arrow column, without a copy where that is possible."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in _KINDS_OF_DTYPES:
        return values
    if isinstance(values, pa.ChunkedArray):
        return values
    library = type(values).__module__.partition(".")[0]
    if library == "pandas" and isinstance(getattr(values, "dtype", None), np.dtype):
        return as_column(name, values.values)
    if np.isscalar(values) or values is None or isinstance(values, datetime.date):
        values, library = [values], ""
    if isinstance(values, dict | set) or getattr(values, "ndim", 1) != 1:
        raise DataError(f"Column {name!r} must be a one-dimensional sequence of values.")
    if library == "pandas" and values.dtype.name.startswith("Sparse"):
        return as_column(name, np.asarray(values))
    try:
        if library == "pandas" and values.dtype.name.startswith(("category", "period", "interval")):
            values = getattr(values, "array", values).astype("category").as_ordered()
            if values.categories.dtype.name.startswith(("interval", "period")):
                values = values.rename_categories(str)
        elif library != "pandas" and hasattr(values, "__arrow_c_stream__"):
            return pa.chunked_array(values)
        elif isinstance(values, np.ndarray):
            values = values.astype(_arrow_dtype(values.dtype), copy=False)
        array = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"Column {name!r} is not all numbers, all times or all text: {error}") from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that Arrow has."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    if dtype.kind in "mM" and (unit := np.datetime_data(dtype)[0]) not in _TICKS_PER_SECOND:
        return np.dtype("M8[D]" if dtype.kind == "M" and unit in ("Y", "M", "W", "D") else f"{dtype.kind}8[s]")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _unpack(array: pa.Array, dtype: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """(values, validity). Array.to_numpy would import pandas."""
    if not len(array):
        return np.empty(0, dtype), None
    validity, data = array.buffers()
    stop = array.offset + len(array)
    values = np.frombuffer(data, dtype, stop)[array.offset :]
    if not array.null_count:
        return values, None
    bits = np.unpackbits(np.frombuffer(validity, np.uint8)[array.offset // 8 : (stop + 7) // 8], bitorder="little")
    return values, bits[array.offset % 8 :][: len(array)].view(np.bool_)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def numbers(name: str, column: Column, expected: Kind) -> Floats:
    """The column as float64, with NaN for null, and times in the unit of the `expected` kind."""
    kind = kind_of(name, column)
    if kind != expected and getattr(column, "null_count", 0) == len(column):
        return np.full(len(column), np.nan)
    same_sort = (kind in TIME_UNITS, kind == "duration") == (expected in TIME_UNITS, expected == "duration")
    if kind in CATEGORICAL or not same_sort:
        found, wanted = (
            "categories" if k in CATEGORICAL else f"{k}s" if k in TIME_UNITS else "numbers" for k in (kind, expected)
        )
        raise DataError(f"Column {name!r} holds {found}, but the model needs {wanted}.")
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    array = _whole(column)
    if kind in TIME_UNITS:
        ticks, valid = _unpack(array, f"i{array.type.byte_width}")
        per_second = _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
        seconds_per_unit = SECONDS_PER_DAY if expected == "date" else 1
        if array.type == pa.date32():
            values = ticks * float(SECONDS_PER_DAY // seconds_per_unit)
        else:  # whole units first, so that the storage unit changes no bit
            whole, rest = np.divmod(ticks, per_second * seconds_per_unit)
            values = whole + rest / (per_second * seconds_per_unit)
    else:
        values, valid = _unpack(array if kind == "float64" else array.cast(pa.float64(), safe=False), np.float64)
    return values if valid is None else np.where(valid, values, np.nan)


def for_taking(column: Column) -> Column:
    """The column in the form that `take` is quickest on."""
    if isinstance(column, np.ndarray):
        return column
    if pa.types.is_string_view(column.type):
        column = column.dictionary_encode()
    try:
        array = _whole(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        array = _whole(column.cast(column.type.value_type))
    if _KINDS_OF_TYPES.get(array.type.id) in READ_IN_PLACE and not array.null_count:
        return _unpack(array, STORAGE_TYPES[STORAGE_OF_TYPE[array.type.id]])[0]
    return pa.chunked_array([array])


def take(column: Column, rows: NDArray[np.int64]) -> Column:
    if isinstance(column, np.ndarray):
        if column.strides != (8,) or column.itemsize != 8:
            return column[rows]
        take_words(column.ctypes.data, rows, taken := np.empty(len(rows), np.int64))
        return taken.view(column.dtype)
    return pa.chunked_array([column.chunk(0).take(from_numpy(rows))])
