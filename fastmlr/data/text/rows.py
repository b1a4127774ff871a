"""Rows of delimited text: split into cells by Python, for samples and messages, and cut into blocks for Arrow."""

from __future__ import annotations

import contextlib
import csv
import io
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.text.numbers import is_number

BLOCK_BYTES = 1 << 22
_WORTH_A_THREAD = 1 << 18  # bytes
_FEWEST_BLOCKS = 4
LONGEST_ROW = 1 << 26
_FIELD_LIMIT_LOCK = threading.Lock()

OpenStream = Callable[[], Any]  # gives a file's bytes, as UTF-8, from the start


class Dialect(NamedTuple):
    separator: str
    has_quotes: bool = True  # otherwise a quote is a character like any other


class Row(NamedTuple):
    first_line: int  # counting from 1
    last_line: int
    cells: list[str]  # none, if a quote made the row unreadable

    def text_in(self, lines: list[str]) -> str:
        return "".join(lines[self.first_line - 1 : self.last_line])


class Cut(NamedTuple):
    """A run of whole rows."""

    offset: int  # in bytes
    data: bytes


@contextlib.contextmanager
def _long_cells_allowed() -> Iterator[None]:
    """The csv module has one limit for the whole process, so it is put back."""
    with _FIELD_LIMIT_LOCK:
        before = csv.field_size_limit(2 * LONGEST_ROW)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _reader(text: str, dialect: Dialect, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if dialect.has_quotes else csv.QUOTE_NONE
    return csv.reader(io.StringIO(text, newline=""), delimiter=dialect.separator, quoting=quoting, strict=strict)


def read_rows(text: str, dialect: Dialect, most: int | None = None, strict: bool = False) -> list[Row]:
    """The rows that are not blank, up to and including the first that cannot be read."""
    reader = _reader(text, dialect, strict)
    rows: list[Row] = []
    first_line = 1
    with _long_cells_allowed():
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    rows.append(Row(first_line, reader.line_num, cells))
                if len(rows) == most:
                    break
                first_line = reader.line_num + 1
        except csv.Error:
            rows.append(Row(first_line, first_line, []))
    return rows


def read_cells(text: str, dialect: Dialect) -> list[list[str]]:
    """The cells of `read_rows`, in a third of the time. Only a strict reader finds a row that it cannot read."""
    if '"' in text:
        with _long_cells_allowed():
            rows = list(_reader(text, dialect))
    else:  # quicker again
        rows = [line.split(dialect.separator) for line in text.replace("\r", "\n").split("\n") if line]
    return [cells for cells in rows if cells and (cells[0].strip() or "".join(cells).strip())]


def split_lines(text: str) -> list[str]:
    """With their ends, and only where the csv module would split them."""
    return io.StringIO(text, newline="").readlines()


def quoted_cells(line: str, separator: str) -> list[bool]:
    """Whether each of a row's cells is in quotes."""
    gap = re.escape(separator)
    cells = re.findall(rf'(?:^|{gap})("(?:[^"]++|"")*+"[^{gap}]*|[^{gap}]*)', line)
    return [cell.startswith('"') for cell in cells]


def are_rows_of_their_own(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines that a pair of quotes joins into one row would each be a good row without them."""
    rows = [line.split(separator) for line in lines if line.strip()]
    if len(rows) < 2 or width < 2 or any(len(row) != width for row in rows):
        return False
    numeric_places = [place for place, cell in enumerate(rows[0]) if is_number(cell)]
    return not numeric_places or any(is_number(rows[-1][place]) for place in numeric_places)


def _last_line_end(data: bytes, stop: int) -> int:
    return max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1


def _last_break(data: bytes, dialect: Dialect) -> int:
    """Just past the last line break that is outside quotes, or 0."""
    end = data.rfind(b"\n") + 1
    if not end:
        end = data.rfind(b"\r") + 1
    if not dialect.has_quotes or b'"' not in data:
        return end
    codes = np.frombuffer(data, np.uint8, end)
    quotes = np.flatnonzero(codes == ord('"'))
    before_openings = codes[quotes[::2] - 1].tobytes()
    if len(quotes) % 2 == 0 and not before_openings.translate(None, f'\r\n"{dialect.separator}'.encode()):
        return end
    # A quote opens a cell only at its start, so 5'11" is left alone.
    quoted_cell = re.compile(rb'(?:^|(?<=[\r\n%s]))"(?:[^"]++|"")*+("|\Z)' % re.escape(dialect.separator.encode()))
    for match in reversed(list(quoted_cell.finditer(data))):
        if match.end() < end:
            break
        if match.start() < end:
            end = _last_line_end(data, match.start())
    return end


def _whole_rows(begun: bytes, more: bytes, dialect: Dialect) -> tuple[bytes, bytes]:
    """begun + more, cut after the last whole row."""
    end = more.rfind(b"\n") + 1
    if end and b'"' not in begun and b'"' not in more:  # one copy is enough, and the other threads wait for it
        return begun + memoryview(more)[:end], more[end:]
    data = begun + more
    end = len(data) if len(data) > LONGEST_ROW else _last_break(data, dialect)
    return data[:end], data[end:]


def cut_blocks(open_stream: OpenStream, offset: int, dialect: Dialect, n_bytes: int) -> Iterator[Cut]:
    """The file from this offset on. Even if it has few bytes, there are blocks for several threads."""
    block_bytes = min(max(n_bytes // _FEWEST_BLOCKS + 1, _WORTH_A_THREAD), BLOCK_BYTES)
    with open_stream() as stream:
        stream.read(offset)
        rest = b""
        while more := stream.read(block_bytes):
            data, rest = _whole_rows(rest, more, dialect)
            if data:
                yield Cut(offset, data)
            offset += len(data)
        if rest:
            yield Cut(offset, rest)


def lines_before(open_stream: OpenStream, offset: int) -> int:
    count = 0
    last_byte = b""
    with open_stream() as stream:
        while offset:
            data = stream.read(min(offset, BLOCK_BYTES))
            if not data:
                break
            count += data.count(b"\n") + data.count(b"\r") - (last_byte + data).count(b"\r\n")
            offset -= len(data)
            last_byte = data[-1:]
    return count
