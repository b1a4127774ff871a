"""Find a delimited file's separator and header, from its first rows."""

from __future__ import annotations

import codecs
import itertools
import unicodedata
from collections import Counter
from typing import Any, NamedTuple

from fastmlr.data.options import ReadOptions
from fastmlr.data.text.numbers import MISSING, is_number
from fastmlr.data.text.rows import LONGEST_ROW, Dialect, Row, quoted_cells, read_cells, read_rows, split_lines
from fastmlr.errors import DataError

SAMPLE_BYTES = 1 << 16
_FEWEST_SAMPLE_ROWS = 20
_FIRST_ROWS = 60  # the header is among these
_SEPARATORS = "\t;|,"  # a tie goes to the earliest, since commas also turn up inside numbers


class EmptyFileError(DataError):
    """A file with no header and no rows, as some writers leave for a part that got none."""


class Layout(NamedTuple):
    dialect: Dialect
    names: tuple[str, ...]  # one for each field of a row
    unnamed: tuple[str, ...]  # row numbers, notes in the margin, or nothing
    header_line: int
    body_offset: int  # in bytes
    sample: list[list[str]]  # the first rows
    sample_text: str  # as they are written
    has_rows: bool

    def quoted_names(self) -> frozenset[str]:
        """The columns that are in quotes throughout, in a file that leaves some numbers bare."""
        if not self.dialect.has_quotes or '"' not in self.sample_text:
            return frozenset()
        lines = split_lines(self.sample_text)
        rows = read_rows(self.sample_text, self.dialect, _FIRST_ROWS)
        rows = [row for row in rows if len(row.cells) == len(self.names)]
        texts = [row.text_in(lines) for row in rows]
        if not any('"' in text for text in texts):
            return frozenset()
        always_quoted = set(self.names)
        has_bare_number = False
        for row, text in zip(rows, texts, strict=True):
            are_quoted = quoted_cells(text, self.dialect.separator)
            for name, cell, is_quoted in zip(self.names, row.cells, are_quoted, strict=False):
                if not is_quoted and cell.strip() not in MISSING:
                    always_quoted.discard(name)
                    if not has_bare_number:
                        has_bare_number = is_number(cell)
        return frozenset(always_quoted if has_bare_number else ())


class _Head(NamedTuple):
    """The start of a file."""

    dialect: Dialect
    lines: list[str]
    cells: list[list[str]]  # of the whole rows, after any skipped lines
    first_rows: list[Row]  # of those, with their lines
    has_byte_order_mark: bool


def _usual_width(rows: list[list[str]]) -> int:
    """A tie goes to the later rows, which are less likely to be titles."""
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _is_header_like(cells: list[str]) -> bool:
    return not any(is_number(cell) or (cell.strip() and cell.strip() in MISSING) for cell in cells)


def _regularity(text: str, dialect: Dialect) -> tuple[bool, int]:
    """Whether the first full row looks like a header, and how many rows have the usual number of fields."""
    rows = [row.cells for row in read_rows(text, dialect, _FIRST_ROWS)]
    width = _usual_width(rows) if rows else 1
    if width < 2:
        return False, 0
    first_full = next(row for row in rows if len(row) >= max(2, width - 1))
    return _is_header_like(first_full), sum(len(row) == width for row in rows)


def _separator(text: str, has_quotes: bool) -> str:
    """The one that splits the most rows into the same number of fields.

    csv.Sniffer gives up on a title above the header, and takes decimal commas for separators.
    """
    candidates = [separator for separator in _SEPARATORS if separator in text]
    if len(candidates) == 1:
        return candidates[0]
    regularities = {separator: _regularity(text, Dialect(separator, has_quotes)) for separator in candidates}
    splitting = [separator for separator, (_, n_regular) in regularities.items() if n_regular]
    return max(splitting, key=regularities.__getitem__, default=",")


def _parse_head(data: bytes, is_whole: bool, options: ReadOptions) -> _Head:
    if not is_whole:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    text = data.decode("utf-8-sig")
    if "\0" in text:
        raise UnicodeError
    lines = split_lines(text)
    if options.skip:  # as blank lines, so that the others keep their numbers
        text = "\n" * min(options.skip, len(lines)) + "".join(lines[options.skip :])
    has_quotes = options.quote is not False
    separator = _separator(text, has_quotes) if options.sep is None else options.sep
    dialect = Dialect(separator, has_quotes)
    cells = read_cells(text, dialect)
    if not is_whole:
        cells = cells[:-1]  # it may have been cut inside quotes
    first_rows = read_rows(text, dialect, _FIRST_ROWS + 1)[: len(cells)]
    return _Head(dialect, lines, cells, first_rows, data.startswith(codecs.BOM_UTF8))


def _read_head(stream: Any, options: ReadOptions) -> _Head:
    data = b""
    while True:
        wanted = max(SAMPLE_BYTES, len(data))
        more = stream.read(wanted)
        data += more
        is_whole = len(more) < wanted
        head = _parse_head(data, is_whole, options)
        if is_whole or len(head.cells) >= _FEWEST_SAMPLE_ROWS:
            return head
        if len(data) >= LONGEST_ROW:
            if len(head.cells) < 2:
                raise DataError(f"A quote is not closed, or a row is longer than the limit of {LONGEST_ROW >> 20} MB.")
            return head


def _n_filled(cells: list[str]) -> int:
    return len(cells) - list(map(str.strip, cells)).count("")


def _first_data_row(rows: list[Row], usual: int) -> int:
    """The first of two running that are mostly filled, and not just with words. The last row needs no second."""
    was_data = False
    for place, row in enumerate(rows):
        is_data = 2 * _n_filled(row.cells) > usual and not _is_header_like(row.cells)
        if was_data and is_data:
            return place - 1
        was_data = is_data
    return len(rows) - 1 if was_data else len(rows)


def _is_prose(row: Row, following: Row | None) -> bool:
    """Whether a row reads as a note, given the row after it if that too is above the data."""
    if row.cells[0].strip().endswith(":"):
        return True
    if following is None:
        return False
    stands_apart = following.first_line > row.last_line + 1
    has_comma_and_space = row.cells[-1].startswith(" ") and not following.cells[-1].startswith(" ")
    return stands_apart or has_comma_and_space


def _find_header(rows: list[Row]) -> int:
    """The fullest row of words before the data begins. Titles and notes fill fewer cells, or look like prose."""
    usual = max(_n_filled(row.cells) for row in rows[len(rows) // 2 :])
    first_data = _first_data_row(rows, usual)

    def merit(place: int) -> tuple[int, bool]:
        cells = rows[place].cells
        n_named = _n_filled(cells)
        if not cells[0].strip():  # row names have no heading
            n_named += 1
        following = rows[place + 1] if place + 1 < first_data else None
        return min(n_named, usual), not _is_prose(rows[place], following)

    best = max(range(first_data), key=merit, default=first_data)
    if first_data == len(rows) or _n_filled(rows[best].cells) >= max(usual - 1, usual / 2):
        return best
    return first_data  # a header with numbers in it, such as years


def _are_row_names(cells: list[str], is_quoted: bool) -> bool:
    """Whether these could be what R writes without a name: distinct words, or row numbers."""
    if all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return is_quoted or all(int(earlier) < int(later) for earlier, later in itertools.pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(is_number, cells))


def _header_names(header: Row, body: list[list[str]], begins_with_quote: bool) -> list[str]:
    """A name, which may be empty, for each field of the body's rows."""
    names = [unicodedata.normalize("NFC", " ".join(cell.splitlines()).strip()) for cell in header.cells]
    width = _usual_width(body) if body else len(names)
    while len(names) > width and not names[-1]:
        names.pop()
    if width != len(names) + 1:
        return names
    ends_with_separator = 2 * sum(bool(cells[-1].strip()) for cells in body) < len(body)
    if ends_with_separator:
        return [*names, ""]
    if _are_row_names([cells[0].strip() for cells in body], begins_with_quote):
        return ["", *names]
    return names


def _is_one_column_with_commas(header: Row, body: list[list[str]], dialect: Dialect) -> bool:
    if dialect.separator != "," or not body or len(header.cells) > 1:
        return False
    return _usual_width(body) > 1


def find_layout(stream: Any, options: ReadOptions) -> Layout:
    head = _read_head(stream, options)
    if not head.cells:
        raise EmptyFileError(f"It is empty after line {options.skip}." if options.skip else "It is empty.")
    dialect = head.dialect
    if options.header in (None, True):
        place = 0 if options.header else _find_header(head.first_rows[:_FIRST_ROWS])
        header = head.first_rows[place]
        body = head.cells[place + 1 :]
        if options.sep is None and _is_one_column_with_commas(header, body, dialect):
            dialect = dialect._replace(separator=";")
            body = [[",".join(cells)] for cells in body]
        begins_with_quote = bool(body) and head.first_rows[place + 1].text_in(head.lines).startswith('"')
        names = _header_names(header, body, begins_with_quote)
    else:
        header = Row(options.skip, options.skip, [])
        body = head.cells
        width = _usual_width(body)
        names = [f"V{place + 1}" for place in range(width)]
        if isinstance(options.header, tuple):
            names = list(options.header)
        if len(names) != width:
            raise DataError(f"header= has {len(names):,} names, but the rows have {width:,} fields.")

    offset = len("".join(head.lines[: header.last_line]).encode())
    if head.has_byte_order_mark:
        offset += len(codecs.BOM_UTF8)
    unnamed = []
    for place, name in enumerate(names):
        if not name:
            names[place] = f"(column {place + 1})"
        if not name or (place == 0 and name == "Unnamed: 0"):
            unnamed.append(names[place])
    width = len(names)
    sample = [cells for cells in body if len(cells) == width]
    sample_text = "".join(head.lines[header.last_line :])
    return Layout(dialect, tuple(names), tuple(unnamed), header.first_line, offset, sample, sample_text, bool(body))
