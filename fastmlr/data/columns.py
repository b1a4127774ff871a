"""One column: what kind it is, and its values as numbers."""

from __future__ import annotations

import datetime
import decimal
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.buffers import from_numpy, stored_values, whole, with_nan_for_null
from fastmlr.data.conversions import SECONDS_PER_DAY, TICKS_PER_SECOND, decimals_as_floats, times_as_floats
from fastmlr.data.labels import as_label, key_column, sort_key
from fastmlr.data.rare_types import as_common, common_type
from fastmlr.errors import DataError
from fastmlr_kernels.columns import STORAGE_TYPES
from fastmlr_kernels.jit import Floats
from fastmlr_kernels.sorting import take_words

Column: TypeAlias = "NDArray[Any] | pa.ChunkedArray"
Kind: TypeAlias = Literal[
    "float64", "float32", "float16", "integer", "boolean", "decimal", "empty",
    "date", "timestamp", "duration", "text", "ordered", "codes",
]  # fmt: skip

CATEGORICAL = ("text", "ordered", "codes")  # codes are text whose levels are the numbers or dates that it spells
READ_IN_PLACE = ("float64", "float32", "integer")
TIME_UNITS = {"date": "days since 1970", "timestamp": "seconds since 1970", "duration": "seconds"}
STORAGE_OF_TYPE = {pa.from_numpy_dtype(dtype).id: code for code, dtype in enumerate(STORAGE_TYPES)}

_OTHER_SCALARS = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)
_KINDS_OF_DTYPES: dict[np.dtype[Any], Kind] = {
    **dict.fromkeys(STORAGE_TYPES, "integer"),
    np.dtype(np.float64): "float64",
    np.dtype(np.float32): "float32",
}
_EXAMPLES_OF_KINDS: dict[Kind, list[pa.DataType]] = {
    "text": [pa.string(), pa.large_string(), pa.string_view()],
    "decimal": [pa.decimal32(5), pa.decimal64(5), pa.decimal128(5), pa.decimal256(5)],
    "date": [pa.date32(), pa.date64()],
    "timestamp": [pa.timestamp("s")],
    "duration": [pa.duration("s"), pa.time32("s"), pa.time64("us")],
    "float16": [pa.float16()],
    "boolean": [pa.bool_()],
    "empty": [pa.null()],
}
_KINDS_OF_TYPES: dict[int, Kind] = {
    **{pa.from_numpy_dtype(dtype).id: kind for dtype, kind in _KINDS_OF_DTYPES.items()},
    **{example.id: kind for kind, examples in _EXAMPLES_OF_KINDS.items() for example in examples},
}


def kind_of_type(name: str, arrow_type: pa.DataType) -> Kind:
    kind = _KINDS_OF_TYPES.get(arrow_type.id)
    if kind is not None:
        return kind
    common = common_type(arrow_type)
    if common != arrow_type:
        return kind_of_type(name, common)
    if not pa.types.is_dictionary(arrow_type):
        raise DataError(f"Column {name!r} has type {arrow_type}, which is not a number, a time or a category.")
    kind_of_type(name, arrow_type.value_type)
    return "ordered" if arrow_type.ordered else "text"


def kind_of(name: str, column: Column) -> Kind:
    if isinstance(column, np.ndarray):
        return _KINDS_OF_DTYPES[column.dtype]
    return kind_of_type(name, column.type)


def family_of(kind: Kind) -> str:
    """What a message calls such values. One column can stand for another only within a family."""
    if kind in CATEGORICAL:
        return "categories"
    if kind in ("date", "timestamp"):
        return "dates or timestamps"
    if kind == "duration":
        return "durations"
    return "numbers"


def as_column(name: str, values: Any) -> Column:
    """A NumPy array of plain numbers or else an Arrow column, without a copy where that is possible."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in _KINDS_OF_DTYPES:
        return values
    if isinstance(values, pa.ChunkedArray):
        return as_common(name, values)
    library = type(values).__module__.partition(".")[0]
    if library == "pandas" and isinstance(getattr(values, "dtype", None), np.dtype):
        return as_column(name, values.values)
    if library == "polars" and _is_one_plain_chunk(values):
        return values.to_numpy()
    if np.isscalar(values) or values is None or isinstance(values, _OTHER_SCALARS):
        return as_column(name, [values])
    if isinstance(values, dict | set) or getattr(values, "ndim", 1) != 1:
        raise DataError(f"Column {name!r} must be a one-dimensional sequence of values.")
    if library == "pandas" and hasattr(values, "dtype") and values.dtype.name.startswith("Sparse"):
        return as_column(name, np.asarray(values))
    try:
        array = _as_arrow(values, library)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"Column {name!r} is not all numbers, all times or all text: {error}") from None
    return as_common(name, array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))


def _is_one_plain_chunk(series: Any) -> bool:
    """Of polars numbers, whose NumPy view takes a tenth as long to get as their Arrow column."""
    is_plain = str(getattr(series, "dtype", None)) in ("Float64", "Float32", "Int64", "Int32")
    return is_plain and series.n_chunks() == 1 and series.null_count() == 0


def _as_arrow(values: Any, library: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array):
        return values
    if library == "pandas":
        dtype = str(getattr(values, "dtype", ""))
        if dtype == "category":
            return _of_categorical(getattr(values, "array", values))
        if dtype.startswith(("period", "interval")):
            return _of_categorical(getattr(values, "array", values).astype("category"))
        return _of_pandas(values)
    if library == "polars" and str(values.dtype) in ("Int128", "UInt128"):  # Arrow has no such type
        return _from_objects(values.to_list())
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pa.array(values.astype(_arrow_dtype(values.dtype), copy=False), from_pandas=True)
    return _from_objects(values)


def _of_pandas(values: Any) -> pa.Array | pa.ChunkedArray:
    array = getattr(values, "array", values)
    if hasattr(array, "__arrow_array__"):  # given the Series, pyarrow takes 15 times as long to find this out
        return pa.array(array)
    return pa.array(values, from_pandas=True)


def _of_categorical(categorical: Any) -> pa.DictionaryArray:
    """In the order of its categories. pyarrow would copy and check its codes, which takes as long as fitting them."""
    codes = categorical.codes
    is_present = None
    if codes.min(initial=0) < 0:
        is_present = codes >= 0
    categories = _of_pandas(categorical.categories)
    if isinstance(categories, pa.ChunkedArray):
        categories = whole(categories)
    return pa.DictionaryArray.from_arrays(from_numpy(codes, is_present), categories, ordered=True, safe=False)


def _arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest dtype that Arrow has."""
    if dtype.kind == "f" and dtype.itemsize > 8:
        return np.dtype(np.float64)
    if dtype.kind in "mM":
        unit = np.datetime_data(dtype)[0]
        if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
            return np.dtype("M8[D]")
        if unit in ("Y", "M"):
            raise TypeError("its months or years have no fixed length")
        if unit not in TICKS_PER_SECOND:
            return np.dtype(f"{dtype.kind}8[s]")
    return dtype.newbyteorder("=")


def _from_objects(values: Any) -> pa.Array | pa.ChunkedArray:
    """Arrow takes the type from the first value, and would cut later timestamps down to dates."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array(_of_one_type(values), from_pandas=True)
    if _KINDS_OF_TYPES.get(array.type.id) in TIME_UNITS and len(set(map(type, values)) - {type(None)}) > 1:
        return pa.array(_of_one_type(values), from_pandas=True)
    return array


def _of_one_type(values: Any) -> list[Any]:
    """Dates among timestamps as their midnights, long integers as decimals, and periods as their names."""
    labels = [as_label(value) for value in values]
    present = [label for label in labels if label is not None]
    if len({(sort_key(label)[0], isinstance(label, bool)) for label in present}) > 1:
        raise TypeError(f"it has {' and '.join(sorted({type(label).__name__ for label in present}))}")
    return key_column(labels)


def numbers(name: str, column: Column, expected: Kind) -> Floats:
    """The column as float64, with NaN for null, and times in the unit of the `expected` kind."""
    kind = kind_of(name, column)
    if kind != expected:
        if is_all_missing(column):
            return np.full(len(column), np.nan)
        if family_of(kind) != family_of(expected):
            found = f"{kind}s" if kind in TIME_UNITS else family_of(kind)
            wanted = f"{expected}s" if expected in TIME_UNITS else family_of(expected)
            raise DataError(f"Column {name!r} holds {found}, but the model needs {wanted}.")
    if kind in CATEGORICAL:
        raise DataError(f"Column {name!r} holds categories, so it cannot be used as a number.")
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False)
    array = whole(column)
    if kind in TIME_UNITS:
        return times_as_floats(array, SECONDS_PER_DAY if expected == "date" else 1)
    if kind == "decimal":
        return decimals_as_floats(array)
    if kind not in READ_IN_PLACE:
        array = array.cast(pa.float64(), safe=False)
    stored = stored_values(array, STORAGE_TYPES[STORAGE_OF_TYPE[array.type.id]])
    return with_nan_for_null(stored.astype(np.float64, copy=False), array)


def is_all_missing(column: Column) -> bool:
    """Such a column's type means nothing: pandas gives it as floats, and Arrow as null."""
    if isinstance(column, np.ndarray):
        return bool(np.isnan(column).all())
    return column.null_count == len(column)


def for_taking(column: Column) -> Column:
    """The column in the form that `take` is quickest on."""
    if isinstance(column, np.ndarray):
        return column
    if pa.types.is_string_view(column.type):
        column = column.dictionary_encode()
    try:
        array = whole(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Arrow cannot unify these dictionaries
        array = whole(column.cast(column.type.value_type))
    if _KINDS_OF_TYPES.get(array.type.id) in READ_IN_PLACE and not array.null_count:
        return stored_values(array, STORAGE_TYPES[STORAGE_OF_TYPE[array.type.id]])
    return pa.chunked_array([array])


def take(column: Column, rows: NDArray[np.int64]) -> Column:
    """These rows of a column that `for_taking` gave."""
    if not isinstance(column, np.ndarray):
        return pa.chunked_array([column.chunk(0).take(from_numpy(rows))])
    if column.strides != (8,) or column.itemsize != 8:
        return column[rows]
    taken = np.empty(len(rows), np.int64)
    take_words(column.ctypes.data, rows, taken)
    return taken.view(column.dtype)
