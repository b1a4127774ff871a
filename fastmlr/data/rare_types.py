"""Arrow's rarer types, as the common ones that mean the same."""

from __future__ import annotations

import uuid

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy, from_texts, stored_values, validity, whole
from fastmlr.data.conversions import SECONDS_PER_DAY
from fastmlr.errors import DataError

_RUN_END = pa.run_end_encoded(pa.int32(), pa.int8()).id
_DICTIONARY = pa.dictionary(pa.int8(), pa.int8()).id
_EXTENSION = pa.bool8().id
_INTERVAL = pa.month_day_nano_interval().id
_MAY_BE_RARE = frozenset([_RUN_END, _DICTIONARY, _EXTENSION, _INTERVAL])
_INTERVAL_FIELDS = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
_COMMON_TYPES_OF_EXTENSIONS = {
    "arrow.bool8": pa.bool_(),
    "arrow.uuid": pa.dictionary(pa.int32(), pa.string()),
    "pandas.period": pa.dictionary(pa.int32(), pa.string()),  # their names sort in the order of time
    "pandas.interval": pa.dictionary(pa.int32(), pa.string(), ordered=True),
}


def common_type(rare: pa.DataType) -> pa.DataType:
    """The type that `as_common` gives a column of this type, which is itself for all but the rare ones."""
    if rare.id == _RUN_END:
        return common_type(rare.value_type)
    if rare.id == _INTERVAL:
        return pa.duration("us")
    if rare.id == _EXTENSION:
        return _COMMON_TYPES_OF_EXTENSIONS.get(rare.extension_name, rare)
    if rare.id == _DICTIONARY and common_type(rare.value_type) != rare.value_type:
        values = common_type(rare.value_type)
        return pa.dictionary(rare.index_type, getattr(values, "value_type", values), rare.ordered)
    return rare


def as_common(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Runs are expanded, bool8 is boolean, an interval of time is a duration, and the others are categories."""
    if column.type.id not in _MAY_BE_RARE:
        return column
    common = common_type(column.type)
    if common == column.type:
        return column
    chunks = [whole(column)] if column.type.id == _EXTENSION and len(column) else column.chunks
    return pa.chunked_array([_converted(name, chunk) for chunk in chunks], common)


def _converted(name: str, array: pa.Array) -> pa.Array:
    if common_type(array.type) == array.type:
        return array
    if array.type.id == _RUN_END:
        rows = np.arange(array.offset, array.offset + len(array))
        run_ends = stored_values(array.run_ends, str(array.type.run_end_type))
        return _converted(name, array.values).take(from_numpy(np.searchsorted(run_ends, rows, side="right")))
    if array.type.id == _DICTIONARY:
        values = _converted(name, array.dictionary).cast(common_type(array.type).value_type)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=array.type.ordered)
    if array.type.id == _INTERVAL:
        return _as_durations(name, array)
    if array.type.extension_name == "arrow.bool8":
        return from_numpy(stored_values(array.storage, np.int8) != 0, validity(array.storage))
    if array.type.extension_name == "arrow.uuid":
        encoded = array.storage.dictionary_encode()
        names = [str(uuid.UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
        return pa.DictionaryArray.from_arrays(encoded.indices, from_texts(names))
    categorical = array.to_pandas().astype("category").array
    codes = from_numpy(categorical.codes.astype(np.int32), categorical.codes >= 0)
    names = [str(category) for category in categorical.categories]
    return pa.DictionaryArray.from_arrays(codes, from_texts(names), ordered=common_type(array.type).ordered)


def _as_durations(name: str, intervals: pa.Array) -> pa.Array:
    fields = stored_values(intervals, _INTERVAL_FIELDS)
    valid = validity(intervals)
    months = fields["months"] if valid is None else fields["months"][valid]
    if months.any():
        raise DataError(f"Column {name!r} has intervals of months, which have no fixed length. Give it in days.")
    microseconds = fields["days"].astype(np.int64) * (SECONDS_PER_DAY * 10**6) + fields["nanoseconds"] // 1000
    return from_numpy(microseconds, valid).view(pa.duration("us"))
