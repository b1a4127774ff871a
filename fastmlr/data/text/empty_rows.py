"""Rows with nothing but separators. They keep their positions, so that results line up with the file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.buffers import from_numpy
from fastmlr.data.columns import Column
from fastmlr_kernels.identifiers import Flags

_MOST_SPACERS = 256  # runs of them in a block. More are gaps in the data, and a batch for each would be slow


def with_nulls(column: Column, is_empty: Flags) -> pa.ChunkedArray:
    """The column of the other rows, with a null for each empty one."""
    if isinstance(column, np.ndarray):
        column = pa.chunked_array([from_numpy(column)])
    is_filled = ~is_empty
    return column.take(from_numpy(is_filled.cumsum() - 1, is_filled))


def skipped_rows(batches: Iterable[Batch]) -> Flags:
    """For each position, whether the batches passed over it."""
    lengths = []
    for batch in batches:
        lengths += [batch.n_skipped, batch.n_rows]
    return np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)


def batches_of(
    columns: Mapping[str, pa.ChunkedArray], n_rows: int, is_empty: Flags | None, may_skip: bool
) -> Iterator[Batch]:
    """From a block's other rows. The empty ones are passed over if they may be, and are otherwise all missing."""
    if is_empty is None:
        if n_rows:
            yield Batch(columns, n_rows)
        return
    edges = np.diff(~is_empty, prepend=False, append=False)
    filled_runs = np.flatnonzero(edges).reshape(-1, 2).tolist()
    if not may_skip or len(filled_runs) > _MOST_SPACERS:
        yield Batch({name: with_nulls(column, is_empty) for name, column in columns.items()}, len(is_empty))
        return

    def part(first: int, length: int, n_skipped: int) -> Batch:
        return Batch({name: column.slice(first, length) for name, column in columns.items()}, length, n_skipped)

    n_given = 0
    position = 0
    for start, stop in filled_runs:
        yield part(n_given, stop - start, n_skipped=start - position)
        n_given += stop - start
        position = stop
    if position < len(is_empty):
        yield part(n_given, 0, n_skipped=len(is_empty) - position)
