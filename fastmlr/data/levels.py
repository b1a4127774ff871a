"""A level's identity: its label, its name, its order, and when two labels are the same level.

A label is the typed value that the column holds. Within one source, two rows have the same level exactly when
their labels are equal. Sources of different kinds may give one level different types, which `matched` reconciles.
Other layers take all of this from here.
"""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.buffers import from_numpy, stored_values, validity, whole
from fastmlr.data.columns import Column, Kind
from fastmlr.data.labels import (
    Label,
    as_label,
    as_moment,
    label_text,
    spelled_value,
)
from fastmlr.data.matching import matched
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats

_TEXT_TYPES = (pa.string(), pa.large_string())
_LARGE_DICTIONARY = 512  # above this it pays to leave out the levels that a slice does not use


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

    def renamed(self, labels: Sequence[Label]) -> Encoded:
        """With a new label for each level. Those that are given the same one become one level."""
        return _relabelled(self.codes, labels, list(self.levels.values()))

    def with_missing_as(self, label: Label, place: int) -> Encoded:
        """With this level wherever there is none."""
        codes = self.whole_codes(len(self.levels))
        if not (codes == len(self.levels)).any():
            return self
        return _relabelled(codes, [*self.levels, label], [*self.levels.values(), place])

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


def is_stored_as_codes(column: Column) -> bool:
    """Whether `encode` can give the column's own codes, as a rule."""
    if isinstance(column, np.ndarray) or not pa.types.is_dictionary(column.type) or column.num_chunks != 1:
        return False
    return len(column.chunk(0).dictionary) <= _LARGE_DICTIONARY


def _encoded(column: pa.ChunkedArray) -> Encoded:
    if len(column) == 1 and column.type in _TEXT_TYPES:  # Arrow's hashing would be a tenth of one row's prediction
        return _relabelled(np.zeros(1), column.to_pylist(), [0])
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
