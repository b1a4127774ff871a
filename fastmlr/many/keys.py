"""The keys of groups: which rows have each, their order, and finding one that a user names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmlr.data import identifiers
from fastmlr.data.batches import Batch
from fastmlr.data.columns import Column, Kind, for_taking
from fastmlr.data.labels import Label, as_label, key_column, sort_key
from fastmlr.data.levels import encode
from fastmlr.data.matching import matched
from fastmlr.data.sources import Source
from fastmlr.data.views import ChosenRows
from fastmlr.design.evaluate import Evaluator
from fastmlr.design.functions import columns_of, label_columns
from fastmlr.design.nodes import Node, column_node, quoted
from fastmlr.design.rules import RowRules
from fastmlr.design.spec import Design, Levels
from fastmlr.errors import FastmlrError
from fastmlr.solve.group_keys import IntegerKeys, keys_at
from fastmlr.solve.grouped_pass import Assignment
from fastmlr.table import Table
from fastmlr_kernels.jit import Ints
from fastmlr_kernels.sorting import number_integers

_MOST_SPREAD = 4  # of integers, over their count, for a table to number them, which is several times as fast as hashing

Relabel = Callable[[int, Sequence[Label]], Sequence[Label]]  # given the number of a part of the key, and its values


def _numbered_integers(values: NDArray[Any]) -> tuple[Ints, IntegerKeys]:
    """Each row's code, and the values that those stand for."""
    words = np.ascontiguousarray(values, np.int64)
    if len(words) == 0:
        return words, IntegerKeys(words)
    least = int(words.min())
    spread = int(words.max()) - least + 1
    if spread > _MOST_SPREAD * len(words):
        known = identifiers.Identifiers()
        return known.add(identifiers.Keys(words)).astype(np.int64), IntegerKeys(known.keys().numbers)
    codes = np.empty(len(words), np.int64)
    distinct = np.empty(min(spread, len(words)), np.int64)
    count = number_integers(words.ctypes.data, least, np.zeros(spread, np.int64), codes, distinct)
    return codes, IntegerKeys(distinct[:count].copy())


class _Part(NamedTuple):
    """One column's part of the keys of some rows."""

    codes: Ints
    values: Sequence[Label | None]
    declared: dict[Label, int]


class ByColumns(NamedTuple):
    """Groups rows by their values in some columns. A row that does not meet the condition is in no group.

    A key is the value of the one column, or a tuple of those of several. A missing value is None.
    """

    names: tuple[str, ...]
    kinds: Mapping[str, Kind]  # of the rules' columns
    labels: frozenset[str]  # the columns that are read only as categories
    rules: RowRules
    own_kinds: Mapping[str, Kind]  # of the keys in this source
    relabel: Relabel | None = None  # for another source than the first, whose values may be of other types

    def _part(self, k: int, column: Column) -> _Part:
        kind = self.own_kinds[self.names[k]]
        if kind == "integer":
            column = for_taking(column)
        if isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column):
            codes, integers = _numbered_integers(column)
            return _Part(codes, integers if self.relabel is None else self.relabel(k, integers), {})
        encoded = encode(column, kind)
        values: Sequence[Label] = list(encoded.levels)
        if self.relabel is not None:
            values = self.relabel(k, values)
        return _Part(encoded.whole_codes(len(values)), [*values, None], encoded.levels if kind == "ordered" else {})

    def assign(self, batch: Batch, start: int, stop: int, origin: int = 0) -> Assignment:
        parts = [self._part(k, batch.part_of_column(name, start, stop)) for k, name in enumerate(self.names)]
        codes = parts[0].codes
        columns: list[Sequence[Any]] = [parts[0].values]
        for part in parts[1:]:
            codes, pairs = _numbered_integers(codes * len(part.values) + part.codes)
            earlier, own = np.divmod(pairs.values, len(part.values))
            columns = [*(keys_at(column, earlier) for column in columns), keys_at(part.values, own)]
        keys = keys_of_parts(columns, len(columns[0]))

        chosen = self.rules.chosen(Evaluator(batch, start, stop, self.kinds, {}))
        if chosen is not None:
            codes[~chosen] = -1
        return Assignment(codes, keys, declared=tuple(part.declared for part in parts))

    def rows_with(self, key: Hashable, batch: Batch) -> Ints:
        assignment = self.assign(batch, 0, batch.n_rows)
        codes = [code for code, each in enumerate(assignment.keys) if each == key]
        return np.flatnonzero(np.isin(assignment.codes, codes))

    def source_of(self, key: Hashable, source: Source) -> Source:
        """One group's rows, whose positions count from 0."""
        deciding = (*self.names, *columns_of(*self.rules.expressions))
        narrowed = self.rules.narrowed(source, self.kinds)
        return ChosenRows(narrowed, deciding, self.labels, lambda batch: self.rows_with(key, batch))


def names_in(by: Any) -> tuple[str, ...]:
    if by is None:
        return ()
    given = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not all(isinstance(name, str) for name in given):
        raise FastmlrError("by must be the name of a column, or a list of names.")
    return tuple(dict.fromkeys(given))


@lru_cache(maxsize=64)
def key_labels(names: tuple[str, ...], expressions: tuple[Node, ...]) -> frozenset[str]:
    """The columns to read only as categories, where these name the groups and the expressions are needed too."""
    as_factors = [Node("call", "factor", (column_node(name),), f"factor({quoted(name)})") for name in names]
    return label_columns((*expressions, *as_factors))


def grouping_of(source: Source, names: tuple[str, ...], design: Design, rules: RowRules) -> ByColumns | None:
    """For another source than the first, whose keys may be of other kinds."""
    if not names:
        return None
    labels = design.labels_elsewhere | (set(names) - set(design.columns))
    kinds = dict(zip(names, source.scan(names, labels)[0], strict=True))
    return ByColumns(names, design.kinds, labels, rules, kinds)


def key_parts(keys: Sequence[Any], n_parts: int) -> list[Sequence[Label | None]]:
    """For each column, its value in each key."""
    if n_parts == 1:
        return [keys]
    return [[key[k] for key in keys] for k in range(n_parts)]


def keys_of_parts(parts: Sequence[Sequence[Label | None]], n_keys: int) -> Sequence[Any]:
    if len(parts) == 1:
        return parts[0]
    return list(zip(*parts, strict=True)) if parts else [()] * n_keys


class KnownValues:
    """The values of each part of some keys. As a `Relabel`, it calls another source's values by these."""

    def __init__(self, parts: Sequence[Sequence[Label | None]]) -> None:
        self._parts = parts

    @cached_property
    def _known(self) -> list[dict[Any, None]]:
        known: list[dict[Any, None]] = [dict.fromkeys(part) for part in self._parts]
        for own in known:
            own.pop(None, None)
        return known

    def __call__(self, k: int, values: Sequence[Label]) -> Sequence[Label]:
        if isinstance(values, IntegerKeys) and isinstance(self._parts[k], IntegerKeys):
            return values
        known = self._known[k]
        if all(map(known.__contains__, values)):
            return values
        return matched(values, known)

    def renaming(self, keys: Sequence[Hashable]) -> Renamed:
        """How the values in all the keys of another source are called here."""
        names = []
        for k, part in enumerate(key_parts(keys, len(self._parts))):
            values = [value for value in dict.fromkeys(part) if value is not None]
            pairs = zip(values, self(k, values), strict=True)
            names.append({own: known for own, known in pairs if known is not own})
        return Renamed(names)


@dataclass(frozen=True)
class Renamed:
    """A `Relabel` that was settled once, for a whole source."""

    names: list[dict[Label, Label]]

    def __call__(self, k: int, values: Sequence[Label]) -> Sequence[Label]:
        if not self.names[k]:
            return values
        return [self.names[k].get(value, value) for value in values]


def renamed(keys: Sequence[Hashable], renaming: Renamed) -> Sequence[Hashable]:
    parts = [renaming(k, part) for k, part in enumerate(key_parts(keys, len(renaming.names)))]  # type: ignore[arg-type]
    return keys_of_parts(parts, len(keys))


def _as_integers(keys: Sequence[Any]) -> Ints | None:
    """If that is what they all are. With many small groups, a loop over their keys would be felt."""
    if isinstance(keys, IntegerKeys):
        return keys.values
    if set(map(type, keys)) != {int}:
        return None
    try:
        return np.array(keys, np.int64)
    except OverflowError:
        return None


def in_order(keys: Sequence[Any], declared: Levels) -> Sequence[int] | Ints:
    """The numbers of the keys, sorted by their declared order, or else as numbers, times, text and missing."""
    integers = None if any(declared) else _as_integers(keys)
    if integers is not None:
        return integers.argsort()
    numbers = range(len(keys))
    if any(declared):

        def rank(number: int) -> list[Any]:
            parts = keys[number] if len(declared) > 1 else (keys[number],)
            return [(places.get(part, np.inf), sort_key(part)) for part, places in zip(parts, declared, strict=True)]

        return sorted(numbers, key=rank)
    try:
        return sorted(numbers, key=keys.__getitem__)  # several times as fast, where the keys are of one type
    except TypeError:
        return sorted(numbers, key=lambda number: sort_key(keys[number]))


class Keys:
    """The key of each model, as a column for each of its parts. `declared` has the order of any that are categories."""

    def __init__(
        self, columns: Mapping[str, Sequence[Label | None]], declared: Mapping[str, Mapping[Label, int]]
    ) -> None:
        self.columns = columns
        self._declared = declared

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @cached_property
    def places(self) -> dict[Any, int]:
        """Each key, in order, with its model's number."""
        keys = keys_of_parts(list(self.columns.values()), len(self))
        return {key: place for place, key in enumerate(keys)}

    @cached_property
    def _known_values(self) -> KnownValues:
        return KnownValues(list(self.columns.values()))

    def find(self, key: Any) -> int | None:
        """The place of a key, whose parts may be of the types that another kind of source would give them."""
        if key in self.places:
            return self.places[key]
        parts = [as_label(part) for part in (key if isinstance(key, tuple) else (key,))]
        if len(parts) != len(self.columns):
            return None
        for k, part in enumerate(parts):
            if isinstance(part, Label):
                (parts[k],) = self._known_values(k, [part])
        return self.places.get(parts[0] if len(parts) == 1 else tuple(parts))

    def table_columns(self, models: Ints) -> dict[str, Any]:
        """The keys of these models, as columns of a Table."""
        found = {}
        for name, values in self.columns.items():
            order = self._declared.get(name)
            if order:
                categories = sorted(set(values) - {None}, key=order.__getitem__)  # type: ignore[arg-type]
                code_of = {category: code for code, category in enumerate(categories)}
                codes = pa.array([code_of.get(value) for value in values], pa.int32()).take(models)
                found[name] = pa.DictionaryArray.from_arrays(codes, key_column(categories), ordered=True)
                continue
            column = _as_integers(values)
            if column is None:
                column = Table({name: key_column(values)})[name]
            found[name] = column[models]
        return found
