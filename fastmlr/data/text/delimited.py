"""A CSV file or a sheet as a source. Its blocks are read on several threads."""

from __future__ import annotations

import copy
import functools
import operator
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.buffers import from_numpy, whole
from fastmlr.data.columns import numbers
from fastmlr.data.conversions import LARGEST_EXACT_INTEGER
from fastmlr.data.files import File, is_quick_to_read
from fastmlr.data.formats import COMPRESSIONS, ending
from fastmlr.data.locations import Location
from fastmlr.data.options import ReadOptions
from fastmlr.data.sources import NO_LABELS, MayHold, Scan, Source, Traits, places_of
from fastmlr.data.text import cells, empty_rows, readings
from fastmlr.data.text.layout import find_layout
from fastmlr.data.text.numbers import are_mostly_numbers, are_plain, decimal_marks, parse_number
from fastmlr.data.text.parsing import CELLS, RAW_CELLS, BlockParser, Parsed
from fastmlr.data.text.readings import Reading
from fastmlr.data.text.rows import Cut
from fastmlr.data.text.totals import find_totals
from fastmlr.errors import DataError, warn
from fastmlr.threads import ordered_map
from fastmlr_kernels.identifiers import Flags

_LATER_CELLS = 5000  # distinct ones from each block, to settle a doubt
_TAIL_ROWS = 100
_LONGEST_CELL_SHOWN = 60


class _Block(NamedTuple):
    cut: Cut
    columns: dict[str, pa.ChunkedArray]  # of the rows that are not empty
    n_rows: int  # of those
    is_empty: Flags | None
    sums: dict[str, float]  # of the numeric columns
    bare_na: list[str]  # text columns in which NA was taken as missing


def _open_text(location: Location, options: ReadOptions) -> Any:
    stream = pa.input_stream(location.open(), COMPRESSIONS.get(ending(location.name)))
    if options.encoding is None:
        return stream
    return pa.transcoding_input_stream(stream, options.encoding, "utf8")


def _open_sheet(location: Location, options: ReadOptions) -> Any:
    from fastmlr.data.text.workbook import sheet_as_csv

    with location.open() as file:
        return pa.BufferReader(sheet_as_csv(file.read(), options.sheet, options.decimal or "."))


class TextFile(File):
    _skips_empty_rows = False

    def __init__(self, location: Location, n_bytes: int, options: ReadOptions, is_workbook: bool) -> None:
        if is_workbook:
            options = options._replace(sep=",", quote=True)
        self.location = location
        self.n_bytes = n_bytes
        self._options = options
        self._warned_of: set[str] = set()  # columns; a model reads its file many times
        self._missing = ("NA",) if options.na is None else options.na
        self._open = functools.partial(_open_sheet if is_workbook else _open_text, location, options)
        with location.reading():
            with self._open() as stream:
                self._layout = find_layout(stream, options)
            self._header = self._read_header()
        self._parser = BlockParser(self._open, n_bytes, self._layout, self._missing, trusts_quotes=bool(options.quote))
        self._known_first_cells: dict[str, list[str]] = {}
        self._readings: dict[tuple[str, bool], Reading] = {}
        self.names = self._layout.names
        self.index = self._layout.unnamed
        self.has_rows = self._layout.has_rows
        self.traits = Traits(is_text=True, is_quick_to_read=is_quick_to_read(location, n_bytes))

    def _read_header(self) -> bytes:
        with self._open() as stream:
            return stream.read(self._layout.body_offset)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def _first_cells(self, name: str) -> list[str]:
        if name not in self._known_first_cells:
            column = map(operator.itemgetter(self._places[name]), self._layout.sample)
            self._known_first_cells[name] = readings.present(column, self._missing)
        return self._known_first_cells[name]

    def _later_cells(self, name: str) -> Iterator[list[str]]:
        for cut in self._parser.cuts():
            column = whole(self._parser.parse(cut, {self._places[name]: CELLS}).table.column(0))
            yield readings.present(column.dictionary[:_LATER_CELLS].to_pylist(), self._missing)

    @functools.cached_property
    def _quoted_names(self) -> frozenset[str]:
        return self._layout.quoted_names()

    def is_quoted(self, name: str) -> bool:
        return self._options.types.get(name) == "text" or name in self._quoted_names

    def keeps_spelling(self, name: str) -> bool:
        first = self._first_cells(name)
        return readings.has_padded_number(first) or (readings.has_unusual_spelling(first) and self.is_quoted(name))

    def is_in_percent(self, name: str) -> bool | None:
        example = self._reading(name, is_label=False).example
        return "%" in example if example else None

    @functools.cached_property
    def _file_decimal(self) -> str | None:
        """The mark that the file's columns show, if they agree."""
        marks: set[str] = set()
        for column in map(self._first_cells, self._places):
            if are_plain(column) or are_mostly_numbers(column):
                marks |= decimal_marks(column)
        return marks.pop() if len(marks) == 1 else None

    @property
    def _usual_decimal(self) -> str:
        return "," if self._layout.dialect.separator == ";" else "."

    def _with_decimal(self, reading: Reading) -> Reading:
        """A column that does not show its mark takes the file's, unless it holds the one that suits the separator."""
        if self._options.decimal is not None:
            return reading._replace(decimal=self._options.decimal)
        if reading.decimal is not None:
            return reading
        has_usual_mark = any(self._usual_decimal in cell for cell in self._first_cells(reading.name))
        if has_usual_mark and self._file_decimal not in (None, self._usual_decimal):
            return reading._replace(is_mark_contested=True)
        return reading._replace(decimal=self._file_decimal)

    def _decide(self, name: str, is_label: bool) -> Reading:
        first = self._first_cells(name)
        later = functools.partial(self._later_cells, name)
        reading = readings.declared(name, first, self._options, later)
        if reading is None and (is_label or self._is_declared_by_quotes(name)):
            reading = readings.as_labels(name, readings.first_present(first, later), self.keeps_spelling(name))
            if reading.kind == "codes" and (self._options.decimal == "," or decimal_marks(first) == {","}):
                reading = reading._replace(decimal=",")
        if reading is None:
            reading = readings.decide(name, first, later)
        return self._with_decimal(reading) if reading.kind in ("float64", "empty") else reading

    def _is_declared_by_quotes(self, name: str) -> bool:
        """Numbers are often quoted too, but no program both quotes and pads them."""
        return readings.has_padded_number(self._first_cells(name)) and name in self._quoted_names

    def _reading(self, name: str, is_label: bool) -> Reading:
        if (name, is_label) not in self._readings:
            self._readings[name, is_label] = self._decide(name, is_label)
        return self._readings[name, is_label]

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        with self.location.reading():
            if len(self._places) < len(self.names):
                self._refuse_repeated(names)
            places_of(names, self.names)
            wanted = [self._reading(name, name in labels) for name in names]
        return tuple(reading.kind for reading in wanted), self._batches(wanted, threads)

    def skipping(self, may_hold: MayHold) -> Source:
        other: TextFile = copy.copy(self)
        other._skips_empty_rows = True
        return other

    def _refuse_repeated(self, names: tuple[str, ...]) -> None:
        for name in names:
            if self.names.count(name) > 1:
                line = self._layout.header_line
                raise DataError(f"The header in line {line} has the name {name!r} more than once.")

    def _batches(self, wanted: list[Reading], threads: int | None) -> Iterator[Batch]:
        sums: dict[str, float] = {}
        n_rows = 0
        last = None
        with self.location.reading():
            if self._read_header() != self._header:
                raise DataError("its header has changed.")
            for block in ordered_map(functools.partial(self._block, wanted), self._parser.cuts(), threads):
                for name in sorted(set(block.bare_na) - self._warned_of):
                    self._warned_of.add(name)
                    _warn_of_bare_na(name)
                for name, more in block.sums.items():
                    sums[name] = sums.get(name, 0.0) + more
                n_rows += block.n_rows
                if block.n_rows:
                    last = block
                yield from empty_rows.batches_of(block.columns, block.n_rows, block.is_empty, self._skips_empty_rows)
            if last is not None:
                self._refuse_totals(last, sums, n_rows)

    def _quick_type(self, reading: Reading, decimal: str) -> pa.DataType:
        """The type that Arrow itself can read the column as, given the block's decimal mark."""
        if reading.kind == "integer":
            return pa.int64()
        if reading.kind != "float64" or reading.is_mark_contested or "%" in reading.example:
            return CELLS
        if reading.decimal is None:  # in doubt, only a file separated by semicolons is likely to mean a comma
            return pa.float64() if decimal == self._usual_decimal == "." else CELLS
        return pa.float64() if reading.decimal == decimal else CELLS

    def _block(self, wanted: list[Reading], cut: Cut) -> _Block:
        has_decimal_commas = any(reading.kind == "float64" and reading.decimal == "," for reading in wanted)
        decimal = "," if has_decimal_commas else "."
        types = {self._places[reading.name]: self._quick_type(reading, decimal) for reading in wanted}
        table, is_empty = self._parser.parse(cut, types or {0: CELLS}, decimal)
        columns = {}
        sums = {}
        bare_na = []
        for reading, parsed in zip(wanted, table.columns, strict=False):
            if self._has_bare_na(reading, parsed, cut):
                self._refuse_na_among_codes(reading.name)
                bare_na.append(reading.name)
            column = self._converted(reading, parsed, cut) if parsed.type == CELLS else parsed
            if reading.kind in ("float64", "integer"):
                column = self._without_missing_numbers(reading.name, column)
            if reading.kind == "float64":
                values = numbers(reading.name, column, "float64")
                sums[reading.name] = _present_sum(values)
                if abs(sums[reading.name]) >= LARGEST_EXACT_INTEGER and np.nanmax(abs(values)) >= LARGEST_EXACT_INTEGER:
                    column = self._as_long_integers(reading, column, cut)
            columns[reading.name] = column
        return _Block(cut, columns, table.num_rows, is_empty, sums, bare_na)

    def _as_long_integers(self, reading: Reading, floats: pa.ChunkedArray, cut: Cut) -> pa.ChunkedArray:
        """The block's column with every digit, if it is all integers. The first rows had none so long."""
        integers = self._parser.parse(cut, {self._places[reading.name]: pa.int64()}).table.column(0)
        if integers.type == CELLS or integers.null_count != floats.null_count:
            return floats
        return integers

    def _has_bare_na(self, reading: Reading, parsed: pa.ChunkedArray, cut: Cut) -> bool:
        if reading.kind != "text" or reading.is_coded or self._options.na is not None:
            return False
        if not parsed.null_count or b"NA" not in cut.data:
            return False
        return self._parser.n_empty(cut, self._places[reading.name]) < parsed.null_count

    def _refuse_na_among_codes(self, name: str) -> None:
        """Beside EU or ZA, NA may well be North America or Namibia. Where codes are quoted, a bare one is missing."""
        first = self._first_cells(name)
        if first and name not in self._quoted_names and all(re.fullmatch("[A-Z]{2}", cell) for cell in first):
            raise DataError(
                f"NA in column {name!r} could be missing, or a code like {first[0]!r}. "
                "Read the file with na=['NA'] if it is missing, or with na=[] if it is a code."
            )

    def _converted(self, reading: Reading, parsed: pa.ChunkedArray, cut: Cut) -> pa.ChunkedArray:
        try:
            return pa.chunked_array([cells.convert(reading, whole(parsed), self._missing)])
        except cells.BadCell as bad:
            place = self._places[reading.name]
            lines = (row.first_line for row in self._parser.rows_of(cut) if row.cells[place].strip() == bad.cell)
            shown = bad.cell if len(bad.cell) <= _LONGEST_CELL_SHOWN else bad.cell[:_LONGEST_CELL_SHOWN] + "..."
            self._parser.fail(cut, next(lines, 1), f"{shown!r} in column {reading.name!r} {bad.problem}")

    @functools.cached_property
    def _missing_numbers(self) -> list[float]:
        found = (parse_number(token, self._options.decimal or ".") for token in self._missing)
        return [number.value for number in found if number is not None]

    def _without_missing_numbers(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """With na=-99, the cell -99.00 is missing too."""
        if not self._missing_numbers:
            return column
        values = numbers(name, column, "float64")
        is_present = ~np.isin(values, self._missing_numbers)
        if is_present.all():
            return column
        return column.take(from_numpy(np.arange(len(column)), is_present))

    def _refuse_totals(self, last: _Block, sums: dict[str, float], n_rows: int) -> None:
        tail = {name: numbers(name, last.columns[name][-_TAIL_ROWS:], "float64") for name in sums}
        foot = self._parser.without_blank_rows(last.cut.data[-200 * len(self.names) - 500 :])
        lines = [line for line in foot.splitlines() if line]
        back = find_totals(lines[-last.n_rows :], tail, sums, n_rows)
        if back is not None:
            row = self._parser.rows_of(last.cut)[-back:][0]
            self._parser.fail(last.cut, row.first_line, "the row holds the totals of the columns. Remove it")

    def _blocks_of_cells(self) -> Iterator[Parsed]:
        every_column = dict.fromkeys(range(len(self.names)), RAW_CELLS)
        return (self._parser.parse(cut, every_column) for cut in self._parser.cuts())

    def tables(self) -> Iterator[pa.Table]:
        """A column that has only bare numbers throughout is of numbers, and any other is its text."""
        from fastmlr.data.any_type import any_as_text  # it imports pyarrow.compute

        with self.location.reading():
            types = [pa.string() if self.is_quoted(name) else pa.int64() for name in self.names]
            for block in self._blocks_of_cells():
                for place, column in enumerate(block.table.columns):
                    distinct = any_as_text(pa.chunked_array([whole(column).dictionary]))
                    types[place] = cells.lossless_type(distinct.to_pylist(), types[place])
            for table, is_empty in self._blocks_of_cells():
                typed = [any_as_text(column).cast(own) for column, own in zip(table.columns, types, strict=True)]
                if is_empty is not None:
                    typed = [empty_rows.with_nulls(column, is_empty) for column in typed]
                yield pa.table(typed, names=self.names)


def _warn_of_bare_na(name: str) -> None:
    warn(f"NA in the text column {name!r} was taken as missing. If it is a level, read the file with na=[].")


def _present_sum(values: Any) -> float:
    with np.errstate(all="ignore"):
        total = values.sum()
        return float(np.nansum(values) if np.isnan(total) else total)
