"""Every column of a set of files under one schema, to be written out again. No column may stop this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from fastmlr.data.any_type import UNCONVERTIBLE, any_as_text
from fastmlr.data.partitions import NULL

if TYPE_CHECKING:
    from fastmlr.data.file_sets import Member


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    if len(types) == 1:
        return next(iter(types))
    if types and all(map(pa.types.is_integer, types)):
        return pa.int64()
    if types and all(pa.types.is_integer(each) or pa.types.is_floating(each) for each in types):
        return pa.float64()
    return pa.string()


def _first_of_each_name(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(reversed(table.column_names), reversed(table.columns), strict=True))


def _holds(wanted: pa.DataType, column: pa.ChunkedArray) -> bool:
    try:
        column.cast(wanted)
    except UNCONVERTIBLE:
        return False
    return True


def _schema(members: list[Member], names: tuple[str, ...]) -> dict[str, pa.DataType]:
    """A column whose type differs between files becomes int64 or float64 if that holds its values, and else text."""
    found: dict[str, set[pa.DataType]] = {name: set() for name in names}
    for member in members:
        first = next(member.file.tables(), pa.table({}))
        for name, column in _first_of_each_name(first).items():
            if column.type != pa.null():
                found[name].add(column.type)
        for name in member.keys.keys() - set(member.file.names):
            found[name].add(pa.string())
    types = {name: _common_type(own) for name, own in found.items()}
    widened = {name for name in names if len(found[name]) > 1 and types[name] != pa.string()}
    if not widened:
        return types
    for member in members:
        for table in member.file.tables():
            for name, column in _first_of_each_name(table).items():
                if name in widened and not _holds(types[name], column):
                    types[name] = pa.string()
    return types


def _as_type(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if column.type == wanted:
        return column
    if column.type == pa.null():
        return pa.nulls(len(column), wanted)
    if wanted == pa.string():
        return any_as_text(column)
    return column.cast(wanted)


def stacked(members: list[Member], names: tuple[str, ...]) -> Iterator[pa.Table]:
    """A partition's key is its text, and a column that a file lacks is null there."""
    types = _schema(members, names)
    for member in members:
        for table in member.file.tables():
            own = _first_of_each_name(table)
            columns = []
            for name, wanted in types.items():
                if name in own:
                    columns.append(_as_type(own[name], wanted))
                elif member.keys.get(name, NULL) != NULL:
                    columns.append(pa.repeat(member.keys[name], table.num_rows))
                else:
                    columns.append(pa.nulls(table.num_rows, wanted))
            yield pa.table(columns, names=list(names))
