"""Groups of rows that share the values of some columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind, encode, for_taking, take
from fastmlr.data.sources import NO_LABELS, Scan, Source
from fastmlr_kernels.jit import Ints


class ByColumns:
    """A key is the value of the one column, or a tuple of those of several. A missing value is None."""

    def __init__(self, names: Sequence[str], kinds: Sequence[Kind]) -> None:
        self.names, self._kinds = tuple(names), kinds

    def __call__(self, batch: Batch, start: int, stop: int, origin: int = 0) -> tuple[Ints, list[Any]]:
        """A code for each of these rows, and the key of each code."""
        codes, keys = np.zeros(0, np.int64), list[Any]()
        for k, (name, kind) in enumerate(zip(self.names, self._kinds, strict=True)):
            encoded = encode(batch.column(name)[start:stop])
            encoded = encoded.as_codes() if kind == "codes" else encoded
            own, labels = encoded.whole_codes(len(encoded.levels)), [*encoded.levels, None]
            if k == 0:
                codes, keys = own, labels if len(self.names) == 1 else [(label,) for label in labels]
            else:
                joint = encode(codes * len(labels) + own)
                pairs = (divmod(int(code), len(labels)) for code in joint.levels)
                codes, keys = joint.whole_codes(0), [(*keys[first], labels[last]) for first, last in pairs]
        return codes, keys


class Chosen(Source):
    """Some rows of batches that are held in memory."""

    in_memory = True

    def __init__(self, parent: Source, kinds: dict[str, Kind], batches: Iterable[Batch]) -> None:
        self.names, self._kinds, self._batches = parent.names, kinds, list(batches)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        return tuple(self._kinds[name] for name in names), iter(self._batches)


class OneGroup(Source):
    """The rows of another source that have one key."""

    def __init__(self, parent: Source, by: ByColumns, key: Any, labels: frozenset[str]) -> None:
        self._parent, self._by, self._key, self._labels = parent, by, key, labels
        self.names, self.index, self.one_shot = parent.names, parent.index, parent.one_shot

    def is_unchanged(self) -> bool:
        return self._parent.is_unchanged()

    def is_quick_to_read(self) -> bool:
        return self._parent.is_quick_to_read()

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        kinds, batches = self._parent.scan(
            tuple(dict.fromkeys((*names, *self._by.names))), labels | self._labels, threads
        )

        def chosen() -> Iterator[Batch]:
            for batch in batches:
                codes, keys = self._by(batch, 0, batch.n_rows)
                if self._key in keys:
                    rows = np.flatnonzero(codes == keys.index(self._key))
                    yield Batch({name: take(for_taking(batch.column(name)), rows) for name in names}, len(rows))

        return kinds[: len(names)], chosen()


def split(batches: Iterable[Batch], names: tuple[str, ...], by: ByColumns | None) -> dict[Any, list[Batch]]:
    """Every group's rows, in memory."""
    groups: dict[Any, list[Batch]] = {}
    for batch in batches:
        if by is None:
            groups.setdefault((), []).append(batch)
            continue
        (codes, keys), columns = by(batch, 0, batch.n_rows), {name: for_taking(batch.column(name)) for name in names}
        stops = np.bincount(codes, minlength=len(keys)).cumsum()
        for key, rows in zip(keys, np.split(codes.argsort(kind="stable"), stops[:-1]), strict=True):
            if len(rows):
                groups.setdefault(key, []).append(
                    Batch({name: take(column, rows) for name, column in columns.items()}, len(rows))
                )
    return groups
