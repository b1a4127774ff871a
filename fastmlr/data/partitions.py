"""Columns whose values are in the names of folders, as in year=2024."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy, from_texts
from fastmlr.data.columns import Column
from fastmlr.data.files import File
from fastmlr.data.labels import spelled_value
from fastmlr.data.options import ReadOptions
from fastmlr.data.schemas import PandasNotes
from fastmlr.data.text import cells, numbers, readings
from fastmlr.data.text.readings import Reading
from fastmlr.errors import DataError

NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_in(folders: Iterable[str]) -> dict[str, str]:
    keys = {}
    for folder in folders:
        name, sign, value = folder.partition("=")
        if name and sign:
            keys[unquote(name)] = unquote(value)
    return keys


def _key_reading(name: str, texts: Iterable[str], is_label: bool, notes: PandasNotes, options: ReadOptions) -> Reading:
    """How to read a key, given its text in every folder.

    A program wrote these, and it would neither pad a number nor spell one in two ways. Such keys were text.
    """
    present = readings.present(texts, [NULL])
    declared = readings.declared(name, present, options, later=tuple)
    if declared is not None:
        return declared._replace(decimal=".")
    values = set(map(spelled_value, present))
    is_spelled_twice = len(values) < len(set(present))
    if name in notes.strings or readings.has_padded_number(present) or is_spelled_twice:
        return Reading(name, "text", is_label=True)
    if is_label or name in notes.n_categories:
        return readings.as_labels(name, present, keeps_spelling=False)
    if present and all(type(value) is int for value in values):
        return Reading(name, "integer")
    reading = readings.decide(name, present, later=tuple)
    if reading.kind == "float64" and not all(map(numbers.is_number, present)):
        return Reading(name, "codes", is_label=True)
    return reading._replace(decimal=".")


class Partitions:
    """The keys of a set of files. One that the files also hold is read from them."""

    def __init__(self, keys: list[dict[str, str]], files: list[File], options: ReadOptions) -> None:
        self._texts: dict[str, dict[str, None]] = {}
        for each in keys:
            for name, text in each.items():
                self._texts.setdefault(name, {})[text] = None
        self.names = tuple(name for name in self._texts if not all(name in file.names for file in files))
        self._notes = files[0].notes
        self._options = options
        self._readings: dict[tuple[str, bool], Reading] = {}

    def reading(self, name: str, is_label: bool) -> Reading:
        """It is decided only when the key is used, so that an unused one can stop nothing."""
        if (name, is_label) not in self._readings:
            self._readings[name, is_label] = _key_reading(name, self._texts[name], is_label, self._notes, self._options)
        return self._readings[name, is_label]


def key_column(reading: Reading, text: str, n_rows: int) -> Column:
    """A key's value, repeated."""
    return pa.chunked_array([_key_value(reading, text).take(from_numpy(np.zeros(n_rows, np.int8)))])


@functools.lru_cache(maxsize=4096)
def _key_value(reading: Reading, text: str) -> pa.Array:
    first_level = from_numpy(np.zeros(1, np.int32), np.array([text != NULL]))
    value = pa.DictionaryArray.from_arrays(first_level, from_texts(["" if text == NULL else text]))
    if reading.kind != "text":  # text is kept to the letter
        try:
            value = cells.convert(reading, value, ())
        except cells.BadCell as bad:
            raise DataError(f"The folder {reading.name}={text} {bad.problem}.") from None
    return value
