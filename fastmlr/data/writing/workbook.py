"""Write tables to one sheet of an xlsx workbook. Text is never a formula, a link or markup."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa

from fastmlr.data.any_type import any_as_text
from fastmlr.data.writing.cells import for_json
from fastmlr.errors import FastmlrError, import_extra

_MOST_ROWS = 1_048_575  # below the header
_MOST_COLUMNS = 16_384
_MOST_CHARACTERS = 32_767
_SURE_DIGITS = 15  # a spreadsheet would round a longer whole number
_FIRST_SURE_YEAR = 1901  # it has no earlier dates, and a leap day in 1900
_WIDTHS = (12, 50)  # the least and most of a column, in characters


class _Sheet:
    def __init__(self, book: Any) -> None:
        self._sheet = book.add_worksheet()
        self._date = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._n_rows = 0

    def add(self, table: pa.Table) -> None:
        if self._n_rows + table.num_rows > _MOST_ROWS or table.num_columns > _MOST_COLUMNS:
            raise FastmlrError(
                f"A workbook holds at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns. Use .csv or .parquet."
            )
        for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            values = for_json(any_as_text(column) if pa.types.is_nested(column.type) else column)
            if self._n_rows == 0:
                self._write_text(0, place, name)
                self._set_width(place, [name, *values[:100]])
            for row, value in enumerate(values, start=1 + self._n_rows):
                self._write(row, place, value)
        self._n_rows += table.num_rows

    def _set_width(self, column: int, values: list[Any]) -> None:
        longest = max(len(str(value)) for value in values if not isinstance(value, float))
        least, most = _WIDTHS
        self._sheet.set_column(column, column, min(max(longest + 1, least), most))

    def _write(self, row: int, column: int, value: Any) -> None:
        if value is None or value != value:
            return
        if isinstance(value, str):
            self._write_text(row, column, value)
        elif isinstance(value, bool):
            self._sheet.write_boolean(row, column, value)
        elif _is_exact_as_number(value):
            self._sheet.write_number(row, column, value)
        elif isinstance(value, datetime.date) and value.year >= _FIRST_SURE_YEAR and not getattr(value, "tzinfo", None):
            style = self._moment if isinstance(value, datetime.datetime) else self._date
            self._sheet.write_datetime(row, column, value, style)
        else:
            self._write_text(row, column, str(value))

    def _write_text(self, row: int, column: int, text: str) -> None:
        if len(text) > _MOST_CHARACTERS:
            raise FastmlrError(
                f"A workbook's cell holds at most {_MOST_CHARACTERS:,} characters. Use .csv or .parquet."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy this into the file as XML
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(row, column, text)


def _is_exact_as_number(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).normalize().as_tuple().digits) <= _SURE_DIGITS
    return False


def write_workbook(tables: Iterable[pa.Table], file: BinaryIO) -> None:
    xlsxwriter = import_extra("xlsxwriter", "excel")
    book = xlsxwriter.Workbook(file, {"in_memory": True})
    sheet = _Sheet(book)
    for table in tables:
        sheet.add(table)
    book.close()
