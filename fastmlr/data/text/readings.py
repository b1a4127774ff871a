"""Decide what a column of cells holds. CSV, workbooks and the names of partitions share these rules."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fastmlr.data.columns import Kind
from fastmlr.data.conversions import LARGEST_EXACT_INTEGER
from fastmlr.data.labels import label_text, spelled_value
from fastmlr.data.options import ReadOptions
from fastmlr.data.text import dates, numbers
from fastmlr.errors import DataError

TRUTHS = {"true": True, "false": False}
BARE_INTEGER = re.compile(r"-?[0-9]{1,38}")
_PADDED_NUMBER = re.compile(r"\n0[0-9]+(\.[0-9]+)?\n")  # a literal start is found far sooner than ^

Later = Callable[[], Iterable[list[str]]]  # more of a column's cells, for a doubt that the first ones leave


class Reading(NamedTuple):
    """How to read one column."""

    name: str
    kind: Kind
    decimal: str | None = None  # None where the file does not show which it is
    is_mark_contested: bool = False  # other columns show one decimal mark, but the separator suggests the other
    example: str = ""  # a number other than 0, whose unit the others must share
    day_first: bool = True
    date_format: str | None = None
    is_label: bool = False  # it is categories whatever it holds, so words may stand beside numbers
    is_coded: bool = False  # it is categories that look like numbers, among which "." and NULL mean missing
    is_declared: bool = False  # types= gave its kind


def present(cells: Iterable[str], missing: Iterable[str]) -> list[str]:
    """The cells that could not mean missing, without the spaces around them."""
    absent = {*numbers.MISSING, *missing}
    return list(itertools.filterfalse(absent.__contains__, map(str.strip, cells)))


def first_present(cells: list[str], later: Later) -> list[str]:
    """The first cells, or for a column that begins with none, the first later ones."""
    if cells:
        return cells
    return next(filter(None, later()), [])


def has_padded_number(cells: list[str]) -> bool:
    """Whether one is like 007, whose zeros a number would lose."""
    return bool(_PADDED_NUMBER.search("\n".join(["", *cells, ""])))


def has_unusual_spelling(cells: list[str]) -> bool:
    """Whether one is like 3.10, which as a number would be named 3.1."""
    values = {cell: spelled_value(cell) for cell in set(cells)}
    return any(isinstance(value, float) and label_text(value) != cell for cell, value in values.items())


def as_labels(name: str, cells: list[str], keeps_spelling: bool) -> Reading:
    """For a column that is wanted as categories, given its first cells."""
    is_coded = bool(cells) and (numbers.are_plain(cells) or numbers.are_mostly_numbers(cells))
    are_values = bool(cells) and not any(isinstance(spelled_value(cell), str) for cell in set(cells))
    kind: Kind = "codes" if (is_coded or are_values) and not keeps_spelling else "text"
    return Reading(name, kind, is_label=True, is_coded=is_coded or are_values)


def _as_numbers(name: str, cells: list[str], are_plain: bool) -> Reading:
    if are_plain and _are_long_integers(cells):
        return Reading(name, "integer")
    marks = numbers.decimal_marks(cells, are_plain)
    example = next((cell for cell in cells if re.search("[1-9]", cell) and numbers.is_number(cell)), "")
    return Reading(name, "float64", marks.pop() if len(marks) == 1 else None, example=example)


def _are_long_integers(cells: list[str]) -> bool:
    """Such as identifiers and nanoseconds, whose last digits a float would lose."""
    if not cells or not BARE_INTEGER.fullmatch(cells[0]):
        return False
    if max(map(len, cells)) < 16 or not all(map(BARE_INTEGER.fullmatch, cells)):
        return False
    return max(abs(int(cell)) for cell in cells) > LARGEST_EXACT_INTEGER


def _is_day_first(name: str, cells: list[str], later: Later) -> bool:
    order = dates.day_order(cells)
    if order.day_first is not None:
        return order.day_first
    if order.ambiguous is None or "." in order.ambiguous[:3]:  # nobody writes the month first with dots
        return True
    for more in later():
        day_first = dates.day_order(more).day_first
        if day_first is not None:
            return day_first
    raise DataError(
        f"In column {name!r}, {order.ambiguous!r} could have the day or the month first, and no other date "
        "shows which. Give date_format='%d/%m/%Y' or '%m/%d/%Y', or write the dates as year-month-day."
    )


def _kind_of_times(moments: Iterable[dates.Moment | None]) -> Kind:
    dated = [moment for moment in moments if moment is not None and moment.has_date]
    if not dated:
        return "duration"
    has_times = any(moment.microseconds % dates.MICROSECONDS_PER_DAY for moment in dated)
    return "timestamp" if has_times else "date"


def decide(name: str, cells: list[str], later: Later) -> Reading:
    """Decide from the first cells that are present."""
    cells = first_present(cells, later)
    if not cells:
        return Reading(name, "empty")
    are_plain = numbers.are_plain(cells)
    if are_plain or numbers.are_mostly_numbers(cells):
        return _as_numbers(name, cells, are_plain)
    if all(cell.lower() in TRUTHS for cell in cells):
        return Reading(name, "boolean")
    timed = set(filter(dates.is_moment, set(cells)))
    if not timed.issuperset(cells):  # beside ranges such as 1:5, or words, 26:30 and "3 days" are no sign of durations
        timed = {cell for cell in timed if not dates.is_doubtful_duration(cell)}
    if 2 * sum(cell in timed for cell in cells) <= len(cells):
        return Reading(name, "text")
    day_first = _is_day_first(name, cells, later)
    kind = _kind_of_times(dates.parse_moment(cell, day_first) for cell in timed)
    return Reading(name, kind, day_first=day_first)


def _in_date_format(name: str, cells: list[str], date_format: str) -> Reading | None:
    """A column follows the format if any of its first cells does. One of numbers must follow it to the digit."""
    distinct = set(cells)
    are_numbers = numbers.are_plain(cells)
    if are_numbers and len(set(map(len, distinct))) > 1:
        return None
    moments = [dates.parse_formatted(cell, date_format) for cell in distinct]
    if not any(moments):
        return None
    if are_numbers and (not all(moments) or len(cells[0]) != dates.padded_length(date_format)):
        return None
    return Reading(name, _kind_of_times(moments), date_format=date_format)


def declared(name: str, cells: list[str], options: ReadOptions, later: Later) -> Reading | None:
    """The reading that `types=` or `date_format=` gives a column, if either does."""
    wanted = options.types.get(name)
    if wanted == "text":
        return Reading(name, "text", is_label=True, is_declared=True)
    if wanted == "boolean":
        return Reading(name, "boolean", is_declared=True)
    if wanted == "duration":
        return Reading(name, "duration", is_declared=True)
    if wanted == "number":
        return _as_numbers(name, cells, numbers.are_plain(cells))._replace(is_declared=True)
    formatted = None
    if options.date_format is not None:
        formatted = _in_date_format(name, first_present(cells, later), options.date_format)
    if wanted is None:
        return formatted
    kind: Kind = "date" if wanted == "date" else "timestamp"
    if formatted is not None or not any(map(dates.is_moment, cells)):
        return Reading(name, kind, date_format=options.date_format, is_declared=True)
    return Reading(name, kind, day_first=_is_day_first(name, cells, later), is_declared=True)
