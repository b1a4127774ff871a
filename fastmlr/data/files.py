"""CSV and Parquet files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from fastmlr.data.sources import STREAM_BATCH_ROWS, ArrowSource, Scan, Source, places_of, table_batch
from fastmlr.errors import DataError

QUICK_BYTES = 1 << 24


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise DataError(f"Cannot read {path}: {reason}") from None


class _File(Source):
    def _open(self, path: Path) -> None:
        self._path = path.absolute()
        with reading(path):
            self._size = self._path.stat().st_size

    def is_quick_to_read(self) -> bool:
        return self._size <= QUICK_BYTES


class ParquetSource(_File, ArrowSource):
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self._open(path)
        with reading(path):
            super().__init__(parquet.read_schema(path))

    def record_batches(self, names: tuple[str, ...]) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        with reading(self._path), parquet.ParquetFile(self._path) as file:
            places_of(names, tuple(file.schema_arrow.names))
            yield from file.iter_batches(STREAM_BATCH_ROWS, columns=list(names))


class CsvSource(_File):
    def __init__(self, path: Path) -> None:
        from pyarrow import csv

        self._open(path)
        with reading(path), csv.open_csv(path) as reader:
            self.names = tuple(reader.schema.names)

    def scan(self, names: tuple[str, ...]) -> Scan:
        from pyarrow import csv

        places_of(names, self.names)
        options = csv.ConvertOptions(include_columns=names, strings_can_be_null=True, null_values=["", "NA", "NaN"])
        with reading(self._path):
            batch = table_batch(csv.read_csv(self._path, convert_options=options), names)
        return batch.kinds(names), (batch,)


def open_file(path: Path) -> Source:
    return ParquetSource(path) if path.suffix.lower() in (".parquet", ".pq") else CsvSource(path)
