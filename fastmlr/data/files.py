"""One file as a source: Parquet, Arrow IPC, delimited text or a workbook."""

from __future__ import annotations

import codecs
import contextlib
import copy
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from fastmlr.data.sources import NO_LABELS, STREAM_BATCH_ROWS, ArrowSource, Scan, Source, places_of, table_batch
from fastmlr.errors import DataError, FastmlrError

QUICK_BYTES = 1 << 24
_FORMATS = {
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "text"),
}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zip": "", ".xz": ""}
_BATCH_CELLS = 1 << 21


class ReadOptions(NamedTuple):
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    na: tuple[str, ...] | None = None
    sheet: str | int | None = None


def file_format(path: Path) -> str | None:
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path
    return _FORMATS.get(inner.suffix.lower())


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong."""
    try:
        yield
    except UnicodeError:
        raise DataError(
            f"Cannot read {path}: it is not text in the expected encoding, which by default is UTF-8. "
            "Name its encoding, as in read(path, encoding='cp1252') or --encoding utf-16."
        ) from None
    except (pa.ArrowException, OSError, DataError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise DataError(f"Cannot read {path}: {reason}") from None


class File(Source):
    def _locate(self, path: Path) -> None:
        self.path, self._shown = path.absolute(), path
        with reading(path):
            self.n_bytes = self.path.stat().st_size
            if not self.path.is_file():
                raise DataError("it is not an ordinary file, so it cannot be read more than once.")

    def is_quick_to_read(self) -> bool:
        return self.n_bytes <= QUICK_BYTES

    def is_in_percent(self, name: str) -> bool:
        return False


class _ArrowFile(File, ArrowSource):
    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        with reading(self._shown):
            return super().scan(names, labels, threads)

    def tables(self) -> Iterator[pa.Table]:
        return (pa.Table.from_batches([batch]) for batch in self.record_batches(self.names, None))


class ParquetFile(_ArrowFile):
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self._locate(path)
        with reading(path), parquet.ParquetFile(path) as file:
            super().__init__(file.schema_arrow)
            self.n_rows, self._n_groups = file.metadata.num_rows, file.num_row_groups
            self.largest_part = max((file.metadata.row_group(k).num_rows for k in range(self._n_groups)), default=0)
        self._groups: range | None = None

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        size = max(1024, min(STREAM_BATCH_ROWS, _BATCH_CELLS // (len(names) + 1)))
        with reading(self._shown), parquet.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
            places_of(names, tuple(file.schema_arrow.names))
            for group in range(file.num_row_groups) if self._groups is None else self._groups:
                # One reader for each row group, because a reader keeps the buffers of those it has read.
                yield from file.iter_batches(size, [group], list(names), use_threads=threads != 1)

    def parts(self, rows_each: int) -> list[Source]:
        step, parts = max(1, rows_each * self._n_groups // max(1, self.n_rows or 0)), list[Source]()
        for first in range(0, self._n_groups, step):
            parts.append(part := copy.copy(self))
            part._groups = range(first, min(first + step, self._n_groups))
        return parts


class IpcFile(_ArrowFile):
    def __init__(self, path: Path) -> None:
        self._locate(path)
        with reading(path), pa.OSFile(str(self.path)) as file:
            self._is_stream = file.read(6) != b"ARROW1"
            if self._is_stream and file.read_at(8, max(self.n_bytes - 8, 0)) != b"\xff\xff\xff\xff\0\0\0\0":
                raise DataError("it is not an Arrow file, or its end is missing.")
            file.seek(0)
            super().__init__((pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file).schema)

    def record_batches(self, names: tuple[str, ...], threads: int | None) -> Iterator[pa.RecordBatch]:
        options = pa.ipc.IpcReadOptions(included_fields=sorted(places_of(names, self.names).values()))
        with reading(self._shown), pa.OSFile(str(self.path)) as file:
            reader = (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(file, options=options)
            for batch in reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                places_of(names, tuple(batch.schema.names))
                yield batch.select(names)


def _open_text(path: Path, options: ReadOptions) -> Any:
    if file_format(path) == "workbook":
        return pa.BufferReader(
            _sheet(path, options.sheet, options.decimal or ".", (status := path.stat()).st_mtime_ns, status.st_size)
        )
    if (compression := _COMPRESSIONS.get(path.suffix.lower())) == "":
        raise DataError(f"a {path.suffix} file must be unpacked first.")
    stream = pa.input_stream(path, compression)
    return pa.transcoding_input_stream(stream, options.encoding, "utf8") if options.encoding else stream


@functools.lru_cache(maxsize=1)
def _sheet(path: Path, sheet: str | int | None, decimal: str, *version: int) -> bytes:
    from fastmlr.data.text.workbook import sheet_as_csv

    return sheet_as_csv(path, sheet, decimal)


class TextFile(File):
    is_text = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from fastmlr.data.text.delimited import DelimitedText

        self._locate(path)
        separator = "," if file_format(path) == "workbook" else options.sep
        with reading(path):
            opener = functools.partial(_open_text, self.path, options)
            self._text = DelimitedText(opener, separator, options.decimal, options.na)
        self.names, self.index = self._text.layout.names, self._text.layout.unnamed

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        def tables() -> Iterator[pa.Table]:
            with reading(self._shown):
                self._text.require_same_header()
                yield from self._text.tables(names, labels, threads)

        with reading(self._shown):
            places_of(names, self.names)
            kinds = self._text.kinds(names, labels)
        return kinds, (table_batch(table, names) for table in tables())

    def is_in_percent(self, name: str) -> bool:
        return "%" in self._text.reading(name, is_label=False).example

    def tables(self) -> Iterator[pa.Table]:
        with reading(self._shown):
            yield from self._text.as_typed()


def open_file(path: Path, options: ReadOptions) -> File:
    kind = file_format(path)
    return ParquetFile(path) if kind == "parquet" else IpcFile(path) if kind == "ipc" else TextFile(path, options)


def checked_options(sep: Any, decimal: Any, encoding: Any, na: str | Iterable[str] | None, sheet: Any) -> ReadOptions:
    sep = "\t" if sep == "\\t" else sep
    if sep is not None and not (isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'):
        raise FastmlrError(f"sep must be one ASCII character, not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise FastmlrError(f"decimal must be '.' or ',', not {decimal!r}.")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise FastmlrError(f"There is no encoding called {encoding!r}.") from None
    encoding = None if codecs.lookup(encoding or "utf-8").name.startswith("utf-8") else encoding
    tokens = None if na is None else tuple(map(str, na if isinstance(na, list | tuple | set) else [na]))
    return ReadOptions(sep, decimal, encoding, tokens, sheet)
