"""Dates, times and durations as people type them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from typing import NamedTuple

MICROSECONDS_PER_DAY = 86_400 * 10**6

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:length]: k for k, name in enumerate(_MONTHS.split(), start=1) for length in (3, 4, 9)}
_SECOND = r"(?P<second>\d\d([.,]\d+)?)"
_TIME = rf"(?P<hour>\d\d?):(?P<minute>\d\d)(:{_SECOND})? ?(?P<half>[ap]m)?"
_ZONE = r" ?(z|utc|(?P<east>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?"
_DAYS = (
    r"(?P<year>\d{4})(?P<gap>[-/.])(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<gap>[-/.])(?P<other>\d\d?)(?P=gap)(?P<year>\d{4}|\d\d)",
    r"([a-z]{3,9},? )?(?P<day>\d\d?)(st|nd|rd|th|\.)?[- /]?(?P<name>[a-z]{3,9})\.?,?[- /]?(?P<year>\d{4}|\d\d)",
    r"([a-z]{3,9},? )?(?P<name>[a-z]{3,9})\.?[- ](?P<day>\d\d?)(st|nd|rd|th)?,?[- ](?P<year>\d{4})",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
    r"(?P<name>[a-z]{3,9})[- ](?P<year>\d{4}|\d\d)",
)
_DATES = [re.compile(rf"{day}((t|:|,? +){_TIME}{_ZONE})?", re.ASCII) for day in _DAYS]
_TIME_OF_DAY = re.compile(_TIME, re.ASCII)
# 36:15:00 from a spreadsheet; "-1 days +23:00:00" from pandas; "1 day, 2:00:00" from Python; P1DT2H from ISO 8601.
_CLOCK = rf"(?P<hours>\d{{1,7}}):(?P<minutes>[0-5]\d)(:{_SECOND})?"
_DURATIONS = [
    re.compile(rf"(?P<minus>-)?{_CLOCK}", re.ASCII),
    re.compile(rf"(?P<days>-?\d{{1,7}}) days?(,? \+?{_CLOCK})?", re.ASCII),
    re.compile(
        r"(?P<minus>-)?p(?=.*t\d)((?P<days>\d{1,7})d)?t((?P<hours>\d{1,7})h)?((?P<minutes>\d{1,9})m)?"
        r"((?P<second>\d{1,11}(\.\d+)?)s)?",
        re.ASCII,
    ),
    re.compile(r"(?P<minus>-)?p(?P<days>\d{1,7})d", re.ASCII),
]

Fields = dict[str, str]  # the groups of a pattern that matched


class Moment(NamedTuple):
    microseconds: int  # since 1970, or for a duration or a time of day its length
    has_date: bool
    doubt: str | None = None  # why it may mean something else, to follow the cell in a message


class DayOrder(NamedTuple):
    """What some dates show of the order of day and month."""

    day_first: bool | None  # None where they do not show it
    ambiguous: str | None  # a date whose meaning depends on it


def _fields(patterns: Iterable[re.Pattern[str]], text: str) -> Fields | None:
    for pattern in patterns:
        match = pattern.fullmatch(text)
        if match:
            return {name: group for name, group in match.groupdict().items() if group is not None}
    return None


def _microseconds(hours: int, minutes: int, seconds: str) -> int:
    return (3600 * hours + 60 * minutes) * 10**6 + round(float(seconds.replace(",", ".")) * 1e6)


def _time_of_day(fields: Fields) -> int | None:
    hour = int(fields.get("hour", 0))
    minute = int(fields.get("minute", 0))
    second = fields.get("second", "0")
    last_hour = 12 if "half" in fields else 24
    if hour > last_hour or minute > 59 or int(second[:2]) > 60:
        return None
    if "half" in fields:
        hour %= 12
    if fields.get("half") == "pm":
        hour += 12
    return _microseconds(hour, minute, second)


def _date(fields: Fields, day_first: bool) -> Moment | None:
    """A year of two digits is from 1969 to 2039, or else in doubt."""
    year = int(fields["year"])
    doubt = None
    if len(fields["year"]) == 2:
        if 40 <= year < 69:
            doubt = "could be in either century. Write its year in full, or give date_format="
        year += 1900 if year >= 69 else 2000
    if "first" in fields:
        day = int(fields["first" if day_first else "other"])
        month = int(fields["other" if day_first else "first"])
    else:
        day = int(fields.get("day", 1))
        month = int(fields["month"]) if "month" in fields else _MONTH_NUMBERS.get(fields["name"], 0)
    try:
        midnight = (datetime.datetime(year, month, day) - _EPOCH) // _MICROSECOND
    except ValueError:
        return None
    time = _time_of_day(fields)
    if time is None:
        return None
    zone = _microseconds(int(fields.get("zone_hours", 0)), int(fields.get("zone_minutes", 0)), "0")
    if fields.get("east") == "-":
        zone = -zone
    return Moment(midnight + time - zone, True, doubt)


def _duration(fields: Fields, text: str) -> Moment:
    length = int(fields.get("days", 0)) * MICROSECONDS_PER_DAY
    length += _microseconds(int(fields.get("hours", 0)), int(fields.get("minutes", 0)), fields.get("second", "0"))
    doubt = None
    if text.count(":") == 1 and "days" not in fields:
        doubt = "could be hours and minutes, minutes and seconds, or a category"
    elif text.endswith(("day", "days")):
        doubt = "could be a duration or a category"
    if doubt is not None:
        doubt += ". Say which with types=, as 'duration' (which begins with days or hours) or 'text'"
    return Moment(-length if "minus" in fields else length, False, doubt)


def parse_moment(cell: str, day_first: bool) -> Moment | None:
    """The date, time of day or duration that a cell holds."""
    text = cell.strip().lower()
    fields = _fields(_DATES, text)
    date = None if fields is None else _date(fields, day_first)
    if date is not None:
        return date
    fields = _fields([_TIME_OF_DAY], text)
    time = None if fields is None else _time_of_day(fields)
    if time is not None:
        return Moment(time, False)
    fields = _fields(_DURATIONS, text)
    if fields is not None:
        return _duration(fields, text)
    return None


def parse_formatted(cell: str, date_format: str) -> Moment | None:
    """The date that a cell holds, if it is written in this format of `strptime`."""
    try:
        moment = datetime.datetime.strptime(cell.strip(), date_format)
    except ValueError:
        return None
    since_1970 = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())
    if not re.search("%[YyGcx]", date_format):  # strptime puts a time with no date in 1900
        return Moment((moment.replace(tzinfo=None) - datetime.datetime(1900, 1, 1)) // _MICROSECOND, False)
    return Moment(since_1970 // _MICROSECOND, True)


def padded_length(date_format: str) -> int:
    """The length of a date in this format when no zero is left out, as strptime would allow."""
    return len(datetime.datetime(2010, 10, 10).strftime(date_format))


def is_moment(cell: str) -> bool:
    return parse_moment(cell, True) is not None or parse_moment(cell, False) is not None


def is_doubtful_duration(cell: str) -> bool:
    moment = parse_moment(cell, True)
    return moment is not None and not moment.has_date and moment.doubt is not None


def day_order(cells: Iterable[str]) -> DayOrder:
    """Where the dates contradict each other the day is first, and the others fail when they are read."""
    required = set()
    ambiguous = None
    for cell in dict.fromkeys(cells):
        as_day_first = parse_moment(cell, True)
        as_month_first = parse_moment(cell, False)
        if (as_day_first is None) != (as_month_first is None):
            required.add(as_month_first is None)
        elif as_day_first != as_month_first and ambiguous is None:
            ambiguous = cell
    if required:
        return DayOrder(True in required, ambiguous)
    return DayOrder(None, ambiguous)
