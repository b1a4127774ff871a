"""One block of delimited text as Arrow columns. A clean block goes straight through pyarrow."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastmlr.data.buffers import whole
from fastmlr.data.text import rows
from fastmlr.data.text.layout import Layout
from fastmlr.data.text.rows import Cut, OpenStream, Row
from fastmlr.errors import DataError
from fastmlr_kernels.identifiers import Flags

CELLS = pa.dictionary(pa.int32(), pa.string())
RAW_CELLS = pa.dictionary(pa.int32(), pa.binary())  # which need not be text

_EMPTY_ROW_MARK = b"\x01empty\x01"
_QUOTED_OR_BLANK = re.compile(rb'^(?:"(?:[^"]++|"")*+"|(?=\r?\n))', re.MULTILINE)

Types = dict[int, pa.DataType]  # by each wanted column's place in a row


class Parsed(NamedTuple):
    """A block's rows. An *empty* one has separators and nothing else, while a blank line is no row at all."""

    table: pa.Table  # of the rows that are not empty
    is_empty: Flags | None  # for every row; None if none is


def _quoted(cell: re.Match[bytes]) -> bytes:
    return cell[0] if cell[0] else b'""'


def _with_blank_lines_as_missing(cuts: Iterable[Cut]) -> Iterator[Cut]:
    """In a file of one column, that is how many programs write a gap. Blank lines at its end are left out."""
    held = b""
    for cut in cuts:
        data = held + cut.data
        end = len(data.rstrip(b"\r\n"))
        if end:
            end = data.find(b"\n", end) + 1
            if not end:
                end = len(data)
            yield Cut(cut.offset - len(held), _QUOTED_OR_BLANK.sub(_quoted, data[:end]))
        held = data[end:]


def _for_structure(cut: Cut) -> str:
    """The text, for finding rows and quotes. A byte in a column that is not used need not be UTF-8."""
    return cut.data.decode(errors="backslashreplace")


def _n_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    n_breaks = np.count_nonzero(codes == ord("\n"))
    if not n_breaks:
        n_breaks = np.count_nonzero(codes == ord("\r"))
    return int(n_breaks) if data.endswith((b"\r", b"\n")) else int(n_breaks) + 1


class BlockParser:
    """Parses the body of one file. `trusts_quotes` is for a user who has said that its quotes enclose cells."""

    def __init__(
        self, open_stream: OpenStream, n_bytes: int, layout: Layout, missing: tuple[str, ...], trusts_quotes: bool
    ) -> None:
        self._open = open_stream
        self._n_bytes = n_bytes
        self._layout = layout
        self._dialect = layout.dialect
        self._nulls = ("", *missing)
        self._trusts_quotes = trusts_quotes
        self._fields = [str(place) for place in range(len(layout.names))]  # the header's own names may repeat
        gap = re.escape(self._dialect.separator.encode())
        self._blank_row = re.compile(rb'(?:^|(?<=[\r\n]))(?:[ \t%s]|"")++(?=[\r\n]|\Z)' % gap)

    def cuts(self) -> Iterator[Cut]:
        cuts = rows.cut_blocks(self._open, self._layout.body_offset, self._dialect, self._n_bytes)
        if len(self._fields) == 1 and self._dialect.has_quotes:
            return _with_blank_lines_as_missing(cuts)
        return cuts

    def rows_of(self, cut: Cut) -> list[Row]:
        return rows.read_rows(_for_structure(cut), self._dialect)

    def fail(self, cut: Cut, line: int, problem: str) -> NoReturn:
        """Refuse the file because of a line, which counts from the start of the block."""
        raise DataError(f"In line {rows.lines_before(self._open, cut.offset) + line:,}, {problem}.")

    def without_blank_rows(self, data: bytes) -> bytes:
        if len(self._fields) == 1:  # "" is how a missing value is written
            return data
        return self._blank_row.sub(b"", data)

    def _find_empty_rows(self, data: bytes) -> Flags | None:
        """They are marked and parsed, because a line within quotes may look like one."""
        separator = self._dialect.separator.encode()
        marked_row = _EMPTY_ROW_MARK + separator * (len(self._fields) - 1)
        marked = self._blank_row.sub(lambda blank: marked_row if separator in blank[0] else b"", data)
        first_cells = whole(self._read(marked, {0: pa.binary()}, ".", []).column(0))
        is_empty = np.array([cell == _EMPTY_ROW_MARK for cell in first_cells.to_pylist()], np.bool_)
        return is_empty if is_empty.any() else None

    def _read(self, data: bytes, types: Types, decimal: str, nulls: Iterable[str]) -> pa.Table:
        fields = {self._fields[place]: wanted for place, wanted in types.items()}
        quote = '"' if self._dialect.has_quotes else False
        return csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(column_names=self._fields, use_threads=False, block_size=len(data) + 2),
            csv.ParseOptions(delimiter=self._dialect.separator, quote_char=quote, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=fields,
                include_columns=list(fields),
                null_values=list(nulls),
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                decimal_point=decimal,
            ),
        )

    def parse(self, cut: Cut, types: Types, decimal: str = ".") -> Parsed:
        """The columns, in this order: as these types where they all convert, and otherwise as CELLS."""
        tidied = cut.data
        try:
            table = self._read(cut.data, types, decimal, self._nulls)
            if all(column.null_count or pa.types.is_dictionary(column.type) for column in table.columns):
                tidied = self.without_blank_rows(cut.data)
            if len(tidied) < len(cut.data):
                table = self._read(tidied, types, decimal, self._nulls)
        except pa.ArrowInvalid:
            tidied = self.without_blank_rows(cut.data)
            table = self._parse_as_cells(cut, tidied, types)
        if self._dialect.has_quotes and b'"' in cut.data and table.num_rows < _n_lines(cut.data):
            self._require_regular(cut)  # a stray quote silently swallows rows
        if len(tidied) == len(cut.data):
            return Parsed(table, None)
        return Parsed(table, self._find_empty_rows(cut.data))

    def _parse_as_cells(self, cut: Cut, tidied: bytes, types: Types) -> pa.Table:
        as_cells = {place: RAW_CELLS if wanted == RAW_CELLS else CELLS for place, wanted in types.items()}
        try:
            return self._read(tidied, as_cells, ".", self._nulls)
        except pa.ArrowInvalid:
            self._require_regular(cut)
            cut.data.decode()  # so that a wrong encoding is named as the cause
            raise

    def n_empty(self, cut: Cut, place: int) -> int:
        """How many of a column's cells have nothing in them."""
        return self._read(self.without_blank_rows(cut.data), {place: CELLS}, ".", [""]).column(0).null_count

    def _require_regular(self, cut: Cut) -> None:
        text = _for_structure(cut)
        lines = rows.split_lines(text)
        width = len(self._fields)
        unclosed = "a quote is not closed. If quotes are ordinary characters here, give quote=False"
        for row in rows.read_rows(text, self._dialect):
            if len(row.cells) == width:
                continue
            if row.last_line > row.first_line or not row.cells:
                self.fail(cut, row.first_line, unclosed)
            self.fail(cut, row.first_line, f"the row has {len(row.cells)} of the header's {width} fields")
        without_spaces_after_quotes = re.sub(r'" +(?=\W|$)', '"', text)
        for row in rows.read_rows(without_spaces_after_quotes, self._dialect, strict=True):
            if not row.cells:
                self.fail(cut, row.first_line, unclosed)
            if row.last_line > row.first_line and not self._trusts_quotes:
                self._refuse_swallowed_rows(cut, row, lines[row.first_line - 1 : row.last_line])

    def _refuse_swallowed_rows(self, cut: Cut, row: Row, lines: list[str]) -> None:
        if rows.are_rows_of_their_own(lines, self._dialect.separator, len(self._fields)):
            problem = (
                f"a quote opens a cell that takes in the next {len(lines) - 1:,} lines, though they look like rows. "
                "Give quote=False if quotes are ordinary characters here, or quote=True if it is one cell"
            )
            self.fail(cut, row.first_line, problem)
