"""Decide what a column of cells holds, and convert it. CSV and spreadsheets share these rules."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fastmlr.data.columns import SECONDS_PER_DAY, Kind, from_numpy
from fastmlr.data.text import dates, numbers
from fastmlr.errors import DataError

_BARE_NUMBERS = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,2})?\n)*+")
_TRUTHS = {"true": 1, "false": 0}
_TIME_TYPES = {"date": pa.timestamp("us"), "timestamp": pa.timestamp("us"), "duration": pa.duration("us")}


class BadCell(Exception):
    def __init__(self, name: str, cell: str, problem: str) -> None:
        self.name, self.cell, self.problem = name, cell, problem


class Reading(NamedTuple):
    """How to read one column."""

    name: str
    kind: Kind
    decimal: str | None = None  # None where the file does not show which it is, and ".," where it misleads
    day_first: bool = True
    example: str = ""  # a number other than 0, whose unit the others must share
    is_label: bool = False  # it was asked for as categories, whatever it holds


def present(cells: Iterable[str], missing: Iterable[str]) -> list[str]:
    absent = {*numbers.MISSING, *missing}
    return list(itertools.filterfalse(absent.__contains__, map(str.strip, cells)))


def decide(name: str, cells: list[str], later: Callable[[], Iterable[list[str]]]) -> Reading:
    """Decide from the first cells that are present. `later` gives more, for a doubt that they leave."""
    cells = cells or next(filter(None, later()), [])
    if not cells:
        return Reading(name, "empty")
    if (are_plain := numbers.are_plain(cells)) or numbers.are_mostly_numbers(cells):
        marks = numbers.decimal_marks(cells, are_plain)
        example = next((cell for cell in cells if re.search("[1-9]", cell) and numbers.is_number(cell)), "")
        return Reading(name, "float64", marks.pop() if len(marks) == 1 else None, example=example)
    if all(cell.lower() in _TRUTHS for cell in cells):
        return Reading(name, "boolean")
    dated = set(filter(dates.is_moment, set(cells)))
    if 2 * sum(cell in dated for cell in cells) <= len(cells):
        return Reading(name, "text")

    def day_orders(cells: list[str]) -> tuple[set[bool], str | None]:
        order = dates.day_order(cells)
        return set() if order.day_first is None else {order.day_first}, order.ambiguous

    orders, ambiguous = day_orders(cells)
    if ambiguous and not orders:
        orders = (
            {True} if "." in ambiguous[:3] else next(filter(None, (day_orders(more)[0] for more in later())), set())
        )
        if not orders:
            raise DataError(
                f"In column {name!r}, {ambiguous!r} could have the day or the month first, and no other date "
                "shows which. Write the dates as year-month-day."
            )
    day_first = orders != {False}
    moments = [moment for cell in dated if (moment := dates.parse_moment(cell, day_first))]
    if not any(moment.has_date for moment in moments):
        return Reading(name, "duration")
    has_times = any(moment.microseconds % (SECONDS_PER_DAY * 10**6) for moment in moments)
    return Reading(name, "timestamp" if has_times else "date", day_first=day_first)


def _number(reading: Reading, cell: str, units: dict[str, str]) -> float:
    readings = {numbers.parse_number(cell, mark) for mark in reading.decimal or ".,"}
    if None not in readings and len({each.value for each in readings if each}) > 1:
        problem = "could have a decimal mark or a thousands separator. Give decimal='.' or decimal=','"
        raise BadCell(reading.name, cell, problem)
    if (number := next(filter(None, readings), None)) is None:
        if numbers.is_number(cell):
            raise BadCell(reading.name, cell, f"is not a number, if the decimal mark is {reading.decimal!r}")
        hints = "If it means missing, give na=; if the column holds categories, write factor() around it"
        raise BadCell(reading.name, cell, f"is not a number, as the rest of the column is. {hints}")
    if number.value and number.unit not in units:
        units[number.unit] = cell
        if len(units) > 1 and ("%" in units or len(units.keys() - {""}) > 1):
            raise BadCell(reading.name, cell, f"is not in the same units as {next(iter(units.values()))!r}")
    return number.value


def _value(reading: Reading, cell: str, units: dict[str, str]) -> Any:
    if reading.kind in ("float64", "empty"):
        return _number(reading, cell, units)
    if reading.kind == "boolean":
        if cell.lower() not in _TRUTHS:
            raise BadCell(reading.name, cell, "is neither true nor false, as the rest of the column is")
        return _TRUTHS[cell.lower()]
    moment = dates.parse_moment(cell, reading.day_first)
    if moment is None or moment.has_date == (reading.kind == "duration"):
        raise BadCell(reading.name, cell, "is not a date or time like the rest of the column")
    if moment.doubt:
        raise BadCell(reading.name, cell, moment.doubt)
    return moment.microseconds


def _labels(reading: Reading, cells: list[str], missing: tuple[str, ...]) -> list[str | None]:
    absent = {"", *missing, *(numbers.MISSING if reading.kind == "codes" else ())}
    # Exactly NA can only be here because it was quoted, which makes it a level.
    is_kept = [cell == "NA" and reading.kind == "text" or cell.strip() not in absent for cell in cells]  # noqa: RUF021
    labels = [
        unicodedata.normalize("NFC", cell.strip()) if kept else None for cell, kept in zip(cells, is_kept, strict=True)
    ]
    labels = [
        label[1:-1] if label and cell[0] == " " and label[0] == label[-1] == '"' else label
        for cell, label in zip(cells, labels, strict=True)
    ]
    if not reading.is_label:
        words = [label for label in labels if label and not (label[-1].isdigit() and numbers.is_number(label))]
        if numbers.has_many_numbers(len(labels) - labels.count(None) - len(words), len(labels)):
            cell = words[0] if words else next(filter(None, labels))
            raise BadCell(reading.name, cell, "is in a column that mixes words and numbers. Give na=, or use factor()")
    return labels


def convert(reading: Reading, column: pa.DictionaryArray, missing: tuple[str, ...]) -> pa.Array:
    """The column's values, from its cells. Each distinct cell is read once."""
    cells = column.dictionary.to_pylist()
    if reading.kind in ("text", "codes"):
        labels = _labels(reading, cells, missing)
        return column if labels == cells else pa.array(labels, pa.string()).take(column.indices).dictionary_encode()
    absent, units = (
        {*numbers.MISSING, *missing},
        {"%" * ("%" in reading.example): reading.example} if reading.example else {},
    )
    values = [None if (text := cell.strip()) in absent else _value(reading, text, units) for cell in cells]
    if reading.kind in ("float64", "empty"):
        is_present = np.array([value is not None for value in values], bool)
        return from_numpy(np.array(values, np.float64), is_present).take(column.indices)
    whole = pa.array(values, pa.int64()).take(column.indices)
    return whole.cast(pa.bool_() if reading.kind == "boolean" else _TIME_TYPES[reading.kind])


def lossless_type(cells: list[str], at_least: pa.DataType) -> pa.DataType:
    """int64, float64 or string: the first, from `at_least` on, that keeps what the cells say. 007 is text."""
    if at_least == pa.string() or not _BARE_NUMBERS.fullmatch(text := "\n".join([*cells, ""])):
        return pa.string()
    return pa.float64() if "." in text or "e" in text.lower() else at_least
