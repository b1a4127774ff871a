"""Sources made from other sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.buffers import from_numpy
from fastmlr.data.columns import Column, Kind, family_of, for_taking, kind_of, numbers, take
from fastmlr.data.sources import IN_MEMORY, NO_LABELS, Scan, Source, Traits, places_of
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Ints


def _read_here(traits: Traits) -> Traits:
    """Those of a view, which reads its parent from end to end in this process."""
    return traits._replace(is_remote=False, largest_part=None)


def taken(batch: Batch, names: Iterable[str], rows: Ints) -> Batch:
    return Batch({name: take(for_taking(batch.column(name)), rows) for name in names}, len(rows))


def _plain_type(stored: pa.DataType, kind: Kind) -> pa.DataType:
    """One that every part of a column of this kind can be promoted from."""
    if kind == "ordered":
        return stored
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if pa.types.is_string_view(stored):
        return pa.large_string()
    return pa.timestamp("s") if pa.types.is_date(stored) else stored


def _end_to_end(name: str, parts: list[Column], kind: Kind) -> Column:
    """Files or partitions may store one column in different types."""
    arrays = [pa.chunked_array([from_numpy(part)]) if isinstance(part, np.ndarray) else part for part in parts]
    if len({array.type for array in arrays}) == 1:
        return pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)
    if family_of(kind) == "numbers":
        return np.concatenate([numbers(name, part, kind) for part in parts])
    tables = []
    for array in arrays:
        is_empty = array.null_count == len(array)
        tables.append(pa.table({name: pa.nulls(len(array)) if is_empty else array.cast(_plain_type(array.type, kind))}))
    try:
        return pa.concat_tables(tables, promote_options="permissive").column(0)
    except pa.ArrowException as error:
        raise DataError(f"Column {name!r} has different types in different parts of the data: {error}") from None


def whole_columns(source: Source, names: tuple[str, ...]) -> list[Column]:
    """Each of these columns in memory, without a copy where its parts are of one type."""
    kinds, scanned = source.scan(names)
    batches = list(scanned)
    if len(batches) == 1:
        return [batches[0].column(name) for name in names]
    if not batches:
        raise DataError("The data has no rows.")
    parts = ([batch.column(name) for batch in batches] for name in names)
    return list(map(_end_to_end, names, parts, kinds))


class HeldRows(Source):
    """Batches of another source that are kept in memory."""

    def __init__(self, parent: Source, kinds: Mapping[str, Kind], batches: Iterable[Batch]) -> None:
        self.names = parent.names
        self.traits = IN_MEMORY
        self._kinds = kinds
        self._batches = tuple(batches)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        return tuple(self._kinds[name] for name in names), self._batches


class ChosenRows(Source):
    """The rows of another source that `choose` picks from each batch, by the columns `names`. They count from 0."""

    def __init__(
        self, parent: Source, names: tuple[str, ...], labels: frozenset[str], choose: Callable[[Batch], Ints]
    ) -> None:
        self.names = parent.names
        self.index = parent.index
        self.traits = _read_here(parent.traits)._replace(in_memory=False, n_rows=None)
        self._parent = parent
        self._deciding_names = names
        self._labels = labels
        self._choose = choose

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        wanted = tuple(dict.fromkeys((*names, *self._deciding_names)))
        kinds, batches = self._parent.scan(wanted, labels | self._labels, threads)
        return kinds[: len(names)], self._chosen(batches, names)

    def _chosen(self, batches: Iterable[Batch], names: tuple[str, ...]) -> Iterator[Batch]:
        for batch in batches:
            if batch.n_rows:
                yield taken(batch, names, self._choose(batch))


class WithColumns(Source):
    """Another source, beside columns that have a value for each of its rows. `.` leaves them out."""

    def __init__(self, parent: Source, columns: Mapping[str, Column]) -> None:
        if not parent.traits.keeps_order and not parent.traits.one_shot:
            raise DataError(
                f"An array of {' or '.join(columns)} needs rows that keep their order. Make it a column of the data. "
                f"{parent.traits.order_advice}"
            )
        self.names = (*parent.names, *columns)
        self.index = (*parent.index, *columns)
        self.traits = _read_here(parent.traits)
        self._parent = parent
        self._columns = columns

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        own = tuple(name for name in names if name not in self._columns)
        kinds, batches = self._parent.scan(own, labels, threads)
        kind_by_name = dict(zip(own, kinds, strict=True))
        kind_by_name |= {name: kind_of(name, column) for name, column in self._columns.items()}
        return tuple(kind_by_name[name] for name in names), self._beside(batches, own)

    def _beside(self, batches: Iterable[Batch], own: tuple[str, ...]) -> Iterator[Batch]:
        start = 0
        for batch in batches:
            stop = start + batch.n_rows
            if all(len(column) >= stop for column in self._columns.values()):
                columns = {name: column[start:stop] for name, column in self._columns.items()}
                yield Batch({name: batch.column(name) for name in own} | columns, batch.n_rows)
            start = stop
        for name, column in self._columns.items():
            if len(column) != start:
                raise DataError(f"There are {len(column):,} {name} for the data's {start:,} rows.")
