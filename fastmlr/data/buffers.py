"""Between Arrow's buffers and NumPy's. pyarrow's own conversions would import pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_]


def whole(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array, which is a copy only if it has several chunks."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks()


def validity(array: pa.Array) -> Mask | None:
    """Which values are not null, or None if none is."""
    if not array.null_count:
        return None
    stop = array.offset + len(array)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 : (stop + 7) // 8]
    bits = np.unpackbits(bitmap, bitorder="little")
    return bits[array.offset % 8 :][: len(array)].view(np.bool_)


def stored_values(array: pa.Array, dtype: Any) -> NDArray[Any]:
    """A view of a fixed-width array's values. Those under a null are arbitrary."""
    length = len(array)
    if not length:
        return np.empty(0, np.dtype(dtype))
    return np.frombuffer(array.buffers()[1], dtype, length, array.offset * np.dtype(dtype).itemsize)


def with_nan_for_null(values: NDArray[Any], array: pa.Array) -> NDArray[np.float64]:
    """Values that were computed from the array, with NaN wherever it is null."""
    valid = validity(array)
    if valid is None:
        return values
    return np.where(valid, values, np.nan)


def _bitmap(mask: Mask | None) -> pa.Buffer | None:
    if mask is None:
        return None
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """Plain numbers or booleans as an Arrow array, which is null where they are not `valid`."""
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_bitmap(valid), data])


def from_texts(texts: Sequence[str | None]) -> pa.Array:
    """Strings as an Arrow array, which is null for None."""
    encoded = [(text or "").encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.array([text is not None for text in texts], np.bool_)
    buffers = [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)
