"""Find a delimited file's separator and header, and cut its body into blocks of whole rows."""

from __future__ import annotations

import codecs
import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmlr.data.text.numbers import MISSING, is_number
from fastmlr.errors import DataError

SAMPLE_BYTES, BLOCK_BYTES, LONGEST_ROW = 1 << 16, 1 << 22, 1 << 26
_SEPARATORS = "\t;|,"  # a tie goes to the earliest, since commas also turn up inside numbers
_FIRST_ROWS = 60


class Layout(NamedTuple):
    separator: str
    names: tuple[str, ...]  # one for each field of a row
    unnamed: tuple[str, ...]  # row numbers, notes in the margin, or nothing
    body_offset: int  # in bytes
    sample: list[list[str]]  # the first rows


def read_rows(text: str, separator: str, strict: bool = False) -> Iterator[tuple[int, int, list[str]]]:
    """(first line, last line, cells) of each row that is not blank. Lines count from 1."""
    reader, first = csv.reader(io.StringIO(text, newline=""), delimiter=separator, strict=strict), 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield first, reader.line_num, cells
            first = reader.line_num + 1
    except csv.Error:
        yield first, first, []


def _usual_width(rows: list[list[str]]) -> int:
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _separator(text: str) -> str:
    """The one that splits the most rows into the same number of fields.

    csv.Sniffer gives up on a title above the header, and takes decimal commas for separators.
    """

    def regularity(separator: str) -> tuple[bool, int]:
        rows = [cells for _, _, cells in itertools.islice(read_rows(text, separator), _FIRST_ROWS)]
        width = _usual_width(rows) if rows else 1
        return width > 1 and any(map(_is_header_like, [row for row in rows if len(row) >= max(2, width - 1)][:1])), (
            sum(len(row) == width for row in rows) * (width > 1)
        )

    if len(found := [separator for separator in _SEPARATORS if separator in text]) < 2:
        return (found or [","])[0]
    best = max(found, key=regularity)
    return best if regularity(best)[1] else ","


def _is_header_like(cells: list[str]) -> bool:
    return not any(is_number(cell) or cell.strip() in MISSING[1:] for cell in cells)


def _filled(cells: list[str]) -> int:
    return len(cells) - list(map(str.strip, cells)).count("")


def _find_header(found: list[tuple[int, int, list[str]]]) -> int:
    """The fullest row of words before the data begins. Titles and notes fill fewer cells, or look like prose."""
    rows = [cells for _, _, cells in found]
    usual = max(map(_filled, rows[len(rows) // 2 :]))
    is_data = itertools.chain((2 * _filled(row) > usual and not _is_header_like(row) for row in rows), [True])
    first_data = next((k for k, both in enumerate(itertools.pairwise(is_data)) if all(both)), len(rows))

    def merit(k: int) -> tuple[int, bool]:
        is_prose = rows[k][0].strip().endswith(":") or (k + 1 < first_data and found[k + 1][0] > found[k][1] + 1)
        is_prose |= k + 1 < first_data and rows[k][-1].startswith(" ") and not rows[k + 1][-1].startswith(" ")
        return min(_filled(rows[k]) + (not rows[k][0].strip()), usual), not is_prose

    best = max(range(first_data), key=merit, default=first_data)
    return best if first_data == len(rows) or _filled(rows[best]) >= max(usual - 1, usual / 2) else first_data


def _are_row_names(cells: list[str], is_quoted: bool) -> bool:
    """Whether these could be what R writes without a name: distinct words, or row numbers."""
    if all(cell.isdecimal() for cell in cells):
        return is_quoted or all(int(a) < int(b) for a, b in itertools.pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(is_number, cells))


def find_layout(stream: Any, separator: str | None) -> Layout:
    head, is_whole = b"", False
    while not is_whole and max(head.count(b"\n"), head.count(b"\r")) < 20 and len(head) < LONGEST_ROW:
        more = stream.read(max(SAMPLE_BYTES, len(head)))
        head, is_whole = head + more, not more
    is_whole = is_whole or not stream.read(1)
    text = (head if is_whole else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]).decode("utf-8-sig")
    if "\0" in text:
        raise UnicodeError
    is_guessed, separator = separator is None, separator or _separator(text)
    found = list(read_rows(text, separator))
    found = found[:-1] if not is_whole and len(found) > 2 else found
    if not (found := [row for row in found if row[2]]):
        raise DataError("It is empty.")
    rows = [cells for _, _, cells in found]
    place, lines = _find_header(found[:_FIRST_ROWS]), io.StringIO(text, newline="").readlines()
    names = [unicodedata.normalize("NFC", " ".join(cell.splitlines()).strip()) for cell in rows[place]]
    body = rows[place + 1 :]
    width = _usual_width(body) if body else len(names)
    while len(names) > width and not names[-1]:
        names.pop()
    if is_guessed and len(names) == 1 < width and separator == ",":  # one column, with commas in its numbers
        separator, body = ";", [[",".join(row)] for row in body]
    elif width == len(names) + 1:  # a separator ends each row, or else R has left its row names unnamed
        if 2 * sum(bool(row[-1].strip()) for row in body) < len(body):
            names.append("")
        elif _are_row_names([row[0].strip() for row in body], lines[found[place + 1][0] - 1].startswith('"')):
            names.insert(0, "")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(f"The header in line {found[place][0]} has the name {repeated[0]!r} more than once.")
    body = [row for row in body if len(row) == len(names)]
    hidden = [k for k, name in enumerate(names) if not name or (k == 0 and name == "Unnamed: 0")]
    names = [name or f"(column {k + 1})" for k, name in enumerate(names)]
    offset = len("".join(lines[: found[place][1]]).encode()) + len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    return Layout(separator, tuple(names), tuple(names[k] for k in hidden), offset, body)


def _last_break(data: bytes, separator: str) -> int:
    """Just past the last line break that is outside quotes, or 0."""
    end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
    if b'"' not in data:
        return end
    codes = np.frombuffer(data, np.uint8, end)
    quotes = np.flatnonzero(codes == ord('"'))
    if not len(quotes) % 2 and np.isin(codes[quotes[::2] - 1], list(f'\r\n"{separator}'.encode())).all():
        return end
    # A quote opens a cell only at its start, so 5'11" is left alone.
    cells = re.compile(rb'(?:^|(?<=[\r\n%s]))"(?:[^"]++|"")*+("|\Z)' % re.escape(separator.encode()))
    for match in reversed(list(cells.finditer(data))):
        if match.end() < end:
            break
        if match.start() < end:
            end = max(data.rfind(b"\n", 0, match.start()), data.rfind(b"\r", 0, match.start())) + 1
    return end


def blocks(open_stream: Callable[[], Any], layout: Layout) -> Iterator[tuple[int, bytes]]:
    """(offset, bytes) of runs of whole rows."""
    with open_stream() as stream:
        offset, rest = len(stream.read(layout.body_offset)), b""
        while more := stream.read(BLOCK_BYTES):
            data = rest + more
            end = len(data) if len(data) > LONGEST_ROW else _last_break(data, layout.separator)
            if end:
                yield offset, data[:end]
            offset, rest = offset + end, data[end:]
        if rest:
            yield offset, rest


def lines_before(open_stream: Callable[[], Any], offset: int) -> int:
    count, last = 0, b""
    with open_stream() as stream:
        while offset and (data := stream.read(min(offset, BLOCK_BYTES))):
            count += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
            offset, last = offset - len(data), data[-1:]
    return count
