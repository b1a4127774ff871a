"""Rows that another library makes as they are asked for: Arrow streams, DuckDB queries and polars plans."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind, as_column, kind_of
from fastmlr.data.frames import PolarsSource
from fastmlr.data.sources import NO_LABELS, ArrowSource, Scan, Source, Traits, places_of
from fastmlr.errors import DataError, FastmlrError, RowsUnavailableError

_LAZY_BATCH_ROWS = 1 << 17


@contextlib.contextmanager
def producing(what: str) -> Iterator[None]:
    """Each library raises errors of its own, and whichever it is, the rows cannot be had."""
    try:
        yield
    except (FastmlrError, MemoryError):
        raise
    except Exception as error:
        raise DataError(f"The {what} failed: {error}") from error


def _query_traits(order_advice: str) -> Traits:
    return Traits(repeats_reliably=False, keeps_order=False, order_advice=order_advice)


class StreamSource(ArrowSource):
    """Anything with `__arrow_c_stream__`. A reader or an iterator can be read only once."""

    def __init__(self, producer: Any) -> None:
        one_shot = hasattr(producer, "read_next_batch") or hasattr(producer, "__next__")
        self.traits = _query_traits("Read the stream into a table first.")._replace(one_shot=one_shot)
        self._producer = None if one_shot else producer
        self._unread = producer
        if not isinstance(producer, pa.RecordBatchReader):
            with producing("stream"):
                self._unread = pa.RecordBatchReader.from_stream(producer)
        super().__init__(self._unread.schema)

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        reader = self._unread
        self._unread = None
        if reader is None and self.traits.one_shot:
            raise RowsUnavailableError("The data was a stream that can be read only once.")
        with producing("stream"):
            if reader is None:
                reader = pa.RecordBatchReader.from_stream(self._producer)
            for record_batch in reader:
                yield record_batch.select(names)


class DuckDbSource(ArrowSource):
    """A DuckDB relation. A connection has one open result, which the next query ends, so none is left open."""

    traits = _query_traits("Add an ORDER BY that leaves no ties, or read the query into a table first.")

    def __init__(self, relation: Any) -> None:
        self._relation = relation
        with producing("query"):
            super().__init__(pa.RecordBatchReader.from_stream(relation.limit(0)).read_all().schema)

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        places = places_of(names, self.names).values()
        positions = ", ".join(f"#{place + 1}" for place in places)
        if not names:  # only the number of rows is wanted
            positions = "1"
        with producing("query"):
            for record_batch in pa.RecordBatchReader.from_stream(self._relation.project(positions)):
                yield record_batch.select(range(len(names))).rename_columns(list(names))


class ScannerSource(ArrowSource):
    """A pyarrow Scanner, whose columns and filter are already chosen."""

    traits = Traits(repeats_reliably=False)  # one that was made from batches can be read only once

    def __init__(self, scanner: Any) -> None:
        super().__init__(scanner.projected_schema)
        self._scanner = scanner

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        with producing("scanner"):
            for record_batch in self._scanner.to_batches():
                yield record_batch.select(names)


@functools.lru_cache(maxsize=256)  # an empty column takes longer to make than a small one does to fit
def _kind_in_polars(name: str, dtype: Any) -> Kind:
    import polars

    return kind_of(name, as_column(name, polars.Series(dtype=dtype)))


class LazyFrameSource(Source):
    """A polars LazyFrame, whose plan is run for just the columns that a pass needs."""

    traits = _query_traits("Sort the LazyFrame by columns that leave no ties, or collect() it first.")

    def __init__(self, plan: Any) -> None:
        self._plan = plan
        with producing("LazyFrame"):
            self._schema = plan.collect_schema()
        self.names = tuple(self._schema)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        kinds = tuple(_kind_in_polars(name, self._schema[name]) for name in names)
        return kinds, self._batches(names)

    def _batches(self, names: tuple[str, ...]) -> Iterator[Batch]:
        import polars

        places = list(places_of(names, self.names).values())
        if not names:  # only the number of rows is wanted
            places = [0]
        with producing("LazyFrame"):
            chosen = self._plan.select(polars.nth(places))  # by name, "^a$" would be a pattern
            for frame in chosen.collect_batches(chunk_size=_LAZY_BATCH_ROWS):
                yield from PolarsSource(frame).scan(names)[1]
