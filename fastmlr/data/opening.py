"""Recognise what a user passed as `data`."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastmlr.data.files import open_file
from fastmlr.data.sources import DatasetSource, FrameSource, Source, StreamSource
from fastmlr.errors import DataError

_FRAMES = ("pyarrow", "Table"), ("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "RecordBatch")


@functools.lru_cache(maxsize=64)
def _lineage(kind: type) -> frozenset[tuple[str, str]]:
    """(library, name) of a class and its bases, so that no library is imported just to ask."""
    return frozenset((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)


def open_source(data: Any) -> Source:
    lineage = _lineage(data.__class__)
    for library, name in _FRAMES:
        if (library, name) in lineage:
            return FrameSource(data, library)
    if isinstance(data, Mapping):
        return FrameSource(data)
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return open_file(Path(data).expanduser())
    if ("pyarrow", "Dataset") in lineage:
        return DatasetSource(data)
    if hasattr(data, "__arrow_c_stream__") and not {name for _, name in lineage} & {"Series", "ChunkedArray"}:
        return StreamSource(data)
    hints = {"ndarray": " For arrays, use lm_fit(X, y).", "LazyFrame": " Call .collect() on it first."}
    raise DataError(
        "The data must be a table, a data frame, a dict of columns, an Arrow stream or a path, "
        f"not {type(data).__name__}.{hints.get(type(data).__name__, '')}"
    )
