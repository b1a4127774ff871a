"""Numbers as people type them: "$36,945", "1 200", "12%", "3,5"."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

MISSING = ("", "NA", "N/A", "#N/A", "#NA", "<NA>", "NULL", "NaN", "nan", ".", "?", "na", "n/a", "null", "NAN", "\\N")
MARKS = (".", ",")

_TYPOGRAPHIC = str.maketrans("\u2212\u2013\u2012\u00a0\u202f\u2009\u2019", "---   '")
_FULL_WIDTH = {ord(character) + 0xFEE0: ord(character) for character in "0123456789.,+-%()"}  # as typed in East Asia
_AS_ASCII = _TYPOGRAPHIC | _FULL_WIDTH
_CURRENCY = "[$€£¥₹]"
_DRESSED = re.compile(
    rf"(?P<open>\()? *(?P<sign>[-+]?) *(?P<before>{_CURRENCY}?) *(?P<late_sign>[-+]?)"
    rf"(?P<digits>[\d.,]([\d.,' ]*[\d.,])?)"
    rf"([eE](?P<power>[-+]?\d{{1,4}}))? *(?P<after>%|{_CURRENCY}?) *(?(open)\))",
    re.ASCII,
)
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_BARE = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_PLAIN_LINES = re.compile(r"(?:(?:-?[0-9]++(?:\.[0-9]++)?+(?:[eE][-+]?[0-9]++)?+|NA)?+\n)*+")  # \d is slower
_NO_WORD = re.compile(r"\W+|#[A-Z/0]+[!?]")  # a dash or a spreadsheet's error is no sign of categories
_POINT_ONLY = re.compile(r"\.(\d\d?|\d{4,})\b|\b0\.|\d{4}\.")  # where a point cannot separate thousands


def _digits_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    in_thousands = rf"[1-9]\d{{0,2}}(?P<gap>[{grouping}' ])\d{{3}}((?P=gap)\d{{3}})*"
    in_lakhs = rf"[1-9]\d?([{grouping}]\d\d)+[{grouping}]\d{{3}}"
    return re.compile(rf"(?=.*\d)(\d*|{in_thousands}|{in_lakhs})([{mark}]\d*)?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}


class Number(NamedTuple):
    numeral: str  # as Python would read it
    unit: str  # a currency sign, "%", or nothing

    @property
    def value(self) -> float:
        return float(self.numeral)


def parse_number(cell: str, decimal: str) -> Number | None:
    """The number that a cell holds, given the decimal mark."""
    text = cell.translate(_AS_ASCII).strip()
    if _INFINITY.fullmatch(text):
        return Number(text, "")
    found = _DRESSED.fullmatch(text)
    if not found or not _DIGITS[decimal].fullmatch(found["digits"]):
        return None
    signs = (found["open"] or "") + found["sign"] + found["late_sign"]
    if len(signs) > 1 or (found["before"] and found["after"]):
        return None
    sign = "-" if signs in ("-", "(") else ""
    digits = re.sub(rf"[^\d{decimal}]", "", found["digits"]).replace(",", ".")
    power = int(found["power"] or 0)
    if found["after"] == "%":
        power -= 2
    return Number(f"{sign}{digits}e{power}", found["before"] + found["after"])


def exact_readings(cell: str) -> set[Decimal]:
    """The numbers that a cell could hold, whichever the decimal mark is."""
    readings = (parse_number(cell, mark) for mark in MARKS)
    return {Decimal(number.numeral) for number in readings if number is not None}


def is_number(cell: str) -> bool:
    if _BARE.fullmatch(cell):
        return True
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def are_plain(cells: Iterable[str]) -> bool:
    """Whether all are bare numbers with a decimal point, or absent. This is the quick, usual case."""
    return bool(_PLAIN_LINES.fullmatch("\n".join(cells) + "\n"))


def are_mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is of numbers, perhaps with stray words, rather than of categories."""
    counts = Counter(map(str.strip, cells))
    present = [cell for cell in counts if cell not in MISSING and not _NO_WORD.fullmatch(cell)]
    numbers = list(filter(is_number, present))
    n_present = sum(counts[cell] for cell in present)
    n_numbers = sum(counts[cell] for cell in numbers)
    return 2 * n_numbers > n_present or has_many_numbers(len(numbers), len(present))


def has_many_numbers(n_numbers: int, n_distinct: int) -> bool:
    """Whether so many of a column's distinct cells are numbers that it cannot be of categories."""
    return n_numbers >= max(5, 0.8 * n_distinct)


def decimal_marks(cells: list[str], known_plain: bool = False) -> set[str]:
    """The marks that some cell can only be read with."""
    if known_plain or are_plain(cells):
        return {"."} if any(map(_POINT_ONLY.search, cells)) else set()
    marks = set()
    for cell in set(cells):
        possible = [mark for mark in MARKS if parse_number(cell, mark) is not None]
        is_in_dollars_or_pounds = "$" in cell or "£" in cell
        if len(possible) == 1:
            marks.update(possible)
        elif possible and is_in_dollars_or_pounds and ("," in cell or "." in cell):
            marks.add(".")
    return marks
