"""Number the keys of groups. Integers stay in arrays, since with many small groups an object for each would be felt."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmlr.data.identifiers import Identifiers, Keys
from fastmlr_kernels.jit import Ints

UNKNOWN = -1
_FEW_KEYS = 200  # for which a dict is quicker to make than a table


class IntegerKeys(Sequence[int]):
    """Keys that are all integers. It equals a list of the same."""

    def __init__(self, values: Ints) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, place: Any) -> Any:
        return self.values[place].tolist()

    def __iter__(self) -> Iterator[int]:
        return iter(self.values.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]


def keys_at(keys: Sequence[Hashable], places: Ints) -> Sequence[Hashable]:
    if isinstance(keys, IntegerKeys):
        return IntegerKeys(keys.values[places])
    return list(map(keys.__getitem__, places.tolist()))


class KeyNumbers:
    """Numbers keys from 0, as they first come. Threads may share one that no longer grows.

    It holds the first keys as they came. Once any are looked up, they go in a table if they are many integers, and in
    a dict otherwise, or as soon as keys of another kind are met.
    """

    def __init__(self, distinct: Sequence[Hashable] = ()) -> None:
        self._first = distinct  # they are often the only ones, and are then never looked up
        self._of_integers: Identifiers | None = None
        self._of_objects: dict[Hashable, int] | None = None

    @property
    def keys(self) -> Sequence[Hashable]:
        """In the order of their numbers."""
        if self._of_objects is not None:
            return list(self._of_objects)
        if self._of_integers is not None:
            return IntegerKeys(self._of_integers.keys().numbers)
        return self._first

    def _integers(self) -> Identifiers | None:
        """None unless they are all held as such."""
        if self._of_objects is not None or not isinstance(self._first, IntegerKeys) or len(self._first) < _FEW_KEYS:
            return None
        if self._of_integers is None:
            integers = Identifiers()
            integers.add(Keys(self._first.values))
            self._of_integers = integers
        return self._of_integers

    def _objects(self) -> dict[Hashable, int]:
        if self._of_objects is None:
            self._of_objects = dict(zip(self.keys, itertools.count()))
        return self._of_objects

    def find(self, keys: Sequence[Hashable]) -> Ints:
        """The number of each, or UNKNOWN."""
        if isinstance(keys, IntegerKeys):
            integers = self._integers()
            if integers is not None:
                return integers.find(Keys(keys.values)).astype(np.int64)
        return np.fromiter(map(self._objects().get, keys, itertools.repeat(UNKNOWN)), np.int64, len(keys))

    def add(self, distinct: Sequence[Hashable]) -> Ints:
        """The number of each, which may be new."""
        if not self._first:
            self._first = distinct
            self._of_objects = None
            return np.arange(len(distinct))
        if isinstance(distinct, IntegerKeys):
            integers = self._integers()
            if integers is not None:
                return integers.add(Keys(distinct.values)).astype(np.int64)
        numbers = self.find(distinct)
        known = self._objects()
        for k in np.flatnonzero(numbers == UNKNOWN).tolist():
            numbers[k] = known.setdefault(distinct[k], len(known))
        return numbers
