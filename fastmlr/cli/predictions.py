"""A file's rows with their predictions beside them, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fastmlr.data.columns import from_numpy
from fastmlr.data.sources import Source
from fastmlr.errors import DataError
from fastmlr.model.fit import Fit


def with_predictions(model: Fit, source: Source, interval: str | None, options: dict[str, Any]) -> Iterator[pa.Table]:
    """Every column of the source, then `fit`, and for an interval `se lower upper`. Text files stay as typed."""
    if interval is None:
        added = {"fit": model.predict(source, unseen=options["unseen"])}
    else:
        table = model.predict_interval(source, kind=interval, **options)
        added = {name: table[name] for name in table}
    if not (n_rows := len(added["fit"])):
        raise DataError("The file has no rows.")
    names, done = list(source.names), 0
    for name in added:
        while name in names:
            name += "_"
        names.append(name)
    for table in source.tables():
        own = [
            from_numpy(part, part == part)
            for values in added.values()
            for part in [values[done : done + table.num_rows]]
        ]
        if (done := done + table.num_rows) > n_rows:
            break
        yield pa.table([*table.columns, *own], names=names)
    if done != n_rows:
        raise DataError("The file changed while it was being read.")
