"""Numbers as people type them: "$36,945", "1 200", "12%", "3,5"."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

MISSING = ("", "NA", "N/A", "#N/A", "#NA", "<NA>", "NULL", "NaN", "nan", ".", "?", "na", "n/a", "null", "NAN", "\\N")

_SIGNS = str.maketrans("\u2212\u2013\u2012\u00a0\u202f\u2009\u2019", "---   '")
_CURRENCY = "[$€£¥₹]"
_DRESSED = re.compile(
    rf"(?P<open>\()? *(?P<sign>[-+]?) *(?P<before>{_CURRENCY}?) *(?P<late_sign>[-+]?)"
    rf"(?P<digits>[\d.,]([\d.,' ]*[\d.,])?)"
    rf"(?P<power>[eE][-+]?\d+)? *(?P<after>%|{_CURRENCY}?) *(?(open)\))",
    re.ASCII,
)
_DIGITS = {
    mark: re.compile(
        rf"(?=.*\d)(\d*|[1-9]\d{{0,2}}([{other}' ])\d{{3}}(\2\d{{3}})*"
        rf"|[1-9]\d?({other}\d\d)+{other}\d{{3}})([{mark}]\d*)?"
    )
    for mark, other in ((".", ","), (",", r"\."))
}
_PLAIN_LINES = re.compile(r"(?:(?:-?\d++(?:\.\d++)?+(?:[eE][-+]?\d++)?+|NA)?+\n)*+", re.ASCII)
_NO_WORD = re.compile(r"\W+|#[A-Z/0]+[!?]")  # a dash or a spreadsheet's error is no sign of categories
_POINT_ONLY = re.compile(r"\.(\d\d?|\d{4,})\b|\b0\.|\d{4}\.")


class Number(NamedTuple):
    value: float
    unit: str  # a currency sign, "%", or nothing


def parse_number(cell: str, decimal: str) -> Number | None:
    """The number that a cell holds, given the decimal mark."""
    text = cell.translate(_SIGNS).strip()
    if text.lstrip("+-").lower() in ("inf", "infinity") and len(text.lstrip("+-")) >= len(text) - 1:
        return Number(float(text), "")
    found = _DRESSED.fullmatch(text)
    if not found or not _DIGITS[decimal].fullmatch(found["digits"]):
        return None
    signs = (found["open"] or "") + found["sign"] + found["late_sign"]
    if len(signs) > 1 or (found["before"] and found["after"]) or len(found["power"] or "") > 6:
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", found["digits"]).replace(",", ".")
    power = int((found["power"] or "e0")[1:]) - 2 * (found["after"] == "%")
    return Number(float(f"{'-' * (signs in ('-', '('))}{digits}e{power}"), found["before"] + found["after"])


def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def are_plain(cells: Iterable[str]) -> bool:
    """Whether all are bare numbers with a decimal point, or absent. This is the quick, usual case."""
    return bool(_PLAIN_LINES.fullmatch("\n".join(cells) + "\n"))


def are_mostly_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is of numbers, perhaps with stray words, rather than of categories."""
    present = [cell for cell in map(str.strip, cells) if cell not in MISSING and not _NO_WORD.fullmatch(cell)]
    numbers = set(filter(is_number, distinct := set(present)))
    return 2 * sum(cell in numbers for cell in present) > len(present) or has_many_numbers(len(numbers), len(distinct))


def has_many_numbers(n_numbers: int, n_distinct: int) -> bool:
    return n_numbers >= max(5, 0.8 * n_distinct)


def decimal_marks(cells: list[str], known_plain: bool = False) -> set[str]:
    """The marks that some cell can only be read with."""
    if known_plain or are_plain(cells):
        return {"."} if any(map(_POINT_ONLY.search, cells)) else set()
    marks = set()
    for cell in set(cells):
        possible = [mark for mark in ".," if parse_number(cell, mark) is not None]
        if len(possible) == 1:
            marks.update(possible)
        elif possible and ("$" in cell or "£" in cell) and ("," in cell or "." in cell):
            marks.add(".")
    return marks
