"""One file as a source, and the two formats that declare their types: Parquet and Arrow IPC."""

from __future__ import annotations

import base64
import copy
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.extremes import Extremes, leaf_places
from fastmlr.data.locations import Location
from fastmlr.data.schemas import NO_NOTES, is_unloaded_pandas_type, load_pandas_types
from fastmlr.data.sources import (
    NO_LABELS,
    STREAM_BATCH_ROWS,
    ArrowSource,
    MayHold,
    Scan,
    Skipped,
    Source,
    Traits,
    places_of,
)
from fastmlr.errors import DataError

_QUICK_BYTES = 1 << 24
_WORTH_THREADS = 1 << 14  # cells of a row group
_BATCH_CELLS = 1 << 21
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def is_quick_to_read(location: Location, n_bytes: int) -> bool:
    return location.is_local and n_bytes <= _QUICK_BYTES


class File(Source):
    location: Location
    n_bytes: int
    notes = NO_NOTES
    has_rows = True  # false only where that is known without reading

    def is_in_percent(self, name: str) -> bool | None:
        """None if the column has no number that would show it."""
        return None

    def keeps_spelling(self, name: str) -> bool:
        """Whether the column's cells look like numbers, but show that they are text."""
        return False

    def is_quoted(self, name: str) -> bool:
        """Whether the file's quotes declare the column to be text."""
        return False


class ArrowFile(File, ArrowSource):
    def __init__(self, location: Location, n_bytes: int) -> None:
        self.location = location
        self.n_bytes = n_bytes
        self.traits = Traits(is_quick_to_read=is_quick_to_read(location, n_bytes))
        with location.reading():
            try:
                schema = self._inspect()
                if any(map(is_unloaded_pandas_type, schema)):
                    load_pandas_types()
                    schema = self._inspect()
            except TypeError:  # pandas cannot read back its own categories of intervals
                raise DataError("a column has a type that pandas cannot restore. Save it as text.") from None
        ArrowSource.__init__(self, schema)

    def _inspect(self) -> pa.Schema:
        """Learn what can be known without reading any row, and give the schema."""
        raise NotImplementedError

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        with self.location.reading():
            return super().scan(names, labels, threads)


@functools.lru_cache(maxsize=8)  # the files of a set usually have the same
def _dictionary_columns(written_schema: bytes) -> frozenset[str]:
    fields = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written_schema)))
    return frozenset(field.name for field in fields if pa.types.is_dictionary(field.type))


def _categories_stored_plain(file: Any) -> frozenset[str]:
    """Columns that were written as categories of numbers or dates, which Arrow reads back as plain values."""
    written = (file.metadata.metadata or {}).get(b"ARROW:schema")
    if written is None:
        return frozenset()
    declared = _dictionary_columns(written)
    if not declared:
        return declared
    return declared - {field.name for field in file.schema_arrow if pa.types.is_dictionary(field.type)}


def _batch_rows(n_columns: int) -> int:
    return max(1024, min(STREAM_BATCH_ROWS, _BATCH_CELLS // (n_columns + 1)))


def _with_categories(batch: Batch, names: frozenset[str]) -> Batch:
    columns: dict[str, pa.ChunkedArray] = {name: batch.column(name) for name in names}
    return batch.with_columns({name: column.dictionary_encode() for name, column in columns.items()})


class ParquetFile(ArrowFile):
    _groups: range | None = None  # all of them, unless this is a part
    _may_hold: MayHold | None = None

    def _open(self, stream: pa.NativeFile) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(
            stream,
            buffer_size=1 << 20,
            pre_buffer=not self.location.is_local,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's year 9999 would wrap round to 1816
        )

    def _inspect(self) -> pa.Schema:
        with self.location.open() as stream:
            file = self._open(stream)
            self._categories = _categories_stored_plain(file)
            self._sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            self.traits = self.traits._replace(n_rows=sum(self._sizes), largest_part=max(self._sizes, default=0))
            self.has_rows = any(self._sizes)
            return file.schema_arrow

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        kinds, batches = super().scan(names, labels, threads)
        categories = self._categories.intersection(names)
        if not categories:
            return kinds, batches
        kinds = tuple("text" if name in categories else kind for name, kind in zip(names, kinds, strict=True))
        return kinds, (_with_categories(batch, categories) for batch in batches)

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch | Skipped]:
        if self._may_hold and not self._may_hold({}):  # its partition is not wanted, so it need not be opened
            yield Skipped(self.traits.n_rows or 0)
            return
        batch_rows = _batch_rows(len(names))
        with self.location.reading(), self.location.open() as stream:
            file = self._open(stream)
            schema = file.schema_arrow
            places_of(names, tuple(schema.names))
            places = {}
            if self._may_hold:
                places = leaf_places(file.metadata)
                places = {name: place for name, place in places.items() if name not in self._categories}
            for group in self._own_groups(file):
                metadata = file.metadata.row_group(group)
                if self._may_hold and not self._may_hold(Extremes(metadata, places, schema)):
                    yield Skipped(metadata.num_rows)
                else:  # one reader for each row group, because a reader keeps the buffers of those it has read
                    use_threads = threads != 1 and metadata.num_rows * len(names) > _WORTH_THREADS
                    yield from file.iter_batches(batch_rows, [group], list(names), use_threads=use_threads)

    def tables(self) -> Iterator[pa.Table]:
        with self.location.reading(), self.location.open() as stream:
            file = self._open(stream)
            for group in range(file.num_row_groups):
                for record_batch in file.iter_batches(_batch_rows(len(self.names)), [group]):
                    yield pa.Table.from_batches([record_batch])

    def _own_groups(self, file: Any) -> range:
        if self._groups is None:
            return range(file.num_row_groups)
        if file.num_row_groups != len(self._sizes):
            raise DataError("it has changed since it was opened.")
        return self._groups

    def _copy(self, groups: range | None, may_hold: MayHold | None) -> ParquetFile:
        other: ParquetFile = copy.copy(self)
        other._groups = groups
        other._may_hold = may_hold
        if groups is not None:
            other.traits = self.traits._replace(n_rows=sum(self._sizes[groups.start : groups.stop]))
        return other

    def parts(self, rows_each: int) -> list[Source]:
        groups = range(len(self._sizes)) if self._groups is None else self._groups
        step = max(1, rows_each * len(groups) // max(1, self.traits.n_rows or 0))
        return [self._copy(groups[first : first + step], self._may_hold) for first in range(0, len(groups), step)]

    def skipping(self, may_hold: MayHold) -> Source:
        return self._copy(self._groups, may_hold)


class IpcFile(ArrowFile):
    def _inspect(self) -> pa.Schema:
        with self.location.open() as stream:
            self._is_stream = stream.read(6) != b"ARROW1"
            if self._is_stream and stream.read_at(8, max(self.n_bytes - 8, 0)) != _END_OF_STREAM:
                raise DataError("it is not an Arrow file, or its end is missing.")
            stream.seek(0)
            if self._is_stream:
                return pa.ipc.open_stream(stream).schema
            file = pa.ipc.open_file(stream)
            self.has_rows = file.num_record_batches > 0
            return file.schema

    def _read(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        """The columns at these places, or with none given all of them."""
        options = pa.ipc.IpcReadOptions(included_fields=places)
        with self.location.reading(), self.location.open() as stream:
            if self._is_stream:
                yield from pa.ipc.open_stream(stream, options=options)
            else:
                file = pa.ipc.open_file(stream, options=options)
                yield from map(file.get_batch, range(file.num_record_batches))

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        for record_batch in self._read(sorted(places_of(names, self.names).values())):
            with self.location.reading():
                places_of(names, tuple(record_batch.schema.names))
                chosen = record_batch.select(names)
                chosen.validate()  # the kernels trust that each buffer is as long as the file says
            yield chosen

    def tables(self) -> Iterator[pa.Table]:
        return (pa.Table.from_batches([record_batch]) for record_batch in self._read([]))
