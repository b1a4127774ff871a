"""Recognise what a user passed as `data`."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

from fastmlr.data import remote
from fastmlr.data.file_sets import FileSet, open_path
from fastmlr.data.files import File, checked_options
from fastmlr.data.sources import DatasetSource, FrameSource, Source, StreamSource
from fastmlr.errors import DataError, FastmlrError
from fastmlr.paths import as_path

_FRAMES = ("pyarrow", "Table"), ("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "RecordBatch")


@functools.lru_cache(maxsize=64)
def _lineage(kind: type) -> frozenset[tuple[str, str]]:
    """(library, name) of a class and its bases, so that no library is imported just to ask."""
    return frozenset((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)


def read(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: str | Iterable[str] | None = None,
    sheet: str | int | None = None,
) -> Source:
    """A file, glob or folder to pass as `data`, for files that need an option. No row is read yet.

    Args:
        sep: The character between fields. By default it is found from the first rows.
        decimal: "." or ",". By default it is found from the numbers.
        encoding: Needed for anything but UTF-8.
        na: The cells that mean missing in any column, in place of NA. An empty cell always does.
        sheet: A workbook's sheet, by name or by position from 0.
    """
    return open_path(as_path(path), checked_options(sep, decimal, encoding, na, sheet))


def open_source(data: Any, client: Any = None) -> Source:
    lineage = _lineage(data.__class__)
    if client is not None:
        remote.require_client(client)
    if ("dask", "DataFrame") in lineage:
        return remote.DaskFrame(data, client)
    source = _local_source(data, lineage)
    if client is not None and not isinstance(source, File | FileSet):
        raise FastmlrError("With client=, the data must be files or a Dask DataFrame, so that workers can read it.")
    return source if client is None else remote.RemoteFiles(source, client)


def _local_source(data: Any, lineage: frozenset[tuple[str, str]]) -> Source:
    for library, name in _FRAMES:
        if (library, name) in lineage:
            return FrameSource(data, library)
    if isinstance(data, Mapping):
        return FrameSource(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return read(data)
    if ("pyarrow", "Dataset") in lineage:
        return DatasetSource(data)
    if hasattr(data, "__arrow_c_stream__") and not {name for _, name in lineage} & {"Series", "ChunkedArray"}:
        return StreamSource(data)
    hints = {"ndarray": " For arrays, use lm_fit(X, y).", "LazyFrame": " Call .collect() on it first."}
    raise DataError(
        "The data must be a table, a data frame, a dict of columns, an Arrow stream or a path, "
        f"not {type(data).__name__}.{hints.get(type(data).__name__, '')}"
    )
