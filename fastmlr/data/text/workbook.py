"""A sheet of a workbook as CSV text, so that one set of rules reads both."""

from __future__ import annotations

import datetime
import functools
import io
import re
import zipfile
from typing import Any, NamedTuple

from fastmlr.errors import DataError, import_extra, listing

_NEEDS_QUOTES = re.compile(r'[,"\r\n]|^[-0-9.]+$')  # text that looks like a number is quoted to show that it is text
_OPEN_DOCUMENT = b"application/vnd.oasis.opendocument.spreadsheet"

Grid = list[list[Any]]


class Merged(NamedTuple):
    """A range of cells that shows the value of its first."""

    rows: range
    columns: range


def _duration_text(length: datetime.timedelta) -> str:
    sign = "-" if length.days < 0 else ""
    minutes, seconds = divmod(abs(length), datetime.timedelta(minutes=1))
    return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds.total_seconds():09.6f}"


def _float_text(value: float, decimal: str) -> str:
    text = repr(value).removesuffix(".0")
    if text[-4:-3] == "." and "e" not in text:  # beside text that has decimal commas, 1.234 could pass for thousands
        text += "0"
    return text if decimal == "." else '"' + text.replace(".", decimal) + '"'


def _cell_text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return _float_text(value, decimal)
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else value
    if isinstance(value, datetime.timedelta):
        return _duration_text(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, int):
        return str(value)
    return value.value  # an error, such as #DIV/0!


def _fill_down(grid: Grid, ranges: list[Merged]) -> None:
    """A row that has nothing of its own is only the lower half of a tall one, so it stays blank."""
    has_content = [any(cell != "" for cell in row) for row in grid]
    for merged in ranges:
        value = grid[merged.rows[0]][merged.columns[0]]
        for row in merged.rows[1:]:
            if has_content[row]:
                grid[row][merged.columns[0]] = value


def _fill_across(grid: Grid, ranges: list[Merged]) -> None:
    """Only in the rows of the data, for a title or a heading that was filled across would pass for the header."""
    wide_by_row: dict[int, list[range]] = {}
    for merged in ranges:
        if len(merged.columns) > 1:
            for row in merged.rows:
                wide_by_row.setdefault(row, []).append(merged.columns)

    def other_cells(row: int) -> list[Any]:
        firsts = {columns[0] for columns in wide_by_row.get(row, ())}
        return [cell for place, cell in enumerate(grid[row]) if cell != "" and place not in firsts]

    in_data = []
    for row in wide_by_row:
        own = other_cells(row)
        above = other_cells(row - 1) if row else []
        if own and not all(isinstance(cell, str) for cell in own + above):
            in_data.append(row)
    for row in in_data:
        for columns in wide_by_row[row]:
            for place in columns[1:]:
                grid[row][place] = grid[row][columns[0]]


def _merged_ranges(sheet: Any, grid: Grid) -> list[Merged]:
    ranges = []
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if top < len(grid) and left < len(grid[0]):
            ranges.append(Merged(range(top, min(bottom + 1, len(grid))), range(left, min(right + 1, len(grid[0])))))
    return ranges


def _refuse_merged_rows(open_document: bytes) -> None:
    """The library that reads workbooks cannot say where this format's merged cells are."""
    with zipfile.ZipFile(io.BytesIO(open_document)) as archive:
        if re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")):
            raise DataError("It has merged cells, which are read only from Excel's formats. Save it as .xlsx.")


def _first_table(book: Any) -> str:
    visible = [sheet.name for sheet in book.sheets_metadata if str(sheet.visible).endswith(".Visible")]
    candidates = visible if visible else book.sheet_names
    if len(candidates) == 1:
        return candidates[0]
    heights = {}
    for name in candidates:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height > 2 and sheet.width > 1:
            return name
        heights[name] = sheet.height
    return max(heights, key=heights.__getitem__)


def _sheet_name(book: Any, wanted: str | int | None) -> str:
    names = book.sheet_names
    if wanted is None:
        return _first_table(book)
    if wanted in names:
        return str(wanted)
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return names[int(wanted)]
    raise DataError(f"It has no sheet {wanted!r}, only {listing(names)}.")


@functools.lru_cache(maxsize=1)
def sheet_as_csv(workbook: bytes, wanted: str | int | None, decimal: str) -> bytes:
    """The sheet with this name or position, or else the first visible one that holds a table."""
    calamine = import_extra("python_calamine", "excel")
    is_open_document = _OPEN_DOCUMENT in workbook[:200]
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(workbook)) as book:
            sheet = book.get_sheet_by_name(_sheet_name(book, wanted), load_merged_cells=not is_open_document)
            grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except calamine.CalamineError as error:
        raise DataError(str(error)) from None
    if is_open_document:
        _refuse_merged_rows(workbook)
    else:
        ranges = _merged_ranges(sheet, grid)
        _fill_down(grid, ranges)
        _fill_across(grid, ranges)
    used = [place for place, column in enumerate(zip(*grid, strict=True)) if any(cell != "" for cell in column)]
    lines = []
    for row in grid:
        line = ",".join([_cell_text(row[place], decimal) for place in used])
        if not line:  # in a sheet of one column, a blank line would be skipped rather than missing
            line = '""'
        lines.append(line)
    return "\n".join([*lines, ""]).encode()
