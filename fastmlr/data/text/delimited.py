"""Read CSV and TSV, a block on each thread. A clean block goes straight through pyarrow."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastmlr.data.columns import Kind, from_numpy, numbers
from fastmlr.data.text import cells, layout
from fastmlr.data.text.cells import BadCell, Reading
from fastmlr.data.text.numbers import are_mostly_numbers, are_plain, decimal_marks, parse_number
from fastmlr.data.text.totals import find_totals
from fastmlr.errors import DataError
from fastmlr.threads import ordered_map

_CELLS = pa.dictionary(pa.int32(), pa.string())


class Block(NamedTuple):
    table: pa.Table
    sums: dict[str, float]
    bare_na: list[str]  # text columns in which NA was taken as missing
    offset: int
    data: bytes


class DelimitedText:
    """One file of UTF-8 text, given a function that opens its bytes."""

    def __init__(self, open_stream: Callable[[], Any], sep: str | None, decimal: str | None, na: Sequence[str] | None):
        self._open, self._given_decimal, self._warns = open_stream, decimal, na is None
        self._missing = ("NA",) if na is None else tuple(na)
        self._missing_numbers = [n.value for token in self._missing if (n := parse_number(token, decimal or "."))]
        with open_stream() as stream:
            self.layout = layout.find_layout(stream, sep)
        with open_stream() as stream:
            self._header = stream.read(self.layout.body_offset)
        self._readings: dict[str, Reading] = {}

    @functools.cached_property
    def _first_cells(self) -> dict[str, list[str]]:
        columns = list(zip(*self.layout.sample, strict=True)) or [()] * len(self.layout.names)
        return {
            name: cells.present(column, self._missing) for name, column in zip(self.layout.names, columns, strict=True)
        }

    @functools.cached_property
    def _decimal(self) -> str | None:
        """The file's mark, for a column that does not show its own."""
        columns = (column for column in self._first_cells.values() if are_plain(column) or are_mostly_numbers(column))
        marks = set().union(*map(decimal_marks, columns))
        return marks.pop() if len(marks) == 1 else None

    def _borrowed_decimal(self, first: list[str]) -> str | None:
        """The file's mark, unless that would take the one that suits the separator for thousands."""
        usual = "," if self.layout.separator == ";" else "."
        return ".," if self._decimal not in (None, usual) and usual in "".join(first) else self._decimal

    def require_same_header(self) -> None:
        with self._open() as stream:
            if stream.read(self.layout.body_offset) != self._header:
                raise DataError("its header has changed.")

    def _later_cells(self, name: str) -> Iterator[list[str]]:
        for offset, data in layout.blocks(self._open, self.layout):
            column = self._parse(offset, data, {name: _CELLS})[name].combine_chunks()
            yield cells.present(column.dictionary.to_pylist()[:5000], self._missing)

    def reading(self, name: str, is_label: bool) -> Reading:
        first = self._first_cells[name]
        if is_label:
            is_coded = bool(first) and (are_plain(first) or are_mostly_numbers(first))
            return Reading(name, "codes" if is_coded else "text", is_label=True)
        if name not in self._readings:
            found = cells.decide(name, first, lambda: self._later_cells(name))
            if found.kind == "float64":
                found = found._replace(decimal=self._given_decimal or found.decimal or self._borrowed_decimal(first))
            self._readings[name] = found
        return self._readings[name]

    def kinds(self, names: tuple[str, ...], labels: frozenset[str]) -> tuple[Kind, ...]:
        return tuple(self.reading(name, name in labels).kind for name in names)

    def _fail(self, offset: int, line: int, problem: str) -> NoReturn:
        raise DataError(f"In line {layout.lines_before(self._open, offset) + line:,}, {problem}.")

    def _require_regular(self, offset: int, data: bytes) -> None:
        text, separator, width = data.decode(), self.layout.separator, len(self.layout.names)
        for line, last, row in layout.read_rows(text, separator):
            if len(row) != width:
                unclosed = "a quote is not closed" if last > line or not row else None
                self._fail(offset, line, unclosed or f"the row has {len(row)} of the header's {width} fields")
        for line, _, row in layout.read_rows(re.sub(r'" +(?=\W|$)', '"', text), separator, strict=True):
            if not row:
                self._fail(offset, line, "a quote is not closed")

    def _read(self, data: bytes, types: dict[str, Any], decimal: str, nulls: Iterable[str]) -> pa.Table:
        return csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(column_names=self.layout.names, use_threads=False, block_size=len(data) + 2),
            csv.ParseOptions(delimiter=self.layout.separator, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(nulls),
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                decimal_point=decimal,
            ),
        )

    def _without_blank_rows(self, data: bytes) -> bytes:
        if len(self.layout.names) == 1:  # "" is how a missing value is written
            return data
        blank = rb'(?:^|(?<=[\r\n]))(?:[ \t%s]|"")++(?=[\r\n]|\Z)' % re.escape(self.layout.separator.encode())
        return re.sub(blank, b"", data)

    def _parse(self, offset: int, data: bytes, types: dict[str, Any], decimal: str = ".") -> pa.Table:
        """The columns as these types where they all convert, and otherwise as cells."""
        nulls = ("", *self._missing)
        try:
            table = self._read(data, types, decimal, nulls)
            may_be_blank = all(column.null_count or column.type == _CELLS for column in table.columns)
            if may_be_blank and len(tidied := self._without_blank_rows(data)) < len(data):
                table = self._read(tidied, types, decimal, nulls)
        except pa.ArrowInvalid:
            try:
                table = self._read(self._without_blank_rows(data), dict.fromkeys(types, _CELLS), ".", nulls)
            except pa.ArrowInvalid:
                self._require_regular(offset, data)
                raise
        if b'"' in data:  # an unclosed quote in the last column silently swallows rows
            codes = np.frombuffer(data, np.uint8)
            n_lines = (np.count_nonzero(codes == 10) or np.count_nonzero(codes == 13)) + (data[-1] not in b"\r\n")
            if table.num_rows < n_lines:
                self._require_regular(offset, data)
        return table

    def _block(self, readings: list[Reading], offset: int, data: bytes) -> Block:
        # Where the mark is in doubt, only a file separated by semicolons is likely to mean a comma.
        marks = {
            r.name: r.decimal or ("" if self.layout.separator == ";" else ".") for r in readings if r.kind == "float64"
        }
        decimal = "," if "," in marks.values() else "."
        types = {
            r.name: pa.float64() if marks.get(r.name) == decimal and "%" not in r.example else _CELLS for r in readings
        }
        table, columns, bare_na = self._parse(offset, data, types or {self.layout.names[0]: _CELLS}, decimal), {}, []
        for reading in readings:
            column = table[reading.name].combine_chunks()
            if reading.kind == "text" and column.null_count and self._warns and b"NA" in data:
                only_empty = self._read(self._without_blank_rows(data), {reading.name: _CELLS}, ".", [""])
                bare_na += [reading.name] * (only_empty.column(0).null_count < column.null_count)
            try:
                columns[reading.name] = (
                    cells.convert(reading, column, self._missing) if column.type == _CELLS else column
                )
            except BadCell as bad:
                place, rows = self.layout.names.index(bad.name), layout.read_rows(data.decode(), self.layout.separator)
                line = next((line for line, _, row in rows if row[place].strip() == bad.cell), 1)
                self._fail(offset, line, f"{bad.cell!r} in column {bad.name!r} {bad.problem}")
        for name in marks if self._missing_numbers else ():
            values = numbers(name, pa.chunked_array([columns[name]]), "float64")
            columns[name] = from_numpy(values, ~np.isin(values, self._missing_numbers))
        table = pa.table(columns) if columns else table
        with np.errstate(all="ignore"):
            sums = {name: _present_sum(numbers(name, table[name], "float64")) for name in marks}
        return Block(table, sums, bare_na, offset, data)

    def tables(self, names: tuple[str, ...], labels: frozenset[str], threads: int | None) -> Iterator[pa.Table]:
        readings = [self.reading(name, name in labels) for name in names]
        sums, n_rows, last, warned = dict.fromkeys(names, 0.0), 0, None, set[str]()
        for block in ordered_map(
            lambda cut: self._block(readings, *cut), layout.blocks(self._open, self.layout), threads
        ):
            for name in sorted(set(block.bare_na) - warned):
                warned.add(name)
                message = (
                    f"NA in the text column {name!r} was taken as missing. If it is a level, read the file with na=[]."
                )
                warnings.warn(message, stacklevel=2)
            if block.table.num_rows:
                sums, n_rows, last = (
                    {name: sums[name] + more for name, more in block.sums.items()},
                    n_rows + block.table.num_rows,
                    block,
                )
                yield block.table
        if last is not None:
            self._refuse_totals(last, sums, n_rows)

    def as_typed(self) -> Iterator[pa.Table]:
        """Every column. One that has only bare numbers throughout is of numbers, and any other is its text."""

        def parsed() -> Iterator[pa.Table]:
            for offset, data in layout.blocks(self._open, self.layout):
                yield self._parse(offset, data, dict.fromkeys(self.layout.names, _CELLS))

        types = dict.fromkeys(self.layout.names, pa.int64())
        for table in parsed():
            for name, column in zip(types, table.columns, strict=True):
                types[name] = cells.lossless_type(column.combine_chunks().dictionary.to_pylist(), types[name])
        for table in parsed():
            yield pa.table({name: table[name].cast(pa.string()).cast(kind) for name, kind in types.items()})

    def _refuse_totals(self, block: Block, sums: dict[str, float], n_rows: int) -> None:
        tail = {name: numbers(name, block.table[name][-100:], "float64") for name in sums}
        lines = [
            line
            for line in self._without_blank_rows(block.data[-200 * len(self.layout.names) - 500 :]).splitlines()
            if line
        ]
        if (back := find_totals(lines[-block.table.num_rows :], tail, sums, n_rows)) is not None:
            rows = [line for line, _, _ in layout.read_rows(block.data.decode(), self.layout.separator)]
            self._fail(block.offset, rows[-back:][0], "the row holds the totals of the columns. Remove it")


def _present_sum(values: Any) -> float:
    return float(total if (total := values.sum()) == total else np.nansum(values))
