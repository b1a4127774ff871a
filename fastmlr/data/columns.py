"""One column: what kind it is, and its values as numbers or as level codes."""

from __future__ import annotations

import datetime
import decimal
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.errors import DataError
from fastmlr_kernels.columns import STORAGE_TYPES
from fastmlr_kernels.groups import take_words
from fastmlr_kernels.jit import Floats

Column: TypeAlias = "NDArray[Any] | pa.ChunkedArray"
Label: TypeAlias = str | float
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


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Plain numbers as Arrow. pa.array would import pandas."""
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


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


class Encoded(NamedTuple):
    """A categorical: codes, which are null or NaN where it is missing, into its levels."""

    codes: Column
    levels: dict[Label, int]  # each level, in the order of the codes, with its place in the dictionary

    def whole_codes(self, missing: int) -> NDArray[np.int64]:
        if isinstance(self.codes, np.ndarray):
            return np.where(self.codes == self.codes, self.codes, missing).astype(np.int64)
        array = _whole(self.codes)
        codes, valid = _unpack(array, str(array.type))
        return codes.astype(np.int64) if valid is None else np.where(valid, codes.astype(np.int64), missing)

    def looked_up(self, values: list[float]) -> Floats:
        """values[code] for each row, and NaN where the code is missing."""
        return np.array([*values, np.nan])[self.whole_codes(len(values))]

    def relabelled(self, labels: list[Label | None], places: Iterable[int]) -> Encoded:
        """With a label for each code. Equal labels become one level, and None becomes missing."""
        places = list(places)
        if len(levels := dict[Any, int](zip(labels, places, strict=True))) == len(labels) and None not in levels:
            return Encoded(self.codes, levels)
        levels = {}
        for label, place in zip(labels, places, strict=True):
            if label is not None:
                levels.setdefault(label, place)
        code_of: dict[Label | None, int] = {label: code for code, label in enumerate(levels)}
        return Encoded(self.looked_up([code_of.get(label, np.nan) for label in labels]), levels)

    def as_codes(self) -> Encoded:
        """With each label that spells a number as that number."""

        def number(label: Label) -> Label:
            is_number = isinstance(label, str) and re.fullmatch(r"[-+]?[0-9]{1,18}(\.[0-9]+)?", label)
            return (float if "." in str(label) else int)(label) if is_number else label

        return self.relabelled(list(map(number, self.levels)), self.levels.values())


def as_label(value: Any) -> Label | None:
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    return value if value == value else None


def label_text(label: Label) -> str:
    return f"{label + 0.0:.15g}" if isinstance(label, float) else str(label)


def _one_dictionary(column: Column) -> pa.DictionaryArray:
    if isinstance(column, np.ndarray):
        column = pa.chunked_array([from_numpy(column)])
    if not pa.types.is_dictionary(column.type):
        if pa.types.is_float16(column.type) or pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        return _whole(column.dictionary_encode())
    return _whole(column)


def encode(column: Column) -> Encoded:
    """Level codes for a column of any kind."""
    try:
        array = _one_dictionary(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Arrow cannot unify these dictionaries
        return _joined([encode(pa.chunked_array([chunk])) for chunk in column.chunks])  # type: ignore[union-attr]
    codes, dictionary = array.indices, array.dictionary
    if len(dictionary) > _LARGE_DICTIONARY and pa.types.is_dictionary(getattr(column, "type", pa.null())):
        used = codes.dictionary_encode()
        codes, places = used.indices, used.dictionary.to_pylist()
        if pa.types.is_string_view(dictionary.type):
            dictionary = dictionary.cast(pa.large_string())
        dictionary = dictionary.take(used.dictionary)
    else:
        places = range(len(dictionary))
    labels = dictionary.to_pylist()
    if pa.types.is_float32(dictionary.type):
        labels = [label and float(str(np.float32(label))) for label in labels]
    labels = [label if type(label) in (str, int) else as_label(label) for label in labels]
    return Encoded(pa.chunked_array([codes]), {}).relabelled(labels, places)


def _joined(parts: list[Encoded]) -> Encoded:
    labels = dict.fromkeys(label for part in parts for label in part.levels)
    levels = {label: code for code, label in enumerate(labels)}
    codes = [part.looked_up([levels[label] for label in part.levels]) for part in parts]
    return Encoded(np.concatenate(codes), levels)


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
