"""One level's label: the typed value that it is, and its name, order and saved form."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

Label: TypeAlias = str | int | float | Decimal | datetime.date | datetime.time | datetime.timedelta

MISSING = "Missing"  # the level of the rows that have none, where a model asks for one

_MICROSECOND = datetime.timedelta(microseconds=1)
_TRUTHS = {"true": True, "false": False}
# 007 and 12E3 are codes, not numbers. Programs write an exponent with its sign.
_NUMERAL = re.compile(r"-?(0|[1-9][0-9]{0,75})(?P<fraction>(\.[0-9]+)?([eE][-+][0-9]{1,3})?)")
_ISO_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[-+]\d\d(:?\d\d)?)?)?")


def as_label(value: Any) -> Label | None:
    """A Python, NumPy or pandas scalar as a label, or None if it means missing."""
    if isinstance(value, np.float32 | np.float16) and not value.is_integer():
        value = float(str(value))  # 0.1, not 0.10000000149
    elif isinstance(value, np.datetime64 | np.timedelta64) and np.datetime_data(value.dtype)[0] == "ns":
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    elif isinstance(value, np.generic):
        value = value.item()
    if type(value).__name__ in ("Period", "Interval", "UUID"):
        return str(value)
    if type(value).__name__ == "NAType" or value != value:
        return None
    return value


def label_text(label: Label) -> str:
    """A level's name, which is the same whatever type stores it: 2, 2.0 and Decimal("2.00") are all "2"."""
    if isinstance(label, float):
        if label.is_integer() and abs(label) < 1e21:
            return str(int(label))
        return f"{label:.15g}"
    if isinstance(label, Decimal):
        if Decimal(f"{float(label):.15g}") == label:
            return label_text(float(label))
        digits = f"{label:f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    if isinstance(label, datetime.timedelta):
        return label_text(label.total_seconds())
    if isinstance(label, datetime.date | datetime.time):
        return label.isoformat().removesuffix("T00:00:00")
    return str(label)


def level_names(labels: Iterable[Label]) -> dict[Label, str]:
    """The name of each of a variable's levels. Floats that agree to 15 digits are told apart by more."""
    names = {label: label_text(label) for label in labels}
    if len(set(names.values())) < len(names):
        for label in names:
            if isinstance(label, float) and not label.is_integer():
                names[label] = repr(label)
    return names


def sort_key(label: Label | tuple[Label | None, ...] | None) -> tuple[Any, ...]:
    """Orders levels, and the keys of groups: numbers, then times, then text by code point, then missing."""
    if isinstance(label, str):
        return 4, label
    if isinstance(label, tuple):
        return tuple(map(sort_key, label))
    if label is None:
        return (5,)
    if isinstance(label, datetime.date):
        return 1, as_moment(label)
    if isinstance(label, datetime.time):
        return 2, label
    if isinstance(label, datetime.timedelta):
        return 3, label
    return 0, label


def as_moment(label: datetime.date) -> datetime.datetime:
    """A date as its midnight, and a time in some zone as the time in UTC."""
    if not isinstance(label, datetime.datetime):
        return datetime.datetime.combine(label, datetime.time())
    if label.tzinfo is None:
        return label
    return label.astimezone(datetime.UTC).replace(tzinfo=None)


def spelled_value(text: str) -> Label:
    """The number, truth value or ISO date that a code spells, exactly. Any other text is itself."""
    numeral = _NUMERAL.fullmatch(text)
    if numeral and not numeral["fraction"]:
        return int(text)
    if numeral:
        nearest = float(text)
        is_exact = len(text) < 16 or Decimal(repr(nearest)) == Decimal(text)
        return nearest if is_exact else Decimal(text)
    moment = _ISO_MOMENT.fullmatch(text)
    if moment:
        reader = datetime.datetime if moment["time"] else datetime.date
        try:
            return reader.fromisoformat(text)
        except ValueError:
            return text
    return _TRUTHS.get(text.lower(), text)


def key_column(labels: Sequence[Label | None]) -> list[Label | None]:
    """Labels as values of one type, for a column of a table. Codes such as 2 and "5+" all become text."""
    types = set(map(type, labels)) - {type(None)}
    if types == {int} and any(isinstance(label, int) and abs(label) >= 2**63 for label in labels):
        types.add(Decimal)
    if len(types) < 2:
        return list(labels)
    convert: Any = label_text
    integers = [label for label in labels if isinstance(label, int)]
    if types == {int, float} and all(integer == float(integer) for integer in integers):
        convert = float
    elif types <= {int, float, Decimal}:
        convert = _as_decimal
    elif all(issubclass(each, datetime.date) for each in types):
        convert = as_moment
    return [None if label is None else convert(label) for label in labels]


def _as_decimal(number: float | Decimal) -> Decimal:
    return Decimal(str(number))


def label_to_json(label: Label) -> Any:
    """Text, whole numbers, finite floats and booleans are themselves. Any other label is {its type: its text}."""
    if isinstance(label, Decimal):
        return {"decimal": str(label)}
    if isinstance(label, float) and math.isinf(label):
        return {"float": str(label)}
    if isinstance(label, datetime.datetime):
        return {"timestamp": label.isoformat()}
    if isinstance(label, datetime.date):
        return {"date": label.isoformat()}
    if isinstance(label, datetime.time):
        return {"time": label.isoformat()}
    if isinstance(label, datetime.timedelta):
        return {"microseconds": str(label // _MICROSECOND)}
    return label


def _timestamp_from_text(text: str) -> Label:
    """Python's datetime has no nanoseconds, so such a level stays as its name, by which it still matches."""
    return text if re.search(r"\.\d{7}", text) else datetime.datetime.fromisoformat(text)


_FROM_TEXT: dict[str, Any] = {
    "decimal": Decimal,
    "float": float,
    "timestamp": _timestamp_from_text,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "microseconds": lambda text: int(text) * _MICROSECOND,
}


def label_from_json(saved: Any) -> Label:
    """The inverse of `label_to_json`. Raises ValueError for anything that it does not write."""
    if isinstance(saved, str | int | float):
        return saved
    try:
        ((type_name, text),) = saved.items()
        return _FROM_TEXT[type_name](text)
    except (AttributeError, KeyError, TypeError, ArithmeticError):
        raise ValueError(f"{saved!r} is not a level") from None
