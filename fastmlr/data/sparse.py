"""A SciPy sparse matrix as a source. Only a few of its rows are dense at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmlr.data.batches import Batch, MatrixBatch
from fastmlr.data.columns import Column, kind_of
from fastmlr.data.sources import NO_LABELS, Scan, Source, Traits, places_of

_CELLS_AT_ONCE = 1 << 20


class SparseSource(Source):
    """The matrix's columns, which have these names, beside some other columns."""

    def __init__(self, matrix: Any, names: tuple[str, ...], others: Mapping[str, Column]) -> None:
        self._matrix = matrix.tocsr()
        self._places = places_of(names, names)
        self._others = others
        self.names = (*names, *others)
        self.traits = Traits(n_rows=matrix.shape[0])

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        places_of(names, self.names)
        own_kind = kind_of("X", np.empty(0, self._matrix.dtype))
        kinds = tuple(kind_of(name, self._others[name]) if name in self._others else own_kind for name in names)
        return kinds, self._batches(names)

    def _batches(self, names: tuple[str, ...]) -> Iterator[Batch]:
        n_rows, n_columns = self._matrix.shape
        step = max(_CELLS_AT_ONCE // n_columns, 1)

        def batch_at(start: int) -> Batch:
            rows = slice(start, start + step)
            others = {name: column[rows] for name, column in self._others.items() if name in names}
            return MatrixBatch(_dense_rows(self._matrix, start, min(start + step, n_rows)), self._places, others)

        return map(batch_at, range(0, n_rows, step))


def _dense_rows(matrix: Any, start: int, stop: int) -> Any:
    """matrix[start:stop].toarray(), without first copying their entries, which takes as long."""
    if stop - start == matrix.shape[0]:
        return matrix.toarray()
    starts = matrix.indptr[start : stop + 1]
    own = slice(starts[0], starts[-1])
    entries = matrix.data[own], matrix.indices[own], starts - starts[0]
    return type(matrix)(entries, shape=(stop - start, matrix.shape[1])).toarray()
