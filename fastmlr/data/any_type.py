"""A column of any Arrow type as text. `predict` copies columns that no model reads, so nothing here may fail."""

from __future__ import annotations

import contextlib
from typing import Any

import pyarrow as pa
from pyarrow import compute

from fastmlr.data.buffers import from_texts
from fastmlr.data.rare_types import as_common

# Arrow has no such cast, a date is beyond Python's years, a time zone is unknown, or text is not UTF-8.
UNCONVERTIBLE = (pa.ArrowException, ValueError, OverflowError, LookupError)

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FURTHEST_SECONDS = 9 * 10**11  # Arrow prints years of 16 bits, and a wrong date for a timestamp beyond those


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with its runs and dictionary expanded, and a common type in place of a rare one, where it has one."""
    with contextlib.suppress(*UNCONVERTIBLE):
        column = as_common("", column)
    if pa.types.is_dictionary(column.type):
        with contextlib.suppress(*UNCONVERTIBLE):
            column = column.cast(column.type.value_type)
    return column


def _is_known_zone(kind: pa.TimestampType) -> bool:
    try:
        pa.nulls(1, kind).cast(pa.string())
    except pa.ArrowException:
        return False
    return True


def _are_too_far(timestamps: pa.ChunkedArray) -> pa.ChunkedArray:
    ticks = timestamps.cast(pa.int64()).cast(pa.float64(), safe=False)
    return compute.greater(compute.abs(ticks), float(_FURTHEST_SECONDS * _TICKS_A_SECOND[timestamps.type.unit]))


def arrow_can_print(timestamps: pa.ChunkedArray) -> bool:
    return _is_known_zone(timestamps.type) and not compute.any(_are_too_far(timestamps)).as_py()


def _timestamps_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In UTC if the zone is unknown. One that is too far to be a date, as infinity is, shows its count of ticks."""
    if not _is_known_zone(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    is_too_far = _are_too_far(column)
    dates = compute.if_else(is_too_far, None, column).cast(pa.string())
    return compute.if_else(is_too_far, column.cast(pa.int64()).cast(pa.string()), dates)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, list):
        return " + ".join(map(str, cell))
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def _text_of_row(column: pa.ChunkedArray, row: int) -> str | None:
    if not column[row].is_valid:
        return None
    try:
        return _cell_text(column[row].as_py())
    except UNCONVERTIBLE:
        return " ".join(column[row : row + 1].combine_chunks().to_string().split())


def any_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strings, which are null where the column is."""
    column = decoded(column)
    if pa.types.is_timestamp(column.type):
        return _timestamps_as_text(column)
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.cast(pa.large_binary())  # so that the cast back checks it
    try:
        return column.cast(pa.string())
    except UNCONVERTIBLE:
        return pa.chunked_array([from_texts([_text_of_row(column, row) for row in range(len(column))])])
