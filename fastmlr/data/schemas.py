"""What an Arrow schema's metadata declares about its columns."""

from __future__ import annotations

import functools
import json
from typing import NamedTuple

import pyarrow as pa

from fastmlr.data.columns import Kind, kind_of_type
from fastmlr.errors import DataError


class PandasNotes(NamedTuple):
    """What pandas recorded when it made a table. This includes the columns that then became partitions."""

    index_columns: tuple[str, ...] = ()  # the columns that hold the frame's index
    n_categories: dict[str, int] = {}  # noqa: RUF012 (it is never changed)
    strings: frozenset[str] = frozenset()
    was_made_by_pandas: bool = False


NO_NOTES = PandasNotes()


@functools.lru_cache(maxsize=8)  # the files of a set usually have the same
def _parsed_notes(recorded: bytes) -> PandasNotes:
    n_categories = {}
    strings = set()
    try:
        notes = json.loads(recorded)
        index_columns = tuple(name for name in notes["index_columns"] if isinstance(name, str))
        for column in notes["columns"]:
            name = column.get("field_name", column["name"])
            if column["pandas_type"] == "categorical":
                n_categories[name] = (column["metadata"] or {}).get("num_categories", 0)
            elif column["pandas_type"] == "unicode" or column["numpy_type"] in ("str", "string"):
                strings.add(name)
    except (ValueError, LookupError, TypeError, AttributeError):  # the rows do not depend on another program's notes
        return NO_NOTES
    return PandasNotes(index_columns, n_categories, frozenset(strings), was_made_by_pandas=True)


def pandas_notes(schema: pa.Schema) -> PandasNotes:
    recorded = (schema.metadata or {}).get(b"pandas")
    notes = NO_NOTES if recorded is None else _parsed_notes(recorded)
    unnamed = tuple(name for name in schema.names if name.startswith("__index_level_"))
    if unnamed:
        return notes._replace(index_columns=notes.index_columns + unnamed)
    return notes


def is_unloaded_pandas_type(field: pa.Field) -> bool:
    """Whether the column holds periods or intervals, which Arrow gives as bare numbers until pandas defines them."""
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"")
    return extension.startswith(b"pandas.") and not isinstance(field.type, pa.BaseExtensionType)


def load_pandas_types() -> None:
    """Have pandas, if it is installed, define its periods and intervals for the files that are opened next."""
    try:
        import pandas
    except ImportError:
        return
    pa.array(pandas.array([], "period[D]"))


def kind_of_field(field: pa.Field, notes: PandasNotes) -> Kind:
    """A pandas Categorical keeps the order of its levels, though Arrow does not call it ordered."""
    if is_unloaded_pandas_type(field):
        raise DataError(f"Column {field.name!r} holds pandas periods or intervals. Read the table with pandas.")
    if field.name in notes.n_categories and pa.types.is_dictionary(field.type):
        kind_of_type(field.name, field.type)
        return "ordered"
    return kind_of_type(field.name, field.type)
