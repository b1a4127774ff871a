"""Write tables with the same columns, one after another, as CSV, Parquet, xlsx or JSON's rows."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import csv, parquet

from fastmlr.data.buffers import from_texts
from fastmlr.data.writing.cells import for_csv, for_json, for_parquet
from fastmlr.data.writing.workbook import write_workbook
from fastmlr.errors import FastmlrError
from fastmlr.paths import replacing


def _write_csv(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    is_terminal = file.isatty()
    for number, table in enumerate(tables):
        names = for_csv(pa.chunked_array([from_texts(table.column_names)]), is_terminal)
        columns = [for_csv(column, is_terminal) for column in table.columns]
        options = csv.WriteOptions(include_header=number == 0)
        csv.write_csv(pa.table(columns, names=names.to_pylist()), file, options)


def _write_parquet(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    with contextlib.ExitStack() as stack:
        writer = None
        for table in tables:
            storable = pa.table([for_parquet(column) for column in table.columns], names=table.column_names)
            if writer is None:
                repeating = [field.name for field in storable.schema if not pa.types.is_floating(field.type)]
                writer = stack.enter_context(parquet.ParquetWriter(file, storable.schema, use_dictionary=repeating))
            writer.write_table(storable)


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": write_workbook}


def require_table_ending(path: Path) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise FastmlrError(f"A table's file must end in .csv, .parquet or .xlsx, not {path.name!r}.")


def write_tables(tables: Iterable[pa.Table], path: Path | None) -> None:
    """As one file, or without a path as CSV on standard output."""
    try:
        if path is None:
            _write_csv(tables, sys.stdout.buffer)
            return
        require_table_ending(path)
        with replacing(path) as file:
            _WRITERS[path.suffix.lower()](tables, file)
    except pa.ArrowException as error:
        raise FastmlrError(f"The rows cannot be written as one table: {error}") from None


def json_rows(tables: Iterable[pa.Table]) -> list[dict[str, Any]]:
    rows = []
    for table in tables:
        names = table.column_names
        for cells in zip(*map(for_json, table.columns), strict=True):
            rows.append(dict(zip(names, cells, strict=True)))
    return rows
