"""A level's identity: its label, its name, its order, and when two labels are the same level.

A label is the typed value that the column holds. Within one source, two rows have the same level exactly when
their labels are equal. Sources of different kinds may give one level different types, which `matched` reconciles.
"""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.buffers import from_numpy, stored_values, validity, whole
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats

if TYPE_CHECKING:
    from fastmlr.data.columns import Column, Kind

Label: TypeAlias = str | int | float | Decimal | datetime.date | datetime.time | datetime.timedelta

_LARGE_DICTIONARY = 512  # above this it pays to leave out the levels that a slice does not use
_EPOCH = datetime.datetime(1970, 1, 1)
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


def _values_meant(label: Label) -> set[Hashable]:
    """The values that a label which is not text may have become on its way through another kind of source."""
    if isinstance(label, datetime.date):
        return {as_moment(label)}
    if isinstance(label, datetime.time):
        return {datetime.datetime.combine(_EPOCH, label, tzinfo=None) - _EPOCH}
    if isinstance(label, datetime.timedelta):
        return {label, Decimal(repr(label.total_seconds()))}
    if not isinstance(label, float) or label.is_integer():
        return {label}
    spellings = {repr(label), f"{label:.15g}", f"{label:.16g}", f"{label:.17g}"}  # R and Excel keep 15 digits
    if abs(label) < 2**24 and float(np.float32(label)) == label:
        spellings.add(str(np.float32(label)))
    return set(map(Decimal, spellings))


def _values_spelled(texts: Sequence[str], among_dates: bool) -> list[set[Hashable]]:
    """The values that each text may spell, in any of the ways that files are read."""
    from fastmlr.data.text import dates, numbers

    day_first = True
    if among_dates:
        order = dates.day_order(texts)
        if order.day_first is None and order.ambiguous is not None:
            raise DataError(
                f"The level {order.ambiguous!r} could have the day or the month first, so it cannot be matched "
                "with a date. Read its file with date_format=."
            )
        day_first = order.day_first is not False
    found = []
    for text in texts:
        value = spelled_value(text.strip())
        if not isinstance(value, str):
            found.append(_values_meant(value))
            continue
        values: set[Hashable] = set(numbers.exact_readings(text))
        moment = dates.parse_moment(text, day_first)
        if moment is not None:
            elapsed = moment.microseconds * _MICROSECOND
            values.add(_EPOCH + elapsed if moment.has_date else elapsed)
        found.append(values)
    return found


def _guises(labels: Sequence[Label], others: Sequence[Label], side: int) -> list[set[Hashable]]:
    """For each label, the forms that it would share with one of the others that is the same level.

    Text is marked with its `side`, 0 or 1, so that it meets the other side's values but not what its text spells.
    """
    texts = [label for label in labels if isinstance(label, str)]
    spelled = {}
    if texts and not all(isinstance(other, str) for other in others):
        among_dates = any(isinstance(other, datetime.date) for other in others)
        spelled = dict(zip(texts, _values_spelled(texts, among_dates), strict=True))
    guises: list[set[Hashable]] = []
    for label in labels:
        if isinstance(label, str):
            as_a_file_gives_it = unicodedata.normalize("NFC", label.strip())
            guises.append({as_a_file_gives_it, *((side, value) for value in spelled.get(label, ()))})
        else:
            values = _values_meant(label)
            guises.append(values | {(1 - side, value) for value in values})
    return guises


def matched(labels: Iterable[Label], known: Iterable[Label]) -> list[Label]:
    """Each label as the known level that it is, or else as itself. Two distinct labels never become one.

    This is for levels from different sources, where 2 may come as "2.0" and a date as its text.
    Parts of one source need only equality.
    """
    labels = list(labels)
    free = {level: level for level in known}
    found = {label: free.pop(label) for label in labels if label in free}
    strangers = [label for label in labels if label not in found]
    if strangers and free:
        found |= _matched_by_name(strangers, free)
        strangers = [label for label in strangers if label not in found]
    if strangers and free:
        found |= _matched_by_value(strangers, list(free))
    return [found.get(label, label) for label in labels]


def _matched_by_name(labels: list[Label], free: dict[Label, Label]) -> dict[Label, Label]:
    """The labels that have a free level's name. Those levels are then no longer free."""
    by_name = {label_text(level): level for level in free}
    found = {}
    for label in labels:
        level = by_name.pop(label_text(label), None)
        if level is not None:
            found[label] = free.pop(level)
    return found


def _matched_by_value(labels: list[Label], free: list[Label]) -> dict[Label, Label]:
    """The labels that can be just one of the free levels."""
    levels_by_guise: dict[Hashable, list[Label]] = {}
    for level, guises in zip(free, _guises(free, labels, side=0), strict=True):
        for guise in guises:
            levels_by_guise.setdefault(guise, []).append(level)
    label_of: dict[Label, Label] = {}
    for label, guises in zip(labels, _guises(labels, free, side=1), strict=True):
        candidates = {level for guise in guises for level in levels_by_guise.get(guise, ())}
        if len(candidates) == 1:
            label_of.setdefault(candidates.pop(), label)
    return {label: level for level, label in label_of.items()}


def key_column(labels: Sequence[Label | None]) -> list[Label | None]:
    """Labels as values of one type, for a column of a table. Codes such as 2 and "5+" all become text."""
    types = set(map(type, labels)) - {type(None)}
    if types == {int} and any(isinstance(label, int) and abs(label) >= 2**63 for label in labels):
        types.add(Decimal)
    if len(types) < 2:
        return list(labels)
    convert: Any = label_text
    if types == {int, float} and all(isinstance(label, float | None) or label == float(label) for label in labels):  # type: ignore[arg-type]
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


class Encoded(NamedTuple):
    """A categorical: codes, which are null or NaN where it is missing, into its levels."""

    codes: Column
    levels: dict[Label, int]  # each level, in the order of the codes, with its place in the declared order

    def whole_codes(self, missing: int) -> NDArray[np.int64]:
        """The codes as integers, with this one where the level is missing."""
        if isinstance(self.codes, np.ndarray):
            return np.where(np.isnan(self.codes), missing, self.codes).astype(np.int64)
        array = whole(self.codes)
        codes = stored_values(array, str(array.type)).astype(np.int64)
        valid = validity(array)
        return codes if valid is None else np.where(valid, codes, missing)

    def looked_up(self, values: Sequence[float]) -> Floats:
        """values[code] for each row, and NaN where the code is missing."""
        return np.array([*values, np.nan])[self.whole_codes(len(values))]

    def only_used(self, rows: NDArray[Any] | None = None) -> Encoded:
        """Without the levels that no row has. Given `rows`, as a mask or positions, the others' become missing."""
        codes = self.whole_codes(len(self.levels))
        counts = np.bincount(codes if rows is None else codes[rows], minlength=len(self.levels) + 1)
        is_used = counts[:-1] > 0
        if is_used.all():
            return self
        labels = [label if used else None for label, used in zip(self.levels, is_used.tolist(), strict=True)]
        return _relabelled(self.codes, labels, list(self.levels.values()))

    def recoded(self, known: Mapping[Label, int], unseen: float) -> Encoded:
        """With codes into the `known` levels, which it is `matched` with, and the code `unseen` for any other."""
        if list(self.levels) == list(known):
            return Encoded(self.codes, dict(known))
        code_of = {level: code for code, level in enumerate(known)}
        codes = [code_of.get(label, unseen) for label in matched(self.levels, known)]
        return Encoded(self.looked_up(codes), dict(known))

    def as_codes(self) -> Encoded:
        """With each text as the value that it spells, unless two would then be one."""
        values = [spelled_value(label) if isinstance(label, str) else label for label in self.levels]
        if len(set(values)) < len(values):
            for code, label in enumerate(self.levels):
                if label_text(values[code]) != label_text(label):
                    values[code] = label
        return Encoded(self.codes, dict(zip(values, self.levels.values(), strict=True)))


def _relabelled(codes: Column, labels: Sequence[Any], places: Sequence[int]) -> Encoded:
    """From a label and a place for each code. Equal labels become one level, and None becomes missing."""
    levels = dict(zip(labels, places, strict=True))
    if len(levels) == len(labels) and None not in levels:
        return Encoded(codes, levels)
    levels = {}
    for label, place in zip(labels, places, strict=True):
        if label is not None:
            levels.setdefault(label, place)
    code_of = {label: code for code, label in enumerate(levels)}
    new_codes = [code_of.get(label, np.nan) for label in labels]
    return Encoded(Encoded(codes, {}).looked_up(new_codes), levels)


def _labels_of(dictionary: pa.Array) -> list[Label | None]:
    kind = dictionary.type
    if pa.types.is_string(kind) or pa.types.is_integer(kind):
        return dictionary.to_pylist()
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        narrow = np.dtype(f"f{kind.byte_width}").type
        return [None if value is None else as_label(narrow(value)) for value in dictionary.to_pylist()]
    try:
        values = _in_microseconds(dictionary).to_pylist()
    except (OverflowError, ValueError) as error:
        raise DataError(f"A time outside the years 1 to 9999, or as fine as this, cannot be a level: {error}") from None
    if pa.types.is_floating(kind):
        return [value if value == value else None for value in values]
    return values


def _in_microseconds(array: pa.Array) -> pa.Array:
    """Nanoseconds in the unit of Python's own types, if that loses nothing."""
    if getattr(array.type, "unit", None) != "ns" or (stored_values(array, np.int64) % 1000).any():
        return array
    if pa.types.is_timestamp(array.type):
        return array.cast(pa.timestamp("us", array.type.tz))
    return array.cast(pa.duration("us") if pa.types.is_duration(array.type) else pa.time64("us"))


def _dictionary_of(column: pa.ChunkedArray) -> pa.DictionaryArray:
    if pa.types.is_dictionary(column.type):
        return whole(column)
    if pa.types.is_decimal(column.type) and column.type.byte_width < 16:  # Arrow cannot hash these
        column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
    return whole(column.dictionary_encode())


def _encoded(column: pa.ChunkedArray) -> Encoded:
    try:
        array = _dictionary_of(column)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Arrow cannot unify these dictionaries
        if column.num_chunks < 2:
            raise
        return _joined([_encoded(pa.chunked_array([chunk])) for chunk in column.chunks])
    codes = array.indices
    dictionary = array.dictionary
    places: Sequence[int] = range(len(dictionary))
    if len(dictionary) > _LARGE_DICTIONARY and pa.types.is_dictionary(column.type):
        used = codes.dictionary_encode()
        codes = used.indices
        places = used.dictionary.to_pylist()
        if pa.types.is_string_view(dictionary.type):
            dictionary = dictionary.cast(pa.large_string())
        dictionary = dictionary.take(used.dictionary)
    return _relabelled(pa.chunked_array([codes]), _labels_of(dictionary), places)


def _joined(parts: list[Encoded]) -> Encoded:
    labels = dict.fromkeys(label for part in parts for label in part.levels)
    levels = {label: code for code, label in enumerate(labels)}
    codes = [part.looked_up([levels[label] for label in part.levels]) for part in parts]
    return Encoded(np.concatenate(codes), levels)


def encode(column: Column, kind: Kind = "text") -> Encoded:
    """The levels of a column of any type. `kind` is what its scan called it: "codes" are text that spells values."""
    if isinstance(column, np.ndarray):
        column = pa.chunked_array([from_numpy(column)])
    encoded = _encoded(column)
    if kind == "codes":
        return encoded.as_codes()
    if kind in ("date", "timestamp"):  # one part of a source may store as dates what another stores as timestamps
        labels = [_as_kind(label, kind) for label in encoded.levels]
        return _relabelled(encoded.codes, labels, list(encoded.levels.values()))
    return encoded


def _as_kind(label: Label, kind: Kind) -> Label:
    if kind == "timestamp" and type(label) is datetime.date:
        return as_moment(label)
    if kind == "date" and type(label) is datetime.datetime and label.timetz() == datetime.time():
        return label.date()
    return label
