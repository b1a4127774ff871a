"""A column of any Arrow type in a form that CSV, JSON or Parquet can hold."""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa
from pyarrow import compute, parquet

from fastmlr.data.any_type import UNCONVERTIBLE, any_as_text, arrow_can_print, decoded
from fastmlr.data.buffers import from_texts
from fastmlr.errors import printable

_FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_FEW_CELLS = 200  # Arrow compiles its patterns at each call, which takes longer than Python does to look at these
_SURELY_STORED = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_boolean,
    pa.types.is_string,
    pa.types.is_large_string,
)
_WRITTEN_AS_THEY_ARE = (
    pa.types.is_null,
    pa.types.is_boolean,
    pa.types.is_integer,
    pa.types.is_decimal,
    pa.types.is_date,
    pa.types.is_time,
    pa.types.is_duration,
)


def _inert(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    if len(text) <= _FEW_CELLS and not any(cell and re.match(_FORMULA_START, cell) for cell in text.to_pylist()):
        return text
    marked = compute.replace_substring_regex(text, _FORMULA_START, r"'\1")
    is_number = compute.match_substring_regex(text, _NUMBER)
    return compute.if_else(is_number, text, marked)


def for_csv(column: pa.ChunkedArray, is_for_terminal: bool) -> pa.ChunkedArray:
    column = decoded(column)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if pa.types.is_floating(column.type):
        return compute.if_else(compute.is_nan(column), None, column)
    if any(is_such(column.type) for is_such in _WRITTEN_AS_THEY_ARE):
        return column
    if pa.types.is_timestamp(column.type) and arrow_can_print(column):
        return column
    text = _inert(any_as_text(column))
    if not is_for_terminal:
        return text
    shown = [None if cell is None else printable(cell) for cell in text.to_pylist()]
    return pa.chunked_array([from_texts(shown)])


def for_json(column: pa.ChunkedArray) -> list[Any]:
    try:
        return decoded(column).to_pylist()
    except UNCONVERTIBLE:
        return any_as_text(column).to_pylist()


def _parquet_can_hold(column: pa.ChunkedArray) -> bool:
    if any(is_such(column.type) for is_such in _SURELY_STORED):
        return True
    try:
        parquet.write_table(pa.table([column[:1]], names=["column"]), pa.MockOutputStream())
    except (pa.ArrowException, OSError):
        return False
    return True


def for_parquet(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_run_end_encoded(column.type):
        column = decoded(column)
    if _parquet_can_hold(column):
        return column
    return any_as_text(column)
