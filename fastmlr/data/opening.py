"""Recognise what a user passed as `data`. The reader of each kind is imported only when it is met."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fastmlr.data.frames import FrameSource, PandasSource, PolarsSource, TableSource
from fastmlr.data.sources import Source
from fastmlr.errors import DataError, FastmlrError

_IN_MEMORY: dict[tuple[str, str], Callable[[Any], Source]] = {
    ("pyarrow", "Table"): TableSource,
    ("pandas", "DataFrame"): PandasSource,
    ("polars", "DataFrame"): PolarsSource,
    ("pyarrow", "RecordBatch"): TableSource,
}


def read(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: str | Iterable[str] | None = None,
    sheet: str | int | None = None,
    spellings: str | None = None,
    header: bool | Sequence[str] | None = None,
    skip: int | None = None,
    types: Mapping[str, Any] | None = None,
    date_format: str | None = None,
    quote: bool | None = None,
) -> Source:
    """Files to pass as `data`, with options that overrule what would be found from them. No row is read yet.

    Args:
        path: A file, glob, folder or URI, or a list of them.
        sep: The character between fields. By default it is found from the first rows.
        decimal: "." or ",". By default it is found from the numbers.
        encoding: Needed for anything but UTF-8.
        na: The cells that mean missing in any column, in place of NA. An empty cell always does.
        sheet: A workbook's sheet, by name or by position from 0.
        spellings: For levels such as 1 and 1.0, or Coast and COAST, which are otherwise refused. "merge" makes
            them one, spelled in the commonest way. "keep" keeps them apart.
        header: True if the first row holds the names. False if no row does, which names the columns V1, V2 and
            so on. Or the names, for a file that has none. By default the header is found below any title.
        skip: How many lines to pass over. The header is then the next row, unless `header` says that there is none.
        types: The kind of some columns, by name: "number", "text", "boolean", "date", "timestamp" or "duration".
        date_format: As for `strptime`, such as "%d/%m/%Y". It applies to each column that has a date in that form.
        quote: False if quotes are ordinary characters. True if they enclose cells, even ones that look like rows.

    Returns:
        A source for `lm`, `predict` or anything else that takes `data`. Its `names` are those of its columns.

    Raises:
        FastmlrError: An option is not valid.
        DataError: There is no such file, or it is not a table.

    Example:
        >>> import fastmlr as fm
        >>> motor = fm.read("examples/motor.csv", na=["NA", "unknown"], types={"region": "text"})
        >>> "region" in motor.names
        True
    """
    from fastmlr.data.open_files import open_files
    from fastmlr.data.options import checked_options

    options = checked_options(
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        na=na,
        sheet=sheet,
        spellings=spellings,
        header=header,
        skip=skip,
        types=types,
        date_format=date_format,
        quote=quote,
    )
    return open_files(path, options)


@functools.lru_cache(maxsize=64)
def _lineage(kind: type) -> frozenset[tuple[str, str]]:
    """(library, name) of a class and its bases, so that no library is imported just to ask."""
    return frozenset((base.__module__.partition(".")[0].lstrip("_"), base.__name__) for base in kind.__mro__)


def is_list_of_paths(data: Any) -> bool:
    """As against a list of rows or of numbers."""
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(each, str | os.PathLike) for each in data)


def open_source(data: Any, client: Any = None) -> Source:
    lineage = _lineage(data.__class__)
    if client is None and ("dask", "DataFrame") not in lineage:
        return _local_source(data, lineage)

    from fastmlr.data import remote
    from fastmlr.data.file_sets import FileSet
    from fastmlr.data.files import File
    from fastmlr.data.text.spellings import Spelled

    if client is not None:
        remote.require_client(client)
    if ("dask", "DataFrame") in lineage:
        return remote.DaskFrame(data, client)
    source = _local_source(data, lineage)
    if not isinstance(source, File | FileSet | Spelled):
        raise FastmlrError("With client=, the data must be files or a Dask DataFrame, so that workers can read it.")
    return remote.RemoteFiles(source, client)


def _local_source(data: Any, lineage: frozenset[tuple[str, str]]) -> Source:
    if isinstance(data, dict):
        return FrameSource(data)
    for ancestor, source_type in _IN_MEMORY.items():
        if ancestor in lineage:
            return source_type(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping):
        return FrameSource(data)
    if isinstance(data, str | os.PathLike) or is_list_of_paths(data):
        return read(data)
    if ("pyarrow", "Dataset") in lineage:
        from fastmlr.data.datasets import DatasetSource

        return DatasetSource(data)
    return _streamed_source(data, lineage)


def _streamed_source(data: Any, lineage: frozenset[tuple[str, str]]) -> Source:
    from fastmlr.data import streams

    if ("pyarrow", "Scanner") in lineage:
        return streams.ScannerSource(data)
    if ("polars", "LazyFrame") in lineage:
        return streams.LazyFrameSource(data)
    if ("duckdb", "DuckDBPyRelation") in lineage:
        return streams.DuckDbSource(data)
    is_one_column = any(name in ("Series", "ChunkedArray") for _, name in lineage)
    if hasattr(data, "__arrow_c_stream__") and not is_one_column:
        return streams.StreamSource(data)
    hint = " For arrays, use lm_fit(X, y)." if ("numpy", "ndarray") in lineage else ""
    raise DataError(
        "The data must be a table, a data frame, a dict of columns, an Arrow stream, a path or a list of paths, "
        f"not {type(data).__name__}.{hint}"
    )
