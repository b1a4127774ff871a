"""A file's rows with their predictions beside them, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from fastmlr.data.buffers import from_numpy
from fastmlr.data.sources import Source
from fastmlr.errors import DataError
from fastmlr_kernels.jit import Floats


def _distinct(names: Iterable[str]) -> list[str]:
    """With underscores after any name that has been used already."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)


def with_predictions(source: Source, predicted: dict[str, Floats]) -> Iterator[pa.Table]:
    """Every column of the source, then the predicted ones, which are null where they are NaN."""
    n_rows = len(next(iter(predicted.values())))
    if n_rows == 0:
        raise DataError("The file has no rows.")
    stop = 0
    for table in source.tables():
        start = stop
        stop = start + table.num_rows
        if stop > n_rows:
            break
        columns = table.columns
        for values in predicted.values():
            own = values[start:stop]
            if own.dtype == bool:
                columns.append(pa.array(own))
            else:
                columns.append(from_numpy(own, valid=~np.isnan(own)))
        yield pa.table(columns, names=_distinct([*table.column_names, *predicted]))
    if stop != n_rows:
        raise DataError("The file changed while it was being read.")
