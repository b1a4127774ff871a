"""Levels by the million, such as customers, numbered without making a Python object of any.

A level is known by its name, as `label_text` gives it. A name that is a whole number is held as that number.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data.buffers import from_texts, stored_values, validity, whole
from fastmlr.data.columns import STORAGE_OF_TYPE, Column, Kind
from fastmlr.data.labels import MISSING, Label, label_text, spelled_value
from fastmlr.data.levels import Encoded, encode
from fastmlr.data.matching import as_a_file_gives_it, matched
from fastmlr.errors import DataError
from fastmlr_kernels import identifiers as kernels
from fastmlr_kernels.columns import STORAGE_TYPES
from fastmlr_kernels.identifiers import ABSENT, Codes, Flags, KeyArrays, Table
from fastmlr_kernels.jit import Ints

# Whether the names are text as it stands, a file's text that spells values, or the names of values.
Origin = Literal["text", "codes", "values"]

EVERY_ROW = np.empty(0, np.bool_)
_NO_OFFSETS = np.empty(0, np.int64)
_NO_TEXT = np.empty(0, np.uint8)
_FIRST_ROOM = 1024
_LONG_TABLE = 1 << 20  # levels, beyond which the room doubles and no longer quadruples
_FEW_TO_MATCH = 10_000  # levels among which any other spelling is looked for, and not only stray spaces
_MOST_TO_MATCH = 100_000  # and those among which text is matched with values


def _read_only(array: Ints) -> Ints:
    """A kernel has one signature, and Arrow's buffers cannot be written."""
    view = array.view()
    view.setflags(write=False)
    return view


class Keys(NamedTuple):
    """Some levels' names, laid out as the kernels' KeyArrays, for each row or else for each entry of a dictionary."""

    numbers: Ints
    is_text: Flags = EVERY_ROW
    offsets: Ints = _NO_OFFSETS
    text: NDArray[np.uint8] = _NO_TEXT
    origin: Origin = "values"
    entries: Ints | None = None  # each row's entry

    @property
    def n_rows(self) -> int:
        return len(self.numbers if self.entries is None else self.entries)

    def for_kernels(self) -> KeyArrays:
        address = self.text.ctypes.data if len(self.is_text) else 0
        return KeyArrays(_read_only(self.numbers), self.is_text, _read_only(self.offsets), address)

    def names(self, places: Any) -> list[str | int]:
        """Of these rows or entries."""
        places = np.arange(len(self.numbers))[places]
        names: list[str | int] = self.numbers[places].tolist()
        if len(self.is_text):
            text = self.text.data
            for k in np.flatnonzero(self.is_text[places]).tolist():
                names[k] = str(text[self.offsets[places[k]] : self.offsets[places[k] + 1]], "utf-8")
        return names

    def labels(self, places: Any) -> list[Label]:
        if self.origin == "text":
            return list(map(str, self.names(places)))
        return [spelled_value(name) if isinstance(name, str) else name for name in self.names(places)]

    def with_level(self, name: str, is_chosen: Flags) -> Keys:
        """With this name in some rows."""
        if not is_chosen.any():
            return self
        added = text_keys(from_texts([name]), self.origin)
        n_keys = len(self.numbers)
        is_text = np.zeros(n_keys, np.bool_)
        offsets = np.zeros(n_keys + 1, np.int64)
        if len(self.is_text):
            is_text = self.is_text
            offsets = self.offsets
        text = np.concatenate([self.text[offsets[0] : offsets[-1]], added.text[: added.offsets[-1]]])
        return Keys(
            np.append(self.numbers, added.numbers),
            np.append(is_text, True),
            np.append(offsets - offsets[0], len(text)),
            text,
            self.origin,
            np.where(is_chosen, n_keys, np.arange(n_keys) if self.entries is None else self.entries),
        )

    def may_be_untidy(self) -> Flags:
        """For each key, whether it might have spaces around it, or accents that a file would compose."""
        if not self.is_text.any():
            return np.zeros(len(self.numbers), np.bool_)
        text = self.text[self.offsets[0] : self.offsets[-1]]
        starts = self.offsets[:-1] - self.offsets[0]
        stops = self.offsets[1:] - self.offsets[0]
        filled = np.flatnonzero(self.is_text & (stops > starts))
        is_untidy = np.zeros(len(self.numbers), np.bool_)
        is_untidy[filled] = (text[starts[filled]] <= ord(" ")) | (text[stops[filled] - 1] <= ord(" "))
        is_untidy[stops.searchsorted(np.flatnonzero(text > 127), "right")] = True
        return is_untidy

    def label_of_row(self, row: int) -> Label:
        return self.labels([row if self.entries is None else self.entries[row]])[0]


def text_keys(array: pa.Array, origin: Origin) -> Keys:
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if not len(array):
        return Keys(_NO_OFFSETS, origin=origin)
    _, stored_offsets, stored_text = array.buffers()
    offsets = np.frombuffer(stored_offsets, np.int32 if pa.types.is_string(array.type) else np.int64)
    offsets = offsets[array.offset : array.offset + len(array) + 1].astype(np.int64, copy=False)
    text = np.frombuffer(stored_text or b"", np.uint8)
    numbers = np.empty(len(array), np.int64)
    is_text = np.empty(len(array), np.bool_)
    kernels.read_texts(offsets, text.ctypes.data, origin == "codes", numbers, is_text)
    if not is_text.any():
        return Keys(numbers, origin=origin)
    return Keys(numbers, is_text, offsets, text, origin)


def encoded_keys(encoded: Encoded) -> Keys:
    """A float that is not whole is named by all its digits, so that two are never one."""
    names = []
    for label in encoded.levels:
        has_fraction = isinstance(label, float) and not label.is_integer()
        names.append(repr(label) if has_fraction else label_text(label))
    origin: Origin = "text" if any(isinstance(label, str) for label in encoded.levels) else "values"
    return text_keys(from_texts(names or [""]), origin)._replace(entries=encoded.whole_codes(0))


def _is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def _as_whole_numbers(values: NDArray[Any], valid: Flags | None) -> Ints | None:
    """None unless int64 holds all that are not missing."""
    if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.itemsize < 8):
        return np.ascontiguousarray(values, np.int64)
    with np.errstate(invalid="ignore"):
        numbers = values.astype(np.int64)
    is_held = (numbers == values) & (np.abs(values) < 2**62)
    if is_held.all():
        return numbers
    is_held |= values != values
    if valid is not None:
        is_held |= ~valid
    return numbers if is_held.all() else None


def _array_keys(array: pa.Array, origin: Origin) -> Keys | None:
    """None for a type whose values must be named one by one."""
    if _is_text(array.type):
        return text_keys(array, origin)
    if array.type.id not in STORAGE_OF_TYPE:
        return None
    dtype = STORAGE_TYPES[STORAGE_OF_TYPE[array.type.id]]
    numbers = _as_whole_numbers(stored_values(array, dtype), validity(array))
    return None if numbers is None else Keys(numbers)


def keys_of(column: Column, kind: Kind) -> Keys:
    """`kind` is that of the column when the model was fitted. The key of a missing value is arbitrary."""
    origin: Origin = "text" if kind in ("text", "ordered") else "codes"
    keys = None
    if isinstance(column, np.ndarray):
        numbers = _as_whole_numbers(column, None)
        keys = None if numbers is None else Keys(numbers)
    elif not pa.types.is_dictionary(column.type):
        keys = _array_keys(whole(column), origin)
    elif column.num_chunks == 1 and 0 < len(column.chunk(0).dictionary) <= len(column):
        keys = _array_keys(column.chunk(0).dictionary, origin)
        if keys is not None:
            keys = keys._replace(entries=Encoded(pa.chunked_array([column.chunk(0).indices]), {}).whole_codes(0))
    elif not pa.types.is_string_view(column.type.value_type):
        keys = _array_keys(whole(column.cast(column.type.value_type)), origin)
    if keys is None:
        return encoded_keys(encode(column, kind))
    return keys


def missing_rows(column: Column) -> Flags | None:
    """Where a column that is used as categories is missing, or None if it is nowhere."""
    if isinstance(column, np.ndarray):
        return np.isnan(column) if column.dtype.kind == "f" else None
    value_type = getattr(column.type, "value_type", column.type)
    has_null_entries = pa.types.is_dictionary(column.type) and any(each.dictionary.null_count for each in column.chunks)
    if pa.types.is_floating(value_type) or has_null_entries:
        import pyarrow.compute as pc

        is_missing = pc.is_null(column.cast(value_type), nan_is_null=True)
    elif column.null_count:
        is_missing = column.is_null()
    else:
        return None
    return stored_values(whole(is_missing.cast(pa.int8())), np.bool_)


def _has_text_but_for_gaps(keys: Keys) -> bool:
    places = np.flatnonzero(keys.is_text)
    return len(places) > 1 or keys.names(places) not in ([], [MISSING])


class Identifiers:
    """The levels met so far, each with a code that counts from 0. Threads may share one that no longer grows.

    Attributes:
        has_lookalikes: Whether a foreign source added a level that, on its own, would have been taken for another.
    """

    def __init__(self) -> None:
        self.has_lookalikes = False
        self._untidy: dict[str, set[int]] = {}  # the codes of names with stray spaces, by their tidy forms
        self._n_sifted = 0  # levels that have been looked through for those
        self.origin: Origin = "values"
        slots = np.full(2, ABSENT, np.int32)
        self._table = Table(slots, np.empty(0, np.int64), EVERY_ROW, _NO_OFFSETS, _NO_TEXT, np.zeros(1, np.int64))

    def __len__(self) -> int:
        return self._table.size.item()

    def keys(self) -> Keys:
        """Those of the levels, in the order of their codes."""
        table = self._table
        size = len(self)
        return Keys(table.numbers[:size], table.is_text[:size], table.offsets[: size + 1], table.text, self.origin)

    def find(self, keys: Keys, is_wanted: Flags = EVERY_ROW) -> Codes:
        """Each row's code; ABSENT where it is not wanted, or its level is not known in any spelling."""
        return self._codes(keys, is_wanted, may_add=False, is_foreign=True)

    def add(self, keys: Keys, is_wanted: Flags = EVERY_ROW, *, is_foreign: bool = False) -> Codes:
        """Each wanted row's code, which may be new. Keys from a foreign source may spell a known level otherwise."""
        if not len(self):
            self.origin = keys.origin
        return self._codes(keys, is_wanted, may_add=True, is_foreign=is_foreign)

    def _codes(self, keys: Keys, is_wanted: Flags, may_add: bool, is_foreign: bool) -> Codes:
        if keys.entries is not None:
            is_used = np.zeros(len(keys.numbers), np.bool_)
            is_used[keys.entries[is_wanted] if len(is_wanted) else keys.entries] = True
            codes = self._codes(keys._replace(entries=None), is_used, may_add, is_foreign)[keys.entries]
            return np.where(is_wanted, codes, ABSENT) if len(is_wanted) else codes
        if is_foreign and may_add:
            self._require_few_to_match(keys, is_wanted)
        if not (is_foreign and len(self) and self._has_text_beside(keys)):
            return self._look_up(keys, is_wanted, may_add)

        codes = self._look_up(keys, is_wanted, may_add=False)
        is_unknown = codes == ABSENT
        if len(is_wanted):
            is_unknown &= is_wanted
        if is_unknown.any():
            codes[is_unknown] = self._in_other_spellings(keys, is_unknown, codes[codes != ABSENT])
            is_unknown &= codes == ABSENT
        if may_add and is_unknown.any():
            self.has_lookalikes |= bool((self._in_other_spellings(keys, is_unknown, codes[:0]) != ABSENT).any())
            codes[is_unknown] = self._look_up(keys, is_unknown, may_add=True)[is_unknown]
        return codes

    def _has_text_beside(self, keys: Keys) -> bool:
        return len(keys.is_text) > 0 or len(self._table.is_text) > 0

    def _meets_values_with_text(self, keys: Keys) -> bool:
        if (keys.origin == "values") == (self.origin == "values"):
            return False
        return _has_text_but_for_gaps(keys) or _has_text_but_for_gaps(self.keys())

    def _require_few_to_match(self, keys: Keys, is_wanted: Flags) -> None:
        """Or else 7 might be added as a new level beside "007"."""
        if len(self) <= _MOST_TO_MATCH or not self._meets_values_with_text(keys):
            return
        is_unknown = self._look_up(keys, is_wanted, may_add=False) == ABSENT
        if (is_unknown[is_wanted] if len(is_wanted) else is_unknown).any():
            raise DataError(
                f"A factor of over {_MOST_TO_MATCH:,} levels is text in some rows and numbers or dates in others, "
                "so its levels cannot be matched. Give its column the same type in both."
            )

    def _in_other_spellings(self, keys: Keys, is_unknown: Flags, taken: Codes) -> Codes:
        """The code of each unknown key, among the levels that no key has taken as it stands."""
        strangers = Identifiers()
        own_codes = strangers.add(keys, is_unknown)[is_unknown]
        limit = _MOST_TO_MATCH if self._meets_values_with_text(keys) else _FEW_TO_MATCH
        candidates = np.arange(len(self)) if len(self) <= limit else self._same_when_tidied(strangers.keys())
        free = np.setdiff1d(candidates, taken)
        if not len(free):
            return np.full(len(own_codes), ABSENT, np.int32)
        code_of = dict(zip(self.keys().labels(free), free.tolist(), strict=True))
        labels = matched(strangers.keys().labels(slice(None)), code_of)
        return np.array([code_of.get(label, ABSENT) for label in labels], np.int32)[own_codes]

    def _untidy_levels(self) -> dict[str, set[int]]:
        first = self._n_sifted
        if first < len(self):
            known = self.keys()
            recent = Keys(known.numbers[first:], known.is_text[first:], known.offsets[first:], known.text)
            places = np.flatnonzero(recent.may_be_untidy())
            for place, name in zip(places.tolist(), map(str, recent.names(places)), strict=True):
                tidy = as_a_file_gives_it(name)
                if tidy != name:
                    self._untidy.setdefault(tidy, set()).add(first + place)
            self._n_sifted = len(self)
        return self._untidy

    def _same_when_tidied(self, strangers: Keys) -> Ints:
        """The levels that differ from one of these only as a file would not show. Tidy ones cost no Python call."""
        untidy = self._untidy_levels()
        places = slice(None) if untidy else strangers.may_be_untidy()
        names = [as_a_file_gives_it(str(name)) for name in strangers.names(places)]
        codes = self._look_up(text_keys(from_texts(names), strangers.origin), EVERY_ROW, may_add=False)
        found = codes[codes != ABSENT].tolist()
        for name in names:
            found += untidy.get(name, ())
        return np.array(found, np.int64)

    def _look_up(self, keys: Keys, is_wanted: Flags, may_add: bool) -> Codes:
        codes = np.empty(len(keys.numbers), np.int32)
        if may_add and len(keys.is_text) and not len(self._table.is_text):
            self._make_room(keys, 0)
        given = keys.for_kernels()
        done = kernels.look_up(self._table, given, is_wanted, may_add, 0, codes)
        while done < len(codes):
            self._make_room(keys, done)
            done = kernels.look_up(self._table, given, is_wanted, may_add, done, codes)
        return codes

    def _make_room(self, keys: Keys, k: int) -> None:
        """For key k, and many more."""
        table = self._table
        size = len(self)
        if size == len(table.numbers):
            room = max((4 if size < _LONG_TABLE else 2) * size, _FIRST_ROOM)
            slots = np.full(2 * room, ABSENT, np.int32)
            kernels.fill_slots(table.numbers, slots)
            table = table._replace(slots=slots, numbers=_lengthened(table.numbers, room))
        if len(keys.is_text) or len(table.is_text):
            room = len(table.numbers)
            table = table._replace(
                is_text=_lengthened(table.is_text, room), offsets=_lengthened(table.offsets, room + 1)
            )
        if len(keys.is_text):
            needed = table.offsets[size] + keys.offsets[k + 1] - keys.offsets[k]
            if needed > len(table.text):
                table = table._replace(text=_lengthened(table.text, 4 * needed + _FIRST_ROOM))
        self._table = table

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickled arrays may be read-only."""
        return identifiers_of, (self.keys(),)


def identifiers_of(keys: Keys) -> Identifiers:
    """With these keys, whose codes are their places if they are distinct."""
    found = Identifiers()
    found.add(keys._replace(is_text=keys.is_text.copy()))
    return found


def _lengthened(array: NDArray[Any], length: int) -> NDArray[Any]:
    if length == len(array):
        return array
    longer = np.zeros(length, array.dtype)
    longer[: len(array)] = array
    return longer
