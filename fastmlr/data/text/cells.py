"""Convert a column of cells to values, as its reading says."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy, from_texts
from fastmlr.data.text import dates, numbers
from fastmlr.data.text.readings import BARE_INTEGER, TRUTHS, Reading

_BARE_NUMBERS = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?\n)*+")
_WITH_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+")


class BadCell(Exception):
    """A cell that cannot be read. Whoever knows its line makes the message, which `problem` ends."""

    def __init__(self, cell: str, problem: str) -> None:
        self.cell = cell
        self.problem = problem


def _number(reading: Reading, cell: str) -> numbers.Number:
    marks = numbers.MARKS if reading.decimal is None else (reading.decimal,)
    readings = [numbers.parse_number(cell, mark) for mark in marks]
    possible = [number for number in readings if number is not None]
    if len({number.value for number in possible}) > 1:
        raise BadCell(cell, "could have a decimal mark or a thousands separator. Give decimal='.' or decimal=','")
    if possible:
        return possible[0]
    if numbers.is_number(cell):
        raise BadCell(cell, f"is not a number, if the decimal mark is {reading.decimal!r}")
    hints = "If it means missing, give na=; if the column holds categories, write factor() around it"
    raise BadCell(cell, f"is not a number, as the rest of the column is. {hints}")


def _floats(reading: Reading, cells: list[str]) -> list[float]:
    """A currency may be left off some cells, but it cannot change, and a percent sign must be on all or none."""
    example_of_unit = {}
    if reading.example:
        example_of_unit["%" if "%" in reading.example else ""] = reading.example
    values = []
    for cell in cells:
        number = _number(reading, cell)
        if number.value and number.unit not in example_of_unit:
            example_of_unit[number.unit] = cell
            has_two_currencies = len(example_of_unit.keys() - {""}) > 1
            if has_two_currencies or ("%" in example_of_unit and len(example_of_unit) > 1):
                raise BadCell(cell, f"is not in the same units as {next(iter(example_of_unit.values()))!r}")
        values.append(number.value)
    return values


def _integer(cell: str) -> int:
    if not BARE_INTEGER.fullmatch(cell):
        raise BadCell(cell, "is not a whole number, as the rest of the column is. If it means missing, give na=")
    return int(cell)


def _truth(reading: Reading, cell: str) -> bool:
    if reading.is_declared and cell in ("0", "1"):
        return cell == "1"
    if cell.lower() not in TRUTHS:
        raise BadCell(cell, "is neither true nor false, as the rest of the column is")
    return TRUTHS[cell.lower()]


def _microseconds(reading: Reading, cell: str) -> int:
    if reading.date_format is not None:
        moment = dates.parse_formatted(cell, reading.date_format)
        if moment is None:
            raise BadCell(cell, f"does not follow the date format {reading.date_format!r}")
    else:
        moment = dates.parse_moment(cell, reading.day_first)
    if moment is None or moment.has_date == (reading.kind == "duration"):
        raise BadCell(cell, "is not a date or time like the rest of the column. If it means missing, give na=")
    is_settled = reading.is_declared and reading.kind == "duration"
    if moment.doubt and not is_settled:
        raise BadCell(cell, moment.doubt)
    return moment.microseconds


def _label(reading: Reading, cell: str) -> str:
    label = unicodedata.normalize("NFC", cell.strip())
    if cell[0] == " " and len(label) > 1 and label[0] == label[-1] == '"':  # a space hid the quotes from the parser
        return label[1:-1]
    if reading.decimal == "," and _WITH_DECIMAL_COMMA.fullmatch(label):
        return label.replace(",", ".")
    return label


def _are_tidy(cells: list[str]) -> bool:
    """Whether each is already its label. This spares a Python call for each of a million identifiers."""
    return "".join(cells).isascii() and list(map(str.strip, cells)) == cells


def _labels(reading: Reading, cells: list[str], missing: tuple[str, ...]) -> list[str | None]:
    absent = {"", *missing}
    if reading.is_coded:
        absent.update(numbers.MISSING)
    labels: list[str | None] = []
    if reading.decimal is None and _are_tidy(cells) and absent.isdisjoint(cells):
        labels.extend(cells)
    else:
        for cell in cells:
            is_quoted_na = cell == "NA" and not reading.is_coded  # the parser has already taken a bare one as missing
            is_missing = cell.strip() in absent and not is_quoted_na
            labels.append(None if is_missing else _label(reading, cell))
    if not reading.is_label:
        _refuse_many_numbers([label for label in labels if label], len(labels))
    return labels


def _refuse_many_numbers(labels: list[str], n_distinct: int) -> None:
    words = [label for label in labels if not (label[-1].isdigit() and numbers.is_number(label))]
    if numbers.has_many_numbers(len(labels) - len(words), n_distinct):
        culprit = words[0] if words else labels[0]
        raise BadCell(culprit, "is in a column that mixes words and numbers. Give na=, or use factor()")


def _values(reading: Reading, cells: list[str]) -> pa.Array:
    """The values of cells that are all present."""
    if reading.kind in ("float64", "empty"):
        return from_numpy(np.array(_floats(reading, cells), np.float64))
    if reading.kind == "boolean":
        return from_numpy(np.array([_truth(reading, cell) for cell in cells], np.bool_))
    if reading.kind == "integer":
        integers = [_integer(cell) for cell in cells]
        if all(abs(integer) < 2**63 for integer in integers):
            return from_numpy(np.array(integers, np.int64))
        return pa.array(map(Decimal, integers), pa.decimal128(38, 0))
    microseconds = from_numpy(np.array([_microseconds(reading, cell) for cell in cells], np.int64))
    return microseconds.view(pa.duration("us") if reading.kind == "duration" else pa.timestamp("us"))


def convert(reading: Reading, column: pa.DictionaryArray, missing: tuple[str, ...]) -> pa.Array:
    """The column's values, from its cells. Each distinct cell is read once."""
    cells = column.dictionary.to_pylist()
    if reading.kind in ("text", "codes"):
        labels = _labels(reading, cells, missing)
        if labels == cells:
            return column
        return from_texts(labels).dictionary_encode().take(column.indices)
    absent = {*numbers.MISSING, *missing}
    cells = list(map(str.strip, cells))
    is_present = np.array([cell not in absent for cell in cells], np.bool_)
    values = _values(reading, [cell for cell in cells if cell not in absent])
    places = from_numpy(is_present.cumsum() - 1, is_present)
    return values.take(places).take(column.indices)


def lossless_type(cells: list[str], at_least: pa.DataType) -> pa.DataType:
    """int64, float64 or string: the first, from `at_least` on, that keeps what the cells say. 007 is text."""
    text = "\n".join([*cells, ""])
    if at_least == pa.string() or not _BARE_NUMBERS.fullmatch(text):
        return pa.string()
    if "." in text or "e" in text.lower():
        return pa.float64()
    return at_least
