"""Dates and times as people type them."""

from __future__ import annotations

import calendar
import datetime
import re
from typing import NamedTuple

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: k for k, name in enumerate(_MONTHS, start=1) for length in (3, 4, 9)}
_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r" ?(z|utc|(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<gap>[-/.])(?P<other>\d\d?)(?P=gap)(?P<year>\d{4}|\d\d)",
    r"([a-z]{3,9},? )?(?P<day>\d\d?)(st|nd|rd|th|\.)?[- /]?(?P<name>[a-z]{3,9})\.?,?[- /]?(?P<year>\d{4}|\d\d)",
    r"([a-z]{3,9},? )?(?P<name>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(st|nd|rd|th)?,?[- ](?P<year>\d{4})",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
    r"(?P<name>[a-z]{3,9})[- ](?P<year>\d{4}|\d\d)",
)
_PATTERNS = [re.compile(rf"{day}((t|:|,? +){_TIME}{_ZONE})?", re.ASCII) for day in _DAYS] + [
    re.compile(_TIME, re.ASCII)
]


class Moment(NamedTuple):
    microseconds: int  # since 1970, or since midnight
    has_date: bool
    century_in_doubt: bool


def parse_moment(cell: str, day_first: bool) -> Moment | None:
    """The time that a cell holds. A year of two digits is from 1969 to 2039, or else in doubt."""
    text = cell.strip().lower()
    found = next((match.groupdict() for pattern in _PATTERNS if (match := pattern.fullmatch(text))), None)
    if found is None:
        return None
    hour, minute = int(found["hour"] or 0), int(found["minute"] or 0)
    second = float((found["second"] or "0").replace(",", "."))
    if hour > (12 if found["half"] else 24) or minute > 59 or second >= 61:
        return None
    seconds = 3600 * (hour % 12 + 12 * (found["half"] == "pm") if found["half"] else hour) + 60 * minute
    if "year" in found:
        year = int(found["year"])
        year += 0 if len(found["year"]) == 4 else 1900 if year >= 69 else 2000
        if "first" in found:
            day, month = (found["first"], found["other"])[:: 1 if day_first else -1]
        else:
            day, month = found.get("day") or "1", found.get("month") or _MONTH_NUMBERS.get(found["name"], 0)
        try:
            seconds += calendar.timegm(datetime.date(year, int(month), int(day)).timetuple())
        except ValueError:
            return None
        if found["east"]:
            seconds -= int(found["east"] + "60") * (60 * int(found["zone_hours"]) + int(found["zone_minutes"] or 0))
    return Moment(seconds * 10**6 + round(second * 1e6), "year" in found, 40 <= int(found.get("year") or 0) < 69)


def is_moment(cell: str) -> bool:
    return parse_moment(cell, True) is not None or parse_moment(cell, False) is not None


def day_orders(cells: list[str]) -> tuple[set[bool], str | None]:
    """The values of `day_first` that some cell requires, and a cell whose meaning depends on it."""
    required, ambiguous = set(), None
    for cell in dict.fromkeys(cells):
        as_day_first, as_month_first = parse_moment(cell, True), parse_moment(cell, False)
        if (as_day_first is None) != (as_month_first is None):
            required.add(as_month_first is None)
        elif as_day_first != as_month_first:
            ambiguous = ambiguous or cell
    return required, ambiguous
