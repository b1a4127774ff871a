"""A sheet of a workbook as CSV text, so that one set of rules reads both."""

from __future__ import annotations

import csv
import datetime
import io
from pathlib import Path
from typing import Any

from fastmlr.errors import DataError, import_extra, listing


def _cell_text(value: Any, decimal: str) -> Any:
    if isinstance(value, float):
        # A trailing zero keeps 1.234 from being read as thousands beside text cells that have decimal commas.
        text = repr(value).removesuffix(".0")
        return (f"{text}0" if text[-4:-3] == "." and "e" not in text else text).replace(".", decimal)
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value


def sheet_as_csv(path: Path, sheet: str | int | None, decimal: str) -> bytes:
    """The sheet with this name or position, or else the first visible one that holds a table."""
    calamine = import_extra("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is None:
                sheet = _first_table(book)
            elif sheet not in names and str(sheet).isdecimal() and int(sheet) < len(names):
                sheet = names[int(sheet)]
            if sheet not in names:
                raise DataError(f"It has no sheet {sheet!r}, only {listing(names)}.")
            rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
    except calamine.CalamineError as error:
        raise DataError(str(error)) from None
    used = [k for k, column in enumerate(zip(*rows, strict=True)) if any(cell != "" for cell in column)]
    text = io.StringIO()
    csv.writer(text).writerows([_cell_text(row[k], decimal) for k in used] for row in rows)
    return text.getvalue().encode()


def _first_table(book: Any) -> str:
    visible = [sheet.name for sheet in book.sheets_metadata if str(sheet.visible).endswith(".Visible")]
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in visible or book.sheet_names}
    tables = [name for name, sheet in sheets.items() if sheet.height > 2 and sheet.width > 1]
    return (tables or [max(sheets, key=lambda name: sheets[name].height)])[0]
