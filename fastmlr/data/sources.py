"""Sources of rows: tables in memory and Arrow streams."""

from __future__ import annotations

import functools
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch, MatrixBatch
from fastmlr.data.columns import Column, Kind, as_column, kind_of_type
from fastmlr.errors import DataError, RowsUnavailableError, closest, listing
from fastmlr_kernels.columns import STORAGE_TYPES

Scan = tuple[tuple[Kind, ...], Iterable[Batch]]
Result = TypeVar("Result")
NO_LABELS: frozenset[str] = frozenset()
STREAM_BATCH_ROWS = 1 << 17


@functools.lru_cache(maxsize=64)
def places_of(wanted: tuple[str, ...], names: tuple[str, ...]) -> dict[str, int]:
    """Where each wanted column is among the names."""
    counts, places = Counter(names), {name: place for place, name in enumerate(names)}
    for name in wanted:
        if counts[name] > 1:
            raise DataError(f"The data has {counts[name]} columns named {name!r}.")
        if not counts[name]:
            meant = closest(name, names)
            hint = f"Did you mean {meant!r}?" if meant else f"It has {listing(names)}."
            raise DataError(f"The data has no column {name!r}. {hint}")
    return {name: places[name] for name in wanted}


def index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns that hold a pandas frame's index."""
    described = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    unnamed = [name for name in schema.names if name.startswith("__index_level_")]
    return (*(name for name in described if isinstance(name, str)), *unnamed)


class Traits(NamedTuple):
    """What a source can do. A source that wraps another starts from that one's, with `_replace`."""

    in_memory: bool = False
    is_quick_to_read: bool = False  # another pass would hardly be noticed
    is_text: bool = False  # its cells are parsed, which costs far more than fitting them
    is_remote: bool = False  # `map` runs its tasks on workers
    one_shot: bool = False  # it can be read only once
    repeats_reliably: bool = True  # a second read should give the same rows, in some order
    keeps_order: bool = True  # and in the same order
    order_advice: str = ""  # a sentence on how to make it do so
    n_rows: int | None = None  # where known without reading
    largest_part: int | None = None  # the most rows that cannot be read apart, where known


class Source(ABC):
    """Where a model's rows come from."""

    names: tuple[str, ...]
    index: tuple[str, ...] = ()  # columns that `.` leaves out
    n_rows: int | None = None  # where known without reading
    largest_part: int | None = None  # the most rows that cannot be read apart, where known
    in_memory = False
    is_remote = False
    is_text = False
    one_shot = False
    repeats_reliably = True

    @property
    def traits(self) -> Traits:  # SHIM
        return Traits(
            self.in_memory,
            self.is_quick_to_read(),
            self.is_text,
            self.is_remote,
            self.one_shot,
            self.repeats_reliably,
            n_rows=self.n_rows,
            largest_part=self.largest_part,
        )

    @abstractmethod
    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        """The kinds of these columns, and their rows. A stream is not consumed until they are iterated.

        `labels` are wanted only as categories, which matters to a file that declares no types.
        """

    def map(
        self,
        names: tuple[str, ...],
        labels: frozenset[str],
        task: Callable[[Iterable[Batch], int | None], Result],
        threads: int | None,
    ) -> Iterable[Result]:
        """task(batches, threads) for each part of the rows, wherever that part is."""
        return [task(self.scan(names, labels, threads)[1], threads)]

    def tables(self) -> Iterator[pa.Table]:
        """Every column, to be written out again."""
        raise NotImplementedError

    def parts(self, rows_each: int) -> list[Source]:
        """The same rows as sources that can be read apart."""
        return [self]

    def is_unchanged(self) -> bool:
        """Whether the rows are known, without reading them, to be as they were."""
        return False

    def is_quick_to_read(self) -> bool:
        return self.in_memory


class FrameSource(Source):
    """An Arrow table, a polars or pandas frame, or a dict of columns. It is looked up afresh in each scan."""

    in_memory = True

    def __init__(self, frame: Any, library: str = "") -> None:
        self._frame, self._library = frame, library
        if self._library == "pyarrow":
            self.index = index_columns(frame.schema)

    def _keys(self) -> list[Any]:
        if self._library == "pyarrow":
            return self._frame.schema.names
        if self._library == "pandas":
            return self._frame.columns.tolist()
        return self._frame.columns if self._library == "polars" else list(self._frame)

    @property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(map(str, self._keys()))

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        frame, keys = self._frame, self._keys()
        places = places_of(names, tuple(map(str, keys)))
        columns = {name: as_column(name, frame[keys[place]]) for name, place in places.items()}
        if not isinstance(frame, Mapping):
            n_rows = len(frame)
        else:
            n_rows = _common_length(columns or {str(key): as_column(str(key), frame[key]) for key in keys[:1]})
        batch = Batch(columns, n_rows)
        return batch.kinds(names), (batch,)

    def is_unchanged(self) -> bool:
        return self._library == "pyarrow"


def _common_length(columns: Mapping[str, Any]) -> int:
    names_by_length = {len(column): name for name, column in columns.items()}
    if len(names_by_length) > 1:
        lengths = ", ".join(f"{name!r} has {length:,}" for length, name in names_by_length.items())
        raise DataError(f"The columns differ in their number of rows: {lengths}.")
    return next(iter(names_by_length), 0)


class MatrixSource(Source):
    """A two-dimensional array of plain numbers, beside some other columns."""

    in_memory = True

    def __init__(self, matrix: Any, names: tuple[str, ...], others: Mapping[str, Column]) -> None:
        _common_length({"X": matrix, **others})
        self.names = (*names, *others)
        self._batch = MatrixBatch(matrix, places_of(names, names), others)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        return self._batch.kinds(names), (self._batch,)


def matrix_source(matrix: Any, names: tuple[str, ...], others: Mapping[str, Column]) -> Source:
    if type(matrix) is np.ndarray and matrix.dtype in STORAGE_TYPES:
        return MatrixSource(matrix, names, others)
    places = places_of(names, names)
    return FrameSource({**{name: matrix[:, place] for name, place in places.items()}, **others})


def table_batch(table: pa.Table, names: tuple[str, ...]) -> Batch:
    return Batch({name: table.column(name) for name in names}, table.num_rows)


class ArrowSource(Source):
    """A source with a known schema that yields Arrow record batches."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self.names, self.index = schema, tuple(schema.names), index_columns(schema)

    @abstractmethod
    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterable[pa.RecordBatch]:
        """Batches of just these columns."""

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places = places_of(names, self.names)
        kinds = tuple(kind_of_type(name, self.schema.field(place).type) for name, place in places.items())
        return kinds, self._regrouped(names, threads)

    def _regrouped(self, names: tuple[str, ...], threads: int | None) -> Iterator[Batch]:
        held, n_rows = [], 0
        for record_batch in self.record_batches(names, threads):
            held.append(record_batch)
            n_rows += record_batch.num_rows
            if n_rows * (len(names) + 1) >= 8 * STREAM_BATCH_ROWS or n_rows >= STREAM_BATCH_ROWS:
                yield table_batch(pa.Table.from_batches(held), names)
                held, n_rows = [], 0
        if held:
            yield table_batch(pa.Table.from_batches(held), names)


class StreamSource(ArrowSource):
    """Anything with `__arrow_c_stream__`. A reader or an iterator can be read only once."""

    repeats_reliably = False

    def __init__(self, producer: Any) -> None:
        self.one_shot = hasattr(producer, "read_next_batch") or hasattr(producer, "__next__")
        self._producer = None if self.one_shot else producer
        self._unread = (
            producer if isinstance(producer, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(producer)
        )
        super().__init__(self._unread.schema)

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        reader, self._unread = self._unread, None
        if reader is None and self.one_shot:
            raise RowsUnavailableError("The data was a stream that can be read only once.")
        try:
            for record_batch in reader or pa.RecordBatchReader.from_stream(self._producer):
                yield record_batch.select(names)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"The stream failed: {error}") from error


class DatasetSource(ArrowSource):
    """A pyarrow Dataset."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.schema)
        self._dataset = dataset

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._dataset.to_batches(
                columns=list(names), use_threads=threads != 1, batch_readahead=2, fragment_readahead=1
            )
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"The dataset cannot be read: {error}") from error
